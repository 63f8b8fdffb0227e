//! The sending half of a stream: it turns the log into messages.

use bytes::{BufMut, BytesMut};

use crate::replication::error::Result;
use crate::replication::node::Node;
use crate::replication::runtime::success;
use crate::replication::status::StreamKind;
use crate::replication::wire::backend;
use crate::wal::{ByteReader, ReadCounters, RecordReader, TryRead, Wal};
use crate::{Lsn, WaitError, Watermark};

/// One fill stops once the output is this long, which bounds what a slow peer makes us hold.
const BATCH_BYTES: usize = 128 << 10;

pub(super) struct Feed {
    source: Source,
    /// The end of what has been put in messages.
    sent: Lsn,
    durable: Watermark,
    /// For a standby that is sent bytes early, how far it has been told that they are flushed.
    told: Option<Lsn>,
    is_for_our_standby: bool,
}

enum Source {
    Bytes(ByteReader),
    Records { reader: RecordReader, empty: Empty },
}

/// What to do with an empty record. `pg_recvlogical` takes an empty message for a fault, so for it
/// one becomes a newline at the front of the next, which it prints just the same.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Empty {
    Send,
    Hold,
    Holding,
}

/// Who is at the other end.
#[derive(Clone, Copy)]
pub(super) enum Audience<'a> {
    OurStandby,
    Other { name: &'a str, kind: StreamKind },
}

impl Feed {
    pub(super) fn new(node: &Node, from: Lsn, audience: Audience<'_>) -> Result<Feed> {
        let wal = &node.wal;
        let (source, told) = match audience {
            Audience::OurStandby => {
                let reader = wal.read_stored_bytes(from)?;
                let reader = if node.sends_early() { reader.include_unflushed() } else { reader };
                (Source::Bytes(reader), node.sends_early().then_some(Lsn::ZERO))
            }
            Audience::Other { kind: StreamKind::Physical, .. } => {
                (Source::Bytes(wal.read_stored_bytes(skip_gap(wal, from))?), None)
            }
            Audience::Other { kind: StreamKind::Logical, name } => {
                let empty = if name == "pg_recvlogical" { Empty::Hold } else { Empty::Send };
                (Source::Records { reader: wal.read_records_ending_after(from)?, empty }, None)
            }
        };
        let sent = match &source {
            Source::Bytes(_) => from,
            Source::Records { reader, .. } => from.max(reader.position().min(wal.start())),
        };
        let is_for_our_standby = matches!(audience, Audience::OurStandby);
        Ok(Feed { source, sent, durable: node.durable().clone(), told, is_for_our_standby })
    }

    pub(super) fn sent(&self) -> Lsn {
        self.sent
    }

    pub(super) fn reads(&self) -> ReadCounters {
        match &self.source {
            Source::Bytes(reader) => reader.counters(),
            Source::Records { reader, .. } => reader.counters(),
        }
    }

    /// PostgreSQL's clients take the position in a keepalive as received, and some acknowledge it,
    /// so they get the end of what they were sent. Our standbys read it as the durable end.
    pub(super) fn put_keepalive(&mut self, out: &mut BytesMut, wants_reply: bool) {
        let position = if self.is_for_our_standby { self.durable.get() } else { self.sent };
        self.told = self.told.map(|_| position);
        backend::put_keepalive(out, position, wants_reply);
    }

    /// Adds a batch of messages to `out`. With `files` it may block, and never needs files.
    pub(super) fn fill(&mut self, out: &mut BytesMut, files: bool) -> Result<TryRead<()>> {
        let before = self.sent;
        let result = match &mut self.source {
            Source::Bytes(reader) => {
                let flushed = self.durable.get();
                let result = fill_bytes(reader, &mut self.sent, flushed, out, files)?;
                match self.told {
                    Some(_) if self.sent > before => self.told = Some(flushed),
                    Some(told) if told < flushed => self.put_keepalive(out, false),
                    _ => {}
                }
                result
            }
            Source::Records { reader, empty } => {
                fill_records(reader, empty, &mut self.sent, out, files)?
            }
        };
        Ok(if self.sent > before { TryRead::Ready(()) } else { result })
    }

    /// Waits until [`Feed::fill`] has more to add. It fails once the log has stopped.
    pub(super) async fn wait(&self) -> Result<Lsn, WaitError> {
        let more = async {
            match &self.source {
                Source::Bytes(reader) => reader.wait().await,
                Source::Records { reader, .. } => reader.wait().await,
            }
        };
        // This wait is also what starts the flush, beside the sending.
        let confirmed = success(self.told.map(|told| self.durable.wait(told.get() + 1)));
        tokio::select! {
            biased;
            () = confirmed => Ok(self.sent),
            more = more => more,
        }
    }
}

/// A log that began as a standby's may start in mid-segment, and PostgreSQL's clients cannot. They
/// get zeros up to there, as the file has.
fn skip_gap(wal: &Wal, from: Lsn) -> Lsn {
    let origin = wal.writer().control(|control| control.origin);
    let is_in_gap = from.get() / wal.segment_bytes() == origin / wal.segment_bytes();
    if is_in_gap { from.max(origin.into()) } else { from }
}

fn fill_bytes(
    reader: &mut ByteReader,
    sent: &mut Lsn,
    flushed: Lsn,
    out: &mut BytesMut,
    files: bool,
) -> Result<TryRead<()>> {
    let gap = reader.position().get() - sent.get();
    let wanted = if gap > 0 { gap } else { reader.available() }.min(BATCH_BYTES as u64) as usize;
    if wanted == 0 {
        return Ok(TryRead::CaughtUp);
    }
    let (start, mut count) = (out.len(), Ok(wanted));
    backend::put_data(out, *sent, flushed, |out| {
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
    reader: &mut RecordReader,
    empty: &mut Empty,
    sent: &mut Lsn,
    out: &mut BytesMut,
    files: bool,
) -> Result<TryRead<()>> {
    while out.len() < BATCH_BYTES {
        if files {
            reader.fetch_blocking()?;
        }
        let record = match reader.try_read()? {
            TryRead::Ready(record) => record,
            TryRead::CaughtUp => return Ok(TryRead::CaughtUp),
            TryRead::NeedsFiles => return Ok(TryRead::NeedsFiles),
        };
        if *empty == Empty::Hold && record.data().is_empty() {
            *empty = Empty::Holding;
            continue;
        }
        backend::put_data(out, record.end(), record.end(), |out| {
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
