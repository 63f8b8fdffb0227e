//! `commitwait load`.

mod clients;
mod cluster;
mod local;
mod memory;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use commitwait::{Policy, Quorum};

use crate::durability::Durability;
use crate::failure::{Failure, print};
use cluster::Cluster;

#[derive(clap::Args)]
pub struct Args {
    /// Committers, each with one commit in flight
    #[arg(long, default_value_t = 750, value_parser = between(1, 1_000_000))]
    clients: usize,

    /// How long to run, such as 500ms, 5s or 2m
    #[arg(long, default_value = "5s", value_parser = run_time)]
    duration: Duration,

    /// Standbys to run [default: those that the policy names, or 3]
    #[arg(long, value_name = "N", value_parser = between(0, Quorum::MAX_STANDBYS))]
    standbys: Option<usize>,

    /// Who must acknowledge, as in synchronous_standby_names [default: a majority]
    #[arg(long)]
    policy: Option<Policy>,

    /// What a commit waits for
    #[arg(long, value_enum, default_value_t = Durability::On, ignore_case = true)]
    durability: Durability,

    /// The size of each record
    #[arg(long, value_name = "BYTES", default_value_t = 400, value_parser = between(0, 4 << 20))]
    record_bytes: usize,

    /// Run only the waits and the quorum, with no log and no sockets
    #[arg(long)]
    in_memory: bool,

    /// Bypass the page cache
    #[arg(long, conflicts_with = "in_memory")]
    direct_io: bool,

    /// Where to make the log, which is removed afterwards [default: the temporary directory]
    #[arg(long, conflicts_with = "in_memory")]
    dir: Option<PathBuf>,

    /// How long each standby takes to answer; the timer rounds up to whole milliseconds
    #[arg(long, default_value = "0ms", value_parser = time_span, requires = "in_memory")]
    delay: Duration,

    /// A random extra delay for each answer, up to this long
    #[arg(long, default_value = "0ms", value_parser = time_span, requires = "in_memory")]
    jitter: Duration,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let cluster = Cluster::plan(args.standbys, args.policy.clone())?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let report = match (args.in_memory, cluster.names.len()) {
        (true, _) => runtime.block_on(memory::run(&args, &cluster))?,
        (false, 0) => runtime.block_on(local::run(&args, &cluster))?,
        (false, _) => {
            let advice =
                "pass --standbys 0 for a real log, or --in-memory for a quorum without one";
            return Err(Failure::Usage(advice.into()));
        }
    };
    if args.json { print(report.to_json()) } else { print(report) }
}

fn between(least: usize, most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least as u64..=most as u64)
}

/// A time short enough to add to any instant.
fn time_span(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(span) if span.as_secs() <= 365 * 24 * 3600 => Ok(span),
        Ok(_) => Err("it must be a year or less".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

fn run_time(text: &str) -> Result<Duration, String> {
    Some(time_span(text)?).filter(|span| !span.is_zero()).ok_or("it must be above zero".to_owned())
}
