//! Runs a stream: the [`Feed`] and the [`Sender`], on a socket and a clock.

use std::sync::Arc;

use bytes::BytesMut;
use tokio::time::Instant;

use super::feed::{Audience, Feed};
use super::sender::{End, Sender};
use crate::replication::error::{Error, ErrorKind, Result, log_closed};
use crate::replication::link::Link;
use crate::replication::liveness::Liveness;
use crate::replication::node::{Node, Peer};
use crate::replication::runtime::{Timer, offload, success};
use crate::replication::status::{StreamKind, StreamStatus};
use crate::replication::wire::backend;
use crate::replication::wire::command::Start;
use crate::wal::TryRead;
use crate::{Ack, SyncState};

pub(super) struct Stream {
    feed: Feed,
    sender: Sender,
    /// The history that one of our standbys has stored. It gets no bytes of any other.
    epoch: Option<u64>,
}

impl Stream {
    /// Checks a request to stream, and grants it. No trim may be under way.
    pub(super) fn prepare(node: &Node, peer: Arc<Peer>, start: &Start) -> Result<Stream> {
        let epoch = start.standby.map(|standby| standby.epoch);
        if epoch.is_some_and(|epoch| epoch != node.epoch()) {
            return Err(new_history());
        }
        // The network may deliver a request long after its standby gave up and connected again.
        if start.standby.is_some() && node.peers.has_overtaken(&peer) {
            return Err(ErrorKind::Unavailable.error("a newer connection has this name"));
        }
        let early = start.standby.is_some() && node.sends_early();
        let end = if early { node.wal.end() } else { node.durable().get() };
        if start.lsn > end {
            let ahead = format!("the stream cannot start at {}: this log ends at {end}", start.lsn);
            return Err(ErrorKind::Unavailable
                .error(ahead)
                .advising("check the position and the address"));
        }
        let audience = match start.standby {
            Some(_) => Audience::OurStandby,
            None => Audience::Other { name: &peer.name, kind: start.kind },
        };
        // A request that cannot be served must not take a name or a slot from one that is.
        if start.kind == StreamKind::Physical {
            Feed::new(node, start.lsn, audience)?;
        }
        let lease =
            start.slot.as_ref().map(|slot| node.slots.acquire(&node.wal, slot, &peer, start));
        let lease = lease.transpose()?;
        let feed = Feed::new(node, lease.as_ref().map_or(start.lsn, |l| l.position), audience)?;

        let proven = lease.as_ref().map_or(start.lsn, |lease| lease.first);
        let first = start.standby.map_or(proven, |standby| standby.first);
        let vote = match node.quorum().filter(|_| start.kind == StreamKind::Physical) {
            Some(quorum) => {
                Some(quorum.connect(&peer.name).map_err(|e| ErrorKind::Unavailable.error(e))?)
            }
            None => None,
        };
        if start.kind == StreamKind::Physical {
            node.peers.introduce(&peer);
        }
        let mut seen = peer.state();
        seen.needs = Some(feed.sent());
        seen.stream = Some(StreamStatus {
            name: peer.name.clone(),
            kind: start.kind,
            slot: start.slot.clone(),
            catching_up: true,
            sent: feed.sent(),
            ack: Ack::default(),
            lag_bytes: 0,
            state: SyncState::Async,
            priority: 0,
            no_vote: Some(format!(
                "it holds the log only from {first}, and commits before that are not known to be \
                 replicated; start it again with an empty directory"
            )),
            reads: feed.reads(),
        });
        drop(seen);
        let sender =
            Sender::new(node, peer, lease, vote.map(|vote| (vote, first)), start.kind, feed.sent());
        Ok(Stream { feed, sender, epoch })
    }
}

