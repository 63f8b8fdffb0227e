//! A page of the wait list: 64 slots, each of which holds one waker and its key.
//!
//! | slot    | generation | `armed` bit | who may touch its waker |
//! |---------|------------|-------------|-------------------------|
//! | free    | even       | 0           | nobody |
//! | claimed | odd        | 0           | the waiter that raised the generation, until it arms it |
//! | armed   | odd        | 1           | nobody |
//! | evicted | odd        | 0           | whoever cleared the bit, until it raises the generation |
//!
//! Each step is one atomic operation, and hands the waker on with release and acquire. A sweep
//! evicts a page's worth at once, and frees each slot with a plain store.
//!
//! An armed slot can be reused by another waiter between the time that a thread looks at it and the
//! time that it evicts it. A thread that evicts another waiter's slot therefore always wakes it,
//! and a waiter that is woken early parks again.

#![allow(unsafe_code)]

use std::array;
use std::iter;
use std::task::Waker;

use super::Wakeups;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, UnsafeCell};

/// Loom models use tiny pages, to reach every level of the tree with a handful of waiters.
pub(super) const SLOTS: usize = if cfg!(all(test, commitwait_loom)) { 2 } else { 64 };
const ALL: u64 = u64::MAX >> (64 - SLOTS);

/// The lowest slots are used first. Their entries come just before the bitmap and their keys just
/// after it, so a lone waiter writes to one cache line.
#[repr(C, align(64))]
pub(super) struct Page {
    /// This moves the last entry onto the bitmap's line.
    _offset: [u8; size_of::<Entry>()],
    /// The entries, from that of the highest slot to that of slot 0.
    entries: [Entry; SLOTS],
    armed: AtomicU64,
    keys: [AtomicU64; SLOTS],
}

#[derive(Default)]
struct Entry {
    /// A counter that rises at each claim and each release, so that a waiter can tell whether the
    /// slot is still its own.
    generation: AtomicU64,
    waker: UnsafeCell<Option<Waker>>,
}

// SAFETY: wakers are `Send`, and the generations and the bitmap give each to one thread at a time;
// see the table.
unsafe impl Sync for Page {}

/// A panic cannot leave a slot half changed, since no waker's code runs in mid-step.
impl std::panic::RefUnwindSafe for Page {}

impl Page {
    pub(super) fn new() -> Page {
        Page {
            _offset: [0; _],
            entries: array::from_fn(|_| Entry::default()),
            armed: AtomicU64::new(0),
            keys: array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    #[cold]
    pub(super) fn boxed() -> Box<Page> {
        Box::new(Page::new())
    }

    /// Claims the lowest free slot, if there is one.
    #[inline]
    pub(super) fn claim(&self) -> Option<Claim<'_>> {
        // ORDERING: this load is only a guess at which slots are free.
        let mut unarmed = !self.armed.load(Relaxed) & ALL;
        iter::from_fn(|| pop(&mut unarmed)).find_map(|slot| {
            Some(Claim { page: self, slot, generation: self.entry(slot).claim()? })
        })
    }

    /// Gives up the slot that was claimed with `generation`, unless it has been evicted already.
    #[inline]
    pub(super) fn leave(&self, slot: u8, generation: u64) {
        // ORDERING: the loads before the eviction only save work. The last load follows the
        // eviction, which acquires the generation of whoever armed the slot.
        let is_ours = || self.entry(slot).generation.load(Relaxed) == generation;
        if self.armed.load(Relaxed) & 1 << slot == 0 || !is_ours() {
            return;
        }
        let mut evicted = self.evict(1 << slot);
        let was_ours = is_ours();
        if let Some(waker) = evicted.next().filter(|_| !was_ours) {
            Wakeups::default().wake(waker); // RECHECK: the slot had changed hands.
        }
    }

    /// Returns the armed slots with keys below `limit`, and the least key of the others, or
    /// `u64::MAX`.
    #[inline]
    pub(super) fn due(&self, limit: u64) -> (u64, u64) {
        let (mut due, mut least) = (0, u64::MAX);
        for (slot, key) in self.armed_keys() {
            if key < limit {
                due |= 1 << slot;
            } else {
                least = least.min(key);
            }
        }
        (due, least)
    }

    /// Disarms those of `slots` that are armed, and takes ownership of their wakers.
    #[inline]
    pub(super) fn evict(&self, slots: u64) -> Evicted<'_> {
        // ORDERING: this acquires the slots from the waiters that armed them.
        let slots = self.armed.fetch_and(!slots, Acquire) & slots;
        Evicted { page: self, slots }
    }

