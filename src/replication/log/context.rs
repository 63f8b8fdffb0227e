//! What every opening of a node's log shares.

use std::sync::Arc;

use event_listener::{Event, EventListener};

use crate::Watermark;
use crate::replication::config::Settings;
use crate::replication::net::transport::Transport;
use crate::wal::replica::Latencies;

pub(crate) struct Context {
    pub(crate) settings: Settings,
    pub(crate) transport: Arc<dyn Transport>,
    /// How far the user has applied the log, if there is an applier.
    pub(crate) applied: Option<Watermark>,
    /// How long each commit has waited.
    pub(crate) commits: Latencies,
    changes: Event,
}

impl Context {
    pub(crate) fn new(
        settings: Settings,
        transport: Arc<dyn Transport>,
        applied: Option<Watermark>,
    ) -> Arc<Context> {
        let (commits, changes) = (Latencies::default(), Event::new());
        Arc::new(Context { settings, transport, applied, commits, changes })
    }

    /// Signals that something other than a position has changed in the node.
    pub(crate) fn announce_change(&self) {
        self.changes.notify(usize::MAX);
    }

    /// Completes at the first change after this call.
    pub(crate) fn changed(&self) -> EventListener {
        self.changes.listen()
    }

    /// Calls `look` now and after each change, until it finds something.
    pub(crate) async fn wait_for<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed();
            match look() {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }
}
