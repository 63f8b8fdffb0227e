//! The reader that returns the log as records.

use std::fmt;
use std::ops::Range;

use super::follow::Pending;
use super::{ByteReader, Reach, ReadCounters, Record, TryRead};
use crate::wal::allocate;
use crate::wal::error::Result;
use crate::wal::format::record::{ALIGN, BAD_HEADER, BAD_PAYLOAD, HEADER_BYTES, Header};
use crate::{Lsn, WaitError};

const READ_AHEAD_BYTES: usize = 128 << 10;

/// A fork reads further ahead, since each costs a trip to another thread and back.
const FORK_READ_AHEAD_BYTES: usize = 512 << 10;

/// Reads a log's records in order, and checks each one.
///
/// To replay a log:
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let wal = commitwait::wal::Wal::open(&dir)?;
/// # wal.commit_blocking("hello")?;
/// let mut reader = wal.read_records(commitwait::Lsn::ZERO)?;
/// while let Some(record) = reader.read_blocking()? {
///     assert_eq!(record.data(), b"hello");
/// }
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
///
/// To follow it from a task, under any executor, until it is closed:
///
/// ```
/// use commitwait::wal::{Error, RecordReader};
///
/// async fn follow(mut reader: RecordReader) -> Result<(), Error> {
///     while let Some(record) = reader.next().await? {
///         println!("{} bytes", record.data().len());
///     }
///     Ok(())
/// }
/// ```
///
/// The reader is also a [`Stream`](futures_core::Stream) of the same records, each copied.
pub struct RecordReader {
    pub(super) bytes: ByteReader,
    /// Holds the read-ahead, or one record if that is larger.
    buf: Vec<u8>,
    /// The part of `buf` that has not been returned. It ends at the byte reader's position.
    unread: Range<usize>,
    /// Until a header has been seen, the position may be inside a record.
    at_boundary: bool,
    pub(super) pending: Pending,
}

impl RecordReader {
    pub(in crate::wal) fn new(mut bytes: ByteReader) -> Self {
        bytes.position = bytes.position.checked_next_multiple_of(ALIGN).unwrap_or(u64::MAX);
        let (buf, pending) = (vec![0; READ_AHEAD_BYTES], Pending::default());
        Self { bytes, buf, unread: 0..0, at_boundary: false, pending }
    }

    /// Returns a reader that goes on from here, on another thread.
    pub(super) fn fork(&mut self) -> Result<Self> {
        let (mut buf, unread) = (Vec::new(), 0..self.unread.len());
        allocate::grow(&mut buf, unread.end.max(FORK_READ_AHEAD_BYTES) as u64, || 0)?;
        buf[unread.clone()].copy_from_slice(&self.buf[self.unread.clone()]);
        Ok(Self { bytes: self.bytes.fork(), buf, unread, pending: Pending::default(), ..*self })
    }

    /// Goes on from where `fork` has got to.
    pub(super) fn adopt(&mut self, fork: Self) {
        *self = Self { pending: std::mem::take(&mut self.pending), ..fork };
    }

    /// Also reads records that are appended but not flushed. None is ever half copied.
    #[must_use]
    pub fn include_unflushed(mut self) -> Self {
        (self.bytes, self.pending) = (self.bytes.include_unflushed(), Pending::default());
        self
    }

    /// Returns the position from which the next record is read.
    pub fn position(&self) -> Lsn {
        Lsn::new(self.bytes.position - self.unread.len() as u64)
    }

    /// Returns where this reader's bytes came from, its read-ahead included.
    pub fn counters(&self) -> ReadCounters {
        self.bytes.counters()
    }

    /// Waits until there is more to read, and returns how far there is.
    ///
    /// # Errors
    ///
    /// The log has stopped, and this reader has read all that it will ever hold.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses nothing.
    pub async fn wait(&self) -> Result<Lsn, WaitError> {
        self.bytes.limit().wait(self.target()).await
    }

    /// The blocking form of [`wait`](Self::wait).
    pub fn wait_blocking(&self) -> Result<Lsn, WaitError> {
        self.bytes.limit().wait_blocking(self.target())
    }

