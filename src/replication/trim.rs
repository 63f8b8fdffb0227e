//! Trims the log of a node that is not running.

use std::path::Path;

use super::config::Settings;
use super::error::{ErrorKind, Result};
use super::node::lowest_stored_slot;
use super::node::side_files::{self, Released};
use crate::Lsn;
use crate::wal::replica::{Dir, StoppedLog, Summary};
use crate::wal::{self, Role};

/// A trim of a log that is not open. It needs no free space, so it mends a full disk.
///
/// Like a running node's, it keeps what slots need, and on a primary with a policy all that is not
/// known to be released. It cannot know what a standby's user has applied, so the standby then tells
/// its primary that it may have skipped those records.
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
    /// Whether the target is known to keep all that a standby has not applied.
    keeps_unapplied: bool,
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
    /// What would have held the trim back if it had not been forced, in words that may change.
    pub overridden: Option<String>,
}

impl Trim {
    /// Forgets the units of records that end at or below `lsn`. [`Lsn::MAX`] means the log's end,
    /// and any other position beyond that is refused.
    pub fn to(lsn: impl Into<Lsn>) -> Trim {
        Trim::new(Target::Position(lsn.into()))
    }

    /// Forgets the units of records that lie wholly before the log's last `bytes`.
    pub fn retaining(bytes: u64) -> Trim {
        Trim::new(Target::Retain { bytes, at_most: Lsn::MAX })
    }

    fn new(target: Target) -> Trim {
        Trim { target, force: false, max_held_bytes: u64::MAX, keeps_unapplied: false }
    }

    /// Returns the trim that a running node in `role` would make. It never passes `at_most`.
    fn for_retention(role: Role, bytes: u64, at_most: Lsn, max_held_bytes: u64) -> Trim {
        Trim {
            target: Target::Retain { bytes, at_most },
            force: false,
            max_held_bytes,
            keeps_unapplied: role == Role::Standby,
        }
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
        log.may_lose_unapplied = summary.role == Role::Standby && !self.keeps_unapplied;
        let wanted = match self.target {
            Target::Position(lsn) if lsn > end && lsn != Lsn::MAX => {
                let beyond = format!("cannot trim to {lsn}: the log ends at {end}");
                return Err(ErrorKind::Invalid.error(beyond).advising("check the position"));
            }
            Target::Position(lsn) => lsn.min(end),
            Target::Retain { bytes, at_most } => {
                end.checked_sub(bytes).unwrap_or_default().min(at_most)
            }
        };

        let holds = match self.holds(dir, summary, wanted) {
            // A forced trim must work even if the side files are damaged.
            Err(_) if self.force => Vec::new(),
            holds => holds?,
        };
        let (limits, reasons): (Vec<_>, Vec<_>) = holds.into_iter().unzip();
        let reasons = (!reasons.is_empty()).then(|| reasons.join(", and "));
        Ok(if self.force {
            Trimmed { start: log.trim(wanted)?, held_back: None, overridden: reasons }
        } else {
            let start = log.trim(limits.into_iter().fold(wanted, Lsn::min))?;
            Trimmed { start, held_back: reasons, overridden: None }
        })
    }

    /// Returns each position below `wanted` from which the log is needed, with the reason.
    fn holds(self, dir: &Dir, log: Summary, wanted: Lsn) -> Result<Vec<(Lsn, String)>> {
        let mut holds = Vec::new();
        if let Some((name, restart)) = lowest_stored_slot(dir, log)? {
            let cut_off = wanted.checked_sub(self.max_held_bytes).unwrap_or_default();
            holds.push((restart.max(cut_off), format!("slot {name} needs the log from {restart}")));
        }
        if log.role == Role::Primary
            && side_files::load_policy(dir)?.is_some_and(|policy| !policy.is_none())
        {
            let released = Released::load(dir)?.flushed.max(log.start);
            let reason = format!("the standbys are not known to have the log from {released}");
            holds.push((released, reason));
        }
        holds.retain(|&(from, _)| from.max(log.start) < wanted);
        Ok(holds)
    }
}

impl Settings {
    /// Runs `open`, which opens the log in `role`. If the disk is too full for that and the log is to
    /// be trimmed anyway, it trims first, keeping all from `needed` on, and runs `open` again. This
    /// blocks.
    pub(super) fn open_or_trim<T>(
        &self,
        role: Role,
        needed: Lsn,
        open: impl Fn() -> Result<T>,
    ) -> Result<T> {
        match (open(), self.limits.retain_bytes) {
            (Err(error), Some(bytes))
                if error.log_error().is_some_and(wal::Error::is_disk_full) =>
            {
                Trim::for_retention(role, bytes, needed, self.limits.max_held_bytes)
                    .run_in(&self.dir)?;
                open()
            }
            (opened, _) => opened,
        }
    }
}
