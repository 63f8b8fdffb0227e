//! What the records of one shard add up to. Opening and writing both go through [`Index::apply`].
//!
//! A record of the log is *live* while an index points to it, and *garbage* from then on. The live
//! records of a shard are its own, its latest value, and the latest record that says where it starts.

mod replay;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub(super) use self::replay::{Replayed, replay};
use super::error::IndexError;
use super::format::record::ALIGN;
use super::format::shard::{Kind, Record};

/// An index keeps room for this many locations, however few it has.
const CAPACITY_MIN: usize = 8;

/// Where a record is in the log. It is packed, since there is one for each live record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed(4))]
pub(super) struct Location {
    /// The position of the record, or of its first part.
    pub(super) start: u64,
    /// Its framed size in units of [`ALIGN`], and the flag `IN_PARTS`.
    size: u32,
}

impl Location {
    const IN_PARTS: u32 = 1 << 31;

    /// Returns where the body is of the `record` that lies at `lsn`.
    pub(super) fn of(record: &Record<'_>, lsn: u64) -> Self {
        let size = |framed_bytes: u64| (framed_bytes / ALIGN) as u32;
        match record.parts() {
            Some(parts) => {
                Self { start: parts.first, size: size(parts.framed_bytes) | Self::IN_PARTS }
            }
            None => Self { start: lsn, size: size(record.framed_bytes()) },
        }
    }

    pub(super) fn is_in_parts(self) -> bool {
        self.size & Self::IN_PARTS != 0
    }

    /// Returns how much of the log's stream the record takes.
    pub(super) fn framed_bytes(self) -> u64 {
        u64::from(self.size & !Self::IN_PARTS) * ALIGN
    }
}

/// The indexes that a shard holds: those above `trimmed`, up to `last`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub(super) trimmed: u64,
    /// This is never below `trimmed`.
    pub(super) last: u64,
}

impl Bounds {
    pub(super) fn first(self) -> u64 {
        self.trimmed.saturating_add(1)
    }

    /// Checks a change that a user asks for, gives it the number that is to be stored, and moves
    /// these bounds as it will.
    pub(super) fn admit(&mut self, record: &mut Record<'_>) -> Result<(), IndexError> {
        let (before, asked) = (*self, record.number);
        let refuse = |index| before.refuse(record.shard, index);
        match record.kind {
            Kind::Append | Kind::AppendParts => {
                self.last = self.last.checked_add(1).ok_or_else(|| refuse(u64::MAX))?;
                record.number = self.last;
            }
            Kind::Truncate if asked < self.trimmed => return Err(refuse(asked)),
            Kind::Truncate => {
                self.last = self.last.min(asked);
                record.number = self.last;
            }
            // The first index would then be one more than the greatest.
            Kind::Trim if asked > self.last || asked == u64::MAX => return Err(refuse(asked)),
            Kind::Trim => {
                self.trimmed = self.trimmed.max(asked);
                record.number = self.trimmed;
            }
            Kind::Restart => {
                record.number = asked.checked_sub(1).ok_or_else(|| refuse(asked))?;
                *self = Self { trimmed: record.number, last: record.number };
            }
            Kind::Remove => *self = Self { trimmed: 0, last: 0 },
            _ => {}
        }
        Ok(())
    }

    pub(super) fn refuse(self, shard: u64, index: u64) -> IndexError {
        IndexError { shard, index, first: self.first(), last: self.last }
    }
}

/// The fields that an append uses come first, so that they share a cache line with the shard's lock.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Index {
    /// The index before that of the first of `records`.
    trimmed: u64,
    records: VecDeque<Location>,
    /// The latest record that states `trimmed`. There is none while that is 0.
    pub(super) trimmed_at: Option<Location>,
    pub(super) value: Option<Arc<[u8]>>,
    /// The latest record of a value. It has an older one than `value` while that is deferred.
    pub(super) value_at: Option<Location>,
}

