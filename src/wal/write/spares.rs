//! Keeps the files of trimmed segments, and makes them ready to be written again.
//!
//! A new file is written twice, with zeros and then with records. A reused one is read once, for
//! its trailer, and written once.

use crate::sync::{Mutex, lock};
use crate::wal::dir::Handle;
use crate::wal::error::Result;
use crate::wal::format::names::Positioned::{Segment, Spare};
use crate::wal::format::record::is_invalid_when_moved;
use crate::wal::format::{BLOCK_BYTES, trailer};
use crate::wal::segments::{MISSING, Segments};
use crate::wal::storage::{Access, Blocks};

/// A trim may keep this many files even if no earlier trim has shown that they will be used.
const KEPT_MIN: usize = 2;

/// The most that one step reads. It stays in the processor's cache until it is checksummed.
const STEP_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub(super) struct Spares {
    segments: Segments,
    max: usize,
    /// This lock is never held during I/O.
    kept: Mutex<Kept>,
    /// Held while the files are deleted, so that whoever needs their space waits until it is free.
    clearing: Mutex<()>,
}

#[derive(Debug, Default)]
struct Kept {
    /// The bases that the files had as segments. The last is the likeliest to be in the page cache.
    bases: Vec<u64>,
    /// How many segments were removed by the last trim that removed any.
    last_trimmed: usize,
}

impl Spares {
    pub(super) fn new(segments: Segments, max: usize) -> Self {
        Self { segments, max, kept: Mutex::default(), clearing: Mutex::default() }
    }

    /// Durably takes the segments before the one that holds `lsn` out of the log. It keeps as many
    /// files as the log is likely to need before the next trim, and deletes the rest.
    pub(super) fn retire_before(&self, lsn: u64) -> Result<()> {
        let (segments, dir) = (&self.segments, &self.segments.dir);
        let mut bases = segments.list()?;
        bases.retain(|&base| base < segments.base(lsn));
        if bases.is_empty() {
            return Ok(());
        }
        let wanted = {
            let mut kept = lock(&self.kept);
            let limit = std::mem::replace(&mut kept.last_trimmed, bases.len()).max(KEPT_MIN);
            limit.min(self.max).saturating_sub(kept.bases.len())
        };
        let reusable = bases.split_off(bases.len().saturating_sub(wanted));
        bases.iter().try_for_each(|&base| dir.remove(&Segment.name(base)))?;
        for &base in &reusable {
            // A full disk may have no room even for the new name.
            if dir.rename(&Segment.name(base), &Spare.name(base)).is_err() {
                dir.remove(&Segment.name(base))?;
            }
        }
        // The old names are gone for good before anything in the files changes.
        dir.sync()?;
        lock(&self.kept).bases.extend(reusable);
        Ok(())
    }

    /// Deletes the files that are kept, to free their space.
    pub(super) fn clear(&self) -> Result<()> {
        let _clearing = lock(&self.clearing);
        lock(&self.kept).bases.clear();
        // The directory also has the files that a trim has renamed but not yet added to `kept`.
        self.segments.dir.remove_spares()
    }

    /// Begins to make a file ready to be the segment at `base`, if one is kept.
    pub(super) fn take(&self, base: u64) -> Result<Option<Reuse>> {
        let Segments { dir, bytes, direct } = &self.segments;
        loop {
            let Some(old_base) = lock(&self.kept).bases.pop() else { return Ok(None) };
            let name = Spare.name(old_base);
            match dir.open(&name, Access::Reuse, *direct) {
                Ok(Some(file)) if is_invalid_when_moved(old_base, base) => {
                    let trailer_bytes = trailer::bytes_for(*bytes).next_multiple_of(BLOCK_BYTES);
                    let trailer = Blocks::new(trailer_bytes as usize);
                    let buf = Blocks::new(STEP_BYTES.min(*bytes) as usize);
                    return Ok(Some(Reuse { old_base, file, done: 0, buf, trailer }));
                }
                _ => dir.remove(&name)?,
            }
        }
    }

    /// Keeps a file that was not ready in time.
    pub(super) fn put_back(&self, reuse: Reuse) {
        lock(&self.kept).bases.push(reuse.old_base);
    }

    /// Does one piece of the work on `reuse`, which is to be the segment at `base`.
    pub(super) fn step(&self, mut reuse: Reuse, base: u64) -> Result<Progress> {
        let (segments, dir) = (&self.segments, &self.segments.dir);
        let name = Spare.name(reuse.old_base);
        // The file is no part of the log yet, so a fault in it need not stop the log.
        if let Err(error) = reuse.step(segments) {
            tracing::warn!(dir = ?dir.path(), error = ?error.to_string(), "a trimmed segment cannot be reused");
            return dir.remove(&name).map(|()| Progress::Abandoned);
        }
        if reuse.done < segments.bytes {
            return Ok(Progress::Unfinished(reuse));
        }
        // An operator who is short of space may have emptied or deleted the file.
        let is_whole = reuse.file.size().is_ok_and(|size| size > segments.bytes);
        drop(reuse);
        if !is_whole || !dir.rename(&name, &Segment.name(base))? {
            return dir.remove(&name).map(|()| Progress::Abandoned);
        }
        dir.sync()?;
        segments.mark_created(base)?;
        segments.require(base, Access::Write).map(Progress::Ready)
    }
}

pub(super) enum Progress {
    Unfinished(Reuse),
    /// The segment exists durably, and all of it is stale.
    Ready(Handle),
    Abandoned,
}

/// A kept file whose trailer is being made.
#[derive(Debug)]
pub(super) struct Reuse {
    old_base: u64,
    file: Handle,
    /// How much of the file `trailer` describes so far.
    done: u64,
    buf: Blocks,
    trailer: Blocks,
}

impl Reuse {
    /// Reads the next piece of the file. After the last, it writes and syncs the trailer.
    fn step(&mut self, segments: &Segments) -> Result<()> {
        if self.file.read_at(self.done, &mut self.buf)? < self.buf.len() {
            return Err(segments.damaged(self.old_base + self.done, MISSING));
        }
        trailer::encode(&self.buf, &mut self.trailer[trailer::bytes_for(self.done) as usize..]);
        self.done += self.buf.len() as u64;
        if self.done == segments.bytes {
            self.file.write_at(segments.bytes, &self.trailer)?;
            self.file.sync()?;
        }
        Ok(())
    }
}
