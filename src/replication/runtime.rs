//! Small things that both ends need of tokio.

use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::error::{CHECK_PEER, ErrorKind, Result};

/// Runs file I/O off the executor. It runs to its end even if this is dropped.
pub(super) async fn offload<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // A simulation has one thread, so that a seed decides everything.
    #[cfg(any(test, commitwait_fuzz))]
    if tokio::runtime::Handle::current().runtime_flavor()
        == tokio::runtime::RuntimeFlavor::CurrentThread
    {
        return super::tests::offload(work).await;
    }
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| {
        Err(ErrorKind::Unavailable
            .error("file work was interrupted")
            .caused_by(error)
            .advising("open the node again"))
    })
}

pub(super) async fn within<T>(
    limit: Option<Duration>,
    what: &str,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(limit) = limit else { return future.await };
    let late = |_| {
        Err(ErrorKind::TimedOut.error(format_args!("{what} took over {limit:?}; {CHECK_PEER}")))
    };
    tokio::time::timeout(limit, future).await.unwrap_or_else(late)
}

/// A timer for a deadline that keeps moving away. It is set again only when it rings, so it may
/// ring early, and a busy connection does not touch the runtime's timers.
#[derive(Default)]
pub(super) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub(super) async fn expired(&mut self, deadline: Option<Instant>) {
        let Some(deadline) = deadline else { return pending().await };
        self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline))).await;
        self.0 = None;
    }
}

/// Waits for `future` to succeed, and for ever if there is none or it fails.
pub(super) async fn success<T, E>(future: Option<impl Future<Output = Result<T, E>>>) {
    if let Some(future) = future
        && future.await.is_ok()
    {
        return;
    }
    pending().await
}
