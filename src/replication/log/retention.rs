//! How much of its log a running node keeps.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Log;
use crate::replication::error::Result;
use crate::replication::proto::progress::Needs;
use crate::wal::replica::round_down;
use crate::{Lsn, Watermark};

/// How soon a trim that failed or was held back is tried again, at first and at the latest.
const TRIM_RETRY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];

impl Log {
    /// Trims towards `lsn`. Returns the new start, and whether something held the trim back.
    pub(crate) async fn trim(self: &Arc<Self>, lsn: Lsn) -> Result<(Lsn, bool)> {
        self.with_files(move |log, pin| {
            let wanted = lsn.min(log.wal.end());
            let limit = log.needs().limit(wanted);
            // The holds are stored first, or a crash could bring back one that lies below the start.
            if limit > log.wal.start() && log.slots.is_stale() {
                log.refresh_progress()?;
            }
            pin.advance(limit);
            let start = log.wal.trim_blocking(limit)?;
            log.report_lost_slots();
            Ok((start, limit < wanted))
        })
        .await
    }

    fn needs(&self) -> Needs {
        // A primary goes on without its applier, and a standby keeps the log for the next one.
        let applied =
            self.context.applied.as_ref().filter(|it| self.leader.is_none() || !it.is_closed());
        let required = self.leader.as_ref().map_or(Lsn::MAX, |leader| leader.requirements.needed());
        Needs {
            released: self.released_now(),
            own: applied.map_or(Lsn::MAX, Watermark::get).min(required),
            others: self.lowest_hold().min(self.peers.lowest()),
            max_held_bytes: self.context.settings.limits.max_held_bytes,
        }
    }

    /// Trims the log as it grows, if the settings ask for that.
    pub(super) async fn retain(self: &Arc<Self>) {
        let mut retry = TRIM_RETRY[0];
        while self.context.settings.limits.retain_bytes.is_some() {
            // The next trim is in the middle of a segment. By then the log has tried to make the
            // segment after it, and so knows whether the disk is full.
            let (end, bytes) = (self.wal.end().get(), self.wal.segment_bytes());
            let grown = self.wal.written().wait(round_down(end + bytes / 2, bytes) + bytes / 2);
            let held_back = self.trim_to_retention().await.unwrap_or_else(|error| {
                if self.should_report(&error) {
                    tracing::error!(%error, "cannot trim the log");
                }
                true
            });
            retry = tokio::select! {
                biased;
                grown = grown => if grown.is_ok() { TRIM_RETRY[0] } else { return },
                () = sleep(retry), if held_back => TRIM_RETRY[1].min(2 * retry),
            };
        }
    }

    /// Trims as the settings ask, and returns `true` if something held the trim back.
    pub(super) async fn trim_to_retention(self: &Arc<Self>) -> Result<bool> {
        let Some(start) = self.retention_start() else { return Ok(false) };
        Ok(self.trim(start).await?.1)
    }

    /// If the disk has no room for another segment, trims before any record can ask for one. It
    /// first waits until what is to go has been `applied`.
    pub(crate) async fn make_room(self: &Arc<Self>, applied: Option<&Watermark>) -> Result<()> {
        if self.retention_start().is_none()
            || self.with_files(|log, _| Ok(log.wal.find_room())).await?
        {
            return Ok(());
        }
        let start = self.retention_start().unwrap_or_default().min(self.released_now());
        if let Some(applied) = applied.filter(|_| start > self.wal.start()) {
            // If the applier has gone, the trim takes what it had applied.
            let _ = applied.wait(start).await;
        }
        self.trim(start).await.map(drop)
    }

    /// Returns where the settings would have the log start. This is rounded down to a segment's
    /// boundary, unless the disk is full: a trim keeps the whole unit that spans the position, and
    /// at a boundary that keeps the previous segment's file too.
    fn retention_start(&self) -> Option<Lsn> {
        let start = self.wal.end().get().saturating_sub(self.context.settings.limits.retain_bytes?);
        let step = if self.wal.lacks_room() { 1 } else { self.wal.segment_bytes() };
        Some(Lsn::new(round_down(start, step)))
    }
}
