//! Time limits.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// Parses a time limit, such as `500ms` or `2m`. Zero is refused, as some would mean none by it.
pub fn limit(text: &str) -> Result<Duration, String> {
    let limit = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if limit.is_zero() { Err("it must be above zero".to_owned()) } else { Ok(limit) }
}

/// Runs `work`, which may block for ever, on a thread of its own, and waits for at most `limit`.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (done, result) = mpsc::channel();
    thread::Builder::new().spawn(move || _ = done.send(work())).ok()?;
    result.recv_timeout(limit).ok()
}
