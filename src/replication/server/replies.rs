//! Passes a peer's replies on to the quorum, its holds and the status.

use std::sync::Arc;

use bytes::BytesMut;

use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::log::{Hold, Log, Peer};
use crate::replication::proto::configuration::NodeId;
use crate::replication::proto::vote::{NoVote, Voter, why_no_vote};
use crate::replication::proto::walsender::{End, WalSender};
use crate::{Ack, AckError, Batch, Lsn, StandbyHandle};

/// Turns a peer's replies into votes, moves its holds, and keeps its status up to date.
pub(super) struct ReplyHandler {
    pub(super) log: Arc<Log>,
    pub(super) peer: Arc<Peer>,
    pub(super) hold: Hold,
    /// The peer's place in the quorum, which a primary's physical streams have.
    pub(super) vote: Option<StandbyHandle>,
    /// The peer's id, if it is one of our standbys.
    pub(super) id: Option<NodeId>,
    /// The quorum enforces the rules on names, lists and flush positions itself, when it counts.
    pub(super) voter: Voter,
    /// See [`Log::term_start`].
    pub(super) term_start: Lsn,
    /// Whether the peer's replies are being given to the quorum.
    pub(super) is_counted: bool,
}

impl ReplyHandler {
    /// Looks at the configuration again. It fails if that was changed for a newer stream of this name.
    pub(super) fn refresh(&mut self) -> Result<()> {
        if self.vote.is_some()
            && self.peer.state().stream.as_ref().is_some_and(|it| it.is_superseded)
        {
            return Err(replaced());
        }
        let state = self.log.state();
        self.voter.is_admitted =
            state.configuration.iter().all(|it| it.may_vote(&self.peer.name, self.id));
        self.hold.refresh();
        Ok(())
    }

    /// Returns the reason to keep the peer's replies from the quorum, if there is one.
    pub(super) fn why_not_counted(&self, walsender: &WalSender) -> Option<NoVote> {
        let (released, is_catching_up) =
            (self.log.released().get(), walsender.progress().is_catching_up);
        why_no_vote(Voter { released, is_catching_up, ..self.voter })
    }

    /// Takes every whole message off `input`, and releases commits once for them all. The batch
    /// releases when it is dropped, so no early return can lose a reply that was read.
    pub(super) fn drain(
        &mut self,
        walsender: &mut WalSender,
        input: &mut BytesMut,
        counts: bool,
    ) -> Result<Option<End>> {
        let mut batch = self.vote.as_mut().map(StandbyHandle::batch);
        let mut cast = |ack: Ack| {
            // A reply that does not count is passed on as an empty one. That releases nothing, but
            // still fails if a newer connection has taken the name.
            let counts = counts && ack.flush >= self.term_start;
            let vote = |batch: &mut Batch<'_>| batch.ack(if counts { ack } else { Ack::default() });
            batch.as_mut().map_or(Ok(()), vote).map_err(|error| match error {
                AckError::Replaced => replaced(),
                error => ErrorKind::Unavailable.error(error),
            })
        };
        // A peer that has just gained its vote may not repeat its last reply.
        if counts && !std::mem::replace(&mut self.is_counted, true) {
            cast(walsender.progress().ack)?;
        }
        let end = walsender.handle_input(input, cast);

        // The status is updated before the batch releases, so that a woken commit finds it current.
        let progress = walsender.progress();
        if self.peer.set_progress(progress) {
            self.log.context.announce_change();
        }
        let holds_slot = self.hold.advance(progress.ack.flush);
        drop(batch);
        self.log.publish_release();
        if holds_slot { end } else { Err(replaced()) }
    }
}

impl Drop for ReplyHandler {
    fn drop(&mut self) {
        self.log.peers.end_stream(&self.peer);
    }
}

fn replaced() -> Error {
    ErrorKind::Replaced.error(AckError::Replaced)
}
