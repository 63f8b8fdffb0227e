//! The futures that wait for a quorum.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;

use super::state::{Epoch, State};
use super::{Mode, QuorumStatus};
use crate::watermark::{RawWait, Registration, named_future};
use crate::{Lsn, WaitError};

/// The result of a wait on a [`Quorum`](crate::Quorum).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    lsn: Lsn,
    replicated: bool,
}

impl Receipt {
    #[inline]
    pub(crate) fn replicated(lsn: Lsn) -> Receipt {
        Receipt { lsn, replicated: true }
    }

    /// Returns the position that was released when the wait ended. It covers the position waited
    /// for exactly if the receipt [is replicated](Receipt::is_replicated).
    #[inline]
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Returns whether the standbys hold the record. If not, the wait ended because the policy was
    /// empty.
    #[inline]
    pub fn is_replicated(&self) -> bool {
        self.replicated
    }
}

named_future! {
    /// The future of [`Quorum::wait`](crate::Quorum::wait).
    QuorumWait<'a>(Committer<&'a State>) -> Result<Receipt, WaitError>
}

named_future! {
    /// The future of [`Quorum::wait_owned`](crate::Quorum::wait_owned).
    OwnedQuorumWait(Committer<Arc<State>>) -> Result<Receipt, WaitError>
}

impl<'a> QuorumWait<'a> {
    #[inline]
    pub(super) fn new(state: &'a State, target: Lsn, mode: Mode) -> QuorumWait<'a> {
        QuorumWait(Some(Committer::new(state, target, mode)))
    }
}

impl OwnedQuorumWait {
    #[inline]
    pub(super) fn new(state: Arc<State>, target: Lsn, mode: Mode) -> OwnedQuorumWait {
        OwnedQuorumWait(Some(Committer::new(state, target, mode)))
    }
}

pub(super) struct Committer<S: Deref<Target = State>> {
    state: S,
    commit: Commit,
}

/// The part of a [`Committer`] that does not depend on how it holds its quorum.
struct Commit {
    target: Lsn,
    mode: Mode,
    registration: Registration,
    /// The policy's epoch at the first poll.
    start: Option<Epoch>,
}

impl<S: Deref<Target = State>> Committer<S> {
    #[inline]
    pub(super) fn new(state: S, target: Lsn, mode: Mode) -> Committer<S> {
        let registration = Registration::default();
        Committer { state, commit: Commit { target, mode, registration, start: None } }
    }
}

impl Commit {
    /// Handles every poll but the usual one after a wake-up. It returns the released position and
    /// not a receipt, because that fits in registers.
    #[inline(never)]
    fn finish_or_park(&mut self, state: &State, waker: &Waker) -> Option<Result<Lsn, WaitError>> {
        let is_first_poll = self.start.is_none();
        let start = *self.start.get_or_insert_with(|| state.epoch());
        let policy_was_empty = || state.was_empty_since(start);
        let released = state.released(self.mode);
        let is_parked = released.park(&mut self.registration, self.target, waker, policy_was_empty);
        if is_first_poll {
            state.counters.started(!is_parked);
        }
        if is_parked { None } else { Some(self.outcome(state)) }
    }

    /// Returns the result of a wait that need not park. Unless it is covered or closed, that is
    /// because the policy has been empty. The epoch has been read already, so a close or a release
    /// that came before the empty policy takes precedence.
    fn outcome(&self, state: &State) -> Result<Lsn, WaitError> {
        match state.released(self.mode).read() {
            (lsn, _) if lsn >= self.target => Ok(lsn),
            (lsn, reason) => match reason.or_else(|| state.first_closed().shared.read().1) {
                Some(reason) => Err(reason.error(self.target, lsn)),
                None => Ok(lsn),
            },
        }
    }
}

impl<S: Deref<Target = State>> RawWait for Committer<S> {
    type Output = Result<Receipt, WaitError>;

    #[inline(always)]
    fn try_finish(&mut self, waker: &Waker) -> Option<Self::Output> {
        let (state, commit) = (&*self.state, &mut self.commit);
        let released = state.released(commit.mode);
        match released.finish_if_woken(&mut commit.registration, commit.target) {
            Some(lsn) => Some(Ok(Receipt::replicated(lsn))),
            None => {
                let outcome = commit.finish_or_park(state, waker)?;
                Some(outcome.map(|lsn| Receipt { lsn, replicated: lsn >= commit.target }))
            }
        }
    }

    #[inline]
    fn is_asleep(&self) -> bool {
        self.commit.registration.is_parked()
    }
}

impl<S: Deref<Target = State>> Drop for Committer<S> {
    #[inline]
    fn drop(&mut self) {
        if self.is_asleep() {
            self.state.counters.cancelled();
            self.state.released(self.commit.mode).stop_waiting(&mut self.commit.registration);
        }
    }
}

impl<S: Deref<Target = State>> fmt::Debug for Committer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Committer")
            .field("target", &self.commit.target)
            .field("mode", &self.commit.mode)
            .field("quorum", &QuorumStatus::new(&self.state))
            .finish()
    }
}
