//! The handle to one shard.

use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

use super::read::Query;
use super::slot::Slot;
use super::{Core, Records, Shards};
use crate::wal::error::{AppendError, CommitError, Error};
use crate::wal::format::shard::{Kind, Record};
use crate::watermark::CloseReason;
use crate::{Lsn, WaitError, WaitErrorKind, Watermark};

/// One of the logs in a [`Shards`]. Clones share it, as do all handles with the same id.
///
/// Its records have consecutive indexes, from 1. A change shows in reads at once, before it is on
/// disk. Changes reach the disk in the order in which they were made, across all shards.
///
/// | call | completes when the change is |
/// |---|---|
/// | [`append`](Self::append) | in memory |
/// | [`commit`](Self::commit), [`truncate_after`](Self::truncate_after), [`trim_through`](Self::trim_through), [`restart_at`](Self::restart_at), [`set_value`](Self::set_value), [`remove`](Self::remove) | on disk |
///
/// Those of the second row fail and cancel as `commit` does. To make one without waiting, or
/// several at once, put them in a [`Unit`](super::Unit). Each async call has a `_blocking` form,
/// which may flush on the caller's thread.
#[derive(Clone)]
pub struct Shard {
    pub(super) shards: Shards,
    pub(super) slot: Arc<Slot>,
}

impl Shard {
    pub(super) fn new(shards: Shards, slot: Arc<Slot>) -> Self {
        Self { shards, slot }
    }

    pub(super) fn core(&self) -> &Core {
        self.shards.core()
    }

    /// Returns the shard's id.
    pub fn id(&self) -> u64 {
        self.slot.id
    }

    /// Returns the index of the first record, or the next index if there is no record.
    pub fn first_index(&self) -> u64 {
        self.slot.lock().index.bounds().first()
    }

    /// Returns the index before the next. That is the last record's, flushed or not, and 0 in a new
    /// shard.
    pub fn last_index(&self) -> u64 {
        self.slot.lock().index.bounds().last
    }

    /// Returns whether the shard has no records.
    pub fn is_empty(&self) -> bool {
        let bounds = self.slot.lock().index.bounds();
        bounds.trimmed == bounds.last
    }

    /// Appends a record and returns its index, without waiting for the disk unless the buffers are
    /// full. Its flush starts when someone waits for it, and otherwise within
    /// [`flush_delay`](crate::wal::Options::flush_delay).
    ///
    /// # Errors
    ///
    /// The record is too large, or the log has stopped. Nothing was appended.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped before it completes, nothing was appended.
    pub async fn append(&self, record: impl AsRef<[u8]>) -> Result<u64, AppendError> {
        Ok(self.write(Kind::Append, 0, record.as_ref()).await?.0)
    }

    /// Appends a record, waits until it is on disk, and returns its index.
    ///
    /// # Errors
    ///
    /// The error says whether the record was refused, or its outcome is unknown.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the record may still commit. To know its index even then, call
    /// [`append`](Self::append) and [`wait`](Self::wait).
    pub async fn commit(&self, record: impl AsRef<[u8]>) -> Result<u64, CommitError> {
        let (index, end) = self.write(Kind::Append, 0, record.as_ref()).await?;
        self.conclude(index, self.core().wal.wait(end).await)?;
        Ok(index)
    }

    /// Waits until the shard is on disk up to `index`.
    ///
    /// # Errors
    ///
    /// The log stopped first, so the outcome is unknown. A wait for an index that is not appended
    /// yet also fails if the [watermark](Self::flushed) is replaced.
    ///
    /// # Cancel safety
    ///
    /// Dropping this abandons the wait; the record may still commit.
    pub async fn wait(&self, index: u64) -> Result<(), WaitError> {
        match self.position_covering(index) {
            Some(position) => self.conclude(index, self.core().wal.wait(position).await),
            None => self.flushed().wait(index).await.map(drop),
        }
    }

    /// Like [`wait`](Self::wait), but gives up as [`Watermark::wait_timeout`] does. It leaves the
    /// flush to the log's own thread, so a disk that hangs cannot make it late.
    #[cfg(feature = "tokio")]
    pub async fn wait_timeout(
        &self,
        index: u64,
        deadline: impl Into<crate::Deadline>,
    ) -> Result<(), WaitError> {
        match self.position_covering(index) {
            Some(position) => {
                self.conclude(index, self.core().wal.wait_timeout(position, deadline).await)
            }
            None => self.flushed().wait_timeout(index, deadline).await.map(drop),
        }
    }

