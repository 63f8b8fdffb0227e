//! What one server is proven to hold, from one start to the next.
//!
//! A replay position says nothing of whose WAL was replayed. A survey ties the server's walreceiver
//! to an upstream. From then on the server inherits what that upstream holds, as far as that
//! walreceiver has flushed and the server has replayed.

use super::lineage::Lineage;
use crate::Lsn;
use crate::postgres::probe::{ConnectionId, Primary, Receiver, Recovery, Server, Stream};
use crate::postgres::{StandbyStatus, Token};

#[derive(Clone, Debug)]
pub(super) struct Node {
    /// The last look.
    pub(super) server: Server,
    startup: Option<ConnectionId>,
    /// The WAL of other servers that this one has replayed.
    applied: Lineage,
    feed: Option<Feed>,
}

/// The WAL that the server's latest walreceiver has got, on one timeline.
#[derive(Clone, Debug)]
struct Feed {
    /// The walreceiver, when it was last seen. A poll of its upstream can raise its `flushed`.
    receiver: Receiver,
    is_streaming: bool,
    /// The connection, once a survey has proven it.
    stream: Option<Stream>,
    /// What the upstream holds.
    source: Lineage,
    /// How much of this walreceiver's WAL is known to be replayed.
    replayed: Lsn,
}

impl Node {
    pub(super) fn new(look: &Recovery) -> Node {
        let Recovery { server, startup, .. } = *look;
        Node { server, startup, applied: Lineage::default(), feed: None }
    }

    pub(super) fn record(&mut self, look: &Recovery) {
        if let Some(primary) = look.server.primary {
            self.promote(primary);
        } else if look.startup != self.startup || look.server.replayed < self.server.replayed {
            // After a backend's crash, replay begins again and may take another timeline.
            *self = Node::new(look);
        }
        self.server = look.server;

        if let Some(receiver) = &look.receiver {
            let known = self.feed.take().filter(|feed| feed.receiver.id == receiver.id);
            self.feed = Some(Feed::of(receiver, known));
        }
        let Some(feed) = &mut self.feed else { return };
        feed.is_streaming = look.receiver.is_some();
        // Any walreceiver that came since would have changed how far the server has received.
        if feed.is_streaming || look.server.received == feed.receiver.flushed {
            feed.replayed = feed.replayed.max(look.server.replayed.min(feed.receiver.flushed));
        }
    }

    /// Takes in the walsenders of `upstream`, whose rows may be newer than the last look.
    pub(super) fn record_senders(&mut self, upstream: &Primary, standbys: &[StandbyStatus]) {
        let Some(Feed { stream: Some(stream), receiver, replayed, .. }) = &mut self.feed else {
            return;
        };
        if (stream.upstream, receiver.timeline) != (upstream.id(), upstream.origin.timeline.id) {
            return;
        }
        // The connection is one of these, so only what all of them report is certain.
        let acks = stream.senders.iter().map(|id| {
            let standby = standbys.iter().find(|s| s.id == *id && s.excluded.is_none());
            standby.map(|standby| standby.ack).unwrap_or_default()
        });
        let flushed = acks.clone().map(|ack| ack.flush).min().unwrap_or_default();
        receiver.flushed = receiver.flushed.max(flushed);
        *replayed = acks.map(|ack| ack.apply).min().unwrap_or_default().max(*replayed);
    }

    /// A promotion first replays all that was flushed. But if a timeline was skipped, the server may
    /// have followed that one, and dropped what it had not yet replayed.
    fn promote(&mut self, primary: Primary) {
        let Some(Feed { receiver, source, .. }) = self.feed.take() else { return };
        if receiver.timeline.checked_add(1) == Some(primary.origin.timeline.id) {
            let kept = receiver.flushed.min(primary.recovered.unwrap_or_default());
            self.applied.inherit(&source, receiver.timeline, kept);
        }
    }

