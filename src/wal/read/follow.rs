//! The readers' async calls, which leave the reading of files to the log's pool of threads.
//!
//! That work is done on a fork of the reader. So the reader is whole at every await, and a call
//! that is dropped loses nothing.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::{ByteReader, Chunk, OwnedRecord, Reach, Record, RecordReader, TryRead};
use crate::wal::error::{Error, Result};
use crate::wal::pool::Task;
use crate::{Lsn, OwnedWait, WaitError};

/// The most that a byte reader fetches from the files in one async read.
const FETCH_BYTES_MAX: usize = 1 << 20;

/// What a record reader's async calls keep from one poll to the next.
#[derive(Default)]
pub(super) struct Pending {
    /// A fork that is reading the files, and the position at which it was made.
    fetch: Option<(Lsn, Task<RecordReader>)>,
    wait: Option<OwnedWait>,
    /// Whether the stream has returned an error, after which it ends.
    has_failed: bool,
}

impl RecordReader {
    /// Reads the next record, and waits for one if need be. Returns `None` once the log is closed
    /// and all of it is read.
    ///
    /// It never blocks: what the buffers lack is read from the files on another thread.
    ///
    /// # Errors
    ///
    /// As for [`read_blocking`](Self::read_blocking), or the failure that has stopped the log.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses no record.
    pub async fn next(&mut self) -> Result<Option<Record<'_>>> {
        if !poll_fn(|cx| self.poll_follow(cx)).await? {
            return Ok(None);
        }
        self.try_read().map(TryRead::ready)
    }

    /// Like [`next`](Self::next), but returns `None` at the log's present end. Use it to replay.
    pub async fn read(&mut self) -> Result<Option<Record<'_>>> {
        if !poll_fn(|cx| self.poll_fetch(cx)).await? {
            return Ok(None);
        }
        self.try_read().map(TryRead::ready)
    }

    /// Gets the next record into memory. Returns `false` if there is none yet.
    fn poll_fetch(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        // A covered wait spends the task's budget, so that a backlog lets other tasks run.
        _ = ready!(pin!(self.bytes.limit().wait(Lsn::ZERO)).poll(cx));
        self.pending.wait = None;
        loop {
            let position = self.position();
            // A fork is out of date if a blocking call has moved this reader since.
            if let Some((_, task)) = self.pending.fetch.as_mut().filter(|it| it.0 == position) {
                let fork = ready!(Pin::new(task).poll(cx));
                self.pending.fetch = None;
                self.adopt(fork?);
            }
            self.pending.fetch = None;
            match self.fetch(Reach::Buffers)? {
                TryRead::Ready(_) => return Poll::Ready(Ok(true)),
                TryRead::CaughtUp => return Poll::Ready(Ok(false)),
                TryRead::NeedsFiles => {
                    let mut fork = self.fork()?;
                    let fetch = move || fork.fetch_blocking().map(|()| fork);
                    self.pending.fetch = Some((self.position(), self.bytes.source.run(fetch)?));
                }
            }
        }
    }

    /// Waits until the next record is in memory. Returns `false` if there will never be one.
    fn poll_follow(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        while !ready!(self.poll_fetch(cx))? {
            let wait = self.pending.wait.insert(self.bytes.limit().wait_owned(self.target()));
            if let Err(error) = ready!(Pin::new(wait).poll(cx)) {
                return Poll::Ready(failure(&error).map_or(Ok(false), Err));
            }
        }
        Poll::Ready(Ok(true))
    }
}

/// Returns the failure that ended a wait on the log, unless the log was simply closed.
fn failure(error: &WaitError) -> Option<Error> {
    Some(Error::of_wait(error)).filter(|cause| !matches!(cause, Error::Closed))
}

/// The records of [`next`](RecordReader::next), each copied. The stream ends after an error.
impl Stream for RecordReader {
    type Item = Result<OwnedRecord>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let reader = self.get_mut();
        if reader.pending.has_failed {
            return Poll::Ready(None);
        }
        let item = match ready!(reader.poll_follow(cx)) {
            Ok(true) => reader.try_read().map(|read| read.ready().map(OwnedRecord::from)),
            ended => ended.map(|_| None),
        };
        reader.pending.has_failed = item.is_err();
        Poll::Ready(item.transpose())
    }
}

impl ByteReader {
    /// The async form of [`read_blocking`](Self::read_blocking). What the buffers lack is read from
    /// the files on another thread.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses no bytes.
    pub async fn read(&mut self, buf: &mut [u8]) -> Result<Option<Chunk>> {
        match self.try_read(buf)? {
            TryRead::NeedsFiles => {}
            read => return Ok(read.ready()),
        }
        let (mut fork, mut bytes) = (self.fork(), vec![0; buf.len().min(FETCH_BYTES_MAX)]);
        let read = move || Ok((fork.read_blocking(&mut bytes)?, bytes, fork));
        let (chunk, bytes, fork) = self.source.run(read)?.await?;
        let len = chunk.map_or(0, |chunk| chunk.len());
        buf[..len].copy_from_slice(&bytes[..len]);
        *self = fork;
        Ok(chunk)
    }
}