pub(super) async fn run(link: &mut Link, node: &Node, stream: Stream) -> Result<End> {
    let Stream { feed, mut sender, epoch } = stream;
    let (peer, lsn) = (Arc::clone(&sender.peer), feed.sent());
    let standby = &peer.name;
    tracing::info!(standby, %lsn, "a stream has started");
    // Our standbys resume from their durable end, which falls only if they have lost their log.
    let is_ours = epoch.is_some();
    if is_ours && let Some(flushed) = node.peers.take_last_flushed(&peer).filter(|&f| f > lsn) {
        let bytes = flushed.get() - lsn.get();
        let advice = "it was emptied or restored; until it has caught up, earlier commits have \
                      one copy fewer, and it must not count in a failover";
        tracing::warn!(standby, %lsn, bytes, advice, "a standby lacks what it had acknowledged");
    }
    let end = pump(link, node, feed, &mut sender, epoch).await;
    if is_ours {
        node.peers.remember(&peer, sender.flushed());
    }
    drop(sender);
    tracing::info!(standby, "a stream has ended");
    end
}

async fn pump(
    link: &mut Link,
    node: &Node,
    mut feed: Feed,
    sender: &mut Sender,
    epoch: Option<u64>,
) -> Result<End> {
    // A primary's history cannot change while it is open.
    let epoch = epoch.filter(|_| node.quorum().is_none());
    let _streaming = node.streaming.subscribe();
    let mut shutdown = std::pin::pin!(node.finishing.closed());
    let (mut is_finishing, mut has_asked) = (false, false);
    let mut liveness = Liveness::new(node.limits.peer_timeout, Instant::now());
    let mut timer = Timer::default();

    backend::put_stream_start(&mut link.output);
    feed.put_keepalive(&mut link.output, false);
    loop {
        if let Some(end) = sender.drain(&mut link.input, node, feed.sent(), feed.reads())? {
            return Ok(end);
        }
        if link.take_activity() {
            liveness.heard(Instant::now());
        }

        // While earlier output is stuck, only replies are read.
        let mut is_idle = false;
        if link.output.is_empty() {
            match feed.fill(&mut link.output, false)? {
                TryRead::NeedsFiles => feed = fill_from_files(feed, &mut link.output).await?,
                filled => is_idle = filled == TryRead::CaughtUp,
            }
            // After the read, because a standby stores an epoch before any of its bytes.
            if epoch.is_some_and(|epoch| epoch != node.epoch()) {
                link.output.clear();
                return Err(new_history());
            }
            if is_finishing && is_idle && sender.has_stored(feed.sent()) {
                return Ok(End::Finished);
            }
            let asks = is_finishing && is_idle && !std::mem::replace(&mut has_asked, true)
                || liveness.needs_progress_report(feed.sent(), sender.received());
            if sender.take_request_for_answer() || asks {
                feed.put_keepalive(&mut link.output, asks);
            }
        }
        #[cfg(test)]
        if let Some(pause) = node.limits.idle_pause.filter(|_| is_idle) {
            tokio::time::sleep(pause).await;
        }

        // Each of these registers and then checks again, so nothing since the fill is missed.
        let may_fill = link.output.is_empty();
        let may_vote = sender.starts_late.map(|first| node.wait_until_unneeded(first));
        tokio::select! {
            biased;
            exchanged = link.exchange() => exchanged?,
            more = feed.wait(), if may_fill => {
                more.map_err(|_| log_closed())?;
            }
            () = success(may_vote) => {}
            () = &mut shutdown, if !is_finishing => is_finishing = true,
            () = timer.expired(liveness.deadline()) => {
                if link.take_activity() {
                    liveness.heard(Instant::now());
                } else if liveness.needs_ping(Instant::now())? {
                    feed.put_keepalive(&mut link.output, true);
                }
            }
        }
    }
}

async fn fill_from_files(mut feed: Feed, out: &mut BytesMut) -> Result<Feed> {
    let mut batch = std::mem::take(out);
    (feed, *out) = offload(move || feed.fill(&mut batch, true).map(|_| (feed, batch))).await?;
    Ok(feed)
}

fn new_history() -> Error {
    ErrorKind::Unavailable.error("there is a new epoch; check the history again")
}
