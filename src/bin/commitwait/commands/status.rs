//! `commitwait status`.

use std::fmt;

use commitwait::replication::{Alert, AlertKind, PolicyInForce, SlotStatus, Status, StreamStatus};
use commitwait::wal::Role;
use commitwait::{Ack, Mode, Policy};
use serde_json::{Value, json};

use crate::failure::{Failure, print};
use crate::flags::access::ConnectArgs;
use crate::output::metrics::Metrics;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: ConnectArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Print counters and gauges in Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let status = args.node.run(false, async |client| client.status().await)?;
    match args {
        Args { json: true, .. } => print(to_json(&status)),
        Args { prometheus: true, .. } => print(Metrics(&status)),
        _ => print(Summary(&status)),
    }
}

fn to_json(status: &Status) -> Value {
    let positions =
        |ack: Ack| Value::from_iter(Mode::ALL.map(|m| (m.to_string(), ack.get(m).to_string())));
    let stream = |stream: &StreamStatus| {
        json!({
            "name": stream.name,
            "kind": stream.kind.to_string(),
            "slot": stream.slot,
            "state": state(stream),
            "sync_state": stream.state.to_string(),
            "priority": stream.priority,
            "no_vote": stream.no_vote,
            "no_vote_kind": stream.no_vote_kind.map(|kind| kind.to_string()),
            "sent": stream.sent.to_string(),
            "write": stream.ack.write.to_string(),
            "flush": stream.ack.flush.to_string(),
            "apply": stream.ack.apply.to_string(),
            "lag_bytes": stream.lag_bytes,
            "lag_seconds": stream.lag.as_secs_f64(),
            "buffer_hit_rate": stream.reads.buffer_hit_rate(),
        })
    };
    let alert = |alert: &Alert| json!({ "kind": alert.kind.to_string(), "message": alert.message });
    let in_force = |it: &PolicyInForce| json!({ "term": it.term, "primary": it.primary, "policy": it.policy.to_string() });
    json!({
        "name": status.name,
        "term": status.term,
        "promised": status.promised,
        "leading": status.is_leading(),
        "counts": status.counts,
        "in_force": Value::from_iter(status.in_force.iter().map(in_force)),
        "waiting_commits": status.waiting_commits,
        "oldest_commit_seconds": status.oldest_commit_age.map(|age| age.as_secs_f64()),
        "role": status.role.to_string(),
        "state": status.state.map(|state| state.to_string()),
        "log_id": status.log_id.to_string(),
        "identity": status.log_id.to_string(),
        "system_id": status.log_id.system_identifier().to_string(),
        "epoch": status.epoch,
        "start": status.start.to_string(),
        "flushed": status.flushed.to_string(),
        "durable_end": status.flushed.to_string(),
        "policy": status.policy.to_string(),
        "short_operands": Value::from_iter(short_operands(status).map(Policy::to_string)),
        "released": positions(status.released),
        "standbys": Value::from_iter(status.streams.iter().map(stream)),
        "counters": status.counters,
        "slots": Value::from_iter(status.slots.iter().map(slot_to_json)),
        "alerts": Value::from_iter(status.alerts.iter().map(alert)),
    })
}

pub fn slot_to_json(slot: &SlotStatus) -> Value {
    json!({
        "name": slot.name,
        "kind": slot.kind.to_string(),
        "restart": slot.restart.to_string(),
        "held_bytes": slot.held_bytes,
        "active": slot.active,
        "lost": slot.lost,
        "lost_kind": slot.lost_kind.map(|kind| kind.to_string()),
    })
}

/// Returns the lists of an expression that have too few voters, whether or not commits can pass
/// without them.
fn short_operands(status: &Status) -> impl Iterator<Item = &Policy> {
    let voters = status.streams.iter().filter(|stream| stream.no_vote.is_none());
    let lists = status.policy.operands().iter().flat_map(Policy::lists);
    lists.filter(move |list| {
        // A primary votes only in the lists that spell out its name.
        let own =
            status.name.iter().filter(|own| list.names().any(|it| it.eq_ignore_ascii_case(own)));
        !list.is_satisfied_by(voters.clone().map(|voter| &voter.name).chain(own))
    })
}

