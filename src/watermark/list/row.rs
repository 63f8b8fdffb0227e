//! The pages that follow page 0. Each has a bound, and nothing above that.
//!
//! They hold about a thousand waiters, which is all that most lists ever have.

use std::array;
use std::ops::ControlFlow;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::bound::{Bound, Word};
use super::page::Page;
use super::{Visitor, Wakeups};
use crate::sync::OnceBox;

/// How many bounds make a row, here and in the [tree](super::tree).
pub(super) const FANOUT: usize = if cfg!(all(test, commitwait_loom)) { 2 } else { 16 };

pub(super) type Bounds = CachePadded<[Bound; FANOUT]>;

pub(super) struct Row {
    bounds: Bounds,
    /// A page is allocated before its bound is first lowered, so whoever sees the bound sees the
    /// page.
    pages: [OnceBox<Page>; FANOUT],
}

impl Row {
    pub(super) fn new() -> Row {
        Row { bounds: new_bounds(), pages: array::from_fn(|_| OnceBox::new()) }
    }

    /// Returns the page with this number, which is made if it is new.
    #[inline]
    pub(super) fn page(&self, page: usize) -> &Page {
        self.pages[page].get_or_init(Page::boxed)
    }

    /// Does what [`Page::try_park`] does, and lowers the page's bound.
    #[inline(always)]
    pub(super) fn try_park(&self, page: usize, key: u64, waker: Waker) -> Result<(u8, u64), Waker> {
        let parked = self.page(page).try_park(key, waker)?;
        self.bounds[page].lower(Word::of(key));
        Ok(parked)
    }

    /// Wakes the keys below `limit` in the first `pages` pages.
    ///
    /// A page that is in order is cheap to look at, and will most likely be due again soon. So its
    /// bound is left low until it is empty, which saves two atomic writes in each sweep.
    #[inline]
    pub(super) fn sweep(&self, pages: usize, limit: u64, wakeups: &mut Wakeups) {
        let not_due = Word::least_not_due(limit);
        for (bound, page) in self.bounds.iter().zip(&self.pages).take(pages) {
            if bound.get() < not_due
                && let Some(page) = page.get()
            {
                match page.is_in_order().then(|| page.due(limit)) {
                    Some((_, u64::MAX)) | None => _ = sweep_and_raise(bound, page, limit, wakeups),
                    Some((due, _)) => page.evict(due).wake(wakeups),
                }
            }
        }
    }

    /// Calls `visitor` on each page that may have an armed slot.
    pub(super) fn visit(&self, visitor: &mut Visitor<'_>) -> ControlFlow<()> {
        let pages = self.bounds.iter().zip(&self.pages);
        let in_use = pages.filter(|(bound, _)| bound.get() != Word::EMPTY);
        in_use.filter_map(|(_, page)| page.get()).try_for_each(visitor)
    }
}

pub(super) fn new_bounds() -> Bounds {
    CachePadded::new(array::from_fn(|_| Bound::new()))
}

/// Wakes the keys below `limit` in `page`, raises its `bound`, and returns the bound's new value.
#[inline(never)]
pub(super) fn sweep_and_raise(
    bound: &Bound,
    page: &Page,
    limit: u64,
    wakeups: &mut Wakeups,
) -> Word {
    // Wakers are slow, so they run once the bound is back. A waiter that parks on this page
    // meanwhile then meets no token.
    let mut evicted = page.evict(0);
    let least = bound.raise(|| {
        let (due, least) = page.due(limit);
        evicted = page.evict(due);
        Word::of(least)
    });
    evicted.wake(wakeups);
    least
}
