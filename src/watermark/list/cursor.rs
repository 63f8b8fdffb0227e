//! Finds a free slot.
//!
//! A thread stays on one page until it finds it full, and then takes the next that nobody has
//! taken. So threads have pages of their own, and keys that arrive together share a page, which one
//! sweep empties.
//!
//! The walk wraps at the end of a window of pages. The thread that gets there counts the waiters
//! and sizes the window to keep an eighth of it free. A lap thus yields at least eight slots for
//! each page that it visits, however waiters leave, and memory follows the most waiters alive at
//! once. Page 0 has no bound, so once it is too small it is left out, and costs the sweeps nothing.
//!
//! ORDERING: cursors are only hints and guard no data, so every access is relaxed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::page::{Page, SLOTS};
use crate::sync::{SHARDS, shard};

pub(super) struct Cursors {
    pages: [AtomicUsize; SHARDS],
    /// The page that was last taken.
    taken: AtomicUsize,
    window: AtomicUsize,
}

impl Cursors {
    pub(super) fn new() -> Cursors {
        Cursors { pages: Default::default(), taken: 0.into(), window: 1.into() }
    }

    /// Tries `claim` on page numbers until it succeeds. `pages` gives the page with a number.
    #[inline]
    pub(super) fn find<'a, T>(
        &self,
        claim: impl Fn(usize) -> Option<T>,
        pages: impl Fn(usize) -> &'a Page,
    ) -> (usize, T) {
        let cursor = &self.pages[shard()];
        let (mut page, mut tried) = (cursor.load(Relaxed), 0);
        loop {
            if let Some(claimed) = claim(page) {
                return (page, claimed);
            }
            (page, tried) = (self.taken.load(Relaxed) + 1, tried + 1);
            if page >= self.window.load(Relaxed) {
                page = self.wrap(tried, &pages);
            }
            self.taken.store(page, Relaxed);
            cursor.store(page, Relaxed);
        }
    }

    /// Sizes the window, and returns the page to try next. If a whole lap was `tried`, the slots
    /// that look free are held by sweeps that have yet to wake them, and may have stalled.
    #[inline(never)]
    fn wrap<'a>(&self, tried: usize, pages: impl Fn(usize) -> &'a Page) -> usize {
        let window = self.window.load(Relaxed);
        let armed: usize = (0..window).map(|page| pages(page).armed_count()).sum();
        let needed = match (armed + armed.div_ceil(7)).div_ceil(SLOTS) {
            0 | 1 => 1,
            pages => pages + 1,
        };
        let needed = if tried > window { needed.max(window + 1) } else { needed };
        if needed > window {
            self.window.store(needed, Relaxed);
            return window;
        }
        if needed < window / 4 {
            // A burst has passed: go back to the pages that are near the root and in the cache.
            self.window.store(2 * needed, Relaxed);
        }
        usize::from(needed > 1)
    }
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn the_window_follows_the_waiters() {
        for (window, waiters, tried, next_page, new_window) in [
            (1, 56, 1, 0, 1),
            (1, 57, 1, 1, 3),
            (1, 0, 2, 1, 2),
            (10, 504, 10, 1, 10),
            (10, 505, 1, 10, 11),
            (16, 150, 1, 1, 16),
            (20, 150, 1, 1, 8),
            (20, 5, 1, 0, 2),
        ] {
            let pages: Vec<_> = (0..window).map(|_| Page::new()).collect();
            for waiter in 0..waiters {
                pages[waiter / SLOTS].claim().unwrap().arm(0, Waker::noop().clone());
            }
            let cursors = Cursors { window: window.into(), ..Cursors::new() };
            let found = (cursors.wrap(tried, |page| &pages[page]), cursors.window.into_inner());
            assert_eq!(found, (next_page, new_window), "{waiters} waiters in {window} pages");
        }
    }
}
