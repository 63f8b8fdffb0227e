//! The wait list: a lock-free set of wakers, each under a key.
//!
//! Wakers sit in the slots of [pages](page). A *sweep* wakes all the wakers whose keys are below a
//! limit. Every sweep looks at the first page. The rest are beneath lower [bounds](bound) on their
//! keys, in a [`row`] and then a [`tree`], so a sweep visits only the pages that may hold something
//! due. Pages are allocated when a waiter first needs them, are reused through a [`cursor`], and
//! stay until the list is dropped.
//!
//! # Why no wake-up is lost
//!
//! The list knows nothing of what its users wait for. They follow one rule:
//!
//! ```text
//! waiter                                   sweeper
//! 1. put the waker in a slot, arm it       1. make the condition true
//! 2. lower each bound, page to root        2. read `pages_in_use`
//! 3. raise `pages_in_use`                  3. read each bound, root to page
//! 4. check the condition again             4. read which slots are armed, and wake
//! ```
//!
//! ORDERING: every one of these steps is `SeqCst`, so they fall in one order. If the waiter's last
//! step misses the condition, all its steps come before all the sweeper's, and the sweeper finds a
//! low bound at every level above the slot. [`bound`] shows why another sweep cannot raise those
//! bounds.

mod bound;
mod cursor;
mod page;
mod row;
mod tree;
mod wakeups;

use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::task::Waker;

use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicUsize, OnceBox};
use cursor::Cursors;
use page::Page;
use row::{FANOUT, Row};
use tree::Tree;

pub(crate) use wakeups::Wakeups;

pub(crate) struct WaitList {
    /// How many pages sweeps must look at. A `OnceBox` is not `SeqCst`, so a sweep cannot rely on
    /// which ones are filled.
    pages_in_use: AtomicUsize,
    pages: OnceBox<Pages>,
}

struct Pages {
    /// Page 0. It has no bound, which halves the atomic work when waiters are few.
    first: Page,
    /// The pages from 1 on, which these two number from 0.
    row: Row,
    tree: Tree,
    cursors: Cursors,
}

type Visitor<'a> = dyn FnMut(&Page) -> ControlFlow<()> + 'a;

/// The slot in which a waiter last parked, which a sweep may have evicted since.
#[derive(Debug, Default)]
pub(crate) struct Registration(Option<Slot>);

impl Registration {
    #[inline]
    pub(crate) fn is_parked(&self) -> bool {
        self.0.is_some()
    }

    /// Forgets the slot. Use this instead of [`WaitList::leave`] when a sweep is sure to evict the
    /// slot if none has yet.
    #[inline]
    pub(crate) fn leave_to_sweep(&mut self) {
        self.0 = None;
    }
}

/// The address of a slot. It is two whole words, so that a future is cheap to move.
#[derive(Clone, Copy, Debug)]
struct Slot {
    /// The page's number and the index in that page.
    place: NonZeroU64,
    generation: u64,
}

impl Slot {
    #[inline]
    fn new(page: usize, index: u8, generation: u64) -> Slot {
        Slot { place: NonZeroU64::MIN | (page as u64) << 32 | u64::from(index) << 8, generation }
    }

    #[inline]
    fn page(self) -> usize {
        (self.place.get() >> 32) as usize
    }

    #[inline]
    fn index(self) -> u8 {
        (self.place.get() >> 8) as u8
    }
}

impl WaitList {
    pub(crate) fn new() -> WaitList {
        WaitList { pages_in_use: AtomicUsize::new(0), pages: OnceBox::new() }
    }

    /// Registers `waker` to be woken by a sweep above `key`, in place of the registration's
    /// previous waker, and returns true. If the wait then `is_over`, it takes the waker out again
    /// and returns false.
    ///
    /// `is_over` must read with `SeqCst` what the sweeper wrote with `SeqCst`. `key` must be below
    /// `u64::MAX`.
    #[inline(always)]
    pub(crate) fn park_unless(
        &self,
        registration: &mut Registration,
        key: u64,
        waker: &Waker,
        is_over: impl FnOnce() -> bool,
    ) -> bool {
        self.leave(registration);
        registration.0 = Some(self.park(key, waker));
        let is_over = is_over(); // RECHECK: a sweep may have passed since the caller's check.
        if is_over {
            self.leave(registration);
        }
        !is_over
    }

    #[inline(always)]
    fn park(&self, key: u64, waker: &Waker) -> Slot {
        let pages = self.pages.get_or_init(Pages::new);
        let slot = match pages.try_park(pages.cursors.get(), key, waker.clone()) {
            Ok(slot) => slot,
            Err(waker) => pages.park_elsewhere(key, waker),
        };
        // ORDERING: this is the waiter's step 3; see the top of this file.
        if self.pages_in_use.load(SeqCst) <= slot.page() {
            self.pages_in_use.fetch_max(slot.page() + 1, SeqCst);
        }
        slot
    }

