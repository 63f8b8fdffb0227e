//! `--postgres`: what commit futures gain on a user's own cluster.

mod service;

use std::fs::File;
use std::future::pending;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use commitwait::Policy;
use commitwait::load::{EarlyEnd, Load, Phase, Report, Series};
use serde_json::Value;

use super::Args;
use super::output::{Output, failure_of};
use super::units::{counted, grouped};
use crate::failure::{Failure, print};
use crate::output::escape::escape;
use crate::output::stderr;
use crate::process::shutdown::Signals;
use service::{Cluster, Error, Script, Service, Way};

const SCRIPT_BYTES_MAX: u64 = 1 << 20;

pub fn run(args: &Args, url: &str, signals: &Signals) -> Result<(), Failure> {
    let Some(mode) = args.durability.mode() else {
        return Err(Failure::Usage(format!(
            "--durability {} waits for no standby, so --postgres has nothing to compare; use \
             remote_write, on or remote_apply",
            args.durability
        )));
    };
    let (script, what) = match &args.script {
        Some(path) => (read_script(path)?, format!("runs {}", path.display())),
        None => {
            let message = format!("true, 'commitwait-load', repeat('x', {})", args.record_bytes);
            let script = Script::parse(&format!("SELECT pg_logical_emit_message({message})"));
            let bytes = counted(args.record_bytes as u64, "byte");
            (script.map_err(Failure::Failed)?, format!("writes a logical message of {bytes}"))
        }
    };
    let mut output = Output::new(args)?;
    stderr::say(format_args!(
        "note: this writes WAL on the primary, which standbys, slots and archives receive; each \
         commit {what}"
    ));
    stderr::flush();

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let cluster = set_up(signals, Cluster::connect(url, args.policy.clone(), mode)).await?;
        let synchronous = cluster.synchronous_policy().await.cloned();
        let service = set_up(signals, Service::new(cluster, url, script, args.pool)).await?;
        let comparison = Comparison { args, signals, service, what, synchronous };

        let mut steps = Vec::new();
        let outcome = comparison.sweep(&mut steps, &mut output).await;
        if outcome.is_err()
            && let Err(error) = comparison.service.end_busy_sessions().await
        {
            stderr::say(format_args!("warning: {error}"));
        }
        if outcome.is_ok() && !args.json {
            print(format_args!("\n{}", Vec::from_iter(steps.iter().map(gains)).join("\n")))?;
        }
        output.finish(outcome, |_| to_json(args, &steps))
    });
    // A name lookup that hangs must not keep the command from ending.
    runtime.shutdown_background();
    result
}

fn name(way: Way) -> &'static str {
    match way {
        Way::Local => "local",
        Way::Synchronous => "synchronous",
        Way::Futures => "futures",
    }
}

/// The turns of one way, added up.
struct Row {
    way: Way,
    report: Report,
    retries: u64,
}

impl Row {
    fn to_report(&self) -> Report {
        let report = self.report.clone().with_field("retries", self.retries);
        match self.retries {
            0 => report,
            retries => report.with_remark(format!("{} retried", grouped(retries))),
        }
    }
}

/// The rows for one number of clients.
type Step = Vec<Row>;

struct Comparison<'a> {
    args: &'a Args,
    signals: &'a Signals,
    service: Arc<Service>,
    /// What each commit does, in words.
    what: String,
    /// The server's own policy, or why that way is left out.
    synchronous: Result<Policy, Error>,
}

