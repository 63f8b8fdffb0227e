//! The futures that wait for something other than a position: demand, and the close.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;

use super::demand::SlotRef;
use super::{RawWait, Registration, Shared, WaitError, named_future};

named_future! {
    /// The future of [`Publisher::demand`](crate::Publisher::demand).
    Demand<'a>(DemandWaiter<'a>) -> Result<(), WaitError>
}

named_future! {
    /// The future of [`Watermark::closed`](crate::Watermark::closed).
    Closed<'a>(CloseWatcher<&'a Shared>) -> ()
}

named_future! {
    /// The future of [`Watermark::closed_owned`](crate::Watermark::closed_owned).
    OwnedClosed(CloseWatcher<Arc<Shared>>) -> ()
}

/// The owner of watermarks that [share their demand](super::Group::sharing_demand_with).
pub(crate) trait SharedDemand: Sync {
    /// Returns whether someone waits on a watermark that shares its demand with the one at `index`
    /// in the first group. Like the check of that one, it must use `SeqCst` loads.
    fn others_have_demand(&self, index: usize) -> bool;
}

impl<'a> Demand<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Demand<'a> {
        Demand(Some(DemandWaiter { shared, others: None, registration: None }))
    }

    /// Waits for demand on `shared`, which is at `index` in its group, or on one of `others`.
    pub(crate) fn with_others(
        shared: &'a Shared,
        others: &'a dyn SharedDemand,
        index: usize,
    ) -> Demand<'a> {
        Demand(Some(DemandWaiter { shared, others: Some((others, index)), registration: None }))
    }
}

impl<'a> Closed<'a> {
    pub(super) fn new(shared: &'a Shared) -> Closed<'a> {
        Closed(Some(CloseWatcher { shared, registration: Registration::default() }))
    }
}

impl OwnedClosed {
    pub(super) fn new(shared: Arc<Shared>) -> OwnedClosed {
        OwnedClosed(Some(CloseWatcher { shared, registration: Registration::default() }))
    }
}

struct DemandWaiter<'a> {
    shared: &'a Shared,
    others: Option<(&'a dyn SharedDemand, usize)>,
    registration: Option<SlotRef<'a>>,
}

impl DemandWaiter<'_> {
    fn check(&self) -> Option<Result<(), WaitError>> {
        self.shared.demand().or_else(|| {
            let (others, index) = self.others?;
            others.others_have_demand(index).then_some(Ok(()))
        })
    }
}

impl RawWait for DemandWaiter<'_> {
    type Output = Result<(), WaitError>;

    fn try_finish(&mut self, waker: &Waker) -> Option<Self::Output> {
        // The old slot is given up first, so that the new registration can reuse it.
        self.registration = None;
        self.check().or_else(|| {
            self.registration = Some(self.shared.await_demand.register(waker));
            self.check() // RECHECK: a waiter may have parked since the first look.
        })
    }
}

impl fmt::Debug for DemandWaiter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}

struct CloseWatcher<S: Deref<Target = Shared>> {
    shared: S,
    registration: Registration,
}

impl<S: Deref<Target = Shared>> RawWait for CloseWatcher<S> {
    type Output = ();

    fn try_finish(&mut self, waker: &Waker) -> Option<()> {
        let (shared, registration) = (&*self.shared, &mut self.registration);
        let is_closed = || shared.read().1.is_some();
        let is_parked =
            !is_closed() && shared.await_close.park_unless(registration, 0, waker, is_closed);
        (!is_parked).then_some(())
    }
}

impl<S: Deref<Target = Shared>> Drop for CloseWatcher<S> {
    fn drop(&mut self) {
        self.shared.await_close.leave(&mut self.registration);
    }
}

impl<S: Deref<Target = Shared>> fmt::Debug for CloseWatcher<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}
