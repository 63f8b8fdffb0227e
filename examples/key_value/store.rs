//! Applies the log, and serves reads and writes.

use std::time::Duration;

use commitwait::replication::{self, Applier, Durability, ErrorKind, Node, Position};
use parking_lot::RwLock;
use tokio::time::timeout;

use crate::Result;
use crate::machine::Write;
use crate::snapshot::Snapshot;

/// How long a request waits for a quorum, or for a position.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Failure {
    /// The request can never succeed.
    Invalid(String),
    /// The request has changed nothing, and may succeed later or on another node. `leader` is the
    /// address of the one to try, if that is known.
    Unavailable { why: String, leader: Option<String> },
    /// The write may have taken effect, or may yet do so.
    Unknown,
    /// The client has made a later write, so this one's outcome is no longer kept.
    Superseded,
    /// The position is not part of this log's history.
    Abandoned,
}

impl Failure {
    pub(crate) fn unavailable(why: impl ToString) -> Failure {
        Failure::Unavailable { why: why.to_string(), leader: None }
    }
}

impl From<replication::Error> for Failure {
    fn from(error: replication::Error) -> Failure {
        let leader = error.leader().and_then(|leader| leader.address.clone());
        match error.kind() {
            ErrorKind::OutcomeUnknown => Failure::Unknown,
            ErrorKind::Diverged => Failure::Abandoned,
            _ => Failure::Unavailable { why: error.to_string(), leader },
        }
    }
}

/// The answer to a write.
#[derive(Debug)]
pub(crate) struct Written {
    /// The value's length in bytes, just after the write.
    pub(crate) length: usize,
    /// What to give any node in order to read the write there.
    pub(crate) position: Position,
}

pub(crate) struct Store {
    /// This holds only released records, so no take-over can undo what has been read from it.
    state: RwLock<Snapshot>,
    /// This is `None` while the log is not open.
    pub(crate) node: RwLock<Option<Node>>,
}

impl Store {
    pub(crate) fn new(state: Snapshot) -> Store {
        Store { state: RwLock::new(state), node: RwLock::new(None) }
    }

    pub(crate) fn node(&self) -> Result<Node, Failure> {
        self.node.read().clone().ok_or_else(|| Failure::unavailable("this node is starting"))
    }

    pub(crate) fn position(&self) -> Option<Position> {
        self.state.read().position
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.state.read().clone()
    }

    /// Replaces the state with a later one. No applier may be running.
    pub(crate) fn install(&self, snapshot: Snapshot) {
        *self.state.write() = snapshot;
    }

    /// Applies records until the node stops. One applier lasts through every change of role.
    pub(crate) async fn apply(&self, mut applier: Applier) -> Result {
        while let Some(record) = applier.next().await? {
            let (write, end) = (serde_json::from_slice(record.data())?, record.end());
            let mut state = self.state.write();
            state.machine.apply(write);
            state.position = applier.position();
            drop(state);
            applier.mark_applied(end);
        }
        Ok(())
    }

    pub(crate) async fn write(&self, write: Write) -> Result<Written, Failure> {
        let record = serde_json::to_vec(&write).map_err(|it| Failure::Invalid(it.to_string()))?;
        let node = self.node()?;
        let position = node.commit_timeout(record, Durability::On, TIMEOUT).await?.position();
        wait_applied(&node, position).await.map_err(|_| Failure::Unknown)?;
        let length =
            self.state.read().machine.length_after(&write.id).ok_or(Failure::Superseded)?;
        Ok(Written { length, position })
    }

    /// Returns a value that is no older than the write at `after`. Without that it is the latest
    /// value, which only the primary can give.
    pub(crate) async fn read(
        &self,
        key: &str,
        after: Option<Position>,
    ) -> Result<Option<String>, Failure> {
        let node = self.node()?;
        let position = match after {
            Some(position) => position,
            None => node.read_barrier().await?,
        };
        wait_applied(&node, position).await?;
        Ok(self.state.read().machine.get(key))
    }
}

async fn wait_applied(node: &Node, position: Position) -> Result<(), Failure> {
    let late = |_| Failure::unavailable("this node has not reached that position");
    Ok(timeout(TIMEOUT, node.wait_applied(&position)).await.map_err(late)??)
}
