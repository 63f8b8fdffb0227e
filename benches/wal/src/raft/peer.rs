//! A log store on raft-log.
//!
//! It has every advantage that its user could give it. Log ids and requests are written as plain
//! bytes, with no serde, and recent entries are read from its cache, with no decoding.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::mem;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, Mutex, RwLock, Weak};
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LogIdOf, PayloadOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader, Vote};
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode};
use raft_log::{Callback, Config, RaftLog};
use tokio::runtime::Handle;

use super::Types;
use super::memory::half_open;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flushing {
    /// Each append asks for a flush, and raft-log waits this long for others to share it.
    EachAppend { wait_micros: u64 },
    /// Appends that come during a flush share the next, which raft-log's own thread starts.
    OneInFlight,
    /// The same, and such an append yields to other tasks, as it does in commitwait's store.
    Yielding,
    /// As `Yielding`, but a task starts the next flush, after those whom the last one woke have run.
    FromTask,
}

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    log: RwLock<RaftLog<Stored>>,
    flushing: Flushing,
    runtime: Handle,
    /// The callbacks that wait for the next flush. This is `None` while no flush is in flight.
    queued: Mutex<Option<Vec<IOFlushed<Types>>>>,
}

impl Store {
    pub fn open(dir: &Path, flushing: Flushing, file_bytes: Option<usize>) -> Self {
        let mut config = Config::new(dir.to_str().unwrap());
        let wait =
            if let Flushing::EachAppend { wait_micros } = flushing { wait_micros } else { 0 };
        config.wal.flush_batch_wait = Some(Duration::from_micros(wait));
        config.wal.chunk_max_size = file_bytes;
        let log = RwLock::new(RaftLog::open(Arc::new(config)).unwrap());
        Self(Arc::new(Shared {
            log,
            flushing,
            runtime: Handle::current(),
            queued: Mutex::default(),
        }))
    }

    fn flush(&self, callback: IOFlushed<Types>) -> io::Result<()> {
        if !matches!(self.0.flushing, Flushing::EachAppend { .. }) {
            match &mut *self.0.queued.lock().unwrap() {
                Some(queued) => {
                    queued.push(callback);
                    return Ok(());
                }
                idle => *idle = Some(Vec::new()),
            }
        }
        self.start_flush(vec![callback])
    }

    /// Starts a flush for the appends that came during the last, if any did.
    fn flush_queued(&self) {
        let mut queued = self.0.queued.lock().unwrap();
        queued.take_if(|queued| queued.is_empty());
        let callbacks = queued.as_mut().map(mem::take);
        drop(queued);
        if let Some(callbacks) = callbacks {
            self.start_flush(callbacks).unwrap();
        }
    }

    fn start_flush(&self, callbacks: Vec<IOFlushed<Types>>) -> io::Result<()> {
        let synced = Synced { callbacks, store: Arc::downgrade(&self.0) };
        self.0.log.write().unwrap().flush(true, Some(synced))
    }

    async fn sync(&self) -> io::Result<()> {
        let (sender, synced) = Types::oneshot();
        self.flush(IOFlushed::signal(sender))?;
        synced.await.unwrap()
    }
}

struct Synced {
    callbacks: Vec<IOFlushed<Types>>,
    store: Weak<Shared>,
}

impl Callback for Synced {
    fn send(self, result: io::Result<()>) {
        result.unwrap();
        self.callbacks.into_iter().for_each(|callback| callback.io_completed(Ok(())));
        let Some(store) = self.store.upgrade().map(Store) else { return };
        if store.0.flushing == Flushing::FromTask {
            store.0.runtime.clone().spawn(async move {
                tokio::task::yield_now().await;
                store.flush_queued();
            });
        } else {
            store.flush_queued();
        }
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (range, log) = (half_open(range), self.0.log.read().unwrap());
        let entry = |(id, Payload(payload))| EntryOf::<Types> { log_id: log_id(&id), payload };
        log.read(range.start, range.end).map(|stored| stored.map(entry)).collect()
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        let vote = self.0.log.read().unwrap().log_state().vote().copied();
        Ok(vote.map(|((term, node), committed)| Vote { committed, ..Vote::new(term, node) }))
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.0.log.read().unwrap();
        let (purged, last) = (log.log_state().purged(), log.log_state().last());
        Ok(LogState { last_purged_log_id: purged.map(log_id), last_log_id: last.map(log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote = ((vote.leader_id.term, vote.leader_id.node_id), vote.committed);
        self.0.log.write().unwrap().save_vote(vote)?;
        self.sync().await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        let commit = |id| self.0.log.write().unwrap().commit(stored_id(id)).map(drop);
        committed.map_or(Ok(()), commit)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.0.log.read().unwrap().log_state().committed().map(log_id))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let stored = entries.into_iter().map(|it| (stored_id(it.log_id), Payload(it.payload)));
        self.0.log.write().unwrap().append(stored)?;
        let is_busy = self.0.queued.lock().unwrap().is_some();
        self.flush(callback)?;
        if is_busy && matches!(self.0.flushing, Flushing::Yielding | Flushing::FromTask) {
            futures_lite::future::yield_now().await;
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.0.log.write().unwrap().truncate(last.next_index())?;
        self.sync().await
    }

    async fn purge(&mut self, log_id: LogIdOf<Types>) -> io::Result<()> {
        self.0.log.write().unwrap().purge(stored_id(log_id)).map(drop)
    }
}

/// A term and a node, and then an index.
type StoredId = ((u64, u64), u64);

fn stored_id(log_id: LogIdOf<Types>) -> StoredId {
    ((log_id.leader_id.term, log_id.leader_id.node_id), log_id.index)
}

fn log_id(&((term, node), index): &StoredId) -> LogIdOf<Types> {
    openraft::testing::log_id::<Types>(term, node, index)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Stored;

impl raft_log::Types for Stored {
    type LogId = StoredId;
    type LogPayload = Payload;
    type Vote = ((u64, u64), bool);
    type Callback = Synced;
    type UserData = ();

    fn log_index(id: &StoredId) -> u64 {
        id.1
    }

    fn payload_size(payload: &Payload) -> u64 {
        match &payload.0 {
            EntryPayload::Normal(request) => request.len() as u64,
            _ => 0,
        }
    }
}

/// A flag that says whether it is a request, and then the request or else MessagePack.
#[derive(Clone, Debug)]
struct Payload(PayloadOf<Types>);

impl Encode for Payload {
    fn encode<W: Write>(&self, writer: W) -> io::Result<usize> {
        match &self.0 {
            EntryPayload::Normal(request) => (true, request).encode(writer),
            other => (false, rmp_serde::to_vec(other).unwrap()).encode(writer),
        }
    }
}

impl Decode for Payload {
    fn decode<R: Read>(mut reader: R) -> io::Result<Self> {
        Ok(Self(match bool::decode(&mut reader)? {
            true => EntryPayload::Normal(String::decode(reader)?),
            false => rmp_serde::from_slice(&Vec::decode(reader)?).unwrap(),
        }))
    }
}
