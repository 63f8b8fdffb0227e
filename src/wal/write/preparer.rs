//! Makes the next segment ahead of need.
//!
//! A sync is cheapest when it overwrites blocks that exist, as the file system then has nothing of
//! its own to commit. So the next segment is the file of a trimmed one, or else a new file that is
//! filled with zeros, a piece at a time, to keep the disk free for commits. This is only an
//! optimisation: the flusher takes a new file when it needs it, however far the filling has got,
//! and creates one if the preparer has none.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::room::{self, Room};
use super::spares::{Progress, Reuse, Spares};
use crate::sync::{Mutex, lock};
use crate::wal::dir::Handle;
use crate::wal::error::Result;
use crate::wal::segments::Segments;
use crate::wal::storage::{Access, Blocks};

/// Zeros written by one call. Much larger writes get larger pages in Linux's cache, and then a
/// small commit costs more.
const WRITE_BYTES: u64 = 64 << 10;

/// Zeros written by one step, between two syncs.
const STEP_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub(super) struct Preparer {
    segments: Segments,
    /// The base of the first segment that the flusher has not asked for. It moves before the
    /// flusher locks `ahead`, so that the preparer lets go after its current step.
    ///
    /// ORDERING: accesses are relaxed. Where a stale value would matter, it is read under that
    /// lock.
    next: AtomicU64,
    ahead: Mutex<Ahead>,
    spares: Spares,
    room: Room,
}

/// The state of the next segment.
#[derive(Debug)]
enum Ahead {
    Absent,
    Reusing(Reuse),
    /// The segment exists, and its first `allocated` bytes have blocks.
    Present {
        base: u64,
        file: Handle,
        allocated: u64,
    },
    /// The disk had no room for the segment. The flusher looks again when it needs the segment.
    Skipped {
        base: u64,
    },
    Stopped,
}

impl Preparer {
    pub(super) fn new(segments: Segments, max_spares: usize) -> Self {
        let spares = Spares::new(segments.clone(), max_spares);
        let ahead = Mutex::new(Ahead::Absent);
        Self { segments, next: AtomicU64::new(0), ahead, spares, room: Room::default() }
    }

    /// Opens or creates the segment that holds `end`, the end of a recovered log. Returns `None` if
    /// that segment would be empty and the disk has no room for it.
    pub(super) fn open_last(&self, end: u64) -> Result<Option<Handle>> {
        let Self { segments, .. } = self;
        let (base, next) = (segments.base(end), segments.next_base(end));
        let (file, allocated) = match segments.open(end, Access::Write)? {
            Some(mut file) if file.size()? >= segments.bytes => {
                // A writer may have died before it synced the size of a segment with no records.
                if end == base {
                    file.sync()?;
                }
                segments.mark_created(base)?;
                (file, end)
            }
            // What is left is a file that a crash kept from being created whole.
            _ if self.require_room(base, next).is_ok() => {
                let mut file = segments.create(base)?;
                write_zeros(&mut file, 0, segments.bytes)?;
                (file, next)
            }
            _ if end == base => {
                self.next.store(base, Relaxed);
                return Ok(None);
            }
            _ => (segments.create(base)?, end),
        };
        self.next.store(next, Relaxed);
        self.room.begin_segment(allocated, next);
        Ok(Some(file))
    }

    /// Fails unless the disk has room for the segments that hold the stream up to `end`.
    pub(super) fn require_room(&self, written: u64, end: u64) -> Result<()> {
        self.room.require(&self.segments, &self.spares, written, end)
    }

    /// Returns `true` if the disk has room for the next segment.
    pub(super) fn find_room(&self, written: u64) -> bool {
        self.require_room(written, self.next.load(Relaxed) + 1).is_ok()
    }

    pub(super) fn lacks_room(&self) -> bool {
        self.room.is_short()
    }

