//! How changes get into the log.
//!
//! A writer first waits for room in the log's buffers. Then, with no further wait, it locks its
//! shards, checks and numbers its records, appends them, and applies them. So each shard's changes
//! lie in the log in the order in which they took effect, and a dropped write has changed nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Core;
use super::slot::{Slot, State};
use crate::sync::{Mutex, MutexGuard, lock};
use crate::wal::error::AppendError;
use crate::wal::format::record::framed_bytes;
use crate::wal::format::shard::{Kind, PREFIX_BYTES, Parts, Record};
use crate::wal::index::{Bounds, Location};
use crate::wal::mark::Lent;
use crate::wal::write::space::Claim;
use crate::wal::write::{Author, Pin};

/// The largest value that a shard keeps. Values stay in memory.
const VALUE_BYTES_MAX: u64 = 64 << 10;

pub(super) type Written<T> = Result<T, AppendError>;

/// The shards whose value is newer in memory than in the log. The next write takes them along.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    ids: Mutex<BTreeSet<u64>>,
    /// Whether there are any, so that a write need not take the lock.
    ///
    /// ORDERING: relaxed. It changes under the lock, and a writer that misses a change leaves the
    /// value to the next.
    is_any: AtomicBool,
}

impl Deferred {
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut BTreeSet<u64>) -> T) -> T {
        let mut ids = lock(&self.ids);
        let result = change(&mut ids);
        self.is_any.store(!ids.is_empty(), Relaxed);
        result
    }
}

/// A shard that a write has locked.
struct Locked<'a> {
    id: u64,
    state: MutexGuard<'a, State>,
    /// What the shard will hold after the records that have been checked so far.
    bounds: Bounds,
}

impl<'a> Locked<'a> {
    fn new(slot: &'a Arc<Slot>) -> Self {
        let state = slot.lock();
        Self { id: slot.id, bounds: state.index.bounds(), state }
    }
}

/// Returns the size, as the log counts it, of a record with this `body`.
pub(super) fn payload_bytes(body: &[u8]) -> u64 {
    (PREFIX_BYTES + body.len()) as u64
}

impl Core {
    /// Returns the largest body that one record of the log can have.
    pub(super) fn body_bytes_max(&self) -> u64 {
        self.wal.max_record_bytes() - PREFIX_BYTES as u64
    }

