//! A sweep: one pass over a wait list, which wakes the keys below a limit.

use super::Wakeups;
use super::page::{Evicted, Page};

/// A sweep wakes a page's slots only when it comes to the next page, or ends. Wakers are slow, and
/// the delay lets the page's bound be restored first, so that a waiter which parks there meanwhile
/// does not meet the sweep's token.
pub(super) struct Sweep<'a> {
    pub(super) limit: u64,
    evicted: Option<Evicted<'a>>,
    wakeups: &'a mut Wakeups,
}

impl<'a> Sweep<'a> {
    #[inline]
    pub(super) fn below(limit: u64, wakeups: &'a mut Wakeups) -> Sweep<'a> {
        Sweep { limit, evicted: None, wakeups }
    }

    /// Evicts the slots that are due. Returns the least key left, or `u64::MAX`.
    #[inline]
    pub(super) fn visit(&mut self, page: &'a Page) -> u64 {
        // The previous page is woken first, so that no waker runs between reading this page's keys
        // and acting on them.
        self.finish();
        let (due, least) = page.due(self.limit);
        if due != 0 {
            self.evicted = Some(page.evict(due));
        }
        least
    }

    /// Wakes the slots that have been evicted.
    #[inline]
    pub(super) fn finish(&mut self) {
        if let Some(evicted) = self.evicted.take() {
            evicted.for_each(|waker| self.wakeups.wake(waker));
        }
    }
}
