//! Takes the tail off a log, so that its node can follow another history.

use std::path::{Path, PathBuf};

use super::error::Result;
use crate::Lsn;
use crate::wal::replica::{Dir, Reason, cut};

/// What [`rewind`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewound {
    /// How many bytes it took off the log.
    pub bytes: u64,
    /// The file in the log's directory that holds them now, if there were any.
    pub saved: Option<PathBuf>,
}

/// Makes the log in `dir` end at `to`, and makes it a standby's. This blocks.
///
/// Use it on an old primary, or a standby, that was refused for having records which the current
/// primary lacks; the refusal names the position. Nothing is deleted. Whatever was built from those
/// records must be built again.
///
/// # Errors
///
/// The log is open, `to` has been trimmed, or no unit of records ends there. The log is then
/// unchanged.
pub fn rewind(dir: impl AsRef<Path>, to: impl Into<Lsn>) -> Result<Rewound> {
    let cut = cut(&Dir::on_disk(dir), to.into(), Reason::Rewind)?;
    Ok(Rewound { bytes: cut.bytes, saved: cut.saved })
}
