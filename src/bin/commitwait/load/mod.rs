//! `commitwait load`.

mod clients;
mod cluster;
mod local;
mod memory;
mod pipeline;
mod report;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use commitwait::{Policy, Quorum};

use crate::failure::{Failure, print};
use crate::signal;
use cluster::Cluster;
use commitwait::replication::Durability;
use report::Report;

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

    /// What a commit waits for: off, local, remote_write, on or remote_apply
    #[arg(long, default_value_t)]
    durability: Durability,

    /// The size of each record
    #[arg(long, value_name = "BYTES", default_value_t = 400, value_parser = between(0, 4 << 20))]
    record_bytes: usize,

    /// Run only the waits and the quorum, with no log and no sockets
    #[arg(long)]
    in_memory: bool,

    /// Send records to the standbys while the local flush is under way
    #[arg(long, conflicts_with = "in_memory")]
    send_early: bool,

    /// Bypass the page cache
    #[arg(long, conflicts_with = "in_memory")]
    direct_io: bool,

    /// Where to make the logs, which are removed afterwards [default: the temporary directory]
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
    let report = if args.in_memory {
        runtime.block_on(memory::run(&args, &cluster))?
    } else {
        let parent = args.dir.clone().unwrap_or_else(std::env::temp_dir);
        let dir = tempfile::Builder::new().prefix("commitwait-load-").tempdir_in(parent)?;
        let report = runtime.block_on(on_disk(&args, &cluster, dir.path()));
        // Whatever still has the logs open ends before they are removed.
        drop(runtime);
        report?
    };
    if args.json { print(report.to_json()) } else { print(report) }
}

async fn on_disk(args: &Args, cluster: &Cluster, dir: &Path) -> Result<Report, Failure> {
    let interrupted = signal::listen()?;
    let run = async {
        match cluster.names.len() {
            0 => local::run(args, cluster, dir).await,
            _ => pipeline::run(args, cluster, dir).await,
        }
    };
    tokio::select! {
        report = run => report,
        // Caught so that the directory is removed.
        () = interrupted => Err(Failure::Failed("interrupted".into())),
    }
}

impl Args {
    fn record(&self) -> Vec<u8> {
        std::iter::repeat_with(|| fastrand::u8(..)).take(self.record_bytes).collect()
    }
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
