//! The listening half of a stream: it checks a peer's replies, and turns them into votes.
//!
//! It has no socket and no clock.

use std::sync::Arc;

use bytes::BytesMut;

use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::node::{AcquiredSlot, Node, Peer};
use crate::replication::status::StreamKind;
use crate::replication::wire::command::logical_position;
use crate::replication::wire::frontend::{Feedback, MESSAGE_BYTES_MAX};
use crate::replication::wire::{Frame, malformed};
use crate::wal::ReadCounters;
use crate::{Ack, AckError, Batch, Lsn, Mode, StandbyHandle};

/// How a stream ends well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The peer wants to send commands again.
    CopyDone,
    Terminate,
    /// We are shutting down, and the peer has everything.
    Finished,
}

pub(super) struct Sender {
    pub(super) peer: Arc<Peer>,
    lease: Option<AcquiredSlot>,
    /// Present on a primary's physical streams.
    vote: Option<StandbyHandle>,
    /// The first position that the peer holds, for as long as unreleased commits may lie below it.
    /// An acknowledgement claims the whole log before it, so until then it has no vote.
    pub(super) starts_late: Option<Lsn>,
    /// It is catching up until it has been sent this much, so that under `FIRST` a standby that
    /// comes back from far behind does not hold up commits.
    catch_up_to: Lsn,
    start: Lsn,
    /// Whether its last reply has been given to the quorum.
    is_counted: bool,
    heard: Heard,
}

/// What has come from the peer.
#[derive(Default)]
struct Heard {
    is_logical: bool,
    ack: Ack,
    wants_answer: bool,
}

impl Sender {
    pub(super) fn new(
        node: &Node,
        peer: Arc<Peer>,
        lease: Option<AcquiredSlot>,
        vote: Option<(StandbyHandle, Lsn)>,
        kind: StreamKind,
        start: Lsn,
    ) -> Sender {
        let (vote, starts_late) = vote.unzip();
        let catch_up_to = node.durable().get();
        let heard = Heard { is_logical: kind == StreamKind::Logical, ..Heard::default() };
        Sender { peer, lease, vote, starts_late, catch_up_to, start, is_counted: false, heard }
    }

    /// Takes every whole message off `input`, and releases once for them all. The batch does that
    /// when it is dropped, so no way out of here can lose a reply that was read.
    pub(super) fn drain(
        &mut self,
        input: &mut BytesMut,
        node: &Node,
        sent: Lsn,
        reads: ReadCounters,
    ) -> Result<Option<End>> {
        let released = node.quorum().map_or(Lsn::ZERO, |quorum| quorum.released(Mode::Flush));
        self.starts_late.take_if(|first| *first <= released.max(node.trimmed.get()));
        let catching_up = sent < self.catch_up_to;
        let counts = self.starts_late.is_none() && !catching_up;

        let mut batch = self.vote.as_mut().map(StandbyHandle::batch);
        let mut cast = |ack: Ack| {
            // A reply that does not count still finds out whether the name has been taken.
            let vote = |batch: &mut Batch<'_>| batch.ack(if counts { ack } else { Ack::default() });
            batch.as_mut().map_or(Ok(()), vote).map_err(|error| match error {
                AckError::Replaced => replaced(),
                error => ErrorKind::Unavailable.error(error),
            })
        };
        if counts && !std::mem::replace(&mut self.is_counted, true) {
            cast(self.heard.ack)?;
        }
        let end = self.heard.read(input, sent, cast);

        // Before the release, so that whoever it wakes finds the status up to date.
        let mut seen = self.peer.state();
        seen.needs = seen.needs.max(Some(self.heard.stored()));
        if let Some(stream) = &mut seen.stream {
            (stream.sent, stream.ack, stream.reads) = (sent, self.heard.ack, reads);
            stream.catching_up = catching_up;
            stream.no_vote.take_if(|_| self.starts_late.is_none());
        }
        drop(seen);
        let holds_slot =
            self.lease.as_ref().is_none_or(|lease| lease.advance(self.heard.ack.flush));
        if holds_slot { end } else { Err(replaced()) }
    }

    pub(super) fn take_request_for_answer(&mut self) -> bool {
        std::mem::take(&mut self.heard.wants_answer)
    }

    /// How much the peer has said that it received, or else where its stream began.
    pub(super) fn received(&self) -> Lsn {
        self.heard.ack.write.max(self.heard.ack.flush).max(self.start)
    }

    /// The flush position in the peer's last reply.
    pub(super) fn flushed(&self) -> Lsn {
        self.heard.ack.flush
    }

    pub(super) fn has_stored(&self, lsn: Lsn) -> bool {
        self.peer.state().needs >= Some(lsn)
    }
}

impl Heard {
    fn read(
        &mut self,
        input: &mut BytesMut,
        sent: Lsn,
        mut cast: impl FnMut(Ack) -> Result<()>,
    ) -> Result<Option<End>> {
        while let Some(frame) = Frame::take(input, MESSAGE_BYTES_MAX)? {
            match Feedback::parse(frame)? {
                Feedback::Reply { ack, wants_answer } => {
                    let ack = match self.is_logical {
                        true => Ack::from_fn(|mode| logical_position(ack.get(mode))),
                        false => ack,
                    };
                    let highest = ack.write.max(ack.flush).max(ack.apply);
                    if highest > sent {
                        return Err(malformed(format_args!(
                            "an acknowledgement of {highest}, but has been sent only up to {sent}"
                        )));
                    }
                    cast(ack)?;
                    self.ack = ack;
                    self.wants_answer |= wants_answer;
                }
                Feedback::HotStandby => {}
                Feedback::CopyDone => return Ok(Some(End::CopyDone)),
                Feedback::Terminate => return Ok(Some(End::Terminate)),
            }
        }
        Ok(None)
    }

    /// Some clients never report a flush.
    fn stored(&self) -> Lsn {
        if self.ack.flush == Lsn::ZERO { self.ack.write } else { self.ack.flush }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut seen = self.peer.state();
        (seen.needs, seen.stream) = (None, None);
    }
}

fn replaced() -> Error {
    ErrorKind::Replaced.error(AckError::Replaced)
}
