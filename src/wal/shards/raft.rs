//! What the store for openraft needs from a shard beyond its public API.

use std::slice;

use super::compact::stopped;
use super::read::Query;
use super::write::Written;
use super::{Core, Records, Shard, Shards};
use crate::Lsn;
use crate::wal::error::Result;
use crate::wal::format::shard::{Kind, Record};
use crate::wal::log::Wal;

/// A longer run of records is appended as several units. A trim stops at the start of a unit, so
/// this bounds what it leaves behind.
const UNIT_BYTES_MAX: u64 = 256 << 10;

/// A shard that no other store has open.
#[derive(Debug)]
pub(crate) struct Exclusive(Shard);

impl Exclusive {
    /// Returns `None` if another store has the shard.
    pub(crate) fn new(shard: Shard) -> Option<Self> {
        let was_taken = std::mem::replace(&mut shard.slot.lock().is_exclusive, true);
        (!was_taken).then(|| Self(shard))
    }

    pub(crate) fn shard(&self) -> &Shard {
        &self.0
    }

    /// Appends records of any size, and returns the position to wait for.
    pub(crate) async fn append_all(&self, bodies: impl Iterator<Item = &[u8]>) -> Written<Lsn> {
        let (core, id) = (self.0.core(), self.0.id());
        let limit = core.body_bytes_max().min(UNIT_BYTES_MAX);
        let (mut unit, mut bytes) = (Vec::new(), 0);
        let mut end = Lsn::ZERO;
        for body in bodies {
            let record = Record::new(id, Kind::Append, 0, body);
            if bytes + record.framed_bytes() > limit && !unit.is_empty() {
                end = self.write(&mut unit).await?;
                unit.clear();
                bytes = 0;
            }
            if body.len() as u64 > core.body_bytes_max() {
                let (parts, _pin) = core.write_parts(id, body).await?;
                end = self
                    .write(&mut [Record::new(id, Kind::AppendParts, 0, &parts.encode())])
                    .await?;
            } else {
                bytes += record.framed_bytes();
                unit.push(record);
            }
        }
        // With no records at all, this gives the end of what was written before.
        if unit.is_empty() && end > Lsn::ZERO { Ok(end) } else { self.write(&mut unit).await }
    }

    /// Makes `changes` to the shard as one unit, and returns the position to wait for. Each is a
    /// kind, the number that the shard's own method takes, and a body.
    pub(crate) async fn change<const N: usize>(
        &self,
        changes: [(Kind, u64, &[u8]); N],
    ) -> Written<Lsn> {
        let record = |(kind, number, body)| Record::new(self.0.id(), kind, number, body);
        self.write(&mut changes.map(record)).await
    }

    /// Replaces the value in memory. It is written with the next change to any shard, or when the
    /// log is closed, so it never causes a flush.
    pub(crate) fn defer_value(&self, value: &[u8]) -> Written<()> {
        let core = self.0.core();
        core.check_value(value)?;
        if core.wal.flushed().is_closed() {
            return Err(core.wal.writer().refusal());
        }
        let mut state = self.0.slot.lock();
        state.index.value = Some(value.into());
        core.deferred.update(|ids| ids.insert(self.0.id()));
        Ok(())
    }

    async fn write(&self, records: &mut [Record<'_>]) -> Written<Lsn> {
        self.0.core().write(slice::from_ref(&self.0.slot), records).await.map(Lsn::new)
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        self.0.slot.lock().is_exclusive = false;
    }
}

impl Shard {
    pub(crate) fn shards(&self) -> &Shards {
        &self.shards
    }

    /// Reads the records above `after` and up to `through` that the shard has, within `max_bytes`.
    pub(crate) async fn read_overlap(
        &self,
        after: u64,
        through: u64,
        max_bytes: u64,
    ) -> Result<Records> {
        self.core().read(&self.slot, Query::Overlap { after, through, max_bytes }).await
    }
}

/// Turns a log of other records into one of shards. It writes one shard after those records, and
/// then trims them. Until that trim a crash leaves them whole, and the copy can be discarded.
pub(crate) struct Migration {
    shard: Exclusive,
    start: u64,
}

impl Migration {
    /// Begins the shard `id`, whose first record will have `first_index`. This blocks.
    pub(crate) fn begin(wal: Wal, id: u64, first_index: u64, value: &[u8]) -> Result<Self> {
        let start = wal.end().get();
        let shards = Shards::new(Core::new(wal, Vec::new())?);
        let shard = Exclusive(shards.shard(id));
        let changes = shard.change([(Kind::Restart, first_index, &[]), (Kind::Value, 0, value)]);
        shards.core().block_on(changes).map_err(stopped)?;
        Ok(Self { shard, start })
    }

    /// Appends the next record. This blocks.
    pub(crate) fn append(&self, body: &[u8]) -> Result<()> {
        let append = self.shard.append_all([body].into_iter());
        self.shard.0.core().block_on(append).map(drop).map_err(stopped)
    }

    /// Trims the old records, and returns the shards. This blocks.
    pub(crate) fn finish(self) -> Result<Shards> {
        let shards = self.shard.0.shards.clone();
        shards.core().trim_log(self.start)?;
        shards.start_compactor()?;
        Ok(shards)
    }
}
