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
//!
//! Each waker is in a cell that can only be tried, and nobody waits for it or runs a waker's code
//! in it. An owner that finds it busy moves to another slot. A sweep that finds it busy moves on:
//! either the holder is taking the waker out, or it is the owner, who will then call `arm` and
//! learn that it was disarmed.

use std::array;
use std::iter;
use std::mem;
use std::task::Waker;

use super::Wakeups;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, Padded, TryLock};

/// Models use tiny pages, to reach every level of the tree with a handful of waiters.
pub(super) const SLOTS: usize = if cfg!(all(test, commitwait_loom)) { 2 } else { 64 };
const ALL: u64 = u64::MAX >> (64 - SLOTS);

#[repr(C)]
pub(super) struct Page {
    bits: Padded<Bitmaps>,
    keys: [AtomicU64; SLOTS],
    wakers: [TryLock<Option<Waker>>; SLOTS],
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
            wakers: array::from_fn(|_| TryLock::new(None)),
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

    /// Puts `waker` in the slot's cell, in exchange for what was there, unless the cell is busy.
    #[inline]
    pub(super) fn exchange(&self, slot: u8, waker: &mut Option<Waker>) -> bool {
        self.wakers[index(slot)].try_lock().map(|mut cell| mem::swap(&mut *cell, waker)).is_some()
    }

    #[inline]
    fn take(&self, slot: u8) -> Option<Waker> {
        self.wakers[index(slot)].try_lock()?.take()
    }

    /// Returns whether the slot was armed already.
    #[inline]
    pub(super) fn arm(&self, slot: u8) -> bool {
        // ORDERING: the waiter's step 1. It releases the key and the cell.
        self.bits.armed.fetch_or(1 << slot, SeqCst) & 1 << slot != 0
    }

    /// Returns the waker if it was not woken. Dropping that may run any code.
    #[inline]
    pub(super) fn free(&self, slot: u8) -> Option<Waker> {
        let mut waker = None;
        // ORDERING: only the owner arms, so a clear bit is certain. Clearing publishes nothing.
        if self.bits.armed.load(Relaxed) & 1 << slot != 0 {
            self.bits.armed.fetch_and(!(1 << slot), Relaxed);
            waker = self.take(slot);
        }
        // ORDERING: hands the slot to the next `claim`.
        self.bits.used.fetch_and(!(1 << slot), Release);
        waker
    }

    /// Hands the slots with keys below `limit` to `sweep`. Returns the least key left, or
    /// `u64::MAX`.
    #[inline]
    pub(super) fn sweep<'a>(&'a self, sweep: &mut Sweep<'a>) -> u64 {
        let limit = sweep.limit;
        let mut due = 0;
        let mut least = u64::MAX;
        for (slot, key) in self.armed_keys() {
            if key < limit {
                due |= 1 << slot;
            } else {
                least = least.min(key);
            }
        }
        if due != 0 {
            sweep.finish();
            // ORDERING: acquires the cells from the owners' latest `arm`.
            sweep.disarmed = Some((self, self.bits.armed.fetch_and(!due, Acquire) & due));
        }
        least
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

/// One pass over a list.
///
/// It wakes a page's slots only when it comes to the next page with any due, or ends. Wakers are
/// slow, and this way few of them run while a bound holds a token.
pub(super) struct Sweep<'a> {
    pub(super) limit: u64,
    disarmed: Option<(&'a Page, u64)>,
    wakeups: &'a mut Wakeups,
}

impl<'a> Sweep<'a> {
    #[inline]
    pub(super) fn below(limit: u64, wakeups: &'a mut Wakeups) -> Sweep<'a> {
        Sweep { limit, disarmed: None, wakeups }
    }

    /// Wakes the slots that have been disarmed.
    #[inline]
    pub(super) fn finish(&mut self) {
        if let Some((page, slots)) = self.disarmed.take() {
            ones(slots).filter_map(|slot| page.take(slot)).for_each(|w| self.wakeups.wake(w));
        }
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
