//! Makes the next segment ahead of need.
//!
//! A sync is cheapest when it overwrites blocks that exist, as the file system then has nothing of
//! its own to commit. So the next segment is filled with zeros, a piece at a time, to keep the
//! disk free for commits. The filling is only an optimisation: the flusher takes the file when it
//! needs it, however far the filling has got, and creates it if the preparer has not.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::room::Room;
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
    /// flusher locks `spare`, so that the preparer lets go after its current step.
    ///
    /// ORDERING: accesses are relaxed. Where a stale value would matter, it is read under that
    /// lock.
    next: AtomicU64,
    spare: Mutex<Spare>,
    room: Room,
}

#[derive(Debug)]
enum Spare {
    Absent,
    Present {
        base: u64,
        file: Handle,
        zeroed: u64,
    },
    /// The disk had no room for the segment. The flusher looks again when it needs the segment.
    Skipped {
        base: u64,
    },
    Stopped,
}

impl Preparer {
    pub(super) fn new(segments: Segments) -> Self {
        let spare = Mutex::new(Spare::Absent);
        Self { segments, next: AtomicU64::new(0), spare, room: Room::default() }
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
            _ if self.room.require(segments, base, next).is_ok() => {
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
        self.room.require(&self.segments, written, end)
    }

    /// Returns `true` if the disk has room for the next segment.
    pub(super) fn find_room(&self, written: u64) -> bool {
        self.require_room(written, self.next.load(Relaxed) + 1).is_ok()
    }

    pub(super) fn lacks_room(&self) -> bool {
        self.room.is_short()
    }

    /// Returns how far the log must be written for [`step`](Self::step) to have work.
    pub(super) fn due(&self) -> u64 {
        let spare = lock(&self.spare);
        let next = self.next.load(Relaxed);
        match *spare {
            Spare::Present { base, zeroed, .. }
                if base == next && zeroed == self.segments.bytes =>
            {
                self.due_for(next + self.segments.bytes)
            }
            Spare::Skipped { base } if base == next => self.due_for(next + self.segments.bytes),
            Spare::Stopped => u64::MAX,
            _ => self.due_for(next),
        }
    }

    /// Does one piece of work, if any is due when the log is `written` so far.
    pub(super) fn step(&self, written: u64) -> Result<bool> {
        let is_due = |next| written >= self.due_for(next);
        if !is_due(self.next.load(Relaxed)) {
            return Ok(false);
        }
        let mut spare = lock(&self.spare);
        let next = self.next.load(Relaxed);
        match &mut *spare {
            _ if !is_due(next) => return Ok(false),
            Spare::Absent if self.require_room(written, next + 1).is_err() => {
                *spare = Spare::Skipped { base: next };
            }
            Spare::Absent => {
                *spare =
                    Spare::Present { base: next, file: self.segments.create(next)?, zeroed: 0 };
            }
            Spare::Present { file, zeroed, .. } if *zeroed < self.segments.bytes => {
                let end = self.segments.bytes.min(*zeroed + STEP_BYTES);
                // A file whose sync has failed is not handed on.
                if let Err(error) = write_zeros(file, *zeroed, end) {
                    *spare = Spare::Absent;
                    return Err(error);
                }
                *zeroed = end;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Returns the segment at `base`, for the flusher. It exists durably, and reads as zeros.
    pub(super) fn take(&self, base: u64) -> Result<Handle> {
        self.next.store(base + self.segments.bytes, Relaxed);
        let (file, zeroed) = match std::mem::replace(&mut *lock(&self.spare), Spare::Absent) {
            Spare::Present { file, zeroed, .. } => (file, zeroed),
            _ => (self.segments.create(base)?, 0),
        };
        self.room.begin_segment(base + zeroed, base + self.segments.bytes);
        Ok(file)
    }

    /// Waits for the current step, and lets no other begin.
    pub(super) fn stop(&self) {
        *lock(&self.spare) = Spare::Stopped;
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
