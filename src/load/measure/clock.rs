//! The time of a run, and its end, which can be brought forward.
//!
//! ORDERING: the end is Relaxed, as it guards no data. A client that reads a stale one starts one
//! more commit, which is counted like any other.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

// A run is timed in real time, as the pacer's thread sleeps, even if its runtime's clock is paused.
// Only this module's tests, which pace it on the runtime, follow that clock.
#[cfg(not(test))]
pub(super) use std::time::Instant;
#[cfg(test)]
pub(super) use tokio::time::Instant;

/// The grace period: how long after the end overdue commits may still start, and how long after an
/// early end they may still finish.
pub(crate) const GRACE: u64 = 1_000_000_000;

/// The start and end of a run. Every commit reads them, so it has a cache line to itself.
#[repr(align(128))]
pub(crate) struct Clock {
    pub(crate) start: Instant,
    end: AtomicU64,
}

impl Clock {
    pub(crate) fn start(duration: Duration) -> Clock {
        Clock { start: Instant::now(), end: AtomicU64::new(nanos(duration)) }
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        nanos(self.start.elapsed())
    }

    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.end.load(Relaxed)
    }

    /// Ends the run, unless it has ended already, and returns its end.
    pub(crate) fn end_now(&self) -> u64 {
        let now = self.now();
        self.end.fetch_min(now, Relaxed).min(now)
    }
}

/// Converts a time to nanoseconds. A load may last one year, and a `u64` holds five hundred.
pub(crate) fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
