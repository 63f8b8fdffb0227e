//! `commitwait trim`.

use std::path::PathBuf;

use commitwait::Lsn;
use commitwait::replication::Trim;

use crate::failure::{Failure, print};
use crate::flags::size;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The log's directory
    dir: PathBuf,

    /// Keep at least this much, such as 1GB, and delete the files before it
    #[arg(long, value_name = "SIZE", value_parser = size::parse, group = "target")]
    retain: Option<u64>,

    /// Forget the records that end at or below this
    #[arg(long, value_name = "LSN", group = "target")]
    to: Option<Lsn>,

    /// Also forget what slots and members need, and what is not known to be released
    #[arg(long)]
    force: bool,
}

pub fn run(Args { dir, retain, to, force }: Args) -> Result<(), Failure> {
    let trim = retain.map_or(Trim::to(to.unwrap_or_default()), Trim::retaining);
    let trimmed = trim.force(force).run_blocking(dir)?;
    let start = format!("the log starts at {}", trimmed.start);
    print(match (trimmed.held_back, trimmed.overridden) {
        (Some(reason), _) => format!("{start}, because {reason}; --force trims it all the same"),
        (_, Some(reason)) => format!("{start}, although {reason}"),
        (None, None) => start,
    })
}
