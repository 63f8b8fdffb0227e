//! What a commit returns, and how its time is taken.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::time::{Duration, Instant};

use crate::Lsn;
use crate::replication::log::Log;
use crate::replication::{Durability, Position};

/// A record, or a unit of records, that is committed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Commit {
    start: Lsn,
    end: Position,
    durability: Durability,
}

impl Commit {
    pub(super) fn new(log: &Log, range: Range<Lsn>, durability: Durability) -> Commit {
        Commit { start: range.start, end: log.own_position(range.end), durability }
    }

    /// The commit's end: the position to wait for on a standby, in order to read it there.
    pub fn lsn(&self) -> Lsn {
        self.end.lsn()
    }

    /// The commit's end with its history, which is what to wait for if the primary can change.
    pub fn position(&self) -> Position {
        self.end
    }

    /// The part of the log that the commit took.
    pub fn range(&self) -> Range<Lsn> {
        self.start..self.lsn()
    }

    /// The level that was asked for, or [`Durability::Local`] if that needs standbys and the policy
    /// was empty.
    pub fn durability(&self) -> Durability {
        self.durability
    }

    /// Whether standbys have acknowledged the commit. If not, none was asked for, or the policy was empty.
    pub fn is_replicated(&self) -> bool {
        self.durability.mode().is_some()
    }
}

impl Log {
    /// Runs a commit's `wait`, and records how long it took if it passes. One that never sleeps reads
    /// no clock.
    pub(super) async fn timed<T, E>(
        &self,
        mut wait: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> Result<T, E> {
        let mut began = None;
        let passed = poll_fn(|context| {
            let poll = wait.as_mut().poll(context);
            if poll.is_pending() {
                began.get_or_insert_with(Instant::now);
            }
            poll
        });
        let passed = passed.await?;
        self.context.commits.record(began.map_or(Duration::ZERO, |began| began.elapsed()));
        Ok(passed)
    }

    /// The blocking form of [`Log::timed`]. `wait` is given the time at which it began.
    pub(super) fn timed_blocking<T, E>(
        &self,
        wait: impl FnOnce(Instant) -> Result<T, E>,
    ) -> Result<T, E> {
        let began = Instant::now();
        wait(began).inspect(|_| self.context.commits.record(began.elapsed()))
    }
}
