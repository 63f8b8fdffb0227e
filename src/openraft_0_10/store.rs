//! The writing side of the store: openraft's calls as changes to a shard, and what each waits for.

use std::fmt;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::path::Path;

use futures_lite::future::yield_now;
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::LogIdOf;
use openraft::{LogState, OptionalSend, RaftLogReader, RaftTypeConfig};

use super::encoding::{HardState, ONLY_GROUP, decode, encode, encoded, shard_index};
use super::migrate::open_shards;
use super::reader::LogReader;
use crate::Lsn;
use crate::wal::format::shard::Kind;
use crate::wal::replica::Dir;
use crate::wal::shards::Exclusive;
use crate::wal::{AppendError, Counters, Error, Options, Shard, Shards, Wal};

/// openraft's log storage for one group, on a [`Shard`]. Pass it to `Raft::new`.
///
/// [`open`](Self::open) gives a group a directory of its own. With [`for_group`](Self::for_group),
/// any number share one, and each sync.
///
/// | call | is on disk |
/// |---|---|
/// | `append` | when its callback runs; the entries can be read at once |
/// | `save_vote`, `truncate_after` | when it returns |
/// | `purge` | with the next flush, which starts within [`flush_delay`](Options::flush_delay) |
/// | `save_committed` | with the next change to any group, or when the log is closed; it causes no flush |
///
/// Changes reach the disk in the order of these calls. The space of purged entries is freed in the
/// background. Each entry that is stored takes 12 to 24 bytes of memory.
///
/// Values are stored as MessagePack, with the names of their fields, so a type may change as it
/// could under JSON. Store a payload of bytes as `bytes::Bytes` or with `serde_bytes`: serde writes
/// a `Vec<u8>` one number at a time.
///
/// An entry may take up to 16 GiB. One over [`Shards::max_record_bytes`] is stored in parts.
///
/// As with [`Shards`], dropping the last of the stores, their readers and their handles closes the
/// log, and blocks until it is flushed. Keep a [`handle`](Self::handle) to close it from a task.
pub struct LogStore<C> {
    shard: Exclusive,
    /// What the shard's value holds.
    state: HardState,
    /// The end of the latest `append`.
    last_append: Lsn,
    types: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogStore<C> {
    /// Opens or creates the store of one group in `dir`, with the default [`Options`]. This blocks.
    ///
    /// It reads and checks every record that has not been trimmed, and decodes no entry. The group
    /// is shard 0 of the directory.
    ///
    /// # Errors
    ///
    /// Those of [`Shards::open`] and of [`for_group`](Self::for_group).
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(dir, &Options::new())
    }

    /// Like [`open`](Self::open), with `options` for the log.
    ///
    /// With [`block_executor_to_flush`](Options::block_executor_to_flush), openraft's core task
    /// writes and syncs its own appends, and does nothing else meanwhile.
    pub fn open_with(dir: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        Self::for_group(&open_shards(options, &Dir::on_disk(dir))?, ONLY_GROUP)
    }

    /// The async form of [`open`](Self::open). Cancel safety is as for [`Options::open_async`].
    pub async fn open_async(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with_async(dir, &Options::new()).await
    }

    /// The async form of [`open_with`](Self::open_with).
    pub async fn open_with_async(dir: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        Self::for_group(&options.open_on_thread(Dir::on_disk(dir), open_shards).await?, ONLY_GROUP)
    }

    /// Returns the store of the group that has the shard with the id `group`. This does no I/O.
    ///
    /// Nothing else may change that shard while the store exists. To delete a group, shut its node
    /// down and [remove](Shard::remove) the shard.
    ///
    /// ```
    /// use commitwait::openraft_0_10::LogStore;
    /// use commitwait::wal::Shards;
    /// # openraft::declare_raft_types!(Types: D = String, R = String);
    /// # let dir = tempfile::tempdir()?;
    ///
    /// let shards = Shards::open(&dir)?;
    /// for group in 0..100 {
    ///     let store = LogStore::<Types>::for_group(&shards, group)?; // for `Raft::new`
    /// }
    /// # Ok::<_, Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the group has a store already, or its vote cannot be decoded.
    pub fn for_group(shards: &Shards, group: u64) -> Result<Self, Error> {
        let refuse = |reason: &dyn fmt::Display| {
            let dir = shards.wal().dir().path();
            Error::Invalid(format!("cannot open group {group} in {}: {reason}", dir.display()))
        };
        let shard = Exclusive::new(shards.shard(group));
        let shard =
            shard.ok_or_else(|| refuse(&"it has a store already; shut its node down first"))?;
        let state = HardState::load::<C>(shard.shard()).map_err(|error| refuse(&error))?;
        Ok(Self { shard, state, last_append: Lsn::ZERO, types: PhantomData })
    }

    /// Returns a handle to the log, to keep once openraft has taken the store.
    pub fn handle(&self) -> LogHandle {
        LogHandle { shards: self.shard().shards().clone() }
    }

    pub(super) fn shard(&self) -> &Shard {
        self.shard.shard()
    }

    fn wal(&self) -> &Wal {
        self.shard().shards().wal()
    }

    async fn wait(&self, end: Lsn) -> io::Result<()> {
        self.wal().wait(end).await.map(drop).map_err(io::Error::other)
    }

    /// Returns the index of the last entry that is stored.
    fn last_entry(&self) -> Option<u64> {
        self.shard().last_index().checked_sub(1).filter(|_| !self.shard().is_empty())
    }

