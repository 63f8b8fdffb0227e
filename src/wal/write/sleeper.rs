//! Runs futures on one of the log's threads, with a deadline, and spins where that has paid.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long the flusher watches for the next commit before it sleeps. Waking a thread costs a
/// good part of a fast sync, and a lone client would pay that on every commit.
const SPIN: Duration = Duration::from_micros(100);

/// The output of whichever future is ready first, preferring `a`.
pub(super) async fn first<T>(a: impl Future<Output = T>, b: impl Future<Output = T>) -> T {
    let (mut a, mut b) = (pin!(a), pin!(b));
    poll_fn(|cx| match a.as_mut().poll(cx) {
        Poll::Pending => b.as_mut().poll(cx),
        ready => ready,
    })
    .await
}

pub(super) struct Sleeper {
    signal: Arc<Signal>,
    waker: Waker,
    /// Whether the last wait was short enough for spinning to have paid.
    was_brief: bool,
    spin: bool,
}

struct Signal {
    thread: Thread,
    /// ORDERING: Release and Acquire, so that the next poll sees what the waker did.
    woken: AtomicBool,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Release);
        self.thread.unpark();
    }
}

impl Sleeper {
    pub(super) fn new() -> Self {
        let signal = Arc::new(Signal { thread: thread::current(), woken: AtomicBool::new(false) });
        Self { waker: signal.clone().into(), signal, was_brief: false, spin: false }
    }

    pub(super) fn spin_next_time(&mut self) {
        self.spin = self.was_brief;
    }

    /// The future's output, or `None` once `deadline` has passed.
    pub(super) fn block_on<F: Future>(
        &mut self,
        future: F,
        deadline: Option<Instant>,
    ) -> Option<F::Output> {
        let mut future = pin!(future);
        let began = Instant::now();
        let spin_until = if std::mem::take(&mut self.spin) { began + SPIN } else { began };
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&self.waker))
            {
                self.was_brief = began.elapsed() < 2 * SPIN;
                return Some(output);
            }
            while !(self.signal.woken.load(Relaxed) && self.signal.woken.swap(false, Acquire)) {
                let now = Instant::now();
                match deadline {
                    Some(deadline) if deadline <= now => return None,
                    _ if now < spin_until => thread::yield_now(),
                    Some(deadline) => thread::park_timeout(deadline - now),
                    None => thread::park(),
                }
            }
        }
    }
}
