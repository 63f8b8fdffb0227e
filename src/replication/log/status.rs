//! Describes an open log, and waits for a change in that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::{Leadership, Log, Peer, StreamState};
use crate::replication::proto::configuration::{Configuration, MemberSet};
use crate::replication::proto::identity::Activity;
use crate::replication::proto::vote::{NoVote, Voter, why_no_vote};
use crate::replication::status::{Histogram, Lag, Lags, SlotStatus, Status, StreamStatus};
use crate::{Ack, Lsn, Mode, Policy, Quorum, SyncState, Watermark};

/// How often a waiter looks at the alerts about the disk, which the log does not announce.
const DISK_INTERVAL: Duration = Duration::from_secs(1);

impl Log {
    pub(crate) fn status(&self) -> Status {
        let mut status = self.status_under(self.quorum().map(Quorum::status));
        status.alerts = self.list_alerts(&status);
        status
    }

    /// Returns the status without its alerts. `votes` is the status of a primary's quorum.
    pub(super) fn status_under(&self, votes: Option<crate::QuorumStatus>) -> Status {
        let (told, flushed) = (self.released_now(), self.wal.flushed().get());
        let (epoch, mut state) = (self.wal.epoch_at(flushed), self.state().clone());
        let configuration = self.leader.as_ref().map(|_| state.own_configuration());
        state.configuration = configuration.clone().or(state.configuration);
        let mut in_force = Vec::from_iter(state.sets().map(MemberSet::in_force));
        in_force.dedup();

        let describe = |peer: &Arc<Peer>| {
            self.describe(peer, flushed, configuration.as_ref().zip(votes.as_ref()))
        };
        let streams = Vec::from_iter(self.peers.all().iter().filter_map(describe));
        let leader = self.leader.as_deref().zip(configuration.as_ref());
        let (awaited, end) = (self.awaited_marks(), self.wal.end());
        let oldest =
            awaited.iter().filter_map(Watermark::lowest_awaited).min().filter(|&lsn| lsn <= end);
        Status {
            role: self.role(),
            state: None,
            log_id: self.wal.id(),
            epoch: epoch.map_or(0, |epoch| epoch.counter),
            term: epoch.map_or(0, |epoch| epoch.term),
            promised: state.promised,
            leading: leader.is_some_and(|(it, _)| it.activity() != Activity::Deposed),
            counts: state.counts(),
            name: state.name,
            settled: leader.is_some_and(|(leader, it)| self.has_settled(leader, it, &streams)),
            in_force,
            start: self.wal.start(),
            flushed,
            lags: self.own_lags(),
            waiting_commits: awaited.iter().map(|mark| mark.waiting() as u64).sum(),
            oldest_commit_age: oldest
                .map(|lsn| self.ages.of(Lsn::new(lsn.get().saturating_sub(1)))),
            released: votes
                .as_ref()
                .map_or(Ack { write: told, flush: told, apply: Lsn::ZERO }, |it| it.released),
            policy: votes.map_or_else(Policy::none, |votes| votes.policy),
            streams,
            slots: self.slot_status(),
            counters: self.counters(),
            commit_latency: Histogram::of(&self.context.commits),
            sync_latency: Histogram::of(&self.wal.dir().syncs),
            alerts: Vec::new(),
        }
    }

    fn lag(&self, position: Lsn, end: Lsn) -> Lag {
        let bytes = end.get().saturating_sub(position.get());
        Lag { bytes, time: if bytes > 0 { self.ages.of(position) } else { Duration::ZERO } }
    }

    fn own_lags(&self) -> Lags {
        // With no applier, a standby has applied all that it could.
        let could_apply = self.leader.is_none().then(|| self.applicable().get());
        let applied = self.context.applied.as_ref().map(Watermark::get).or(could_apply);
        let end = self.wal.end().max(Lsn::new(self.upstream_end.load(Relaxed)));
        Lags::from_fn(|mode| {
            let position = match mode {
                Mode::Write => self.wal.written().get(),
                Mode::Flush => self.wal.flushed().get(),
                Mode::Apply => applied?.max(self.wal.start()),
            };
            Some(self.lag(position, end))
        })
    }

