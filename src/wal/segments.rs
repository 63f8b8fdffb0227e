//! Segment files: slices of the stream, each named after the position of its first byte.

use std::ops::Range;

use super::dir::{Dir, Handle};
use super::error::{Damage, Error, Result};
use super::format::control::Control;
use super::format::names::Positioned::{Created, Segment, Start};
use super::format::{round_down, trailer};
use super::storage::Access;
use crate::Lsn;

pub(super) const MISSING: &str = "the file is missing or cut short";

/// The segments of one log.
#[derive(Clone, Debug)]
pub(super) struct Segments {
    pub(super) dir: Dir,
    pub(super) bytes: u64,
    pub(super) direct: bool,
}

impl Segments {
    pub(super) fn buffered(dir: &Dir, bytes: u64) -> Self {
        Self { dir: dir.clone(), bytes, direct: false }
    }

    /// Returns the first position of the segment that holds `lsn`.
    pub(super) fn base(&self, lsn: u64) -> u64 {
        round_down(lsn, self.bytes)
    }

    /// Returns the first position of the segment after the one that holds `lsn`.
    pub(super) fn next_base(&self, lsn: u64) -> u64 {
        self.base(lsn) + self.bytes
    }

    /// Cuts `range` at segment boundaries, and into pieces of at most `max` bytes.
    pub(super) fn pieces(
        &self,
        mut range: Range<u64>,
        max: u64,
    ) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let start = range.start;
            range.start = range.end.min(self.next_base(start)).min(start + max);
            (start < range.end).then_some(start..range.start)
        })
    }

    /// Returns the bases of the segments that exist, in order.
    pub(super) fn list(&self) -> Result<Vec<u64>> {
        let mut bases = self.dir.positions(Segment)?;
        bases.retain(|&base| self.base(base) == base);
        Ok(bases)
    }

    pub(super) fn path(&self, lsn: u64) -> std::path::PathBuf {
        self.dir.path().join(Segment.name(self.base(lsn)))
    }

    /// Opens the segment that holds `lsn`, if it exists.
    pub(super) fn open(&self, lsn: u64, access: Access) -> Result<Option<Handle>> {
        self.dir.open(&Segment.name(self.base(lsn)), access, self.direct)
    }

    /// Opens the segment that holds `lsn`, which must exist.
    pub(super) fn require(&self, lsn: u64, access: Access) -> Result<Handle> {
        self.open(lsn, access)?.ok_or_else(|| self.damaged(lsn, MISSING))
    }

    /// Durably creates the segment that holds `lsn`, at its full size and reading as zeros.
    pub(super) fn create(&self, lsn: u64) -> Result<Handle> {
        let mut file = self.dir.create(&Segment.name(self.base(lsn)), self.direct)?;
        file.set_size(self.bytes)?;
        file.sync()?;
        self.dir.sync()?;
        self.mark_created(self.base(lsn))?;
        Ok(file)
    }

    /// Durably notes that the segment at `base` is whole, so that its loss is noticed even after a
    /// power cut. This comes before its first record.
    pub(super) fn mark_created(&self, base: u64) -> Result<()> {
        self.dir.create(&Created.name(base), false)?;
        self.dir.sync()?;
        self.dir.remove(&Created.name(base.saturating_sub(self.bytes)))
    }

    /// Returns the base of the newest segment that is known to have been created.
    pub(super) fn newest_created(&self) -> Result<Option<u64>> {
        Ok(self.dir.positions(Created)?.pop())
    }

    /// Returns the size of the segment that holds `lsn`, or 0 if it is missing.
    pub(super) fn size(&self, lsn: u64) -> Result<u64> {
        self.open(lsn, Access::Read)?.map_or(Ok(0), |file| file.size())
    }

    /// Returns `true` if the segment that holds `lsn` has a trailer.
    pub(super) fn is_reused(&self, lsn: u64) -> Result<bool> {
        Ok(self.size(lsn)? > self.bytes)
    }

    /// Returns `true` if the segment that holds `lsn` is shorter than a crash can leave it.
    ///
    /// A segment is given its full size in one step, and before any record. So a crash leaves it
    /// whole, or else empty or missing, and the latter only while it was being created.
    pub(super) fn lacks_bytes(&self, lsn: u64) -> Result<bool> {
        // The marker is read first, since a running writer makes it after the segment.
        let was_created = self.newest_created()?.is_some_and(|base| base >= self.base(lsn));
        let size = self.size(lsn)?;
        Ok(size < self.bytes && (size > 0 || was_created))
    }

    /// Durably removes the segments after the one that holds `lsn`.
    pub(super) fn remove_after(&self, lsn: u64) -> Result<()> {
        // The markers go first, or a crash would leave one that names a missing segment.
        self.dir.remove_all(Created, |base| base > lsn)?;
        self.dir.remove_all(Segment, |base| base > lsn && self.base(base) == base)
    }

    /// Durably removes the segments before the one that holds `lsn`.
    pub(super) fn remove_before(&self, lsn: u64) -> Result<()> {
        self.dir.remove_all(Segment, |base| base < self.base(lsn) && self.base(base) == base)
    }

    /// Stores `control`, whose start has moved up from `old_start`. If the disk has no room for
    /// that, it first removes the segments below the start.
    pub(super) fn store_start(&self, old_start: u64, control: &Control) -> Result<()> {
        // A trim that was interrupted before it removed a segment has left a marker with no effect.
        self.dir.remove_all(Start, |start| start > old_start)?;
        match self.dir.store_control(control) {
            Err(error) if error.is_disk_full() => {
                self.dir.remove_spares()?;
                // An empty file takes no block, and it tells recovery why the segments are gone.
                self.dir.create(&Start.name(control.start), false)?;
                self.dir.sync()?;
                // The marker counts once the segment at the stored start is gone, so that goes first.
                self.remove_before(control.start.min(self.next_base(old_start)))?;
                self.remove_before(control.start)?;
                self.dir.store_control(control)
            }
            stored => stored,
        }?;
        self.dir.remove_all(Start, |_| true)
    }

    pub(super) fn damage(&self, lsn: u64, reason: &'static str) -> Damage {
        let offset = lsn - self.base(lsn);
        Damage { path: self.path(lsn), offset, lsn: Some(Lsn::new(lsn)), reason }
    }

    pub(super) fn damaged(&self, lsn: u64, reason: &'static str) -> Error {
        Error::Damaged(self.damage(lsn, reason))
    }

    pub(super) fn cursor(&self) -> Cursor {
        Cursor { segments: self.clone(), open: None }
    }
}

