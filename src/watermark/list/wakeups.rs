//! Runs wakers, which are users' code and may panic.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::task::Waker;
use std::thread;

/// The wake-ups of one operation. A waker's panic is held until this is dropped, so that everyone
/// else is woken first.
#[derive(Default)]
pub(crate) struct Wakeups {
    count: u64,
    panic: Option<Box<dyn Any + Send>>,
}

impl Wakeups {
    #[inline]
    pub(super) fn wake(&mut self, waker: Waker) {
        self.run(|| waker.wake());
    }

    /// Runs `wake`, which wakes one waker.
    #[inline]
    pub(in crate::watermark) fn run(&mut self, wake: impl FnOnce()) {
        self.count += 1;
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(wake)) {
            // Dropping a payload could panic too, and strand the waiters that are left.
            match self.panic {
                None => self.panic = Some(payload),
                Some(_) => std::mem::forget(payload),
            }
        }
    }

    #[inline]
    pub(crate) fn count(&self) -> u64 {
        self.count
    }
}

impl Drop for Wakeups {
    #[inline]
    fn drop(&mut self) {
        if let Some(payload) = self.panic.take() {
            resume(payload);
        }
    }
}

#[cold]
fn resume(payload: Box<dyn Any + Send>) {
    // A second panic during an unwind would abort the process.
    if !thread::panicking() {
        panic::resume_unwind(payload);
    }
}
