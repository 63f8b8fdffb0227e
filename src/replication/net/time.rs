//! tokio's clock and timers, for the state machines that have none.

use std::future::pending;
use std::pin::Pin;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::{Sleep, sleep_until};

use crate::replication::error::{CHECK_PEER, ErrorKind, Result};
use crate::replication::proto::Now;

pub(crate) fn now() -> Now {
    Now { instant: tokio::time::Instant::now().into_std(), timestamp: SystemTime::now().into() }
}

/// Runs `future`, and fails with an error that names `what` if it takes longer than `limit`.
pub(crate) async fn within<T>(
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

/// A timer for a deadline that keeps moving away. It is set again only when it expires, so it may
/// expire early, and a busy connection does not touch the runtime's timers.
#[derive(Default)]
pub(crate) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub(crate) async fn expired(&mut self, deadline: Option<Instant>) {
        let Some(deadline) = deadline else { return pending().await };
        self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline.into()))).await;
        self.0 = None;
    }
}

/// Waits until `future` succeeds. If there is none, or it fails, this never ends.
pub(crate) async fn success<T, E>(future: Option<impl Future<Output = Result<T, E>>>) {
    if let Some(future) = future
        && future.await.is_ok()
    {
        return;
    }
    pending().await
}
