//! A future that is polled by hand, with a waker that counts.

#![allow(dead_code, reason = "each test crate uses a part")]

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

pub(crate) struct Probe<F> {
    pub(crate) future: F,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl<F: Future + Unpin> Probe<F> {
    pub(crate) fn new(future: F) -> Probe<F> {
        Probe { future, wakes: Arc::default() }
    }

    /// Polls `future`, which must not be ready.
    #[track_caller]
    pub(crate) fn pending(future: F) -> Probe<F> {
        let mut probe = Probe::new(future);
        assert!(probe.poll().is_pending(), "the wait ended at once");
        probe
    }

    pub(crate) fn poll(&mut self) -> Poll<F::Output> {
        poll_with(&mut self.future, &Waker::from(Arc::clone(&self.wakes)))
    }

    pub(crate) fn wakes(&self) -> usize {
        self.wakes.0.load(SeqCst)
    }

    /// Whether anything holds a clone of the waker.
    pub(crate) fn is_registered(&self) -> bool {
        Arc::strong_count(&self.wakes) > 1
    }

    /// The output of a future that must have been woken, once.
    #[track_caller]
    pub(crate) fn finish(mut self) -> F::Output {
        assert_eq!(self.wakes(), 1, "wake-ups");
        match self.poll() {
            Poll::Ready(output) => output,
            Poll::Pending => panic!("woken, but not ready"),
        }
    }

    #[track_caller]
    pub(crate) fn assert_asleep(&mut self) {
        assert_eq!(self.wakes(), 0, "wake-ups");
        assert!(self.poll().is_pending(), "the wait ended");
    }
}

pub(crate) fn poll_with<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

/// Parks `future` with a waker that runs `on_wake`.
pub(crate) fn park_with<F: Future + Unpin>(
    mut future: F,
    on_wake: impl Fn() + Send + Sync + 'static,
) -> F {
    struct Callback<C>(C);

    impl<C: Fn()> Wake for Callback<C> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    assert!(poll_with(&mut future, &Arc::new(Callback(on_wake)).into()).is_pending());
    future
}

/// The output of a future that must be ready.
#[track_caller]
pub(crate) fn now<F: Future + Unpin>(mut future: F) -> F::Output {
    match poll_with(&mut future, Waker::noop()) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the wait did not end at once"),
    }
}
