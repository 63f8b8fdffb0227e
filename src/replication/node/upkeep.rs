//! What a node does in the background. None of it wakes while the node is idle.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Node;
use crate::replication::error::Result;
use crate::{Lsn, Mode, Quorum};

/// How stale the stored positions of slots may be.
const SLOT_DELAY: Duration = Duration::from_millis(200);
/// How long commits stand still before that is reported, and how often it is repeated.
const BLOCKED_AFTER: Duration = Duration::from_secs(1);
const BLOCKED_REPEAT: Duration = Duration::from_secs(10);
/// How soon a trim that failed or was held back is tried again, at first and at the latest.
const TRIM_RETRY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];

impl Node {
    /// Runs until the log stops.
    pub(in crate::replication) async fn keep_up(self: Arc<Self>) {
        let reports = async {
            if let Some(quorum) = self.quorum() {
                let [a, b, c] = Mode::ALL.map(|mode| self.report_blocked(quorum, mode));
                tokio::join!(biased; a, b, c);
            }
        };
        tokio::select! {
            biased;
            () = self.wal.flushed().closed() => {}
            () = async { _ = tokio::join!(biased; self.store_slots(), self.retain(), reports) } => {}
        }
        // What the log has not flushed by now, no standby will be sent.
        if let (Some(quorum), Err(stop)) = (self.quorum(), self.wal.wait(Lsn::MAX).await) {
            match std::error::Error::source(&stop)
                .and_then(|e| e.downcast_ref::<crate::wal::Error>())
            {
                Some(cause) => quorum.close(cause.clone()),
                None => quorum.close(stop),
            }
        }
    }

    async fn store_slots(self: &Arc<Self>) {
        loop {
            self.slots.changed().await;
            sleep(SLOT_DELAY).await;
            if let Err(error) = self.with_files(|node, _| node.slots.store(&node.wal)).await
                && self.is_running()
            {
                tracing::error!(%error, "cannot store the slots");
            }
        }
    }

    async fn retain(self: &Arc<Self>) {
        let mut retry = TRIM_RETRY[0];
        while self.limits.retain_bytes.is_some() {
            let grown =
                self.wal.writer().written().wait(self.wal.end().get() + self.wal.segment_bytes());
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

    /// Returns whether something held the trim back.
    pub(super) async fn trim_to_retention(self: &Arc<Self>) -> Result<bool> {
        let Some(keep) = self.limits.retain_bytes else { return Ok(false) };
        // To a segment's boundary, since trimming inside one would lose records and free nothing.
        let oldest = self.durable().get().get().saturating_sub(keep);
        Ok(self.trim(Lsn::new(oldest - oldest % self.wal.segment_bytes())).await?.1)
    }

    async fn report_blocked(&self, quorum: &Quorum, mode: Mode) {
        let released = quorum.watermark(mode);
        while quorum.demand(mode).await.is_ok() {
            let before = released.get();
            sleep(BLOCKED_AFTER).await;
            let is_stuck = || released.get() == before && released.waiting() > 0;
            while is_stuck() {
                let reason = self.status().explain_wait(before.get() + 1, mode);
                tracing::warn!(waiting = released.waiting(), %mode, %reason, "commits are blocked");
                sleep(BLOCKED_REPEAT).await;
            }
        }
    }
}
