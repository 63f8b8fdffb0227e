//! Copies a node's directory, and mends a copy that another program has made.

use std::ops::Range;
use std::path::{Path, PathBuf, absolute};

use crate::Lsn;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::proto::history::History;
use crate::replication::store::{Backup, Stored, Writer};
use crate::wal::replica::{self, Destination, Dir, Summary};

/// How often a backup starts again, because the node has got in its way.
const ATTEMPTS: usize = 5;

/// Copies the log in `from` to the new directory `to`, and returns the part that the copy holds.
/// This blocks.
///
/// The node may be running, in either role. It is not locked or paused. The copy has every record
/// that was released there when this began and is not trimmed, and each is checked and synced. It
/// knows that it is a copy wherever it is put, so a node that is opened on it takes a new identity.
///
/// ```
/// use commitwait::replication::{Durability, Primary, backup};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (dir, copy) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// let primary = Primary::builder(&dir).open().await?;
/// let commit = primary.commit("set x = 1", Durability::On).await?;
/// let records = tokio::task::spawn_blocking(move || backup(&dir, &copy)).await??;
/// assert!(records.end >= commit.lsn());
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// `to` is not empty or lies inside `from`, `from` has no log or is damaged, or a file operation failed.
/// [`ErrorKind::Trimmed`] if the node keeps trimming what has yet to be copied; a slot prevents that.
/// A copy that was not finished does not open.
pub fn backup(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Range<Lsn>> {
    let (from, to) = (from.as_ref(), to.as_ref());
    let (source, dir) = (Dir::on_disk(from), Dir::on_disk(to));
    source.require_control()?;
    if is_inside(to, from) {
        let error = format!("{} is inside the log's own directory", to.display());
        return Err(ErrorKind::Invalid.error(error).advising("name a directory outside it"));
    }
    let destination = Destination::create(&dir)?;
    for _ in 0..ATTEMPTS {
        // The side files are read before the records, so that they cannot be ahead of them.
        let before = source.require_control()?;
        let mut stored = Stored::load(&source, &Summary::of(&before))?;
        let control = match destination.copy(&source, &before) {
            Ok(Some(control)) => control,
            failed => {
                let cleared = destination.clear();
                failed.and(cleared)?;
                continue;
            }
        };
        let (start, end) = (Lsn::new(control.start), Lsn::new(control.synced));
        let history = History { start, end, confirmed: end, epochs: control.epochs.clone() };
        stored.reconcile(&dir, control.role, &history)?;
        Backup(&dir).store_state(&stored.state)?;
        Backup(&dir).store_progress(&stored.progress)?;
        destination.finish(&control)?;
        return Ok(start..end);
    }
    Err(ErrorKind::Trimmed.error(format_args!(
        "the node trimmed its log or changed its history during each of {ATTEMPTS} attempts to copy \
         it; hold a node's log with a slot during the backup, or try again under fewer writes"
    )))
}

/// Returns `true` if `path`, which need not exist, is `dir` or lies below it.
fn is_inside(path: &Path, dir: &Path) -> bool {
    let Ok((path, dir)) = absolute(path).and_then(|path| Ok((path, dir.canonicalize()?))) else {
        return false;
    };
    let existing = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    existing.is_some_and(|existing| existing.starts_with(dir))
}

/// What [`salvage`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Salvaged {
    /// The part of the log that the copy now holds.
    pub records: Range<Lsn>,
    /// How much more the original is known to have had. It is 0 if the copy was whole.
    pub missing_bytes: u64,
    /// The file in the copy's directory that holds what was there of those bytes, if any was.
    pub saved: Option<PathBuf>,
}

/// Makes a copy open that `tar`, `cp` or the like has taken of a running log. This blocks.
///
/// Such a copy has its files from different moments. This ends it at the first record that is missing.
/// It then has all that was released when the copying began, unless that was trimmed meanwhile.
/// Nothing is deleted, and a copy that is whole is left as it is.
///
/// # Errors
///
/// The directory is a node's own and not a copy, so it is really damaged. Or the log is open, or the
/// copy lacks its first record. Nothing is then changed.
pub fn salvage(dir: impl AsRef<Path>) -> Result<Salvaged> {
    let dir = Dir::on_disk(dir);
    let approve = || {
        let stored = Stored::load(&dir, &Summary::of(&dir.require_control()?))?;
        if stored.is_copy || stored.state_on_disk.is_none() {
            return Ok(());
        }
        Err(ErrorKind::Invalid.error(format_args!(
            "{} is a node's own directory and not a copy, so its damage may hide commits; repair \
             it from a standby, or rewind it",
            dir.path().display()
        )))
    };
    let (records, cut) = replica::salvage(&dir, approve)?;
    let (missing_bytes, saved) = cut.map_or((0, None), |cut| (cut.bytes, cut.saved));
    Ok(Salvaged { records, missing_bytes, saved })
}