/// Reads the stream from its files, and keeps the last one open.
#[derive(Debug)]
pub(super) struct Cursor {
    segments: Segments,
    /// A file and its base. Each read names its position, so a stale file is never used.
    open: Option<(u64, Handle)>,
}

impl Cursor {
    /// Reads at `lsn`, up to the end of that segment. Returns 0 if its file is missing or short.
    pub(super) fn read(&mut self, lsn: u64, buf: &mut [u8]) -> Result<usize> {
        let count = buf.len().min((self.segments.next_base(lsn) - lsn) as usize);
        let base = self.segments.base(lsn);
        self.read_file(base, lsn - base, &mut buf[..count])
    }

    /// Zeroes the stale ones of the whole `sectors` that were read at `lsn`, in one segment.
    pub(super) fn zero_stale(&mut self, lsn: u64, sectors: &mut [u8]) -> Result<()> {
        let base = self.segments.base(lsn);
        let offset = self.segments.bytes + trailer::bytes_for(lsn - base);
        let mut checksums = vec![0; trailer::bytes_for(sectors.len() as u64) as usize];
        let count = self.read_file(base, offset, &mut checksums)?;
        trailer::zero_stale(sectors, &checksums[..count]);
        Ok(())
    }

    fn read_file(&mut self, base: u64, offset: u64, buf: &mut [u8]) -> Result<usize> {
        if self.open.as_ref().is_none_or(|(open, _)| *open != base) {
            self.open = self.segments.open(base, Access::Read)?.map(|file| (base, file));
        }
        let Some((_, file)) = &mut self.open else { return Ok(0) };
        let count = file.read_at(offset, buf)?;
        // A trimmed file may have been reused while it was open here. It loses its name before it
        // is written again, so if the name is there after the read, the bytes are this segment's.
        if !file.is_name_in_use()? {
            self.close();
            return Ok(0);
        }
        Ok(count)
    }

    /// Fills `buf` from `lsn`, with zeros for what no file holds.
    pub(super) fn read_or_zero(&mut self, mut lsn: u64, mut buf: &mut [u8]) -> Result<()> {
        while !buf.is_empty() {
            let count = buf.len().min((self.segments.next_base(lsn) - lsn) as usize);
            let (piece, rest) = buf.split_at_mut(count);
            let read = self.read(lsn, piece)?;
            piece[read..].fill(0);
            (lsn, buf) = (lsn + count as u64, rest);
        }
        Ok(())
    }

    pub(super) fn close(&mut self) {
        self.open = None;
    }
}
