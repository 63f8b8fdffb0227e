//! Spreads threads over the shards of a sharded value.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const SHARDS: usize = 16;

/// Returns this thread's shard, which is below [`SHARDS`]. Threads may share a shard, so it gives
/// no exclusive access.
#[inline]
pub(crate) fn shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        // ORDERING: the number only spreads threads out, so any value is correct.
        static THREAD: usize = THREADS.fetch_add(1, Relaxed);
    }
    THREAD.with(|thread| thread % SHARDS)
}
