//! Finds a free slot.
//!
//! A thread stays on one page until that refuses it, and then takes the next that nobody has taken.
//! So threads have pages of their own, and keys that arrive together share a page, in order.
//!
//! The walk wraps at the end of a window of pages. The thread that gets there counts the waiters
//! and sizes the window to keep an eighth of it free, and at least two pages. A lap thus yields at
//! least eight slots for each page that it visits, however waiters leave, and memory follows the
//! most waiters alive at once. If they leave in order, each page is empty by the time that it is
//! taken again. Page 0 has no bound, so it serves alone while waiters are few. After that it is
//! left out, and costs the sweeps nothing.
//!
//! ORDERING: cursors are only hints and guard no data, so every access is relaxed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::page::{Page, SLOTS};
use crate::sync::{SHARDS, shard};

/// With no more waiters than this, page 0 is enough, since reading all their keys costs little.
const FEW: usize = if cfg!(all(test, commitwait_loom)) { 1 } else { 8 };
/// The fewest free slots in a window of more than page 0. Loom models fill every page in turn.
const SPARE: usize = if cfg!(all(test, commitwait_loom)) { 1 } else { 2 * SLOTS };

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

    /// Returns the number of this thread's page.
    #[inline]
    pub(super) fn get(&self) -> usize {
        self.pages[shard()].load(Relaxed)
    }

    /// Moves this thread to the next page, after it has `tried` so many in vain, and returns its
    /// number. `pages` gives the page with a number.
    pub(super) fn advance<'a>(&self, tried: usize, pages: impl Fn(usize) -> &'a Page) -> usize {
        let mut page = self.taken.load(Relaxed) + 1;
        if page >= self.window.load(Relaxed) {
            page = self.wrap(tried, pages);
        }
        self.taken.store(page, Relaxed);
        self.pages[shard()].store(page, Relaxed);
        page
    }

    /// Sizes the window, and returns the page to try next. If a whole lap was `tried`, the pages
    /// that have room are held by other waiters or by sweeps, which may have stalled.
    fn wrap<'a>(&self, tried: usize, pages: impl Fn(usize) -> &'a Page) -> usize {
        let window = self.window.load(Relaxed);
        let armed: usize = (0..window).map(|page| pages(page).armed_count()).sum();
        let needed = match armed {
            ..=FEW => 1,
            _ => 1 + (armed + armed.div_ceil(7).max(SPARE)).div_ceil(SLOTS),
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
            (1, 8, 1, 0, 1),
            (1, 9, 1, 1, 4),
            (1, 0, 2, 1, 2),
            (10, 448, 10, 1, 10),
            (10, 449, 1, 10, 11),
            (25, 1344, 1, 1, 25),
            (25, 1345, 1, 25, 26),
            (24, 150, 1, 1, 24),
            (28, 150, 1, 1, 12),
            (20, 5, 1, 0, 2),
        ] {
            let pages: Vec<_> = (0..window).map(|_| Page::new()).collect();
            for waiter in 0..waiters {
                pages[waiter / SLOTS].try_park(0, Waker::noop().clone()).unwrap();
            }
            let cursors = Cursors { window: window.into(), ..Cursors::new() };
            let found = (cursors.wrap(tried, |page| &pages[page]), cursors.window.into_inner());
            assert_eq!(found, (next_page, new_window), "{waiters} waiters in {window} pages");
        }
    }
}
