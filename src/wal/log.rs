//! The handle to an open log.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::counters::Counters;
use super::error::{AppendError, CommitError, Error};
use super::history::LogId;
use super::pool::on_new_thread;
use super::read::{ByteReader, RecordReader};
use super::write::{Unit, Writer, threads};
use crate::{Lsn, WaitError, Watermark};

/// A write-ahead log, open for writing. Clones share it.
///
/// | | in memory | on disk |
/// |---|---|---|
/// | one record | [`append`](Self::append) | [`commit`](Self::commit) |
/// | several, all or none | [`append_unit`](Self::append_unit) | [`commit_unit`](Self::commit_unit) |
///
/// Each returns the range of the log that it took, whose end is the position to wait for. Each
/// has a `_blocking` form, which may flush on the caller's thread. The async forms do no I/O.
///
/// Dropping the last clone closes the log, and blocks until it is flushed. Call
/// [`close`](Self::close) to learn how that went, and to keep an executor's thread free.
#[derive(Clone)]
pub struct Wal {
    running: Arc<Running>,
}

struct Running {
    writer: Arc<Writer>,
    threads: Vec<JoinHandle<()>>,
}

impl Wal {
    pub(super) fn run(writer: Writer) -> Result<Self, Error> {
        let writer = Arc::new(writer);
        let threads = if writer.settings.threads { threads::spawn(&writer)? } else { Vec::new() };
        Ok(Self { running: Arc::new(Running { writer, threads }) })
    }

    pub(super) fn writer(&self) -> &Writer {
        &self.running.writer
    }

    pub(super) fn threads(&self) -> &[JoinHandle<()>] {
        &self.running.threads
    }

    /// Appends a record, without waiting for the disk unless the buffers are full.
    ///
    /// Its flush starts when someone waits for it, and otherwise within
    /// [`flush_delay`](super::Options::flush_delay).
    ///
    /// # Errors
    ///
    /// The record is too large, or the log has stopped. Nothing was appended.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped before it completes, nothing was appended.
    pub async fn append(&self, record: impl AsRef<[u8]>) -> Result<Range<Lsn>, AppendError> {
        let payloads = [record.as_ref()];
        self.writer().append(Unit::Payloads(&payloads)).await
    }

    /// Appends records as a unit: they are adjacent, and a crash keeps all of them or none.
    ///
    /// Errors and cancel safety are as for [`append`](Self::append).
    ///
    /// ```
    /// # futures::executor::block_on(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let wal = commitwait::wal::Wal::open(&dir)?;
    /// let transfer = wal.append_unit(&["debit alice 10", "credit bob 10"]).await?;
    /// wal.wait(transfer.end).await?;
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub async fn append_unit(
        &self,
        records: &[impl AsRef<[u8]>],
    ) -> Result<Range<Lsn>, AppendError> {
        let payloads = payloads(records);
        self.writer().append(Unit::Payloads(&payloads)).await
    }

    /// Waits until the log is on disk up to `lsn`, and returns how far it is.
    ///
    /// # Errors
    ///
    /// The log stopped first, so the outcome is unknown. The error's source is an [`Error`].
    ///
    /// # Cancel safety
    ///
    /// Dropping this abandons the wait; the record may still commit.
    pub async fn wait(&self, lsn: impl Into<Lsn>) -> Result<Lsn, WaitError> {
        let lsn = lsn.into();
        if self.writer().settings.block_executor_to_flush && self.flushed().get() < lsn {
            self.writer().try_flush();
        }
        self.flushed().wait(lsn).await
    }

    /// Like [`wait`](Self::wait), but gives up as [`Watermark::wait_timeout`] does. It leaves the
    /// flush to the log's own thread, so a disk that hangs cannot make it late.
    #[cfg(feature = "tokio")]
    pub async fn wait_timeout(
        &self,
        lsn: impl Into<Lsn>,
        deadline: impl Into<crate::Deadline>,
    ) -> Result<Lsn, WaitError> {
        self.flushed().wait_timeout(lsn, deadline).await
    }

    /// Appends a record, and waits until it is on disk.
    ///
    /// # Errors
    ///
    /// The error says whether the record was refused, or its outcome is unknown.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the record may still commit. To know its position even then, call
    /// [`append`](Self::append) and [`wait`](Self::wait).
    pub async fn commit(&self, record: impl AsRef<[u8]>) -> Result<Range<Lsn>, CommitError> {
        let range = self.append(record).await?;
        self.wait(range.end).await?;
        Ok(range)
    }

    /// Appends records as a unit, and waits until they are on disk.
    ///
    /// Errors and cancel safety are as for [`commit`](Self::commit).
    pub async fn commit_unit(
        &self,
        records: &[impl AsRef<[u8]>],
    ) -> Result<Range<Lsn>, CommitError> {
        let range = self.append_unit(records).await?;
        self.wait(range.end).await?;
        Ok(range)
    }

    /// The blocking form of [`append`](Self::append).
    pub fn append_blocking(&self, record: impl AsRef<[u8]>) -> Result<Range<Lsn>, AppendError> {
        self.writer().append_blocking(Unit::Payloads(&[record.as_ref()]))
    }

    /// The blocking form of [`append_unit`](Self::append_unit).
    pub fn append_unit_blocking(
        &self,
        records: &[impl AsRef<[u8]>],
    ) -> Result<Range<Lsn>, AppendError> {
        self.writer().append_blocking(Unit::Payloads(&payloads(records)))
    }

