//! Ties a node's life to the handle of its current role.

use std::sync::Arc;

use super::Node;
use crate::replication::error::Result;
use crate::replication::log::Log;

/// A node's time in one role. Dropping the current one stops the node at once, and blocks until its
/// log is flushed. To an earlier one, the node has stopped.
pub(crate) struct Tenure {
    pub(crate) node: Arc<Node>,
    pub(super) number: u64,
}

impl Tenure {
    pub(super) fn first(node: &Arc<Node>) -> Tenure {
        Tenure { node: Arc::clone(node), number: 0 }
    }

    /// Returns a tenure that becomes the current one if a change of role succeeds.
    pub(super) fn next(&self) -> Tenure {
        let mut shared = self.node.shared();
        shared.tenures += 1;
        Tenure { node: Arc::clone(&self.node), number: shared.tenures }
    }

    pub(crate) fn is_current(&self) -> bool {
        self.node.shared().tenure == self.number
    }

    /// The latest opening of the log, unless the node has gone on to another role.
    pub(crate) fn log(&self) -> Option<Arc<Log>> {
        self.node.log().filter(|_| self.is_current())
    }

    pub(crate) fn has_ended(&self) -> bool {
        !self.is_current() || self.node.has_ended()
    }

    /// Asks the node to shut down.
    pub(crate) fn stop(&self) {
        if self.is_current() {
            self.node.stop.cancel();
        }
    }

    /// Waits until the node has stopped or changed its role. Returns `None` if its runtime has shut down.
    pub(crate) async fn ended(&self) -> Option<Result<()>> {
        self.node.context.wait_for(|| self.has_ended().then_some(())).await;
        if self.is_current() { self.node.shared().outcome.clone() } else { Some(Ok(())) }
    }
}

impl Node {
    /// Hands the node to the tenure with this number.
    pub(crate) fn begin_tenure(&self, number: u64) {
        self.change(|shared| shared.tenure = number);
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        if self.is_current() {
            let task = self.node.shared().task.take();
            if let Some(task) = task {
                task.abort();
            }
            // The tasks keep the log open until the runtime drops them, and the user may reopen it now.
            if let Some(log) = self.node.log() {
                log.abandon();
            }
            self.node.end(Some(Ok(())));
        }
    }
}