    /// Appends `records` as one unit, and returns the position to wait for. `slots` are those of
    /// their shards, in the order of their ids. Each append among them gets its index as its number.
    pub(super) async fn write(
        &self,
        slots: &[Arc<Slot>],
        records: &mut [Record<'_>],
    ) -> Written<u64> {
        if self.deferred.is_any.load(Relaxed) {
            // The box keeps this out of every write's future.
            Box::pin(self.write_deferred()).await?;
        }
        let claim = self.admit(records).await?;
        match slots {
            [slot] => self.write_locked(claim, [Locked::new(slot)], records),
            _ => self.write_locked(claim, Vec::from_iter(slots.iter().map(Locked::new)), records),
        }
    }

    // Parameters are dropped in reverse, so a refused claim runs wakers with the shards unlocked.
    fn write_locked<'a>(
        &self,
        mut claim: Claim<'_>,
        mut locked: impl AsMut<[Locked<'a>]>,
        records: &mut [Record<'_>],
    ) -> Written<u64> {
        let (shards, log) = (locked.as_mut(), self.wal.flushed());
        let find = |shards: &[Locked<'_>], id| shards.partition_point(|it| it.id < id);
        for record in &mut *records {
            shards[find(shards, record.shard)].bounds.admit(record)?;
        }
        let (mut lsn, end) = self.fill(&mut claim, Author::User, records)?;

        let (mut garbage, mut revoked) = (0, Vec::new());
        for record in &*records {
            let applied = shards[find(shards, record.shard)].state.apply(record, lsn, end, log);
            garbage += applied.0;
            revoked.extend(applied.1);
            lsn += record.framed_bytes();
        }
        let updates = Vec::from_iter(shards.iter().filter_map(|it| it.state.update()));
        drop(locked);

        revoked.iter().for_each(Lent::wake_all);
        updates.into_iter().for_each(|update| update.run_at(log, end));
        self.garbage.add(garbage);
        Ok(end)
    }

    /// Appends a `record` that changes no shard, and returns its start and end.
    pub(super) async fn write_plain(&self, record: Record<'_>) -> Written<(u64, u64)> {
        self.fill(&mut self.admit(&[record]).await?, Author::Log, &[record])
    }

    /// Appends a `record` that repeats what the shard holds, if `is_current` still finds it so.
    /// `note` is given its position, under the same lock. Returns its end.
    pub(super) async fn rewrite(
        &self,
        slot: &Slot,
        record: Record<'_>,
        is_current: impl FnOnce(&State) -> bool,
        note: impl FnOnce(&mut State, u64),
    ) -> Written<Option<u64>> {
        let mut claim = self.admit(&[record]).await?;
        let mut state = slot.lock();
        if !is_current(&state) {
            return Ok(None);
        }
        let (lsn, end) = self.fill(&mut claim, Author::Log, &[record])?;
        note(&mut state, lsn);
        Ok(Some(end))
    }

    /// Appends the shard's value again, for as long as `is_due` says that it should be.
    pub(super) async fn rewrite_value(
        &self,
        slot: &Slot,
        is_due: impl Fn(&State) -> bool,
    ) -> Written<()> {
        loop {
            let value = {
                let state = slot.lock();
                if state.index.value.is_none() {
                    self.deferred.update(|ids| ids.remove(&slot.id));
                }
                state.index.value.clone().filter(|_| is_due(&state))
            };
            let Some(value) = value else { return Ok(()) };
            let record = Record::new(slot.id, Kind::Value, 0, &value);
            let is_current = |state: &State| {
                state.index.value.as_ref().is_some_and(|it| Arc::ptr_eq(it, &value))
                    && is_due(state)
            };
            let note = |state: &mut State, lsn| {
                state.index.value_at = Some(Location::of(&record, lsn));
                self.deferred.update(|ids| ids.remove(&slot.id));
            };
            if self.rewrite(slot, record, is_current, note).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// Appends the values that are deferred now.
    pub(super) async fn write_deferred(&self) -> Written<()> {
        for id in self.deferred.update(|ids| Vec::from_iter(ids.iter().copied())) {
            let slot = self.table.get(id);
            let old = slot.lock().index.value_at;
            self.rewrite_value(&slot, |_| self.deferred.update(|ids| ids.contains(&id))).await?;
            self.garbage.add(old.map_or(0, Location::framed_bytes));
        }
        Ok(())
    }

    /// Appends `body` in parts. The pin keeps them in the log until a shard points to them.
    pub(super) async fn write_parts(&self, shard: u64, body: &[u8]) -> Written<(Parts, Pin)> {
        let chunks = body.chunks(self.body_bytes_max() as usize);
        let framed_bytes = chunks.clone().map(|it| framed_bytes(payload_bytes(it))).sum();
        if framed_bytes > Parts::FRAMED_BYTES_MAX {
            let limit = Parts::FRAMED_BYTES_MAX;
            return Err(AppendError::TooLarge { bytes: framed_bytes, limit });
        }
        let pin = self.wal.writer().pin_end();
        let (mut parts, mut end) = (Parts { first: 0, framed_bytes }, 0);
        for chunk in chunks {
            let start;
            (start, end) =
                self.write_plain(Record::new(shard, Kind::Part, parts.first, chunk)).await?;
            if parts.first == 0 {
                parts.first = start;
            }
        }
        // A reader steps over the records between the parts, so their writers must have finished.
        self.wal.appended().wait(end).await.map_err(|_| self.wal.writer().refusal())?;
        Ok((parts, pin))
    }

    /// Refuses a value that is too large.
    pub(super) fn check_value(&self, value: &[u8]) -> Written<()> {
        let (bytes, limit) = (value.len() as u64, VALUE_BYTES_MAX.min(self.body_bytes_max()));
        if bytes > limit { Err(AppendError::ValueTooLarge { bytes, limit }) } else { Ok(()) }
    }

    /// Checks the size of a unit, and waits until the log's buffers have room for it.
    async fn admit(&self, records: &[Record<'_>]) -> Written<Claim<'_>> {
        for value in records.iter().filter(|record| record.kind == Kind::Value) {
            self.check_value(value.body)?;
        }
        let total: u64 = records.iter().map(Record::framed_bytes).sum();
        if let Some(last) = records.last() {
            // As in a plain log, the framing between records counts, and that around them does not.
            let bytes = total - last.framed_bytes() + last.body.len() as u64;
            let limit = self.body_bytes_max();
            if bytes > limit {
                return Err(AppendError::TooLarge { bytes, limit });
            }
        }
        self.wal.writer().admit(total).await
    }

    /// Appends `records` in the room of `claim`, and returns their start and end.
    fn fill(
        &self,
        claim: &mut Claim<'_>,
        author: Author,
        records: &[Record<'_>],
    ) -> Written<(u64, u64)> {
        let pieces = records.iter().map(|record| (record.prefix(), record.body));
        let range = self.wal.writer().fill_prefixed(claim, author, pieces)?;
        Ok((range.start.get(), range.end.get()))
    }
}
