//! Which of the reports in `pg_stat_replication` are about the primary's own WAL.
//!
//! A client's first report repeats where it stood before it received anything. A standby from a lost
//! history can stand at the very position of the primary, and `pg_receivewal` claims all the WAL
//! before the segment where it begins. So a report proves nothing until more is known.

use std::num::NonZeroU64;

use crate::Lsn;
use crate::postgres::StandbyStatus;
use crate::postgres::probe::{ConnectionId, Snapshot};

/// How many times a standby's replay must be seen to advance on one connection. Replay checks that
/// each record follows the last, and the standby hangs up if one does not. The first advance may
/// still be of WAL that the standby had when it was pointed here.
const ADVANCES: u8 = 2;

/// The replication connections of one run of a primary.
#[derive(Clone, Debug, Default)]
pub(super) struct Followers(Vec<Follower>);

#[derive(Clone, Copy, Debug)]
struct Follower {
    id: ConnectionId,
    /// The replay position in the last report.
    applied: Lsn,
    advances: u8,
    holds_from: Option<Lsn>,
}

impl Followers {
    /// Takes in a poll, and notes on each of its standbys what is proven.
    pub(super) fn record(&mut self, snapshot: &mut Snapshot) {
        let earlier = std::mem::take(&mut self.0);
        for standby in &mut snapshot.standbys {
            let known = earlier.iter().copied().find(|follower| follower.id == standby.id);
            let follower = match known {
                Some(follower) if follower.holds_from.is_some() => Some(follower),
                // The next sound report begins the proof again.
                _ if standby.excluded.is_some() => None,
                Some(follower) => Some(follower.advanced_to(standby.ack.apply)),
                None => Some(Follower::new(standby, snapshot.segment_bytes)),
            };
            standby.holds_from = follower.and_then(|follower| follower.holds_from);
            self.0.extend(follower);
        }
    }
}

impl Follower {
    fn new(standby: &StandbyStatus, segment_bytes: NonZeroU64) -> Follower {
        // A client that only stores WAL begins at the start of a segment, which may be this one.
        let flush = standby.ack.flush.get();
        let segment = Lsn::new((flush - flush % segment_bytes).max(1));
        let holds_from = (!standby.applies()).then_some(segment);
        Follower { id: standby.id, applied: standby.ack.apply, advances: 0, holds_from }
    }

    fn advanced_to(self, applied: Lsn) -> Follower {
        let advances = self.advances + u8::from(applied > self.applied);
        let holds_from = (advances == ADVANCES).then_some(Lsn::ZERO);
        Follower { applied, advances, holds_from, ..self }
    }
}
