//! The wakers of *demand waiters*: the tasks that await `Publisher::demand`.
//!
//! A [wait list](super::list) gives each waker to one thread, which may stall before it runs it.
//! That would leave a publisher asleep, and with it every later wait. So here a waker stays in its
//! slot until its own future removes it. Waiters wake it by reference, and mark it as woken only
//! afterwards. Until one waiter has marked it, every waiter that parks wakes it too. A registration
//! is woken at most once by each thread.
//!
//! | slot    | its state                  | who may touch its waker |
//! |---------|----------------------------|-------------------------|
//! | free    | 0                          | nobody |
//! | claimed | `TAKEN`, one holder        | the demand waiter, to write it |
//! | asleep  | `TAKEN`, `ASLEEP`, holders | the holders, to read it; a waiter may become one |
//! | woken   | `TAKEN`, holders           | the holders, to read it |
//! | left    | `TAKEN`                    | the last holder, to take it out |
//!
//! # Why no wake-up is lost
//!
//! ```text
//! demand waiter                            waiter
//! 1. count itself in `asleep`              1. park, or close the watermark
//! 2. set `ASLEEP` in its slot              2. read `asleep`
//! 3. look for waiters and for a close      3. read the state of each slot, and wake
//! ```
//!
//! ORDERING: these steps are `SeqCst`, so they fall in one order. If the demand waiter's last step
//! misses the waiter, the waiter finds the slot asleep, or else finds that another has finished
//! waking it. A demand waiter that is woken and finds no demand takes all three steps again.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::task::Waker;
use std::{iter, ptr};

use super::Wakeups;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicUsize, OnceBox, UnsafeCell, thread_local};

const TAKEN: usize = 1;
const ASLEEP: usize = 2;
/// The rest of a slot's state counts its holders, each a [`SlotRef`], in this unit.
const HOLDER: usize = 4;

/// Loom models start with one slot, so that a second registration has to add a block.
const FIRST_BLOCK: usize = if cfg!(all(test, commitwait_loom)) { 1 } else { 4 };

pub(super) struct DemandWaiters {
    /// An upper bound on the number of slots that are asleep.
    asleep: AtomicUsize,
    first: OnceBox<Block>,
}

/// A block of slots. Each block is twice as long as the one before it, and stays until the
/// watermark is dropped.
struct Block {
    slots: Box<[Slot]>,
    next: OnceBox<Block>,
}

#[derive(Default)]
struct Slot {
    state: AtomicUsize,
    waker: UnsafeCell<Option<Waker>>,
}

// SAFETY: wakers are `Send` and `Sync`, and the state keeps readers and writers apart; see the
// table.
unsafe impl Sync for Slot {}

/// A panic cannot leave a slot half changed, since no waker's code runs while one is written.
impl std::panic::RefUnwindSafe for Slot {}

impl Default for DemandWaiters {
    fn default() -> DemandWaiters {
        DemandWaiters { asleep: AtomicUsize::new(0), first: OnceBox::new() }
    }
}

impl DemandWaiters {
    /// Registers `waker` until the result is dropped. The caller must check for demand after this
    /// call.
    pub(super) fn register(&self, waker: &Waker) -> SlotRef<'_> {
        // The clone comes first, so that no slot stays claimed if it panics.
        let waker = waker.clone();
        let slot = self.claim();
        // SAFETY: we have claimed the slot. Its last holder took the previous waker out.
        slot.waker.with_mut(|cell| unsafe { cell.write(Some(waker)) });
        // ORDERING: the demand waiter's step 1. It also publishes the slot's block.
        self.asleep.fetch_add(1, SeqCst);
        // ORDERING: the demand waiter's step 2. It also publishes the waker.
        slot.state.fetch_or(ASLEEP, SeqCst);
        SlotRef { demand_waiters: self, slot }
    }

    fn claim(&self) -> &Slot {
        let (mut link, mut len) = (&self.first, FIRST_BLOCK);
        loop {
            let block = link.get_or_init(|| Block::new(len));
            if let Some(slot) = block.slots.iter().find(|slot| slot.claim()) {
                return slot;
            }
            (link, len) = (&block.next, 2 * len);
        }
    }

    /// Returns whether [`DemandWaiters::wake`] may have anything to do.
    #[inline]
    pub(super) fn any_asleep(&self) -> bool {
        // ORDERING: the waiter's step 2. It also acquires the blocks of the slots that it counts.
        self.asleep.load(SeqCst) > 0
    }

    /// Wakes each demand waiter that no thread has finished waking. Call
    /// [`DemandWaiters::any_asleep`] first.
    pub(super) fn wake(&self, wakeups: &mut Wakeups) {
        let blocks = iter::successors(self.first.get(), |block| block.next.get());
        for slot in blocks.flat_map(|block| &block.slots) {
            if !Waking::includes(slot) && slot.hold_if_asleep() {
                let slot_ref = SlotRef { demand_waiters: self, slot };
                wakeups.run(move || slot_ref.wake());
            }
        }
    }
}

