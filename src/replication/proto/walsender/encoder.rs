//! Turns the log into the messages of a stream.

use std::future::pending;

use bytes::{BufMut, Bytes, BytesMut};
use futures_lite::future::or;

use crate::replication::error::Result;
use crate::replication::proto::wire::{Timestamp, backend};
use crate::wal::{self, ByteReader, ReadCounters, RecordReader, TryRead, Wal};
use crate::{Lsn, WaitError, Watermark};

/// One fill stops once the output is this long, which bounds what a slow peer makes us hold.
const BATCH_BYTES: usize = 128 << 10;

pub(super) struct Encoder {
    source: Source,
    /// The end of what has been put in messages.
    sent: Lsn,
    durable: Watermark,
    /// For a standby that is sent bytes early, how far it has been told that they are flushed.
    confirmed: Option<Lsn>,
    audience: Audience,
}

enum Source {
    /// Bytes are sent up to `limit`.
    Bytes {
        reader: ByteReader,
        limit: Watermark,
    },
    Records(Records),
}

struct Records {
    reader: RecordReader,
    /// Records are sent once this has reached their end.
    limit: Watermark,
    /// The end of the next record, if that was found beyond the limit.
    withheld: Option<Lsn>,
    empty: Empty,
}

/// What to do with an empty record. `pg_recvlogical` takes an empty message for a fault, and prints
/// a newline after each message. So it gets an empty record as a newline at the front of the next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Empty {
    Send,
    Hold,
    Holding,
}

/// Who is at the other end of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    /// One of our standbys. It may be sent bytes `early`, before the local flush.
    Standby {
        early: bool,
    },
    /// A candidate for a take-over. It is sent all that is flushed here, confirmed or not.
    Candidate,
    /// Any other physical client, such as `pg_receivewal`.
    Physical,
    Logical {
        takes_empty_messages: bool,
    },
}

impl Encoder {
    /// This may read files.
    pub(super) fn new(
        wal: &Wal,
        shown: &Watermark,
        from: Lsn,
        audience: Audience,
    ) -> Result<Encoder> {
        let bytes = |reader, limit: &Watermark| Source::Bytes { reader, limit: limit.clone() };
        let source = match audience {
            // Sending what each flush has written keeps the standby's batches as large as ours. It
            // also means that only a power cut or a failed sync can lose what was sent.
            Audience::Standby { early: true } => {
                bytes(wal.read_stored_bytes(from)?.include_unflushed(), wal.written())
            }
            Audience::Standby { early: false } => {
                bytes(wal.read_stored_bytes(from)?, wal.durable())
            }
            Audience::Candidate => bytes(wal.read_flushed_bytes(from)?, wal.flushed()),
            Audience::Physical => bytes(wal.read_stored_bytes(skip_gap(wal, from))?, wal.durable()),
            Audience::Logical { takes_empty_messages } => Source::Records(Records {
                reader: wal.read_records_ending_after(from)?,
                limit: shown.clone(),
                withheld: None,
                empty: if takes_empty_messages { Empty::Send } else { Empty::Hold },
            }),
        };
        let sent = match &source {
            Source::Bytes { .. } => from,
            Source::Records(Records { reader, .. }) => from.max(reader.position().min(wal.start())),
        };
        let confirmed = (audience == Audience::Standby { early: true }).then_some(Lsn::ZERO);
        Ok(Encoder { source, audience, sent, durable: wal.durable().clone(), confirmed })
    }

    pub(super) fn audience(&self) -> Audience {
        self.audience
    }

    pub(super) fn sent(&self) -> Lsn {
        self.sent
    }

    pub(super) fn reads(&self) -> ReadCounters {
        match &self.source {
            Source::Bytes { reader, .. } => reader.counters(),
            Source::Records(Records { reader, .. }) => reader.counters(),
        }
    }

    /// Appends a keepalive. PostgreSQL's clients take its position as received, and some acknowledge
    /// it, so they get the end of what they were sent. Our standbys read it as the durable end.
    pub(super) fn put_keepalive(&mut self, out: &mut BytesMut, wants_reply: bool, time: Timestamp) {
        let position = match self.audience {
            Audience::Standby { .. } | Audience::Candidate => self.durable.get(),
            Audience::Physical | Audience::Logical { .. } => self.sent,
        };
        self.confirmed = self.confirmed.map(|_| position);
        backend::put_keepalive(out, position, wants_reply, time);
    }

    /// Adds a batch of messages to `out`. With `files` it reads those too, and may block.
    pub(super) fn fill(
        &mut self,
        out: &mut BytesMut,
        files: bool,
        time: Timestamp,
    ) -> Result<TryRead<()>> {
        let before = self.sent;
        let result = match &mut self.source {
            Source::Bytes { reader, limit } => {
                let (limit, flushed) = (limit.get(), self.durable.get());
                let result = fill_bytes(reader, &mut self.sent, limit, flushed, out, files, time)?;
                match self.confirmed {
                    Some(_) if self.sent > before => self.confirmed = Some(flushed),
                    Some(confirmed) if confirmed < flushed => self.put_keepalive(out, false, time),
                    _ => {}
                }
                result
            }
            Source::Records(records) => fill_records(records, &mut self.sent, out, files, time)?,
        };
        Ok(if self.sent > before { TryRead::Ready(()) } else { result })
    }

