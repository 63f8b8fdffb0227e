//! What a primary does for the requirements that its user has made.
//!
//! An acknowledgement claims the whole log before it, but a standby's copy may begin anywhere that
//! the primary's own policy has released. A requirement can be further behind than that. So while
//! one has waiters, the log that it has not released is kept, new clients are started within it, and
//! a standby that lacks an awaited commit does not begin to vote, unless the primary's own policy
//! needs it. A wait may begin after that vote, so `late_starts` checks each one as it ends.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::Node;
use crate::sync::lock;
use crate::wal::replica::FIRST_LSN;
use crate::{Lsn, Mode, Policy, Requirement, SyncState, Watermark};

#[derive(Default)]
pub(crate) struct Requirements {
    list: Mutex<List>,
    added: Notify,
}

#[derive(Default)]
struct List {
    entries: Vec<Arc<Required>>,
    made: u64,
}

/// A requirement's watermarks. They do not keep it alive, and are closed when it is dropped.
pub(super) struct Required {
    /// Numbers the node's requirements in the order in which they were made, from 1.
    pub(super) id: u64,
    pub(super) policy: Policy,
    pub(super) released: [Watermark; 3],
}

impl Required {
    fn is_open(&self) -> bool {
        !self.released[0].is_closed()
    }

    fn lowest_awaited(&self) -> Option<Lsn> {
        self.released.iter().filter_map(Watermark::lowest_awaited).min()
    }
}

impl Requirements {
    pub(crate) fn add(&self, requirement: &Requirement) {
        let policy = requirement.policy().clone();
        let released = Mode::ALL.map(|mode| requirement.watermark(mode));
        let mut list = lock(&self.list);
        list.made += 1;
        let id = list.made;
        list.entries.retain(|required| required.is_open());
        list.entries.push(Arc::new(Required { id, policy, released }));
        drop(list);
        self.added.notify_one();
    }

    /// Waits for requirements that are later than the one numbered `id`. Only one task may call this.
    pub(super) async fn later_than(&self, id: u64) -> Vec<Arc<Required>> {
        loop {
            let later = Vec::from_iter(self.open().into_iter().filter(|required| required.id > id));
            if !later.is_empty() {
                return later;
            }
            self.added.notified().await;
        }
    }

    pub(super) fn watermarks(&self) -> Vec<Watermark> {
        self.open().iter().flat_map(|required| required.released.clone()).collect()
    }

    /// Returns the position from which the requirements that have waiters need the log.
    pub(super) fn needed(&self) -> Lsn {
        let awaited =
            self.open().into_iter().filter(|required| required.lowest_awaited().is_some());
        let released = awaited.map(|required| required.released[Mode::Flush as usize].get());
        released.min().unwrap_or(Lsn::MAX)
    }

    /// Returns whether a requirement that lists `name` has a wait for `lsn` or less.
    pub(crate) fn is_awaited(&self, name: &str, lsn: Lsn) -> bool {
        self.open().iter().any(|required| {
            required.policy.priority(name) > 0
                && required.lowest_awaited().is_some_and(|lowest| lowest <= lsn)
        })
    }

    fn open(&self) -> Vec<Arc<Required>> {
        let mut list = lock(&self.list);
        list.entries.retain(|required| required.is_open());
        list.entries.clone()
    }
}

impl Node {
    /// Returns whether the primary's own policy lists `name`, and has too few voters as it is.
    pub(in crate::replication) fn needs_vote_of(&self, name: &str) -> bool {
        let Some(votes) = self.quorum().map(|quorum| quorum.status()) else { return false };
        let voters = votes.standbys.iter().filter(|standby| standby.state != SyncState::Async);
        votes.policy.priority(name) > 0
            && !self.is_met(&votes.policy, voters.map(|voter| &*voter.name))
    }

    /// Returns whether `voters` satisfy `policy`, together with this primary's own vote.
    pub(super) fn is_met<'a>(
        &self,
        policy: &Policy,
        voters: impl Iterator<Item = &'a str>,
    ) -> bool {
        let own = self.own_vote();
        let standbys: Vec<_> = voters.filter(|&name| own.as_deref() != Some(name)).collect();
        policy.is_satisfied_with(own.as_deref(), &standbys)
    }

    /// Returns the start of the first unit of records that lies wholly at or after `first`, or a
    /// later position if that cannot be read. This blocks.
    pub(in crate::replication) fn first_unit_from(&self, first: Lsn) -> Lsn {
        if first <= self.wal.start() {
            return if first.get() <= FIRST_LSN { first } else { self.wal.start() };
        }
        let end = self.wal.durable().get();
        let find = || {
            let mut reader = self.wal.read_records(first).ok()?;
            loop {
                let record = reader.read_blocking().ok()??;
                if record.begins_unit() {
                    return Some(record.start());
                }
            }
        };
        find().unwrap_or(end)
    }
}
