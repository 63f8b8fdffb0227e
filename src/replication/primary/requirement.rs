//! A further policy over a primary's standbys, for the commits that choose it.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::Commit;
use crate::replication::log::Log;
use crate::wal::CommitError;
use crate::{Deadline, Lsn, Mode, Policy, Receipt, WaitError, Watermark};

/// A policy that some commits wait for in place of the primary's own, made by
/// [`Primary::require`](super::Primary::require). Clones share it.
///
/// It is not stored, and does not keep the primary open. A failover protects a commit only if the
/// primary's own policy has released it too.
///
/// ```no_run
/// # use commitwait::Mode;
/// # use commitwait::replication::{Durability, Primary};
/// # async fn demo(primary: Primary) -> Result<(), Box<dyn std::error::Error>> {
/// let payments = primary.require("ANY 1 (a1, a2) AND ANY 1 (b1, b2)".parse()?)?;
/// payments.commit("pay 10", Mode::Flush).await?;
/// primary.commit("click", Durability::On).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PrimaryRequirement {
    pub(super) standbys: crate::QuorumRequirement,
    pub(super) log: Arc<Log>,
}

impl PrimaryRequirement {
    /// Appends a record, and [waits](PrimaryRequirement::wait) for it.
    ///
    /// Errors and cancel safety are as for [`Primary::commit`](super::Primary::commit).
    pub async fn commit(
        &self,
        record: impl AsRef<[u8]>,
        mode: Mode,
    ) -> Result<Commit, CommitError> {
        let range = self.log.wal.append(record).await?;
        self.wait(range.end, mode).await?;
        Ok(Commit::new(&self.log, range, mode.into()))
    }

    /// Waits until the log up to `lsn` is on the primary's disk, and the standbys that the
    /// requirement asks for have acknowledged it in `mode`.
    ///
    /// No trim that starts while it waits removes what the requirement has not released.
    ///
    /// # Errors
    ///
    /// The primary stopped first. Or the standbys that acknowledged the position may lack the
    /// record, because their copies begin after it. Either way the outcome is unknown. In the
    /// second case the error's kind is [`Unverified`](crate::WaitErrorKind::Unverified), and later
    /// commits can still pass.
    ///
    /// # Cancel safety
    ///
    /// Dropping this abandons the wait; the record may still commit.
    pub async fn wait(&self, lsn: impl Into<Lsn>, mode: Mode) -> Result<Receipt, WaitError> {
        self.wait_timeout(lsn, mode, Duration::MAX).await
    }

    /// Like [`wait`](PrimaryRequirement::wait), but gives up after a duration or at an instant.
    pub async fn wait_timeout(
        &self,
        lsn: impl Into<Lsn>,
        mode: Mode,
        deadline: impl Into<Deadline>,
    ) -> Result<Receipt, WaitError> {
        let (lsn, deadline) = (lsn.into(), deadline.into());
        let wait = pin!(async {
            let receipt = self.standbys.wait_timeout(lsn, mode, deadline).await?;
            self.log.check_held(self.policy(), lsn, mode)?;
            self.log.wal.wait_timeout(lsn, deadline).await.map(|_| receipt)
        });
        self.log.timed(wait).await
    }

    /// Like [`wait`](PrimaryRequirement::wait), but blocks the thread, for at most `timeout`.
    pub fn wait_blocking_timeout(
        &self,
        lsn: impl Into<Lsn>,
        mode: Mode,
        timeout: Duration,
    ) -> Result<Receipt, WaitError> {
        let lsn = lsn.into();
        self.log.timed_blocking(|start| {
            let released = self.watermark(mode).wait_blocking_timeout(lsn, timeout)?;
            self.log.check_held(self.policy(), lsn, mode)?;
            self.log.wal.wait_blocking_timeout(lsn, timeout.saturating_sub(start.elapsed()))?;
            Ok(Receipt::replicated(released))
        })
    }

    /// How far the standbys have acknowledged in `mode`, under this requirement. Unlike a wait, it
    /// takes no account of the primary's disk, or of where their copies begin.
    pub fn released(&self, mode: Mode) -> Lsn {
        self.standbys.released(mode)
    }

    /// [`released`](PrimaryRequirement::released) as a watermark. It is closed when the last clone
    /// of the requirement is dropped, or the primary stops.
    ///
    /// Before you report a commit that it covers, confirm it with
    /// [`wait`](PrimaryRequirement::wait).
    pub fn watermark(&self, mode: Mode) -> Watermark {
        self.standbys.watermark(mode)
    }

    /// The policy.
    pub fn policy(&self) -> &Policy {
        self.standbys.policy()
    }
}

impl fmt::Debug for PrimaryRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.standbys.fmt(f)
    }
}
