//! Turns polls into released positions. It has no socket and no clock.

use std::sync::Weak;

use super::policy_quorum::{PolicyQuorum, Superseded};
use super::shared::View;
use crate::postgres::probe::{Snapshot, Survey};
use crate::postgres::topology::Topology;
use crate::postgres::{Error, ErrorKind, StandbyStatus};
use crate::{Demand, Lsn, Mode, Policy};

/// How many surveys may try to identify a new standby, which may not be among the listed hosts.
const IDENTIFY_ATTEMPTS: u32 = 6;
/// After this many surveys, a few seconds, a wait that lacks standbys is worth a warning.
const WARN_AFTER: u32 = 6;

pub(super) struct PollPublisher {
    count_duplicate_names: bool,
    topology: Topology,
    last: Snapshot,
    error: Option<Error>,
    policies: Vec<PolicyQuorum>,
    /// The number of surveys since the standbys last changed.
    surveys: u32,
    /// Whether the last survey left a standby that may yet be identified, once it has replayed more.
    has_open_challenge: bool,
}

impl PollPublisher {
    pub(super) fn new(mut first: Snapshot, count_duplicate_names: bool) -> PollPublisher {
        let mut topology = Topology::default();
        topology.record_poll(&mut first);
        let publisher = PollPublisher {
            count_duplicate_names,
            topology,
            last: first,
            error: None,
            policies: Vec::new(),
            surveys: 0,
            has_open_challenge: false,
        };
        publisher.warn_of_duplicate_names(&[], publisher.standbys());
        publisher
    }

    pub(super) fn standbys(&self) -> &[StandbyStatus] {
        &self.last.standbys
    }

    pub(super) fn flushed(&self) -> Lsn {
        self.last.primary.flushed
    }

    /// Starts to count for the `new` policies, and stops for those that nobody holds any more.
    pub(super) fn add_policies(&mut self, new: Vec<Weak<Policy>>) {
        self.policies.retain(|entry| entry.owner.strong_count() > 0);
        let new = new.iter().filter_map(Weak::upgrade);
        self.policies
            .extend(new.map(|policy| PolicyQuorum::new(&policy, self.count_duplicate_names)));
    }

    /// Releases what `next` covers, and returns whether any standby has moved.
    pub(super) fn update(&mut self, mut next: Snapshot) -> bool {
        self.topology.record_poll(&mut next);
        if !next.primary.continues(&self.last.primary) {
            let timeline = next.primary.origin.timeline;
            tracing::warn!(%timeline, "the primary has restarted or been replaced");
            self.policies.iter_mut().for_each(|entry| entry.close(Superseded));
        }

        let (old, new) = (&self.last.standbys, &next.standbys);
        let has_changed =
            old.len() != new.len() || !new.iter().zip(old).all(|(new, old)| new.is_unchanged(old));
        if has_changed {
            self.warn_of_duplicate_names(old, new);
            self.policies.iter_mut().for_each(PolicyQuorum::clear);
            self.surveys = 0;
        }
        self.policies.iter_mut().for_each(|entry| entry.count(new));
        self.policies.iter_mut().for_each(|entry| entry.refuse_archives(new));

        let moved = has_changed || new.iter().zip(old).any(|(new, old)| new.ack != old.ack);
        (self.last, self.error) = (next, None);
        moved
    }

    /// Records a failed poll. Unless the error is transient, it ends the waits that have started.
    pub(super) fn fail(&mut self, error: Error) {
        if error.kind() != ErrorKind::Unavailable {
            self.policies.iter_mut().for_each(|entry| entry.close(error.clone()));
        }
        self.error = Some(error);
    }

    /// Returns `true` if a standby has yet to be identified, or a wait lacks one.
    pub(super) fn wants_survey(&self) -> bool {
        let is_unknown = |standby: &StandbyStatus| standby.applies() && !standby.identified;
        let may_identify = self.surveys < IDENTIFY_ATTEMPTS || self.has_open_challenge;
        may_identify && self.standbys().iter().any(is_unknown)
            || self.policies.iter().any(|entry| entry.lacks_standbys(self.standbys()))
    }

    /// Notes which standby is behind each walsender, and ends the waits that need a cascading one.
    pub(super) fn add_survey(&mut self, survey: Survey) {
        let Survey { looks, streams, mut cascading, has_open_challenge } = survey;
        self.has_open_challenge = has_open_challenge;
        self.surveys = self.surveys.saturating_add(1);
        // The polls alone speak for primaries, so that their positions come in order.
        for look in looks.iter().filter(|look| look.server.primary.is_none()) {
            self.topology.record(look);
        }
        self.topology.add_streams(&streams);
        // The primary may be gone by the next poll, and this one may show what a standby has got.
        self.topology.record_senders(&self.last);

        let standbys = &self.last.standbys;
        cascading.retain(|name| !standbys.iter().any(|s| s.name.eq_ignore_ascii_case(name)));
        for entry in self.policies.iter_mut().filter(|entry| entry.lacks_standbys(standbys)) {
            let policy = &entry.policy;
            if !cascading.is_empty() && !policy.is_satisfiable_without(&cascading) {
                entry.close(Error::config(format!(
                    "{policy} needs a cascading standby, of {cascading:?}, whose position the \
                     primary does not know; name standbys that stream from the primary"
                )));
            } else if self.surveys == WARN_AFTER {
                let advice = "only those that stream from the primary count, not cascading ones";
                tracing::warn!(%policy, advice, "too few standbys are connected");
            }
        }
    }

    /// Returns `true` if a standby cannot prove that it follows, because it has nothing to replay.
    pub(super) fn needs_new_wal(&self) -> bool {
        let end = self.last.primary.flushed;
        self.standbys().iter().any(|standby| standby.is_unproven() && standby.ack.apply >= end)
    }

    /// Returns `true` if a standby whose replay is awaited may be stuck behind a record that is
    /// flushed only in part.
    pub(super) fn needs_flush(&self) -> bool {
        let is_awaited = self.policies.iter().any(|entry| entry.is_awaited(Mode::Apply));
        let is_stuck =
            |s: &StandbyStatus| self.last.may_hold_up(s) && (is_awaited || s.is_unproven());
        self.standbys().iter().any(is_stuck)
    }

    pub(super) fn view(&self) -> View {
        let quorums = self.policies.iter().flat_map(|entry| {
            entry.quorums().map(|(from, quorum)| (entry.owner.clone(), from, quorum.clone()))
        });
        View {
            topology: self.topology.clone(),
            snapshot: self.last.clone(),
            error: self.error.clone(),
            quorums: quorums.collect(),
        }
    }

    /// Returns one future for each watermark that can be waited on.
    pub(super) fn demands(&self) -> impl Iterator<Item = Demand<'_>> {
        let quorums = self.policies.iter().flat_map(PolicyQuorum::quorums);
        quorums.flat_map(|(_, quorum)| Mode::ALL.map(|mode| quorum.demand(mode)))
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
    /// Closes the quorums. The last view outlives the driver, and would keep them open.
    fn drop(&mut self) {
        self.policies.iter_mut().for_each(|entry| entry.close(Error::stopped()));
    }
}
