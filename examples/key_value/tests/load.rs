//! Clients that read and write the same keys without a pause, and record what they see.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use commitwait::replication::Position;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::history::{Event, History, Operation, Outcome};
use crate::Result;
use crate::client::Client;
use crate::cluster::Cluster;
use crate::machine::Change;

const CLIENTS: usize = 4;
/// The clients move on to a new key after this many operations, because the checker's time grows
/// quickly with the length of one key's history.
const OPERATIONS_PER_KEY: usize = 24;

#[derive(Default)]
struct Shared {
    history: Mutex<History>,
    started: AtomicUsize,
    finished: watch::Sender<usize>,
    is_stopping: AtomicBool,
}

pub(super) struct Load {
    shared: Arc<Shared>,
    clients: JoinSet<Result>,
    /// The number of clients so far.
    count: usize,
}

impl Load {
    pub(super) fn start(cluster: &Cluster) -> Load {
        let mut load = Load { shared: Arc::default(), clients: JoinSet::new(), count: 0 };
        for _ in 0..CLIENTS {
            let client = load.client(cluster);
            load.clients.spawn(client.run());
        }
        load
    }

    /// Returns a new client whose operations are part of the history.
    pub(super) fn client(&mut self, cluster: &Cluster) -> Recorded {
        self.count += 1;
        let client = cluster.client(&format!("client-{}", self.count));
        Recorded { client, number: self.count, shared: Arc::clone(&self.shared) }
    }

    /// Waits for far more operations than can have been in flight.
    pub(super) async fn progress(&mut self) -> Result {
        let mut finished = self.shared.finished.subscribe();
        let target = *finished.borrow() + 8 * CLIENTS;
        tokio::select! {
            reached = finished.wait_for(|&count| count >= target) => Ok(reached.map(drop)?),
            Some(ended) = self.clients.join_next() => ended?,
        }
    }

    /// Lets each client finish its operation, so that every outcome is known.
    pub(super) async fn stop(&mut self) -> Result {
        self.shared.is_stopping.store(true, Relaxed);
        std::mem::take(&mut self.clients).join_all().await.into_iter().collect()
    }

    pub(super) fn history(&self) -> History {
        self.shared.history.lock().clone()
    }
}

pub(super) struct Recorded {
    pub(super) client: Client,
    number: usize,
    shared: Arc<Shared>,
}

impl Recorded {
    async fn run(mut self) -> Result {
        while !self.shared.is_stopping.load(Relaxed) {
            let count = self.shared.started.fetch_add(1, Relaxed);
            let (key, text) = (format!("key-{}", count / OPERATIONS_PER_KEY), format!("({count})"));
            // A Set hides the writes before it, so most keys get none.
            let may_set = (count / OPERATIONS_PER_KEY).is_multiple_of(4);
            match fastrand::u8(..8) {
                0..3 => _ = self.read(&key).await?,
                3 if may_set => _ = self.write(&key, Change::Set(text)).await?,
                4 if !may_set => self.read_own_write(&key, text).await?,
                _ => _ = self.write(&key, Change::Append(text)).await?,
            }
            self.shared.finished.send_modify(|count| *count += 1);
        }
        Ok(())
    }

    pub(super) fn record(&self, key: &str, event: Event) {
        self.shared.history.lock().record(key, self.number, event);
    }

    pub(super) async fn read(&mut self, key: &str) -> Result<Option<String>> {
        self.record(key, Event::Invoke(Operation::Read));
        let value = self.client.read(key, None).await?;
        self.record(key, Event::Return(Outcome::Value(value.clone())));
        Ok(value)
    }

    /// Makes a write. Some are sent again, as if the first answer had been lost.
    pub(super) async fn write(&mut self, key: &str, change: Change) -> Result<Position> {
        let operation = match change.clone() {
            Change::Set(text) => Operation::Set(text),
            Change::Append(text) => Operation::Append(text),
        };
        let write = self.client.prepare(key, change);
        self.record(key, Event::Invoke(operation));
        if fastrand::u8(..8) == 0 {
            self.client.write(&write).await?;
        }
        let written = self.client.write(&write).await?;
        self.record(key, Event::Return(Outcome::Length(written.length)));
        Ok(written.position)
    }

    /// Appends, and reads that back on any node. Such a read may miss other clients' writes, so it
    /// is not part of the history.
    async fn read_own_write(&mut self, key: &str, text: String) -> Result {
        let position = self.write(key, Change::Append(text.clone())).await?;
        self.client.prefer(fastrand::usize(..3));
        match self.client.read(key, Some(position)).await? {
            Some(value) if value.matches(&text).count() == 1 => Ok(()),
            value => Err(format!("{key} is {value:?} after {text} at {position}").into()),
        }
    }
}
