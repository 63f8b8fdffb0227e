//! The atomics, cells and locks that the lock-free algorithms are built on.
//!
//! A normal build gets the real ones. Unit tests get atomics that can freeze a thread at any
//! access, and with `--cfg commitwait_loom` those wrap loom's, so both kinds of test run the code
//! that ships. The watermark, the quorum and the log's ring take theirs from here. What no model
//! covers may use `std` or tokio directly, as counters, hints, [`block_on()`] and replication do.

#![allow(unused_imports, reason = "which primitives are used depends on the features")]

mod block_on;
mod shard;

#[cfg(test)]
mod atomics;
#[cfg(test)]
pub(crate) mod freeze;
#[cfg(test)]
mod mocks;
#[cfg(all(test, commitwait_loom))]
pub(crate) mod model;
#[cfg(test)]
pub(crate) mod task;
#[cfg(test)]
mod tests;

#[cfg(feature = "wal")]
pub(crate) use block_on::poller;
pub(crate) use block_on::{block_on, block_on_until};
pub(crate) use shard::{SHARDS, exclusive_shard, shard};
pub(crate) use std::sync::atomic::Ordering;

#[cfg(not(test))]
pub(crate) use {
    arc_swap::ArcSwap,
    once_cell::race::OnceBox,
    std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize},
};
#[cfg(test)]
pub(crate) use {
    atomics::{AtomicBool, AtomicU64, AtomicUsize},
    mocks::{ArcSwap, OnceBox},
};

#[cfg(all(test, commitwait_loom))]
pub(crate) use loom::sync::{Mutex, MutexGuard, atomic::fence};
#[cfg(not(all(test, commitwait_loom)))]
pub(crate) use std::sync::{Mutex, MutexGuard, atomic::fence};

#[cfg(all(test, commitwait_loom))]
pub(crate) use loom::{cell::UnsafeCell, thread_local};
#[cfg(not(all(test, commitwait_loom)))]
pub(crate) use std::thread_local;

/// `std`'s cell, with the interface of loom's, which checks that accesses do not race.
#[cfg(not(all(test, commitwait_loom)))]
#[derive(Default)]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(all(test, commitwait_loom)))]
impl<T> UnsafeCell<T> {
    #[inline]
    pub(crate) fn with<R>(&self, access: impl FnOnce(*const T) -> R) -> R {
        access(self.0.get())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// Locks `mutex`, even if it is poisoned.
///
/// A user's code can run, and so panic, under some locks: the log runs wakers under its flusher's
/// lock, and a `tracing` subscriber runs wherever an event is emitted. Use this function only where
/// such a panic leaves the data valid. The flusher's lock stops the log instead.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poison| poison.into_inner())
}
