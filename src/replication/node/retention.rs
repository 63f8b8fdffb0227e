//! How much of its log a running node keeps.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::side_files::Released;
use super::{Node, Role};
use crate::replication::error::Result;
use crate::sync::lock;
use crate::wal::replica::round_down;
use crate::{Lsn, Mode};

/// How soon a trim that failed or was held back is tried again, at first and at the latest.
const TRIM_RETRY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];

/// With small segments, the released position is stored no more often than this.
const STORE_RELEASED_BYTES: u64 = 64 << 10;

impl Node {
    /// Trims towards `lsn`. Returns the new start, and whether something held the trim back.
    pub(in crate::replication) async fn trim(self: &Arc<Self>, lsn: Lsn) -> Result<(Lsn, bool)> {
        self.with_files(move |node, pin| {
            let wanted = lsn.min(node.wal.durable().get());
            let held = node.slots.lowest(&node.wal).min(node.peers.lowest());
            let cut_off = wanted.checked_sub(node.limits.max_held_bytes).unwrap_or_default();
            let needed = match &node.role {
                Role::Primary { quorum, .. } if quorum.policy().is_none() => Lsn::MAX,
                Role::Primary { .. } => node.known_released().flushed,
                Role::Standby { applied, .. } => applied.get(),
            };
            let needed = match &node.role {
                Role::Primary { applied: Some(mark), .. } if !mark.is_closed() => {
                    needed.min(mark.get())
                }
                _ => needed,
            };
            let limit = wanted.min(held.max(cut_off)).min(needed).min(node.requirements.needed());
            // The released position is stored first. If the log started beyond the stored one, the
            // next opening would conclude that unreplicated records had been trimmed by force.
            if !node.policy().is_none() && limit > lock(&node.stored_release).flushed {
                node.store_released(|released| released)?;
            }
            // The slots are stored first, or a crash could bring back one that points below the start.
            node.slots.store(&node.wal)?;
            pin.advance(limit);
            let start = node.wal.trim_blocking(limit)?;
            node.trimmed_publisher.advance(start);
            node.slots.report_lost(&node.wal);
            Ok((start, limit < wanted))
        })
        .await
    }

    /// Trims the log as it grows, if the settings ask for that.
    pub(super) async fn retain(self: &Arc<Self>) {
        let mut retry = TRIM_RETRY[0];
        while self.limits.retain_bytes.is_some() {
            // The next trim is in the middle of a segment. By then the log has tried to make the
            // segment after it, and so knows whether the disk is full.
            let (end, bytes) = (self.wal.end().get(), self.wal.segment_bytes());
            let grown = self.wal.written().wait(round_down(end + bytes / 2, bytes) + bytes / 2);
            let held_back = self.trim_to_retention().await.unwrap_or_else(|error| {
                if self.is_running() {
                    tracing::error!(%error, "cannot trim the log");
                }
                true
            });
            retry = if held_back { TRIM_RETRY[1].min(2 * retry) } else { TRIM_RETRY[0] };
            tokio::select! {
                biased;
                grown = grown => if grown.is_err() { return },
                () = sleep(retry), if held_back => {}
            }
        }
    }

    /// Trims as the settings ask, and returns `true` if something held the trim back.
    pub(super) async fn trim_to_retention(self: &Arc<Self>) -> Result<bool> {
        let Some(start) = self.retention_start() else { return Ok(false) };
        Ok(self.trim(start).await?.1)
    }

    /// If the disk has no room for another segment, trims before any record can ask for one. A
    /// standby that `awaits_applier` first waits until its user has applied what is to go.
    pub(in crate::replication) async fn make_room(
        self: &Arc<Self>,
        awaits_applier: bool,
    ) -> Result<()> {
        if self.limits.retain_bytes.is_none()
            || self.with_files(|node, _| Ok(node.wal.find_room())).await?
        {
            return Ok(());
        }
        let Some(start) = self.retention_start() else { return Ok(()) };
        if let Role::Standby { applied, .. } = &self.role
            && awaits_applier
            && start > self.wal.start()
        {
            // If the applier has gone, the trim takes what it had applied.
            let _ = applied.wait(start).await;
        }
        self.trim(start).await.map(drop)
    }

    /// Returns where the settings would have the log start. This is rounded down to a segment's
    /// boundary, unless the disk is full: a trim keeps the whole unit that spans the position, and
    /// at a boundary that keeps the previous segment's file too.
    fn retention_start(&self) -> Option<Lsn> {
        let start = self.wal.durable().get().get().saturating_sub(self.limits.retain_bytes?);
        let step = if self.wal.lacks_room() { 1 } else { self.wal.segment_bytes() };
        Some(Lsn::new(round_down(start, step)))
    }

    /// Returns `true` if the record that ends at `lsn` may have been trimmed before any standby had
    /// it. Standbys that came later acknowledge its position all the same.
    pub(in crate::replication) fn was_trimmed_unreplicated(&self, lsn: Lsn) -> bool {
        lsn != Lsn::ZERO && lsn.get() <= self.unreplicated.load(Relaxed)
    }

    /// Stores the released position once for each segment, so that a stopped log can be trimmed.
    pub(super) async fn keep_released(self: &Arc<Self>) {
        while self.quorum().is_some() {
            let next = self.wal.end().get() + self.wal.segment_bytes().max(STORE_RELEASED_BYTES);
            if self.wal.written().wait(next).await.is_err() {
                return;
            }
            // A failure stops the log, which reports it.
            let _ = self.with_files(|node, _| node.store_released(|released| released)).await;
        }
    }

    /// Brings `released.meta` up to date, with `change`. The caller holds `files`. This blocks.
    pub(super) fn store_released(&self, change: impl FnOnce(Released) -> Released) -> Result<()> {
        let released = change(self.known_released());
        if released != *lock(&self.stored_release) {
            released.store(&self.wal)?;
            *lock(&self.stored_release) = released;
            self.unreplicated.store(released.unreplicated.get(), Relaxed);
        }
        Ok(())
    }

    /// What this run and the earlier ones have released.
    fn known_released(&self) -> Released {
        let stored = *lock(&self.stored_release);
        let now = self.quorum().map_or(Lsn::ZERO, |quorum| quorum.released(Mode::Flush));
        // A standby that is sent bytes early can be ahead of the primary's own disk.
        Released { flushed: stored.flushed.max(now.min(self.wal.durable().get())), ..stored }
    }
}
