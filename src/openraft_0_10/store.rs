//! The writing side of the store: openraft's calls as records, and what each waits for.

use std::fmt;
use std::io;
use std::marker::PhantomData;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use futures_lite::future::{poll_once, yield_now};
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::LogIdOf;
use openraft::{LogState, OptionalSend, RaftLogReader, RaftTypeConfig};

use super::log::{Log, io_error};
use super::reader::LogReader;
use super::record::{Batch, Change, decode};
use crate::Lsn;
use crate::wal::{Counters, Error, Options, Wal};

type Trim = Pin<Box<dyn Future<Output = Result<Lsn, Error>> + Send + Sync>>;

/// openraft's log storage, on a [`Wal`]. Pass it to `Raft::new`.
///
/// | call | is on disk |
/// |---|---|
/// | `append` | when its callback runs; the entries can be read at once |
/// | `save_vote`, `truncate_after` | when it returns |
/// | `save_committed`, `purge` | with the next flush, which starts within [`flush_delay`](Options::flush_delay) |
///
/// Changes reach the disk in the order of these calls. A purge frees the segments that hold only
/// purged entries, in the background. Each entry that is stored takes 12 to 24 bytes of memory.
///
/// Values are stored as MessagePack, with the names of their fields, so a type may change as it
/// could under JSON. Store a payload of bytes as `bytes::Bytes` or with `serde_bytes`: serde writes
/// a `Vec<u8>` one number at a time.
///
/// An entry may have any size. One over [`max_record_bytes`](Options::max_record_bytes) is stored in
/// several records.
///
/// As with a [`Wal`], dropping the last of the store, its readers and its handles closes the log,
/// and blocks until it is flushed. Keep a [`handle`](Self::handle) to close it from a task.
pub struct LogStore<C> {
    pub(super) log: Arc<Log>,
    /// The records of the current call. It is kept for its allocation.
    batch: Batch,
    /// The end of the latest `append`.
    last_append: Lsn,
    /// A trim that has started, and whose result has not been seen.
    trim: Option<Trim>,
    /// The position that the latest trim was given, or else the log's start.
    trimmed: Lsn,
    types: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogStore<C> {
    /// Opens or creates the store in `dir`, with the default [`Options`]. This blocks.
    ///
    /// It reads and checks every record that has not been trimmed, and decodes no entry.
    ///
    /// # Errors
    ///
    /// Those of [`Options::open`]; [`Error::Damaged`] for damage anywhere in the log; and
    /// [`Error::Invalid`] if another program has written to the log or trimmed it.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(dir, &Options::new())
    }

    /// Like [`open`](Self::open), with `options` for the log.
    ///
    /// With [`block_executor_to_flush`](Options::block_executor_to_flush), openraft's core task
    /// writes and syncs its own appends, and does nothing else meanwhile.
    pub fn open_with(dir: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        Self::replay(options.open(dir)?)
    }

    pub(super) fn replay(wal: Wal) -> Result<Self, Error> {
        let log = Arc::new(Log::open(wal)?);
        let trimmed = log.wal.start();
        Ok(Self {
            log,
            batch: Batch::default(),
            last_append: Lsn::ZERO,
            trim: None,
            trimmed,
            types: PhantomData,
        })
    }

    /// Returns a handle to the log, to keep once openraft has taken the store.
    pub fn handle(&self) -> LogHandle {
        LogHandle { wal: self.log.wal.clone() }
    }

    /// Writes the batch, and waits until it is on disk.
    async fn write_durably(&mut self) -> io::Result<()> {
        let end = self.log.write(&self.batch).await?;
        self.log.wal.wait(end).await.map(drop).map_err(io::Error::other)
    }

    /// Waits for the trim that is under way, if there is one.
    pub(super) async fn finish_trim(&mut self) -> io::Result<()> {
        let Some(trim) = self.trim.take() else { return Ok(()) };
        trim.await.map(drop).map_err(io_error)
    }

