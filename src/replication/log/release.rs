//! Publishes how far the log is released, to those who must not be taken for waiting commits:
//! appliers, streams, and appends that are held to a bound.

use std::convert::Infallible;

use super::Log;
use crate::replication::proto::identity::Activity;
use crate::{Ack, Demand, Lsn, Mode, WaitError, Watermark};

impl Log {
    /// How far the log is known to be released, so that no take-over can remove it. It closes with
    /// the log. Under the empty policy it moves only while someone waits on it.
    pub(crate) fn released(&self) -> &Watermark {
        &self.released.1
    }

    /// Brings [`Log::released`] up to date, and returns as much of it as is flushed here.
    pub(crate) fn released_now(&self) -> Lsn {
        let durable = self.wal.durable().get();
        if let Some(leader) = self.leader.as_ref().filter(|it| it.activity() != Activity::Starting)
        {
            // The policy is read last, so that no record which came after a change is released.
            let is_local = leader.quorum.policy().is_none();
            self.learn_release(if is_local {
                durable
            } else {
                leader.quorum.released(Mode::Flush).min(durable)
            });
        }
        self.released().get().min(self.wal.flushed().get())
    }

    /// Takes note that the log is released up to `lsn`, which it has reached.
    pub(crate) fn learn_release(&self, lsn: Lsn) {
        self.released.0.advance(lsn);
    }

    /// Passes on what a primary's quorum has released. Whoever casts a vote calls this afterwards.
    pub(crate) fn publish_release(&self) {
        if let Some(quorum) = self.quorum() {
            self.learn_release(quorum.released(Mode::Flush).min(self.wal.durable().get()));
        }
    }

    /// How far the applier may go.
    pub(crate) fn applicable(&self) -> &Watermark {
        let is_unreleased = self.leader.is_none() && self.context.settings.applies_unreleased;
        if is_unreleased { self.wal.durable() } else { self.released() }
    }

    /// The highest position from which a new client holds all that commits may yet wait for.
    pub(crate) fn voting_start(&self) -> Lsn {
        let durable = self.wal.durable().get();
        let awaited = self
            .leader
            .as_ref()
            .map(|it| it.quorum.released(Mode::Flush).min(it.requirements.needed()));
        awaited.unwrap_or(durable).min(durable).max(self.wal.start())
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
            self.released_now();
            // The waits that remain may be for records that have yet to be appended.
            if self.released().waiting() > 0 {
                self.wal.durable().wait(durable.get() + 1).await?;
            }
        }
    }

    /// Casts the vote of a primary that has a name, for all that it has flushed.
    pub(super) async fn vote_for_itself(&self) {
        let Some(mut vote) = self.leader.as_ref().and_then(|leader| leader.take_own_vote()) else {
            return;
        };
        let mut flushed = Ok(self.wal.durable().get());
        while let Ok(lsn) = flushed
            && vote.ack(Ack::from_fn(|_| lsn)).is_ok()
        {
            self.publish_release();
            flushed = self.wal.durable().wait(lsn.get() + 1).await;
        }
    }
}
