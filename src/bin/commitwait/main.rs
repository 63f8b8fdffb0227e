//! The `commitwait` command. Results go to stdout, and all else to stderr.

#![allow(unreachable_pub, reason = "nothing in a binary is reachable")]

mod durability;
mod failure;
mod load;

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
}

fn main() -> ExitCode {
    let command = Command::parse();
    log_to_stderr();
    let result = match command {
        Command::Load(args) => load::run(args),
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
