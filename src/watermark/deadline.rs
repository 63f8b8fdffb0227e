//! When an async wait gives up.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

/// A timeout this long never ends. A longer one could overflow the clock.
const NEVER: Duration = Duration::from_secs(1 << 32);

/// When a `wait_timeout` gives up. It is made from a [`Duration`], which counts from the wait's
/// first poll, or from an `Instant` of the standard library's or of tokio's.
///
/// Convert a duration yourself to share one deadline among several waits.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// Returns the output of `wait`, or `None` if the deadline passes first.
    pub(crate) async fn run<T>(self, wait: impl Future<Output = T>) -> Option<T> {
        match self.0 {
            Some(instant) => timeout_at(instant, wait).await.ok(),
            None => Some(wait.await),
        }
    }
}

impl From<Duration> for Deadline {
    fn from(timeout: Duration) -> Deadline {
        Deadline(Instant::now().checked_add(timeout).filter(|_| timeout < NEVER))
    }
}

impl From<Instant> for Deadline {
    fn from(instant: Instant) -> Deadline {
        Deadline(Some(instant))
    }
}

impl From<std::time::Instant> for Deadline {
    fn from(instant: std::time::Instant) -> Deadline {
        Instant::from_std(instant).into()
    }
}
