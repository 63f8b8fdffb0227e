//! Moves bytes from the ring to the segment files.

use super::preparer::Preparer;
use crate::wal::dir::Handle;
use crate::wal::error::{Error, Result};
use crate::wal::format::{BLOCK_BYTES, NUMBER_MAX, round_down};
use crate::wal::ring::Ring;
use crate::wal::segments::Segments;
use crate::wal::storage::{Access, Blocks};

/// The most that one system call writes.
const STAGING_BYTES: u64 = 512 << 10;

/// After any error it must not be used again: a retried sync can report bytes that were lost.
#[derive(Debug)]
pub(super) struct Flusher {
    segments: Segments,
    window_bytes: u64,
    file: Handle,
    /// The position at which `file` starts.
    base: u64,
    written: u64,
    synced: u64,
    /// Between writes, this starts with the filled part of the last block. The block is written
    /// again with those same bytes, so a torn write cannot harm what was synced.
    staging: Blocks,
}

impl Flusher {
    /// Takes over recovered files that end at `end`.
    pub(super) fn open(segments: Segments, end: u64, window_bytes: u64) -> Result<Self> {
        let base = segments.base(end);
        let mut file = match segments.open(end, Access::Write)? {
            Some(file) => file,
            None => Preparer::create_zeroed(&segments, base)?,
        };
        if file.size()? < segments.bytes {
            file.set_size(segments.bytes)?;
        }
        let mut staging = Blocks::new(STAGING_BYTES.min(segments.bytes) as usize);
        let block = round_down(end, BLOCK_BYTES);
        file.read_at(block - base, &mut staging[..(end - block) as usize])?;
        Ok(Self { segments, window_bytes, file, base, written: end, synced: end, staging })
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn synced(&self) -> u64 {
        self.synced
    }

    /// Writes up to `target`, and syncs on the way only to leave a segment or keep the window.
    pub(super) fn write(&mut self, ring: &Ring, preparer: &Preparer, target: u64) -> Result<()> {
        if target > NUMBER_MAX {
            return Err(Error::Invalid("a log cannot pass position 2^62; start a new one".into()));
        }
        while self.written < target {
            if self.written == self.base + self.segments.bytes {
                self.sync()?;
                self.file = preparer.take(self.written)?;
                self.base = self.written;
            }
            if self.written == self.synced + self.window_bytes {
                self.sync()?;
            }
            let end = target.min(self.base + self.segments.bytes);
            self.write_blocks(ring, end.min(self.synced + self.window_bytes))?;
        }
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        if self.synced < self.written {
            self.file.sync()?;
            self.synced = self.written;
        }
        Ok(())
    }

    /// Writes towards `limit` with one call, in whole blocks that are zero beyond it.
    fn write_blocks(&mut self, ring: &Ring, limit: u64) -> Result<()> {
        let block = round_down(self.written, BLOCK_BYTES);
        let end = limit.min(block + self.staging.len() as u64);
        let offset = |lsn: u64| (lsn - block) as usize;
        let padded = offset(end.next_multiple_of(BLOCK_BYTES));

        ring.copy(self.written, &mut self.staging[offset(self.written)..offset(end)]);
        self.staging[offset(end)..padded].fill(0);
        self.file.write_at(block - self.base, &self.staging[..padded])?;
        self.staging.copy_within(offset(round_down(end, BLOCK_BYTES))..offset(end), 0);
        self.written = end;
        Ok(())
    }
}
