//! Turns polls into watermarks. It has no socket and no clock.

use std::sync::{Arc, Weak};

use super::history::{History, Primary};
use super::policy_quorum::PolicyQuorum;
use super::positions::ReplicaPublisher;
use super::shared::View;
use super::snapshot::Snapshot;
use super::standby::ConnectionId;
use super::successors::Successors;
use super::survey::Survey;
use super::{Error, ErrorKind, StandbyStatus};
use crate::{Demand, Lsn, Mode, Policy, Publisher, watermark};

/// How many surveys may try to identify a new standby, which may not be among the listed hosts.
const IDENTIFY_ATTEMPTS: u32 = 6;
/// After this many surveys, a few seconds, a wait that lacks standbys is worth a warning.
const WARN_AFTER: u32 = 6;

pub(super) struct PollPublisher {
    count_duplicate_names: bool,
    history: Arc<History>,
    last: Snapshot,
    error: Option<Error>,
    flushed: Publisher,
    quorums: Vec<PolicyQuorum>,
    /// See [`View::lowest_exact`].
    lowest_exact: Lsn,
    /// The positions that may be [presumed](StandbyStatus::presumed), of standbys yet to settle.
    presumed: Vec<(ConnectionId, Lsn)>,
    positions: ReplicaPublisher,
    successors: Successors,
    /// The number of surveys since the standbys last changed.
    surveys: u32,
}

impl PollPublisher {
    pub(super) fn new(first: Snapshot, count_duplicate_names: bool) -> PollPublisher {
        let presumed =
            first.standbys.iter().filter(|s| s.is_unproven()).map(|s| (s.id, s.ack.flush));
        let publisher = PollPublisher {
            count_duplicate_names,
            history: Arc::new(History::new(first.primary.timeline)),
            error: None,
            flushed: watermark(first.primary.flushed).0,
            quorums: Vec::new(),
            lowest_exact: Lsn::ZERO,
            presumed: presumed.collect(),
            positions: ReplicaPublisher::new(&first.standbys),
            successors: Successors::default(),
            surveys: 0,
            last: first,
        };
        publisher.warn_of_duplicate_names(&[], &publisher.last.standbys);
        publisher
    }

    /// Starts to count for the `new` policies, and stops for those that nobody holds any more.
    pub(super) fn add_policies(&mut self, new: Vec<Weak<Policy>>) {
        self.quorums.retain(|entry| entry.owner.strong_count() > 0);
        let new = new.iter().filter_map(Weak::upgrade);
        self.quorums
            .extend(new.map(|policy| PolicyQuorum::new(&policy, self.count_duplicate_names)));
    }

    /// Releases what `next` covers, and returns whether any standby has moved.
    pub(super) fn update(&mut self, mut next: Snapshot) -> bool {
        self.follow(&next.primary);
        for standby in &mut next.standbys {
            if let Some(earlier) = self.last.standbys.iter().find(|s| s.id == standby.id) {
                standby.settled = standby.has_settled_since(earlier);
            }
            self.presumed.retain(|&(id, _)| id != standby.id || !standby.settled);
            standby.presumed &= self.presumed.contains(&(standby.id, standby.ack.flush));
        }
        self.successors.advance(&next);

        let (old, new) = (&self.last.standbys, &next.standbys);
        if old.len() != new.len() || !new.iter().zip(old).all(|(new, old)| new.is_unchanged(old)) {
            self.warn_of_duplicate_names(old, new);
            self.quorums.iter_mut().for_each(PolicyQuorum::clear);
            self.positions = ReplicaPublisher::new(new);
            self.surveys = 0;
        }
        self.flushed.advance(next.primary.flushed);
        self.quorums.iter_mut().for_each(|entry| entry.count(new));
        self.positions.advance(new);

        let moved = old != new;
        (self.last, self.error) = (next, None);
        moved
    }

    /// Records a failed poll. Unless the error is transient, it ends the waits that have started.
    pub(super) fn fail(&mut self, error: Error) {
        if error.kind() != ErrorKind::Unavailable {
            self.end_waits(&error);
        }
        self.error = Some(error);
    }

    /// Returns `true` if a standby has yet to be identified, or a wait lacks one.
    pub(super) fn wants_survey(&self) -> bool {
        let standbys = &self.last.standbys;
        let is_unknown = |s: &StandbyStatus| s.applies() && !self.successors.knows(s);
        self.surveys < IDENTIFY_ATTEMPTS && standbys.iter().any(is_unknown)
            || self.quorums.iter().any(|entry| entry.lacks_standbys(standbys))
    }

    /// Notes which standby is behind each walsender, and ends the waits that need a cascading one.
    pub(super) fn add_survey(&mut self, Survey { streams, mut cascading }: Survey) {
        self.surveys = self.surveys.saturating_add(1);
        self.successors.identify(streams, &self.last.primary);
        self.successors.advance(&self.last);

        let standbys = &self.last.standbys;
        cascading.retain(|name| !standbys.iter().any(|s| s.name.eq_ignore_ascii_case(name)));
        let mut refused = Vec::new();
        self.quorums.retain(|entry| {
            let PolicyQuorum { policy, quorum, owner, .. } = entry;
            if !entry.lacks_standbys(standbys) {
                return true;
            } else if !cascading.is_empty() && !policy.is_satisfiable_without(&cascading) {
                quorum.close(Error::config(format!(
                    "{policy} needs a cascading standby, of {cascading:?}, whose position the \
                     primary does not know; name standbys that stream from the primary"
                )));
                refused.push(owner.clone());
                return false;
            } else if self.surveys == WARN_AFTER {
                let advice = "only those that stream from the primary count, not cascading ones";
                tracing::warn!(%policy, advice, "too few standbys are connected");
            }
            true
        });
        self.add_policies(refused);
    }

