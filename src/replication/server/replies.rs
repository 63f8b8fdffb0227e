//! Passes a peer's replies on to the quorum, its slot and the status.

use std::sync::Arc;

use bytes::BytesMut;

use super::notices::Bulletins;
use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::node::{AcquiredSlot, Evidence, Node, Peer};
use crate::replication::proto::vote::{Candidate, NoVote, why_no_vote};
use crate::replication::proto::walsender::{End, WalSender};
use crate::replication::status::StreamKind;
use crate::{Ack, AckError, Batch, Lsn, StandbyHandle};

/// Turns a peer's replies into votes, moves its slot, and keeps its status up to date.
pub(super) struct ReplyHandler {
    pub(super) node: Arc<Node>,
    pub(super) peer: Arc<Peer>,
    pub(super) slot: Option<AcquiredSlot>,
    /// The peer's place in the quorum, which a primary's physical streams have.
    pub(super) vote: Option<StandbyHandle>,
    pub(super) kind: StreamKind,
    /// The position from which the peer has stored everything.
    pub(super) first: Lsn,
    /// The peer holds all of each unit of records that ends after this.
    pub(super) first_unit: Lsn,
    pub(super) lacks_required_commit: bool,
    /// Whether the peer's replies are being given to the quorum.
    pub(super) is_counted: bool,
    pub(super) bulletins: Bulletins,
}

impl ReplyHandler {
    /// Returns the reason to keep the peer's replies from the quorum, if there is one.
    pub(super) fn why_not_counted(&mut self, walsender: &WalSender) -> Option<NoVote> {
        // A vote is never taken back for this, and no copy could begin before the log does.
        self.lacks_required_commit = !self.is_counted
            && self.vote.is_some()
            && self.first > self.node.wal.start()
            && self.node.requirements.is_awaited(&self.peer.name, self.first_unit)
            && !self.node.needs_vote_of(&self.peer.name);
        why_no_vote(Candidate {
            server: self.node.role(),
            kind: self.kind,
            first: self.first,
            settled: self.node.settled(),
            lacks_required_commit: self.lacks_required_commit,
            is_catching_up: walsender.progress().is_catching_up,
            abstains: self.bulletins.abstains(),
            // The quorum enforces these three rules itself, at the moment when it counts.
            is_superseded: false,
            is_listed: true,
            reports_flush: true,
        })
    }

    /// Takes every whole message off `input`, and releases commits once for them all. The batch
    /// releases when it is dropped, so no early return can lose a reply that was read.
    pub(super) fn drain(
        &mut self,
        walsender: &mut WalSender,
        input: &mut BytesMut,
        counts: bool,
    ) -> Result<Option<End>> {
        let term_start = self.node.term_start();
        let mut batch = self.vote.as_mut().map(StandbyHandle::batch);
        let mut cast = |ack: Ack| {
            // A reply that does not count is passed on as an empty one. That releases nothing, but
            // still fails if a newer connection has taken the name.
            let counts = counts && ack.flush >= term_start;
            let vote = |batch: &mut Batch<'_>| batch.ack(if counts { ack } else { Ack::default() });
            batch.as_mut().map_or(Ok(()), vote).map_err(|error| match error {
                AckError::Replaced => replaced(),
                error => ErrorKind::Unavailable.error(error),
            })
        };
        // A peer that has just gained its vote may not repeat its last reply.
        if counts && !std::mem::replace(&mut self.is_counted, true) {
            let stream = self.peer.state().stream.clone();
            stream.inspect(|stream| self.node.admit(stream));
            cast(walsender.progress().ack)?;
        }
        let end = walsender.handle_input(input, cast);

        // The status is updated before the batch releases, so that a woken commit finds it current.
        let progress = walsender.progress();
        let evidence = match batch {
            Some(_) => self.bulletins.evidence(&progress, self.first > self.node.settled()),
            None => Evidence::default(),
        };
        if self.peer.set_progress(progress, self.lacks_required_commit, evidence) {
            self.node.announce_change();
        }
        let holds_slot = self.slot.as_ref().is_none_or(|slot| slot.advance(progress.ack.flush));
        drop(batch);
        self.node.publish_release();
        if holds_slot { end } else { Err(replaced()) }
    }
}

impl Drop for ReplyHandler {
    fn drop(&mut self) {
        self.node.peers.end_stream(&self.peer);
        self.node.announce_change();
    }
}

fn replaced() -> Error {
    ErrorKind::Replaced.error(AckError::Replaced)
}
