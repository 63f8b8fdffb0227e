//! Reads records by index: from the log's buffers, and from its files what they lack.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::Core;
use super::slot::Slot;
use crate::wal::error::{Error, Result};
use crate::wal::format::record::{BAD_HEADER, BAD_PAYLOAD, HEADER_BYTES};
use crate::wal::format::shard::{Kind, PREFIX_BYTES, Record};
use crate::wal::index::{Bounds, Location};
use crate::wal::read::{ByteReader, Reach, RecordReader, Source};

/// One read of a file takes records that lie this close together, with what is between them.
const GAP_BYTES_MAX: u64 = 4 << 10;

/// The most that one read takes, unless one record is larger.
const READ_BYTES_MAX: u64 = 256 << 10;

const MISPLACED: &str = "the record is not the one that its shard has there";

/// Consecutive records of one shard, from [`Shard::read_range`](super::Shard::read_range).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    bytes: Vec<u8>,
    /// Each record's index, and its end in `bytes`.
    ends: Vec<(u64, usize)>,
}

impl Records {
    /// Returns how many records there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Returns whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Returns each record's index and bytes, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u64, &[u8])> + ExactSizeIterator {
        self.ends.iter().enumerate().map(|(nth, &(index, end))| {
            let start = nth.checked_sub(1).map_or(0, |before| self.ends[before].1);
            (index, &self.bytes[start..end])
        })
    }

    /// Returns the bytes of all the records, joined.
    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// A record that is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) shard: u64,
    pub(super) index: u64,
    pub(super) location: Location,
}

/// Which records of a shard a read is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Query {
    One(u64),
    /// The records above `after`, or else from the first, up to `through`.
    Range {
        after: Option<u64>,
        through: u64,
        max_bytes: u64,
    },
    /// Like `Range`, but indexes that the shard does not have are no error.
    #[cfg(feature = "openraft-0_10")]
    Overlap {
        after: u64,
        through: u64,
        max_bytes: u64,
    },
}

impl Query {
    pub(super) fn range(range: impl RangeBounds<u64>, max_bytes: u64) -> Self {
        let after = match range.start_bound() {
            Bound::Included(&index) => index.checked_sub(1),
            Bound::Excluded(&index) => Some(index),
            Bound::Unbounded => None,
        };
        let through = match range.end_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_sub(1),
            Bound::Unbounded => u64::MAX,
        };
        Self::Range { after, through, max_bytes }
    }

    fn locate(self, slot: &Slot) -> Result<Vec<Wanted>> {
        let state = slot.lock();
        let bounds @ Bounds { trimmed, last } = state.index.bounds();
        let (after, through, max_bytes) = match self {
            Self::One(index) if index > trimmed && index <= last => (index - 1, index, 0),
            Self::One(index) => return Err(bounds.refuse(slot.id, index).into()),
            Self::Range { after: Some(after), .. } if after < trimmed || after > last => {
                return Err(bounds.refuse(slot.id, after.saturating_add(1)).into());
            }
            Self::Range { after, through, max_bytes } => (after.unwrap_or(0), through, max_bytes),
            #[cfg(feature = "openraft-0_10")]
            Self::Overlap { after, through, max_bytes } => (after, through, max_bytes),
        };
        let (mut wanted, mut bytes) = (Vec::new(), 0);
        for (index, location) in state.index.locations_after(after) {
            bytes += location.framed_bytes().saturating_sub((HEADER_BYTES + PREFIX_BYTES) as u64);
            if index > through || (bytes > max_bytes && !wanted.is_empty()) {
                break;
            }
            wanted.push(Wanted { shard: slot.id, index, location });
        }
        Ok(wanted)
    }
}

impl Core {
    /// Reads records. Those that the buffers lack are read on the log's pool of threads.
    pub(super) async fn read(&self, slot: &Slot, query: Query) -> Result<Records> {
        let source = &self.wal.writer().source;
        let mut wanted = query.locate(slot)?;
        loop {
            let attempt = async {
                let records = fetch(source, &wanted, Reach::Buffers, Records::default())?;
                if records.len() == wanted.len() {
                    return Ok(records);
                }
                let (own, rest) = (Arc::clone(source), wanted[records.len()..].to_vec());
                source.run(move || fetch(&own, &rest, Reach::Files, records))?.await
            };
            match attempt.await {
                Err(error) => wanted = locate_again(slot, query, &wanted, error)?,
                records => return records,
            }
        }
    }

    pub(super) fn read_blocking(&self, slot: &Slot, query: Query) -> Result<Records> {
        let mut wanted = query.locate(slot)?;
        loop {
            match fetch(&self.wal.writer().source, &wanted, Reach::Files, Records::default()) {
                Err(error) => wanted = locate_again(slot, query, &wanted, error)?,
                records => return records,
            }
        }
    }
}

