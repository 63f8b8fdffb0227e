//! Remembers when the log grew, so that a lag in bytes can be given in seconds too.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Log;
use crate::Lsn;
use crate::sync::lock;

/// How often a growing log is looked at, which is how exact a recent age is.
const INTERVAL: Duration = Duration::from_millis(100);
/// With this many samples, the older half is thinned out.
const SAMPLES_MAX: usize = 1024;

/// Positions in order, each with the time at which the log grew beyond it.
#[derive(Default)]
pub(super) struct Ages(Mutex<Vec<(Lsn, Instant)>>);

impl Ages {
    fn note(&self, lsn: Lsn, time: Instant) {
        let mut samples = lock(&self.0);
        samples.push((lsn, time));
        if samples.len() == SAMPLES_MAX {
            let mut index = 0..;
            samples.retain(|_| index.next().is_some_and(|i| i % 2 == 0 || i >= SAMPLES_MAX / 2));
        }
    }

    /// Returns how long ago the byte at `lsn` was appended. Bytes from before the log was opened
    /// count as appended then.
    pub(super) fn of(&self, lsn: Lsn) -> Duration {
        let samples = lock(&self.0);
        let earlier = &samples[..samples.partition_point(|sample| sample.0 <= lsn)];
        earlier.last().map_or(Duration::ZERO, |sample| sample.1.elapsed())
    }
}

impl Log {
    pub(super) async fn note_ages(&self) {
        self.ages.note(Lsn::ZERO, Instant::now());
        let mut end = self.wal.end();
        while let Ok(grown) = self.wal.appended().wait(end.get() + 1).await {
            self.ages.note(std::mem::replace(&mut end, grown), Instant::now());
            sleep(INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn memory_is_bounded_and_recent_ages_stay_exact() {
        let ages = Ages::default();
        for second in 0..10_000 {
            ages.note(Lsn::new(8 * second), Instant::now());
            sleep(Duration::from_secs(1)).await;
        }
        assert!(lock(&ages.0).len() < SAMPLES_MAX);
        assert_eq!(ages.of(Lsn::new(8 * 9_900 + 4)), Duration::from_secs(100));
        assert_eq!(ages.of(Lsn::ZERO), Duration::from_secs(10_000));
    }
}
