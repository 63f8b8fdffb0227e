//! The handle to an open log of shards.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use super::slot::Slot;
use super::{Core, Shard, Unit};
use crate::Lsn;
use crate::wal::counters::Counters;
use crate::wal::dir::Dir;
use crate::wal::error::{AppendError, CommitError, Error};
use crate::wal::format::control::LogKind;
use crate::wal::format::shard::Kind;
use crate::wal::index::{Replayed, replay};
use crate::wal::options::Options;
use crate::wal::pool::on_new_thread;

/// Many logs in one directory, which share one [`Wal`](crate::wal::Wal) and so each sync. Clones
/// share it.
///
/// ```
/// use commitwait::wal::Shards;
///
/// # futures::executor::block_on(async {
/// # let dir = tempfile::tempdir()?;
/// let shards = Shards::open(&dir)?;
/// let shard = shards.shard(7);
/// let index = shard.commit("set x = 1").await?; // on disk now
/// assert_eq!(shard.read(index).await?, b"set x = 1");
/// shard.trim_through(index).await?; // once it is no longer needed
/// shards.close().await?;
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// A thread frees the disk as shards are trimmed. It moves the records of those that lag to the end
/// of the log, so the files stay within two and a half times what is live, and a few segments.
///
/// Dropping the last of the clones and their [`Shard`]s closes the log, and blocks until it is
/// flushed. Call [`close`](Self::close) to learn how that went, and to keep an executor's thread free.
#[derive(Clone)]
pub struct Shards {
    running: Arc<Running>,
}

struct Running {
    core: Arc<Core>,
    compactor: OnceLock<JoinHandle<()>>,
}

