//! Changes that are gathered to be written as one.

use crate::wal::format::shard::{Kind, Record};

/// Changes to any shards, of which a crash keeps all or none. They take effect in order.
///
/// Each method is the [`Shard`](super::Shard) method of the same name, for the shard with that id.
/// If one change is refused, so are all.
///
/// ```
/// # futures::executor::block_on(async {
/// # let dir = tempfile::tempdir()?;
/// # let shards = commitwait::wal::Shards::open(&dir)?;
/// let mut transfer = commitwait::wal::Unit::new();
/// transfer.append(1, "debit alice 10").append(2, "credit bob 10").set_value(2, "balance 10");
/// assert_eq!(shards.commit_unit(&transfer).await?, [1, 1]);
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone, Debug, Default)]
pub struct Unit {
    bodies: Vec<u8>,
    changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug)]
struct Change {
    shard: u64,
    kind: Kind,
    number: u64,
    /// Where its body ends in `bodies`.
    end: usize,
}

impl Unit {
    /// Returns a unit with no changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a record to a shard.
    pub fn append(&mut self, shard: u64, record: impl AsRef<[u8]>) -> &mut Self {
        self.push(shard, Kind::Append, 0, record.as_ref())
    }

    /// Removes a shard's records above `index`.
    pub fn truncate_after(&mut self, shard: u64, index: u64) -> &mut Self {
        self.push(shard, Kind::Truncate, index, &[])
    }

    /// Removes a shard's records at and below `index`.
    pub fn trim_through(&mut self, shard: u64, index: u64) -> &mut Self {
        self.push(shard, Kind::Trim, index, &[])
    }

    /// Removes all of a shard's records, and makes `index` its next.
    pub fn restart_at(&mut self, shard: u64, index: u64) -> &mut Self {
        self.push(shard, Kind::Restart, index, &[])
    }

    /// Replaces a shard's value.
    pub fn set_value(&mut self, shard: u64, value: impl AsRef<[u8]>) -> &mut Self {
        self.push(shard, Kind::Value, 0, value.as_ref())
    }

    /// Removes a shard's records and its value.
    pub fn remove(&mut self, shard: u64) -> &mut Self {
        self.push(shard, Kind::Remove, 0, &[])
    }

    /// Returns whether there are no changes.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Forgets the changes, and keeps the memory for more.
    pub fn clear(&mut self) {
        self.bodies.clear();
        self.changes.clear();
    }

    fn push(&mut self, shard: u64, kind: Kind, number: u64, body: &[u8]) -> &mut Self {
        self.bodies.extend_from_slice(body);
        self.changes.push(Change { shard, kind, number, end: self.bodies.len() });
        self
    }

    pub(super) fn records(&self) -> Vec<Record<'_>> {
        let mut start = 0;
        let record = |&Change { shard, kind, number, end }: &Change| {
            Record::new(shard, kind, number, &self.bodies[std::mem::replace(&mut start, end)..end])
        };
        self.changes.iter().map(record).collect()
    }
}
