//! Drives a wait to its end, as a future or on a blocked thread.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A wait, apart from how it is driven. Dropping it gives up its place.
pub(crate) trait RawWait {
    type Output;

    /// The outcome, or else `None` once `waker` is sure to be woken when there may be one.
    fn try_finish(&mut self, waker: &Waker) -> Option<Self::Output>;

    /// Whether the last attempt is known to have found nothing.
    fn is_asleep(&self) -> bool {
        false
    }
}

/// The body of every public future's `poll`. The wait is dropped as soon as it ends.
#[inline]
pub(crate) fn poll_fused<A: RawWait>(
    wait: &mut Option<A>,
    cx: &mut Context<'_>,
) -> Poll<A::Output> {
    let Some(raw) = wait else { return Poll::Pending };
    let has_yielded = raw.is_asleep();
    let Some(output) = raw.try_finish(cx.waker()) else { return Poll::Pending };
    if !has_yielded {
        ready!(spend_budget(cx));
    }
    *wait = None;
    Poll::Ready(output)
}

/// Without this, a task that loops over waits that are already covered would never yield.
#[inline]
#[cfg_attr(not(feature = "tokio"), allow(unused_variables))]
fn spend_budget(cx: &mut Context<'_>) -> Poll<()> {
    #[cfg(feature = "tokio")]
    ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
    Poll::Ready(())
}

/// Declares a public future around an [`RawWait`].
macro_rules! named_future {
    ($(#[$doc:meta])* $name:ident $(<$life:lifetime>)? ($wait:ty) -> $output:ty) => {
        $(#[$doc])*
        #[derive(Debug)]
        #[must_use = "futures do nothing unless they are awaited"]
        pub struct $name $(<$life>)? (Option<$wait>);

        impl $(<$life>)? std::future::Future for $name $(<$life>)? {
            type Output = $output;

            #[inline]
            fn poll(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
            ) -> std::task::Poll<$output> {
                $crate::watermark::poll_fused(&mut self.get_mut().0, cx)
            }
        }

        impl $(<$life>)? futures_core::FusedFuture for $name $(<$life>)? {
            fn is_terminated(&self) -> bool {
                self.0.is_none()
            }
        }
    };
}
pub(crate) use named_future;

/// Blocks the thread until `wait` ends.
pub(crate) fn block_on<A: RawWait>(mut wait: A) -> A::Output {
    with_thread_waker(|waker| {
        loop {
            match wait.try_finish(waker) {
                Some(output) => return output,
                None => thread::park(),
            }
        }
    })
}

/// Blocks the thread until `wait` ends, or returns `None` after `timeout`.
pub(crate) fn block_on_for<A: RawWait>(mut wait: A, timeout: Duration) -> Option<A::Output> {
    let start = Instant::now();
    with_thread_waker(|waker| {
        loop {
            match wait.try_finish(waker) {
                Some(output) => return Some(output),
                None => thread::park_timeout(timeout.checked_sub(start.elapsed())?),
            }
        }
    })
}

fn with_thread_waker<T>(mut run: impl FnMut(&Waker) -> T) -> T {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    fn new_waker() -> Waker {
        Waker::from(Arc::new(Unpark(thread::current())))
    }

    thread_local! {
        static WAKER: Waker = new_waker();
    }
    // The cached one is gone if this is called from another thread-local's destructor.
    WAKER.try_with(&mut run).unwrap_or_else(|_| run(&new_waker()))
}