    fn describe(
        &self,
        peer: &Peer,
        flushed: Lsn,
        primary: Option<(&Configuration, &crate::QuorumStatus)>,
    ) -> Option<StreamStatus> {
        let StreamState { kind, slot, member, first, began, is_superseded, progress } =
            peer.state().stream.clone()?;
        let reports_flush = progress.ack.flush != Lsn::ZERO;
        let no_vote = why_no_vote(Voter {
            server: self.role(),
            kind,
            is_superseded,
            is_listed: primary.is_some_and(|(_, votes)| votes.policy.priority(&peer.name) > 0),
            first,
            released: self.released().get(),
            is_catching_up: progress.is_catching_up
                || (reports_flush && progress.ack.flush < self.term_start()),
            reports_flush,
            is_admitted: primary
                .is_some_and(|(it, _)| it.may_vote(&peer.name, member.map(|it| it.id))),
        });
        let mut voters =
            primary.iter().filter(|_| no_vote.is_none()).flat_map(|(_, votes)| &votes.standbys);
        let voter = voters.find(|voter| voter.name == peer.name && !voter.replaced);
        let lag = self.lag(progress.stored, flushed);
        // A client of PostgreSQL's reports zero for what it does not do. One of our standbys does so
        // only until it has begun.
        let position = |mode| match progress.ack.get(mode) {
            Lsn::ZERO if member.is_none() => None,
            Lsn::ZERO if mode == Mode::Apply => Some(began.applied.max(self.wal.start())),
            Lsn::ZERO => Some(progress.stored),
            reported => Some(reported),
        };
        Some(StreamStatus {
            name: peer.name.clone(),
            kind,
            slot,
            catching_up: progress.is_catching_up,
            sent: progress.sent,
            ack: progress.ack,
            lag_bytes: lag.bytes,
            lag: lag.time,
            lags: Lags::from_fn(|mode| Some(self.lag(position(mode)?, flushed))),
            state: voter.map_or(SyncState::Async, |voter| voter.state),
            priority: voter.map_or(0, |voter| voter.priority),
            no_vote: no_vote.map(|reason| reason.to_string()),
            no_vote_kind: no_vote.map(NoVote::kind),
            reads: progress.reads,
        })
    }

    /// See [`Status::settled`].
    fn has_settled(
        &self,
        leader: &Leadership,
        configuration: &Configuration,
        streams: &[StreamStatus],
    ) -> bool {
        let (Configuration { old, new, .. }, end) = (configuration, configuration.made_at.end);
        let streams = streams.iter().filter(|it| it.no_vote.is_none() && it.ack.flush >= end);
        let members = old
            .voters()
            .filter(|&(_, id)| self.member_position(id) >= Some(end) && end > self.wal.start());
        let mut holders = Vec::from_iter(
            streams.map(|it| &*it.name).chain(members.map(|it| it.0)).map(str::to_ascii_lowercase),
        );
        holders.sort();
        holders.dedup();
        new.is_none() && (old.policy.is_none() || leader.is_met(&old.policy, &holders))
    }

    pub(crate) fn counters(&self) -> BTreeMap<String, u64> {
        let log = self.wal.counters().named().map(|(name, count)| (format!("log_{name}"), count));
        let quorum = self.quorum().into_iter().flat_map(|quorum| quorum.counters().named());
        log.chain(quorum.map(|(name, count)| (format!("quorum_{name}"), count))).collect()
    }

    /// Returns a status that differs from `since`, or `None` if the primary has stopped with none.
    pub(crate) async fn changed(&self, since: &Status) -> Option<Status> {
        let quorum = self.quorum()?;
        loop {
            // Each signal is subscribed to before the status is taken, so no change is missed.
            let announced = self.context.changed();
            let (votes, has_stopped) = (quorum.status(), quorum.is_closed());
            let status = self.status();
            let is_changed = !is_same(&status, since);
            if is_changed || has_stopped {
                return is_changed.then_some(status);
            }
            tokio::select! {
                biased;
                () = announced => {}
                _ = quorum.changed(&votes) => {}
                () = sleep(DISK_INTERVAL) => {}
            }
        }
    }
}

/// Compares all but the positions, the counters and the words.
fn is_same(a: &Status, b: &Status) -> bool {
    fn stream(s: &StreamStatus) -> impl PartialEq {
        (&s.name, s.kind, &s.slot, s.catching_up, s.state, s.priority, s.no_vote_kind)
    }
    fn slot(s: &SlotStatus) -> impl PartialEq {
        (&s.name, s.kind, s.active, s.lost_kind)
    }
    (&a.policy, &a.in_force, a.promised) == (&b.policy, &b.in_force, b.promised)
        && a.streams.iter().map(stream).eq(b.streams.iter().map(stream))
        && a.slots.iter().map(slot).eq(b.slots.iter().map(slot))
        && a.alerts.iter().map(|alert| alert.kind).eq(b.alerts.iter().map(|alert| alert.kind))
}
