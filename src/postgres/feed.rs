//! Turns polls into watermarks. It has no socket and no clock.

use std::sync::{Arc, Weak};

use super::ballot::Ballot;
use super::history::{History, Primary};
use super::roll::RollKeeper;
use super::shared::View;
use super::snapshot::Snapshot;
use super::{Error, ErrorKind, StandbyStatus};
use crate::{Demand, Mode, Policy, Publisher, watermark};

pub(super) struct Feed {
    count_duplicate_names: bool,
    history: Arc<History>,
    last: Snapshot,
    error: Option<Error>,
    flushed: Publisher,
    ballots: Vec<Ballot>,
    roll: RollKeeper,
}

impl Feed {
    pub(super) fn new(first: Snapshot, count_duplicate_names: bool) -> Feed {
        let feed = Feed {
            count_duplicate_names,
            history: Arc::new(History::new(first.primary.timeline, None)),
            error: None,
            flushed: watermark(first.primary.flushed).0,
            ballots: Vec::new(),
            roll: RollKeeper::new(&first.standbys),
            last: first,
        };
        feed.warn_of_namesakes(&[], &feed.last.standbys);
        feed
    }

    /// Starts to count for the `new` policies, and stops for those that nobody holds any more.
    pub(super) fn take_up(&mut self, new: Vec<Weak<Policy>>) {
        self.ballots.retain(|ballot| ballot.owner.strong_count() > 0);
        let new = new.iter().filter_map(Weak::upgrade);
        self.ballots.extend(new.map(|policy| Ballot::new(&policy, self.count_duplicate_names)));
    }

    /// Releases what `next` covers, and returns whether any standby has moved.
    pub(super) fn update(&mut self, next: Snapshot) -> bool {
        self.follow(&next.primary);

        let (old, new) = (&self.last.standbys, &next.standbys);
        if old.len() != new.len() || !new.iter().zip(old).all(|(new, old)| new.is_unchanged(old)) {
            self.warn_of_namesakes(old, new);
            self.ballots.iter_mut().for_each(Ballot::clear);
            self.roll = RollKeeper::new(new);
        }
        self.flushed.advance(next.primary.flushed);
        self.ballots.iter_mut().for_each(|ballot| ballot.count(new));
        self.roll.advance(new);

        let moved = old != new;
        (self.last, self.error) = (next, None);
        moved
    }

    /// Records a failed poll. Unless the trouble may pass, it ends the waits that have started.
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
            quorums: self.ballots.iter().map(|b| (b.owner.clone(), b.quorum.clone())).collect(),
            roll: Arc::clone(&self.roll.roll),
        }
    }

    /// One future for each watermark that can be waited on.
    pub(super) fn demands(&self) -> impl Iterator<Item = Demand<'_>> {
        let quorums = self.ballots.iter().flat_map(|b| Mode::ALL.map(|mode| b.quorum.demand(mode)));
        quorums.chain([self.flushed.demand(), self.roll.demand()])
    }

    /// Ends whatever waits the WAL of `primary` must not satisfy.
    fn follow(&mut self, primary: &Primary) {
        let earlier = self.last.primary;
        if let Err(error) = primary.check_continues(&earlier) {
            tracing::warn!(%error, "the primary's history has changed");
            let _ = self.history.ending.set(error.clone());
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
        let owners = self.ballots.drain(..).map(|ballot| {
            ballot.quorum.close(error.clone());
            ballot.owner.clone()
        });
        let owners = owners.collect();
        self.take_up(owners);
        self.end_flush_waits(error);
        self.roll = RollKeeper::new(&self.last.standbys);
    }

    fn end_flush_waits(&mut self, error: &Error) {
        self.flushed.close(error.clone());
        self.flushed = watermark(0).0;
    }

    fn warn_of_namesakes(&self, old: &[StandbyStatus], new: &[StandbyStatus]) {
        fn voters_named(name: &StandbyStatus, all: &[StandbyStatus]) -> usize {
            all.iter().filter(|s| s.excluded.is_none() && s.is_namesake(name)).count()
        }
        for (index, standby) in new.iter().enumerate().filter(|_| !self.count_duplicate_names) {
            let first = !new[..index].iter().any(|earlier| earlier.is_namesake(standby));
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

impl Drop for Feed {
    /// The last view outlives the driver, and would keep its quorums open.
    fn drop(&mut self) {
        self.flushed.close(Error::stopped());
        self.ballots.iter().for_each(|ballot| ballot.quorum.close(Error::stopped()));
    }
}
