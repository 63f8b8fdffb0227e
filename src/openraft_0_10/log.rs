//! A Raft log in a `Wal`: its replay, its writes, and the bytes of its entries.
//!
//! Every change is a record, truncations and purges included, and no record is ever rewritten. So
//! changes reach the disk in the order in which they were made, and a crash keeps a prefix of them.
//! Nothing here depends on openraft's types.

use std::io;
use std::ops::Range;

use super::record::{Batch, Change, ParseError, Record, VERSION};
use super::state::{Location, State, check_index};
use crate::Lsn;
use crate::sync::{Mutex, MutexGuard, lock};
use crate::wal::format::FIRST_LSN;
use crate::wal::format::record::{HEADER_BYTES, framed_bytes};
use crate::wal::{AppendError, Error, RecordReader, TryRead, Wal};

/// A larger batch is appended as several units. A trim stops at the start of a unit, so this
/// bounds what it leaves behind.
const UNIT_BYTES_MAX: u64 = 256 << 10;

/// The most that is copied from the buffers at once, unless one record is larger.
const COPY_BYTES_MAX: u64 = 64 << 10;

/// What the one writer and the readers share.
#[derive(Debug)]
pub(super) struct Log {
    pub(super) wal: Wal,
    /// This lock is never held during I/O, or while an entry is encoded or decoded.
    state: Mutex<State>,
}

