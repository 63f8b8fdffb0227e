//! Takes the tail off a log, so that its node can follow another history.

use std::path::{Path, PathBuf};

use crate::Lsn;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::store::{Stored, new_id};
use crate::wal::Role;
use crate::wal::replica::{Dir, Reason, Summary, cut_if};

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
/// A standby sets aside by itself what a later term has left behind. This is for one that was refused
/// all the same, as after a promotion; the refusal names the position. Nothing is deleted. Whatever
/// was built from those records must be built again. The node takes a new identity, so it counts in
/// no take-over until a primary has admitted it.
///
/// # Errors
///
/// Records beyond `to` are known to be released; see [`force_rewind`]. Or the log is open, `to` has
/// been trimmed, or no unit of records ends there. The log is then unchanged.
pub fn rewind(dir: impl AsRef<Path>, to: impl Into<Lsn>) -> Result<Rewound> {
    rewind_in(&Dir::on_disk(dir), to.into(), false)
}

/// Like [`rewind`], but it gives up released records too. They are commits that clients were told of.
///
/// # Errors
///
/// As there.
pub fn force_rewind(dir: impl AsRef<Path>, to: impl Into<Lsn>) -> Result<Rewound> {
    rewind_in(&Dir::on_disk(dir), to.into(), true)
}

pub(in crate::replication) fn rewind_in(dir: &Dir, to: Lsn, force: bool) -> Result<Rewound> {
    let approve = |end: Lsn| {
        let Some(log) = Summary::load(dir)? else { return Ok(()) };
        let mut stored = Stored::load(dir, &log)?;
        let Stored { state, progress, .. } = &mut stored;
        let is_local =
            log.role == Role::Primary && state.configuration.is_some() && state.commits_locally();
        let released = if is_local { end } else { progress.released.min(end) };
        if released > to && !force && (log.role == Role::Standby || state.configuration.is_some()) {
            let error = format!(
                "the records from {to} to {released} are released commits, and nothing was changed"
            );
            let advice = "if this node holds their only copy, take over with it; to give them \
                          up, force the rewind";
            return Err(ErrorKind::Diverged.error(error).advising(advice).about("force"));
        }
        if to < end {
            // It no longer holds all that it has acknowledged.
            state.renew(new_id(dir)?, log.start);
            progress.released = progress.released.min(to);
            progress.holds.limit_to(to);
        }
        stored.store(dir, dir)
    };
    let cut = cut_if(dir, to, Reason::Rewind, approve)?;
    Ok(Rewound { bytes: cut.bytes, saved: cut.saved })
}
