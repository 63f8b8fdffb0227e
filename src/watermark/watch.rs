//! The futures that wait for something other than a position: demand, and the close.

use std::fmt;
use std::task::Waker;

use super::demand::SlotRef;
use super::{RawWait, Registration, Shared, WaitError, named_future};

named_future! {
    /// The future of [`Publisher::demand`](crate::Publisher::demand).
    Demand<'a>(DemandWaiter<'a>) -> Result<(), WaitError>
}

named_future! {
    /// The future of [`Watermark::closed`](crate::Watermark::closed).
    Closed<'a>(CloseWatcher<'a>) -> ()
}

impl<'a> Demand<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Demand<'a> {
        Demand(Some(DemandWaiter { shared, registration: None }))
    }
}

impl<'a> Closed<'a> {
    pub(super) fn new(shared: &'a Shared) -> Closed<'a> {
        Closed(Some(CloseWatcher { shared, registration: Registration::default() }))
    }
}

struct DemandWaiter<'a> {
    shared: &'a Shared,
    registration: Option<SlotRef<'a>>,
}

impl RawWait for DemandWaiter<'_> {
    type Output = Result<(), WaitError>;

    fn try_finish(&mut self, waker: &Waker) -> Option<Self::Output> {
        // The old slot is given up first, so that the new registration can reuse it.
        self.registration = None;
        self.shared.demand().or_else(|| {
            self.registration = Some(self.shared.await_demand.register(waker));
            self.shared.demand() // RECHECK: a waiter may have parked since the first look.
        })
    }
}

impl fmt::Debug for DemandWaiter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}

struct CloseWatcher<'a> {
    shared: &'a Shared,
    registration: Registration,
}

impl RawWait for CloseWatcher<'_> {
    type Output = ();

    fn try_finish(&mut self, waker: &Waker) -> Option<()> {
        let check = || self.shared.read().1.map(drop);
        check().or_else(|| {
            self.shared.await_close.park_and_check(&mut self.registration, 0, waker, check)
        })
    }
}

impl Drop for CloseWatcher<'_> {
    fn drop(&mut self) {
        self.shared.await_close.leave(&mut self.registration);
    }
}

impl fmt::Debug for CloseWatcher<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}
