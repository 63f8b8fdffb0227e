//! Rebuilds every shard's index from the records that the log still holds.
//!
//! Those start in the middle of the history. The appends among them are then the last of the
//! records that the shard had at each point, and its earlier ones turn up as moves, in any order.
//! So does the record that says where the shard starts. Only at the end must they fit together.

use std::collections::{BTreeMap, HashMap};

use super::{Index, Location};
use crate::Lsn;
use crate::wal::dir::Dir;
use crate::wal::error::{Error, Result};
use crate::wal::format::FIRST_LSN;
use crate::wal::format::shard::{Kind, ParseError, Record, VERSION};
use crate::wal::read::RecordReader;

#[derive(Debug)]
pub(in crate::wal) struct Replayed {
    /// The shards that are not blank, in the order of their ids.
    pub(in crate::wal) shards: Vec<(u64, Index)>,
    /// The log may be trimmed to here, by its last checkpoint.
    pub(in crate::wal) keep_from: u64,
}

/// Reads the log in `dir` to its end, with a `reader` that stands at its start. This blocks.
pub(in crate::wal) fn replay(dir: &Dir, mut reader: RecordReader) -> Result<Replayed> {
    let refuse = |reason: String| {
        Error::Invalid(format!("cannot read the shards in {}: {reason}", dir.path().display()))
    };
    let (start, mut keep_from) = (reader.position().get(), FIRST_LSN);
    let mut partials = HashMap::<u64, Partial>::new();
    while let Some(stored) = reader.read_blocking()? {
        let at = stored.start();
        let record = Record::parse(stored.data()).map_err(|error| match error {
            ParseError::Foreign => {
                refuse(format!("another program wrote the record at {at}; check the path"))
            }
            ParseError::NewerVersion(found) => {
                let (found, supported) = (found.into(), VERSION.into());
                Error::NewerFormat { path: dir.path(), found, supported }
            }
        })?;
        let Record { shard, kind, number, .. } = record;
        let parts_end = record.parts().map_or(0, |it| it.first.saturating_add(it.framed_bytes));
        if kind == Kind::Checkpoint && number <= at.get() {
            keep_from = keep_from.max(number);
            continue;
        }
        let partial = partials.entry(shard).or_default();
        if parts_end > at.get() || !partial.apply(&record, at.get()) {
            return Err(refuse(format!("the record at {at} does not fit shard {shard}")));
        }
        // Shards that came and went take no memory.
        if kind == Kind::Remove {
            partials.remove(&shard);
        }
    }
    if start > keep_from {
        return Err(refuse(format!(
            "another program trimmed the log to {}, so records may be missing; restore it from a \
             replica or a backup",
            Lsn::new(start)
        )));
    }

    let mut shards = Vec::with_capacity(partials.len());
    for (shard, partial) in partials {
        let index = partial.finish().filter(|index| index.live().all(|it| it.start >= keep_from));
        let index = index.ok_or_else(|| refuse(format!("shard {shard} lacks some records")))?;
        shards.extend((!index.is_blank()).then_some((shard, index)));
    }
    shards.sort_unstable_by_key(|&(shard, _)| shard);
    Ok(Replayed { shards, keep_from })
}

/// What is known of a shard in the middle of a replay.
#[derive(Default)]
struct Partial {
    /// The records whose appends have been seen. It starts where the first of those does.
    appended: Index,
    /// The earlier records, which only moves have shown.
    moved: BTreeMap<u64, Location>,
    /// The index before the shard's first, by the latest record that states it.
    trimmed: u64,
}

impl Partial {
    /// Applies the `record` at `lsn`. Returns `false` if no writer can have put it there.
    fn apply(&mut self, record: &Record<'_>, lsn: u64) -> bool {
        let (index, bounds) = (record.number, self.appended.bounds());
        match record.kind {
            Kind::Append | Kind::AppendParts => {
                let has_appends = bounds.last > bounds.trimmed;
                if index <= self.trimmed || (has_appends && index - 1 != bounds.last) {
                    return false;
                }
                if !has_appends {
                    self.appended.trimmed = index - 1;
                }
            }
            Kind::Move | Kind::MoveParts => {
                let location = Location::of(record, lsn);
                match self.appended.location_mut(index) {
                    Some(appended) => *appended = location,
                    None => _ = self.moved.insert(index, location),
                }
            }
            Kind::Truncate => self.remove_moved_after(index),
            Kind::Trim => {
                while let Some(first) = self.moved.first_entry().filter(|it| *it.key() <= index) {
                    first.remove();
                }
                self.trimmed = index;
            }
            Kind::Restart => {
                self.moved.clear();
                self.trimmed = index;
            }
            Kind::Checkpoint => return false,
            Kind::Remove | Kind::Value | Kind::Part => {}
        }
        self.appended.apply(record, lsn);
        true
    }

    fn remove_moved_after(&mut self, index: u64) {
        while let Some(last) = self.moved.last_entry().filter(|it| *it.key() > index) {
            last.remove();
        }
    }

    /// Joins the moved records to the appended ones. Returns `None` if there is a gap.
    fn finish(self) -> Option<Index> {
        let Self { appended: mut index, moved, trimmed } = self;
        if index.records.is_empty() {
            index.trimmed = moved.last_key_value().map_or(trimmed, |(&last, _)| last);
        }
        index.records.reserve_exact(moved.len());
        for (at, location) in moved.into_iter().rev() {
            index.trimmed = at.checked_sub(1).filter(|_| at == index.trimmed)?;
            index.records.push_front(location);
        }
        // A trim through 0 states no start, though it seemed to while the first records were unknown.
        index.trimmed_at.take_if(|_| trimmed == 0);
        (index.trimmed == trimmed).then_some(index)
    }
}
