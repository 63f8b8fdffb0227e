//! Runs a [`WalSender`] on a connection, and passes its peer's replies on to the quorum and the slot.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::sleep;

use crate::replication::error::{Error, ErrorKind, Result, log_closed};
use crate::replication::io::link::Link;
use crate::replication::io::time::{Timer, now, success};
use crate::replication::node::{AcquiredSlot, Node, Peer, StreamState};
use crate::replication::proto::vote::{Candidate, NoVote, why_no_vote};
use crate::replication::proto::walsender::{Audience, End, Transmit, WalSender};
use crate::replication::proto::wire::command::Start;
use crate::replication::status::StreamKind;
use crate::wal::Role;
use crate::{Ack, AckError, Batch, Lsn, Mode, StandbyHandle};

/// How often a stream that lacks an awaited commit looks whether it may vote.
const REQUIRED_COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// A request to stream that has been granted.
pub(super) struct Stream {
    walsender: WalSender,
    replies: ReplyHandler,
    /// If this node is a standby, the latest epoch that the peer has stored. This node's history can
    /// change while it streams, and the peer must get no bytes of an epoch that it has not stored.
    epoch: Option<u64>,
}

impl Stream {
    /// Checks a request to stream, and grants it. No trim may be under way. This blocks.
    pub(super) fn prepare(
        node: &Arc<Node>,
        peer: Arc<Peer>,
        start: &Start,
        sends_early: bool,
    ) -> Result<Stream> {
        let Start { kind, standby, .. } = *start;
        let epoch = standby.map(|standby| standby.epoch);
        check_epoch(node, epoch)?;
        // The network may deliver a request long after its standby gave up and connected again.
        if standby.is_some() && node.peers.has_newer_stream(&peer) {
            return Err(ErrorKind::Unavailable.error("a newer connection has this name"));
        }
        let early = standby.is_some() && sends_early;
        let end = if early { node.wal.end() } else { node.wal.durable().get() };
        if start.lsn > end {
            let ahead = format!("the stream cannot start at {}: this log ends at {end}", start.lsn);
            return Err(ErrorKind::Unavailable
                .error(ahead)
                .advising("check the position and the address"));
        }

        let audience = match kind {
            StreamKind::Physical if standby.is_some() => Audience::Standby { early },
            StreamKind::Physical => Audience::Physical,
            StreamKind::Logical => {
                Audience::Logical { takes_empty_messages: peer.name != "pg_recvlogical" }
            }
        };
        let open =
            |from| WalSender::new(&node.wal, from, audience, node.limits.peer_timeout, now());
        // A physical stream opens its reader first, so that a request for a trimmed position does not
        // take the slot from a running stream. A logical one needs its slot to know where it starts.
        let physical = (kind == StreamKind::Physical).then(|| open(start.lsn)).transpose()?;
        let acquire = |name: &String| node.slots.acquire(&node.wal, name, &peer, start);
        let slot = start.slot.as_ref().map(acquire).transpose()?;
        let (from, proven) =
            slot.as_ref().map_or((start.lsn, start.lsn), |s| (s.position, s.first));
        let walsender = physical.map_or_else(|| open(from), Ok)?;

        let quorum = node.quorum().filter(|_| kind == StreamKind::Physical);
        let vote = quorum.map(|quorum| quorum.connect(&peer.name)).transpose();
        let vote = vote.map_err(|error| ErrorKind::Unavailable.error(error))?;
        let first = standby.map_or(proven, |standby| standby.first);
        // Our standbys begin with a whole unit.
        let first_unit =
            if standby.is_some() || vote.is_none() { first } else { node.first_unit_from(first) };
        let listed = StreamState {
            kind,
            slot: start.slot.clone(),
            is_ours: standby.is_some(),
            first,
            first_unit,
            lacks_required_commit: false,
            is_superseded: false,
            progress: walsender.progress(),
        };
        node.peers.begin_stream(&peer, listed);
        let node = Arc::clone(node);
        let epoch = epoch.filter(|_| node.role() == Role::Standby);
        let replies = ReplyHandler {
            node,
            peer,
            slot,
            vote,
            kind,
            first,
            first_unit,
            lacks_required_commit: false,
            is_counted: false,
        };
        Ok(Stream { walsender, replies, epoch })
    }

    /// Streams until the peer or the node ends the stream.
    pub(super) async fn run(self, link: &mut Link) -> Result<End> {
        let (standby, lsn) = (self.replies.peer.name.clone(), self.walsender.progress().sent);
        tracing::info!(standby, %lsn, "a stream has started");
        let end = self.drive(link).await;
        tracing::info!(standby, "a stream has ended");
        end
    }