    /// Returns a watermark that stands at the last index that is on disk. It has every kind of wait,
    /// with callbacks and streams. While it is held, the flush of each change to this shard starts at
    /// once. Making it allocates a few KiB, so keep it if you wait on it often.
    ///
    /// It is closed when the log stops. A truncation that removes records, a restart and a removal
    /// replace it, since indexes are then used again. The old one closes at 0, so its waits fail,
    /// whether they are pending or come later. Call this again for the new one.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let shard = commitwait::wal::Shards::open(&dir)?.shard(7);
    /// let index = shard.append_blocking("set x = 1")?;
    /// shard.flushed().wait_callback(index, |flushed| println!("{flushed:?}"));
    /// # Ok::<_, Box<dyn std::error::Error>>(())
    /// ```
    pub fn flushed(&self) -> Watermark {
        self.slot.watermark(self.core().wal.flushed())
    }

    /// Reads and checks the record at `index`. It never blocks: what the log's buffers lack is read
    /// from the files on another thread.
    ///
    /// # Errors
    ///
    /// [`Error::Index`] if the shard has no such record, or the record is damaged or unreadable.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses nothing.
    pub async fn read(&self, index: u64) -> Result<Vec<u8>, Error> {
        self.core().read(&self.slot, Query::One(index)).await.map(Records::into_bytes)
    }

    /// Reads the records in `range` that the shard has, as many as fit in `max_bytes`. Each counts
    /// as a multiple of 8 bytes, and the first is read whatever its size.
    ///
    /// ```
    /// # futures::executor::block_on(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let shard = commitwait::wal::Shards::open(&dir)?.shard(7);
    /// # shard.commit("set x = 1").await?;
    /// let mut next = shard.first_index();
    /// while next <= shard.last_index() {
    ///     for (index, record) in shard.read_range(next.., 1 << 20).await?.iter() {
    ///         println!("{index}: {} bytes", record.len());
    ///         next = index + 1;
    ///     }
    /// }
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read). The range may end anywhere, but must not start at an index that
    /// is trimmed, or beyond the next. A start of 0, like none, stands for the first index.
    pub async fn read_range(
        &self,
        range: impl RangeBounds<u64>,
        max_bytes: u64,
    ) -> Result<Records, Error> {
        self.core().read(&self.slot, Query::range(range, max_bytes)).await
    }

    /// Removes the records above `index`, whose indexes are then used again. It is refused if
    /// `index + 1` is trimmed.
    pub async fn truncate_after(&self, index: u64) -> Result<(), CommitError> {
        self.change(Kind::Truncate, index, &[]).await
    }

    /// Removes the records at and below `index`, so that their space can be freed. It is refused if
    /// `index` is beyond the last, or is `u64::MAX`, after which the shard would have no first index.
    pub async fn trim_through(&self, index: u64) -> Result<(), CommitError> {
        self.change(Kind::Trim, index, &[]).await
    }

    /// Removes all records, and makes `index` the next, as after installing a snapshot. The value
    /// stays. It is refused if `index` is 0.
    pub async fn restart_at(&self, index: u64) -> Result<(), CommitError> {
        self.change(Kind::Restart, index, &[]).await
    }

    /// Returns the shard's value, if one has been set. It is kept in memory.
    pub fn value(&self) -> Option<Vec<u8>> {
        self.slot.lock().index.value.as_deref().map(<[u8]>::to_vec)
    }

    /// Replaces the shard's one value, such as a vote. It may take up to 64 KiB.
    pub async fn set_value(&self, value: impl AsRef<[u8]>) -> Result<(), CommitError> {
        self.change(Kind::Value, 0, value.as_ref()).await
    }

    /// Removes the shard's records and its value. It is then as if it had never been written, and
    /// its handles can still be used.
    pub async fn remove(&self) -> Result<(), CommitError> {
        self.change(Kind::Remove, 0, &[]).await
    }

    /// Makes one change, and returns its number and its end in the log.
    async fn write(&self, kind: Kind, number: u64, body: &[u8]) -> Result<(u64, u64), AppendError> {
        let mut records = [Record::new(self.id(), kind, number, body)];
        let end = self.core().write(slice::from_ref(&self.slot), &mut records).await?;
        Ok((records[0].number, end))
    }

    /// Makes one change, and waits until it is on disk.
    async fn change(&self, kind: Kind, number: u64, body: &[u8]) -> Result<(), CommitError> {
        let (_, end) = self.write(kind, number, body).await?;
        self.core().wal.wait(end).await?;
        self.publish();
        Ok(())
    }

    fn change_blocking(&self, kind: Kind, number: u64, body: &[u8]) -> Result<(), CommitError> {
        let (_, end) = self.core().block_on(self.write(kind, number, body))?;
        self.core().wal.wait_blocking(end)?;
        self.publish();
        Ok(())
    }

    fn position_covering(&self, index: u64) -> Option<Lsn> {
        self.slot.lock().position_covering(index)
    }

    /// Ends a wait for `index` that was made on the log. The log's error has its positions, which a
    /// caller would take for indexes, so it is made again with the shard's.
    fn conclude(&self, index: u64, flushed: Result<Lsn, WaitError>) -> Result<(), WaitError> {
        self.publish();
        let Err(error) = flushed else { return Ok(()) };
        let reached = self.slot.lock().flushed_index(error.reached().get());
        // The index may have been flushed since, or given to another record.
        let (target, reached) = (index.into(), reached.min(index.saturating_sub(1)).into());
        Err(match error.kind() {
            WaitErrorKind::TimedOut => WaitError::timed_out(target, reached),
            _ => CloseReason::because(Error::of_wait(&error)).error(target, reached),
        })
    }

    /// A wait may end before the callback of the same flush has run, and its caller must not find
    /// the watermark behind.
    fn publish(&self) {
        self.slot.publish(self.core().wal.flushed());
    }
}

