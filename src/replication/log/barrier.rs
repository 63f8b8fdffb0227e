//! Read barriers, by which a primary finds out that it still is one.
//!
//! A barrier joins the first *round* that no stream has sent yet. The streams send that round's number
//! to their standbys, which echo it, and a second quorum counts the echoes under the policy that commits
//! wait for. A take-over needs a promise from one of any nodes that satisfy that policy, and a node that
//! has promised echoes nothing more. So if a round passes, no later term had opened when it was sent.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::timeout;

use super::{Leadership, Log};
use crate::replication::error::{ErrorKind, Result, log_closed};
use crate::replication::position::Position;
use crate::sync::lock;
use crate::{Ack, Lsn, Mode, Policy, Publisher, Quorum, StandbyHandle, Watermark};

pub(crate) struct Rounds {
    /// Counts the standbys' echoes, as if each round were a position that they had flushed.
    pub(crate) confirmations: Quorum,
    /// The place in that quorum of a primary that has a name. Rounds begin under this lock.
    own_vote: Mutex<Option<StandbyHandle>>,
    /// The latest round that a barrier has joined.
    begun: (Publisher, Watermark),
    /// The latest round that none may join any more. It is `begun`, or the one before.
    sealed: (Publisher, Watermark),
    /// Where the log ended when it was opened.
    opened_at: Lsn,
    /// Commits up to here may have been acknowledged with no release by this primary's quorum: by an
    /// earlier primary, before a restart, or under the empty policy, during which it is the maximum.
    ///
    /// ORDERING: SeqCst, like the quorum's policy. It rises before that is emptied and falls after it is
    /// set again, so a barrier that begins after a local commit finds it high enough.
    uncounted: AtomicU64,
}

impl Rounds {
    pub(super) fn new(
        confirmations: Quorum,
        own_vote: Option<StandbyHandle>,
        opened_at: Lsn,
    ) -> Rounds {
        let uncounted = if confirmations.policy().is_none() { Lsn::MAX } else { opened_at };
        Rounds {
            confirmations,
            own_vote: Mutex::new(own_vote),
            begun: crate::watermark(0),
            sealed: crate::watermark(0),
            opened_at,
            uncounted: AtomicU64::new(uncounted.get()),
        }
    }

    /// The number of the latest round, for the streams.
    pub(crate) fn begun(&self) -> &Watermark {
        &self.begun.1
    }

    /// Lets no more barriers join `round`. A stream calls this before it sends that.
    pub(crate) fn seal(&self, round: u64) {
        self.sealed.0.advance(round);
    }

    /// Returns a round that had not been sent when this was called. Only its first barrier takes a lock.
    fn join(&self) -> Lsn {
        let round = Lsn::new(self.sealed.1.get().get() + 1);
        if self.begun().get() < round {
            let mut own_vote = lock(&self.own_vote);
            if let Some(own_vote) = own_vote.as_mut().filter(|_| self.begun().get() < round) {
                // This fails only if the quorum is closed, which the wait for the round then reports.
                let _ = own_vote.ack(Ack::from_fn(|_| round));
            }
            self.begun.0.advance(round);
        }
        round
    }
}

impl Log {
    /// Has commits and read barriers wait for `policy`.
    pub(crate) fn set_policy(&self, leader: &Leadership, policy: Policy) {
        let Leadership { quorum, rounds, .. } = leader;
        let before = quorum.policy();
        if before == policy {
            return;
        }
        if policy.is_none() {
            rounds.uncounted.store(u64::MAX, SeqCst);
        }
        rounds.confirmations.set_policy(policy.clone());
        leader.set_commit_policy(policy, &self.wal);
        if before.is_none() {
            rounds.uncounted.store(self.wal.end().get(), SeqCst);
        }
        // Under the old policy, a round may have passed on the primary's vote without being sent.
        let _own_vote = lock(&rounds.own_vote);
        rounds.seal(rounds.begun().get().get());
    }

    /// Returns a released position that covers every commit so far, once the voters have confirmed
    /// that `leader` still leads. It fails if that takes longer than `limit`.
    pub(crate) async fn read_barrier(
        &self,
        leader: &Leadership,
        limit: Duration,
    ) -> Result<Position> {
        let Leadership { quorum, rounds, .. } = leader;
        let pass = async {
            if !leader.has_begun() && !self.has_begun().await {
                return None;
            }
            rounds.confirmations.wait(rounds.join(), Mode::Flush).await.ok()?;
            let durable = self.wal.durable().get();
            let uncounted = Lsn::new(rounds.uncounted.load(SeqCst)).min(durable);
            if self.released().get() < uncounted && self.released_now() < uncounted {
                self.released().wait(uncounted).await.ok()?;
            }
            // The primary's own promise may be all that a take-over needs, and that closes the quorum.
            let released = quorum.released(Mode::Flush).min(durable).max(self.released().get());
            Some(released).filter(|_| !rounds.confirmations.is_closed())
        };
        match timeout(limit, pass).await {
            Ok(Some(lsn)) if lsn > rounds.opened_at => Ok(self.own_position(lsn)),
            Ok(Some(lsn)) => Ok(Position::at(&self.wal, lsn)),
            Ok(None) => leader.check_leading().and(Err(log_closed())),
            Err(_) => leader.check_leading().and(Err(ErrorKind::TimedOut.error(format_args!(
                "too few nodes have confirmed within {limit:?} that this one still leads, so \
                 another may have taken over: {}",
                self.status().explain_wait(rounds.opened_at, Mode::Flush)
            )))),
        }
    }

    /// Returns `lsn` with its history, if this opening of a primary has appended the record that ends
    /// there. Unlike [`Position::at`], it takes no lock.
    pub(crate) fn own_position(&self, lsn: Lsn) -> Position {
        self.own_epoch.get_or_init(|| Position::at(&self.wal, Lsn::MAX)).moved_to(lsn)
    }

    /// Returns `true` if `position` is one that [`Log::own_position`] could have given.
    pub(crate) fn is_own_position(&self, position: &Position) -> bool {
        self.own_epoch.get().is_some_and(|own| own.moved_to(position.lsn()) == *position)
    }
}
