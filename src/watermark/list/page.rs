//! A page of the wait list: 64 slots, each of which holds one waker and its key.
//!
//! | slot    | generation | `armed` bit | who may touch its waker |
//! |---------|------------|-------------|-------------------------|
//! | free    | even       | 0           | nobody |
//! | claimed | odd        | 0           | the waiter that has the page's turn, until it arms it |
//! | armed   | odd        | 1           | nobody |
//! | evicted | odd        | 0           | whoever cleared the bit, until it raises the generation |
//!
//! Each step hands the waker on with release and acquire. A sweep evicts a page's worth at once,
//! and frees each slot with a plain store.
//!
//! An armed slot can be reused by another waiter between the time that a thread looks at it and the
//! time that it evicts it. A thread that evicts another waiter's slot therefore always wakes it,
//! and a waiter that is woken early parks again.
//!
//! # Order
//!
//! One waiter at a time has the page's *turn*, in which it claims a slot and arms it. Nobody waits
//! for the turn: another waiter goes to another page, and sweeps and cancels do not need it.
//!
//! The slots are offered in *passes*, from the lowest to the highest, and a thread's keys mostly
//! rise too. A slot is *in order* if it was claimed in the latest pass, with a key no lower than
//! any before it in that pass. A sweep that finds such a slot not due can skip all the higher ones
//! that are in order. So it reads one key more than it wakes, and those that are out of order.

#![allow(unsafe_code)]

use std::array;
use std::task::Waker;

use super::Wakeups;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, UnsafeCell};

/// Loom models use tiny pages, to reach every level of the tree with a handful of waiters.
pub(super) const SLOTS: usize = if cfg!(all(test, commitwait_loom)) { 2 } else { 64 };
const ALL: u64 = u64::MAX >> (64 - SLOTS);
/// The value of [`Page::turn`] while a waiter has it. Slot 0 is never offered alone.
const TAKEN: u64 = 1;

/// The lowest slots are used first. Their keys come just before the bitmaps and their entries just
/// after them, so a lone waiter writes to one cache line.
#[repr(C, align(64))]
pub(super) struct Page {
    /// This moves the last key onto the bitmaps' line.
    _offset: u64,
    /// The keys, from that of the highest slot to that of slot 0.
    keys: [AtomicU64; SLOTS],
    armed: AtomicU64,
    /// The slots that the next waiter is offered, or [`TAKEN`].
    turn: AtomicU64,
    /// The slots that are in order. It is written only in a turn, as `highest` and the keys are.
    in_order: AtomicU64,
    /// The highest key of the latest pass.
    highest: AtomicU64,
    entries: [Entry; SLOTS],
}

#[derive(Default)]
struct Entry {
    /// A counter that rises at each claim and each release, so that a waiter can tell whether the
    /// slot is still its own.
    generation: AtomicU64,
    waker: UnsafeCell<Option<Waker>>,
}

// SAFETY: wakers are `Send`, and the turn, the generations and `armed` give each to one thread at a
// time; see the table.
unsafe impl Sync for Page {}

/// A panic cannot leave a slot half changed, since no waker's code runs in mid-step.
impl std::panic::RefUnwindSafe for Page {}