/// Opening.
impl Log {
    /// Replays `wal`, and finishes the trim of its last purge. This blocks.
    pub(super) fn open(wal: Wal) -> Result<Self, Error> {
        let path = wal.dir().path();
        let refuse = |reason: String| {
            Error::Invalid(format!("cannot open the Raft log in {}: {reason}", path.display()))
        };
        let mut state = State::default();
        let mut reader = wal.read_records(Lsn::ZERO)?;
        while let Some(stored) = reader.read_blocking()? {
            let at = stored.start();
            let record = Record::parse(stored.data()).map_err(|error| match error {
                ParseError::Foreign => {
                    refuse(format!("another program wrote the record at {at}; check the path"))
                }
                ParseError::NewerVersion(found) => Error::NewerFormat {
                    path: path.clone(),
                    found: found.into(),
                    supported: VERSION.into(),
                },
            })?;
            let applied = state.apply(record, Location::new(at.get(), stored.data()));
            applied.map_err(|error| refuse(format!("{error}, at {at}")))?;
        }
        drop(reader);

        let keep_from = state.purged.as_ref().map_or(FIRST_LSN, |purged| purged.keep_from);
        if wal.start().get() > keep_from {
            return Err(refuse(format!(
                "another program trimmed it to {}, so its vote or entries may be missing; \
                 remove this node from its cluster, and add a new one",
                wal.start()
            )));
        }
        let log = Self { wal, state: Mutex::new(state) };
        if let Some(lsn) = log.trim_due(log.wal.start()) {
            log.wal.trim_blocking(lsn)?;
        }
        Ok(log)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// Writing. There is one writer, so the state does not change between a look at it and a write.
impl Log {
    /// Appends `batch`, shows it to readers, and returns the position to wait for. A batch with a
    /// bad index, or with a record that is too large, is refused whole.
    pub(super) async fn write(&self, batch: &Batch) -> io::Result<Lsn> {
        let records = batch.records();
        self.check(batch, &records)?;

        let limit = self.wal.max_record_bytes().min(UNIT_BYTES_MAX);
        let mut rest = &records[..];
        while !rest.is_empty() {
            let sizes = rest.iter().map(|record| framed_bytes(record.len() as u64));
            let (unit, after) = rest.split_at(count_within(limit, sizes));
            let range = self.wal.append_unit(unit).await.map_err(io::Error::other)?;
            self.apply(range.start.get(), unit)?;
            rest = after;
        }
        Ok(self.wal.end())
    }

    fn check(&self, batch: &Batch, records: &[&[u8]]) -> io::Result<()> {
        use io::ErrorKind::InvalidInput;

        let (mut last, limit) = (self.state().last_index(), self.wal.max_record_bytes());
        for (change, record) in batch.changes().zip(records) {
            let bytes = record.len() as u64;
            if bytes > limit {
                return Err(io::Error::new(InvalidInput, AppendError::TooLarge { bytes, limit }));
            }
            if let Change::Entry { index } | Change::LastPart { index } = change {
                check_index(last, index).map_err(|error| io::Error::new(InvalidInput, error))?;
                last = Some(index);
            }
        }
        Ok(())
    }

    fn apply(&self, mut start: u64, unit: &[&[u8]]) -> io::Result<()> {
        let mut state = self.state();
        for bytes in unit {
            let location = Location::new(start, bytes);
            state.apply(parse(bytes)?, location).map_err(io::Error::other)?;
            start += location.framed_bytes();
        }
        Ok(())
    }

    /// Adds to `batch` what must come before a purge through an index, and returns that purge. The
    /// trim that follows may take the only records of the vote and of the committed log id, so they
    /// are written again. Returns `None` if the index is purged already.
    pub(super) fn prepare_purge(&self, through: u64, batch: &mut Batch) -> Option<Change> {
        let state = self.state();
        if state.purged.as_ref().is_some_and(|purged| purged.through >= through) {
            return None;
        }
        state.vote.iter().for_each(|vote| batch.push_encoded(Change::Vote, vote));
        state.committed.iter().for_each(|log_id| batch.push_encoded(Change::Committed, log_id));
        let first_kept = state.locations(through.saturating_add(1)..u64::MAX).next();
        let keep_from = first_kept.map_or(self.wal.end().get(), |location| location.start);
        Some(Change::Purge { through, keep_from })
    }

    /// Returns the position to which the last purge lets the `Wal` be trimmed, if that is in a later
    /// segment than `trimmed`. The purge must be on disk before the trim starts.
    pub(super) fn trim_due(&self, trimmed: Lsn) -> Option<Lsn> {
        let keep_from = self.state().purged.as_ref()?.keep_from;
        let segment = |lsn: u64| lsn / self.wal.segment_bytes();
        (segment(keep_from) > segment(trimmed.get())).then_some(keep_from.into())
    }
}

/// Reading.
impl Log {
    /// Returns the locations of the stored entries in `range`, as many as fit in `max_bytes`. The
    /// first is returned whatever its size.
    pub(super) fn locate(&self, range: Range<u64>, max_bytes: u64) -> Vec<Location> {
        let state = self.state();
        let sizes = state.locations(range.clone()).map(Location::framed_bytes);
        state.locations(range).take(count_within(max_bytes, sizes)).collect()
    }

    /// Passes the index and the bytes of each entry at `locations` to `visit`, for as long as the
    /// `Wal`'s buffers hold them and none is in parts. Returns the locations that are left. This
    /// never blocks.
    pub(super) fn read_buffers<'a>(
        &self,
        mut locations: &'a [Location],
        mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<&'a [Location]> {
        let mut copy = Vec::new();
        while let Some(first) = locations.first().filter(|first| !first.is_in_parts()) {
            // One copy takes several entries, with any other records that lie between them.
            let end = |location: &Location| location.start - first.start + location.framed_bytes();
            let count = locations.iter().take_while(|it| end(it) <= COPY_BYTES_MAX).count().max(1);
            let (copied, rest) = locations.split_at(count);
            copy.resize(end(&copied[count - 1]) as usize, 0);

            let reader = self.wal.read_bytes(first.start).map_err(io_error)?;
            match reader.include_unflushed().try_read(&mut copy).map_err(io_error)? {
                TryRead::Ready(chunk) if chunk.len() == copy.len() => {}
                _ => break,
            }
            for location in copied {
                let offset = (location.start - first.start) as usize + HEADER_BYTES;
                let record = parse(&copy[offset..][..location.len as usize])?;
                let Change::Entry { index } = record.change else { return Err(changed()) };
                visit(index, record.value)?;
            }
            locations = rest;
        }
        Ok(locations)
    }

    /// Returns a function that reads the entries at `locations`, and checks them. That blocks. It
    /// does not keep the log open.
    pub(super) fn file_read(
        &self,
        locations: Vec<Location>,
    ) -> io::Result<impl FnOnce() -> io::Result<Vec<EncodedEntry>> + Send + use<>> {
        let from = locations.first().map_or(0, |location| location.start);
        let mut reader = self.wal.read_records(from).map_err(io_error)?.include_unflushed();
        Ok(move || locations.iter().map(|location| read_at(&mut reader, location.start)).collect())
    }
}

/// An entry's index and its bytes.
type EncodedEntry = (u64, Vec<u8>);

/// Reads on to the entry at `start`, and joins its parts if it has any.
fn read_at(reader: &mut RecordReader, start: u64) -> io::Result<EncodedEntry> {
    let mut bytes = Vec::new();
    while let Some(stored) = reader.read_blocking().map_err(io_error)? {
        if stored.start().get() < start {
            continue;
        }
        let (record, read) = (parse(stored.data())?, bytes.len() as u64);
        bytes.extend_from_slice(record.value);
        match record.change {
            Change::Entry { index } if read == 0 => return Ok((index, bytes)),
            Change::Part { offset } if offset == read => {}
            Change::LastPart { index } if read > 0 => return Ok((index, bytes)),
            _ => return Err(changed()),
        }
    }
    let start = Lsn::new(start);
    Err(io::Error::other(format!("the log stopped before the entry at {start} was on disk")))
}

/// Returns how many of the first `sizes` add up to `limit` or less, and at least 1.
fn count_within(limit: u64, sizes: impl Iterator<Item = u64>) -> usize {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.take_while(|&total| total <= limit).count().max(1)
}

/// Parses a record that this store has written, or has replayed before.
fn parse(bytes: &[u8]) -> io::Result<Record<'_>> {
    Record::parse(bytes).map_err(|_| changed())
}

fn changed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a record of the log has changed")
}

pub(super) fn io_error(error: Error) -> io::Error {
    let kind = match error {
        Error::Damaged(_) => io::ErrorKind::InvalidData,
        _ => error.io_kind().unwrap_or(io::ErrorKind::Other),
    };
    io::Error::new(kind, error)
}