    /// Returns `true` if an apply wait may be stuck behind a record that is flushed only in part.
    pub(super) fn needs_flush(&self) -> bool {
        let awaits_apply =
            |entry: &PolicyQuorum| entry.quorum.lowest_awaited(Mode::Apply).is_some();
        self.last.may_end_inside_a_record()
            && (self.positions.is_awaited() || self.quorums.iter().any(awaits_apply))
    }

    pub(super) fn view(&self) -> View {
        let mut snapshot = self.last.clone();
        snapshot.standbys.iter_mut().for_each(|s| s.identified = self.successors.knows(s));
        let presumed = self.presumed.iter().map(|&(_, lsn)| lsn).max();
        let past_presumed =
            presumed.map_or(Lsn::ZERO, |lsn| lsn.checked_add(1).unwrap_or(Lsn::MAX));
        View {
            history: Arc::clone(&self.history),
            inherited: self.successors.inherited.clone(),
            snapshot,
            error: self.error.clone(),
            flushed: self.flushed.watermark(),
            quorums: self.quorums.iter().map(|b| (b.owner.clone(), b.quorum.clone())).collect(),
            lowest_exact: self.lowest_exact.max(past_presumed),
            past_presumed,
            positions: Arc::clone(&self.positions.positions),
        }
    }

    /// Returns one future for each watermark that can be waited on.
    pub(super) fn demands(&self) -> impl Iterator<Item = Demand<'_>> {
        let quorums = self.quorums.iter().flat_map(|b| Mode::ALL.map(|mode| b.quorum.demand(mode)));
        quorums.chain([self.flushed.demand(), self.positions.demand()])
    }

    /// Ends the waits that the WAL of `primary` must not satisfy.
    fn follow(&mut self, primary: &Primary) {
        let earlier = self.last.primary;
        if !primary.made(earlier.token()) {
            self.successors.follow(primary);
        }
        if let Err(error) = primary.check_continues(&earlier) {
            tracing::warn!(%error, "the primary's history has changed");
            let _ = self.history.end_reason.set(error.clone());
            self.end_waits(&error);
            self.history = Arc::new(self.history.succeeded_by(&earlier, primary));
            if primary.made(earlier.token()) {
                // The server has lost WAL without a restart, so what was seen of it proves nothing.
                self.successors = Successors::default();
            }
        } else if primary.run != earlier.run {
            if primary.run.started != earlier.run.started {
                let modes =
                    self.quorums.iter().flat_map(|e| Mode::ALL.map(|m| e.quorum.released(m)));
                let released = modes.max().unwrap_or_default();
                self.lowest_exact = released.checked_add(1).unwrap_or(Lsn::MAX);
            }
            self.end_flush_waits(&Error::other_history(
                "the primary restarted before it was seen to flush this position, and may have \
                 written other WAL there; look on it to see whether the commit is there",
            ));
        }
    }

    fn end_waits(&mut self, error: &Error) {
        // This comes first, so that a wait for an exact token knows to look at the next view.
        self.end_flush_waits(error);
        let owners = self.quorums.drain(..).map(|entry| {
            entry.quorum.close(error.clone());
            entry.owner.clone()
        });
        let owners = owners.collect();
        self.add_policies(owners);
        self.lowest_exact = Lsn::ZERO;
        self.presumed.clear();
        self.positions = ReplicaPublisher::new(&self.last.standbys);
    }

    fn end_flush_waits(&mut self, error: &Error) {
        self.flushed.close(error.clone());
        self.flushed = watermark(0).0;
    }

    fn warn_of_duplicate_names(&self, old: &[StandbyStatus], new: &[StandbyStatus]) {
        fn voters_named(name: &StandbyStatus, all: &[StandbyStatus]) -> usize {
            all.iter().filter(|s| s.excluded.is_none() && s.has_same_name(name)).count()
        }
        for (index, standby) in new.iter().enumerate().filter(|_| !self.count_duplicate_names) {
            let first = !new[..index].iter().any(|earlier| earlier.has_same_name(standby));
            if first && voters_named(standby, new) > voters_named(standby, old).max(1) {
                tracing::warn!(
                    standby = standby.name,
                    advice = "give each its own application_name in primary_conninfo, or ask for \
                              duplicate names to be counted",
                    "standbys share a name, and count once"
                );
            }
        }
    }
}

impl Drop for PollPublisher {
    /// Closes the watermarks. The last view outlives the driver, and would keep its quorums open.
    fn drop(&mut self) {
        self.flushed.close(Error::stopped());
        self.quorums.iter().for_each(|entry| entry.quorum.close(Error::stopped()));
    }
}
