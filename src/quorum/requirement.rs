//! A further policy over a quorum's standbys, for the commits that choose it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;

use super::state::State;
use super::{Mode, Policy, Receipt};
use crate::watermark::{RawWait, Shared, Waiter, named_future};
use crate::{Lsn, WaitError, Watermark};

/// A policy that some commits wait for in place of the quorum's own, made by
/// [`Quorum::require`](crate::Quorum::require). Clones share it.
///
/// Each acknowledgement is counted once more for each requirement that lists its standby, so make
/// one for each policy and keep it. That ends when the last clone and the last of its waits are
/// dropped. A requirement does not keep its quorum open.
///
/// ```
/// # futures::executor::block_on(async {
/// use commitwait::{Ack, Mode, Quorum};
///
/// let quorum = Quorum::new("ANY 1 (a, b)".parse()?);
/// let payments = quorum.require("ANY 1 (a) AND ANY 1 (b)".parse()?)?;
/// let (mut a, mut b) = (quorum.connect("a")?, quorum.connect("b")?);
/// a.ack(Ack::flushed(300))?;
/// b.ack(Ack::flushed(200))?;
///
/// assert_eq!(quorum.wait(100, Mode::Flush).await?.lsn().get(), 300);
/// assert_eq!(payments.wait(100, Mode::Flush).await?.lsn().get(), 200);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct QuorumRequirement(Arc<Counted>);

/// A policy that the quorum counts until this is dropped.
struct Counted {
    state: Arc<State>,
    policy: Policy,
    released: [Watermark; 3],
}

impl QuorumRequirement {
    pub(super) fn new(state: &Arc<State>, policy: Policy) -> QuorumRequirement {
        let released = state.require(policy.clone(), true);
        QuorumRequirement(Arc::new(Counted { state: Arc::clone(state), policy, released }))
    }

    /// Waits until the standbys that the requirement asks for have acknowledged `lsn` in `mode`.
    /// The quorum's own policy plays no part, so the receipt is always replicated.
    ///
    /// The future borrows nothing, and keeps the requirement alive.
    ///
    /// # Errors
    ///
    /// If the quorum is closed below `lsn`. The outcome is then unknown.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons only the wait; the record may still commit.
    #[inline]
    pub fn wait(&self, lsn: impl Into<Lsn>, mode: Mode) -> RequirementWait {
        let waiter = Waiter::new(InMode(Arc::clone(&self.0), mode), lsn.into());
        RequirementWait(Some(RequiredCommit { waiter, is_asleep: None }))
    }

    /// Like [`wait`](QuorumRequirement::wait), but gives up as
    /// [`Watermark::wait_timeout`](crate::Watermark::wait_timeout) does.
    ///
    /// # Errors
    ///
    /// If the quorum is closed below `lsn`, or the time runs out.
    #[cfg(feature = "tokio")]
    pub async fn wait_timeout(
        &self,
        lsn: impl Into<Lsn>,
        mode: Mode,
        deadline: impl Into<crate::Deadline>,
    ) -> Result<Receipt, WaitError> {
        let (target, deadline) = (lsn.into(), deadline.into());
        deadline.run(self.wait(target, mode)).await.unwrap_or_else(|| {
            self.mark(mode).shared.outcome_at_timeout(target).map(Receipt::replicated)
        })
    }

    /// Returns the highest position that the requirement has covered in `mode`.
    pub fn released(&self, mode: Mode) -> Lsn {
        self.mark(mode).get()
    }

    /// Returns [`released`](QuorumRequirement::released) as a watermark, which also has blocking
    /// waits and callbacks. It is closed when the requirement is dropped, or the quorum closes.
    pub fn watermark(&self, mode: Mode) -> Watermark {
        self.mark(mode).clone()
    }

    /// Returns the policy.
    pub fn policy(&self) -> &Policy {
        &self.0.policy
    }

    fn mark(&self, mode: Mode) -> &Watermark {
        &self.0.released[mode as usize]
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.state.forget(&self.released);
    }
}

impl fmt::Debug for QuorumRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [write, flush, apply] = &self.0.released;
        f.debug_struct("QuorumRequirement")
            .field("policy", self.policy())
            .field("write", write)
            .field("flush", flush)
            .field("apply", apply)
            .finish()
    }
}

named_future! {
    /// The future of [`QuorumRequirement::wait`].
    RequirementWait(RequiredCommit) -> Result<Receipt, WaitError>
}

/// A requirement's watermark for one mode.
struct InMode(Arc<Counted>, Mode);

impl Deref for InMode {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.0.released[self.1 as usize].shared
    }
}

/// A wait that shows in the quorum's counters.
#[derive(Debug)]
struct RequiredCommit {
    waiter: Waiter<InMode>,
    /// This is `None` before the first poll.
    is_asleep: Option<bool>,
}

impl RawWait for RequiredCommit {
    type Output = Result<Receipt, WaitError>;

    #[inline]
    fn try_finish(&mut self, waker: &Waker) -> Option<Self::Output> {
        let outcome = self.waiter.try_finish(waker);
        if self.is_asleep.replace(outcome.is_none()).is_none() {
            self.waiter.source().0.state.counters.started(outcome.is_some());
        }
        Some(outcome?.map(Receipt::replicated))
    }

    #[inline]
    fn is_asleep(&self) -> bool {
        self.is_asleep == Some(true)
    }
}

impl Drop for RequiredCommit {
    #[inline]
    fn drop(&mut self) {
        if self.is_asleep() {
            self.waiter.source().0.state.counters.cancelled();
        }
    }
}