impl Comparison<'_> {
    fn ways(&self) -> &'static [Way] {
        match self.synchronous {
            Ok(_) => &[Way::Local, Way::Synchronous, Way::Futures],
            Err(_) => &[Way::Local, Way::Futures],
        }
    }

    async fn sweep(&self, steps: &mut Vec<Step>, output: &mut Output<'_>) -> Result<(), Failure> {
        for &way in self.ways() {
            set_up(self.signals, self.service.check(way)).await?;
        }
        for &clients in &self.args.clients {
            let mut step = Step::new();
            let outcome = self.take_turns(clients, &mut step).await;
            step.iter().try_for_each(|row| output.add(row.to_report()))?;
            steps.push(step);
            outcome?;
        }
        Ok(())
    }

    /// Runs each way for half of its time, and then again in the reverse order. A machine that
    /// speeds up or slows down steadily then favours none.
    async fn take_turns(&self, clients: usize, step: &mut Step) -> Result<(), Failure> {
        let half = (self.args.duration / 2).max(std::time::Duration::from_nanos(1));
        let load = self.args.load(clients, self.signals).duration(half);
        for &way in self.ways().iter().chain(self.ways().iter().rev()) {
            self.turn(&load, way, step).await?;
        }
        Ok(())
    }

    /// Runs one turn, and adds it to the way's row. The first has the warm-up.
    async fn turn(&self, load: &Load, way: Way, step: &mut Step) -> Result<(), Failure> {
        let turn = Arc::new(set_up(self.signals, self.service.turn(way)).await?);
        let row = step.iter_mut().find(|row| row.way == way);
        if row.is_none() {
            self.outcome(way, &load.run_phase(Phase::WarmUp, &turn, pending()).await).await?;
            turn.take_retries();
        }
        let report = load.run_phase(Phase::Measure, &turn, pending()).await;
        let (outcome, retries) = (self.outcome(way, &report).await, turn.take_retries());
        match row {
            Some(row) => {
                row.report.append(&report);
                row.retries += retries;
            }
            None => {
                step.push(Row { way, report: self.describe(report).with_name(name(way)), retries });
            }
        }
        outcome
    }

    async fn outcome(&self, way: Way, report: &Report) -> Result<(), Failure> {
        match report.early_end() {
            None if way == Way::Synchronous => {
                set_up(self.signals, self.service.cluster.check_setting()).await
            }
            None => Ok(()),
            Some(stall @ EarlyEnd::Stalled { .. }) => {
                let what = format!("{stall}, in the turn of `{}`", name(way));
                Err(Failure::Failed(self.service.cluster.with_standbys(what).await.to_string()))
            }
            Some(reason) => Err(failure_of(reason)),
        }
    }

    fn describe(&self, report: Report) -> Report {
        let (Args { pool, durability, .. }, cluster) = (self.args, &self.service.cluster);
        let (connections, policy) =
            (counted(*pool as u64, "connection"), cluster.requirement.policy());
        let own = self.synchronous.as_ref().map(ToString::to_string);
        let synchronous = match &own {
            Ok(own) => format!("the server waits for {own}, and holds the connection"),
            Err(why) => format!("not run: {why}"),
        };
        let clients = match self.args.clients[..] {
            [only] => format!("{} on ", counted(only as u64, "client")),
            _ => String::new(),
        };
        let title =
            format!("PostgreSQL: {clients}{connections}, {policy}, durability {durability}");
        report
            .with_title(escape(&title))
            .with_setting("clients", format!("on {connections}, at durability {durability}"))
            .with_setting("each commit", escape(&self.what))
            .with_setting(name(Way::Local), "waits for no standby")
            .with_setting(name(Way::Synchronous), escape(&synchronous))
            .with_setting(
                name(Way::Futures),
                escape(&format!("free the connection, and wait for {policy}")),
            )
            .with_field("standbys", cluster.monitor.status().standbys.len())
            .with_field("policy", policy.to_string())
            .with_field("synchronous_standby_names", own.ok())
            .with_field("durability", durability.to_string())
            .with_field("pool", *pool)
    }
}

