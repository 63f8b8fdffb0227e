//! What a node does in the background. None of it wakes while the node is idle.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Node;
use crate::Lsn;

/// How stale the stored positions of slots may be.
const SLOT_DELAY: Duration = Duration::from_millis(200);

impl Node {
    /// Does the node's background work until the log stops, and then ends the waiting commits.
    pub(in crate::replication) async fn run_background(self: Arc<Self>) {
        let work = async {
            tokio::join!(
                biased;
                self.store_slots(),
                self.retain(),
                self.keep_released(),
                self.report_blocked_commits(),
                self.report_too_few_voters(),
                self.publish_releases(),
                self.review_forever(),
                self.note_ages(),
            )
        };
        tokio::select! {
            biased;
            () = self.wal.flushed().closed() => {}
            _ = work => {}
        }
        // No standby will be sent what the log has not flushed by now, so the quorum closes too.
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
            self.slots.wait_until_stale().await;
            sleep(SLOT_DELAY).await;
            if let Err(error) = self.with_files(|node, _| node.slots.store(&node.wal)).await
                && self.is_running()
            {
                tracing::error!(%error, "cannot store the slots");
            }
        }
    }
}
