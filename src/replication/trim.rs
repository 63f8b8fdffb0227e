//! Trims the log of a node that is not running.

use std::path::Path;

use super::config::Settings;
use super::error::Result;
use super::node::lowest_stored_slot;
use super::node::side_files::{self, Released};
use crate::Lsn;
use crate::wal::replica::{Dir, StoppedLog};
use crate::wal::{self, Role};

/// A trim of a log that is not open. It needs no free space, so it mends a full disk.
///
/// Like a running node's, it keeps what slots need, and on a primary with a policy all that is not
/// known to be released. It cannot know what a standby's user has applied.
///
/// ```
/// use commitwait::replication::Trim;
///
/// # let dir = tempfile::tempdir()?;
/// let record = commitwait::wal::Wal::open(&dir)?.commit_blocking("no longer needed")?;
/// assert_eq!(Trim::to(record.end).run_blocking(&dir)?.start, record.end);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a trim does nothing until it is run"]
pub struct Trim {
    target: Target,
    force: bool,
    /// How much more than the target a slot may keep.
    max_held_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
enum Target {
    Position(Lsn),
    Retain { bytes: u64, at_most: Lsn },
}

/// What a [`Trim`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trimmed {
    /// The position of the log's first record now.
    pub start: Lsn,
    /// Why more was kept than was asked for, if it was, in words that may change.
    pub held_back: Option<String>,
}

impl Trim {
    /// Forgets the units of records that end at or below `lsn`.
    pub fn to(lsn: impl Into<Lsn>) -> Trim {
        Trim { target: Target::Position(lsn.into()), force: false, max_held_bytes: u64::MAX }
    }

    /// Forgets the units of records that lie wholly before the log's last `bytes`.
    pub fn retaining(bytes: u64) -> Trim {
        Trim::for_retention(bytes, Lsn::MAX, u64::MAX)
    }

    /// The trim that a running node with these settings would make, if it needs all from `at_most`.
    fn for_retention(bytes: u64, at_most: Lsn, max_held_bytes: u64) -> Trim {
        Trim { target: Target::Retain { bytes, at_most }, force: false, max_held_bytes }
    }

    /// Also forgets what slots need, which loses them, and what no standby is known to have.
    pub fn force(mut self, force: bool) -> Trim {
        self.force = force;
        self
    }

    /// Trims the log in `dir`. This blocks.
    ///
    /// # Errors
    ///
    /// There is no log, it is open, its tail is damaged, or a file operation failed.
    pub fn run_blocking(self, dir: impl AsRef<Path>) -> Result<Trimmed> {
        self.run_in(&Dir::on_disk(dir))
    }

    pub(super) fn run_in(self, dir: &Dir) -> Result<Trimmed> {
        let mut log = StoppedLog::lock(dir)?;
        let (summary, end) = (log.summary(), log.end());
        let wanted = match self.target {
            Target::Position(lsn) => lsn.min(end),
            Target::Retain { bytes, at_most } => {
                end.checked_sub(bytes).unwrap_or_default().min(at_most)
            }
        };

        let mut holds = Vec::new();
        if !self.force {
            if let Some((name, restart)) = lowest_stored_slot(dir, summary)? {
                let cut_off = wanted.checked_sub(self.max_held_bytes).unwrap_or_default();
                let reason = format!("slot {name} keeps the log from {restart}");
                holds.push((restart.max(cut_off), reason));
            }
            if summary.role == Role::Primary
                && side_files::load_policy(dir)?.is_some_and(|policy| !policy.is_none())
            {
                let released = Released::load(dir)?.flushed.max(summary.start);
                let reason = format!("the standbys are not known to have the log from {released}");
                holds.push((released, reason));
            }
        }
        holds.retain(|&(from, _)| from.max(summary.start) < wanted);

        let (limits, reasons): (Vec<_>, Vec<_>) = holds.into_iter().unzip();
        let start = log.trim(limits.into_iter().fold(wanted, Lsn::min))?;
        Ok(Trimmed { start, held_back: (!reasons.is_empty()).then(|| reasons.join(", and ")) })
    }
}

impl Settings {
    /// Runs `open`. If the disk is too full for that and the log is to be trimmed anyway, it trims
    /// first, keeping all from `needed` on, and runs `open` again. This blocks.
    pub(super) fn open_or_trim<T>(&self, needed: Lsn, open: impl Fn() -> Result<T>) -> Result<T> {
        match (open(), self.limits.retain_bytes) {
            (Err(error), Some(bytes))
                if error.log_error().is_some_and(wal::Error::is_disk_full) =>
            {
                Trim::for_retention(bytes, needed, self.limits.max_held_bytes).run_in(&self.dir)?;
                open()
            }
            (opened, _) => opened,
        }
    }
}
