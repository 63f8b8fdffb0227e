//! The futures that wait for a quorum.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;

use super::state::{Epoch, State};
use super::{Mode, Status};
use crate::watermark::{RawWait, Registration, named_future};
use crate::{Lsn, WaitError};

/// The result of a wait on a [`Quorum`](crate::Quorum).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    lsn: Lsn,
    replicated: bool,
}

impl Receipt {
    pub(crate) fn replicated(lsn: Lsn) -> Receipt {
        Receipt { lsn, replicated: true }
    }

    /// Returns the position that was released when the wait ended. It covers the position waited
    /// for exactly if the receipt [is replicated](Receipt::is_replicated).
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Returns whether the standbys hold the record. If not, the wait ended because the policy was
    /// empty.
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
    target: Lsn,
    mode: Mode,
    registration: Registration,
    /// The policy's epoch at the first poll.
    start: Option<Epoch>,
    asleep: bool,
}

impl<S: Deref<Target = State>> Committer<S> {
    #[inline]
    pub(super) fn new(state: S, target: Lsn, mode: Mode) -> Committer<S> {
        Committer {
            state,
            target,
            mode,
            registration: Registration::default(),
            start: None,
            asleep: false,
        }
    }
}

impl<S: Deref<Target = State>> RawWait for Committer<S> {
    type Output = Result<Receipt, WaitError>;

    #[inline]
    fn try_finish(&mut self, waker: &Waker) -> Option<Self::Output> {
        let (state, target) = (&*self.state, self.target);
        let released = state.released(self.mode);
        let first = self.start.is_none();
        let start = *self.start.get_or_insert_with(|| state.epoch());

        let outcome = released.check_or_park(&mut self.registration, target, waker, || {
            // The epoch is read first, so that a close or a release that came before the empty
            // policy takes precedence.
            let policy_was_empty = state.was_empty_since(start);
            match released.read() {
                (lsn, _) if lsn >= target => Some(Ok(Receipt::replicated(lsn))),
                (lsn, Some(reason)) => Some(Err(reason.error(target, lsn))),
                (lsn, None) => {
                    policy_was_empty.then(|| match state.first_closed().shared.read().1 {
                        Some(reason) => Err(reason.error(target, lsn)),
                        None => Ok(Receipt { lsn, replicated: false }),
                    })
                }
            }
        });

        self.asleep = outcome.is_none();
        if first {
            state.counters.started(!self.asleep);
        }
        outcome
    }

    #[inline]
    fn is_asleep(&self) -> bool {
        self.asleep
    }
}

impl<S: Deref<Target = State>> Drop for Committer<S> {
    #[inline]
    fn drop(&mut self) {
        if self.asleep {
            self.state.counters.cancelled();
        }
        self.state.released(self.mode).stop_waiting(&mut self.registration);
    }
}

impl<S: Deref<Target = State>> fmt::Debug for Committer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Committer")
            .field("target", &self.target)
            .field("mode", &self.mode)
            .field("quorum", &Status::new(&self.state))
            .finish()
    }
}
