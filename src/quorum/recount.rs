//! Spares a large membership the counts that cannot release anything.
//!
//! A count reads every voter, so counting at each acknowledgement would cost the square of their
//! number. But a count also shows how many more voters must move before anything can be released,
//! and one acknowledgement moves one. So they take tickets, and only that many later need one
//! count.
//!
//! ORDERING: a ticket releases its taker's positions, and acquires those of all the tickets before
//! it. So a count sees whatever had a ticket when it began, and the acknowledgement that ends a
//! lull sees all that were spared. One that a count sees *and* that gets a later ticket ends it
//! early.

use crate::sync::Ordering::{AcqRel, Acquire, Release, SeqCst};
use crate::sync::{AtomicU64, fence};

#[derive(Default)]
pub(super) struct RecountThreshold {
    acks: AtomicU64,
    /// The first ticket that may release something. Every value that it has had is safe to act on.
    ///
    /// ORDERING: release and acquire, so that whoever is spared sees what the count released.
    end: AtomicU64,
}

/// The tickets that had been taken when a count began.
#[derive(Clone, Copy)]
pub(super) struct CountStart(u64);

impl RecountThreshold {
    /// Whether a membership should have one. A few voters are counted in less time than it could save.
    pub(super) fn is_worthwhile(needed: usize, voters: usize) -> bool {
        #[cfg(all(test, commitwait_loom))]
        let voters = voters + super::tests::loom::EXTRA_VOTERS.get();
        needed > 1 && voters > 4
    }

    /// Takes a ticket for an acknowledgement that is stored, and says whether it need not count.
    pub(super) fn can_skip_count(&self) -> bool {
        self.acks.fetch_add(1, AcqRel) + 1 < self.end.load(Acquire)
    }

    pub(super) fn before_count(&self) -> CountStart {
        let start = CountStart(self.acks.load(Acquire));
        // ORDERING: an acknowledgement that found an older membership current has no ticket here. Its
        // fence then comes before this one, so the count sees it.
        fence(SeqCst);
        start
    }

    /// Notes that the count which began at `start` is released, and found `missing` voters wanting.
    pub(super) fn after_count(&self, start: CountStart, missing: usize) {
        self.end.fetch_max(start.0 + missing as u64, Release);
    }
}
