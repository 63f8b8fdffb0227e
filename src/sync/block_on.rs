//! Blocks a thread on a future. The blocking waits and the log's threads all sleep here.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

/// Calls `poll`, and again each time that its waker is woken, until it returns `Some`.
pub(crate) fn block_on<T>(poll: impl FnMut(&Waker) -> Option<T>) -> T {
    block_on_until(None, None, poll).expect("only a deadline ends a wait without a result")
}

/// Like [`block_on`], but returns `None` if `deadline` passes first. Before `spin_until` the thread
/// yields instead of parking, so that a wake-up need not go through the kernel.
pub(crate) fn block_on_until<T>(
    deadline: Option<Instant>,
    spin_until: Option<Instant>,
    mut poll: impl FnMut(&Waker) -> Option<T>,
) -> Option<T> {
    let mut run = |(unparker, waker): &(Arc<Unparker>, Waker)| loop {
        let wakeups = unparker.wakeups.load(Acquire);
        if let Some(output) = poll(waker) {
            return Some(output);
        }
        while unparker.wakeups.load(Acquire) == wakeups {
            match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                Some(None) => return poll(waker),
                _ if spin_until.is_some_and(|end| Instant::now() < end) => thread::yield_now(),
                Some(Some(left)) => thread::park_timeout(left),
                None => thread::park(),
            }
        }
    };
    thread_local! {
        static CURRENT: (Arc<Unparker>, Waker) = Unparker::with_waker();
    }
    // The cached waker is gone if this is called from another thread-local's destructor.
    CURRENT.try_with(&mut run).unwrap_or_else(|_| run(&Unparker::with_waker()))
}

/// Returns the `poll` with which [`block_on`] runs `future`.
#[cfg(feature = "wal")]
pub(crate) fn poller<F: Future>(
    mut future: std::pin::Pin<&mut F>,
) -> impl FnMut(&Waker) -> Option<F::Output> {
    use std::task::{Context, Poll};

    move |waker| match future.as_mut().poll(&mut Context::from_waker(waker)) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

struct Unparker {
    thread: Thread,
    /// How often the waker has run. Unlike a flag, a count cannot be consumed by a nested wait.
    ///
    /// ORDERING: release and acquire, so that the next poll sees what was done before the wake-up.
    wakeups: AtomicUsize,
}

impl Unparker {
    fn with_waker() -> (Arc<Unparker>, Waker) {
        let unparker = Arc::new(Unparker { thread: thread::current(), wakeups: 0.into() });
        (Arc::clone(&unparker), unparker.into())
    }
}

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.wakeups.fetch_add(1, Release);
        self.thread.unpark();
    }
}
