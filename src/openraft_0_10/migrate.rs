//! Turns a log of the first format, whose records were the store's own, into one shard.
//!
//! `docs/raft.md` describes that format. Only this module reads it.

use std::collections::VecDeque;

use super::encoding::{HardState, ONLY_GROUP, shard_index};
use crate::Lsn;
use crate::wal::format::control::LogKind;
use crate::wal::format::{FIRST_LSN, OLD_RAFT_PREFIX, shard};
use crate::wal::replica::Dir;
use crate::wal::shards::{Migration, discard_copy};
use crate::wal::{Error, Options, RecordReader, Shards, View};

/// The change that one record makes.
#[derive(Clone, Copy)]
enum Change {
    Entry { index: u64 },
    Vote,
    Committed,
    Truncate { from: u64 },
    Purge { through: u64, keep_from: u64 },
    Part { offset: u64 },
    LastPart { index: u64 },
}

/// Returns a record's change and its value, which stays encoded.
fn parse(bytes: &[u8]) -> Option<(Change, &[u8])> {
    let (&kind, mut rest) = bytes.strip_prefix(&OLD_RAFT_PREFIX)?.split_first()?;
    let mut number = || {
        let (number, after) = rest.split_first_chunk()?;
        rest = after;
        Some(u64::from_le_bytes(*number))
    };
    let change = match kind {
        1 => Change::Entry { index: number()? },
        2 => Change::Vote,
        3 => Change::Committed,
        4 => Change::Truncate { from: number()? },
        5 => Change::Purge { through: number()?, keep_from: number()? },
        6 => Change::Part { offset: number()? },
        7 => Change::LastPart { index: number()? },
        _ => return None,
    };
    Some((change, rest))
}

/// What the records add up to.
#[derive(Default)]
struct OldLog {
    /// The index of each entry, and the position of its record or its first part.
    entries: VecDeque<(u64, Lsn)>,
    /// The position of the latest part at offset 0, until its last part comes.
    first_part: Option<Lsn>,
    state: HardState,
    /// The position to which the latest purge let the log be trimmed.
    keep_from: Option<u64>,
    /// Where the records of an earlier migration begin, if no old record follows them.
    copy_start: Option<Lsn>,
    /// Whether records follow the checkpoint that ends that migration. It has then finished, and they
    /// may be commits. Only a control file that is older than the segments hides its trim.
    is_copy_in_use: bool,
}

impl OldLog {
    fn apply(&mut self, change: Change, value: &[u8], at: Lsn) -> Result<(), String> {
        match change {
            Change::Entry { index } => self.push(index, at)?,
            Change::Part { offset: 0 } => self.first_part = Some(at),
            Change::Part { .. } => {}
            Change::LastPart { index } => {
                // If a trim took the first part, a later record removes the entry.
                let start = self.first_part.take().unwrap_or(at);
                self.push(index, start)?;
            }
            Change::Vote => self.state.vote = value.to_vec(),
            Change::Committed => self.state.committed = value.to_vec(),
            Change::Truncate { from } => {
                self.entries.truncate(self.entries.partition_point(|entry| entry.0 < from));
            }
            Change::Purge { through, keep_from } => {
                self.entries.drain(..self.entries.partition_point(|entry| entry.0 <= through));
                (self.state.purged, self.keep_from) = (value.to_vec(), Some(keep_from));
            }
        }
        Ok(())
    }

    /// The log may start in the middle of its history, so the first entry may have any index.
    fn push(&mut self, index: u64, at: Lsn) -> Result<(), String> {
        match self.entries.back() {
            Some(&(last, _)) if index.checked_sub(1) != Some(last) => {
                Err(format!("entry {index} cannot follow entry {last}, at {at}"))
            }
            _ => {
                self.entries.push_back((index, at));
                Ok(())
            }
        }
    }
}

