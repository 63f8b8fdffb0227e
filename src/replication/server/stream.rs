//! Runs a [`WalSender`] on a connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::notices::{Bulletins, Releases};
use super::replies::ReplyHandler;
use crate::Mode;
use crate::replication::error::{ErrorKind, Result, log_closed};
use crate::replication::net::link::Link;
use crate::replication::net::time::{Timer, now, success};
use crate::replication::node::{Evidence, Node, Peer, StreamState};
use crate::replication::proto::standing::Membership;
use crate::replication::proto::vote::NoVote;
use crate::replication::proto::walsender::{Audience, End, Transmit, WalSender};
use crate::replication::proto::wire::command::Start;
use crate::replication::status::StreamKind;
use crate::wal::Role;

/// How often a stream that lacks an awaited commit looks whether it may vote.
const REQUIRED_COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// A request to stream that has been granted.
pub(super) struct Stream {
    walsender: WalSender,
    replies: ReplyHandler,
    releases: Option<Releases>,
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
        let fetches = standby.is_some_and(|standby| standby.fetches);
        let standby = standby.filter(|_| !fetches);
        if !fetches {
            check_follower(node, &peer, kind)?;
        }
        // The network may deliver a request long after its standby gave up and connected again.
        if standby.is_some() && node.peers.has_newer_stream(&peer) {
            return Err(ErrorKind::Unavailable.error("a newer connection has this name"));
        }
        let early = standby.is_some() && sends_early;
        let end = if early || fetches { node.wal.end() } else { node.wal.durable().get() };
        if start.lsn > end {
            let ahead = format!("the stream cannot start at {}: this log ends at {end}", start.lsn);
            return Err(ErrorKind::Unavailable
                .error(ahead)
                .advising("check the position and the address"));
        }

        let audience = match kind {
            StreamKind::Physical if fetches => Audience::Candidate,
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

        let quorum = node.quorum().filter(|_| kind == StreamKind::Physical && !fetches);
        let vote = quorum.map(|quorum| quorum.connect(&peer.name)).transpose();
        let vote = vote.map_err(|error| ErrorKind::Unavailable.error(error))?;
        let first = standby.map_or(proven, |standby| standby.first);
        // Our standbys begin with a whole unit.
        let first_unit =
            if standby.is_some() || vote.is_none() { first } else { node.first_unit_from(first) };
        let applies_from = standby.and_then(|standby| standby.applies_from).unwrap_or_default();
        let listed = StreamState {
            kind,
            slot: start.slot.clone(),
            is_ours: standby.is_some(),
            first,
            first_unit,
            applies_from,
            lacks_required_commit: false,
            is_superseded: false,
            membership: standby.and_then(|standby| standby.membership),
            evidence: Evidence::default(),
            progress: walsender.progress(),
        };
        node.peers.begin_stream(&peer, listed);
        let membership = peer.membership();
        // Only what the others say from now on can confirm a standby that does not count.
        if membership.is_some_and(|membership| membership != Membership::Counts) {
            node.issue_bulletin();
        }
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
            bulletins: Bulletins::new(membership),
        };
        Ok(Stream { walsender, replies, releases: Releases::new(standby), epoch })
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
        let Stream { mut walsender, mut replies, mut releases, epoch } = self;
        let node = Arc::clone(&replies.node);
        let (_tracked, mut shutdown) = (node.streams.token(), pin!(node.shutdown.cancelled()));
        let mut timer = Timer::default();
        walsender.start(&mut link.output, now());
        // Bulletins are rare, so this wait stays registered from turn to turn.
        let mut next_bulletin = node.bulletin_serial().wait(1);
        loop {
            replies.bulletins.poll_transmit(&node, &replies.peer, &mut link.output);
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
                if let Some(releases) = &mut releases {
                    releases.poll_transmit(
                        &node,
                        walsender.progress().sent,
                        &mut link.output,
                        time.instant,
                    );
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
                Ok(serial) = &mut next_bulletin, if has_room => {
                    next_bulletin = node.bulletin_serial().wait(serial.get() + 1);
                }
                () = Releases::wait(releases.as_mut(), &node), if has_room => {}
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

/// Fails if `peer` must not follow this node.
fn check_follower(node: &Node, peer: &Peer, kind: StreamKind) -> Result<()> {
    // A standby tries again after this, and may find the new primary.
    node.check_leading().map_err(|deposed| ErrorKind::Unavailable.error(deposed))?;
    match node.own_vote().filter(|own| own.eq_ignore_ascii_case(&peer.name)) {
        Some(name) if kind == StreamKind::Physical => Err(ErrorKind::Invalid
            .error(format_args!("the primary itself is called {name}"))
            .advising("give each node a name of its own")),
        _ => Ok(()),
    }
}