impl Shards {
    /// Opens or creates the shards in `dir`, with the default [`Options`]. This blocks while it reads
    /// and checks the whole log.
    ///
    /// # Errors
    ///
    /// Among others, [`Error::Locked`] if the log has a writer, [`Error::Damaged`] for damage anywhere
    /// in it, and [`Error::Invalid`] if the directory holds another kind of log.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(dir, &Options::new())
    }

    /// Like [`open`](Self::open), with `options` for the log.
    pub fn open_with(dir: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        Self::open_in(options, &Dir::on_disk(dir))
    }

    /// The async form of [`open`](Self::open). Cancel safety is as for [`Options::open_async`].
    pub async fn open_async(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with_async(dir, &Options::new()).await
    }

    /// The async form of [`open_with`](Self::open_with).
    pub async fn open_with_async(dir: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        options.open_on_thread(Dir::on_disk(dir), Self::open_in).await
    }

    pub(crate) fn open_in(options: &Options, dir: &Dir) -> Result<Self, Error> {
        let wal = options.open_as(dir, LogKind::Shards)?;
        let Replayed { shards, keep_from } = replay(dir, wal.read_records(Lsn::ZERO)?)?;
        // A crash may have come between a checkpoint and its trim. This works on a full disk.
        if keep_from / wal.segment_bytes() > wal.start().get() / wal.segment_bytes() {
            wal.trim_blocking(keep_from)?;
        }
        let shards = Self::new(Core::new(wal, shards)?);
        shards.start_compactor()?;
        Ok(shards)
    }

    pub(super) fn new(core: Core) -> Self {
        Self { running: Arc::new(Running { core: Arc::new(core), compactor: OnceLock::new() }) }
    }

    /// Starts the thread that compacts the log, and that closes the watermarks when the log stops.
    pub(super) fn start_compactor(&self) -> Result<(), Error> {
        let core = Arc::clone(&self.running.core);
        if !core.wal.writer().settings.threads {
            return Ok(());
        }
        let run = move || {
            if catch_unwind(AssertUnwindSafe(|| core.run_compactor())).is_err() {
                core.wal.writer().fail(Error::Panicked);
            }
            core.close_watermarks();
        };
        let spawned = thread::Builder::new().name("wal-compactor".into()).spawn(run);
        let thread = spawned.map_err(self.core().wal.dir().context("start a thread for"))?;
        self.running.compactor.get_or_init(|| thread);
        Ok(())
    }

    pub(super) fn core(&self) -> &Core {
        &self.running.core
    }

    #[cfg(any(feature = "openraft-0_10", test, commitwait_fuzz))]
    #[cfg_attr(commitwait_loom, allow(dead_code))]
    pub(crate) fn wal(&self) -> &crate::wal::Wal {
        &self.core().wal
    }

    /// Returns the shard with this id. One that was never written is empty, and takes no space.
    pub fn shard(&self, id: u64) -> Shard {
        Shard::new(self.clone(), self.core().table.get(id))
    }

    /// Returns the ids of the shards that have been written and not removed, in order.
    pub fn ids(&self) -> Vec<u64> {
        let mut ids = Vec::new();
        self.core()
            .table
            .for_each(|slot| ids.extend((!slot.lock().index.is_blank()).then_some(slot.id)));
        ids
    }

    /// Makes the changes of `unit`, without waiting for the disk unless the buffers are full.
    /// Returns the index of each record that it appended, in order.
    ///
    /// # Errors
    ///
    /// The unit is too large, it has a bad index, or the log has stopped. Nothing was changed.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped before it completes, nothing was changed.
    pub async fn append_unit(&self, unit: &Unit) -> Result<Vec<u64>, AppendError> {
        Ok(self.write_unit(unit).await?.indexes)
    }

    /// Like [`append_unit`](Self::append_unit), and waits until the unit is on disk. Every earlier
    /// change to any shard is then on disk too, so an empty unit waits for just those.
    ///
    /// # Errors
    ///
    /// The error says whether the unit was refused, or its outcome is unknown.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the unit may still commit.
    pub async fn commit_unit(&self, unit: &Unit) -> Result<Vec<u64>, CommitError> {
        let written = self.write_unit(unit).await?;
        self.core().wal.wait(written.end).await?;
        Ok(written.publish())
    }

    /// The blocking form of [`append_unit`](Self::append_unit).
    pub fn append_unit_blocking(&self, unit: &Unit) -> Result<Vec<u64>, AppendError> {
        self.core().block_on(self.append_unit(unit))
    }

    /// The blocking form of [`commit_unit`](Self::commit_unit).
    pub fn commit_unit_blocking(&self, unit: &Unit) -> Result<Vec<u64>, CommitError> {
        let written = self.core().block_on(self.write_unit(unit))?;
        self.core().wal.wait_blocking(written.end)?;
        Ok(written.publish())
    }

    async fn write_unit(&self, unit: &Unit) -> Result<WrittenUnit<'_>, AppendError> {
        let (core, mut records) = (self.core(), unit.records());
        let mut ids: Vec<_> = records.iter().map(|record| record.shard).collect();
        ids.sort_unstable();
        ids.dedup();
        let slots = Slots { core, slots: ids.into_iter().map(|id| core.table.get(id)).collect() };
        let end = core.write(&slots.slots, &mut records).await?;
        let appends = records.iter().filter(|record| record.kind == Kind::Append);
        Ok(WrittenUnit { slots, indexes: appends.map(|record| record.number).collect(), end })
    }

    /// Frees now what the log's own thread would free later, on a thread that it starts. Afterwards
    /// the log holds at most twice what was live, and a few segments.
    ///
    /// # Errors
    ///
    /// The log has stopped, or a record that has to be moved cannot be read.
    ///
    /// # Cancel safety
    ///
    /// Once this has been polled, the work goes on whether or not it is dropped.
    pub async fn compact(&self) -> Result<(), Error> {
        let shards = self.clone();
        on_new_thread(self.core().wal.dir(), move || shards.compact_blocking()).await
    }

    /// The blocking form of [`compact`](Self::compact).
    pub fn compact_blocking(&self) -> Result<(), Error> {
        self.core().compact()
    }

    /// Does what the compactor would, for tests that stand in for its thread.
    #[cfg(all(test, not(commitwait_loom)))]
    pub(crate) fn compact_step(&self) -> Result<(), Error> {
        self.core().compact_if_due()
    }

    /// Returns the largest record, or unit, that can be appended. It is 24 bytes less than
    /// [`Options::max_record_bytes`].
    pub fn max_record_bytes(&self) -> u64 {
        self.core().body_bytes_max()
    }

    /// Returns what the log has done since it was opened, for all shards, with the moves.
    pub fn counters(&self) -> Counters {
        self.core().wal.counters()
    }

    /// Closes the log for all clones and shards: refuses new changes, flushes the others, and
    /// unlocks the directory.
    ///
    /// Errors are as for [`Wal::close`](crate::wal::Wal::close).
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the log may stay open until its last handle is dropped.
    pub async fn close(&self) -> Result<(), Error> {
        // If the log refuses these, closing it says why.
        _ = self.core().write_deferred().await;
        let closed = self.core().wal.close().await;
        self.core().close_watermarks();
        closed
    }

    /// The blocking form of [`close`](Self::close).
    pub fn close_blocking(&self) -> Result<(), Error> {
        self.core().close_blocking()
    }
}

impl Core {
    fn close_blocking(&self) -> Result<(), Error> {
        _ = self.block_on(self.write_deferred());
        let closed = self.wal.close_blocking();
        self.close_watermarks();
        closed
    }
}

/// The slots of a unit's shards, in the order of their ids.
struct Slots<'a> {
    core: &'a Core,
    slots: Vec<Arc<Slot>>,
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        self.slots.iter().for_each(|slot| self.core.table.release(slot));
    }
}

struct WrittenUnit<'a> {
    slots: Slots<'a>,
    indexes: Vec<u64>,
    end: u64,
}

impl WrittenUnit<'_> {
    /// Makes the shards' watermarks show the unit, which is flushed, and returns its indexes.
    fn publish(self) -> Vec<u64> {
        self.slots.slots.iter().for_each(|slot| slot.publish(self.slots.core.wal.flushed()));
        self.indexes
    }
}

impl fmt::Debug for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shards").field("wal", &self.core().wal).finish_non_exhaustive()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A waker may drop the last handle on one of the log's own threads, which must not wait for
        // the others. They finish the log by themselves.
        let is_here = |thread: &JoinHandle<()>| thread.thread().id() == thread::current().id();
        if self.compactor.get().into_iter().chain(self.core.wal.threads()).any(is_here) {
            self.core.wal.writer().stop();
        } else {
            _ = self.core.close_blocking();
            _ = self.compactor.take().map(JoinHandle::join);
        }
    }
}
