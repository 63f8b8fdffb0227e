//! The `commitwait` command. Results go to stdout, and all else to stderr.

#![allow(unreachable_pub, reason = "nothing in a binary is reachable")]

mod commands;
mod failure;
mod flags;
mod load;
mod output;
mod process;
mod time;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tracing::Level;

use commands::{
    backup, cat, inspect, pg_wait, policy, primary, rewind, slot, standby, status, take_over, trim,
};
use failure::Failure;
use output::{events, stderr};
use process::signal;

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
    /// Have a running node become the primary, if that loses nothing
    TakeOver(take_over::Args),
    /// Print a log's records, one to a line
    Cat(cat::Args),
    /// Check a log's files and describe them, changing nothing
    Inspect(inspect::Args),
    /// Move the end of a stopped node's log aside, so that it can follow a new primary
    Rewind(rewind::Args),
    /// Delete the oldest files of a stopped node's log, even on a full disk
    Trim(trim::Args),
    /// Copy a log to a new directory, even while its node runs
    Backup(backup::Args),
    /// Make a copy open that another program has taken of a running log
    Salvage(backup::SalvageArgs),
    /// Show a running node's positions, standbys and slots
    Status(status::Args),
    /// Show or change a running primary's policy, or explain a policy
    Policy(policy::Args),
    /// List, create or drop a running node's replication slots
    Slot(slot::Args),
    /// Wait until the standbys of a PostgreSQL cluster have a commit
    PgWait(pg_wait::Args),
    /// Print a token for all that a PostgreSQL primary has committed
    PgToken(pg_wait::TokenArgs),
}

fn main() -> ExitCode {
    if let Err(error) = stderr::start() {
        let _ = writeln!(io::stderr(), "error: cannot start a thread: {error}");
        return ExitCode::FAILURE;
    }
    let code = match Command::try_parse() {
        Ok(command) => {
            let report = match command {
                Command::PgWait(_) => Failure::report_with_list,
                _ => Failure::report,
            };
            let result = run(command);
            events::finish();
            result.map_or_else(|failure| report(&failure), |()| ExitCode::SUCCESS)
        }
        Err(error) => failure::report_usage(error),
    };
    stderr::flush();
    code
}

fn run(command: Command) -> Result<(), Failure> {
    signal::survive_file_size_limit()?;
    // These three have work to finish after a signal, and catch it in `shutdown::supervise`.
    if !matches!(command, Command::Load(_) | Command::Primary(_) | Command::Standby(_)) {
        signal::die_when_asked()?;
    }
    events::show(if matches!(command, Command::Load(_)) { Level::ERROR } else { Level::INFO });
    match command {
        Command::Load(args) => load::run(args),
        Command::Primary(args) => primary::run(args),
        Command::Standby(args) => standby::run(args),
        Command::TakeOver(args) => take_over::run(args),
        Command::Cat(args) => cat::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Rewind(args) => rewind::run(args),
        Command::Trim(args) => trim::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Salvage(args) => backup::salvage(args),
        Command::Status(args) => status::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Slot(args) => slot::run(args),
        Command::PgWait(args) => pg_wait::run(args),
        Command::PgToken(args) => pg_wait::print_token(args),
    }
}
