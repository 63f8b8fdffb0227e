//! Lag and latency, as a [`Status`](super::Status) shows them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::forms;
use crate::Mode;
use crate::wal::replica::Latencies;

/// How far one position is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lag {
    /// The bytes of the log that lie beyond the position.
    pub bytes: u64,
    /// How long ago this node appended the first of them, to a tenth of a second. Bytes from before
    /// it opened count as appended then.
    #[serde(rename = "seconds", with = "forms::seconds")]
    pub time: Duration,
}

/// How far writing, flushing and applying are behind. Each is `None` where there is no such
/// position, as for a client that never applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lags {
    /// What has yet to reach the operating system.
    pub write: Option<Lag>,
    /// What has yet to reach the disk.
    pub flush: Option<Lag>,
    /// What has yet to be applied.
    pub apply: Option<Lag>,
}

impl Lags {
    /// Returns the lag in `mode`.
    pub fn get(&self, mode: Mode) -> Option<Lag> {
        match mode {
            Mode::Write => self.write,
            Mode::Flush => self.flush,
            Mode::Apply => self.apply,
        }
    }

    pub(in crate::replication) fn from_fn(lag: impl Fn(Mode) -> Option<Lag>) -> Lags {
        Lags { write: lag(Mode::Write), flush: lag(Mode::Flush), apply: lag(Mode::Apply) }
    }
}

/// How long something has taken, each time since the node was opened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Histogram {
    /// Bounds in seconds, which rise, each with how many times took no longer than that.
    pub buckets: Vec<(f64, u64)>,
    /// How many times there have been.
    pub count: u64,
    /// Their total.
    #[serde(rename = "sum_seconds", with = "forms::seconds")]
    pub sum: Duration,
}

impl Histogram {
    pub(in crate::replication) fn of(latencies: &Latencies) -> Histogram {
        let mut histogram = Histogram { sum: latencies.sum(), ..Histogram::default() };
        for (bound, count) in latencies.buckets() {
            histogram.count += count;
            histogram.buckets.extend(bound.map(|bound| (bound.as_secs_f64(), histogram.count)));
        }
        histogram
    }
}
