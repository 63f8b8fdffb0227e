//! Turns polls into watermarks. It has no socket and no clock.

use std::sync::{Arc, Weak};

use super::history::{History, Primary};
use super::policy_quorum::PolicyQuorum;
use super::positions::ReplicaPublisher;
use super::shared::View;
use super::snapshot::Snapshot;
use super::{Error, ErrorKind, StandbyStatus};
use crate::{Demand, Mode, Policy, Publisher, watermark};

pub(super) struct PollPublisher {
    count_duplicate_names: bool,
    history: Arc<History>,
    last: Snapshot,
    error: Option<Error>,
    flushed: Publisher,
    quorums: Vec<PolicyQuorum>,
    positions: ReplicaPublisher,
}

impl PollPublisher {
    pub(super) fn new(first: Snapshot, count_duplicate_names: bool) -> PollPublisher {
        let publisher = PollPublisher {
            count_duplicate_names,
            history: Arc::new(History::new(first.primary.timeline, None)),
            error: None,
            flushed: watermark(first.primary.flushed).0,
            quorums: Vec::new(),
            positions: ReplicaPublisher::new(&first.standbys),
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
    pub(super) fn update(&mut self, next: Snapshot) -> bool {
        self.follow(&next.primary);

        let (old, new) = (&self.last.standbys, &next.standbys);
        if old.len() != new.len() || !new.iter().zip(old).all(|(new, old)| new.is_unchanged(old)) {
            self.warn_of_duplicate_names(old, new);
            self.quorums.iter_mut().for_each(PolicyQuorum::clear);
            self.positions = ReplicaPublisher::new(new);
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

    pub(super) fn view(&self) -> View {
        View {
            history: Arc::clone(&self.history),
            snapshot: self.last.clone(),
            error: self.error.clone(),
            flushed: self.flushed.watermark(),
            quorums: self.quorums.iter().map(|b| (b.owner.clone(), b.quorum.clone())).collect(),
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
        if let Err(error) = primary.check_continues(&earlier) {
            tracing::warn!(%error, "the primary's history has changed");
            let _ = self.history.end_reason.set(error.clone());
            self.end_waits(&error);
            let reused = primary.timeline == earlier.timeline;
            let ambiguous = self.history.ambiguous.max(Some(earlier.flushed)).filter(|_| reused);
            self.history = Arc::new(History::new(primary.timeline, ambiguous));
        } else if primary.run != earlier.run {
            self.end_flush_waits(&Error::other_history(
                "the primary restarted before it was seen to flush this position, and may have \
                 written other WAL there; look on it to see whether the commit is there",
            ));
        }
    }

    fn end_waits(&mut self, error: &Error) {
        let owners = self.quorums.drain(..).map(|entry| {
            entry.quorum.close(error.clone());
            entry.owner.clone()
        });
        let owners = owners.collect();
        self.add_policies(owners);
        self.end_flush_waits(error);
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
