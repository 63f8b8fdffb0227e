//! Trims the log of a node that is not running.

use std::path::Path;

use crate::Lsn;
use crate::replication::config::Settings;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::store::Stored;
use crate::wal::replica::{Dir, StoppedLog, Summary};
use crate::wal::{self, Role};

/// A trim of a log that is not open. It needs no free space, so it mends a full disk.
///
/// Like a running node's, it keeps what slots and members need, and all that is not known to be
/// released. It cannot know what the user has applied.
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
        Trim { target, force: false, max_held_bytes: u64::MAX }
    }

    /// Also forgets what slots and members need, and what is not known to be released. A standby
    /// that joins later is then taken to hold those records.
    pub fn force(mut self, force: bool) -> Trim {
        self.force = force;
        self
    }

    /// Trims the log in `dir`. This blocks.
    ///
    /// # Errors
    ///
    /// There is no log, it is open, it holds shards, its tail is damaged, or a file operation failed.
    pub fn run_blocking(self, dir: impl AsRef<Path>) -> Result<Trimmed> {
        self.run_in(&Dir::on_disk(dir))
    }

    pub(in crate::replication) fn run_in(self, dir: &Dir) -> Result<Trimmed> {
        let mut log = StoppedLog::lock(dir)?;
        let (summary, end) = (log.summary(), log.end());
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
        let (Stored { state, progress, .. }, mut holds) = (Stored::load(dir, &log)?, Vec::new());
        if let Some((lsn, slot)) = progress.holds.lowest(state.id, &log) {
            let cut_off = wanted.checked_sub(self.max_held_bytes).unwrap_or_default();
            let who = slot.map_or("a member".to_owned(), |name| format!("slot {name}"));
            holds.push((lsn.max(cut_off), format!("{who} needs the log from {lsn}")));
        }
        if log.role == Role::Standby || !state.commits_locally() {
            let released = progress.released;
            holds.push((released, format!("the log is not known to be released from {released}")));
        }
        holds.retain(|&(from, _)| from.max(log.start) < wanted);
        Ok(holds)
    }
}

impl Settings {
    /// Runs `open`, which opens the log. If the disk is too full for that and the log is to
    /// be trimmed anyway, it trims first, keeping all from `needed` on, and runs `open` again. This
    /// blocks.
    pub(in crate::replication) fn open_or_trim<T>(
        &self,
        needed: Lsn,
        open: impl Fn() -> Result<T>,
    ) -> Result<T> {
        match (open(), self.limits.retain_bytes) {
            (Err(error), Some(bytes))
                if error.log_error().is_some_and(wal::Error::is_disk_full) =>
            {
                let target = Target::Retain { bytes, at_most: needed };
                Trim { target, force: false, max_held_bytes: self.limits.max_held_bytes }
                    .run_in(&self.dir)?;
                open()
            }
            (opened, _) => opened,
        }
    }
}
