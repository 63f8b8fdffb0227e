//! Segment files: plain slices of the stream, each named after the position of its first byte.

use std::ops::Range;

use super::dir::{Dir, Handle};
use super::error::{Damage, Error, Result};
use super::format::{NUMBER_MAX, round_down};
use super::storage::Access;
use crate::Lsn;

pub(super) const MISSING: &str = "the file is missing or cut short";

fn name(base: u64) -> String {
    format!("{base:016X}.wal")
}

/// The position of the segment with this name, if it is a segment's name.
pub(super) fn parse_name(file: &str) -> Option<u64> {
    let base = u64::from_str_radix(file.strip_suffix(".wal")?, 16).ok()?;
    (base <= NUMBER_MAX && name(base) == file).then_some(base)
}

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

    /// The first position of the segment that holds `lsn`.
    pub(super) fn base(&self, lsn: u64) -> u64 {
        round_down(lsn, self.bytes)
    }

    /// The first position of the segment after the one that holds `lsn`.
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

    /// The bases of the segments that exist, in order.
    pub(super) fn list(&self) -> Result<Vec<u64>> {
        let names = self.dir.list()?;
        let mut bases: Vec<_> = names.iter().filter_map(|name| parse_name(name)).collect();
        bases.retain(|&base| self.base(base) == base);
        bases.sort_unstable();
        Ok(bases)
    }

    pub(super) fn path(&self, lsn: u64) -> std::path::PathBuf {
        self.dir.path().join(name(self.base(lsn)))
    }

    /// Opens the segment that holds `lsn`, if it exists.
    pub(super) fn open(&self, lsn: u64, access: Access) -> Result<Option<Handle>> {
        self.dir.open(&name(self.base(lsn)), access, self.direct)
    }

    /// Opens the segment that holds `lsn`, which must exist.
    pub(super) fn require(&self, lsn: u64, access: Access) -> Result<Handle> {
        self.open(lsn, access)?.ok_or_else(|| self.damaged(lsn, MISSING))
    }

    /// Durably creates the segment that holds `lsn`, at its full size and reading as zeros.
    pub(super) fn create(&self, lsn: u64) -> Result<Handle> {
        let mut file = self.dir.create(&name(self.base(lsn)), self.direct)?;
        file.set_size(self.bytes)?;
        file.sync()?;
        self.dir.sync()?;
        Ok(file)
    }

    /// Durably removes the segments whose bases `doomed` picks.
    pub(super) fn remove(&self, doomed: impl Fn(u64) -> bool) -> Result<()> {
        let mut bases = self.list()?;
        bases.retain(|&base| doomed(base));
        bases.iter().try_for_each(|&base| self.dir.remove(&name(base)))?;
        if bases.is_empty() { Ok(()) } else { self.dir.sync() }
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
        let base = self.segments.base(lsn);
        if self.open.as_ref().is_none_or(|(open, _)| *open != base) {
            self.open = self.segments.open(base, Access::Read)?.map(|file| (base, file));
        }
        let Some((_, file)) = &mut self.open else { return Ok(0) };
        let count = buf.len().min((self.segments.next_base(lsn) - lsn) as usize);
        file.read_at(lsn - base, &mut buf[..count])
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
