//! A primary's commits: their waits, what they return, and how their time is taken.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use super::{Primary, Running};
use crate::replication::log::Log;
use crate::replication::{Durability, Position};
use crate::wal::CommitError;
use crate::{Deadline, Lsn, Receipt, WaitError};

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
    /// needed none: it was empty, or the primary's own vote met it.
    pub fn durability(&self) -> Durability {
        self.durability
    }

    /// Whether standbys have acknowledged the commit. If not, none was asked for, or the policy needed none.
    pub fn is_replicated(&self) -> bool {
        self.durability.mode().is_some()
    }
}

impl Primary {
    /// Appends a record, and waits until it has `durability`.
    ///
    /// With too few standbys this waits for ever, as PostgreSQL does. To give up in time,
    /// append to the [`wal`](Primary::wal) and call [`wait_timeout`](Primary::wait_timeout).
    ///
    /// # Errors
    ///
    /// The error says whether the record was refused, or its outcome is unknown.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the record may still commit. To know its position even then, append it
    /// to the [`wal`](Primary::wal) and call [`wait`](Primary::wait).
    pub async fn commit(
        &self,
        record: impl AsRef<[u8]>,
        durability: Durability,
    ) -> Result<Commit, CommitError> {
        let range = self.wal().append(record).await?;
        let got = self.wait(range.end, durability).await?;
        Ok(self.committed(range, got))
    }

    /// As [`commit`](Primary::commit), for records that every node keeps all or none of.
    pub async fn commit_unit(
        &self,
        records: &[impl AsRef<[u8]>],
        durability: Durability,
    ) -> Result<Commit, CommitError> {
        let range = self.wal().append_unit(records).await?;
        let got = self.wait(range.end, durability).await?;
        Ok(self.committed(range, got))
    }

    /// The blocking form of [`commit`](Primary::commit), for threads outside the runtime.
    pub fn commit_blocking(
        &self,
        record: impl AsRef<[u8]>,
        durability: Durability,
    ) -> Result<Commit, CommitError> {
        let range = self.wal().append_blocking(record)?;
        let got = self.wait_blocking(range.end, durability)?;
        Ok(self.committed(range, got))
    }

    /// Waits until the log up to `lsn` has `durability`, and returns the level that it
    /// [got](Commit::durability).
    ///
    /// # Errors
    ///
    /// The outcome is unknown. The primary stopped first. Or the standbys that answered began to
    /// store or to apply the log after the record: the error's kind is then
    /// [`Unverified`](crate::WaitErrorKind::Unverified), and later commits can still pass.
    ///
    /// # Cancel safety
    ///
    /// Dropping this abandons the wait; the record may still commit.
    pub async fn wait(
        &self,
        lsn: impl Into<Lsn>,
        durability: Durability,
    ) -> Result<Durability, WaitError> {
        let lsn = lsn.into();
        if durability == Durability::Off {
            return Ok(durability);
        }
        let wait = pin!(async {
            // Standbys mostly answer after the local flush, so waiting for them first means that a
            // commit sleeps only once. The walsenders' own waits are what starts that flush.
            let got = match durability.mode() {
                Some(mode) => {
                    self.level(lsn, durability, self.0.leader.quorum.wait(lsn, mode).await?)?
                }
                None => durability,
            };
            self.wal().wait(lsn).await.map(|_| got)
        });
        self.0.log.timed(wait).await
    }

    /// Like [`wait`](Primary::wait), but gives up after a duration or at an instant. It never flushes
    /// on the calling thread, so a disk that hangs cannot make it late.
    ///
    /// # Errors
    ///
    /// The primary stopped first, or the time ran out. The outcome is unknown.
    pub async fn wait_timeout(
        &self,
        lsn: impl Into<Lsn>,
        durability: Durability,
        deadline: impl Into<Deadline>,
    ) -> Result<Durability, WaitError> {
        let (lsn, deadline) = (lsn.into(), deadline.into());
        if durability == Durability::Off {
            return Ok(durability);
        }
        let wait = pin!(async {
            let got = match durability.mode() {
                Some(mode) => {
                    let receipt = self.0.leader.quorum.wait_timeout(lsn, mode, deadline).await?;
                    self.level(lsn, durability, receipt)?
                }
                None => durability,
            };
            self.wal().wait_timeout(lsn, deadline).await.map(|_| got)
        });
        self.0.log.timed(wait).await
    }

    /// The blocking form of [`wait`](Primary::wait).
    pub fn wait_blocking(
        &self,
        lsn: impl Into<Lsn>,
        durability: Durability,
    ) -> Result<Durability, WaitError> {
        let lsn = lsn.into();
        if durability == Durability::Off {
            return Ok(durability);
        }
        self.0.log.timed_blocking(|_| {
            self.wal().wait_blocking(lsn)?;
            let Some(mode) = durability.mode() else { return Ok(durability) };
            self.level(lsn, durability, self.0.leader.quorum.wait_blocking(lsn, mode)?)
        })
    }

    /// The blocking form of [`wait_timeout`](Primary::wait_timeout).
    pub fn wait_blocking_timeout(
        &self,
        lsn: impl Into<Lsn>,
        durability: Durability,
        timeout: Duration,
    ) -> Result<Durability, WaitError> {
        let lsn = lsn.into();
        if durability == Durability::Off {
            return Ok(durability);
        }
        self.0.log.timed_blocking(|start| {
            self.wal().wait_blocking_timeout(lsn, timeout)?;
            let Some(mode) = durability.mode() else { return Ok(durability) };
            let left = timeout.saturating_sub(start.elapsed());
            self.level(
                lsn,
                durability,
                self.0.leader.quorum.wait_blocking_timeout(lsn, mode, left)?,
            )
        })
    }

    /// The level that a commit at `lsn` got, once its wait for the standbys has given `receipt`.
    fn level(
        &self,
        lsn: Lsn,
        asked: Durability,
        receipt: Receipt,
    ) -> Result<Durability, WaitError> {
        let Running { log, leader, .. } = &*self.0;
        let Some(mode) = asked.mode().filter(|_| receipt.is_replicated()) else {
            return Ok(Durability::Local);
        };
        if leader.may_be_skipped(lsn, mode) {
            let policy = self.policy();
            if policy.is_none() {
                return Ok(Durability::Local);
            }
            log.check_held(&policy, lsn, mode)?;
        }
        Ok(if leader.may_be_alone(lsn) { Durability::Local } else { asked })
    }

    /// Describes the record at `range`, which this primary has appended, and which `got` that
    /// level.
    pub(in crate::replication) fn committed(&self, range: Range<Lsn>, got: Durability) -> Commit {
        Commit::new(&self.0.log, range, got)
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