/// The blocking forms.
impl Shard {
    /// The blocking form of [`append`](Self::append).
    pub fn append_blocking(&self, record: impl AsRef<[u8]>) -> Result<u64, AppendError> {
        self.core().block_on(self.append(record))
    }

    /// The blocking form of [`commit`](Self::commit).
    pub fn commit_blocking(&self, record: impl AsRef<[u8]>) -> Result<u64, CommitError> {
        let (index, end) = self.core().block_on(self.write(Kind::Append, 0, record.as_ref()))?;
        self.conclude(index, self.core().wal.wait_blocking(end))?;
        Ok(index)
    }

    /// The blocking form of [`wait`](Self::wait).
    pub fn wait_blocking(&self, index: u64) -> Result<(), WaitError> {
        self.core().block_on(self.wait(index))
    }

    /// Like [`wait_blocking`](Self::wait_blocking), for at most `timeout`. It leaves the flush to the
    /// log's own thread, so a disk that hangs cannot make it late.
    pub fn wait_blocking_timeout(&self, index: u64, timeout: Duration) -> Result<(), WaitError> {
        match self.position_covering(index) {
            Some(position) => {
                self.conclude(index, self.core().wal.wait_blocking_timeout(position, timeout))
            }
            None => self.flushed().wait_blocking_timeout(index, timeout).map(drop),
        }
    }

    /// The blocking form of [`read`](Self::read).
    pub fn read_blocking(&self, index: u64) -> Result<Vec<u8>, Error> {
        self.core().read_blocking(&self.slot, Query::One(index)).map(Records::into_bytes)
    }

    /// The blocking form of [`read_range`](Self::read_range).
    pub fn read_range_blocking(
        &self,
        range: impl RangeBounds<u64>,
        max_bytes: u64,
    ) -> Result<Records, Error> {
        self.core().read_blocking(&self.slot, Query::range(range, max_bytes))
    }

    /// The blocking form of [`truncate_after`](Self::truncate_after).
    pub fn truncate_after_blocking(&self, index: u64) -> Result<(), CommitError> {
        self.change_blocking(Kind::Truncate, index, &[])
    }

    /// The blocking form of [`trim_through`](Self::trim_through).
    pub fn trim_through_blocking(&self, index: u64) -> Result<(), CommitError> {
        self.change_blocking(Kind::Trim, index, &[])
    }

    /// The blocking form of [`restart_at`](Self::restart_at).
    pub fn restart_at_blocking(&self, index: u64) -> Result<(), CommitError> {
        self.change_blocking(Kind::Restart, index, &[])
    }

    /// The blocking form of [`set_value`](Self::set_value).
    pub fn set_value_blocking(&self, value: impl AsRef<[u8]>) -> Result<(), CommitError> {
        self.change_blocking(Kind::Value, 0, value.as_ref())
    }

    /// The blocking form of [`remove`](Self::remove).
    pub fn remove_blocking(&self) -> Result<(), CommitError> {
        self.change_blocking(Kind::Remove, 0, &[])
    }
}

impl fmt::Debug for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = self.slot.lock().index.bounds();
        f.debug_struct("Shard")
            .field("id", &self.id())
            .field("first_index", &bounds.first())
            .field("last_index", &bounds.last)
            .finish_non_exhaustive()
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        self.core().table.release(&self.slot);
    }
}
