//! The reader that returns the log as bytes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Reach, ReadCounters, Source, TryRead};
use crate::wal::error::{Error, Result};
use crate::wal::format::FIRST_LSN;
use crate::wal::format::record::Header;
use crate::wal::format::verify::Verifier;
use crate::wal::scan::search_back;
use crate::wal::segments::{Cursor, MISSING};
use crate::{Lsn, WaitError, Watermark};

/// Reads a log's bytes in order, into the caller's buffer. It does not check their checksums.
///
/// [`try_read`](Self::try_read) reads only memory, [`read`](Self::read) and
/// [`read_blocking`](Self::read_blocking) also read files, and none waits for new bytes: [`wait`](Self::wait) does.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let wal = commitwait::wal::Wal::open(&dir)?;
/// let record = wal.append_blocking("not yet flushed")?;
///
/// let mut reader = wal.read_bytes(record.start)?.include_unflushed();
/// let chunk = reader.read_blocking(&mut [0; 4096])?.unwrap();
/// assert_eq!(chunk.range(), record);
/// assert_eq!(reader.counters().file_bytes, 0);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub struct ByteReader {
    pub(super) source: Arc<Source>,
    cursor: Cursor,
    pub(super) position: u64,
    unflushed: bool,
    /// How far to read, in place of the log's durable end.
    up_to: Option<Watermark>,
    /// Whether this reader serves replication. It may then read the trimmed bytes of the first
    /// segment, and it checks what comes from the files.
    stored: bool,
    pub(super) verifier: Option<Verifier>,
    counters: ReadCounters,
}

/// The part of the log that one read put at the front of the caller's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    start: u64,
    flushed: u64,
    end: u64,
}

impl Chunk {
    /// Returns the chunk's place in the log. It may begin and end inside records.
    pub fn range(&self) -> Range<Lsn> {
        Lsn::new(self.start)..Lsn::new(self.end)
    }

    /// Returns the chunk's length in bytes.
    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Returns whether the chunk is empty, which happens only if the buffer had no room.
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Returns how many of the chunk's first bytes were flushed when it was read. A crash may lose
    /// the rest.
    pub fn flushed_len(&self) -> usize {
        (self.flushed - self.start) as usize
    }
}

impl ByteReader {
    pub(in crate::wal) fn new(source: &Arc<Source>, from: Lsn) -> Result<Self> {
        // Nothing was ever below the first position, so nothing there can have been trimmed.
        let start = source.start();
        let is_from_start = from == Lsn::ZERO || start == FIRST_LSN;
        Self::at(source, if is_from_start { from.get().max(start) } else { from.get() }, false)
    }

    pub(in crate::wal) fn of_stored(source: &Arc<Source>, from: Lsn) -> Result<Self> {
        Self::at(source, from.get(), true)
    }

    fn at(source: &Arc<Source>, position: u64, stored: bool) -> Result<Self> {
        let (source, cursor) = (source.clone(), source.segments.cursor());
        let counters = ReadCounters::default();
        let (unflushed, up_to, verifier) = (false, None, None);
        let reader =
            Self { source, cursor, position, unflushed, up_to, stored, verifier, counters };
        reader.require_untrimmed(position)?;
        Ok(reader)
    }

    /// Also reads bytes that are appended but not flushed. No record is ever half copied.
    #[must_use]
    pub fn include_unflushed(mut self) -> Self {
        self.unflushed = true;
        self
    }

    /// Reads as far as `limit`, which must never be beyond what is flushed.
    pub(in crate::wal) fn up_to(self, limit: &Watermark) -> Self {
        Self { up_to: Some(limit.clone()), ..self }
    }

    /// Returns the position of the next byte.
    pub fn position(&self) -> Lsn {
        Lsn::new(self.position)
    }

    /// Returns where this reader's bytes came from.
    pub fn counters(&self) -> ReadCounters {
        self.counters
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
        self.limit().wait(self.position.saturating_add(1)).await
    }

    /// The blocking form of [`wait`](Self::wait).
    pub fn wait_blocking(&self) -> Result<Lsn, WaitError> {
        self.limit().wait_blocking(self.position.saturating_add(1))
    }

    /// Reads from the log's buffers. It takes no lock, allocates nothing and delays no writer.
    ///
    /// # Errors
    ///
    /// [`Error::Trimmed`] if the log was trimmed past this reader.
    pub fn try_read(&mut self, buf: &mut [u8]) -> Result<TryRead<Chunk>> {
        self.read_within(buf, Reach::Buffers)
    }

    /// Reads from the buffers, and from the files what they lack. Returns `None` at the log's end.
    ///
    /// # Errors
    ///
    /// The log was trimmed past this reader, or a file is missing or cannot be read.
    pub fn read_blocking(&mut self, buf: &mut [u8]) -> Result<Option<Chunk>> {
        self.read_within(buf, Reach::Files).map(TryRead::ready)
    }

    /// Returns how many bytes there are to read now.
    pub(crate) fn available(&self) -> u64 {
        self.limit().get().get().saturating_sub(self.position)
    }

