//! `commitwait backup` and `commitwait salvage`.

use std::path::PathBuf;

use commitwait::replication::{self, Salvaged};

use crate::failure::{Failure, print};
use crate::output::escape::escape;

#[derive(clap::Args)]
pub struct Args {
    /// The log's directory; its node may be running, in either role
    dir: PathBuf,

    /// Where to put the copy: a new or empty directory
    to: PathBuf,
}

#[derive(clap::Args)]
pub struct SalvageArgs {
    /// The copy's directory
    dir: PathBuf,
}

pub fn run(Args { dir, to }: Args) -> Result<(), Failure> {
    if [&dir, &to].iter().any(|path| path.to_string_lossy().contains("://")) {
        let error = "a backup is made from a directory to a directory; run it on a node's machine";
        return Err(Failure::Usage(error.into()));
    }
    let records = replication::backup(dir, &to)?;
    let to = escape(&to.to_string_lossy());
    print(format_args!("{to} has the log from {} to {}", records.start, records.end))
}

pub fn salvage(SalvageArgs { dir }: SalvageArgs) -> Result<(), Failure> {
    let Salvaged { records, missing_bytes, saved, .. } = replication::salvage(dir)?;
    let rest = match (missing_bytes, saved) {
        (0, _) => "it was whole, and nothing was changed".to_owned(),
        (_, None) => format!("it lacks the next {missing_bytes} bytes"),
        (_, Some(file)) => format!(
            "what it had of the next {missing_bytes} bytes is in {}",
            escape(&file.to_string_lossy())
        ),
    };
    print(format_args!("the copy has the log from {} to {}; {rest}", records.start, records.end))
}