/// Opens the shards in `dir`, after migrating its log if that is of the first format. This blocks.
pub(super) fn open_shards(options: &Options, dir: &Dir) -> Result<Shards, Error> {
    if dir.kind()? != Some(LogKind::OldRaft) {
        return Shards::open_in(options, dir);
    }
    // This also checks the old records, so a log that is refused is not changed.
    let discard = || {
        discard_copy(dir, || {
            let old = replay(dir, View::open_in(dir)?.read_records(Lsn::ZERO)?)?;
            Ok(old.copy_start.filter(|_| !old.is_copy_in_use))
        })
    };
    discard()?;
    // A copy that has filled the disk is not left there. If this fails too, the next opening does it.
    migrate(options, dir).inspect_err(|_| _ = discard())
}

fn migrate(options: &Options, dir: &Dir) -> Result<Shards, Error> {
    let wal = options.open_as(dir, LogKind::OldRaft)?;
    let old = replay(dir, wal.read_records(Lsn::ZERO)?)?;
    if let Some(start) = old.copy_start.filter(|_| old.is_copy_in_use) {
        wal.trim_blocking(start)?;
        drop(wal);
        return Shards::open_in(options, dir);
    }
    let first_index = old.entries.front().map_or(1, |&(index, _)| shard_index(index));
    let value = old.state.to_value();
    let mut reader = wal.read_records(Lsn::ZERO)?;
    let migration = Migration::begin(wal, ONLY_GROUP, first_index, &value)?;
    for &(index, start) in &old.entries {
        let entry = read_entry(&mut reader, start)?;
        migration
            .append(&entry.ok_or_else(|| refuse(dir, format!("entry {index} lacks parts")))?)?;
    }
    // Its open file would keep the space of a trimmed segment.
    drop(reader);
    let shards = migration.finish()?;
    let (dir, records) = (dir.path(), old.entries.len());
    tracing::info!(?dir, records, "the Raft log is migrated to a shard");
    Ok(shards)
}

/// Reads the log in `dir` to its end, with a `reader` that stands at its start.
fn replay(dir: &Dir, mut reader: RecordReader) -> Result<OldLog, Error> {
    let (mut old, start) = (OldLog::default(), reader.position());
    let mut has_checkpoint = false;
    while let Some(record) = reader.read_blocking()? {
        let at = record.start();
        if shard::Record::has_magic(record.data()) {
            old.copy_start.get_or_insert(at);
            old.is_copy_in_use = has_checkpoint;
            let parsed = shard::Record::parse(record.data());
            has_checkpoint |= parsed.is_ok_and(|record| record.kind == shard::Kind::Checkpoint);
            continue;
        }
        (old.copy_start, has_checkpoint) = (None, false);
        let applied = match parse(record.data()) {
            Some((change, value)) => old.apply(change, value, at),
            None => Err(format!("another program wrote the record at {at}; check the path")),
        };
        applied.map_err(|reason| refuse(dir, reason))?;
    }
    if start.get() > old.keep_from.unwrap_or(FIRST_LSN) {
        let reason = format!(
            "another program trimmed it to {start}, so its vote or entries may be missing; remove \
             this node from its cluster, and add a new one"
        );
        return Err(refuse(dir, reason));
    }
    Ok(old)
}

/// Reads on to the entry at `start`, and joins its parts if it has any. Returns `None` if they do
/// not fit together.
fn read_entry(reader: &mut RecordReader, start: Lsn) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = Vec::new();
    while let Some(record) = reader.read_blocking()? {
        if record.start() < start {
            continue;
        }
        let Some((change, value)) = parse(record.data()) else { break };
        let read = bytes.len() as u64;
        bytes.extend_from_slice(value);
        match change {
            Change::Entry { .. } if read == 0 => return Ok(Some(bytes)),
            Change::Part { offset } if offset == read => {}
            Change::LastPart { .. } if read > 0 => return Ok(Some(bytes)),
            _ => break,
        }
    }
    Ok(None)
}

fn refuse(dir: &Dir, reason: String) -> Error {
    Error::Invalid(format!("cannot open the Raft log in {}: {reason}", dir.path().display()))
}