    /// Reads the next record from memory. It takes no lock and delays no writer.
    ///
    /// # Errors
    ///
    /// The log was trimmed past this reader, or the record is damaged. The reader stays there.
    pub fn try_read(&mut self) -> Result<TryRead<Record<'_>>> {
        self.read_within(Reach::Buffers)
    }

    /// Reads the next record, from the files if need be. Returns `None` at the log's end.
    ///
    /// # Errors
    ///
    /// As for [`try_read`](Self::try_read), or a file is missing or cannot be read.
    pub fn read_blocking(&mut self) -> Result<Option<Record<'_>>> {
        self.read_within(Reach::Files).map(TryRead::ready)
    }

    /// Reads ahead from the files, so that the next [`try_read`](Self::try_read) has a record.
    ///
    /// # Errors
    ///
    /// As for [`read_blocking`](Self::read_blocking).
    pub fn fetch_blocking(&mut self) -> Result<()> {
        self.fetch(Reach::Files).map(drop)
    }

    /// Returns the end of the record that [`try_read`](Self::try_read) would find, without taking it.
    #[cfg(feature = "replication")]
    pub(crate) fn try_fetch(&mut self) -> Result<TryRead<Lsn>> {
        Ok(match self.fetch(Reach::Buffers)? {
            TryRead::Ready(header) => {
                TryRead::Ready(Lsn::new(self.position().get() + header.framed_bytes()))
            }
            TryRead::CaughtUp => TryRead::CaughtUp,
            TryRead::NeedsFiles => TryRead::NeedsFiles,
        })
    }

    fn read_within(&mut self, reach: Reach) -> Result<TryRead<Record<'_>>> {
        let header = match self.fetch(reach)? {
            TryRead::Ready(header) => header,
            TryRead::CaughtUp => return Ok(TryRead::CaughtUp),
            TryRead::NeedsFiles => return Ok(TryRead::NeedsFiles),
        };
        let (start, size) = (self.position(), header.framed_bytes() as usize);
        let body = &self.buf[self.unread.start..][HEADER_BYTES..size];
        if !header.matches(body) {
            return Err(self.bytes.source.damaged(start.get(), BAD_PAYLOAD));
        }
        self.unread.start += size;
        let end = self.position();
        Ok(TryRead::Ready(Record {
            data: &body[..header.len as usize],
            start,
            end,
            begins_unit: header.begins_unit,
            ends_unit: header.ends_unit,
            is_flushed: end <= self.bytes.source.durable.get(),
        }))
    }

    /// Gets the whole of the next record into `buf`.
    pub(super) fn fetch(&mut self, reach: Reach) -> Result<TryRead<Header>> {
        loop {
            let header = self.header();
            self.at_boundary |= header.is_some();
            let needed = header.map_or(HEADER_BYTES, |header| header.framed_bytes() as usize);
            if self.unread.len() >= needed {
                match header {
                    Some(header) => return Ok(TryRead::Ready(header)),
                    None if self.at_boundary => {
                        return Err(self.bytes.source.damaged(self.position().get(), BAD_HEADER));
                    }
                    None if reach == Reach::Buffers => return Ok(TryRead::NeedsFiles),
                    None => self.seek_boundary()?,
                }
                continue;
            }
            self.make_room(needed)?;
            match self.bytes.read_within(&mut self.buf[self.unread.end..], reach)? {
                TryRead::Ready(chunk) => self.unread.end += chunk.len(),
                TryRead::CaughtUp => return Ok(TryRead::CaughtUp),
                TryRead::NeedsFiles => return Ok(TryRead::NeedsFiles),
            }
        }
    }

    fn header(&self) -> Option<Header> {
        self.bytes.source.framing().decode(self.position().get(), &self.buf[self.unread.clone()])
    }

    /// Returns the position that the log must reach for the next read to make progress.
    pub(super) fn target(&self) -> u64 {
        let needed = self.header().map_or(HEADER_BYTES as u64, |header| header.framed_bytes());
        self.position().get().saturating_add(needed)
    }

    fn make_room(&mut self, needed: usize) -> Result<()> {
        if self.unread.start > 0 {
            self.buf.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        // The buffer grows with the bytes that have arrived, and not to the length that a header
        // claims.
        if self.unread.end == self.buf.len() {
            let len = needed.min(2 * self.buf.len());
            allocate::grow(&mut self.buf, len as u64, || 0)?;
        }
        Ok(())
    }

    /// Moves to the end of the last record that starts below the position.
    ///
    /// If that record does not reach the position, then the header after it is damaged, and the
    /// next read says so.
    fn seek_boundary(&mut self) -> Result<()> {
        let lsn = self.position().get();
        let found = self.bytes.last_header(lsn, self.bytes.position)?;
        let next = found.map(|(start, header)| start + header.framed_bytes());
        self.bytes.position = next.unwrap_or(self.bytes.source.start().min(lsn));
        (self.unread, self.at_boundary) = (0..0, true);
        Ok(())
    }
}

impl fmt::Debug for RecordReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordReader").field("position", &self.position()).finish_non_exhaustive()
    }
}