    /// Starts a trim on a thread of its own. It takes several syncs, which appends need not wait for.
    async fn start_trim(&mut self, lsn: Lsn) -> io::Result<()> {
        self.trimmed = lsn;
        let wal = self.log.wal.clone();
        let mut trim: Trim = Box::pin(async move { wal.trim(lsn).await });
        match poll_once(&mut trim).await {
            Some(result) => _ = result.map_err(io_error)?,
            None => self.trim = Some(trim),
        }
        Ok(())
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C>
where
    // This always holds, unless openraft's feature `single-threaded` is on.
    IOFlushed<C>: Send,
{
    type LogReader = LogReader<C>;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let (purged, last) = {
            let state = self.log.state();
            (state.purged.as_ref().map(|purged| purged.log_id.clone()), state.last_entry())
        };
        let last_purged_log_id: Option<LogIdOf<C>> =
            purged.map(|log_id| decode(&log_id, "the purged log id")).transpose()?;
        let last_entry = match last {
            Some(index) => LogReader::<C>::new(&self.log).try_get_log_entries(index..).await?.pop(),
            None => None,
        };
        let last_log_id = last_entry.map(|entry| entry.log_id()).or(last_purged_log_id.clone());
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> LogReader<C> {
        LogReader::new(&self.log)
    }

    async fn save_vote(&mut self, vote: &C::Vote) -> io::Result<()> {
        self.batch.clear();
        self.batch.push(Change::Vote, vote)?;
        self.write_durably().await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        self.batch.clear();
        self.batch.push(Change::Committed, &committed)?;
        self.log.write(&self.batch).await.map(drop)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        let committed = self.log.state().committed.clone();
        committed.map_or(Ok(None), |log_id| decode(&log_id, "the committed log id"))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        self.batch.clear();
        let record_bytes_max = self.log.wal.max_record_bytes() as usize;
        for entry in entries {
            self.batch.push_entry(entry.index(), &entry, record_bytes_max)?;
        }
        let is_busy = self.log.wal.flushed().get() < self.last_append;
        let end = self.log.write(&self.batch).await?;
        self.last_append = end;
        if self.log.wal.may_block_executor() {
            self.log.wal.try_flush();
        }
        // The callbacks that one flush covers run in any order. openraft keeps the newest.
        self.log.wal.flushed().wait_callback(end, move |flushed| {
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
        let from = last_log_id.map_or(0, |log_id| log_id.index().saturating_add(1));
        self.batch.clear();
        self.batch.push_encoded(Change::Truncate { from }, &[]);
        self.write_durably().await
    }

    async fn purge(&mut self, log_id: LogIdOf<C>) -> io::Result<()> {
        self.batch.clear();
        let Some(purge) = self.log.prepare_purge(log_id.index(), &mut self.batch) else {
            return Ok(());
        };
        self.batch.push(purge, &log_id)?;
        let end = self.log.write(&self.batch).await?;

        let Some(lsn) = self.log.trim_due(self.trimmed) else { return Ok(()) };
        // The last trim was a segment ago, so it has usually ended.
        self.finish_trim().await?;
        self.log.wal.wait(end).await.map_err(io::Error::other)?;
        self.start_trim(lsn).await
    }
}

impl<C> fmt::Debug for LogStore<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogStore").field("wal", &self.log.wal).finish_non_exhaustive()
    }
}

/// Watches and closes the log of a [`LogStore`] that openraft owns. Clones share it.
#[derive(Clone, Debug)]
pub struct LogHandle {
    wal: Wal,
}

impl LogHandle {
    /// Returns what the log has done since it was opened: its flushes, and how much was read from
    /// its buffers and from its files.
    pub fn counters(&self) -> Counters {
        self.wal.counters()
    }

    /// Flushes and closes the log, and unlocks its directory. Shut the Raft node down first, or it
    /// stops with a storage error at its next write.
    ///
    /// Errors and cancel safety are as for [`Wal::close`].
    pub async fn close(&self) -> Result<(), Error> {
        self.wal.close().await
    }
}
