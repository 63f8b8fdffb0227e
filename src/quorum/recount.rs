//! Lets a quorum with many voters skip the counts that cannot release anything.
//!
//! A count reads every voter, so counting at each acknowledgement would cost the square of their
//! number. But a count also shows how many more voters must move before anything can be released,
//! and one acknowledgement moves one. So acknowledgements are numbered, and the votes are counted
//! again only after that many more have arrived.
//!
//! ORDERING: incrementing `acks` releases the caller's positions, and acquires those of all earlier
//! increments. So a count sees every acknowledgement that was numbered when it began, and the
//! acknowledgement that reaches the threshold sees all those that skipped their count. If a count
//! sees an acknowledgement that is numbered only later, the threshold is reached early, which is
//! safe.

use crate::sync::Ordering::{AcqRel, Acquire, Release, SeqCst};
use crate::sync::{AtomicU64, fence};

#[derive(Default)]
pub(super) struct RecountThreshold {
    acks: AtomicU64,
    /// The number of the first acknowledgement that may release something. A stale value is safe to
    /// act on.
    ///
    /// ORDERING: it is written with release and read with acquire, so that an acknowledgement that
    /// skips its count sees what the last count released.
    end: AtomicU64,
}

/// A count that is under way.
pub(super) struct Count<'a> {
    threshold: &'a RecountThreshold,
    /// The number of acknowledgements that had arrived when it began.
    start: u64,
}

impl RecountThreshold {
    /// Returns whether a threshold saves time. Counting a few voters is cheaper than maintaining
    /// one.
    pub(super) fn is_worthwhile(needed: usize, voters: usize) -> bool {
        #[cfg(all(test, commitwait_loom))]
        let voters = voters + super::tests::loom::EXTRA_VOTERS.get();
        needed > 1 && voters > 4
    }

    /// Numbers an acknowledgement whose positions are stored, and returns whether it may skip the
    /// count.
    pub(super) fn can_skip_count(&self) -> bool {
        self.acks.fetch_add(1, AcqRel) + 1 < self.end.load(Acquire)
    }

    pub(super) fn begin_count(&self) -> Count<'_> {
        let start = self.acks.load(Acquire);
        // ORDERING: an acknowledgement that found an older membership current is not numbered in
        // `acks`. Its fence then comes before this one, so the count sees it.
        fence(SeqCst);
        Count { threshold: self, start }
    }
}

impl Count<'_> {
    /// Records that what the count found has been released, and that `missing` more voters must
    /// move before another can release anything.
    pub(super) fn finish(self, missing: u64) {
        self.threshold.end.fetch_max(self.start + missing, Release);
    }
}
