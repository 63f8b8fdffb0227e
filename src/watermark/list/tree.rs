//! The tree of bounds over the pages.
//!
//! The root is a row of tiers, each a level deeper than the last: the first holds pages 0 to 15,
//! the second the next 256, and so on. Low page numbers thus stay cheap however far the list has
//! grown, and growing replaces nothing.
//!
//! A tier's bounds are numbered level by level, as in a heap: 0 to 15 are at the top, and the row
//! of 16 beneath bound `n` starts at `16 * (n + 1)`. A page's own bound therefore has the page's
//! number.

use std::array;
use std::iter;
use std::ops::ControlFlow;

use crossbeam_utils::CachePadded;

use super::bound::Bound;
use super::page::Page;
use super::sweep::Sweep;
use crate::sync::OnceBox;

const FANOUT: usize = if cfg!(all(test, commitwait_loom)) { 2 } else { 16 };
/// Enough tiers for 18 billion waiters, or for any loom model.
const TIERS: usize = if cfg!(all(test, commitwait_loom)) { 3 } else { 7 };

/// The number of each tier's first page, and of the page after the last tier.
const STARTS: [usize; TIERS + 1] = {
    let (mut starts, mut tier) = ([0; TIERS + 1], 0);
    while tier < TIERS {
        starts[tier + 1] = FANOUT * (starts[tier] + 1);
        tier += 1;
    }
    starts
};

pub(super) struct Tree {
    tiers: [OnceBox<Tier>; TIERS],
}

pub(super) struct Tier {
    /// The number of the tier's first page.
    start: usize,
    /// A page is allocated before its bound is first lowered, so whoever sees the bound sees the
    /// page.
    pages: Box<[OnceBox<Page>]>,
    rows: Box<[CachePadded<[Bound; FANOUT]>]>,
}

impl Tree {
    pub(super) fn new() -> Tree {
        Tree { tiers: array::from_fn(|_| OnceBox::new()) }
    }

    /// Returns the tier that holds `page`. It is made if it is new; of two threads that make it at
    /// once, neither waits.
    #[inline]
    pub(super) fn tier(&self, page: usize) -> &Tier {
        let tier = tier_of(page);
        self.tiers[tier].get_or_init(|| self.new_tier(tier))
    }

    /// Makes a tier, after making all earlier ones. A waiter that raises `pages_in_use` thus
    /// publishes those too.
    #[cold]
    fn new_tier(&self, tier: usize) -> Box<Tier> {
        if let Some(page_before) = STARTS[tier].checked_sub(1) {
            self.tier(page_before);
        }
        Tier::new(tier)
    }

    /// Sweeps the tiers that hold the first `pages` pages.
    pub(super) fn sweep<'a>(&'a self, pages: usize, sweep: &mut Sweep<'a>) {
        for tier in self.holding(pages) {
            tier.sweep_row(0, sweep);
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

pub(super) type Visitor<'a> = dyn FnMut(&Page) -> ControlFlow<()> + 'a;

impl Tier {
    fn new(tier: usize) -> Box<Tier> {
        let (start, end) = (STARTS[tier], STARTS[tier + 1]);
        let row = || CachePadded::new(array::from_fn(|_| Bound::new()));
        Box::new(Tier {
            start,
            pages: (start..end).map(|_| OnceBox::new()).collect(),
            rows: iter::repeat_with(row).take(end / FANOUT).collect(),
        })
    }

    /// Returns the page with this number, which is made if it is new.
    #[inline]
    pub(super) fn page(&self, page: usize) -> &Page {
        self.pages[page - self.start].get_or_init(Page::boxed)
    }

    /// Lowers the bounds above `page` to `key`.
    ///
    /// It goes upwards, against the direction of sweeps, and all the way: a bound that is low
    /// enough may be so because of a waiter that has not reached the next one yet.
    #[inline]
    pub(super) fn lower(&self, page: usize, key: u64) {
        for number in iter::successors(Some(page), |number| (number / FANOUT).checked_sub(1)) {
            self.rows[number / FANOUT][number % FANOUT].lower(key);
        }
    }

    /// Sweeps beneath a row of bounds, and returns a bound on the keys that are left.
    fn sweep_row<'a>(&'a self, row: usize, sweep: &mut Sweep<'a>) -> u64 {
        let mut least = u64::MAX;
        for (bound, number) in self.rows[row].iter().zip(row * FANOUT..) {
            let left = bound.sweep(sweep.limit, || self.sweep_beneath(number, sweep));
            least = least.min(left);
        }
        least
    }

    #[inline(never)]
    fn sweep_beneath<'a>(&'a self, bound: usize, sweep: &mut Sweep<'a>) -> u64 {
        match bound.checked_sub(self.start) {
            Some(page) => self.pages[page].get().map_or(0, |page| sweep.visit(page)),
            None => self.sweep_row(bound + 1, sweep),
        }
    }

    fn visit_row(&self, row: usize, visitor: &mut Visitor<'_>) -> ControlFlow<()> {
        let bounds = self.rows[row].iter().zip(row * FANOUT..);
        bounds.filter(|(bound, _)| !bound.is_empty()).try_for_each(|(_, number)| {
            match number.checked_sub(self.start) {
                Some(page) => self.pages[page].get().into_iter().try_for_each(&mut *visitor),
                None => self.visit_row(number + 1, visitor),
            }
        })
    }
}

#[inline]
fn tier_of(page: usize) -> usize {
    STARTS[1..].iter().take_while(|&&end| end <= page).count()
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    #[test]
    fn tiers_hold_consecutive_pages() {
        assert_eq!([0, 15, 16, 271, 272, 4367, 4368].map(tier_of), [0, 0, 1, 1, 2, 2, 3]);
    }
}
