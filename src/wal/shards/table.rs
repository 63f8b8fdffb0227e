//! Finds a shard's slot by its id. A blank shard has one only while it is in use.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::slot::Slot;
use crate::sync::{Mutex, lock};
use crate::wal::index::Index;

/// How many slots a walk takes each time that it holds the table's lock.
const STRIDE: usize = 256;

#[derive(Debug)]
pub(super) struct Table(Mutex<BTreeMap<u64, Arc<Slot>>>);

impl Table {
    pub(super) fn new(shards: Vec<(u64, Index)>) -> Self {
        Self(Mutex::new(shards.into_iter().map(|(id, index)| (id, Slot::new(id, index))).collect()))
    }

    /// Returns the slot of `id`, and makes one if need be. Give it back with [`Table::release`].
    pub(super) fn get(&self, id: u64) -> Arc<Slot> {
        Arc::clone(lock(&self.0).entry(id).or_insert_with(|| Slot::new(id, Index::default())))
    }

    /// Forgets `slot` if it is blank and only the caller uses it. If two callers race and both keep
    /// it, the next walk forgets it.
    pub(super) fn release(&self, slot: &Arc<Slot>) {
        let is_unused = || {
            Arc::strong_count(slot) == 2 && {
                let state = slot.lock();
                state.index.is_blank() && !state.is_watched()
            }
        };
        if is_unused() {
            // Under this lock nobody else can get the slot, so the second look is final.
            let mut slots = lock(&self.0);
            if is_unused() && slots.get(&slot.id).is_some_and(|it| Arc::ptr_eq(it, slot)) {
                slots.remove(&slot.id);
            }
        }
    }

    /// Calls `visit`, with no lock held, on every slot that was there when this was called and is
    /// still there, in the order of their ids.
    pub(super) fn for_each(&self, mut visit: impl FnMut(&Arc<Slot>)) {
        let (mut from, mut slots) = (Unbounded, Vec::new());
        loop {
            let table = lock(&self.0);
            slots.extend(table.range((from, Unbounded)).take(STRIDE).map(|(_, it)| Arc::clone(it)));
            drop(table);
            let Some(last) = slots.last() else { return };
            from = Excluded(last.id);
            for slot in slots.drain(..) {
                visit(&slot);
                self.release(&slot);
            }
        }
    }
}