    /// Durably takes the segments before the one that holds `lsn` out of the log.
    pub(super) fn retire_before(&self, lsn: u64) -> Result<()> {
        if room::is_low(&self.segments) {
            self.spares.clear()?;
            return self.segments.remove_before(lsn);
        }
        self.spares.retire_before(lsn)
    }

    /// Returns how far the log must be written for [`step`](Self::step) to have work.
    pub(super) fn due(&self) -> u64 {
        let ahead = lock(&self.ahead);
        let next = self.next.load(Relaxed);
        match *ahead {
            Ahead::Present { base, allocated, .. }
                if base == next && allocated == self.segments.bytes =>
            {
                self.due_for(next + self.segments.bytes)
            }
            Ahead::Skipped { base } if base == next => self.due_for(next + self.segments.bytes),
            Ahead::Stopped => u64::MAX,
            _ => self.due_for(next),
        }
    }

    /// Does one piece of work, if any is due when the log is `written` so far.
    pub(super) fn step(&self, written: u64) -> Result<bool> {
        let is_due = |next| written >= self.due_for(next);
        if !is_due(self.next.load(Relaxed)) {
            return Ok(false);
        }
        let mut ahead = lock(&self.ahead);
        let next = self.next.load(Relaxed);
        if !is_due(next) {
            return Ok(false);
        }
        // After an error the segment is absent, so a file whose sync has failed is not handed on.
        let bytes = self.segments.bytes;
        *ahead = match std::mem::replace(&mut *ahead, Ahead::Absent) {
            Ahead::Absent if self.require_room(written, next + 1).is_err() => {
                Ahead::Skipped { base: next }
            }
            Ahead::Absent => match self.spares.take(next)? {
                Some(reuse) => Ahead::Reusing(reuse),
                None => {
                    Ahead::Present { base: next, file: self.segments.create(next)?, allocated: 0 }
                }
            },
            Ahead::Reusing(reuse) => match self.spares.step(reuse, next)? {
                Progress::Unfinished(reuse) => Ahead::Reusing(reuse),
                Progress::Ready(file) => Ahead::Present { base: next, file, allocated: bytes },
                Progress::Abandoned => Ahead::Absent,
            },
            Ahead::Present { base, mut file, allocated } if allocated < bytes => {
                let end = bytes.min(allocated + STEP_BYTES);
                write_zeros(&mut file, allocated, end)?;
                Ahead::Present { base, file, allocated: end }
            }
            settled => {
                *ahead = settled;
                return Ok(false);
            }
        };
        Ok(true)
    }

    /// Returns the segment at `base`, for the flusher. It exists durably, and is unwritten.
    pub(super) fn take(&self, base: u64) -> Result<Handle> {
        self.next.store(base + self.segments.bytes, Relaxed);
        let (file, allocated) = match std::mem::replace(&mut *lock(&self.ahead), Ahead::Absent) {
            Ahead::Present { file, allocated, .. } => (file, allocated),
            unready => {
                if let Ahead::Reusing(reuse) = unready {
                    self.spares.put_back(reuse);
                }
                (self.segments.create(base)?, 0)
            }
        };
        self.room.begin_segment(base + allocated, base + self.segments.bytes);
        Ok(file)
    }

    /// Waits for the current step, and lets no other begin.
    pub(super) fn stop(&self) {
        *lock(&self.ahead) = Ahead::Stopped;
    }

    /// Returns when to begin a segment. Work on it begins a quarter of the way into the one before,
    /// so that a small log stays one file.
    fn due_for(&self, base: u64) -> u64 {
        base.saturating_sub(self.segments.bytes / 4 * 3)
    }
}

fn write_zeros(file: &mut Handle, start: u64, end: u64) -> Result<()> {
    let zeros = Blocks::new(WRITE_BYTES.min(end - start) as usize);
    (start..end).step_by(zeros.len()).try_for_each(|offset| file.write_at(offset, &zeros))?;
    file.sync()
}
