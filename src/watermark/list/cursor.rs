//! Finds a free slot.
//!
//! A thread stays on one page until it finds it full, then tries the next. So threads drift onto
//! pages of their own, and keys that arrive together share a page, which one sweep empties.
//!
//! The walk wraps at the end of a window of pages. Whoever gets there counts the slots in use and
//! sizes the window to keep an eighth of it free. A lap thus yields at least eight slots for each
//! page that it visits, however waiters leave, and memory follows the most waiters alive at once.
//!
//! ORDERING: the window is a hint. A cursor is stored with release and loaded with acquire, so that
//! whoever parks on a page has seen every tier before it, as raising `reach` vouches.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Waker;

use super::Slot;
use super::page::{Page, SLOTS};
use crate::sync::{LANES, lane};

pub(super) struct Cursors {
    pages: [AtomicU32; LANES],
    window: AtomicU32,
}

impl Cursors {
    pub(super) fn new() -> Cursors {
        Cursors { pages: [const { AtomicU32::new(0) }; LANES], window: AtomicU32::new(1) }
    }

    /// Parks `waker` in a free slot. `pages` gives the page with a number, making it if need be.
    #[inline]
    pub(super) fn park<'a>(&self, key: u64, waker: Waker, pages: impl Fn(u32) -> &'a Page) -> Slot {
        let cursor = &self.pages[lane()];
        let (mut number, mut waker) = (cursor.load(Acquire), Some(waker));
        loop {
            if let Some((index, stamp)) = pages(number).park(key, &mut waker) {
                return Slot::new(number, index, stamp);
            }
            number = self.after(number, &pages);
            cursor.store(number, Release);
        }
    }

    /// The page to try after `full`.
    #[inline(never)]
    fn after<'a>(&self, full: u32, pages: impl Fn(u32) -> &'a Page) -> u32 {
        let window = self.window.load(Relaxed);
        if full + 1 < window {
            return full + 1;
        }
        let used: usize = (0..window).map(|page| pages(page).used_count()).sum();
        let needed = (used + used.div_ceil(7)).div_ceil(SLOTS) as u32;
        if needed > window {
            self.window.store(needed, Relaxed);
            return window;
        }
        if needed < window / 4 {
            // A burst has passed: go back to the pages that are near the root and in the cache.
            self.window.store(2 * needed + 1, Relaxed);
        }
        0
    }
}
