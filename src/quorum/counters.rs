//! Counts of what a quorum has done.
//!
//! ORDERING: these order nothing. Each thread adds to its own lane, so they do not contend.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sync::{LANES, Padded, lane};

/// What a [`Quorum`](crate::Quorum) has done since it was made. The counts only rise, and agree
/// with each other at rest.
///
/// Waits on [`Quorum::watermark`](crate::Quorum::watermark) show only in `wakeups`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Waits that have started.
    pub waits: u64,
    /// Waits that ended at their first poll, and never slept.
    pub fast_path_hits: u64,
    /// Acknowledgements, batches and changes of policy or standbys that moved a watermark.
    pub releases: u64,
    /// Wakers run by releases, or by emptying the policy.
    pub wakeups: u64,
    /// Waits that were dropped or timed out while they slept.
    pub cancellations: u64,
}

impl Counters {
    /// Each count with the name of its field, for a metrics system. Later releases may add more.
    ///
    /// ```
    /// # let quorum = commitwait::Quorum::new("a".parse().unwrap());
    /// for (name, count) in quorum.counters().named() {
    ///     println!("commitwait_{name}_total {count}");
    /// }
    /// ```
    pub fn named(self) -> impl Iterator<Item = (&'static str, u64)> {
        let Counters { waits, fast_path_hits, releases, wakeups, cancellations } = self;
        [
            ("waits", waits),
            ("fast_path_hits", fast_path_hits),
            ("releases", releases),
            ("wakeups", wakeups),
            ("cancellations", cancellations),
        ]
        .into_iter()
    }
}

#[derive(Default)]
pub(super) struct Tallies([Padded<Lane>; LANES]);

#[derive(Default)]
struct Lane {
    slept: AtomicU64,
    hit: AtomicU64,
    released: AtomicU64,
    woken: AtomicU64,
    cancelled: AtomicU64,
}

impl Tallies {
    #[inline]
    pub(super) fn started(&self, hit: bool) {
        let lane = &self.0[lane()];
        if hit { &lane.hit } else { &lane.slept }.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn released(&self) {
        self.0[lane()].released.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn woke(&self, wakers: u64) {
        if wakers > 0 {
            self.0[lane()].woken.fetch_add(wakers, Relaxed);
        }
    }

    pub(super) fn cancelled(&self) {
        self.0[lane()].cancelled.fetch_add(1, Relaxed);
    }

    pub(super) fn sum(&self) -> Counters {
        let sum = |count: fn(&Lane) -> &AtomicU64| -> u64 {
            self.0.iter().map(|lane| count(lane).load(Relaxed)).sum()
        };
        let fast_path_hits = sum(|lane| &lane.hit);
        Counters {
            waits: fast_path_hits + sum(|lane| &lane.slept),
            fast_path_hits,
            releases: sum(|lane| &lane.released),
            wakeups: sum(|lane| &lane.woken),
            cancellations: sum(|lane| &lane.cancelled),
        }
    }
}
