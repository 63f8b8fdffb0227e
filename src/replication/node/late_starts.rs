//! Finds the commits that an acknowledgement covers, but that its standby never stored or applied.
//!
//! An acknowledgement claims the whole log before it. But a standby's copy, and its applier, may
//! begin anywhere that the primary's own policy has released in [`Mode::Flush`]. A wait under a
//! requirement, or in [`Mode::Apply`], can be further behind than that, so it is checked as it ends.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Node, StreamState};
use crate::sync::lock;
use crate::wal::replica::FIRST_LSN;
use crate::{Lsn, Mode, Policy, WaitError};

#[derive(Default)]
pub(super) struct LateStarts {
    /// For each mode, the latest position at which a stream that has voted begins.
    ///
    /// ORDERING: Relaxed. It rises before that stream's first acknowledgement, which a wait acquires
    /// through the watermark that it moves.
    latest: [AtomicU64; 3],
    /// The parts of the log that a new voter had not applied, and that the primary's own policy had
    /// not yet released as applied. Parts that touch are merged.
    skipped: Mutex<Vec<Range<Lsn>>>,
}

impl LateStarts {
    /// Returns whether some stream that has voted in `mode` begins after the commit at `lsn`.
    fn may_lack(&self, lsn: Lsn, mode: Mode) -> bool {
        lsn.get() > FIRST_LSN && lsn.get() <= self.latest[mode as usize].load(Relaxed)
    }

    fn is_skipped(&self, lsn: Lsn) -> bool {
        lock(&self.skipped).iter().any(|part| part.start < lsn && lsn <= part.end)
    }
}

impl Node {
    /// Notes where `stream` begins. This must come before its first vote.
    pub(in crate::replication) fn admit(&self, stream: &StreamState) {
        let Some(quorum) = self.quorum() else { return };
        for mode in Mode::ALL {
            let start = stream.covered(mode).start;
            self.late_starts.latest[mode as usize].fetch_max(start.get(), Relaxed);
        }
        // The released position is read under the lock, so that the parts are in order.
        let mut skipped = lock(&self.late_starts.skipped);
        let part = quorum.released(Mode::Apply)..stream.covered(Mode::Apply).start;
        match skipped.last_mut() {
            Some(last) if last.end >= part.start => last.end = last.end.max(part.end),
            _ => skipped.extend((!part.is_empty()).then_some(part)),
        }
    }

    /// Returns whether a standby that skipped the commit at `lsn` may have helped to release it in
    /// [`Mode::Apply`], under the primary's own policy.
    pub(in crate::replication) fn may_be_unapplied(&self, lsn: Lsn) -> bool {
        self.late_starts.may_lack(lsn, Mode::Apply) && self.late_starts.is_skipped(lsn)
    }

    /// Fails unless the standbys that `policy` asks for hold the commit at `lsn`, which they have
    /// acknowledged in `mode`.
    pub(in crate::replication) fn check_held(
        &self,
        policy: &Policy,
        lsn: Lsn,
        mode: Mode,
    ) -> Result<(), WaitError> {
        if !self.late_starts.may_lack(lsn, mode)
            || self.is_met(policy, self.peers.holding(lsn, mode).iter().map(String::as_str))
        {
            return Ok(());
        }
        let (what, done) = match mode {
            Mode::Write | Mode::Flush => ("a standby's copy of the log", "stored"),
            Mode::Apply => ("what a standby has applied", "applied"),
        };
        let cause = format!(
            "{what} begins after this position, and those that are known to have {done} it do not \
             satisfy {policy}"
        );
        Err(WaitError::unverified(lsn, cause))
    }
}
