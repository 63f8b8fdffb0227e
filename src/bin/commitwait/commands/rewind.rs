//! `commitwait rewind`.

use std::path::PathBuf;

use commitwait::Lsn;
use commitwait::replication::{force_rewind, rewind};

use crate::failure::{Failure, print};
use crate::output::escape::escape;

#[derive(clap::Args)]
pub struct Args {
    /// The log's directory
    dir: PathBuf,

    /// Where the log is to end, as the standby's refusal said
    #[arg(long, value_name = "LSN")]
    to: Lsn,

    /// Give up released commits too
    #[arg(long)]
    force: bool,
}

pub fn run(Args { dir, to, force }: Args) -> Result<(), Failure> {
    let rewound = if force { force_rewind(dir, to) } else { rewind(dir, to) }?;
    match rewound.saved {
        Some(file) => print(format_args!(
            "the log now ends at {to}; the {} bytes after that are in {}",
            rewound.bytes,
            escape(&file.to_string_lossy())
        )),
        None => print(format_args!("the log ends at {to}; there was nothing after that")),
    }
}
