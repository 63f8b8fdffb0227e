//! A node as its clients see it, and its state machine: a list of strings.

use std::sync::{Arc, Mutex};

use commitwait::{Publisher, Watermark, watermark};
use raft::storage::MemStorage;
use raft::{GetEntriesContext, Storage};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::Error;
use crate::driver::{Driver, Request};
use crate::network::Network;
use crate::progress::{Progress, Proposal};

type List = Arc<Mutex<Vec<String>>>;

/// A running node. Dropping it stops the node, and ends the waits on it.
pub(crate) struct Node {
    id: u64,
    requests: mpsc::UnboundedSender<Request>,
    pub(crate) applied: Watermark,
    list: List,
    _tasks: JoinSet<()>,
}

impl Node {
    pub(crate) fn start(id: u64, voters: &[u64], network: &Network) -> Result<Node, Error> {
        let log = MemStorage::new_with_conf_state((voters.to_vec(), vec![]));
        let ((commit, committed), (apply, applied)) = (watermark(0), watermark(0));
        let (requests, inbox) = mpsc::unbounded_channel();
        network.join(id, requests.clone());
        let progress = Progress::new(commit);
        let driver = Driver::new(id, log.clone(), network.clone(), progress, applied.clone())?;

        let (list, mut tasks) = (List::default(), JoinSet::new());
        tasks.spawn(driver.run(inbox));
        tasks.spawn(apply_committed(log, committed, Arc::clone(&list), apply));
        Ok(Node { id, requests, applied, list, _tasks: tasks })
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Appends `item` to the leader's log. An error means that it was not appended.
    pub(crate) async fn propose(&self, item: &str) -> Result<Proposal, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(Request::Propose(item.to_owned(), reply));
        answer.await?.ok_or_else(|| format!("node {} is not the leader", self.id).into())
    }

    /// A linearizable read, on a leader or a follower: it sees all that was committed before it.
    pub(crate) async fn read(&self) -> Result<Vec<String>, Error> {
        let (reply, read_index) = oneshot::channel();
        let _ = self.requests.send(Request::ReadIndex(reply));
        self.applied.wait(read_index.await?).await?;
        Ok(self.list.lock().unwrap().clone())
    }
}

/// Follows one watermark and publishes the other, so that a slow apply never holds up Raft.
async fn apply_committed(log: MemStorage, committed: Watermark, list: List, applied: Publisher) {
    let mut next = 1;
    while let Ok(last) = committed.wait(next).await.map(u64::from) {
        let entries = match log.entries(next, last + 1, None, GetEntriesContext::empty(false)) {
            Ok(entries) => entries,
            Err(error) => return applied.close(error),
        };
        // Each new leader appends an empty entry.
        let items = entries.iter().filter(|entry| !entry.data.is_empty());
        list.lock().unwrap().extend(items.map(|entry| String::from_utf8_lossy(&entry.data).into()));
        applied.advance(last);
        next = last + 1;
    }
}
