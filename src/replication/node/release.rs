//! Publishes how far the log is released, to those who must not be taken for waiting commits:
//! appliers, streams, and appends that are held to a bound.

use std::convert::Infallible;
use std::sync::Arc;

use futures_lite::future::or;

use super::{Node, Role};
use crate::replication::net::time::success;
use crate::{Ack, Demand, Lsn, Mode, StandbyHandle, WaitError, Watermark};

impl Node {
    /// How far the log is known to be released, so that no take-over can remove it.
    pub(in crate::replication) fn released(&self) -> &Watermark {
        &self.released.1
    }

    /// Waits until the log is released up to `lsn`. Returns `false` if it is closed first.
    pub(in crate::replication) async fn wait_for_release(&self, lsn: Lsn) -> bool {
        or(success(Some(self.released().wait(lsn))), async { self.wal.durable().closed().await })
            .await;
        self.released().get() >= lsn
    }

    /// Takes a server's word that its log is released up to `lsn`.
    pub(in crate::replication) fn learn_release(&self, lsn: Lsn) {
        self.released.0.advance(lsn);
    }

    /// Passes on what a primary's quorum has released. Whoever casts a vote calls this afterwards.
    pub(in crate::replication) fn publish_release(&self) {
        if let Some(quorum) = self.quorum() {
            self.learn_release(quorum.released(Mode::Flush).min(self.wal.durable().get()));
        }
    }

    /// Publishes what is released by a change of policy or of voters, or under the empty policy.
    pub(super) async fn publish_releases(&self) {
        let Some(quorum) = self.quorum() else { return };
        loop {
            let seen = quorum.status();
            self.publish_release();
            tokio::select! {
                biased;
                changed = quorum.changed(&seen) => if changed.is_none() { return },
                _ = self.release_each_flush(), if seen.policy.is_none() => return,
            }
        }
    }

    async fn release_each_flush(&self) -> Result<Infallible, WaitError> {
        loop {
            // Waiting for a flush starts one, so this is done only when someone wants to know.
            Demand::new(&self.released().shared).await?;
            let durable = self.wal.durable().get();
            // The policy is read last, so that no record which came after a change is released.
            if self.policy().is_none() {
                self.learn_release(durable);
            }
            // The waits that remain may be for records that have yet to be appended.
            if self.released().waiting() > 0 {
                self.wal.durable().wait(durable.get() + 1).await?;
            }
        }
    }

    /// Casts the vote of a primary that has a name, for all that it has flushed.
    pub(in crate::replication) async fn vote_for_itself(self: Arc<Self>, mut vote: StandbyHandle) {
        let mut flushed = Ok(self.wal.durable().get());
        while let Ok(lsn) = flushed
            && vote.ack(Ack::from_fn(|_| lsn)).is_ok()
        {
            self.publish_release();
            flushed = self.wal.durable().wait(lsn.get() + 1).await;
        }
    }

    /// The name under which this node votes for itself, if it is a primary that has one.
    pub(in crate::replication) fn own_vote(&self) -> Option<String> {
        matches!(self.role, Role::Primary { .. }).then(|| self.standing().name.clone()).flatten()
    }
}
