//! The `commitwait` command. Results go to stdout, and all else to stderr.

#![allow(unreachable_pub, reason = "nothing in a binary is reachable")]

mod cat;
mod durability;
mod failure;
mod inspect;
mod load;
mod log;
mod primary;
mod size;

use std::io;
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
    /// Print a log's records, one to a line
    Cat(cat::Args),
    /// Check a log's files and describe them, changing nothing
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    log_to_stderr();
    let result = match command {
        Command::Load(args) => load::run(args),
        Command::Primary(args) => primary::run(args),
        Command::Cat(args) => cat::run(args),
        Command::Inspect(args) => inspect::run(args),
    };
    result.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

/// Shows the library's events from `info` up, or those that `RUST_LOG` asks for.
fn log_to_stderr() {
    let asked = std::env::var("RUST_LOG").ok().and_then(|filter| filter.parse().ok());
    let filter = asked.unwrap_or_else(|| Targets::new().with_target("commitwait", Level::INFO));
    let output =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(output).with(filter).init();
}