impl Index {
    pub(super) fn bounds(&self) -> Bounds {
        Bounds { trimmed: self.trimmed, last: self.trimmed + self.records.len() as u64 }
    }

    /// Returns whether the shard is as if it had never been written.
    pub(super) fn is_blank(&self) -> bool {
        self.bounds().last == 0 && self.value.is_none()
    }

    /// Applies the `record` that lies at `lsn`, and returns how many bytes that made garbage. An
    /// append must have the next index.
    pub(super) fn apply(&mut self, record: &Record<'_>, lsn: u64) -> u64 {
        let (location, len) = (Location::of(record, lsn), self.records.len());
        let size = |location: Option<Location>| location.map_or(0, Location::framed_bytes);
        match record.kind {
            Kind::Append | Kind::AppendParts => {
                if len == self.records.capacity() {
                    self.records.reserve_exact((len / 2).max(CAPACITY_MIN / 2));
                }
                self.records.push_back(location);
                0
            }
            Kind::Truncate => {
                self.remove(self.count_through(record.number)..len) + location.framed_bytes()
            }
            Kind::Trim => {
                let garbage = self.remove(0..self.count_through(record.number));
                garbage + self.start_after(self.trimmed.max(record.number), location)
            }
            Kind::Restart => self.remove(0..len) + self.start_after(record.number, location),
            Kind::Remove => {
                let garbage = self.remove(0..len) + self.start_after(0, location);
                garbage + size(std::mem::take(self).value_at)
            }
            Kind::Value => {
                self.value = Some(record.body.into());
                size(self.value_at.replace(location))
            }
            Kind::Move | Kind::MoveParts | Kind::Part | Kind::Checkpoint => 0,
        }
    }

    pub(super) fn location(&self, index: u64) -> Option<Location> {
        self.records.get(self.offset(index)?).copied()
    }

    pub(super) fn location_mut(&mut self, index: u64) -> Option<&mut Location> {
        self.records.get_mut(self.offset(index)?)
    }

    /// Returns the indexes and locations of the records above the index `after`.
    pub(super) fn locations_after(&self, after: u64) -> impl Iterator<Item = (u64, Location)> {
        let skipped = self.count_through(after);
        let before = self.trimmed + skipped as u64;
        self.records.range(skipped..).zip(1..).map(move |(&location, nth)| (before + nth, location))
    }

    /// Returns how many records come before one that `holds` is false of. If it is true of some
    /// later one too, the count may take that in.
    pub(super) fn count_while(&self, holds: impl Fn(Location) -> bool) -> u64 {
        self.records.partition_point(|&location| holds(location)) as u64
    }

    /// Returns the locations of the live records.
    pub(super) fn live(&self) -> impl Iterator<Item = Location> {
        self.records.iter().copied().chain(self.trimmed_at).chain(self.value_at)
    }

    fn offset(&self, index: u64) -> Option<usize> {
        index.checked_sub(self.trimmed)?.checked_sub(1)?.try_into().ok()
    }

    /// Returns how many records have an index of `index` or less.
    fn count_through(&self, index: u64) -> usize {
        index.saturating_sub(self.trimmed).min(self.records.len() as u64) as usize
    }

    /// Removes a prefix or a suffix, and returns its size in the log.
    fn remove(&mut self, offsets: Range<usize>) -> u64 {
        let bytes = self.records.drain(offsets).map(Location::framed_bytes).sum();
        // The room stays within twice what is used, which is 24 bytes for each record.
        let len = self.records.len();
        if self.records.capacity() > (2 * len).max(CAPACITY_MIN) {
            self.records.shrink_to(len + len / 2);
        }
        bytes
    }

    /// Notes that the record at `location` states the start. Returns how many bytes are garbage.
    fn start_after(&mut self, trimmed: u64, location: Location) -> u64 {
        let old = self.trimmed_at.take().map_or(0, Location::framed_bytes);
        (self.trimmed, self.trimmed_at) = (trimmed, (trimmed > 0).then_some(location));
        if trimmed > 0 { old } else { old + location.framed_bytes() }
    }
}