/// Records may be moved or removed, and their file trimmed, after they were located. The read then
/// starts again, as if it had come later. Any other `error` stands.
fn locate_again(slot: &Slot, query: Query, tried: &[Wanted], error: Error) -> Result<Vec<Wanted>> {
    let wanted = query.locate(slot)?;
    if wanted.starts_with(tried) { Err(error) } else { Ok(wanted) }
}

/// Adds the records that are `wanted` to `records`, and checks each. It stops before the first that
/// is beyond its `reach`.
pub(super) fn fetch(
    source: &Arc<Source>,
    mut wanted: &[Wanted],
    reach: Reach,
    mut records: Records,
) -> Result<Records> {
    // A reader that stood at the log's start could fail for a trim that takes none of these records.
    let Some(first) = wanted.first() else { return Ok(records) };
    let mut reader = ByteReader::new(source, first.location.start.into())?;
    let bytes = wanted.iter().map(|it| it.location.framed_bytes()).sum();
    let reserved = usize::try_from(bytes).is_ok_and(|len| records.bytes.try_reserve(len).is_ok());
    if !reserved {
        return Err(Error::OutOfMemory { bytes });
    }
    while let Some(first) = wanted.first() {
        let run = &wanted[..run_len(wanted, reach)];
        match (first.location.is_in_parts(), reach) {
            (true, Reach::Buffers) => break,
            (true, Reach::Files) => join_parts(source, first, &mut records)?,
            (false, _) if copy_run(&mut reader, source, run, reach, &mut records)? => {}
            (false, _) => break,
        }
        wanted = &wanted[run.len()..];
    }
    Ok(records)
}

/// Returns how many of the first records are worth reading at once, and at least 1.
fn run_len(wanted: &[Wanted], reach: Reach) -> usize {
    let gap = if reach == Reach::Files { GAP_BYTES_MAX } else { 0 };
    let follows = |pair: &&[Wanted]| {
        let (before, next) = (pair[0].location, pair[1].location);
        let end = before.start + before.framed_bytes();
        !(before.is_in_parts() || next.is_in_parts())
            && (end..=end + gap).contains(&{ next.start })
            && next.start + next.framed_bytes() - wanted[0].location.start <= READ_BYTES_MAX
    };
    1 + wanted.windows(2).take_while(follows).count()
}

/// Reads the stretch of the log that holds `run`, and keeps the bodies. Returns `false` if the
/// stretch is beyond the `reach`.
fn copy_run(
    reader: &mut ByteReader,
    source: &Source,
    run: &[Wanted],
    reach: Reach,
    Records { bytes, ends }: &mut Records,
) -> Result<bool> {
    let (start, last, base) = (run[0].location.start, run[run.len() - 1].location, bytes.len());
    bytes.resize(base + (last.start + last.framed_bytes() - start) as usize, 0);
    if !reader.read_filled(start, &mut bytes[base..], reach)? {
        bytes.truncate(base);
        return Ok(false);
    }
    let mut end = base;
    for &Wanted { shard, index, location } in run {
        let (lsn, offset) = (location.start, base + (location.start - start) as usize);
        let framed = &bytes[offset..][..location.framed_bytes() as usize];
        let header = source.framing().decode(lsn, framed);
        let header = header.filter(|it| it.framed_bytes() == location.framed_bytes());
        let header = header.ok_or_else(|| source.damaged(lsn, BAD_HEADER))?;
        if !header.matches(&framed[HEADER_BYTES..]) {
            return Err(source.damaged(lsn, BAD_PAYLOAD));
        }
        let record = Record::parse(&framed[HEADER_BYTES..][..header.len as usize]).ok();
        let record = record.filter(|it| (it.shard, it.number) == (shard, index));
        let len = record.ok_or_else(|| source.damaged(lsn, MISPLACED))?.body.len();
        let body = offset + HEADER_BYTES + PREFIX_BYTES;
        bytes.copy_within(body..body + len, end);
        end += len;
        ends.push((index, end));
    }
    bytes.truncate(end);
    Ok(true)
}

/// Reads on from a record's first part, until it has them all. This blocks.
fn join_parts(source: &Arc<Source>, wanted: &Wanted, records: &mut Records) -> Result<()> {
    let (first, mut missing) = (wanted.location.start, wanted.location.framed_bytes());
    let mut reader = RecordReader::new(ByteReader::new(source, first.into())?.include_unflushed());
    while missing > 0 {
        let Some(stored) = reader.read_blocking()? else {
            return Err(source.stopped().unwrap_or_else(|| source.damaged(first, MISPLACED)));
        };
        let number = if stored.start().get() == first { 0 } else { first };
        let part = Record::parse(stored.data()).ok();
        let is_ours =
            |it: &Record<'_>| (it.shard, it.kind, it.number) == (wanted.shard, Kind::Part, number);
        if let Some(part) = part.filter(is_ours) {
            records.bytes.extend_from_slice(part.body);
            missing = missing.saturating_sub(part.framed_bytes());
        }
    }
    records.ends.push((wanted.index, records.bytes.len()));
    Ok(())
}
