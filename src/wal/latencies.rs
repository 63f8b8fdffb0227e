//! Counts how long something takes, in buckets, for a histogram.

#![cfg_attr(not(feature = "replication"), allow(dead_code))]

use std::fmt;
// ORDERING: every access here is relaxed, since these are only statistics.
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

/// The upper bound of each bucket but the last, in microseconds.
const BOUNDS: [u64; 18] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];
/// Threads count apart, so that up to this many share no cache line.
const STRIPES: usize = 16;

#[derive(Default)]
pub(crate) struct Latencies([CachePadded<Stripe>; STRIPES]);

#[derive(Default)]
struct Stripe {
    counts: [AtomicU64; BOUNDS.len() + 1],
    micros: AtomicU64,
}

impl Latencies {
    #[inline]
    pub(crate) fn record(&self, time: Duration) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);

        let stripe = &self.0[STRIPE.with(|index| *index)];
        let micros = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        stripe.counts[BOUNDS.partition_point(|&bound| bound < micros)].fetch_add(1, Relaxed);
        if micros > 0 {
            stripe.micros.fetch_add(micros, Relaxed);
        }
    }

    /// Runs `work`, and records how long it took.
    pub(crate) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let (began, outcome) = (Instant::now(), work());
        self.record(began.elapsed());
        outcome
    }

    /// Returns each bucket's upper bound and its count. The last has no bound.
    pub(crate) fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let count = |index: usize| self.0.iter().map(|it| it.counts[index].load(Relaxed)).sum();
        (0..=BOUNDS.len())
            .map(move |index| (BOUNDS.get(index).copied().map(Duration::from_micros), count(index)))
    }

    pub(crate) fn sum(&self) -> Duration {
        self.0.iter().map(|stripe| Duration::from_micros(stripe.micros.load(Relaxed))).sum()
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latencies").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_counted_under_the_first_bound_that_it_does_not_pass() {
        let latencies = Latencies::default();
        std::thread::scope(|scope| {
            for micros in [0, 25, 26, 10_000_000, 10_000_001] {
                let latencies = &latencies;
                scope.spawn(move || latencies.record(Duration::from_micros(micros)));
            }
        });
        let used = latencies.buckets().filter(|bucket| bucket.1 > 0);
        let used = used.map(|(bound, count)| (bound.map(|it| it.as_micros()), count));
        let expected = [(Some(25), 2), (Some(50), 1), (Some(10_000_000), 1), (None, 1)];
        assert_eq!(Vec::from_iter(used), expected);
        assert_eq!(latencies.sum(), Duration::from_micros(20_000_052));
    }
}
