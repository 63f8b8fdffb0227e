//! The futures that wait for something other than a position: demand, and the close.

use std::fmt;
use std::task::Waker;

use super::list::WaitList;
use super::shared::Check;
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
        Demand(Some(Watcher::new(shared, shared.demand())))
    }
}

impl<'a> Closed<'a> {
    pub(super) fn new(shared: &'a Shared) -> Closed<'a> {
        Closed(Some(Watcher::new(shared, shared.close_watch())))
    }
}

struct Watcher<'a, T> {
    shared: &'a Shared,
    list: &'a WaitList,
    check: Check<T>,
    ticket: Ticket,
}

impl<'a, T> Watcher<'a, T> {
    fn new(shared: &'a Shared, (list, check): (&'a WaitList, Check<T>)) -> Watcher<'a, T> {
        Watcher { shared, list, check, ticket: Ticket::default() }
    }
}

impl<T> Attempt for Watcher<'_, T> {
    type Output = T;

    fn attempt(&mut self, waker: &Waker) -> Option<T> {
        let check = || (self.check)(self.shared);
        check().or_else(|| self.list.park_and_check(&mut self.ticket, 0, waker, check))
    }
}

impl<T> Drop for Watcher<'_, T> {
    fn drop(&mut self) {
        self.list.leave(&mut self.ticket);
    }
}

impl<T> fmt::Debug for Watcher<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}
