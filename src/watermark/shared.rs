//! The state behind a watermark: its position, whether it is closed, and who waits on it.
//!
//! ORDERING: `position` and `closed` are what waiters recheck after parking in a [wait
//! list](super::list), so every access to them is `SeqCst`. That also makes a wait acquire what its
//! publisher did before the advance.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::demand::DemandWaiters;
use super::error::{CloseReason, WaitError};
use super::group::PositionCell;
use super::list::{Registration, WaitList, Wakeups};
use crate::Lsn;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, OnceBox};

pub(crate) struct Shared {
    /// The highest position published, even after the close; `read` gives the one that counts.
    position: PositionCell,
    closed: AtomicBool,
    /// The waits for a position. A wait for an LSN has the key one below it, which leaves
    /// `u64::MAX` free to mean "none".
    waiters: WaitList,
    /// A publisher writes here whenever it goes to sleep, so this has a cache line of its own.
    /// Watermarks that one publisher serves may share it.
    pub(super) await_demand: Arc<CachePadded<DemandWaiters>>,
    /// The waits for the close, all of which have the key 0.
    pub(super) await_close: WaitList,
    /// Why the watermark is closed. The first thread to close it sets this before `closed`.
    reason: OnceBox<CloseReason>,
    /// The final position. The first thread that needs it sets it, after `closed`, unless a
    /// revocation has set it before.
    last_position: OnceBox<Lsn>,
}

impl Shared {
    pub(super) fn new(
        position: PositionCell,
        await_demand: Arc<CachePadded<DemandWaiters>>,
    ) -> Shared {
        Shared {
            position,
            closed: AtomicBool::new(false),
            waiters: WaitList::new(),
            await_demand,
            await_close: WaitList::new(),
            reason: OnceBox::new(),
            last_position: OnceBox::new(),
        }
    }

    /// Returns the position and, if the watermark is closed, the reason.
    #[inline]
    pub(crate) fn read(&self) -> (Lsn, Option<&CloseReason>) {
        // The position is read before `closed`, so a position that is returned while the watermark
        // is open is never above the final one.
        let position = Lsn::new(self.position.load(SeqCst));
        if self.is_closed() { self.read_closed() } else { (position, None) } // RECHECK
    }

    #[cold]
    fn read_closed(&self) -> (Lsn, Option<&CloseReason>) {
        let last = self.last_position.get_or_init(|| Box::new(self.position.load(SeqCst).into()));
        (*last, self.reason.get())
    }

    #[inline]
    pub(crate) fn get(&self) -> Lsn {
        self.read().0
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiters.len()
    }

    /// Returns the lowest target above the position, unless the watermark is closed.
    pub(crate) fn lowest_awaited(&self) -> Option<Lsn> {
        let (position, None) = self.read() else { return None };
        self.waiters.least_from(position.get()).map(|key| Lsn::new(key + 1))
    }

    /// Returns how many waits are for `lsn` or less.
    #[cfg(feature = "replication")]
    pub(crate) fn waiting_up_to(&self, lsn: Lsn) -> usize {
        self.waiters.count_below(lsn.get())
    }

    /// Raises the position to `lsn`, wakes the waits that it covers, and returns the previous
    /// position.
    #[inline]
    pub(crate) fn advance(&self, lsn: Lsn, wakeups: &mut Wakeups) -> Lsn {
        let (mut previous, None) = self.read() else {
            return self.get();
        };
        if lsn > previous {
            previous = Lsn::new(self.position.fetch_max(lsn.get(), SeqCst));
        }
        // A repeated position sweeps too, in case the thread that published it first has stalled.
        if lsn >= previous {
            self.wake_up_to(lsn, wakeups);
        }
        // If a close got in between, `previous` may be a late advance that never counted.
        if self.is_closed() { previous.min(self.get()) } else { previous }
    }

    /// Wakes the waits for `lsn` or less, which the position has reached.
    #[inline(always)]
    pub(super) fn wake_up_to(&self, lsn: Lsn, wakeups: &mut Wakeups) {
        self.waiters.wake_below(lsn.get(), wakeups);
    }

    /// Marks the watermark as closed, without running any waker. [`Shared::wake_all`] must follow.
    pub(crate) fn mark_closed(&self, reason: &CloseReason) {
        self.reason.get_or_init(|| Box::new(reason.clone()));
        self.closed.store(true, SeqCst);
        // Fix the position now, so that no advance that starts after this call can count.
        self.read_closed();
    }

