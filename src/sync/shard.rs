//! Spreads threads over the cells of a sharded value.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const SHARDS: usize = 16;

/// This thread's shard, below [`SHARDS`]. Threads may share one, so it is only ever a hint.
#[inline]
pub(crate) fn shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        // ORDERING: any number will do.
        static THREAD: usize = THREADS.fetch_add(1, Relaxed);
    }
    THREAD.with(|thread| thread % SHARDS)
}