impl Block {
    #[cold]
    fn new(len: usize) -> Box<Block> {
        let slots = iter::repeat_with(Slot::default).take(len).collect();
        Box::new(Block { slots, next: OnceBox::new() })
    }
}

impl Slot {
    fn claim(&self) -> bool {
        // ORDERING: the load is only a guess. The exchange acquires the slot from its last holder.
        self.state.load(Relaxed) == 0
            && self.state.compare_exchange(0, TAKEN | HOLDER, Acquire, Relaxed).is_ok()
    }

    fn hold_if_asleep(&self) -> bool {
        loop {
            // ORDERING: the waiter's step 3.
            let state = self.state.load(SeqCst);
            if state & ASLEEP == 0 {
                return false;
            }
            // ORDERING: this acquires the waker, which may be a later one than the load saw.
            if self.state.compare_exchange(state, state + HOLDER, Acquire, Relaxed).is_ok() {
                return true;
            }
        }
    }
}

/// A counted reference to a slot, which keeps its waker in place. The demand waiter has one, and so
/// has each waiter while it wakes it. Once any of them is dropped, the slot needs no further
/// wake-up.
pub(super) struct SlotRef<'a> {
    demand_waiters: &'a DemandWaiters,
    slot: &'a Slot,
}

impl SlotRef<'_> {
    fn wake(self) {
        // SAFETY: nobody writes the waker while the slot has a holder.
        let wake =
            |cell: *const Option<Waker>| unsafe { &*cell }.iter().for_each(Waker::wake_by_ref);
        Waking::during(self.slot, || self.slot.waker.with(wake));
    }
}

impl Drop for SlotRef<'_> {
    fn drop(&mut self) {
        let SlotRef { demand_waiters, slot } = *self;
        // ORDERING: a waiter that misses these two writes only wakes the demand waiter once more.
        if slot.state.fetch_and(!ASLEEP, Relaxed) & ASLEEP != 0 {
            demand_waiters.asleep.fetch_sub(1, Relaxed);
        }
        // ORDERING: each holder releases its reads of the waker, and the last acquires them all.
        if slot.state.fetch_sub(HOLDER, AcqRel) == TAKEN | HOLDER {
            // SAFETY: we were the last holder, and a slot that is not asleep gains no other.
            let waker = slot.waker.with_mut(|cell| unsafe { (*cell).take() });
            // ORDERING: this hands the slot to the next claim.
            slot.state.store(0, Release);
            drop(waker);
        }
    }
}

/// A wake-up that this thread is in the middle of. A waker may itself start a wait, which would
/// find the slot still asleep and recurse without end if it did not skip it.
struct Waking {
    slot: *const Slot,
    outer: *const Waking,
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no such form")]
    static INNERMOST: Cell<*const Waking> = Cell::new(ptr::null());
}

impl Waking {
    fn during(slot: &Slot, wake: impl FnOnce()) {
        let waking = Waking { slot, outer: INNERMOST.with(Cell::get) };
        INNERMOST.with(|innermost| innermost.set(&raw const waking));
        wake();
    }

    fn includes(slot: &Slot) -> bool {
        // SAFETY: each link is a local of a call to `during` that is still running on this thread,
        // since a link removes itself when it is dropped.
        let follow = |link: *const Waking| unsafe { link.as_ref() };
        iter::successors(follow(INNERMOST.with(Cell::get)), |waking| follow(waking.outer))
            .any(|waking| ptr::eq(waking.slot, slot))
    }
}

impl Drop for Waking {
    fn drop(&mut self) {
        INNERMOST.with(|innermost| innermost.set(self.outer));
    }
}