    pub(super) fn attach(&mut self, stream: &Stream) {
        if let Some(feed) = self.feed.as_mut().filter(|feed| feed.receiver.id == stream.receiver) {
            feed.stream = Some(stream.clone());
        }
    }

    /// Takes in what the upstream holds, and returns whether that was news.
    pub(super) fn inherit(&mut self, upstream: &Lineage) -> bool {
        let Some(Feed { receiver, source, replayed, .. }) = &mut self.feed else { return false };
        let before = source.clone();
        source.inherit(upstream, receiver.timeline, Lsn::MAX);
        self.applied.inherit(source, receiver.timeline, *replayed);
        *source != before
    }

    /// Drops all that was proven.
    pub(super) fn forget(&mut self) {
        (self.applied, self.feed) = (Lineage::default(), None);
    }

    /// Returns `true` if a query on this server sees the token's commit, once that is flushed.
    pub(super) fn has_applied(&self, token: Token) -> bool {
        self.applied.covers(token) || self.server.primary.is_some_and(|p| p.origin == token.origin)
    }

    /// Returns the WAL that a standby of this server can get from it.
    pub(super) fn held(&self) -> Lineage {
        let mut held = self.applied.clone();
        if let Some(primary) = self.server.primary {
            held.add(primary.origin.at(Lsn::MAX));
        } else if let Some(Feed { receiver, source, .. }) = &self.feed {
            held.inherit(source, receiver.timeline, receiver.flushed);
        }
        held
    }

    /// Returns `true` if this is a standby that is behind the token, and may yet get its commit.
    pub(super) fn may_get(&self, token: Token) -> bool {
        let has_moved_on = |Feed { receiver, source, .. }: &Feed| {
            let is_later = |rival: &Token| rival.origin.started > token.origin.started;
            (receiver.timeline > token.timeline() || source.rivals(token).any(is_later))
                && !source.covers(token)
        };
        self.server.id.system == token.system_identifier()
            && self.server.replayed < token.lsn
            && !self.feed.as_ref().is_some_and(has_moved_on)
    }

    /// Returns `true` if this standby has replayed WAL of another run, on the timeline of `primary`,
    /// where `primary` has its own. If the records happen to line up, PostgreSQL lets it stream on.
    pub(super) fn has_diverged_from(&self, primary: &Primary) -> bool {
        let shared = primary.recovered.unwrap_or(primary.flushed);
        self.server.primary.is_none()
            && self.applied.rivals(primary.token()).any(|rival| rival.lsn > shared)
    }

    /// Returns `true` if the server's last walreceiver went by `name`.
    pub(super) fn goes_by(&self, name: &str) -> bool {
        self.feed.as_ref().is_some_and(|feed| feed.receiver.goes_by(name))
    }

    pub(super) fn stream(&self) -> Option<&Stream> {
        self.feed.as_ref()?.stream.as_ref()
    }

    /// Returns the timeline that the server writes or streams, if that is known.
    pub(super) fn timeline(&self) -> Option<u32> {
        let streamed = self.feed.as_ref().map(|feed| feed.receiver.timeline);
        self.server.primary.map(|primary| primary.origin.timeline.id).or(streamed)
    }

    /// Returns `true` if the server streams from an upstream that has yet to be identified.
    pub(super) fn wants_survey(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| feed.is_streaming && feed.stream.is_none())
    }
}

impl Feed {
    /// Returns the feed of `receiver`, given what was `known` of the same process.
    fn of(receiver: &Receiver, known: Option<Feed>) -> Feed {
        let mut receiver = receiver.clone();
        match known {
            Some(known) if known.receiver.timeline == receiver.timeline => {
                receiver.flushed = receiver.flushed.max(known.receiver.flushed);
                Feed { receiver, ..known }
            }
            // A connection outlasts its upstream's promotion, but what it had flushed may not.
            known => Feed {
                receiver,
                is_streaming: true,
                stream: known.and_then(|known| known.stream),
                source: Lineage::default(),
                replayed: Lsn::ZERO,
            },
        }
    }
}
