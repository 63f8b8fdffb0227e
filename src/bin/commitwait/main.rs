//! The `commitwait` command. Results go to stdout, and all else to stderr.

#![allow(unreachable_pub, reason = "nothing in a binary is reachable")]

mod access;
mod cat;
mod failure;
mod inspect;
mod load;
mod log;
mod pg_wait;
mod policy;
mod primary;
mod rewind;
mod signal;
mod size;
mod standby;
mod status;
mod time;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Quorum commit on futures.
#[derive(Parser)]
#[command(version, after_help = "Exit codes: 0 done, 1 failed, 2 wrong usage, 3 outcome unknown.")]
enum Command {
    /// Run committers against standbys, check every commit, and report the speed
    Load(load::Args),
    /// Commit each line of input to a log, and print where each one ends
    Primary(primary::Args),
    /// Follow a primary, store its log, and print its records
    Standby(standby::Args),
    /// Print a log's records, one to a line
    Cat(cat::Args),
    /// Check a log's files and describe them, changing nothing
    Inspect(inspect::Args),
    /// Move the end of a stopped node's log aside, so that it can follow a new primary
    Rewind(rewind::Args),
    /// Show a running node's positions, standbys and slots
    Status(status::Args),
    /// Show or change a running primary's policy
    Policy(policy::Args),
    /// Wait until the standbys of a PostgreSQL cluster have reached a position
    PgWait(pg_wait::Args),
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(error) => return failure::report_usage(&error),
    };
    log_to_stderr(if matches!(command, Command::Load(_)) { Level::ERROR } else { Level::INFO });
    let result = match command {
        Command::Load(args) => load::run(args),
        Command::Primary(args) => primary::run(args),
        Command::Standby(args) => standby::run(args),
        Command::Cat(args) => cat::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Rewind(args) => rewind::run(args),
        Command::Status(args) => status::run(args),
        Command::Policy(args) => policy::run(args),
        Command::PgWait(args) => pg_wait::run(args),
    };
    result.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

/// Shows the library's events from `level` up, or those that `RUST_LOG` asks for.
fn log_to_stderr(level: Level) {
    let filter = asked_events().unwrap_or_else(|| Targets::new().with_target("commitwait", level));
    let output =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(output).with(filter).init();
}

/// A filter that makes no sense here is no failure, since it may be meant for another program.
fn asked_events() -> Option<Targets> {
    let filter = std::env::var_os("RUST_LOG").filter(|filter| !filter.is_empty())?;
    let warn = |error: &_| {
        let advice = "write it as LEVEL or TARGET=LEVEL, such as commitwait=debug";
        let _ = writeln!(io::stderr(), "warning: RUST_LOG is ignored: {error}; {advice}");
    };
    filter.to_string_lossy().parse().inspect_err(warn).ok()
}
