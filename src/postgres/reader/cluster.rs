//! What each host is proven to have applied. It has no socket and no clock.
//!
//! A replica's replay position says nothing of whose WAL it replayed. A [survey](Survey) ties its
//! walreceiver to an upstream, and from then on it inherits what that upstream holds, as far as that
//! walreceiver has flushed and the replica has replayed.

use std::time::Duration;

use tokio::time::Instant;

use crate::Lsn;
use crate::postgres::history::Timeline;
use crate::postgres::lineage::Lineage;
use crate::postgres::receiver::Recovery;
use crate::postgres::server::{Server, ServerId};
use crate::postgres::session::WAL_PAGE;
use crate::postgres::standby::ConnectionId;
use crate::postgres::survey::Survey;
use crate::postgres::{Error, ErrorKind, Token};

/// A walreceiver gets its last WAL after the last look that finds it running. If the next look ends
/// within this time and finds none, that WAL is taken to be its own. For it to be another's, a second
/// upstream on the same timeline must have been connected to, replayed from and lost in that time.
pub(super) const LONGEST_GAP: Duration = Duration::from_millis(500);

/// The hosts, in the order of the connection string.
#[derive(Clone, Debug)]
pub(super) struct Cluster(pub(super) Vec<Host>);

#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    /// The last look that succeeded.
    last: Option<Answer>,
    /// Why the last look failed, if it did.
    error: Option<Error>,
    applied: Lineage,
    feed: Option<Feed>,
}

#[derive(Clone, Copy, Debug)]
struct Answer {
    asked: Instant,
    server: Server,
    startup: Option<ConnectionId>,
}

/// The WAL that one walreceiver has got on one timeline.
#[derive(Clone, Debug)]
struct Feed {
    receiver: ConnectionId,
    timeline: u32,
    upstream: Option<ServerId>,
    /// What the upstream holds.
    source: Lineage,
    flushed: Lsn,
    /// When the last look that found the walreceiver began.
    seen: Instant,
    /// How far the server had received when the walreceiver was first found to have ended.
    end: Option<Lsn>,
}

/// What a wait may expect, when no replica can serve it yet.
#[derive(Debug)]
pub(super) enum Outlook {
    /// A replica is behind, or away.
    Coming,
    /// A host has the token's history, but no replica is known to stream from it.
    Unidentified(Error),
    Failed(Error),
}

impl Cluster {
    /// Records a look at `host` that began at `asked`, and ended at `now`.
    pub(super) fn record(&mut self, host: usize, found: &Recovery, asked: Instant, now: Instant) {
        self.0[host].record(found, asked, now);
        self.inherit();
    }

    /// Records a look that failed. Returns `true` if the last did not fail in the same way.
    pub(super) fn fail(&mut self, host: usize, error: Error) -> bool {
        let kind = error.kind();
        self.0[host].error.replace(error).is_none_or(|last| last.kind() != kind)
    }

    pub(super) fn add_survey(&mut self, survey: &Survey) {
        for stream in &survey.streams {
            if let Host { last: Some(last), feed: Some(feed), .. } =
                &mut self.0[stream.standby.host]
                && (last.server.id, feed.receiver) == (stream.standby, stream.receiver)
            {
                feed.upstream = Some(stream.upstream);
            }
        }
        self.inherit();
    }

    /// Returns `true` if a replica streams from an upstream that has yet to be identified.
    pub(super) fn wants_survey(&self) -> bool {
        let mut feeds = self.0.iter().filter(|h| h.standby().is_some()).flat_map(|h| &h.feed);
        feeds.any(|feed| feed.end.is_none() && feed.upstream.is_none())
    }

    /// Returns `true` if a replica has received the token's position, but may be unable to apply it
    /// because the primary has flushed only a part of the record there.
    pub(super) fn needs_flush(&self, token: Token) -> bool {
        self.0.iter().filter_map(Host::standby).any(|Answer { server, .. }| {
            server.received.get().is_multiple_of(WAL_PAGE)
                && server.replayed < token.lsn
                && token.lsn <= server.received
        })
    }

    /// Fails unless a host is a standby, and answers.
    pub(super) fn check_has_standby(&self) -> Result<(), Error> {
        if self.0.iter().any(|host| host.standby().is_some()) {
            return Ok(());
        }
        let error = self.0.iter().filter_map(|host| host.error.clone()).reduce(Error::and);
        Err(error.unwrap_or_else(|| {
            Error::config("no host is a standby; list the replicas as well as the primary")
        }))
    }

    pub(super) fn outlook(&self, token: Token) -> Outlook {
        match self.check_has_standby() {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Outlook::Coming,
            Err(error) => return Outlook::Failed(error),
            Ok(()) if self.0.iter().any(|host| host.may_apply(token)) => return Outlook::Coming,
            Ok(()) => {}
        }
        if self.0.iter().any(|host| host.error.is_none() && host.held().covers(token)) {
            Outlook::Unidentified(Error::other_history(
                "no replica was seen to stream from the server that has the commit; list every \
                 host that the replicas stream through, or read from the primary",
            ))
        } else {
            Outlook::Failed(Error::other_history(
                "no host is proven to have the commit: its server is not listed, or was away, \
                 restarted or replaced before a replica was seen to stream it; read from the \
                 primary",
            ))
        }
    }