    pub(super) fn read_within(&mut self, buf: &mut [u8], reach: Reach) -> Result<TryRead<Chunk>> {
        let start = self.position;
        self.require_untrimmed(start)?;
        let available = self.available();
        if available == 0 {
            return Ok(TryRead::CaughtUp);
        }
        let wanted = available.min(buf.len() as u64) as usize;
        let mut count = self.fetch(start, &mut buf[..wanted], reach)?;
        if count == 0 && wanted > 0 {
            return Ok(TryRead::NeedsFiles);
        }
        if self.stored {
            count = self.check(&buf[..count], reach)?;
        }
        self.position += count as u64;
        let flushed = self.source.durable.get().get().clamp(start, self.position);
        Ok(TryRead::Ready(Chunk { start, flushed, end: self.position }))
    }

    /// Fills `buf` from `lsn`, where the caller knows its records to be appended, even if an earlier
    /// writer has not finished. Returns `false` if some of it is beyond the `reach`.
    pub(in crate::wal) fn read_filled(
        &mut self,
        lsn: u64,
        buf: &mut [u8],
        reach: Reach,
    ) -> Result<bool> {
        self.require_untrimmed(lsn)?;
        let mut done = 0;
        while done < buf.len() {
            match self.fetch(lsn + done as u64, &mut buf[done..], reach)? {
                0 => return Ok(false),
                count => done += count,
            }
        }
        // After a failure, what was not flushed may be replaced by the log's next writer.
        let is_unflushed = |_: &Error| lsn + done as u64 > self.source.durable.get().get();
        self.source.stopped().filter(is_unflushed).map_or(Ok(true), Err)
    }

    /// Returns a reader that goes on from here, and takes this one's open file.
    pub(super) fn fork(&mut self) -> Self {
        Self {
            source: Arc::clone(&self.source),
            cursor: std::mem::replace(&mut self.cursor, self.source.segments.cursor()),
            up_to: self.up_to.clone(),
            verifier: self.verifier.take(),
            ..*self
        }
    }

    /// Reads bytes that lie below the limit, and returns how many. A read from the files returns at
    /// least one byte.
    pub(super) fn fetch(&mut self, lsn: u64, buf: &mut [u8], reach: Reach) -> Result<usize> {
        let mut done = 0;
        while done < buf.len() {
            let (at, rest) = (lsn + done as u64, &mut buf[done..]);
            let missing = match self.source.ring.as_ref().map(|ring| ring.read(at, rest)) {
                Some(Ok(())) => {
                    self.counters.buffer_bytes += rest.len() as u64;
                    self.source.buffer_bytes.fetch_add(rest.len() as u64, Relaxed);
                    return Ok(buf.len());
                }
                _ if reach == Reach::Buffers => break,
                Some(Err(miss)) => (miss.oldest - at).min(rest.len() as u64) as usize,
                None => rest.len(),
            };
            let count = match self.cursor.read(at, &mut rest[..missing]) {
                Ok(count @ 1..) => count,
                // The next read will meet the error again, and report it.
                _ if done > 0 => break,
                Ok(0) => return Err(self.explain_missing(at)),
                Err(error) => return Err(error),
            };
            self.counters.file_bytes += count as u64;
            self.source.file_bytes.fetch_add(count as u64, Relaxed);
            done += count;
            // A reader that goes on from the buffers must not keep a trimmed file's space in use.
            if self.source.ring.as_ref().is_some_and(|ring| ring.holds(at + count as u64).is_ok()) {
                self.cursor.close();
            }
        }
        Ok(done)
    }

    /// Returns the last valid header at or below `lsn`, reading nothing from `end` on. This blocks.
    pub(super) fn last_header(&mut self, lsn: u64, end: u64) -> Result<Option<(u64, Header)>> {
        let (framing, bounds) = (self.source.framing(), self.source.start()..end);
        let read = |lsn: u64, buf: &mut [u8]| {
            let mut done = 0;
            while done < buf.len() {
                done += self.fetch(lsn + done as u64, &mut buf[done..], Reach::Files)?;
            }
            Ok(())
        };
        search_back(framing, bounds, lsn, read, |_| true)
    }

    /// Moves back to the start of the record that holds the position. This blocks.
    pub(in crate::wal) fn seek_record_start(&mut self) -> Result<()> {
        let (lsn, end) = (self.position, self.limit().get().get());
        if lsn < end
            && let Some((start, header)) = self.last_header(lsn, end)?
            && lsn < start + header.framed_bytes()
        {
            self.position = start;
        }
        Ok(())
    }

    /// Returns the watermark below which this reader may read.
    pub(super) fn limit(&self) -> &Watermark {
        // After a failure, what was not flushed may be replaced by the log's next writer.
        let Source { durable, newest, .. } = &*self.source;
        let flushed = self.up_to.as_ref().unwrap_or(durable);
        if self.unflushed && !durable.is_closed() { newest } else { flushed }
    }

    fn require_untrimmed(&self, lsn: u64) -> Result<()> {
        let oldest = if self.stored { self.source.first_stored() } else { self.source.start() };
        if lsn < oldest {
            return Err(Error::Trimmed { lsn: Lsn::new(lsn), start: self.source.start().into() });
        }
        Ok(())
    }

    /// Returns the error for a missing file. Either a trim, here or in another process, removed it,
    /// or the log is damaged.
    fn explain_missing(&self, lsn: u64) -> Error {
        if let Ok(control) = self.source.segments.dir.require_control() {
            self.source.learn(&control);
        }
        self.require_untrimmed(lsn).err().unwrap_or_else(|| self.source.damaged(lsn, MISSING))
    }
}

impl fmt::Debug for ByteReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByteReader").field("position", &self.position()).finish_non_exhaustive()
    }
}
