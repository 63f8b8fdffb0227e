//! The futures that wait for something other than a position: demand, and the close.

use std::task::Waker;

use super::{Attempt, Shared, Ticket, WaitError, named_future};

named_future! {
    /// The future of [`Publisher::demand`](crate::Publisher::demand).
    Demand<'a>(Watcher<'a, Result<(), WaitError>>) -> Result<(), WaitError>
}

named_future! {
    /// The future of [`Watermark::closed`](crate::Watermark::closed).
    Closed<'a>(Watcher<'a, ()>) -> ()
}

impl<'a> Demand<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Demand<'a> {
        Demand(Some(Watcher { shared, ticket: Ticket::default(), check: Shared::check_demand }))
    }
}

impl<'a> Closed<'a> {
    pub(super) fn new(shared: &'a Shared) -> Closed<'a> {
        Closed(Some(Watcher { shared, ticket: Ticket::default(), check: Shared::check_closed }))
    }
}

#[derive(Debug)]
struct Watcher<'a, T> {
    shared: &'a Shared,
    ticket: Ticket,
    check: fn(&Shared, &mut Ticket, &Waker) -> Option<T>,
}

impl<T> Attempt for Watcher<'_, T> {
    type Output = T;

    fn attempt(&mut self, waker: &Waker) -> Option<T> {
        (self.check)(self.shared, &mut self.ticket, waker)
    }
}

impl<T> Drop for Watcher<'_, T> {
    fn drop(&mut self) {
        self.shared.stop_watching(&mut self.ticket);
    }
}
