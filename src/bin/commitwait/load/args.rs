//! The flags.

use std::path::PathBuf;
use std::time::Duration;

use commitwait::load::Load;
use commitwait::replication::Durability;
use commitwait::wal::Options;
use commitwait::{Policy, Quorum};

use super::output;
use super::values::{self, Timed};
use crate::process::shutdown::Signals;

const EXAMPLES: &str = "\
Examples:
  commitwait load --clients 1,32,128,750 --warmup 1s --chart sweep.svg
  commitwait load --rate 20k --kill-standby s1@2s --restart-standby s1@3s
  commitwait load --switchover s1@2s
  commitwait load --in-memory --policy 'FIRST 1 (a, b)' --slow-standby a=5ms
  commitwait load --postgres postgres://me@db1/shop --policy 'ANY 1 (a, b)' --pool 8

Ctrl-C prints the figures so far, and a second one ends at once.
Exit codes: 0 done, 1 failed or interrupted, 2 wrong usage, 3 outcome unknown.";

/// The flags for the standbys and logs that the command runs itself.
const NOT_FOR_POSTGRES: [&str; 13] = [
    "standbys",
    "in_memory",
    "no_send_early",
    "direct_io",
    "block_executor_to_flush",
    "dir",
    "delay",
    "jitter",
    "slow_standby",
    "kill_standby",
    "restart_standby",
    "switchover",
    "take_over",
];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Committers; a list, such as 1,32,128, runs each in turn
    #[arg(short, long, value_name = "N,...", default_value = "750", value_delimiter = ',')]
    #[arg(value_parser = values::between(1, Load::MAX_CLIENTS), help_heading = "Load")]
    pub clients: Vec<usize>,

    /// How long to measure, such as 500ms, 5s or 2m
    #[arg(short, long, value_name = "TIME", default_value = "5s")]
    #[arg(value_parser = values::run_time, help_heading = "Load")]
    pub duration: Duration,

    /// How long to run first, without measuring
    #[arg(long, alias = "warm-up", value_name = "TIME", default_value = "0s")]
    #[arg(value_parser = values::time, help_heading = "Load")]
    pub warmup: Duration,

    /// Commits a second, such as 20k, timed from when each is due [default: no limit]
    #[arg(short = 'R', long, value_name = "N", value_parser = values::rate, help_heading = "Load")]
    pub rate: Option<u64>,

    /// The size of each record, such as 400 or 8kB
    #[arg(long, value_name = "SIZE", default_value = "400")]
    #[arg(value_parser = values::record_size, help_heading = "Load")]
    pub record_bytes: usize,

    /// Standbys to run [default: those that the policy names, or s1, s2 and s3]
    #[arg(long, value_name = "N", help_heading = "System")]
    #[arg(value_parser = values::between(0, Quorum::MAX_STANDBYS))]
    pub standbys: Option<usize>,

    /// Who must acknowledge, such as 'ANY 2 (a, b, c)' [default: a majority, or PostgreSQL's own]
    #[arg(long, help_heading = "System")]
    pub policy: Option<Policy>,

    /// What a commit waits for: off, local, remote_write, on or remote_apply
    #[arg(long, value_name = "LEVEL", default_value_t, help_heading = "System")]
    pub durability: Durability,

    /// Run only the waits and the quorum, with no log and no sockets
    #[arg(long, help_heading = "System")]
    pub in_memory: bool,

    /// Send records to the standbys only after the local flush
    #[arg(long, conflicts_with = "in_memory", help_heading = "System")]
    pub no_send_early: bool,

    /// Bypass the page cache
    #[arg(long, conflicts_with = "in_memory", help_heading = "System")]
    direct_io: bool,

    /// Flush on the thread that commits or receives
    #[arg(long, conflicts_with = "in_memory", help_heading = "System")]
    block_executor_to_flush: bool,

    /// Where to keep the logs during the run [default: a temporary directory on disk]
    #[arg(long, conflicts_with = "in_memory", help_heading = "System")]
    pub dir: Option<PathBuf>,

    /// Compare local commits, synchronous commit and commit futures on this cluster; writes WAL
    #[arg(long, value_name = "URL", help_heading = "PostgreSQL")]
    #[arg(conflicts_with_all = NOT_FOR_POSTGRES)]
    pub postgres: Option<String>,

    /// The connections that the clients share
    #[arg(long, aliases = ["pool-size", "connections"], value_name = "N", default_value = "16")]
    #[arg(value_parser = values::between(1, 10_000), requires = "postgres")]
    #[arg(conflicts_with_all = NOT_FOR_POSTGRES, help_heading = "PostgreSQL")]
    pub pool: usize,

    /// A file of SQL to run for each commit [default: a logical message, which needs no table]
    #[arg(long, value_name = "FILE", requires = "postgres", conflicts_with = "record_bytes")]
    #[arg(conflicts_with_all = NOT_FOR_POSTGRES, help_heading = "PostgreSQL")]
    pub script: Option<PathBuf>,

    /// Delay every standby, to within a millisecond or two
    #[arg(long, value_name = "TIME", default_value = "0s")]
    #[arg(value_parser = values::delay, help_heading = "Faults")]
    pub delay: Duration,

    /// Add a random delay of up to this long
    #[arg(long, value_name = "TIME", default_value = "0s")]
    #[arg(value_parser = values::delay, help_heading = "Faults")]
    pub jitter: Duration,

    /// Give one standby a delay of its own, such as s1=20ms; may be repeated
    #[arg(long, value_name = "NAME=TIME", value_parser = values::slowness, help_heading = "Faults")]
    pub slow_standby: Vec<Timed>,

    /// Stop a standby this long after the warm-up, such as s1@2s; may be repeated
    #[arg(long, value_name = "NAME@TIME", value_parser = values::moment, help_heading = "Faults")]
    pub kill_standby: Vec<Timed>,

    /// Bring a killed standby back, such as s1@3s; may be repeated
    #[arg(long, value_name = "NAME@TIME", value_parser = values::moment, help_heading = "Faults")]
    pub restart_standby: Vec<Timed>,

    /// Have a standby take over from the live primary, such as s1@2s
    #[arg(long, value_name = "NAME@TIME", value_parser = values::moment, help_heading = "Faults")]
    #[arg(conflicts_with_all = ["in_memory", "take_over"])]
    pub switchover: Option<Timed>,

    /// Kill the primary, and have a standby take over, such as s1@2s
    #[arg(long, value_name = "NAME@TIME", value_parser = values::moment, help_heading = "Faults")]
    #[arg(conflicts_with = "in_memory")]
    pub take_over: Option<Timed>,

    /// Print one JSON object
    #[arg(long, help_heading = "Output")]
    pub json: bool,

    /// Draw the latency and the throughput in this file
    #[arg(long, value_name = "FILE.svg", value_parser = values::svg_path, help_heading = "Output")]
    pub chart: Option<PathBuf>,
}

impl Args {
    /// Returns the load of one step, which shows its progress and ends at a signal.
    pub fn load(&self, clients: usize, signals: &Signals) -> Load {
        let signals = signals.clone();
        let load = Load::new()
            .clients(clients)
            .duration(self.duration)
            .warmup(self.warmup)
            .on_progress(output::show_progress)
            .interrupt_on(async move { signals.stopping().await });
        match self.rate {
            Some(rate) => load.rate(rate),
            None => load,
        }
    }

    pub fn log_options(&self) -> Options {
        Options::new()
            .direct_io(self.direct_io)
            .block_executor_to_flush(self.block_executor_to_flush)
    }
}
