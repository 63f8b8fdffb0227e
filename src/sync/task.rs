//! A future that is polled only when it has been woken, so that a lost wake-up shows.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::AtomicBool;
use super::Ordering::{Acquire, Release};

pub(crate) struct Task<F: Future> {
    future: F,
    woken: Arc<Flag>,
    output: Option<F::Output>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.swap(true, Release);
    }
}

impl<F: Future + Unpin> Task<F> {
    /// Polls `future` for the first time.
    pub(crate) fn start(future: F) -> Task<F> {
        let mut task = Task { future, woken: Arc::default(), output: None };
        task.poll();
        task
    }

    /// Polls with a new waker, and ignores the old one from now on.
    #[cfg(commitwait_loom)]
    pub(crate) fn migrate(&mut self) {
        self.woken = Arc::default();
        self.poll();
    }

    /// Polls the future for as long as it has been woken, and returns its output if it has
    /// finished.
    pub(crate) fn output(&mut self) -> Option<&F::Output> {
        while self.output.is_none() && self.woken.0.swap(false, Acquire) {
            self.poll();
        }
        self.output.as_ref()
    }

    fn poll(&mut self) {
        let waker = Waker::from(Arc::clone(&self.woken));
        if let Poll::Ready(output) =
            Pin::new(&mut self.future).poll(&mut Context::from_waker(&waker))
        {
            self.output = Some(output);
        }
    }
}

impl<T, E, F: Future<Output = Result<T, E>> + Unpin> Task<F> {
    pub(crate) fn succeeded(&mut self) -> bool {
        matches!(self.output(), Some(Ok(_)))
    }
}
