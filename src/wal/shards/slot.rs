//! One shard in memory: its index, and the watermark of those who watch it.
//!
//! A watermark with waiters takes a few KiB, so a shard has one only while a user holds it. Each
//! change to such a shard asks the log for a callback, which advances it.

use std::sync::Arc;

use crate::sync::{Mutex, MutexGuard, lock};
use crate::wal::error::Error;
use crate::wal::format::shard::{Kind, Record};
use crate::wal::index::{Index, Location};
use crate::wal::mark::{Lent, WeakLent};
use crate::{Lsn, Watermark};

/// A committer often moves between cores, and then fetches each cache line that it touches anew. So
/// the lock and all that an append changes come first, and fill one line.
#[derive(Debug)]
#[repr(C, align(64))]
pub(super) struct Slot {
    state: Mutex<State>,
    pub(super) id: u64,
}

#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct State {
    /// The end of the shard's latest change in the log.
    end: u64,
    watermark: WeakLent,
    pub(super) index: Index,
    /// The end of the latest change that the locations do not show to be flushed: one that removed
    /// records, or added one in parts.
    barrier: u64,
    /// An index that was flushed when that change was made. It is never above the last index.
    floor: u64,
    /// Whether a store for openraft is open on this shard.
    #[cfg(feature = "openraft-0_10")]
    pub(super) is_exclusive: bool,
}

/// What is to be done to a shard's watermark when the log is flushed far enough.
#[derive(Debug)]
pub(super) struct Update {
    watermark: Lent,
    /// The index to advance it to.
    index: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("the shard was truncated, restarted or removed; get its new watermark")]
struct Replaced;

impl Slot {
    pub(super) fn new(id: u64, index: Index) -> Arc<Self> {
        Arc::new(Self { id, state: Mutex::new(State { index, ..State::default() }) })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Returns the shard's watermark, and makes it if nobody holds one. `log` is the log's own.
    pub(super) fn watermark(&self, log: &Watermark) -> Watermark {
        let mut state = self.lock();
        let (held, end) = (state.watermark.upgrade(), state.end);
        let is_behind = held.is_none() && log.get().get() < end;
        let watermark = held.unwrap_or_else(Lent::new);
        state.watermark = watermark.downgrade();
        let update = is_behind.then(|| state.update());
        drop(state);
        if let Some(update) = update.flatten() {
            update.run_at(log, end);
        }
        self.publish(log);
        watermark.into_watermark()
    }

    /// Brings the shard's watermark, if there is one, up to date with that of the `log`.
    pub(super) fn publish(&self, log: &Watermark) {
        let mut state = self.lock();
        let Some(watermark) = state.watermark.upgrade() else { return };
        // The cause is read first, so that the position is final if there is one.
        let cause = log.close_cause().map(Error::of_cause);
        let index = state.flushed_index(log.get().get());
        if cause.is_some() {
            state.watermark = WeakLent::default();
        }
        drop(state);
        watermark.advance(index);
        if let Some(cause) = cause {
            watermark.close(cause);
        }
    }
}

impl State {
    /// Applies the `record` at `lsn`, of a unit that ends at `end`. Returns how many bytes that made
    /// garbage, and the watermark if the record has revoked it. Its waiters are yet to be woken.
    pub(super) fn apply(
        &mut self,
        record: &Record<'_>,
        lsn: u64,
        end: u64,
        log: &Watermark,
    ) -> (u64, Option<Lent>) {
        self.end = end;
        if matches!(record.kind, Kind::Append | Kind::Value) {
            return (self.index.apply(record, lsn), None);
        }
        let (flushed, last) = (self.flushed_index(log.get().get()), self.index.bounds().last);
        let garbage = self.index.apply(record, lsn);
        let kept = last.min(self.index.bounds().last);
        (self.barrier, self.floor) = (end, flushed.min(kept));

        let ends_history = kept < last || matches!(record.kind, Kind::Restart | Kind::Remove);
        let watermark = ends_history.then(|| std::mem::take(&mut self.watermark).upgrade());
        // A later truncation may reuse any index, and will not find this watermark, so it keeps none.
        (garbage, watermark.flatten().inspect(|watermark| watermark.revoke(Replaced)))
    }

    /// Returns the update that shows all changes so far, if someone holds the shard's watermark.
    pub(super) fn update(&self) -> Option<Update> {
        let watermark = self.watermark.upgrade()?;
        Some(Update { watermark, index: self.index.bounds().last })
    }

    /// Returns whether someone holds the shard's watermark.
    pub(super) fn is_watched(&self) -> bool {
        self.watermark.is_held()
    }

    /// Returns how far the log must be flushed for `index` to be, if the shard has got that far.
    pub(super) fn position_covering(&self, index: u64) -> Option<Lsn> {
        let position = match self.index.location(index) {
            _ if index <= self.floor => 0,
            // The log is only ever flushed to the end of a unit.
            Some(location) if !location.is_in_parts() => location.start + 1,
            _ if index <= self.index.bounds().last => self.barrier,
            _ => return None,
        };
        Some(position.into())
    }

    /// Returns an index up to which the shard is on disk, if the log is up to `flushed`.
    pub(super) fn flushed_index(&self, flushed: u64) -> u64 {
        let is_settled = self.barrier <= flushed;
        // A record gets a new location only once that is flushed, so a flushed record never follows
        // one that is not.
        let is_flushed = |it: Location| it.start < flushed && (is_settled || !it.is_in_parts());
        match self.index.count_while(is_flushed) {
            0 if !is_settled => self.floor,
            count => self.floor.max(self.index.bounds().trimmed + count),
        }
    }
}

impl Update {
    /// Asks for the `log` to be flushed up to `end`, and makes the update when it is.
    pub(super) fn run_at(self, log: &Watermark, end: u64) {
        log.wait_callback(end, move |flushed| {
            // If the log has stopped, the shard closes the watermark at its final position.
            if flushed.is_ok() {
                self.watermark.advance(self.index);
            }
        });
    }
}
