//! Whether a standby's log is part of a server's history. This is arithmetic, and changes nothing.

use super::standing::{Policies, Standing};
use super::takeover::{Answer, Reached};
use crate::Lsn;
use crate::replication::error::{ErrorKind, Result};
use crate::wal::replica::{ALIGN, EPOCHS_MAX, NUMBER_MAX, is_ordered, reached};
use crate::wal::{Epoch, EpochKind, LogId, Role, Wal};

/// Which log a node has, and who wrote it.
#[derive(Clone, Debug)]
pub(crate) struct Lineage {
    pub(crate) role: Role,
    pub(crate) id: LogId,
    pub(crate) start: Lsn,
    pub(crate) sends_early: bool,
    /// A server of the first release gives each the term 0.
    pub(crate) epochs: Vec<Epoch>,
    /// The policies in force, if the node is a primary that has them.
    pub(crate) policies: Option<Policies>,
}

/// What a node tells a candidate for a take-over.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// A random number for this run of the node, which shows when two addresses lead to one node.
    pub(crate) instance: u64,
    /// Whether the node is taking records as a primary.
    pub(crate) leads: bool,
    /// The first position that the node ever stored.
    pub(crate) origin: Lsn,
    /// How far its log is flushed, confirmed or not.
    pub(crate) end: Lsn,
    pub(crate) standing: Standing,
    pub(crate) lineage: Lineage,
}

impl Identity {
    pub(crate) fn reached(&self) -> Reached {
        let epoch = reached(&self.lineage.epochs, self.end);
        let (term, epoch) = epoch.map_or((0, 0), |epoch| (epoch.term, epoch.counter));
        Reached { term, epoch, end: self.end }
    }

    pub(crate) fn answer(&self) -> Answer {
        Answer { standing: self.standing.clone(), reached: self.reached() }
    }

    /// Returns the history of the records that the node holds, for a candidate that fetches them.
    /// Some may be unconfirmed, and epochs that the node has only heard of are left out.
    pub(crate) fn held(&self) -> Lineage {
        let Lineage { id, start, ref epochs, .. } = self.lineage;
        let epochs = epochs.iter().copied().filter(|epoch| epoch.start <= self.end).collect();
        Lineage { role: Role::Primary, id, start, sends_early: true, epochs, policies: None }
    }
}

/// What a standby does with its log in order to follow a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Join {
    KeepAll,
    /// It moves the records from this position on to a tail file.
    DiscardFrom(Lsn),
    /// It does the same with records that readers may have seen.
    RewindTo(Lsn),
}

impl Lineage {
    pub(crate) fn of(wal: &Wal, sends_early: bool) -> Lineage {
        let (role, epochs) = (wal.summary().role, wal.epochs());
        Lineage { role, id: wal.id(), start: wal.start(), sends_early, epochs, policies: None }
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
                .all(|epoch| epoch.counter.max(epoch.term) < NUMBER_MAX && is_position(epoch.start))
            && is_position(self.start)
    }

    /// The id of the latest epoch, which stands for the whole history.
    pub(crate) fn latest(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.id)
    }

    /// The term of the latest epoch.
    pub(crate) fn term(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.term)
    }

    /// Like [`Lineage::join`], but with `keep` the standby also gives up records that a later term
    /// has left behind, provided that they lie above that position.
    pub(crate) fn join_or_rewind(
        &self,
        end: Lsn,
        confirmed: Lsn,
        server: &Lineage,
        keep: Option<Lsn>,
    ) -> Result<Join> {
        let is_later = reached(&self.epochs, end).is_some_and(|ours| server.term() > ours.term);
        self.join(end, confirmed, server).or_else(|error| match error.fork().zip(keep) {
            Some((fork, keep)) if is_later && keep > fork => Err(ErrorKind::Diverged
                .error(format_args!(
                    "the records up to {keep} were released or applied, so they are not set aside \
                     without you, and what was built on them must be built again: {error}"
                ))
                .with_fork(fork)),
            Some((fork, _)) if is_later && fork >= self.start => Ok(Join::RewindTo(fork)),
            _ => Err(error),
        })
    }

    /// Decides how a standby with this lineage, whose log ends at `end`, may follow `server`.
    ///
    /// It gives up records only if they were sent early, lie above what the primary `confirmed`,
    /// and were lost when it restarted.
    fn join(&self, end: Lsn, confirmed: Lsn, server: &Lineage) -> Result<Join> {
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
        // A log that the first release created a moment before a crash has no bytes and no history.
        if self.epochs.is_empty() {
            return Some((&[], &[]));
        }
        self.epochs.iter().enumerate().rev().find_map(|(ours, epoch)| {
            let theirs = server.epochs.binary_search_by_key(&epoch.counter, |e| e.counter).ok()?;
            // A node that has heard of an epoch through the first release may have guessed its term.
            (Epoch { term: epoch.term, ..server.epochs[theirs] } == *epoch)
                .then(|| (&self.epochs[ours + 1..], &server.epochs[theirs + 1..]))
        })
    }
}
