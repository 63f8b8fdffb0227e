//! A page of slots. This is the crate's only `unsafe` code.
//!
//! | slot    | `used` | `armed` | who may touch its waker |
//! |---------|--------|---------|-------------------------|
//! | free    | 0      | 0       | nobody |
//! | claimed | 1      | 0       | the waiter that set `used`, until it arms the slot |
//! | armed   | 1      | 1       | nobody |
//! | evicted | 1      | 0       | whoever cleared `armed`, until it frees the slot |
//!
//! Each step is one atomic operation on a bitmap, and hands the waker on with release and acquire.
//! So the wakers need no flags of their own, and a sweep evicts and frees a page's worth at once.
//!
//! An armed slot can change hands between someone's looking at it and evicting it. Whoever evicts a
//! slot that is not its own therefore always wakes it, and a waiter that is woken early parks anew.

#![allow(unsafe_code)]

use std::array;
use std::iter;
use std::task::Waker;

use super::Wakeups;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, Padded, UnsafeCell};

/// Models use tiny pages, to reach every level of the tree with a handful of waiters.
pub(super) const SLOTS: usize = if cfg!(all(test, commitwait_loom)) { 2 } else { 64 };
const ALL: u64 = u64::MAX >> (64 - SLOTS);

#[repr(C)]
pub(super) struct Page {
    bits: Padded<Bitmaps>,
    keys: [AtomicU64; SLOTS],
    tenants: [Tenant; SLOTS],
}

#[derive(Default)]
struct Bitmaps {
    used: AtomicU64,
    armed: AtomicU64,
}

#[derive(Default)]
struct Tenant {
    /// Counts the slot's claims, so that a waiter can tell whether the slot is still its own.
    stamp: AtomicU64,
    waker: UnsafeCell<Option<Waker>>,
}

// SAFETY: wakers are `Send`, and the bitmaps give each to one thread at a time; see the table.
unsafe impl Sync for Page {}

/// A panic cannot leave a slot half changed, since no waker's code runs in mid-step.
impl std::panic::RefUnwindSafe for Page {}

impl Page {
    pub(super) fn new() -> Page {
        Page {
            bits: Padded::default(),
            keys: array::from_fn(|_| AtomicU64::new(0)),
            tenants: array::from_fn(|_| Tenant::default()),
        }
    }

    /// Moves `waker` into the lowest free slot, if there is one, and arms it. Returns the slot and
    /// its stamp.
    #[inline]
    pub(super) fn park(&self, key: u64, waker: &mut Option<Waker>) -> Option<(u8, u64)> {
        let slot = self.claim()?;
        let tenant = &self.tenants[index(slot)];
        // ORDERING: the slot is ours, and arming it publishes all three.
        let stamp = tenant.stamp.load(Relaxed) + 1;
        tenant.stamp.store(stamp, Relaxed);
        self.keys[index(slot)].store(key, Relaxed);
        // SAFETY: the slot is claimed, by us. Its last tenant's waker was taken out.
        tenant.waker.with_mut(|cell| unsafe { cell.write(waker.take()) });
        // ORDERING: the waiter's step 1.
        self.bits.armed.fetch_or(1 << slot, SeqCst);
        Some((slot, stamp))
    }

    #[inline]
    fn claim(&self) -> Option<u8> {
        // ORDERING: only a guess for the exchange, which acquires the slot from whoever freed it.
        let mut used = self.bits.used.load(Relaxed);
        while used != ALL {
            let slot = used.trailing_ones() as u8;
            match self.bits.used.compare_exchange(used, used | 1 << slot, Acquire, Relaxed) {
                Ok(_) => return Some(slot),
                Err(now) => used = now,
            }
        }
        None
    }

    /// Gives up the slot that `park` returned with `stamp`, unless it has been evicted already.
    #[inline]
    pub(super) fn leave(&self, slot: u8, stamp: u64) {
        // ORDERING: the first look only saves work. The second follows the eviction, which acquires
        // the stamp of whoever armed the slot.
        let is_ours = || self.tenants[index(slot)].stamp.load(Relaxed) == stamp;
        if !is_ours() {
            return;
        }
        let mut evicted = self.evict(1 << slot);
        let (waker, was_ours) = (evicted.next(), is_ours());
        drop(evicted);
        if let Some(waker) = waker.filter(|_| !was_ours) {
            Wakeups::default().wake(waker); // RECHECK: the slot had changed hands.
        }
    }

    /// The armed slots with keys below `limit`, and the least key of the others, or `u64::MAX`.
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

    /// Takes over those of `slots` that are armed.
    #[inline]
    pub(super) fn evict(&self, slots: u64) -> Evicted<'_> {
        // ORDERING: acquires the slots from those who armed them.
        let slots = self.bits.armed.fetch_and(!slots, Acquire) & slots;
        Evicted { page: self, slots, left: slots }
    }

    pub(super) fn any_from(&self, limit: u64) -> bool {
        self.armed_keys().any(|(_, key)| key >= limit)
    }

    pub(super) fn armed_count(&self) -> usize {
        // ORDERING: a statistic.
        self.bits.armed.load(Relaxed).count_ones() as usize
    }

    pub(super) fn used_count(&self) -> usize {
        // ORDERING: an estimate is enough.
        self.bits.used.load(Relaxed).count_ones() as usize
    }

    #[inline]
    fn armed_keys(&self) -> impl Iterator<Item = (u8, u64)> {
        // ORDERING: the sweeper's step 4. It acquires the keys of the slots that it shows.
        let mut armed = self.bits.armed.load(SeqCst);
        iter::from_fn(move || pop(&mut armed))
            .map(|slot| (slot, self.keys[index(slot)].load(Relaxed)))
    }
}

/// The wakers of evicted slots, all of which must be taken. Dropping this frees the slots.
pub(super) struct Evicted<'a> {
    page: &'a Page,
    slots: u64,
    left: u64,
}

impl Iterator for Evicted<'_> {
    type Item = Waker;

    #[inline]
    fn next(&mut self) -> Option<Waker> {
        let tenant = &self.page.tenants[index(pop(&mut self.left)?)];
        // SAFETY: the slot is evicted, by us.
        tenant.waker.with_mut(|cell| unsafe { (*cell).take() })
    }
}

impl Drop for Evicted<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.slots != 0 {
            // ORDERING: hands the slots to the next `claim`.
            self.page.bits.used.fetch_and(!self.slots, Release);
        }
    }
}

/// The remainder changes nothing, and saves a bounds check.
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