impl Page {
    pub(super) fn new() -> Page {
        Page {
            _offset: 0,
            entries: array::from_fn(|_| Entry::default()),
            armed: AtomicU64::new(0),
            turn: AtomicU64::new(ALL),
            in_order: AtomicU64::new(0),
            highest: AtomicU64::new(0),
            keys: array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    #[cold]
    pub(super) fn boxed() -> Box<Page> {
        Box::new(Page::new())
    }

    /// Puts `waker` in the next free slot upwards, for sweeps to find, and returns the slot and its
    /// generation. It gives the waker back if the turn is taken, and once at the end of each pass,
    /// so that the waiter moves on to an emptier page.
    #[inline(always)]
    pub(super) fn try_park(&self, key: u64, waker: Waker) -> Result<(u8, u64), Waker> {
        // ORDERING: taking the turn acquires all that the last waiter did before it released it.
        let offered = self.turn.swap(TAKEN, Acquire);
        if offered == TAKEN {
            return Err(waker);
        }
        // ORDERING: slots are armed only in a turn, so this shows at least those that are.
        let armed = self.armed.load(Relaxed);
        // An empty page starts a new pass, which keeps a lone waiter on one cache line.
        let offered = if armed == 0 { ALL } else { offered };
        let Some((slot, generation)) = self.claim(offered & !armed) else {
            self.turn.store(ALL, Release);
            return Err(waker);
        };

        // ORDERING: arming publishes all of these, and the key publishes `in_order`; see `due`.
        let starts_pass = offered == ALL;
        if starts_pass || key >= self.highest.load(Relaxed) {
            let earlier = if starts_pass { 0 } else { self.in_order.load(Relaxed) };
            self.in_order.store(earlier | 1 << slot, Relaxed);
            self.highest.store(key, Relaxed);
        }
        self.key(slot).store(key, Release);
        // SAFETY: the slot was free, so its previous waker has been taken out. Only the waiter that
        // has the turn touches a free slot, and this thread has it until the store below.
        self.entry(slot).waker.with_mut(|cell| unsafe { cell.write(Some(waker)) });
        // ORDERING: this is the waiter's step 1; see `list/mod.rs`.
        self.armed.fetch_or(1 << slot, SeqCst);
        self.turn.store(ALL & (!1 << slot), Release);
        Ok((slot, generation))
    }

    /// Claims the lowest of `slots` that is free, and returns it with its new generation. The
    /// caller has the turn, so nobody else claims a slot meanwhile.
    #[inline(always)]
    fn claim(&self, mut slots: u64) -> Option<(u8, u64)> {
        while let Some(slot) = pop(&mut slots) {
            // ORDERING: the load acquires the slot from whoever freed it. Arming publishes the
            // store.
            let generation = self.entry(slot).generation.load(Acquire);
            if generation.is_multiple_of(2) {
                self.entry(slot).generation.store(generation + 1, Relaxed);
                return Some((slot, generation + 1));
            }
        }
        None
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
        // ORDERING: this is the sweeper's step 4 (see `list/mod.rs`). It acquires the keys of the
        // slots that it shows, and whether they are in order.
        let mut unread = self.armed.load(SeqCst);
        let (mut due, mut least) = (0, u64::MAX);
        let mut is_due = |slot: u8| {
            // ORDERING: the slot may have changed hands. This then acquires the `in_order` that
            // goes with its new key, which is why that is read after the key.
            let key = self.key(slot).load(Acquire);
            if key < limit {
                due |= 1 << slot;
            } else {
                least = least.min(key);
            }
            key < limit
        };
        while let Some(slot) = pop(&mut unread) {
            if !is_due(slot) {
                let in_order = self.in_order.load(Relaxed); // RECHECK
                if in_order & 1 << slot != 0 {
                    unread &= !in_order;
                    break;
                }
            }
        }
        // The slots that are left are out of order, so each of them may be due.
        while let Some(slot) = pop(&mut unread) {
            is_due(slot);
        }
        (due, least)
    }

    /// Returns whether every armed slot is in order.
    #[inline]
    pub(super) fn is_in_order(&self) -> bool {
        // ORDERING: the answer only chooses between two ways to sweep.
        self.armed.load(Relaxed) & !self.in_order.load(Relaxed) == 0
    }

    /// Disarms those of `slots` that are armed, and takes ownership of their wakers.
    #[inline]
    pub(super) fn evict(&self, slots: u64) -> Evicted<'_> {
        // ORDERING: this acquires the slots from the waiters that armed them.
        let slots = if slots == 0 { 0 } else { self.armed.fetch_and(!slots, Acquire) & slots };
        Evicted { page: self, slots }
    }

    pub(super) fn armed_count(&self) -> usize {
        // ORDERING: the count is only a statistic.
        self.armed.load(Relaxed).count_ones() as usize
    }

    #[inline]
    fn entry(&self, slot: u8) -> &Entry {
        &self.entries[index(slot)]
    }

    #[inline]
    fn key(&self, slot: u8) -> &AtomicU64 {
        &self.keys[SLOTS - 1 - index(slot)]
    }
}

/// The wakers of evicted slots, all of which must be taken. Taking one frees its slot.
#[must_use]
pub(super) struct Evicted<'a> {
    page: &'a Page,
    slots: u64,
}

impl Evicted<'_> {
    #[inline]
    pub(super) fn wake(self, wakeups: &mut Wakeups) {
        self.for_each(|waker| wakeups.wake(waker));
    }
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
