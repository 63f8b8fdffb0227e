//! The tree of bounds over the pages that follow the [first row](super::row).
//!
//! The root is a row of tiers, each a level deeper than the last: the first holds pages 16 to 271,
//! the second the next 4,096, and so on. Low page numbers thus stay cheap however far the list has
//! grown, and growing replaces nothing.
//!
//! A tier's bounds are numbered level by level, as in a heap: 0 to 15 are at the top, and the row
//! of 16 beneath bound `n` starts at `16 * (n + 1)`. A page's own bound therefore has the page's
//! number.

use std::array;
use std::iter;
use std::ops::ControlFlow;
use std::task::Waker;

use super::bound::{Bound, Word};
use super::page::Page;
use super::row::{Bounds, FANOUT, new_bounds, sweep_and_raise};
use super::{Visitor, Wakeups};
use crate::sync::OnceBox;

/// Enough tiers for 18 billion waiters, or for any loom model.
const TIERS: usize = if cfg!(all(test, commitwait_loom)) { 2 } else { 6 };

/// The number of each tier's first page, and of the page after the last tier.
const STARTS: [usize; TIERS + 1] = {
    let (mut starts, mut tier) = ([FANOUT; TIERS + 1], 0);
    while tier < TIERS {
        starts[tier + 1] = FANOUT * (starts[tier] + 1);
        tier += 1;
    }
    starts
};

pub(super) struct Tree {
    tiers: [OnceBox<Tier>; TIERS],
}

struct Tier {
    /// The number of the tier's first page.
    start: usize,
    /// A page is allocated before its bound is first lowered, so whoever sees the bound sees the
    /// page.
    pages: Box<[OnceBox<Page>]>,
    rows: Box<[Bounds]>,
}

impl Tree {
    pub(super) fn new() -> Tree {
        Tree { tiers: array::from_fn(|_| OnceBox::new()) }
    }

    /// Returns the page with this number, which is made if it is new.
    #[inline]
    pub(super) fn page(&self, page: usize) -> &Page {
        self.tier(page).page(page)
    }

    /// Does what [`Page::try_park`] does, and lowers the bounds above the page.
    ///
    /// It goes upwards, against the direction of sweeps, and all the way: a bound that is low
    /// enough may be so because of a waiter that has not reached the next one yet.
    #[inline(always)]
    pub(super) fn try_park(&self, page: usize, key: u64, waker: Waker) -> Result<(u8, u64), Waker> {
        let tier = self.tier(page);
        let parked = tier.page(page).try_park(key, waker)?;
        let (rows, key) = (&*tier.rows, Word::of(key));
        for number in iter::successors(Some(page), |number| (number / FANOUT).checked_sub(1)) {
            rows[number / FANOUT][number % FANOUT].lower(key);
        }
        Ok(parked)
    }

    /// Returns the tier that holds `page`. It is made if it is new; of two threads that make it at
    /// once, neither waits.
    #[inline]
    fn tier(&self, page: usize) -> &Tier {
        let tier = tier_of(page);
        self.tiers[tier].get_or_init(|| self.new_tier(tier))
    }

    /// Makes a tier, after making all earlier ones. A waiter that raises `pages_in_use` thus
    /// publishes those too.
    #[cold]
    fn new_tier(&self, tier: usize) -> Box<Tier> {
        if tier > 0 {
            self.tier(STARTS[tier - 1]);
        }
        let (start, end) = (STARTS[tier], STARTS[tier + 1]);
        Box::new(Tier {
            start,
            pages: (start..end).map(|_| OnceBox::new()).collect(),
            rows: iter::repeat_with(new_bounds).take(end / FANOUT).collect(),
        })
    }

    /// Wakes the keys below `limit` in the tiers that hold the first `pages` pages.
    #[inline(never)]
    pub(super) fn sweep(&self, pages: usize, limit: u64, wakeups: &mut Wakeups) {
        for tier in self.holding(pages) {
            tier.sweep_row(0, limit, wakeups);
        }
    }

    /// Calls `visitor` on those of the first `pages` pages that may have an armed slot.
    pub(super) fn visit(&self, pages: usize, visitor: &mut Visitor<'_>) -> ControlFlow<()> {
        self.holding(pages).try_for_each(|tier| tier.visit_row(0, visitor))
    }

    fn holding(&self, pages: usize) -> impl Iterator<Item = &Tier> {
        let in_use = self.tiers.iter().zip(STARTS).take_while(move |&(_, start)| start < pages);
        in_use.filter_map(|(tier, _)| tier.get())
    }
}

impl Tier {
    #[inline]
    fn page(&self, page: usize) -> &Page {
        self.pages[page - self.start].get_or_init(Page::boxed)
    }

    /// Sweeps beneath a row of bounds, and returns a bound on the keys that are left.
    fn sweep_row(&self, row: usize, limit: u64, wakeups: &mut Wakeups) -> Word {
        let (not_due, mut least) = (Word::least_not_due(limit), Word::EMPTY);
        for (bound, number) in self.rows[row].iter().zip(row * FANOUT..) {
            let mut word = bound.get();
            if word < not_due {
                word = self.sweep_beneath(bound, number, limit, wakeups);
            }
            least = least.min(word);
        }
        least
    }

    /// Sweeps beneath `bound`, which has this number, raises it, and returns its new value.
    #[inline(never)]
    fn sweep_beneath(
        &self,
        bound: &Bound,
        number: usize,
        limit: u64,
        wakeups: &mut Wakeups,
    ) -> Word {
        match number.checked_sub(self.start).map(|page| self.pages[page].get()) {
            Some(Some(page)) => sweep_and_raise(bound, page, limit, wakeups),
            Some(None) => Word::KEY_ZERO,
            None => bound.raise(|| self.sweep_row(number + 1, limit, wakeups)),
        }
    }

    fn visit_row(&self, row: usize, visitor: &mut Visitor<'_>) -> ControlFlow<()> {
        let bounds = self.rows[row].iter().zip(row * FANOUT..);
        bounds.filter(|(bound, _)| bound.get() != Word::EMPTY).try_for_each(|(_, number)| {
            match number.checked_sub(self.start) {
                Some(page) => self.pages[page].get().into_iter().try_for_each(&mut *visitor),
                None => self.visit_row(number + 1, visitor),
            }
        })
    }
}

/// Inverts [`STARTS`], whose entries are sums of the powers of [`FANOUT`].
#[inline]
fn tier_of(page: usize) -> usize {
    (((FANOUT - 1) * page + FANOUT).ilog2() / FANOUT.ilog2()) as usize - 2
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    #[test]
    fn tiers_hold_consecutive_pages() {
        assert_eq!(STARTS[..3], [16, 272, 4368]);
        for tier in 0..TIERS {
            assert_eq!([STARTS[tier], STARTS[tier + 1] - 1].map(tier_of), [tier; 2]);
        }
    }
}
