//! `commitwait status`.

use std::fmt;

use commitwait::replication::{AlertKind, Lags, PolicyInForce, SlotStatus, Status, StreamStatus};
use commitwait::wal::Role;
use commitwait::{Ack, Mode, Policy};
use serde_json::{Value, json};

use crate::failure::{Failure, print};
use crate::flags::access::ConnectArgs;
use crate::output::escape::escape;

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
        Args { prometheus: true, .. } => print(status.to_prometheus().trim_end()),
        _ => print(Summary(&status)),
    }
}

/// Returns the status in its serde form, with what can be worked out from that.
fn to_json(status: &Status) -> Value {
    let mut object = json!(status);
    object["system_id"] = json!(status.log_id.system_identifier().to_string());
    object["short_operands"] = json!(Vec::from_iter(short_operands(status)));
    for (index, stream) in status.streams.iter().enumerate() {
        object["standbys"][index]["buffer_hit_rate"] = json!(stream.reads.buffer_hit_rate());
    }
    object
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
    escape(&match lost {
        Some(reason) => format!("slot {name} is lost: {reason}"),
        None => format!("slot {name} ({kind}, {usage}) keeps the log from {restart}"),
    })
}

fn state(stream: &StreamStatus) -> &'static str {
    if stream.catching_up { "catchup" } else { "streaming" }
}

fn describe_lags(lags: Lags) -> String {
    let describe = |mode| lags.get(mode).map_or("-".to_owned(), |lag| format!("{} B", lag.bytes));
    Mode::ALL.map(describe).join(", ")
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
            write!(f, "\npolicy    {}", escape(&policy.to_string()))?;
            for list in short_operands(self.0) {
                write!(f, "\nshort     {}: too few are voting", escape(&list.to_string()))?;
            }
            write!(f, "\nreleased  write {write}, flush {flush}, apply {apply}")?;
        }
        write!(f, "\nlag       {} (write, flush, apply)", describe_lags(self.0.lags))?;
        self.membership(f)?;
        self.streams(f)?;
        self.0.slots.iter().try_for_each(|slot| write!(f, "\n{}", describe_slot(slot)))?;
        // A lost slot has its line above.
        for alert in self.0.alerts.iter().filter(|alert| alert.kind != AlertKind::SlotLost) {
            write!(f, "\nALERT {}: {}", alert.kind, escape(&alert.message))?;
        }
        Ok(())
    }
}

impl Summary<'_> {
    fn membership(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status { name, term, promised, counts, in_force, .. } = self.0;
        name.iter().try_for_each(|name| write!(f, "\nname      {}", escape(name)))?;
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
            write!(f, "\nin force  {}", escape(&format!("'{policy}', in term {term}{primary}")))?;
        }
        Ok(())
    }

    fn streams(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.streams.is_empty() {
            return write!(f, "\n\nno standby is connected");
        }
        let heading = [
            "NAME",
            "STATE",
            "SYNC",
            "SENT",
            "WRITE",
            "FLUSH",
            "APPLY",
            "LAG (W, F, A)",
            "BUFFERS",
        ];
        let row = |stream: &StreamStatus| {
            let Ack { write, flush, apply } = stream.ack;
            let hits = stream.reads.buffer_hit_rate();
            [
                escape(&stream.name),
                state(stream).to_owned(),
                stream.state.to_string(),
                stream.sent.to_string(),
                write.to_string(),
                flush.to_string(),
                apply.to_string(),
                describe_lags(stream.lags),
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
                write!(f, "\n{} does not vote: {}", escape(name), escape(reason))?;
            }
        }
        Ok(())
    }
}
