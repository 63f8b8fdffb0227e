//! The wait list: a lock-free set of wakers, each under a key.
//!
//! Wakers sit in the slots of [pages](page). The first page is looked at by every sweep. The rest
//! hang from a [tree](tree) whose entries are lower [bounds](bound) on the keys beneath them, so a
//! sweep visits only the pages that may hold something due. Pages come with the first waiter, are
//! reused through a [cursor](cursor), and stay until the list is dropped.
//!
//! # Why no wake-up is lost
//!
//! The list knows nothing of what its users wait for. They follow one rule:
//!
//! ```text
//! waiter                                   sweeper
//! 1. register the waker, arm the slot      1. make the condition true
//! 2. lower each bound, page to root        2. read `reach`
//! 3. raise `reach`                         3. read each bound, root to page
//! 4. check the condition again             4. read which slots are armed, and wake
//! ```
//!
//! ORDERING: every one of these steps is `SeqCst`, so they fall in one order. If the waiter's last
//! step misses the condition, all its steps come before all the sweeper's, and the sweeper finds a
//! trail down to the slot. [`bound`] shows why another sweep cannot wipe that trail out.

mod bound;
mod cursor;
mod page;
mod tree;
mod wakeups;

use std::ops::ControlFlow;
use std::task::Waker;

use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicUsize, OnceBox};
use cursor::Cursors;
use page::Page;
use tree::Tree;

pub(crate) use page::SLOTS;
pub(crate) use wakeups::Wakeups;

pub(crate) struct WaitList {
    /// How far sweeps must look: 0 for nowhere, 1 for the first page, and one more for each tier
    /// of the tree. A `OnceBox` is not `SeqCst`, so a sweep cannot go by which ones are filled.
    reach: AtomicUsize,
    pages: OnceBox<Pages>,
}

struct Pages {
    /// Page 0. It has no bound, which halves the atomic work when waiters are few.
    first: Page,
    /// Pages 1 and up.
    rest: Tree,
    cursors: Cursors,
}

/// A waiter's place in one list, if it has one. Its owner must [`leave`](WaitList::leave).
#[derive(Debug, Default)]
pub(crate) struct Ticket(Option<Slot>);

#[derive(Clone, Copy, Debug)]
struct Slot {
    page: u32,
    index: u8,
}

impl WaitList {
    pub(crate) fn new() -> WaitList {
        WaitList { reach: AtomicUsize::new(0), pages: OnceBox::new() }
    }

    /// Returns what `check` finds, or else leaves `waker` to be woken by a sweep above `key`.
    ///
    /// `check` must read with `SeqCst` what the sweeper wrote with `SeqCst`. `key` must be below
    /// `u64::MAX`, and the same each time for one ticket; it is asked for only if `check` fails.
    #[inline]
    pub(crate) fn check_or_park<T>(
        &self,
        ticket: &mut Ticket,
        key: impl FnOnce() -> u64,
        waker: &Waker,
        check: impl Fn() -> Option<T>,
    ) -> Option<T> {
        if let Some(outcome) = check() {
            return Some(outcome);
        }
        self.park(ticket, key(), waker);
        check() // RECHECK: a sweep may have passed since the first check.
    }

    fn park(&self, ticket: &mut Ticket, key: u64, waker: &Waker) {
        let pages = self.pages.get_or_init(Pages::new);
        // The ticket is empty while the waker's code runs. If that panics, the slot's cell is stuck
        // for good, and is better leaked than handed to another waiter.
        let (slot, page, armed) = match ticket.0.take() {
            Some(slot) => {
                let page = pages.get(slot.page);
                page.register(slot.index, waker);
                // A sweep that judged this slot by its last owner's key may have disarmed it.
                (slot, page, page.is_armed(slot.index)) // RECHECK
            }
            None => {
                let (slot, page) = pages.cursors.claim(|page| pages.get(page));
                page.set_key(slot.index, key);
                page.register(slot.index, waker);
                (slot, page, false)
            }
        };
        ticket.0 = Some(slot);
        if armed {
            return;
        }

        page.arm(slot.index);
        let tiers = slot.page.checked_sub(1).map_or(0, |page| pages.rest.lower(page, key));
        // ORDERING: the waiter's step 3.
        if self.reach.load(SeqCst) <= tiers {
            self.reach.fetch_max(tiers + 1, SeqCst);
        }
    }

    /// Gives up the ticket's slot, if it has one, and drops the waker in it.
    #[inline]
    pub(crate) fn leave(&self, ticket: &mut Ticket) {
        if let Some(slot) = ticket.0.take()
            && let Some(pages) = self.pages.get()
        {
            pages.get(slot.page).free(slot.index);
        }
    }

    /// Wakes the waiters whose keys are below `limit`.
    #[inline]
    pub(crate) fn wake_below(&self, limit: u64, wakeups: &mut Wakeups) {
        if let Some((pages, tiers)) = self.in_reach() {
            pages.first.wake_below(limit, wakeups);
            if tiers > 0 {
                pages.rest.wake_below(tiers, limit, wakeups);
            }
        }
    }

    /// Whether any waiter has a key of `limit` or more.
    pub(crate) fn any_from(&self, limit: u64) -> bool {
        self.visit(&mut |page| match page.any_from(limit) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        })
        .is_break()
    }

    /// How many waiters are parked and not yet woken.
    pub(crate) fn len(&self) -> usize {
        let mut waiters = 0;
        let _ = self.visit(&mut |page| {
            waiters += page.armed_count();
            ControlFlow::Continue(())
        });
        waiters
    }

    /// Calls `visitor` on each page that may have an armed slot.
    fn visit(&self, visitor: &mut dyn FnMut(&Page) -> ControlFlow<()>) -> ControlFlow<()> {
        if let Some((pages, tiers)) = self.in_reach() {
            visitor(&pages.first)?;
            pages.rest.visit(tiers, visitor)?;
        }
        ControlFlow::Continue(())
    }

    /// The pages, and how many tiers of the tree are in use.
    #[inline]
    fn in_reach(&self) -> Option<(&Pages, usize)> {
        // ORDERING: the sweeper's step 2. It also acquires the boxes filled before `reach` rose.
        let tiers = self.reach.load(SeqCst).checked_sub(1)?;
        Some((self.pages.get()?, tiers))
    }
}

impl Pages {
    #[cold]
    fn new() -> Box<Pages> {
        Box::new(Pages { first: Page::new(), rest: Tree::new(), cursors: Cursors::new() })
    }

    /// The page with this number, which is made if it is new.
    #[inline]
    fn get(&self, page: u32) -> &Page {
        page.checked_sub(1).map_or(&self.first, |page| self.rest.page(page))
    }
}