    /// Like [`Shared::mark_closed`], but the final position is zero, so the watermark no longer
    /// covers anything. A position may fall only here, where every wait has an outcome and none parks.
    #[cfg(feature = "wal")]
    pub(crate) fn mark_revoked(&self, reason: &CloseReason) {
        self.last_position.get_or_init(|| Box::new(Lsn::ZERO));
        self.mark_closed(reason);
    }

    /// Wakes every kind of waiter, so that each checks its condition again.
    pub(crate) fn wake_all(&self, wakeups: &mut Wakeups) {
        self.waiters.wake_below(u64::MAX, wakeups);
        if self.await_demand.any_asleep() {
            self.await_demand.wake(wakeups);
        }
        self.await_close.wake_below(u64::MAX, wakeups);
    }

    pub(crate) fn close(&self, reason: &CloseReason) {
        self.mark_closed(reason);
        self.wake_all(&mut Wakeups::default());
    }

    /// Returns the result of a wait for `target`, or `None` if it must go on waiting.
    pub(crate) fn outcome(&self, target: Lsn) -> Option<Result<Lsn, WaitError>> {
        match self.read() {
            (position, _) if position >= target => Some(Ok(position)),
            (position, reason) => Some(Err(reason?.error(target, position))),
        }
    }

    /// Returns the result of a wait for `target` whose timeout has expired.
    pub(crate) fn outcome_at_timeout(&self, target: Lsn) -> Result<Lsn, WaitError> {
        let reached = self.get();
        self.outcome(target).unwrap_or_else(|| Err(WaitError::timed_out(target, reached)))
    }

    /// Ends a wait that has parked and is now covered, and returns the position. This is the usual
    /// poll after a wake-up, and it leaves every other to [`Shared::park`].
    #[inline]
    pub(crate) fn finish_if_woken(
        &self,
        registration: &mut Registration,
        target: Lsn,
    ) -> Option<Lsn> {
        if !registration.is_parked() {
            return None;
        }
        // The position is read before `closed`, as in `read`.
        let position = Lsn::new(self.position.load(SeqCst));
        if position < target || self.is_closed() {
            return None;
        }
        registration.leave_to_sweep();
        Some(position)
    }

    /// Registers `waker` until `target` is covered or [`Shared::wake_all`] runs, and returns true.
    /// Returns false, with nothing registered, if the wait has an [outcome](Shared::outcome) or
    /// `is_excused`. That must read with `SeqCst` a change which [`Shared::wake_all`] follows.
    #[inline(always)]
    pub(crate) fn park(
        &self,
        registration: &mut Registration,
        target: Lsn,
        waker: &Waker,
        is_excused: impl Fn() -> bool,
    ) -> bool {
        let is_over =
            || self.position.load(SeqCst) >= target.get() || self.is_closed() || is_excused();
        if is_over() {
            // If this wait has parked, its recheck missed this change, so the sweep that follows
            // the change is sure to find its slot and free it.
            registration.leave_to_sweep();
            return false;
        }
        // The target is not covered, so it is above zero.
        let is_parked = self.waiters.park_unless(registration, target.get() - 1, waker, is_over);
        if is_parked && self.await_demand.any_asleep() {
            self.wake_demand();
        }
        is_parked
    }

    /// Returns the result of a wait for `target`, or else parks it.
    #[inline(never)]
    pub(super) fn finish_or_park(
        &self,
        registration: &mut Registration,
        target: Lsn,
        waker: &Waker,
    ) -> Option<Result<Lsn, WaitError>> {
        if self.park(registration, target, waker, || false) { None } else { self.outcome(target) }
    }

    #[inline(never)]
    fn wake_demand(&self) {
        self.await_demand.wake(&mut Wakeups::default());
    }

    #[inline]
    pub(crate) fn stop_waiting(&self, registration: &mut Registration) {
        self.waiters.leave(registration);
    }

    /// Returns the result of a wait for demand, or `None` if it must go on waiting.
    pub(crate) fn demand(&self) -> Option<Result<(), WaitError>> {
        match self.read() {
            (position, None) => self.waiters.any_from(position.get()).then_some(Ok(())),
            (position, Some(reason)) => {
                Some(Err(reason.error(position.checked_add(1).unwrap_or(Lsn::MAX), position)))
            }
        }
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (position, reason) = self.read();
        f.debug_struct("Watermark")
            .field("position", &position)
            .field("waiting", &self.waiting())
            .field("lowest_target", &self.waiters.least_from(0).map(|key| Lsn::new(key + 1)))
            .field("closed", &reason)
            .finish()
    }
}
