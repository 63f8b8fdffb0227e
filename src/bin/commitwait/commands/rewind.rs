//! `commitwait rewind`.

use std::path::PathBuf;

use commitwait::Lsn;
use commitwait::replication::rewind;

use crate::failure::{Failure, print};

#[derive(clap::Args)]
pub struct Args {
    /// The log's directory
    dir: PathBuf,

    /// Where the log is to end, as the standby's refusal said
    #[arg(long, value_name = "LSN")]
    to: Lsn,
}

pub fn run(Args { dir, to }: Args) -> Result<(), Failure> {
    let rewound = rewind(dir, to)?;
    match rewound.saved {
        Some(file) => print(format_args!(
            "the log now ends at {to}; the {} bytes after that are in {}",
            rewound.bytes,
            file.display()
        )),
        None => print(format_args!("the log ends at {to}; there was nothing after that")),
    }
}
