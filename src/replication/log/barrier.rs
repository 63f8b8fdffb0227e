//! Read barriers, by which a primary finds out that it still is one.
//!
//! Each barrier takes the next number, which the streams send to their standbys as a *round*. A
//! standby echoes it, and the echoes are counted by a second quorum, under the policy that commits
//! wait for. A take-over needs a promise from one of any nodes that satisfy that policy, and a node
//! that has promised echoes nothing more. So if a round passes, no later term had opened when it began.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::timeout;

use super::{Leadership, Log};
use crate::replication::error::{ErrorKind, Result, log_closed};
use crate::replication::position::Position;
use crate::sync::lock;
use crate::{Ack, Lsn, Mode, Publisher, Quorum, StandbyHandle, Watermark};

pub(crate) struct Rounds {
    /// Counts the standbys' echoes, as if each round were a position that they had flushed.
    pub(crate) confirmations: Quorum,
    /// The number of the latest round, and the place of a primary that has a name in that quorum.
    latest: Mutex<(u64, Option<StandbyHandle>)>,
    begun: (Publisher, Watermark),
}

impl Rounds {
    pub(super) fn new(confirmations: Quorum, own_vote: Option<StandbyHandle>) -> Rounds {
        Rounds { confirmations, latest: Mutex::new((0, own_vote)), begun: crate::watermark(0) }
    }

    /// The number of the latest round, for the streams.
    pub(crate) fn begun(&self) -> &Watermark {
        &self.begun.1
    }

    fn begin(&self) -> Lsn {
        let mut latest = lock(&self.latest);
        latest.0 += 1;
        let round = Lsn::new(latest.0);
        if let Some(own_vote) = &mut latest.1 {
            // This fails only if the quorum is closed, which the wait for the round then reports.
            let _ = own_vote.ack(Ack::from_fn(|_| round));
        }
        drop(latest);
        self.begun.0.advance(round);
        round
    }
}

impl Log {
    /// Returns a released position that covers every commit so far, once the voters have confirmed
    /// that `leader` still leads. It fails if that takes longer than `limit`.
    pub(crate) async fn read_barrier(
        &self,
        leader: &Leadership,
        limit: Duration,
    ) -> Result<Position> {
        let pass = async {
            if leader.check_leading().is_err() {
                self.has_begun().await;
            }
            let confirmed = leader.rounds.confirmations.wait(leader.rounds.begin(), Mode::Flush);
            confirmed.await.ok()?;
            // An earlier primary, or this one before a restart, may have released more than it knows.
            if self.released().get() < leader.opened_at && self.released_now() < leader.opened_at {
                self.released().wait(leader.opened_at).await.ok()?;
            }
            Some(self.released_now())
        };
        let passed = timeout(limit, pass).await;
        // The primary's own promise may be all that a take-over needs, so this is never skipped.
        leader.check_leading()?;
        match passed {
            Ok(Some(lsn)) if lsn > leader.opened_at => Ok(self.own_position(lsn)),
            Ok(Some(lsn)) => Ok(Position::at(&self.wal, lsn)),
            Ok(None) => Err(log_closed()),
            Err(_) => Err(ErrorKind::TimedOut.error(format_args!(
                "too few nodes have confirmed within {limit:?} that this one still leads, so \
                 another may have taken over: {}",
                self.status().explain_wait(leader.opened_at, Mode::Flush)
            ))),
        }
    }

    /// Returns `lsn` with its history, if this opening of a primary has appended the record that ends
    /// there. Unlike [`Position::at`], it takes no lock.
    pub(crate) fn own_position(&self, lsn: Lsn) -> Position {
        self.own_epoch.get_or_init(|| Position::at(&self.wal, Lsn::MAX)).moved_to(lsn)
    }
}
