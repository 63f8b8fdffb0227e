//! Spreads threads over the cells of a sharded value.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const LANES: usize = 16;

/// This thread's lane, below [`LANES`]. Threads may share one, so it is only ever a hint.
#[inline]
pub(crate) fn lane() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        // ORDERING: any number will do.
        static THREAD: usize = THREADS.fetch_add(1, Relaxed);
    }
    THREAD.with(|thread| thread % LANES)
}