    async fn drive(self, link: &mut Link) -> Result<End> {
        let Stream { mut walsender, mut replies, epoch } = self;
        let node = Arc::clone(&replies.node);
        let (_tracked, mut shutdown) = (node.streams.token(), pin!(node.shutdown.cancelled()));
        let mut timer = Timer::default();
        walsender.start(&mut link.output, now());
        loop {
            let no_vote = replies.why_not_counted(&walsender);
            if let Some(end) = replies.drain(&mut walsender, &mut link.input, no_vote.is_none())? {
                return Ok(end);
            }
            let time = now();
            if link.take_activity() {
                walsender.handle_activity(time);
            }

            // While earlier output is stuck, nothing is added to it, and only replies are read.
            if link.output.is_empty() {
                let mut transmit = walsender.poll_transmit(&mut link.output, false, time)?;
                if transmit == Transmit::NeedsFiles {
                    let mut out = std::mem::take(&mut link.output);
                    let read = move || {
                        Ok((walsender.poll_transmit(&mut out, true, time)?, walsender, out))
                    };
                    (transmit, walsender, link.output) = node.transport.run_blocking(read).await?;
                }
                // The epoch is checked after the read, because this node stores a new epoch before it
                // takes that epoch's bytes.
                check_epoch(&node, epoch).inspect_err(|_| link.output.clear())?;
                if transmit == Transmit::Finished {
                    return Ok(End::Finished);
                }
            }

            // Each wait below registers and then checks again, so no record since the read is missed.
            let has_room = link.output.is_empty();
            let gains_vote = match no_vote {
                Some(NoVote::StartsLate { first }) if !replies.lacks_required_commit => {
                    Some(node.wait_until_settled(first))
                }
                _ => None,
            };
            let write_demand = node.quorum().filter(|_| walsender.merges_replies());
            let write_demand = write_demand.map(|quorum| quorum.demand(Mode::Write));
            tokio::select! {
                biased;
                exchanged = link.exchange() => exchanged?,
                more = walsender.wait(), if has_room => more.map(drop).map_err(|_| log_closed())?,
                () = success(gains_vote) => {}
                () = async { sleep(REQUIRED_COMMIT_INTERVAL).await }, if replies.lacks_required_commit => {}
                () = success(write_demand) => walsender.handle_write_demand(&mut link.output),
                () = &mut shutdown, if !walsender.is_shutting_down() => walsender.handle_shutdown(),
                () = timer.expired(walsender.deadline()) => match link.take_activity() {
                    true => walsender.handle_activity(now()),
                    false => walsender.handle_timeout(&mut link.output, now())?,
                },
            }
        }
    }
}

/// Fails if `epoch` is given, and is no longer the latest of the node's log.
fn check_epoch(node: &Node, epoch: Option<u64>) -> Result<()> {
    if epoch.is_some() && epoch != node.wal.latest_epoch() {
        return Err(ErrorKind::Unavailable.error("there is a new epoch; check the history again"));
    }
    Ok(())
}

/// Turns a peer's replies into votes, moves its slot, and keeps its status up to date.
struct ReplyHandler {
    node: Arc<Node>,
    peer: Arc<Peer>,
    slot: Option<AcquiredSlot>,
    /// The peer's place in the quorum, which a primary's physical streams have.
    vote: Option<StandbyHandle>,
    kind: StreamKind,
    /// The position from which the peer has stored everything.
    first: Lsn,
    /// The peer holds all of each unit of records that ends after this.
    first_unit: Lsn,
    lacks_required_commit: bool,
    /// Whether the peer's replies are being given to the quorum.
    is_counted: bool,
}

impl ReplyHandler {
    /// Returns the reason to keep the peer's replies from the quorum, if there is one.
    fn why_not_counted(&mut self, walsender: &WalSender) -> Option<NoVote> {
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
            // The quorum enforces these three rules itself, at the moment when it counts.
            is_superseded: false,
            is_listed: true,
            reports_flush: true,
        })
    }

    /// Takes every whole message off `input`, and releases commits once for them all. The batch
    /// releases when it is dropped, so no early return can lose a reply that was read.
    fn drain(
        &mut self,
        walsender: &mut WalSender,
        input: &mut BytesMut,
        counts: bool,
    ) -> Result<Option<End>> {
        let mut batch = self.vote.as_mut().map(StandbyHandle::batch);
        let mut cast = |ack: Ack| {
            // A reply that does not count is passed on as an empty one. That releases nothing, but
            // still fails if a newer connection has taken the name.
            let vote = |batch: &mut Batch<'_>| batch.ack(if counts { ack } else { Ack::default() });
            batch.as_mut().map_or(Ok(()), vote).map_err(|error| match error {
                AckError::Replaced => replaced(),
                error => ErrorKind::Unavailable.error(error),
            })
        };
        // A peer that has just gained its vote may not repeat its last reply.
        if counts && !std::mem::replace(&mut self.is_counted, true) {
            self.node.requirements.admit(self.first_unit);
            cast(walsender.progress().ack)?;
        }
        let end = walsender.handle_input(input, cast);

        // The status is updated before the batch releases, so that a woken commit finds it current.
        let progress = walsender.progress();
        if self.peer.set_progress(progress, self.lacks_required_commit) {
            self.node.announce_change();
        }
        let holds_slot = self.slot.as_ref().is_none_or(|slot| slot.advance(progress.ack.flush));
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
