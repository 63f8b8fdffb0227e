//! `--postgres`: what commit futures gain on a user's own cluster.

use std::fs::File;
use std::future::pending;
use std::io::Read;
use std::path::Path;

use commitwait::load::postgres::{Cluster, Transaction, Way};
use commitwait::load::units::counted;
use commitwait::load::{EarlyEnd, Load, Phase, Report, Series};
use commitwait::postgres::{Error, ErrorKind};
use serde_json::Value;

use super::Args;
use super::output::{Output, failure_of};
use crate::failure::{Failure, print};
use crate::output::escape::escape;
use crate::output::stderr;
use crate::process::shutdown::Signals;

const SCRIPT_BYTES_MAX: u64 = 1 << 20;
const LOCAL: &str = "local";
const SYNCHRONOUS: &str = "synchronous";
const FUTURES: &str = "futures";

pub fn run(args: &Args, url: &str, signals: &Signals) -> Result<(), Failure> {
    let Some(mode) = args.durability.mode() else {
        return Err(Failure::Usage(format!(
            "--durability {} waits for no standby, so --postgres has nothing to compare; use \
             remote_write, on or remote_apply",
            args.durability
        )));
    };
    let (transaction, what) = match &args.script {
        Some(path) => (Transaction::sql(&read_script(path)?), format!("runs {}", path.display())),
        None => {
            let bytes = counted(args.record_bytes as u64, "byte");
            (
                Transaction::message(args.record_bytes),
                format!("writes a logical message of {bytes}"),
            )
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
        let mut ways = vec![(LOCAL, Way::Local)];
        ways.extend(cluster.synchronous_policy().ok().map(|_| (SYNCHRONOUS, Way::Synchronous)));
        ways.push((FUTURES, Way::Direct));
        let comparison = Comparison { args, signals, cluster, transaction, what, ways };

        let mut steps = Vec::new();
        let outcome = comparison.sweep(&mut steps, &mut output).await;
        if outcome.is_ok() && !args.json {
            print(format_args!("\n{}", Vec::from_iter(steps.iter().map(gains)).join("\n")))?;
        }
        output.finish(outcome, |_| to_json(args, &steps))
    });
    // A name lookup that hangs must not keep the command from ending.
    runtime.shutdown_background();
    result
}

/// The reports for one number of clients, each with the name of its way.
type Step = Vec<(&'static str, Report)>;

struct Comparison<'a> {
    args: &'a Args,
    signals: &'a Signals,
    cluster: Cluster,
    transaction: Transaction,
    /// What each commit does, in words.
    what: String,
    ways: Vec<(&'static str, Way)>,
}

impl Comparison<'_> {
    async fn sweep(&self, steps: &mut Vec<Step>, output: &mut Output<'_>) -> Result<(), Failure> {
        for &clients in &self.args.clients {
            let mut step = Step::new();
            let outcome = self.take_turns(clients, &mut step).await;
            step.iter().try_for_each(|(_, report)| output.add(report.clone()))?;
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
        let ways = self.ways.iter().enumerate();
        for (index, &(name, way)) in ways.clone().chain(ways.rev()) {
            let report = self.turn(&load, way, index == step.len()).await?;
            let outcome = report.early_end().map_or(Ok(()), |reason| Err(failure_of(reason)));
            match step.get_mut(index) {
                Some((_, first)) => first.append(&report),
                None => step.push((name, self.describe(report).with_name(name))),
            }
            outcome?;
        }
        Ok(())
    }

    async fn turn(&self, load: &Load, way: Way, is_first: bool) -> Result<Report, Failure> {
        let service = self.cluster.service(way, &self.transaction, self.args.pool);
        let service = set_up(self.signals, service).await?;
        Ok(if is_first {
            load.run_target(&service).await
        } else {
            load.run_phase(Phase::Measure, &service, pending()).await
        })
    }

    fn describe(&self, report: Report) -> Report {
        let (Args { pool, durability, .. }, cluster) = (self.args, &self.cluster);
        let (connections, policy) = (counted(*pool as u64, "connection"), cluster.policy());
        let own = cluster.synchronous_policy().map(ToString::to_string);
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
            .with_setting(LOCAL, "waits for no standby")
            .with_setting(SYNCHRONOUS, escape(&synchronous))
            .with_setting(FUTURES, escape(&format!("free the connection, and wait for {policy}")))
            .with_field("standbys", cluster.monitor().status().standbys.len())
            .with_field("policy", policy.to_string())
            .with_field("synchronous_standby_names", own.ok())
            .with_field("durability", durability.to_string())
            .with_field("pool", *pool)
    }
}

/// Awaits a step before a run, unless the command is interrupted.
async fn set_up<T>(
    signals: &Signals,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Failure> {
    tokio::select! {
        biased;
        () = signals.stopping() => Err(failure_of(&EarlyEnd::Interrupted)),
        done = step => done.map_err(|error| {
            let message = error.to_string().replace("\n  ", "; ");
            match error.kind() {
                ErrorKind::Invalid => Failure::Usage(message),
                _ => Failure::Failed(message),
            }
        }),
    }
}

fn find<'a>(step: &'a Step, name: &str) -> Option<&'a Report> {
    step.iter().find(|(way, _)| *way == name).map(|(_, report)| report)
}

/// Says in one line how commit futures compare with the other ways.
fn gains(step: &Step) -> String {
    let Some(futures) = find(step, FUTURES) else { return String::new() };
    let compare = |name| {
        let other = find(step, name)?;
        let rate = futures.throughput() / other.throughput();
        let median = futures.latency(0.5).div_duration_f64(other.latency(0.5));
        Some(format!("{rate:.2}x the rate of {name} commits, at {median:.2}x the median latency"))
    };
    let gains = Vec::from_iter([SYNCHRONOUS, LOCAL].into_iter().filter_map(compare));
    let clients = counted(futures.clients() as u64, "client");
    format!("With {clients}, commit futures have\n  {}", gains.join("\n  "))
}

/// Gives the usual fields for commit futures, with those of each other way under its name.
fn to_json(args: &Args, steps: &[Step]) -> Value {
    let mut series = Series::new(args.clients.clone());
    let others =
        |step| [LOCAL, SYNCHRONOUS].map(|name| (name, find(step, name).map(Report::to_json)));
    for step in steps {
        if let Some(futures) = find(step, FUTURES) {
            let add = |report: Report, (name, other)| report.with_field(name, other);
            series.push(others(step).into_iter().fold(futures.clone(), add));
        }
    }
    let mut object = series.to_json();
    if let (true, Some(step)) = (series.reports().is_empty(), steps.last()) {
        others(step).into_iter().for_each(|(name, other)| object[name] = other.into());
    }
    object
}

fn read_script(path: &Path) -> Result<String, Failure> {
    let refuse = |why: &str| Failure::Usage(format!("--script {} {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SCRIPT_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&format!("cannot be read: {error}; name a file of SQL")))?;
    if bytes.len() as u64 > SCRIPT_BYTES_MAX {
        return Err(refuse("is larger than 1 MiB"));
    }
    let text = String::from_utf8(bytes).map_err(|_| refuse("is not in UTF-8"))?;
    let sql = text.trim_start_matches('\u{feff}').trim();
    let mut lines = sql.lines().map(str::trim).filter(|l| !l.is_empty() && !l.starts_with("--"));
    if lines.clone().next().is_none() {
        Err(refuse("has no statement"))
    } else if lines.any(|line| line.starts_with("\\set ")) {
        Err(refuse("has \\set, which is not SQL; call random() in its place"))
    } else {
        Ok(sql.to_owned())
    }
}