pub fn describe_slot(SlotStatus { name, kind, restart, active, lost, .. }: &SlotStatus) -> String {
    let usage = if *active { "in use" } else { "idle" };
    tame(&match lost {
        Some(reason) => format!("slot {name} is lost: {reason}"),
        None => format!("slot {name} ({kind}, {usage}) keeps the log from {restart}"),
    })
}

fn state(stream: &StreamStatus) -> &'static str {
    if stream.catching_up { "catchup" } else { "streaming" }
}

/// Text from a peer must not start a line or steer the terminal.
pub fn tame(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}

struct Summary<'a>(&'a Status);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status { role, log_id, epoch, start, flushed, policy, released, .. } = self.0;
        write!(f, "{role} of log {log_id}, in epoch {epoch}, from {start} to {flushed}")?;
        self.0.state.iter().try_for_each(|state| write!(f, "\nstate     {state}"))?;
        if *role == Role::Primary && policy.is_none() {
            write!(f, "\npolicy    none: commits wait for no standby")?;
        } else if *role == Role::Primary {
            let Ack { write, flush, apply } = released;
            write!(f, "\npolicy    {}", tame(&policy.to_string()))?;
            for list in short_operands(self.0) {
                write!(f, "\nshort     {}: too few are voting", tame(&list.to_string()))?;
            }
            write!(f, "\nreleased  write {write}, flush {flush}, apply {apply}")?;
        }
        self.standing(f)?;
        self.streams(f)?;
        self.0.slots.iter().try_for_each(|slot| write!(f, "\n{}", describe_slot(slot)))?;
        // A lost slot has its line above.
        for alert in self.0.alerts.iter().filter(|alert| alert.kind != AlertKind::SlotLost) {
            write!(f, "\nALERT {}: {}", alert.kind, tame(&alert.message))?;
        }
        Ok(())
    }
}

impl Summary<'_> {
    fn standing(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status { name, term, promised, counts, in_force, .. } = self.0;
        name.iter().try_for_each(|name| write!(f, "\nname      {}", tame(name)))?;
        if *term > 0 {
            let promise = if promised > term {
                format!(", and has promised term {promised}")
            } else {
                String::new()
            };
            write!(f, "\nterm      {term}{promise}")?;
        }
        write!(f, "\ntake-over {}", if *counts { "it counts" } else { "it does not count" })?;
        for PolicyInForce { term, primary, policy, .. } in in_force {
            let primary = primary.iter().map(|name| format!(" under {name}")).collect::<String>();
            write!(f, "\nin force  {}", tame(&format!("'{policy}', in term {term}{primary}")))?;
        }
        Ok(())
    }

    fn streams(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.streams.is_empty() {
            return write!(f, "\n\nno standby is connected");
        }
        let heading =
            ["NAME", "STATE", "SYNC", "SENT", "WRITE", "FLUSH", "APPLY", "LAG", "BUFFERS"];
        let row = |stream: &StreamStatus| {
            let Ack { write, flush, apply } = stream.ack;
            let hits = stream.reads.buffer_hit_rate();
            [
                tame(&stream.name),
                state(stream).to_owned(),
                stream.state.to_string(),
                stream.sent.to_string(),
                write.to_string(),
                flush.to_string(),
                apply.to_string(),
                format!("{} B", stream.lag_bytes),
                hits.map_or("-".to_owned(), |rate| format!("{:.1}%", 100.0 * rate)),
            ]
        };
        let rows: Vec<_> =
            [heading.map(String::from)].into_iter().chain(self.0.streams.iter().map(row)).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max);
        writeln!(f)?;
        for row in &rows {
            let cells: Vec<_> =
                (0..row.len()).map(|i| format!("{:1$}", row[i], width(i))).collect();
            write!(f, "\n{}", cells.join("  ").trim_end())?;
        }
        for StreamStatus { name, no_vote, .. } in &self.0.streams {
            if let Some(reason) = no_vote {
                write!(f, "\n{} does not vote: {}", tame(name), tame(reason))?;
            }
        }
        Ok(())
    }
}
