//! Waits for a change in a primary's status.

use std::time::Duration;

use tokio::time::sleep;

use super::Node;
use crate::replication::status::{SlotStatus, Status, StreamStatus};

/// How often a waiter looks at the alerts about the disk, which the log does not announce.
const DISK_INTERVAL: Duration = Duration::from_secs(1);

impl Node {
    /// Wakes the waits in [`Node::changed`]. The quorum and the slots announce their own changes.
    pub(in crate::replication) fn announce_change(&self) {
        self.changes.notify(usize::MAX);
    }

    /// Returns a status that differs from `since`, or `None` if the primary has stopped with none.
    pub(in crate::replication) async fn changed(&self, since: &Status) -> Option<Status> {
        let quorum = self.quorum()?;
        loop {
            // Each signal is subscribed to before the status is taken, so no change is missed.
            let (announced, freed) = (self.changes.listen(), self.slots.freed());
            let (votes, has_stopped) = (quorum.status(), quorum.is_closed());
            let status = self.status();
            let is_changed = !is_same(&status, since);
            if is_changed || has_stopped {
                return is_changed.then_some(status);
            }
            tokio::select! {
                biased;
                () = announced => {}
                () = freed => {}
                _ = quorum.changed(&votes) => {}
                () = sleep(DISK_INTERVAL) => {}
            }
        }
    }
}

/// Compares all but the positions, the counters and the words.
fn is_same(a: &Status, b: &Status) -> bool {
    fn stream(s: &StreamStatus) -> impl PartialEq {
        (&s.name, s.kind, &s.slot, s.catching_up, s.state, s.priority, s.no_vote_kind)
    }
    fn slot(s: &SlotStatus) -> impl PartialEq {
        (&s.name, s.kind, s.active, s.lost_kind)
    }
    (&a.policy, &a.in_force, a.promised) == (&b.policy, &b.in_force, b.promised)
        && a.streams.iter().map(stream).eq(b.streams.iter().map(stream))
        && a.slots.iter().map(slot).eq(b.slots.iter().map(slot))
        && a.alerts.iter().map(|alert| alert.kind).eq(b.alerts.iter().map(|alert| alert.kind))
}