    /// The blocking form of [`wait`](Self::wait). It may flush on this thread.
    pub fn wait_blocking(&self, lsn: impl Into<Lsn>) -> Result<Lsn, WaitError> {
        let lsn = lsn.into();
        if self.flushed().get() < lsn {
            self.writer().try_flush();
        }
        self.flushed().wait_blocking(lsn)
    }

    /// Like [`wait_blocking`](Self::wait_blocking), for at most `timeout`. It leaves the flush to the
    /// log's own thread, so a disk that hangs cannot make it late.
    pub fn wait_blocking_timeout(
        &self,
        lsn: impl Into<Lsn>,
        timeout: Duration,
    ) -> Result<Lsn, WaitError> {
        self.flushed().wait_blocking_timeout(lsn, timeout)
    }

    /// The blocking form of [`commit`](Self::commit).
    pub fn commit_blocking(&self, record: impl AsRef<[u8]>) -> Result<Range<Lsn>, CommitError> {
        let range = self.append_blocking(record)?;
        self.wait_blocking(range.end)?;
        Ok(range)
    }

    /// The blocking form of [`commit_unit`](Self::commit_unit).
    pub fn commit_unit_blocking(
        &self,
        records: &[impl AsRef<[u8]>],
    ) -> Result<Range<Lsn>, CommitError> {
        let range = self.append_unit_blocking(records)?;
        self.wait_blocking(range.end)?;
        Ok(range)
    }

    /// How far the log is on disk. A wait on it starts a flush, and it closes when the log stops.
    pub fn flushed(&self) -> &Watermark {
        self.writer().flushed()
    }

    /// The end of the records that are wholly appended, flushed or not.
    pub fn end(&self) -> Lsn {
        self.writer().appended().get()
    }

    /// The position of the first record that has not been trimmed.
    pub fn start(&self) -> Lsn {
        Lsn::new(self.writer().source.start())
    }

    /// The log's identity.
    pub fn id(&self) -> LogId {
        self.writer().control(|control| control.id)
    }

    /// The size of the log's files.
    pub fn segment_bytes(&self) -> u64 {
        self.writer().source.segments.bytes
    }

    /// The largest record, or unit of records, that can be appended.
    pub fn max_record_bytes(&self) -> u64 {
        self.writer().settings.max_record_bytes
    }

    /// Reads records, from the first that starts at or after `from`.
    ///
    /// [`Lsn::ZERO`] stands for the log's [`start`](Self::start).
    ///
    /// # Errors
    ///
    /// [`Error::Trimmed`] if `from` has been trimmed.
    pub fn read_records(&self, from: impl Into<Lsn>) -> Result<RecordReader, Error> {
        self.read_bytes(from).map(RecordReader::new)
    }

    /// Reads the stream's bytes, as the files hold them, from `from`.
    ///
    /// [`Lsn::ZERO`] and errors are as for [`read_records`](Self::read_records).
    pub fn read_bytes(&self, from: impl Into<Lsn>) -> Result<ByteReader, Error> {
        ByteReader::new(&self.writer().source, from.into())
    }

    /// Durably forgets the flushed units that end at or below `lsn`, and deletes the files that
    /// hold nothing else. Returns the new [`start`](Self::start). This blocks.
    ///
    /// Readers do not hold it back: one that is left behind gets [`Error::Trimmed`].
    ///
    /// # Errors
    ///
    /// The log has stopped, or a file operation failed.
    pub fn trim_blocking(&self, lsn: impl Into<Lsn>) -> Result<Lsn, Error> {
        self.writer().trim(lsn.into().get()).map(Lsn::new)
    }

    /// Like [`trim_blocking`](Self::trim_blocking), on a thread that it starts for the purpose.
    ///
    /// # Errors
    ///
    /// As there, or no thread can be started.
    ///
    /// # Cancel safety
    ///
    /// Once this has been polled, the trim goes on whether or not it is dropped.
    pub async fn trim(&self, lsn: impl Into<Lsn>) -> Result<Lsn, Error> {
        let (writer, lsn) = (Arc::clone(&self.running.writer), lsn.into());
        on_new_thread(self.writer().dir(), move || writer.trim(lsn.get()).map(Lsn::new)).await
    }

    /// What the log has done since it was opened.
    pub fn counters(&self) -> Counters {
        self.writer().counters()
    }

    /// Closes the log for all its clones: refuses new appends, flushes the others, and unlocks
    /// the directory. Readers can still read what was flushed.
    ///
    /// # Errors
    ///
    /// The failure that stopped the log, now or earlier.
    ///
    /// # Cancel safety
    ///
    /// Once this has been polled, the log closes whether or not it is dropped.
    pub async fn close(&self) -> Result<(), Error> {
        if self.running.threads.is_empty() {
            return self.close_blocking();
        }
        self.writer().stop();
        self.writer().finished().await
    }

    /// The blocking form of [`close`](Self::close).
    pub fn close_blocking(&self) -> Result<(), Error> {
        self.writer().finish()
    }
}

fn payloads(records: &[impl AsRef<[u8]>]) -> Vec<&[u8]> {
    records.iter().map(AsRef::as_ref).collect()
}

impl fmt::Debug for Wal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wal")
            .field("dir", &self.writer().dir().path())
            .field("start", &self.start())
            .field("flushed", self.flushed())
            .field("end", &self.end())
            .finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.writer.stop();
        // A waker may drop the last handle on one of the log's own threads, in mid-step. That
        // thread finishes the log when it gets back to its loop.
        if self.threads.iter().all(|thread| thread.thread().id() != thread::current().id()) {
            _ = self.writer.finish();
            self.threads.drain(..).for_each(|thread| _ = thread.join());
        }
    }
}
