//! Keeps the stored progress up to date: how far the log is released, and what holds it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Log;
use crate::replication::error::Result;
use crate::replication::net::time::success;
use crate::replication::proto::holds::Holds;
use crate::replication::store::{Progress, Writer};
use crate::sync::lock;
use crate::wal;

/// The pause after a store, which is how stale the stored positions may be. Each store takes two
/// syncs from the disk that commits wait for.
const STORE_INTERVAL: Duration = Duration::from_secs(1);
/// The same on a node that has slots, whose clients get again what a crash has not stored.
const SLOT_INTERVAL: Duration = Duration::from_millis(200);
/// With small segments, growth cuts that pause short no more often than this.
const STORE_BYTES: u64 = 64 << 10;

impl Log {
    pub(super) async fn keep_progress(self: &Arc<Self>) {
        loop {
            let changed = self.context.changed();
            // Each opening takes the whole log of a primary that commits locally as released.
            let needs_releases = self.leader.is_none() || !self.state().commits_locally();
            let next = lock(&self.progress).released.get() + 1;
            let released = async {
                self.released().wait(next).await?;
                self.wal.flushed().wait(next).await
            };
            tokio::select! {
                biased;
                () = self.slots.wait_until_stale() => {}
                () = success(needs_releases.then_some(released)) => {}
                () = changed => continue,
            }
            if let Err(error) = self.with_files(|log, _| log.refresh_progress()).await
                && self.should_report(&error)
            {
                tracing::error!(%error, "cannot store the slots");
            }
            // A stopped log is trimmed only as far as it is known to be released.
            let grown = self.wal.end().get() + self.wal.segment_bytes().max(STORE_BYTES);
            let has_slots = !lock(&self.progress).holds.slots.is_empty();
            tokio::select! {
                biased;
                () = sleep(if has_slots { SLOT_INTERVAL } else { STORE_INTERVAL }) => {}
                () = success(Some(self.wal.written().wait(grown))) => {}
            }
        }
    }

    /// The holds that a primary passes on.
    pub(crate) fn holds_to_pass_on(&self) -> Holds {
        let Progress { released, holds, .. } = lock(&self.progress).clone();
        holds.passed_on(self.state().id, released)
    }

    /// Stores the progress if it has changed. The caller holds `files`. This blocks.
    pub(super) fn store_progress(&self) -> Result<()> {
        let progress = self.take_progress();
        if progress == *lock(&self.progress) { Ok(()) } else { self.store_as(progress) }
    }

    /// Like [`Log::store_progress`], for positions that may stay out of date while the disk is full.
    pub(super) fn refresh_progress(&self) -> Result<()> {
        unless_full(self.store_progress())
    }

    /// Replaces the file even if nothing has changed, so that an older copy of it shows as one.
    pub(super) fn replace_progress(&self) -> Result<()> {
        unless_full(self.store_as(self.take_progress()))
    }

    fn take_progress(&self) -> Progress {
        let (released, holds) = (self.released_now(), self.slots.take_changes());
        Progress { log: self.wal.id(), released, holds }
    }

    fn store_as(&self, progress: Progress) -> Result<()> {
        self.wal.store_progress(&progress)?;
        *lock(&self.progress) = progress;
        self.count_store();
        Ok(())
    }
}

fn unless_full(stored: Result<()>) -> Result<()> {
    stored.or_else(|error| {
        error.log_error().is_some_and(wal::Error::is_disk_full).then_some(()).ok_or(error)
    })
}
