//! Counts of what a quorum has done.
//!
//! ORDERING: the counters guard no data, so they are relaxed. Each thread adds to its own shard, to
//! avoid contention, and needs no atomic addition unless it shares that.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::sync::{SHARDS, exclusive_shard, shard};

/// What a [`Quorum`](crate::Quorum) has done since it was made. The counts only rise, and agree
/// with each other at rest.
///
/// They include its [requirements](crate::QuorumRequirement). Waits on
/// [`Quorum::watermark`](crate::Quorum::watermark) show only in `wakeups`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Counters {
    /// Waits that have started.
    pub waits: u64,
    /// Waits that ended at their first poll, and never slept.
    pub fast_path_hits: u64,
    /// Acknowledgements, batches and changes of policy or standbys that moved a watermark, once
    /// for each policy or requirement whose watermarks they moved.
    pub releases: u64,
    /// Wakers run by releases, or by emptying the policy.
    pub wakeups: u64,
    /// Waits that were dropped or timed out while they slept.
    pub cancellations: u64,
}

impl Counters {
    /// Returns each count with the name of its field, for a metrics system. Later releases may add
    /// more.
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
pub(super) struct ShardedCounters([CachePadded<Shard>; SHARDS]);

#[derive(Default)]
struct Shard {
    slept: AtomicU64,
    hit: AtomicU64,
    released: AtomicU64,
    woken: AtomicU64,
    cancelled: AtomicU64,
}

impl ShardedCounters {
    #[inline]
    pub(super) fn started(&self, hit: bool) {
        self.add(|shard| if hit { &shard.hit } else { &shard.slept }, 1);
    }

    #[inline]
    pub(super) fn released(&self) {
        self.add(|shard| &shard.released, 1);
    }

    #[inline]
    pub(super) fn woke(&self, wakers: u64) {
        if wakers > 0 {
            self.add(|shard| &shard.woken, wakers);
        }
    }

    pub(super) fn cancelled(&self) {
        self.add(|shard| &shard.cancelled, 1);
    }

    #[inline]
    fn add(&self, counter: impl Fn(&Shard) -> &AtomicU64, amount: u64) {
        match exclusive_shard() {
            Some(shard) => {
                let counter = counter(&self.0[shard]);
                counter.store(counter.load(Relaxed) + amount, Relaxed);
            }
            None => _ = counter(&self.0[shard()]).fetch_add(amount, Relaxed),
        }
    }

    pub(super) fn sum(&self) -> Counters {
        let sum = |count: fn(&Shard) -> &AtomicU64| -> u64 {
            self.0.iter().map(|shard| count(shard).load(Relaxed)).sum()
        };
        let fast_path_hits = sum(|shard| &shard.hit);
        Counters {
            waits: fast_path_hits + sum(|shard| &shard.slept),
            fast_path_hits,
            releases: sum(|shard| &shard.released),
            wakeups: sum(|shard| &shard.woken),
            cancellations: sum(|shard| &shard.cancelled),
        }
    }
}