    /// Passes what each host holds on to those that stream from it, until nothing changes.
    fn inherit(&mut self) {
        for _ in 0..self.0.len() {
            let mut has_changed = false;
            for index in 0..self.0.len() {
                let upstream = self.0[index].feed.as_ref().and_then(|feed| feed.upstream);
                let held = upstream.and_then(|id| {
                    let host = &self.0[id.host];
                    (host.last?.server.id == id).then(|| host.held())
                });
                has_changed |= self.0[index].inherit(&held.unwrap_or_default());
            }
            if !has_changed {
                return;
            }
        }
    }
}

impl Host {
    /// Returns when this replica was last asked, if it had applied the token's commit.
    pub(super) fn confirmed(&self, token: Token) -> Option<Instant> {
        self.standby().filter(|_| self.applied.covers(token)).map(|answer| answer.asked)
    }

    pub(super) fn is_primary(&self) -> bool {
        self.error.is_none() && self.last.is_some_and(|last| last.server.primary.is_some())
    }

    /// Returns the last answer, if the host is a standby that answers.
    fn standby(&self) -> Option<&Answer> {
        self.last.as_ref().filter(|last| self.error.is_none() && last.server.primary.is_none())
    }

    /// Returns `true` if this replica has the token's commit, or may yet get it.
    fn may_apply(&self, token: Token) -> bool {
        let Some(Answer { server, .. }) = self.standby() else { return false };
        let has_moved_on = |feed: &Feed| {
            (feed.timeline > token.timeline.id || feed.source.has_run_after(token))
                && !feed.source.covers(token)
        };
        let is_behind = server.system == token.timeline.system && server.replayed < token.lsn;
        self.applied.covers(token) || is_behind && !self.feed.as_ref().is_some_and(has_moved_on)
    }

    /// Returns the WAL that a standby of this host can get from it.
    fn held(&self) -> Lineage {
        let mut held = self.applied.clone();
        if let Some(primary) = self.last.and_then(|last| last.server.primary) {
            held.add(primary.token().at(Lsn::MAX));
        } else if let Some(feed) = &self.feed {
            held.inherit(&feed.source, feed.timeline, feed.flushed);
        }
        held
    }

    /// Takes in what the upstream holds, and returns whether that was news.
    fn inherit(&mut self, upstream: &Lineage) -> bool {
        let Host { last: Some(last), feed: Some(feed), applied, .. } = self else { return false };
        let before = feed.source.clone();
        feed.source.inherit(upstream, feed.timeline, Lsn::MAX);
        applied.inherit(&feed.source, feed.timeline, feed.flushed.min(last.server.replayed));
        feed.source != before
    }

    fn record(&mut self, found: &Recovery, asked: Instant, now: Instant) {
        let Recovery { server, startup, .. } = *found;
        // After a restart or a backend's crash, replay begins again and may take another timeline.
        let is_same_recovery = |last: Answer| {
            last.server.id == server.id
                && last.server.replayed <= server.replayed
                && (last.startup == startup || server.primary.is_some())
        };
        if !self.last.is_some_and(is_same_recovery) {
            *self = Host::default();
        }
        (self.last, self.error) = (Some(Answer { asked, server, startup }), None);

        match &found.receiver {
            None => self.feed = self.feed.take().and_then(|feed| feed.ended(&server, now)),
            Some(receiver) => {
                let Some(id) = receiver.id else { return };
                let known = self.feed.take().filter(|feed| feed.receiver == id);
                let upstream = known.as_ref().and_then(|feed| feed.upstream);
                let timeline = receiver.timeline;
                let known = known.filter(|feed| feed.timeline == timeline);
                let mut source = known.map(|feed| feed.source).unwrap_or_default();
                // A three-part token asks only for the timeline, which needs no survey.
                let system = server.system;
                let timeline = Timeline { system, id: timeline };
                source.add(Token { timeline, lsn: Lsn::MAX, started: None });
                self.feed = Some(Feed {
                    receiver: id,
                    timeline: timeline.id,
                    upstream,
                    source,
                    flushed: receiver.flushed,
                    seen: asked,
                    end: None,
                });
            }
        }
    }
}

impl Feed {
    /// Updates a feed whose walreceiver has ended. A standby replays all that it has received
    /// before it looks elsewhere, so the feed stays good until another walreceiver flushes WAL.
    fn ended(mut self, server: &Server, now: Instant) -> Option<Feed> {
        let is_recent = now.duration_since(self.seen) <= LONGEST_GAP;
        let end = *self.end.get_or_insert(if is_recent { server.received } else { self.flushed });
        self.flushed = self.flushed.max(end.min(server.replayed));
        (server.received == end).then_some(self)
    }
}
