//! Ties a node's life to the handle of its current role.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::{Core, TakeOverOrder};
use crate::replication::error::Result;
use crate::replication::log::Log;

/// A node's time in one role. Dropping the current one stops the node at once, unless a
/// [`Node`](crate::replication::Node) owns that. To an earlier one, the node has stopped.
pub(crate) struct Tenure {
    pub(crate) node: Arc<Core>,
    pub(super) number: u64,
}

impl Tenure {
    pub(super) fn first(node: &Arc<Core>) -> Tenure {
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
            self.node.stop();
        }
    }

    /// Waits until the node has stopped or changed its role. Returns `None` if its runtime has shut down.
    pub(crate) async fn ended(&self) -> Option<Result<()>> {
        self.node.context.wait_for(|| self.has_ended().then_some(())).await;
        if self.is_current() { self.node.shared().outcome.clone() } else { Some(Ok(())) }
    }
}

impl Core {
    /// Hands the node to the tenure with this number, which is a primary's if it `leads`.
    pub(crate) fn begin_tenure(&self, number: u64, leads: bool) {
        self.change(|shared| (shared.tenure, shared.leads) = (number, leads));
    }

    pub(super) fn tenure_leads(&self) -> bool {
        self.shared().leads
    }

    /// Takes the node from its tenures, so that it lives until it is abandoned. Returns the orders to
    /// take over that it will be given.
    pub(crate) fn take_ownership(&self) -> mpsc::UnboundedReceiver<TakeOverOrder> {
        let (orders, receiver) = mpsc::unbounded_channel();
        self.shared().orders = Some(orders);
        receiver
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.shared().orders.is_some()
    }

    /// Returns the current tenure of a node that is owned, and whether that is a primary's.
    pub(crate) fn current_tenure(self: &Arc<Self>) -> (Tenure, bool) {
        let shared = self.shared();
        debug_assert!(shared.orders.is_some(), "dropping the tenure would stop the node");
        (Tenure { node: Arc::clone(self), number: shared.tenure }, shared.leads)
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        if self.is_current() && !self.node.is_owned() {
            self.node.abandon();
        }
    }
}
