//! The figures of one step.

use super::measure::Measured;
use super::system::{Counts, TakeOverFigures};

/// The share of its time by which a run may overrun, and still have kept its rate.
const OVERRUN: f64 = 0.02;

pub struct Report {
    pub clients: usize,
    /// The commits a second that were asked for.
    pub rate: Option<u64>,
    pub measured: Measured,
    pub counts: Counts,
    /// This is `None` unless the primary changed.
    pub take_over: Option<TakeOverFigures>,
}

impl Report {
    pub fn seconds(&self) -> f64 {
        self.measured.elapsed.as_secs_f64()
    }

    pub fn throughput(&self) -> f64 {
        if self.measured.commits == 0 { 0.0 } else { self.measured.commits as f64 / self.seconds() }
    }

    pub fn per_commit(&self, count: u64) -> Option<f64> {
        (self.measured.commits > 0).then(|| count as f64 / self.measured.commits as f64)
    }

    /// Returns the commits that were due, whatever became of them.
    pub fn due(&self) -> u64 {
        self.measured.latency_ns.len()
    }

    /// Returns whether every commit that was due completed, with no backlog to work off after the
    /// end.
    pub fn is_rate_kept(&self) -> bool {
        let Measured { window, commits, latency_ns, .. } = &self.measured;
        // The last commit is due just before the end, and takes at least as long as the fastest.
        let least = latency_ns.min() as f64 / 1e9;
        *commits == self.due() && self.seconds() <= window.as_secs_f64() * (1.0 + OVERRUN) + least
    }
}