    pub(super) fn any_from(&self, limit: u64) -> bool {
        self.armed_keys().any(|(_, key)| key >= limit)
    }

    pub(super) fn armed_count(&self) -> usize {
        // ORDERING: the count is only a statistic.
        self.armed.load(Relaxed).count_ones() as usize
    }

    #[inline]
    fn entry(&self, slot: u8) -> &Entry {
        &self.entries[SLOTS - 1 - index(slot)]
    }

    #[inline]
    fn armed_keys(&self) -> impl Iterator<Item = (u8, u64)> {
        // ORDERING: this is the sweeper's step 4 (see `list/mod.rs`). It acquires the keys of the
        // slots that it shows.
        let mut armed = self.armed.load(SeqCst);
        iter::from_fn(move || pop(&mut armed))
            .map(|slot| (slot, self.keys[index(slot)].load(Relaxed)))
    }
}

impl Entry {
    /// Claims the slot if it is free, and returns its new generation.
    #[inline]
    fn claim(&self) -> Option<u64> {
        // ORDERING: the load is only a guess for the exchange, which acquires the slot from whoever
        // freed it.
        let free = Some(self.generation.load(Relaxed)).filter(|generation| generation % 2 == 0)?;
        self.generation.compare_exchange(free, free + 1, Acquire, Relaxed).ok().map(|_| free + 1)
    }
}

/// A slot that is claimed and not yet armed.
#[must_use]
pub(super) struct Claim<'a> {
    page: &'a Page,
    slot: u8,
    generation: u64,
}

impl Claim<'_> {
    /// Puts `waker` in the slot, for sweeps to find. Returns the slot and its generation.
    #[inline]
    pub(super) fn arm(self, key: u64, waker: Waker) -> (u8, u64) {
        let Claim { page, slot, generation } = self;
        // ORDERING: the slot is ours, and arming it publishes the key and the waker.
        page.keys[index(slot)].store(key, Relaxed);
        // SAFETY: this thread has claimed the slot, and the previous waker was taken out of it.
        page.entry(slot).waker.with_mut(|cell| unsafe { cell.write(Some(waker)) });
        // ORDERING: this is the waiter's step 1; see `list/mod.rs`.
        page.armed.fetch_or(1 << slot, SeqCst);
        (slot, generation)
    }
}

/// The wakers of evicted slots, all of which must be taken. Taking one frees its slot.
pub(super) struct Evicted<'a> {
    page: &'a Page,
    slots: u64,
}

impl Iterator for Evicted<'_> {
    type Item = Waker;

    #[inline]
    fn next(&mut self) -> Option<Waker> {
        let entry = self.page.entry(pop(&mut self.slots)?);
        // SAFETY: this thread has evicted the slot, so no other may touch its waker.
        let waker = entry.waker.with_mut(|cell| unsafe { (*cell).take() });
        // ORDERING: nobody else writes an odd generation. The store hands the slot to the next
        // claim.
        entry.generation.store(entry.generation.load(Relaxed) + 1, Release);
        waker
    }
}

/// Converts a slot's number to an index. The remainder changes nothing, but saves a bounds check.
#[inline]
fn index(slot: u8) -> usize {
    usize::from(slot) % SLOTS
}

/// Clears the lowest set bit, and returns its position.
#[inline]
fn pop(bits: &mut u64) -> Option<u8> {
    let lowest = (*bits != 0).then(|| bits.trailing_zeros() as u8)?;
    *bits &= *bits - 1;
    Some(lowest)
}
