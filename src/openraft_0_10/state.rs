//! What the records add up to. Opening and writing both go through [`State::apply`].

use std::collections::VecDeque;
use std::ops::Range;

use super::record::{Change, Record};
use crate::wal::format::record::framed_bytes;

/// Where a record is in the `Wal`. It is packed, since there is one for each entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed(4))]
pub(super) struct Location {
    pub(super) start: u64,
    /// The record's length, without the `Wal`'s framing. That is at most 2^30. An entry in
    /// parts has the greatest value here, and starts at its first part.
    pub(super) len: u32,
}

impl Location {
    pub(super) fn new(start: u64, record: &[u8]) -> Self {
        Self { start, len: record.len() as u32 }
    }

    fn in_parts(start: u64) -> Self {
        Self { start, len: u32::MAX }
    }

    pub(super) fn is_in_parts(self) -> bool {
        self.len == u32::MAX
    }

    /// Returns how much of the `Wal`'s stream the record takes. An entry in parts counts as 4 GiB.
    pub(super) fn framed_bytes(self) -> u64 {
        framed_bytes(self.len.into())
    }
}

/// The latest purge.
#[derive(Debug)]
pub(super) struct Purged {
    pub(super) through: u64,
    pub(super) keep_from: u64,
    pub(super) log_id: Vec<u8>,
}

/// The values in it are still encoded.
#[derive(Debug, Default)]
pub(super) struct State {
    /// The index of the first of `entries`. It means nothing while there are none.
    first: u64,
    entries: VecDeque<Location>,
    /// The position of the latest part at offset 0, until its last part comes.
    first_part: Option<u64>,
    pub(super) vote: Option<Vec<u8>>,
    pub(super) committed: Option<Vec<u8>>,
    pub(super) purged: Option<Purged>,
}

/// An entry whose index is not the one after the last.
#[derive(Debug, thiserror::Error)]
pub(super) enum IndexError {
    #[error("entry {index} cannot follow entry {last}")]
    OutOfOrder { index: u64, last: u64 },
    #[error("an entry's index must be below 2^64 - 1")]
    TooLarge,
}

/// Checks that an entry may have `index`, if the one before it has `last`.
pub(super) fn check_index(last: Option<u64>, index: u64) -> Result<(), IndexError> {
    match last {
        _ if index == u64::MAX => Err(IndexError::TooLarge),
        Some(last) if index.checked_sub(1) != Some(last) => {
            Err(IndexError::OutOfOrder { index, last })
        }
        _ => Ok(()),
    }
}

impl State {
    /// Applies the record that is at `location`.
    ///
    /// A replay may start in the middle of the history. Its entries are then always the last of
    /// those that the writer had at that record, so the first of them may have any index.
    pub(super) fn apply(
        &mut self,
        record: Record<'_>,
        location: Location,
    ) -> Result<(), IndexError> {
        match record.change {
            Change::Entry { index } => self.push(index, location)?,
            Change::Part { offset: 0 } => self.first_part = Some(location.start),
            Change::Part { .. } => {}
            Change::LastPart { index } => {
                // If a trim took the first part, a later record removes the entry.
                let start = self.first_part.take().unwrap_or(location.start);
                self.push(index, Location::in_parts(start))?;
            }
            Change::Vote => record.value.clone_into(self.vote.get_or_insert_default()),
            Change::Committed => record.value.clone_into(self.committed.get_or_insert_default()),
            Change::Truncate { from } => {
                self.entries.truncate(self.count_below(from));
                self.release_memory();
            }
            Change::Purge { through, keep_from } => {
                let count = self.count_below(through.saturating_add(1));
                self.entries.drain(..count);
                self.first += count as u64;
                self.release_memory();
                self.purged = Some(Purged { through, keep_from, log_id: record.value.to_vec() });
            }
        }
        Ok(())
    }

    fn push(&mut self, index: u64, location: Location) -> Result<(), IndexError> {
        check_index(self.last_entry(), index)?;
        if self.entries.is_empty() {
            self.first = index;
        }
        self.entries.push_back(location);
        Ok(())
    }

    /// Returns the index of the last entry that is stored.
    pub(super) fn last_entry(&self) -> Option<u64> {
        (!self.entries.is_empty()).then(|| self.first + (self.entries.len() as u64 - 1))
    }

    /// Returns the index of the last entry that is stored or purged.
    pub(super) fn last_index(&self) -> Option<u64> {
        self.last_entry().or(self.purged.as_ref().map(|purged| purged.through))
    }

    /// Returns the locations of the stored entries in `range`, in order.
    pub(super) fn locations(&self, range: Range<u64>) -> impl Iterator<Item = Location> {
        let (start, end) = (self.count_below(range.start), self.count_below(range.end));
        self.entries.range(start..end.max(start)).copied()
    }

    /// Returns how many of the stored entries have an index below `index`.
    fn count_below(&self, index: u64) -> usize {
        index.saturating_sub(self.first).min(self.entries.len() as u64) as usize
    }

    /// Keeps the room for entries within twice their number, or 4,096.
    fn release_memory(&mut self) {
        self.entries.shrink_to((2 * self.entries.len()).max(4096));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_takes_at_most_24_bytes_and_a_removal_gives_them_back() {
        let mut state = State::default();
        let mut apply = |change| {
            state.apply(Record { change, value: &[] }, Location::new(0, &[])).unwrap();
            let bytes = state.entries.capacity() * size_of::<Location>();
            assert!(bytes <= (24 * state.entries.len()).max(48 << 10), "after {change:?}");
        };
        (0..100_000).for_each(|index| apply(Change::Entry { index }));
        apply(Change::Truncate { from: 40_000 });
        apply(Change::Purge { through: 30_000, keep_from: 0 });
        apply(Change::Purge { through: 50_000, keep_from: 0 });
    }
}
