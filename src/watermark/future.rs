//! Turns a wait into a public future.

use std::mem::ManuallyDrop;
use std::task::{Context, Poll, Waker};

/// The part of a wait that its future and its blocking form share. Dropping it cancels the wait.
pub(crate) trait RawWait {
    type Output;

    /// Returns the result, or registers `waker` to be woken when there may be one.
    fn try_finish(&mut self, waker: &Waker) -> Option<Self::Output>;

    /// Returns `true` if the last call to `try_finish` is known to have returned `None`.
    fn is_asleep(&self) -> bool {
        false
    }
}

/// Implements `poll` for every public future. The wait is dropped as soon as it ends.
#[inline(always)]
pub(crate) fn poll_fused<A: RawWait>(
    wait: &mut Option<A>,
    cx: &mut Context<'_>,
) -> Poll<A::Output> {
    let Some(raw) = wait else { return Poll::Pending };
    let has_yielded = raw.is_asleep();
    let Some(output) = raw.try_finish(cx.waker()) else { return Poll::Pending };
    // A result that must be dropped on a panic is kept in memory, and the wide loads that then copy
    // it stall the processor. At worst, a waker that panics here leaks one error.
    let output = ManuallyDrop::new(output);
    if !has_yielded && spend_budget(cx).is_pending() {
        drop(ManuallyDrop::into_inner(output));
        return Poll::Pending;
    }
    *wait = None;
    Poll::Ready(ManuallyDrop::into_inner(output))
}

/// Spends tokio's cooperative budget, so that a task which loops over covered waits still yields.
#[cfg_attr(not(feature = "tokio"), allow(unused_variables))]
fn spend_budget(cx: &mut Context<'_>) -> Poll<()> {
    #[cfg(feature = "tokio")]
    std::task::ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
    Poll::Ready(())
}

/// Declares a public future around a [`RawWait`].
macro_rules! named_future {
    ($(#[$doc:meta])* $name:ident $(<$life:lifetime>)? ($wait:ty) -> $output:ty) => {
        $(#[$doc])*
        #[derive(Debug)]
        #[must_use = "futures do nothing unless they are awaited"]
        pub struct $name $(<$life>)? (Option<$wait>);

        impl $(<$life>)? std::future::Future for $name $(<$life>)? {
            type Output = $output;

            #[inline(always)]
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
