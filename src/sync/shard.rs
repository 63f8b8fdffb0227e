//! Spreads threads over the shards of a sharded value.
//!
//! A thread leases a shard when it first needs one, and gives it back when it ends. Nobody else has
//! that shard meanwhile, so the thread can update it with plain stores. Threads that find every
//! lease taken share the shards that are left.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;

use super::AtomicU64;
use super::Ordering::{Acquire, Relaxed, Release};

pub(crate) const SHARDS: usize = 32;
/// The shards below this one are leased, and the rest are shared.
const LEASED: usize = 24;
const NO_SHARD: usize = usize::MAX;

thread_local! {
    static SHARD: Cell<usize> = const { Cell::new(NO_SHARD) };
    /// This is apart from `SHARD`, because a thread-local with a destructor is slower to read.
    static LEASE: Lease = const { Lease };
}

static LEASES: LazyLock<Leases> = LazyLock::new(Leases::default);

/// Returns this thread's shard, which is below [`SHARDS`].
#[inline]
pub(crate) fn shard() -> usize {
    match SHARD.get() {
        shard @ ..SHARDS => shard,
        _ => choose_shard() % SHARDS,
    }
}

/// Returns this thread's shard if it has chosen one, and no other thread can have it.
#[inline]
pub(crate) fn exclusive_shard() -> Option<usize> {
    Some(SHARD.get()).filter(|&shard| shard < LEASED)
}

#[cold]
fn choose_shard() -> usize {
    // Loom's atomics cannot be statics, so its one model of leases makes its own. A thread that is
    // ending could not give a lease back.
    let can_lease = !cfg!(all(test, commitwait_loom)) && LEASE.try_with(|_| ()).is_ok();
    let leased = if can_lease { LEASES.take() } else { None };
    SHARD.set(leased.unwrap_or_else(shared_shard));
    SHARD.get()
}

fn shared_shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    // ORDERING: the number only spreads threads out, so any value is correct.
    LEASED + THREADS.fetch_add(1, Relaxed) % (SHARDS - LEASED)
}

/// Gives the thread's shard back when the thread ends.
struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(shard) = exclusive_shard() {
            // The destructors of other thread-locals may still need a shard.
            SHARD.set(shared_shard());
            LEASES.give_back(shard);
        }
    }
}

/// A bit for each shard that is leased.
///
/// ORDERING: taking a shard acquires what its last thread wrote there before it gave it back.
#[derive(Default)]
pub(super) struct Leases(AtomicU64);

impl Leases {
    pub(super) fn take(&self) -> Option<usize> {
        (0..LEASED).find(|shard| self.0.fetch_or(1 << shard, Acquire) & 1 << shard == 0)
    }

    pub(super) fn give_back(&self, shard: usize) {
        self.0.fetch_and(!(1 << shard), Release);
    }
}
