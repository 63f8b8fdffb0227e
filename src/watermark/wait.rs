//! The futures that wait for a position.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;

use super::{RawWait, Registration, Shared, WaitError, named_future};
use crate::Lsn;

named_future! {
    /// The future of [`Watermark::wait`](crate::Watermark::wait).
    Wait<'a>(Waiter<&'a Shared>) -> Result<Lsn, WaitError>
}

named_future! {
    /// The future of [`Watermark::wait_owned`](crate::Watermark::wait_owned).
    OwnedWait(Waiter<Arc<Shared>>) -> Result<Lsn, WaitError>
}

impl<'a> Wait<'a> {
    #[inline]
    pub(crate) fn new(shared: &'a Shared, target: Lsn) -> Wait<'a> {
        Wait(Some(Waiter::new(shared, target)))
    }
}

impl OwnedWait {
    #[inline]
    pub(super) fn new(shared: Arc<Shared>, target: Lsn) -> OwnedWait {
        OwnedWait(Some(Waiter::new(shared, target)))
    }
}

pub(crate) struct Waiter<S: Deref<Target = Shared>> {
    shared: S,
    target: Lsn,
    registration: Registration,
}

impl<S: Deref<Target = Shared>> Waiter<S> {
    #[inline]
    pub(crate) fn new(shared: S, target: Lsn) -> Waiter<S> {
        Waiter { shared, target, registration: Registration::default() }
    }

    /// Returns the pointer to the watermark that this waiter was made with.
    #[inline]
    pub(crate) fn source(&self) -> &S {
        &self.shared
    }
}

impl<S: Deref<Target = Shared>> RawWait for Waiter<S> {
    type Output = Result<Lsn, WaitError>;

    #[inline(always)]
    fn try_finish(&mut self, waker: &Waker) -> Option<Self::Output> {
        let (shared, target) = (&*self.shared, self.target);
        match shared.finish_if_woken(&mut self.registration, target) {
            Some(position) => Some(Ok(position)),
            None => shared.finish_or_park(&mut self.registration, target, waker),
        }
    }

    #[inline]
    fn is_asleep(&self) -> bool {
        self.registration.is_parked()
    }
}

impl<S: Deref<Target = Shared>> Drop for Waiter<S> {
    #[inline]
    fn drop(&mut self) {
        self.shared.stop_waiting(&mut self.registration);
    }
}

impl<S: Deref<Target = Shared>> fmt::Debug for Waiter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter")
            .field("target", &self.target)
            .field("watermark", &*self.shared)
            .finish()
    }
}