    /// Waits until [`Encoder::fill`] has more to add. It fails once the log has stopped.
    pub(super) async fn wait(&self) -> Result<Lsn, WaitError> {
        let more = async {
            match &self.source {
                Source::Bytes { reader, limit } => {
                    limit.wait(reader.position().get() + 1).await?;
                    // If the log has failed, its reader gives nothing that is not flushed.
                    reader.wait().await
                }
                Source::Records(Records { limit, withheld: Some(end), .. }) => {
                    limit.wait(*end).await
                }
                Source::Records(Records { reader, .. }) => reader.wait().await,
            }
        };
        // A standby that was sent bytes early must hear of their flush, and this wait starts it.
        let flushed = async {
            match self.confirmed {
                Some(lsn) if self.durable.wait(lsn.get() + 1).await.is_ok() => Ok(self.sent),
                _ => pending().await,
            }
        };
        or(flushed, more).await
    }
}

/// Returns the first position at or after `from` that the log has stored. A log that began as a
/// standby's may start in mid-segment, and PostgreSQL's clients cannot, so they get zeros up to there.
fn skip_gap(wal: &Wal, from: Lsn) -> Lsn {
    let origin = wal.summary().origin;
    let is_in_gap = from.get() / wal.segment_bytes() == origin.get() / wal.segment_bytes();
    if is_in_gap { from.max(origin) } else { from }
}

fn fill_bytes(
    reader: &mut ByteReader,
    sent: &mut Lsn,
    limit: Lsn,
    flushed: Lsn,
    out: &mut BytesMut,
    files: bool,
    time: Timestamp,
) -> Result<TryRead<()>> {
    let gap = reader.position().get() - sent.get();
    let available = reader.available().min(limit.get().saturating_sub(sent.get()));
    let wanted = if gap > 0 { gap } else { available }.min(BATCH_BYTES as u64) as usize;
    if wanted == 0 {
        return Ok(TryRead::CaughtUp);
    }
    let (start, mut count) = (out.len(), Ok(wanted));
    backend::put_data(out, *sent, flushed, time, |out| {
        let data = out.len();
        out.put_bytes(0, wanted);
        if gap == 0 {
            let room = &mut out[data..];
            let read = if files {
                reader.read_blocking(room)
            } else {
                reader.try_read(room).map(TryRead::ready)
            };
            count = read.map(|chunk| chunk.map_or(0, |chunk| chunk.len()));
            out.truncate(data + count.as_ref().map_or(0, |count| *count));
        }
    });
    if let Ok(count @ 1..) = count {
        *sent = Lsn::new(sent.get() + count as u64);
        return Ok(TryRead::Ready(()));
    }
    out.truncate(start);
    count?;
    Ok(TryRead::NeedsFiles)
}

fn fill_records(
    Records { reader, limit, withheld, empty }: &mut Records,
    sent: &mut Lsn,
    out: &mut BytesMut,
    files: bool,
    time: Timestamp,
) -> Result<TryRead<()>> {
    while out.len() < BATCH_BYTES {
        if files {
            reader.fetch_blocking()?;
        }
        *withheld = None;
        match reader.try_fetch()? {
            TryRead::Ready(end) if end > limit.get() => {
                *withheld = Some(end);
                return Ok(TryRead::CaughtUp);
            }
            TryRead::Ready(_) => {}
            TryRead::CaughtUp => return Ok(TryRead::CaughtUp),
            TryRead::NeedsFiles => return Ok(TryRead::NeedsFiles),
        }
        let Some(record) = reader.try_read()?.ready() else { continue };
        if *empty == Empty::Hold && record.data().is_empty() {
            *empty = Empty::Holding;
            continue;
        }
        make_room(out, record.data().len())?;
        backend::put_data(out, record.end(), record.end(), time, |out| {
            if *empty == Empty::Holding {
                out.put_u8(b'\n');
                *empty = Empty::Hold;
            }
            out.put_slice(record.data());
        });
        *sent = record.end();
    }
    Ok(TryRead::Ready(()))
}

/// Makes room in `out` for a record of `bytes`, and for the small messages around it. A `BytesMut` that
/// grows by itself aborts the process if there is no memory.
fn make_room(out: &mut BytesMut, bytes: usize) -> Result<()> {
    let room = bytes.saturating_add(BATCH_BYTES);
    if bytes <= BATCH_BYTES || out.try_reclaim(room) {
        return Ok(());
    }
    let (mut larger, size) = (Vec::new(), room.saturating_add(out.len()));
    larger.try_reserve_exact(size).map_err(|_| wal::Error::OutOfMemory { bytes: size as u64 })?;
    larger.extend_from_slice(out);
    // Neither conversion copies, or gives up capacity.
    *out = Bytes::from(larger).into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_for_a_large_record_is_made_in_advance_or_refused_and_earlier_output_is_kept() {
        for earlier in ["", "earlier"] {
            let mut out = BytesMut::from(earlier);
            make_room(&mut out, 1 << 20).unwrap();
            assert!(out.capacity() - out.len() > 1 << 20);
            let error = make_room(&mut out, usize::MAX / 2).unwrap_err();
            assert_eq!((error.setting(), &out[..]), (Some("max_record_bytes"), earlier.as_bytes()));
        }
    }
}
