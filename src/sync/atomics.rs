//! Atomics for unit tests. Each access is a point at which a thread can be frozen or, under loom,
//! preempted.

#![allow(dead_code, reason = "which operations are used depends on the features")]

use super::{Ordering, freeze};

#[cfg(not(commitwait_loom))]
use std::sync::atomic as base;
#[cfg(commitwait_loom)]
use {super::model::Probe, loom::sync::atomic as base};

/// Does nothing. Only the loom build has to adjust accesses; see `model.rs`.
#[cfg(not(commitwait_loom))]
#[derive(Debug)]
struct Probe;

#[cfg(not(commitwait_loom))]
impl Probe {
    fn new() -> Probe {
        Probe
    }

    fn before_load(&self, order: Ordering) -> Ordering {
        order
    }

    fn before_write(&self, order: Ordering) -> Ordering {
        order
    }
}

macro_rules! atomic {
    ($name:ident, $value:ty, $($update:ident),*) => {
        #[derive(Debug)]
        pub(crate) struct $name(base::$name, Probe);

        impl Default for $name {
            fn default() -> Self {
                Self::new(<$value>::default())
            }
        }

        impl $name {
            pub(crate) fn new(value: $value) -> Self {
                Self(base::$name::new(value), Probe::new())
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                freeze::point();
                self.0.load(self.1.before_load(order))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                freeze::point();
                self.0.store(value, self.1.before_write(order));
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                current: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                freeze::point();
                self.0.compare_exchange(current, new, self.1.before_write(success), failure)
            }

            $(
                #[track_caller]
                pub(crate) fn $update(&self, value: $value, order: Ordering) -> $value {
                    freeze::point();
                    self.0.$update(value, self.1.before_write(order))
                }
            )*
        }
    };
}

atomic!(AtomicBool, bool, swap);
atomic!(
    AtomicU64, u64, swap, fetch_add, fetch_sub, fetch_and, fetch_or, fetch_xor, fetch_max,
    fetch_min
);
atomic!(AtomicUsize, usize, swap, fetch_add, fetch_sub, fetch_and, fetch_or, fetch_max);
