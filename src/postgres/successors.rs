//! The proof that lets a wait go on across a promotion.
//!
//! A promotion keeps a server's start time. So if a [survey](super::survey) has tied a walsender to
//! a standby's start time, that walsender's row shows what a later primary with the same start time
//! holds of the old one's WAL.

use super::StandbyStatus;
use super::history::Primary;
use super::lineage::{Lineage, kept_by_promotion};
use super::snapshot::Snapshot;
use super::standby::ConnectionId;
use super::survey::Stream;
use crate::Lsn;

/// How many replication connections are remembered, those that have ended included.
const MAX_CONNECTIONS: usize = 256;

/// What the primary has inherited, and what each standby would inherit if it were promoted.
#[derive(Default)]
pub(super) struct Successors {
    pub(super) inherited: Lineage,
    candidates: Vec<Candidate>,
}

/// A standby, over one replication connection.
struct Candidate {
    started: u64,
    /// The connection is one of these, so only what all of them report is certain.
    senders: Vec<ConnectionId>,
    upstream: Lineage,
    timeline: u32,
    flushed: Lsn,
    applied: Lsn,
}

impl Successors {
    pub(super) fn knows(&self, standby: &StandbyStatus) -> bool {
        self.candidates.iter().any(|candidate| candidate.senders.contains(&standby.id))
    }

    /// Starts to keep track of the standbys in `streams` that follow `primary`.
    pub(super) fn identify(&mut self, streams: Vec<Stream>, primary: &Primary) {
        let mut upstream = self.inherited.clone();
        upstream.add(primary.token().at(Lsn::MAX));
        for Stream { upstream: from, standby, senders, timeline, .. } in streams {
            let is_known = |c: &Candidate| c.started == standby.started && c.senders == senders;
            if (from.started, timeline) == (primary.run.started, primary.timeline.id)
                && !self.candidates.iter().any(is_known)
            {
                self.candidates.push(Candidate {
                    started: standby.started,
                    senders,
                    upstream: upstream.clone(),
                    timeline,
                    flushed: Lsn::ZERO,
                    applied: Lsn::ZERO,
                });
            }
        }
        self.candidates.drain(..self.candidates.len().saturating_sub(MAX_CONNECTIONS));
    }

    /// Records how far the standbys have got.
    pub(super) fn advance(&mut self, Snapshot { standbys, .. }: &Snapshot) {
        let ack = |id: &ConnectionId| {
            let standby = standbys.iter().find(|s| s.id == *id && s.excluded.is_none());
            standby.map(|standby| standby.ack).unwrap_or_default()
        };
        for Candidate { senders, flushed, applied, .. } in &mut self.candidates {
            let acks = senders.iter().map(ack);
            *flushed = acks.clone().map(|ack| ack.flush).min().unwrap_or_default().max(*flushed);
            *applied = acks.map(|ack| ack.apply).min().unwrap_or_default().max(*applied);
        }
    }

    /// Works out what `primary`, which is another run than the last, has inherited.
    pub(super) fn follow(&mut self, primary: &Primary) {
        let (timeline, recovered) = (primary.timeline.id, primary.run.recovered);
        self.inherited = Lineage::default();
        for was in &self.candidates {
            if was.started == primary.run.started && was.timeline < timeline {
                let kept = kept_by_promotion(was.timeline, timeline, was.flushed, was.applied);
                let kept = kept.min(recovered.unwrap_or_default());
                self.inherited.inherit(&was.upstream, was.timeline, kept);
            }
        }
    }
}
