//! What a primary does for the requirements that its user has made.
//!
//! A standby's copy may begin anywhere that the primary's own policy has released, and a requirement
//! can be further behind than that. So while one has waiters, the log that it has not released is
//! kept, and new clients are started within it.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::sync::lock;
use crate::{Lsn, Mode, Policy, QuorumRequirement, Watermark};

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
    pub(crate) fn add(&self, requirement: &QuorumRequirement) {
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

    fn open(&self) -> Vec<Arc<Required>> {
        let mut list = lock(&self.list);
        list.entries.retain(|required| required.is_open());
        list.entries.clone()
    }
}