    /// Gives up the registration's slot, if it has one, and drops the waker in it.
    #[inline]
    pub(crate) fn leave(&self, registration: &mut Registration) {
        if let Some(slot) = registration.0.take() {
            self.free_slot(slot);
        }
    }

    fn free_slot(&self, slot: Slot) {
        if let Some(pages) = self.pages.get() {
            pages.get(slot.page()).leave(slot.index(), slot.generation);
        }
    }

    /// Wakes the waiters whose keys are below `limit`.
    #[inline(always)]
    pub(crate) fn wake_below(&self, limit: u64, wakeups: &mut Wakeups) {
        if let Some((pages, bounded)) = self.in_use() {
            pages.first.evict(pages.first.due(limit).0).wake(wakeups);
            if bounded > 0 {
                pages.sweep_bounded(bounded, limit, wakeups);
            }
        }
    }

    /// Returns whether any waiter has a key of `limit` or more.
    pub(crate) fn any_from(&self, limit: u64) -> bool {
        self.visit(&mut |page| match page.due(limit) {
            (_, u64::MAX) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        })
        .is_break()
    }

    /// Returns how many waiters are parked and not yet woken.
    pub(crate) fn len(&self) -> usize {
        let mut waiters = 0;
        let _ = self.visit(&mut |page| {
            waiters += page.armed_count();
            ControlFlow::Continue(())
        });
        waiters
    }

    /// Returns how many parked waiters have a key below `limit`.
    #[cfg(feature = "replication")]
    pub(crate) fn count_below(&self, limit: u64) -> usize {
        let mut waiters = 0;
        let _ = self.visit(&mut |page| {
            waiters += page.due(limit).0.count_ones() as usize;
            ControlFlow::Continue(())
        });
        waiters
    }

    /// Returns the least key of any parked waiter that is `limit` or more.
    pub(crate) fn least_from(&self, limit: u64) -> Option<u64> {
        let mut least = u64::MAX;
        let _ = self.visit(&mut |page| {
            least = least.min(page.due(limit).1);
            ControlFlow::Continue(())
        });
        (least < u64::MAX).then_some(least)
    }

    /// Calls `visitor` on each page that may have an armed slot.
    fn visit(&self, visitor: &mut Visitor<'_>) -> ControlFlow<()> {
        if let Some((pages, bounded)) = self.in_use() {
            visitor(&pages.first)?;
            if bounded > 0 {
                pages.row.visit(visitor)?;
                pages.tree.visit(bounded, visitor)?;
            }
        }
        ControlFlow::Continue(())
    }

    /// Returns the pages, and how many of those after page 0 are in use.
    #[inline]
    fn in_use(&self) -> Option<(&Pages, usize)> {
        // ORDERING: this is the sweeper's step 2. It also acquires the boxes filled before
        // `pages_in_use` rose.
        let bounded = self.pages_in_use.load(SeqCst).checked_sub(1)?;
        Some((self.pages.get()?, bounded))
    }
}

impl Pages {
    #[cold]
    fn new() -> Box<Pages> {
        let (row, tree) = (Row::new(), Tree::new());
        Box::new(Pages { first: Page::new(), row, tree, cursors: Cursors::new() })
    }

    /// Returns the page with this number, which is made if it is new.
    #[inline]
    fn get(&self, page: usize) -> &Page {
        match page {
            0 => &self.first,
            1..=FANOUT => self.row.page(page - 1),
            _ => self.tree.page(page - 1),
        }
    }

    /// Takes the waiter's steps 1 and 2 on the page with this number, or gives the waker back.
    #[inline(always)]
    fn try_park(&self, page: usize, key: u64, waker: Waker) -> Result<Slot, Waker> {
        let (index, generation) = match page {
            0 => self.first.try_park(key, waker)?,
            1..=FANOUT => self.row.try_park(page - 1, key, waker)?,
            _ => self.tree.try_park(page - 1, key, waker)?,
        };
        Ok(Slot::new(page, index, generation))
    }

    /// Moves this thread's cursor on until a page takes the waker.
    #[cold]
    fn park_elsewhere(&self, key: u64, mut waker: Waker) -> Slot {
        let mut tried = 0;
        loop {
            tried += 1;
            let page = self.cursors.advance(tried, |page| self.get(page));
            match self.try_park(page, key, waker) {
                Ok(slot) => return slot,
                Err(refused) => waker = refused,
            }
        }
    }

    /// Sweeps the first `pages` of those after page 0.
    #[inline(never)]
    fn sweep_bounded(&self, pages: usize, limit: u64, wakeups: &mut Wakeups) {
        self.row.sweep(pages, limit, wakeups);
        if pages > FANOUT {
            self.tree.sweep(pages, limit, wakeups);
        }
    }
}
