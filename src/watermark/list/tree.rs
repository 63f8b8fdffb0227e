//! The tree of bounds over the pages.
//!
//! The root is a row of tiers, each a level deeper than the last: the first holds 16 pages, the
//! second 256, and so on. Low page numbers thus stay cheap however far the list has grown, and
//! growing replaces nothing.

use std::array;
use std::ops::ControlFlow;

use super::bound::Bound;
use super::page::Page;
use super::sweep::Sweep;
use crate::sync::{OnceBox, Padded};

const FANOUT_BITS: u32 = if cfg!(all(test, commitwait_loom)) { 1 } else { 4 };
const FANOUT: usize = 1 << FANOUT_BITS;
/// Enough for every `u32` page number, or for any model.
const TIERS: usize = if cfg!(all(test, commitwait_loom)) { 3 } else { 8 };

pub(super) struct Tree {
    tiers: [OnceBox<Node>; TIERS],
}

struct Node {
    bounds: Padded<[Bound; FANOUT]>,
    children: Children,
}

/// A child is there before its bound is first lowered, so whoever sees a bound sees the child.
enum Children {
    Pages([OnceBox<Page>; FANOUT]),
    Nodes([OnceBox<Node>; FANOUT]),
}

impl Tree {
    pub(super) fn new() -> Tree {
        Tree { tiers: array::from_fn(|_| OnceBox::new()) }
    }

    /// The page with this number. It and the nodes above it are made if they are new; of two
    /// threads that make one at once, neither waits.
    #[inline]
    pub(super) fn page(&self, page: u32) -> &Page {
        let (mut height, path) = locate(page);
        let mut node = self.tiers[height].get_or_init(|| Node::new(height));
        loop {
            let child = branch(path, height);
            match &node.children {
                Children::Pages(pages) => return pages[child].get_or_init(new_page),
                Children::Nodes(nodes) => {
                    height -= 1;
                    node = nodes[child].get_or_init(|| Node::new(height));
                }
            }
        }
    }

    /// Lowers the bounds above `page` to `key`. Returns how many tiers a sweep must look at.
    #[inline]
    pub(super) fn lower(&self, page: u32, key: u64) -> usize {
        let (height, path) = locate(page);
        if let Some(node) = self.tiers[height].get() {
            node.lower(path, height, key);
        }
        height + 1
    }

    pub(super) fn sweep<'a>(&'a self, tiers: usize, sweep: &mut Sweep<'a>) {
        for node in self.first_tiers(tiers) {
            node.sweep(sweep);
        }
    }

    pub(super) fn visit(
        &self,
        tiers: usize,
        visitor: &mut dyn FnMut(&Page) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.first_tiers(tiers).try_for_each(|node| node.visit(visitor))
    }

    fn first_tiers(&self, tiers: usize) -> impl Iterator<Item = &Node> {
        self.tiers.iter().take(tiers).filter_map(OnceBox::get)
    }
}

impl Node {
    /// A node with `height` levels of nodes between it and its pages.
    #[cold]
    fn new(height: usize) -> Box<Node> {
        Box::new(Node {
            bounds: Padded(array::from_fn(|_| Bound::new())),
            children: match height {
                0 => Children::Pages(array::from_fn(|_| OnceBox::new())),
                _ => Children::Nodes(array::from_fn(|_| OnceBox::new())),
            },
        })
    }

    /// Goes from the page upwards, against the direction of sweeps, and all the way: a bound that
    /// is low enough may be so because of a waiter that has not reached the next one yet.
    fn lower(&self, path: u32, height: usize, key: u64) {
        let child = branch(path, height);
        if let Children::Nodes(nodes) = &self.children
            && let Some(node) = nodes[child].get()
        {
            node.lower(path, height - 1, key);
        }
        self.bounds[child].lower(key);
    }

    /// Returns a bound on the keys left beneath this node.
    fn sweep<'a>(&'a self, sweep: &mut Sweep<'a>) -> u64 {
        let mut least = u64::MAX;
        for (child, bound) in self.bounds.iter().enumerate() {
            let left = bound.sweep(sweep.limit, || self.sweep_child(child, sweep));
            least = least.min(left);
        }
        least
    }

    #[inline(never)]
    fn sweep_child<'a>(&'a self, child: usize, sweep: &mut Sweep<'a>) -> u64 {
        let left = match &self.children {
            Children::Pages(pages) => pages[child].get().map(|page| sweep.visit(page)),
            Children::Nodes(nodes) => nodes[child].get().map(|node| node.sweep(sweep)),
        };
        left.unwrap_or(0)
    }

    fn visit(&self, visitor: &mut dyn FnMut(&Page) -> ControlFlow<()>) -> ControlFlow<()> {
        for child in (0..FANOUT).filter(|&child| !self.bounds[child].is_empty()) {
            match &self.children {
                Children::Pages(pages) => {
                    pages[child].get().into_iter().try_for_each(&mut *visitor)
                }
                Children::Nodes(nodes) => {
                    nodes[child].get().into_iter().try_for_each(|node| node.visit(visitor))
                }
            }?;
        }
        ControlFlow::Continue(())
    }
}

#[cold]
fn new_page() -> Box<Page> {
    Box::new(Page::new())
}

/// The tier that holds `page`, which is also its height, and the page's number within it.
#[inline]
fn locate(mut page: u32) -> (usize, u32) {
    let mut tier = 0;
    let mut capacity = FANOUT as u64;
    while u64::from(page) >= capacity {
        page -= capacity as u32;
        capacity <<= FANOUT_BITS;
        tier += 1;
    }
    (tier, page)
}

/// Which child of a node at `height` leads to page number `path` of its tier.
#[inline]
fn branch(path: u32, height: usize) -> usize {
    (path >> (height as u32 * FANOUT_BITS)) as usize % FANOUT
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    #[test]
    fn tiers_hold_consecutive_pages() {
        assert_eq!(locate(0), (0, 0));
        assert_eq!(locate(15), (0, 15));
        assert_eq!(locate(16), (1, 0));
        assert_eq!(locate(271), (1, 255));
        assert_eq!(locate(272), (2, 0));
        assert_eq!(locate(u32::MAX).0, TIERS - 1);
    }
}