/// Awaits a step outside the turns, unless the command is interrupted.
async fn set_up<T>(
    signals: &Signals,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Failure> {
    tokio::select! {
        biased;
        () = signals.stopping() => Err(failure_of(&EarlyEnd::Interrupted)),
        done = step => done.map_err(|error| match error {
            Error::Usage(message) => Failure::Usage(message),
            Error::Failed(message) => Failure::Failed(message),
        }),
    }
}

fn find(step: &Step, way: Way) -> Option<Report> {
    step.iter().find(|row| row.way == way).map(Row::to_report)
}

/// Says in one line how commit futures compare with the other ways.
fn gains(step: &Step) -> String {
    let Some(futures) = find(step, Way::Futures) else { return String::new() };
    let compare = |way| {
        let (other, name) = (find(step, way)?, name(way));
        let rate = futures.throughput() / other.throughput();
        let median = futures.latency(0.5).div_duration_f64(other.latency(0.5));
        Some(format!("{rate:.2}x the rate of {name} commits, at {median:.2}x the median latency"))
    };
    let gains = Vec::from_iter([Way::Synchronous, Way::Local].into_iter().filter_map(compare));
    let clients = counted(futures.clients() as u64, "client");
    format!("With {clients}, commit futures have\n  {}", gains.join("\n  "))
}

/// Gives the usual fields for commit futures, with those of each other way under its name.
fn to_json(args: &Args, steps: &[Step]) -> Value {
    let mut series = Series::new(args.clients.clone());
    let others = |step| {
        [Way::Local, Way::Synchronous]
            .map(|way| (name(way), find(step, way).as_ref().map(Report::to_json)))
    };
    for step in steps {
        if let Some(futures) = find(step, Way::Futures) {
            let add = |report: Report, (name, other)| report.with_field(name, other);
            series.push(others(step).into_iter().fold(futures, add));
        }
    }
    let mut object = series.to_json();
    if let (true, Some(step)) = (series.reports().is_empty(), steps.last()) {
        others(step).into_iter().for_each(|(name, other)| object[name] = other.into());
    }
    object
}

fn read_script(path: &Path) -> Result<Script, Failure> {
    let refuse = |why: &str| Failure::Usage(format!("--script {} {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SCRIPT_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&format!("cannot be read: {error}; name a file of SQL")))?;
    if bytes.len() as u64 > SCRIPT_BYTES_MAX {
        return Err(refuse("is larger than 1 MiB"));
    }
    let text = String::from_utf8(bytes).map_err(|_| refuse("is not in UTF-8"))?;
    Script::parse(text.trim_start_matches('\u{feff}')).map_err(|why| refuse(&why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments_hide_what_they_hold() {
        for sql in [
            "SELECT 'a;''b\\', \"c;\\\"; ; -- ; ROLLBACK \\q",
            r"SELECT E'a\';''\'; ROLLBACK', é$a$, $1 /* /* ; */ \ ; */",
            "DO $a$ BEGIN $$; ROLLBACK; END $a$;\r\n",
            "SELECT CASE WHEN true THEN $$;$$ END",
            "create function f() returns int begin atomic select case when a then 1 end; end;",
        ] {
            assert_eq!(Script::parse(sql).unwrap().only_statement(), Some(sql));
        }
    }

    #[test]
    fn a_check_goes_inside_the_transaction() {
        for (sql, checked) in [
            ("a -- b", "a -- b\n;q;"),
            ("begin; a; rollback to b; End; -- c", "begin; a; rollback to b; \n;q;End; -- c"),
        ] {
            assert_eq!(Script::parse(sql).unwrap().ending_with("q"), checked);
        }
    }

    #[test]
    fn what_is_not_one_transaction_is_named_with_its_line() {
        for (sql, why) in [
            ("/* a */ ;\n-- b", "has no statement"),
            ("BEGIN;\na", "must end with COMMIT"),
            ("BEGIN;\r\na;\r\nrollback", "rolls back on line 3"),
            ("BEGIN; a; PREPARE TRANSACTION 'b'", "only prepares on line 1"),
            ("a;\nCOMMIT; b", "after the COMMIT on line 2"),
            ("BEGIN; a; commit work and chain", "begins another on line 1"),
            ("CREATE PROCEDURE p() BEGIN ATOMIC END; ABORT", "rolls back"),
            ("a;\ncopy t (a, b) from stdin;", "COPY from or to the client on line 2"),
            ("a\nb \\gset\n", "has \\gset on line 2"),
            ("S\0E\0", "UTF-8"),
            ("a\n'b", "unclosed quote or comment on line 2"),
            ("e'\\", "unclosed"),
            ("/*/", "unclosed"),
            ("$é$", "unclosed"),
        ] {
            let found = Script::parse(sql).unwrap_err();
            assert!(found.contains(why), "{sql}: {found}");
        }
    }
}
