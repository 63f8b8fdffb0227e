//! Who wrote a log, how far it has got, and where it parts from another.

use serde::{Deserialize, Serialize};

use crate::Lsn;
use crate::replication::error::{ErrorKind, Result};
use crate::wal::replica::{ALIGN, EPOCHS_MAX, NUMBER_MAX, Reason, is_ordered};
use crate::wal::{Epoch, Wal};

/// The extent of a log, and the epochs that wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct History {
    /// The first record that has not been trimmed. Every record before it is released.
    pub(crate) start: Lsn,
    /// How far the log is flushed. It is not below `start`.
    pub(crate) end: Lsn,
    /// How far a primary is known to have flushed the log too. It is not above `end`.
    pub(crate) confirmed: Lsn,
    /// There is at least one. A standby that is behind knows of epochs that it has not reached.
    pub(crate) epochs: Vec<Epoch>,
}

/// How far a log has got. The greater of two is the furthest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Reached {
    pub(crate) term: u64,
    /// The epoch's counter. A deposed primary can raise this by restarting, so the term comes first.
    pub(crate) epoch: u64,
    pub(crate) end: Lsn,
}

/// What a standby does with its log in order to follow a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Join {
    /// From where it moves records that the server lacks to a tail file, and why.
    pub(crate) set_aside: Option<(Lsn, Reason)>,
    /// Whether what is left ends before the server's log begins, so that it starts again there.
    pub(crate) starts_again: bool,
}

/// The epochs that two histories have after the last one that they share.
struct Branches<'a> {
    shared: &'a Epoch,
    ours: &'a [Epoch],
    theirs: &'a [Epoch],
}

impl Branches<'_> {
    /// The position from which the two logs may hold different records.
    fn fork(&self) -> Lsn {
        let firsts = self.ours.first().into_iter().chain(self.theirs.first());
        firsts.map(|epoch| epoch.start).min().unwrap_or(Lsn::MAX)
    }
}

impl History {
    pub(crate) fn of(wal: &Wal) -> History {
        let (start, end) = (wal.start(), wal.flushed().get());
        History { start, end, confirmed: wal.confirmed().min(end), epochs: wal.epochs() }
    }

    /// Returns `true` if a real log could have this history, so that it is fit to be stored.
    pub(crate) fn is_possible(&self) -> bool {
        let is_position =
            |lsn: Lsn| (1..NUMBER_MAX).contains(&lsn.get()) && lsn.get().is_multiple_of(ALIGN);
        let is_epoch = |it: &Epoch| it.counter.max(it.term) < NUMBER_MAX && is_position(it.start);
        (1..=EPOCHS_MAX).contains(&self.epochs.len())
            && is_ordered(&self.epochs)
            && self.epochs.iter().all(is_epoch)
            && is_position(self.start)
            && is_position(self.end)
    }

    /// The id of the latest epoch, which stands for the whole history.
    pub(crate) fn latest(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.id)
    }

    /// The latest term that the log knows to have opened.
    pub(crate) fn term(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.term)
    }

    /// The epochs up to the last that has written a record here, or has opened a term at the end.
    ///
    /// A restart that has written nothing is left out. Otherwise an old copy of a primary could
    /// make its log the furthest just by being opened.
    fn held_epochs(&self) -> &[Epoch] {
        let is_held = |pair: &[Epoch]| {
            let [before, epoch] = pair else { return false };
            epoch.start < self.end || (epoch.start == self.end && epoch.term > before.term)
        };
        let last = self.epochs.windows(2).rposition(is_held).map_or(0, |index| index + 1);
        self.epochs.get(..=last).unwrap_or_default()
    }

    /// Returns the history of the records that the log holds, for a candidate that fetches them.
    pub(crate) fn held(&self) -> History {
        History { epochs: self.held_epochs().to_vec(), ..*self }
    }

    pub(crate) fn reached(&self) -> Reached {
        let epoch = self.held_epochs().last();
        let (term, epoch) = epoch.map_or((0, 0), |epoch| (epoch.term, epoch.counter));
        Reached { term, epoch, end: self.end }
    }

    /// Returns how far `other` has the same records as this log, and the term of the last epoch
    /// that they share. Returns `None` if they share none.
    pub(crate) fn shared_with(&self, other: &History) -> Option<(Lsn, u64)> {
        let branches = self.branches(other)?;
        Some((branches.fork().min(self.end).min(other.end), branches.shared.term))
    }

    /// Decides how a standby with this log may follow `server`. It gives up no record below `keep`.
    ///
    /// It gives up records if a later term has left them behind, or if they were sent early and the
    /// primary lost them in a restart.
    pub(crate) fn join(&self, keep: Lsn, server: &History) -> Result<Join> {
        let end = self.end;
        let Some(branches @ Branches { shared, ours, .. }) = self.branches(server) else {
            return Err(ErrorKind::Diverged.error(format_args!(
                "this standby, which ends at {end}, shares no epoch with the server, which \
                 remembers its last {EPOCHS_MAX}; give the standby an empty directory"
            )));
        };
        if let Some(Epoch { counter, start, .. }) = ours.first()
            && server.term() == shared.term
        {
            return Err(ErrorKind::Unavailable.error(format_args!(
                "the server has an older history: it lacks epoch {counter}, which began at {start}, \
                 and this standby ends at {end}; give the standby the current primary's address"
            )));
        }

        let fork = branches.fork();
        let refuse = |why: &str| {
            let error = ErrorKind::Diverged.error(format_args!(
                "this standby ends at {end}, but the server's history left ours at {fork}, {why}; \
                 nothing was changed; to give those records up and rejoin, rewind this log to \
                 there, which moves them aside"
            ));
            Err(error.with_fork(fork))
        };
        let set_aside = if end <= fork {
            None
        } else if keep > fork {
            return refuse(&format!(
                "and those up to {} may have been released or applied",
                keep.min(end)
            ));
        } else if server.term() > self.reached().term {
            Some((fork, Reason::Abandoned))
        } else if ours.is_empty() && self.confirmed <= fork {
            Some((fork, Reason::Unconfirmed))
        } else {
            return refuse("and the records after that may be acknowledged commits");
        };
        debug_assert!(set_aside.is_none_or(|(from, _)| keep <= from && from < end));
        Ok(Join { set_aside, starts_again: end.min(fork) < server.start })
    }

    fn branches<'a>(&'a self, other: &'a History) -> Option<Branches<'a>> {
        let held = self.held_epochs();
        held.iter().enumerate().rev().find_map(|(ours, shared)| {
            let theirs =
                other.epochs.binary_search_by_key(&shared.counter, |it| it.counter).ok()?;
            // Terms are not compared, since a log of format 1 has only inferred them.
            (Epoch { term: shared.term, ..other.epochs[theirs] } == *shared).then(|| Branches {
                shared: &other.epochs[theirs],
                ours: &held[ours + 1..],
                theirs: &other.epochs[theirs + 1..],
            })
        })
    }
}
