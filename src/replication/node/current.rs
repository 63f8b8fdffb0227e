//! Which node a process has at the moment.

use std::sync::{Arc, Mutex};

use super::Node;
use crate::sync::lock;
use crate::{Lsn, Publisher, Watermark};

/// The node to read or to serve. A standby has none until it has a log, and gets a new one whenever
/// it discards records or changes its role.
#[derive(Clone)]
pub(crate) struct Current {
    node: Arc<Mutex<Option<Arc<Node>>>>,
    /// Counts the changes. It is closed once there can be no more.
    version: Watermark,
}

/// The side that sets a [`Current`].
#[derive(Clone)]
pub(crate) struct CurrentSender {
    pub(crate) current: Current,
    version: Publisher,
}

impl CurrentSender {
    pub(crate) fn new() -> CurrentSender {
        let (publisher, version) = crate::watermark(Lsn::ZERO);
        CurrentSender { current: Current { node: Arc::default(), version }, version: publisher }
    }

    /// Sets the node. Setting the same one again tells its readers that its history has changed.
    pub(crate) fn set(&self, node: Option<Arc<Node>>) {
        let _old = std::mem::replace(&mut *lock(&self.current.node), node);
        self.version.advance(self.current.version.get().get() + 1);
    }
}

impl Current {
    pub(crate) fn get(&self) -> Option<Arc<Node>> {
        lock(&self.node).clone()
    }

    /// Returns a future that ends at the first change after this call, or gives `false` once there
    /// can be none.
    pub(crate) fn changed(&self) -> impl Future<Output = bool> + '_ {
        let next = self.version.get().get() + 1;
        async move { self.version.wait(next).await.is_ok() }
    }

    /// Waits for a node whose log is open. Returns `None` once there can be none.
    pub(crate) async fn open(&self) -> Option<Arc<Node>> {
        loop {
            let changed = self.changed();
            match self.get() {
                Some(node) if !node.wal.durable().is_closed() => return Some(node),
                _ if changed.await => {}
                _ => return None,
            }
        }
    }
}
