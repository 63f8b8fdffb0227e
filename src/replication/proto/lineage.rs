//! Whether a standby's log is part of a server's history. This is arithmetic, and changes nothing.

use crate::Lsn;
use crate::replication::error::{ErrorKind, Result};
use crate::wal::replica::{ALIGN, EPOCHS_MAX, NUMBER_MAX, is_ordered};
use crate::wal::{Epoch, EpochKind, LogId, Role, Wal};

/// Which log a node has, and who wrote it.
#[derive(Clone, Debug)]
pub(crate) struct Lineage {
    pub(crate) role: Role,
    pub(crate) id: LogId,
    pub(crate) start: Lsn,
    pub(crate) sends_early: bool,
    pub(crate) epochs: Vec<Epoch>,
}

/// What a standby does with its log in order to follow a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Join {
    KeepAll,
    /// It moves the records from this position on to a tail file.
    DiscardFrom(Lsn),
}

impl Lineage {
    pub(crate) fn of(wal: &Wal, sends_early: bool) -> Lineage {
        let (role, epochs) = (wal.summary().role, wal.epochs());
        Lineage { role, id: wal.id(), start: wal.start(), sends_early, epochs }
    }

    /// Returns `true` if a real server could have this lineage, so that it is fit to be stored.
    pub(crate) fn is_possible(&self) -> bool {
        let is_position =
            |lsn: Lsn| (1..NUMBER_MAX).contains(&lsn.get()) && lsn.get().is_multiple_of(ALIGN);
        (1..=EPOCHS_MAX).contains(&self.epochs.len())
            && is_ordered(&self.epochs)
            && self
                .epochs
                .iter()
                .all(|epoch| epoch.counter < NUMBER_MAX && is_position(epoch.start))
            && is_position(self.start)
    }

    /// The id of the latest epoch, which stands for the whole history.
    pub(crate) fn latest(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.id)
    }

    /// Decides how a standby with this lineage, whose log ends at `end`, may follow `server`.
    ///
    /// This is the one place where a standby decides to give up records. It does so only if they
    /// were sent early, lie above what the primary `confirmed`, and were lost when it restarted.
    pub(crate) fn join(&self, end: Lsn, confirmed: Lsn, server: &Lineage) -> Result<Join> {
        let refuse = |message: String| Err(ErrorKind::Diverged.error(message));
        if self.id != server.id {
            return refuse(format!(
                "this standby has log {}, and the server has log {}; check the address; if the \
                 primary has lost its directory, promote a standby; if this log is no longer \
                 needed, give the standby an empty directory",
                self.id, server.id
            ));
        }
        let Some((ours, theirs)) = self.since_common_epoch(server) else {
            return refuse(format!(
                "this standby, which ends at {end}, shares no epoch with the server, which \
                 remembers its last {EPOCHS_MAX}; give the standby an empty directory"
            ));
        };

        let promotes = |epochs: &[Epoch]| epochs.iter().any(|e| e.kind == EpochKind::Promotion);
        if !ours.is_empty() && !promotes(theirs) {
            return match server.role {
                Role::Standby => Err(ErrorKind::Unavailable
                    .error("the server is a standby that has not heard of our latest epoch yet")),
                Role::Primary => refuse(format!(
                    "the server has an older history: it lacks epoch {}, which began at {}, and \
                     this standby ends at {end}; point the standby at the current primary; if this \
                     one was restored from an older copy, stop it and promote a standby",
                    ours[0].counter, ours[0].start
                )),
            };
        }

        let fork = ours.first().into_iter().chain(theirs.first()).map(|epoch| epoch.start).min();
        match (fork, ours, theirs) {
            (None, ..) => Ok(Join::KeepAll),
            (Some(fork), ..) if end <= fork => Ok(Join::KeepAll),
            (Some(fork), [], [next, ..])
                if next.kind == EpochKind::Restart && confirmed <= fork =>
            {
                Ok(Join::DiscardFrom(fork))
            }
            (Some(fork), [], [next, ..])
                if next.kind == EpochKind::Restart && !promotes(theirs) =>
            {
                refuse(format!(
                    "this standby ends at {end}, but the server's history left ours at {fork}, \
                     where the primary restarted without records that it had flushed; they may be \
                     acknowledged commits, and nothing was changed; if the primary was restored or \
                     damaged, stop it and promote a standby; to give them up and rejoin, rewind \
                     this log to there, which moves them aside"
                ))
                .map_err(|error| error.with_fork(fork))
            }
            (Some(fork), ..) => refuse(format!(
                "this standby ends at {end}, but the server's history left ours at {fork}; nothing \
                 was changed; to rejoin, rewind its log to there, which moves the difference aside"
            ))
            .map_err(|error| error.with_fork(fork)),
        }
    }

    /// Returns the epochs that we, and then the server, have after the last one that both have.
    fn since_common_epoch<'a>(&'a self, server: &'a Lineage) -> Option<(&'a [Epoch], &'a [Epoch])> {
        // A standby that was created a moment before a crash has no bytes and no history yet.
        if self.epochs.is_empty() {
            return Some((&[], &[]));
        }
        self.epochs.iter().enumerate().rev().find_map(|(ours, epoch)| {
            let theirs = server.epochs.binary_search_by_key(&epoch.counter, |e| e.counter).ok()?;
            (server.epochs[theirs] == *epoch)
                .then(|| (&self.epochs[ours + 1..], &server.epochs[theirs + 1..]))
        })
    }
}
