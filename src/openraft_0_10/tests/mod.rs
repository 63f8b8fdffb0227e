//! The store on the storage double. `tests/openraft` has it on a real disk, and under openraft.

mod crashes;
mod groups;
mod migration;
mod opening;
mod reading;
mod writing;

use std::future::poll_fn;
use std::io;
use std::ops::{Range, RangeBounds};
use std::task::Poll;

use futures_lite::future::or;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LogIdOf, OneshotReceiverOf, VoteOf};
use openraft::{EntryPayload, RaftLogReader, Vote};
use tokio::runtime::Runtime;

use super::migrate::open_shards;
use super::{LogReader, LogStore};
use crate::wal::format::control::LogKind;
use crate::wal::storage::memory::Memory;
use crate::wal::{Error, Options, Shards, Wal};

openraft::declare_raft_types!(Types: D = String, R = ());

type Entry = EntryOf<Types>;
type Flushed = OneshotReceiverOf<Types, io::Result<()>>;

/// The size of a segment and of the buffers, so that both are crossed often.
const TINY: u64 = 4096;

fn tiny() -> Options {
    Options::new().segment_bytes(TINY).buffer_bytes(TINY).max_unsynced_bytes(TINY).without_threads()
}

fn log_id(term: u64, index: u64) -> LogIdOf<Types> {
    openraft::testing::log_id::<Types>(term, 1, index)
}

fn entry(term: u64, index: u64, len: usize) -> Entry {
    let payload = format!("{term}:{index}:{}", "x".repeat(len));
    Entry { log_id: log_id(term, index), payload: EntryPayload::Normal(payload) }
}

/// Returns entries that take about 300 bytes each.
fn entries(term: u64, indexes: Range<u64>) -> Vec<Entry> {
    indexes.map(|index| entry(term, index, 200)).collect()
}

/// All that a store holds.
#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    vote: Option<VoteOf<Types>>,
    committed: Option<LogIdOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: Vec<Entry>,
}

impl Contents {
    fn last(&self) -> Option<LogIdOf<Types>> {
        self.entries.last().map(|entry| entry.log_id).or(self.purged)
    }
}

/// A store whose calls block. Its log has no threads, and is flushed only when a call waits.
struct Driver {
    store: LogStore<Types>,
    shards: Shards,
    wal: Wal,
    runtime: Runtime,
}

impl Driver {
    fn open_with(disk: &Memory, options: &Options) -> Result<Self, Error> {
        LogStore::for_group(&open_shards(options, &disk.dir())?, 0).map(Self::new)
    }

    fn new(store: LogStore<Types>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let shards = store.shard().shards().clone();
        Self { wal: shards.wal().clone(), shards, store, runtime }
    }

    fn open(disk: &Memory) -> Self {
        Self::open_with(disk, &tiny()).unwrap()
    }

    fn call<T>(&mut self, call: impl AsyncFnOnce(&mut LogStore<Types>) -> T) -> T {
        let flush = poll_fn(|_| {
            _ = self.wal.wait_blocking(self.wal.end());
            Poll::Pending
        });
        self.runtime.block_on(or(call(&mut self.store), flush))
    }

    fn flush(&self) {
        self.wal.wait_blocking(self.wal.end()).unwrap();
    }

    fn append(&mut self, entries: Vec<Entry>) -> io::Result<Flushed> {
        let (sender, flushed) = Types::oneshot();
        self.call(async |store| store.append(entries, IOFlushed::signal(sender)).await)?;
        Ok(flushed)
    }

    fn save_vote(&mut self, term: u64) -> io::Result<()> {
        self.call(async |store| store.save_vote(&Vote::new(term, 1)).await)
    }

    /// Purges, and then does the work of the log's compactor.
    fn purge(&mut self, log_id: LogIdOf<Types>) -> io::Result<()> {
        self.call(async |store| store.purge(log_id).await)?;
        self.shards.compact_blocking().map_err(io::Error::other)
    }

    fn save_committed(&mut self, log_id: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.call(async |store| store.save_committed(log_id).await)
    }

    fn reader(&self) -> LogReader<Types> {
        LogReader::new(self.store.shard())
    }

    fn read(
        &self,
        range: impl RangeBounds<u64> + Clone + std::fmt::Debug + Send,
    ) -> io::Result<Vec<Entry>> {
        self.runtime.block_on(self.reader().try_get_log_entries(range))
    }

    fn contents(&mut self) -> io::Result<Contents> {
        let state = self.runtime.block_on(self.store.get_log_state())?;
        let contents = Contents {
            vote: self.runtime.block_on(self.reader().read_vote())?,
            committed: self.runtime.block_on(self.store.read_committed())?,
            purged: state.last_purged_log_id,
            entries: self.read(..)?,
        };
        assert_eq!(state.last_log_id, contents.last());
        Ok(contents)
    }
}

fn fresh() -> (Memory, Driver) {
    let disk = Memory::new(0);
    let driver = Driver::open(&disk);
    (disk, driver)
}
