//! Waits that end in a callback, and need no task.
//!
//! The wait is its own waker, and is polled by whichever thread wakes it. Only the thread that
//! raises `wakeups` from zero polls. It polls again if the count has risen meanwhile, so any other
//! thread that wakes the wait returns at once.

use std::fmt;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::{RawWait, Wakeups};
use crate::sync::Ordering::{AcqRel, Relaxed};
use crate::sync::{AtomicBool, AtomicUsize, Mutex, lock};

/// A wait that ends in a callback. Dropping this does not cancel it.
pub struct Callback(Weak<dyn Cancel>);

impl Callback {
    pub(crate) fn start<W, F>(wait: W, callback: F) -> Callback
    where
        W: RawWait + Send + 'static,
        F: FnOnce(W::Output) + Send + 'static,
    {
        let pending = Arc::new(Pending {
            wakeups: AtomicUsize::new(0),
            is_decided: AtomicBool::new(false),
            parts: Mutex::new(Some((wait, callback))),
        });
        pending.wake_by_ref();
        Callback(Arc::downgrade(&pending) as _)
    }

    /// Abandons the wait; the record may still commit. Returns `true` if the callback is dropped
    /// without being called, and `false` if it has been called or is about to be.
    pub fn cancel(self) -> bool {
        self.0.upgrade().is_some_and(Cancel::cancel)
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").finish_non_exhaustive()
    }
}

trait Cancel: Send + Sync {
    fn cancel(self: Arc<Self>) -> bool;
}

/// A wait and its callback. The waker in the wait list keeps them alive, until a sweep or the close
/// takes it out.
struct Pending<W, F> {
    /// The wake-ups that no finished poll has followed.
    ///
    /// ORDERING: each change acquires and releases, so that a poll sees what was done before the
    /// wake-ups that it answers.
    wakeups: AtomicUsize,
    /// Set by whichever comes first of the wait's end and a cancel.
    ///
    /// ORDERING: relaxed. The swap alone picks the winner, and `wakeups` shows a cancel to the poll.
    is_decided: AtomicBool,
    /// Only the thread that polls takes this lock, so nobody ever waits for it.
    parts: Mutex<Option<(W, F)>>,
}

impl<W, F> Pending<W, F>
where
    W: RawWait + Send + 'static,
    F: FnOnce(W::Output) + Send + 'static,
{
    fn poll(self: &Arc<Self>) {
        let mut parts = lock(&self.parts);
        let Some((wait, _)) = &mut *parts else { return };
        let mut output = None;
        if !self.is_decided.load(Relaxed) {
            let Some(ended) = wait.try_finish(&Waker::from(Arc::clone(self))) else { return };
            output = (!self.is_decided.swap(true, Relaxed)).then_some(ended);
        }
        if let (Some((wait, callback)), Some(output)) = (parts.take(), output) {
            drop(wait);
            callback(output);
        }
    }
}

impl<W, F> Wake for Pending<W, F>
where
    W: RawWait + Send + 'static,
    F: FnOnce(W::Output) + Send + 'static,
{
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.wakeups.fetch_add(1, AcqRel) > 0 {
            return;
        }
        // A poll runs other wakers. If one panics, the count must still return to zero.
        let (mut polls, mut unanswered) = (Wakeups::default(), 1);
        while unanswered > 0 {
            polls.run(|| self.poll());
            unanswered = self.wakeups.fetch_sub(unanswered, AcqRel) - unanswered; // RECHECK
        }
    }
}

impl<W, F> Cancel for Pending<W, F>
where
    W: RawWait + Send + 'static,
    F: FnOnce(W::Output) + Send + 'static,
{
    fn cancel(self: Arc<Self>) -> bool {
        let is_cancelled = !self.is_decided.swap(true, Relaxed);
        self.wake();
        is_cancelled
    }
}
