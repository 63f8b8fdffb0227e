//! A place in a log, together with the history that led there.

use std::fmt;
use std::str::FromStr;

use super::error::{Error, ErrorKind, Result};
use crate::Lsn;
use crate::wal::{Epoch, LogId, Wal};

/// An [`Lsn`] together with its history.
///
/// After a change of primary, other records may take the LSNs of those that were never released. A
/// position tells the two apart. Store one with each snapshot, and give one to a client that is to
/// read its own writes on a standby.
///
/// It prints as at most 110 characters that are safe in an HTTP header. Treat that text as opaque.
///
/// ```
/// use commitwait::replication::{Durability, Position, Primary};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// let primary = Primary::builder(&dir).open().await?;
/// let commit = primary.commit("set x = 1", Durability::Local).await?;
/// let text = primary.position(commit.lsn()).to_string();
/// assert_eq!(text.parse::<Position>()?.lsn(), commit.lsn());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    log: LogId,
    /// The term, the counter and the id of the epoch that wrote the bytes just below `lsn`.
    term: u64,
    epoch: u64,
    epoch_id: u64,
    lsn: Lsn,
}

impl Position {
    /// The place in the log, without its history.
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Returns `lsn` in the history of `wal`.
    pub(super) fn at(wal: &Wal, lsn: Lsn) -> Position {
        let (term, epoch, epoch_id) = wal.with_epochs(|epochs| {
            let writer = epochs.iter().rfind(|epoch| epoch.start < lsn).or(epochs.first());
            writer.map_or((0, 0, 0), |epoch| (epoch.term, epoch.counter, epoch.id))
        });
        Position { log: wal.id(), term, epoch, epoch_id, lsn }
    }

    /// Returns another position that the same epoch has written.
    pub(super) fn moved_to(self, lsn: Lsn) -> Position {
        Position { lsn, ..self }
    }

    /// Returns `true` if this position is part of the history `epochs` of the log `log`, and `false`
    /// if it is from a later epoch, so that there is no telling yet.
    ///
    /// It fails if the position can never be part of that history.
    pub(super) fn is_in(&self, log: LogId, epochs: &[Epoch]) -> Result<bool> {
        let refuse = |why: fmt::Arguments<'_>| {
            let advice = "what was built or read up to there is not part of this log";
            Err(ErrorKind::Diverged.error(format_args!("the position {self} {why}; {advice}")))
        };
        if log != self.log {
            return refuse(format_args!("is in another log than {log}"));
        }
        let is_own = |epoch: &Epoch| (epoch.counter, epoch.id) == (self.epoch, self.epoch_id);
        let is_earlier = |epoch: &Epoch| (epoch.term, epoch.counter) < (self.term, self.epoch);
        match epochs.iter().position(is_own).map(|index| epochs.get(index + 1)) {
            Some(Some(Epoch { start, .. })) if *start < self.lsn => {
                refuse(format_args!("lies on a branch that was abandoned at {start}"))
            }
            Some(_) => Ok(true),
            None if epochs.last().is_none_or(is_earlier) => Ok(false),
            None if epochs.first().is_some_and(|oldest| oldest.counter > self.epoch) => {
                refuse(format_args!("is older than the history that this log remembers"))
            }
            None => refuse(format_args!("lies on an abandoned branch")),
        }
    }

    /// Like [`Position::is_in`], for the history of `wal`.
    pub(super) fn is_in_log(&self, wal: &Wal) -> Result<bool> {
        let log = wal.id();
        wal.with_epochs(|epochs| self.is_in(log, epochs))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { log, term, epoch, epoch_id, lsn } = self;
        f.pad(&format!("{log}:{term}:{epoch}:{epoch_id:x}:{lsn}"))
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Position({self})")
    }
}

#[cfg(feature = "serde")]
crate::serialize::as_text!(Position, str::parse);

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Position> {
        let parse = || {
            let [log, term, epoch, epoch_id, lsn] = *Vec::from_iter(text.trim().splitn(6, ':'))
            else {
                return None;
            };
            Some(Position {
                log: LogId(u128::from_str_radix(log, 16).ok()?),
                term: term.parse().ok()?,
                epoch: epoch.parse().ok()?,
                epoch_id: u64::from_str_radix(epoch_id, 16).ok()?,
                lsn: lsn.parse().ok()?,
            })
        };
        let shape = "a position has five parts with colons between them, and an LSN is the last";
        parse().ok_or_else(|| ErrorKind::Invalid.error(shape))
    }
}
