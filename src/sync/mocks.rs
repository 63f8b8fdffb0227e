//! Test versions of the primitives that come from other crates, with the same contracts and the
//! same synchronisation, but built on atomics that loom and the freezer can see.
//!
//! A thread is only ever stopped *before* an atomic access. So the plain cells here, each touched
//! straight after one, change in the same step as it, and their locks order nothing.

use std::sync::{Arc, Mutex, OnceLock};

use super::Ordering::{Acquire, Release};
use super::{AtomicBool, AtomicUsize};

/// A mock of `once_cell::race::OnceBox`.
pub(crate) struct OnceBox<T> {
    filled: AtomicBool,
    value: OnceLock<Box<T>>,
}

impl<T> OnceBox<T> {
    pub(crate) fn new() -> OnceBox<T> {
        OnceBox { filled: AtomicBool::new(false), value: OnceLock::new() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.filled.load(Acquire).then(|| &**self.value.wait())
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        if let Some(value) = self.get() {
            return value;
        }
        let value = make();
        match self.filled.compare_exchange(false, true, Release, Acquire) {
            Ok(_) => self.value.get_or_init(|| value),
            Err(_) => self.value.wait(),
        }
    }
}

/// A mock of `arc_swap::ArcSwap`.
pub(crate) struct ArcSwap<T> {
    order: AtomicUsize,
    value: Mutex<Arc<T>>,
}

impl<T> ArcSwap<T> {
    pub(crate) fn new(value: Arc<T>) -> ArcSwap<T> {
        ArcSwap { order: AtomicUsize::new(0), value: Mutex::new(value) }
    }

    pub(crate) fn load_full(&self) -> Arc<T> {
        self.order.fetch_add(0, Acquire);
        self.value.lock().unwrap().clone()
    }

    pub(crate) fn store(&self, value: Arc<T>) {
        self.order.fetch_add(1, Release);
        *self.value.lock().unwrap() = value;
    }
}
