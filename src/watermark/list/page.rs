//! A page of slots.
//!
//! | slot  | `used` | `armed` | who moves it on |
//! |-------|--------|---------|-----------------|
//! | free  | 0      | 0       | a waiter claims it, and owns it until it frees it |
//! | held  | 1      | 0       | the owner arms it or frees it |
//! | armed | 1      | 1       | a sweep disarms it and then wakes it, or the owner frees it |
//!
//! Sweeps own nothing, so a slot can change hands between a sweep's reading its key and disarming
//! it. The new owner is then woken early, finds itself disarmed, and arms again.

use std::array;
use std::iter;
use std::task::Waker;

use super::Wakeups;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, AtomicWaker, Padded};

/// Models use tiny pages, to reach every level of the tree with a handful of waiters.
pub(crate) const SLOTS: usize = if cfg!(all(test, commitwait_loom)) { 2 } else { 64 };
const ALL: u64 = u64::MAX >> (64 - SLOTS);

#[repr(C)]
pub(super) struct Page {
    bits: Padded<Bitmaps>,
    keys: [AtomicU64; SLOTS],
    wakers: [AtomicWaker; SLOTS],
}

#[derive(Default)]
struct Bitmaps {
    used: AtomicU64,
    armed: AtomicU64,
}

impl Page {
    pub(super) fn new() -> Page {
        Page {
            bits: Padded::default(),
            keys: array::from_fn(|_| AtomicU64::new(0)),
            wakers: array::from_fn(|_| AtomicWaker::new()),
        }
    }

    /// Takes the lowest free slot.
    #[inline]
    pub(super) fn claim(&self) -> Option<u8> {
        // ORDERING: only a guess for the exchange, which acquires what `free` released.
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

    #[inline]
    pub(super) fn set_key(&self, slot: u8, key: u64) {
        // ORDERING: `arm` publishes it.
        self.keys[index(slot)].store(key, Relaxed);
    }

    #[inline]
    pub(super) fn register(&self, slot: u8, waker: &Waker) {
        self.wakers[index(slot)].register(waker);
    }

    #[inline]
    pub(super) fn arm(&self, slot: u8) {
        // ORDERING: the waiter's step 1. It releases the key and the waker.
        self.bits.armed.fetch_or(1 << slot, SeqCst);
    }

    /// For the owner. After `register`, true means that whoever disarms the slot finds that waker.
    #[inline]
    pub(super) fn is_armed(&self, slot: u8) -> bool {
        // ORDERING: a sweep disarms before it takes the waker. If it took before `register`, the
        // cell has ordered its disarming before this load.
        self.bits.armed.load(Relaxed) & 1 << slot != 0
    }

    #[inline]
    pub(super) fn free(&self, slot: u8) {
        let mut waker = None;
        if self.is_armed(slot) {
            // ORDERING: publishes nothing; the next owner is ordered after it by `used`.
            self.bits.armed.fetch_and(!(1 << slot), Relaxed);
            waker = self.wakers[index(slot)].take();
        }
        // ORDERING: hands the slot to the next `claim`.
        self.bits.used.fetch_and(!(1 << slot), Release);
        // Last, because it may run any code.
        drop(waker);
    }

    /// Wakes the slots with keys below `limit`. Returns the least key left, or `u64::MAX`.
    #[inline]
    pub(super) fn wake_below(&self, limit: u64, wakeups: &mut Wakeups) -> u64 {
        let mut due = 0;
        let mut least = u64::MAX;
        for (slot, key) in self.armed_keys() {
            due |= u64::from(key < limit) << slot;
            least = least.min(if key < limit { u64::MAX } else { key });
        }
        if due != 0 {
            self.wake(due, wakeups);
        }
        least
    }

    fn wake(&self, slots: u64, wakeups: &mut Wakeups) {
        // ORDERING: acquires the wakers of owners that armed after the keys were read.
        let disarmed = self.bits.armed.fetch_and(!slots, Acquire) & slots;
        for slot in ones(disarmed) {
            if let Some(waker) = self.wakers[index(slot)].take() {
                wakeups.wake(waker);
            }
        }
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
        let armed = self.bits.armed.load(SeqCst);
        ones(armed).map(|slot| (slot, self.keys[index(slot)].load(Relaxed)))
    }
}

/// The remainder changes nothing, and saves a bounds check.
#[inline]
fn index(slot: u8) -> usize {
    usize::from(slot) % SLOTS
}

/// The positions of the set bits, lowest first.
#[inline]
fn ones(mut bits: u64) -> impl Iterator<Item = u8> {
    iter::from_fn(move || {
        (bits != 0).then(|| {
            let lowest = bits.trailing_zeros() as u8;
            bits &= bits - 1;
            lowest
        })
    })
}