    /// Encodes entries, unless an index is not the one after the last.
    fn encode_entries(&self, entries: impl IntoIterator<Item = C::Entry>) -> io::Result<Batch> {
        let refuse = |text: String| Err(io::Error::new(ErrorKind::InvalidInput, text));
        let mut last = match self.last_entry() {
            None => self.state.purged::<C>()?.map(|log_id| log_id.index()),
            last => last,
        };
        let mut batch =
            Batch { first_index: None, bytes: Vec::with_capacity(1024), ends: Vec::new() };
        for entry in entries {
            let index = entry.index();
            match last.replace(index) {
                _ if index == u64::MAX => {
                    return refuse("an entry's index must be below 2^64 - 1".into());
                }
                Some(last) if index.checked_sub(1) != Some(last) => {
                    return refuse(format!("entry {index} cannot follow entry {last}"));
                }
                _ => encode(&mut batch.bytes, &entry)?,
            }
            batch.first_index.get_or_insert(index);
            batch.ends.push(batch.bytes.len());
        }
        Ok(batch)
    }
}

/// Entries that are encoded and not yet appended.
struct Batch {
    first_index: Option<u64>,
    bytes: Vec<u8>,
    /// Where each entry ends in `bytes`.
    ends: Vec<usize>,
}

impl Batch {
    fn entries(&self) -> impl Iterator<Item = &[u8]> + Send {
        self.ends
            .iter()
            .scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C>
where
    // This always holds, unless openraft's feature `single-threaded` is on.
    IOFlushed<C>: Send,
{
    type LogReader = LogReader<C>;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let last_purged_log_id = self.state.purged::<C>()?;
        let last_entry = match self.last_entry() {
            Some(index) => self.get_log_reader().await.try_get_log_entries(index..).await?.pop(),
            None => None,
        };
        let last_log_id = last_entry.map(|entry| entry.log_id()).or(last_purged_log_id.clone());
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> LogReader<C> {
        LogReader::new(self.shard())
    }

    async fn save_vote(&mut self, vote: &C::Vote) -> io::Result<()> {
        let state = HardState { vote: encoded(vote)?, ..self.state.clone() };
        let end =
            self.shard.change([(Kind::Value, 0, &state.to_value())]).await.map_err(refused)?;
        self.state = state;
        self.wait(end).await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        let state = HardState { committed: encoded(&committed)?, ..self.state.clone() };
        self.shard.defer_value(&state.to_value()).map_err(refused)?;
        self.state = state;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        decode(&self.state.committed, "the committed log id")
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let batch = self.encode_entries(entries)?;
        let is_busy = self.wal().flushed().get() < self.last_append;
        // Only a shard with no entries can be at another index.
        if let Some(index) = batch.first_index.filter(|&it| it != self.shard().last_index()) {
            self.shard.change([(Kind::Restart, shard_index(index), &[])]).await.map_err(refused)?;
        }
        self.last_append = self.shard.append_all(batch.entries()).await.map_err(refused)?;
        if self.wal().may_block_executor() {
            self.wal().try_flush();
        }
        // The callbacks that one flush covers run in any order. openraft keeps the newest.
        self.wal().flushed().wait_callback(self.last_append, move |flushed| {
            callback.io_completed(flushed.map(drop).map_err(io::Error::other));
        });
        // tokio runs openraft's core task next whenever a client wakes it, so under load it would
        // append one entry at a time. Yielding lets the other clients that are ready join a batch.
        if is_busy {
            yield_now().await;
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last_log_id: Option<LogIdOf<C>>) -> io::Result<()> {
        let last = last_log_id.map_or(0, |log_id| shard_index(log_id.index()));
        let last = match self.last_entry() {
            Some(_) => last.max(self.shard().first_index() - 1),
            None => self.shard().last_index(),
        };
        let end = self.shard.change([(Kind::Truncate, last, &[])]).await.map_err(refused)?;
        self.wait(end).await
    }

    async fn purge(&mut self, log_id: LogIdOf<C>) -> io::Result<()> {
        if self.state.purged::<C>()?.is_some_and(|purged| purged.index() >= log_id.index()) {
            return Ok(());
        }
        // After a snapshot is installed, the purge may pass the last entry. The next append then
        // restarts the shard at its own index.
        let through = shard_index(log_id.index()).min(self.shard().last_index());
        let state = HardState { purged: encoded(&log_id)?, ..self.state.clone() };
        // A shard refuses to trim its greatest index. That trim leaves no entry, so a restart serves.
        let (kind, index) =
            if through == u64::MAX { (Kind::Restart, 1) } else { (Kind::Trim, through) };
        let changes = [(kind, index, &[][..]), (Kind::Value, 0, &state.to_value())];
        self.shard.change(changes).await.map_err(refused)?;
        self.state = state;
        Ok(())
    }
}

fn refused(error: AppendError) -> io::Error {
    match error {
        AppendError::TooLarge { .. } | AppendError::ValueTooLarge { .. } => {
            io::Error::new(ErrorKind::InvalidInput, error)
        }
        _ => io::Error::other(error),
    }
}

impl<C> fmt::Debug for LogStore<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogStore").field("shard", self.shard.shard()).finish_non_exhaustive()
    }
}

/// Watches and closes the log of a [`LogStore`] that openraft owns. Clones share it, as do the
/// handles of all groups on one [`Shards`].
#[derive(Clone, Debug)]
pub struct LogHandle {
    shards: Shards,
}

impl LogHandle {
    /// Returns what the log has done since it was opened: its flushes, and how much was read from
    /// its buffers and from its files.
    pub fn counters(&self) -> Counters {
        self.shards.counters()
    }

    /// Flushes and closes the log, for all its groups, and unlocks its directory. Shut the Raft nodes
    /// down first, or each stops with a storage error at its next write.
    ///
    /// Errors and cancel safety are as for [`Wal::close`].
    pub async fn close(&self) -> Result<(), Error> {
        self.shards.close().await
    }
}
