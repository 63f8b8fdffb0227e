//! Moves bytes from the ring to the segment files.

use super::preparer::Preparer;
use crate::wal::dir::Handle;
use crate::wal::error::{Error, Result};
use crate::wal::format::{BLOCK_BYTES, NUMBER_MAX, round_down};
use crate::wal::ring::Ring;
use crate::wal::segments::{MISSING, Segments};
use crate::wal::storage::Blocks;

/// The most that one system call writes.
const STAGING_BYTES: u64 = 512 << 10;

/// Writes and syncs the segments. After any error it must not be used again, since a retried sync
/// can report success for bytes that were lost.
#[derive(Debug)]
pub(super) struct Flusher {
    segments: Segments,
    window_bytes: u64,
    /// The current segment, or `None` if the log ends where its last segment does, and the disk had
    /// no room for the next.
    file: Option<Handle>,
    /// The position at which `file` ends, or the log's end if there is no file.
    file_end: u64,
    written: u64,
    synced: u64,
    /// Between writes, this starts with the filled part of the last block. The block is written
    /// again with those same bytes, so a torn write cannot harm what was synced.
    staging: Blocks,
}

impl Flusher {
    /// Takes over recovered files that end at `end`.
    pub(super) fn open(
        segments: Segments,
        preparer: &Preparer,
        end: u64,
        window_bytes: u64,
    ) -> Result<Self> {
        let mut file = preparer.open_last(end)?;
        let mut staging = Blocks::new(STAGING_BYTES.min(segments.bytes) as usize);
        let block = round_down(end, BLOCK_BYTES);
        if let Some(file) = &mut file {
            file.read_at(block - segments.base(end), &mut staging[..(end - block) as usize])?;
        }
        let file_end = if file.is_some() { segments.next_base(end) } else { end };
        Ok(Self { segments, window_bytes, file, file_end, written: end, synced: end, staging })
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
        // Room is checked before the first byte is written, so that a full disk leaves no
        // half-written unit behind.
        preparer.require_room(self.written, target)?;
        while self.written < target {
            if self.written == self.file_end {
                self.sync()?;
                self.file = Some(preparer.take(self.written)?);
                self.file_end = self.segments.next_base(self.written);
            }
            if self.written == self.synced + self.window_bytes {
                self.sync()?;
            }
            let end = target.min(self.file_end);
            self.write_blocks(ring, end.min(self.synced + self.window_bytes))?;
        }
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        if let Some(file) = self.file.as_mut().filter(|_| self.synced < self.written) {
            self.segments.dir.syncs.time(|| file.sync())?;
            self.require_whole()?;
            self.synced = self.written;
        }
        Ok(())
    }

    /// Writes and syncs still succeed after someone has moved, deleted or shortened the file.
    fn require_whole(&self) -> Result<()> {
        match &self.file {
            Some(file) if file.size()? >= self.segments.bytes => Ok(()),
            _ => Err(self.segments.damaged(self.synced, MISSING)),
        }
    }

    /// Writes towards `limit` with one call, in whole blocks that are zero beyond it.
    fn write_blocks(&mut self, ring: &Ring, limit: u64) -> Result<()> {
        let block = round_down(self.written, BLOCK_BYTES);
        let end = limit.min(block + self.staging.len() as u64);
        let offset = |lsn: u64| (lsn - block) as usize;
        let padded = offset(end.next_multiple_of(BLOCK_BYTES));

        // The write of its last block would give a shortened file its full size again.
        if block + padded as u64 == self.file_end {
            self.require_whole()?;
        }
        ring.copy(self.written, &mut self.staging[offset(self.written)..offset(end)]);
        self.staging[offset(end)..padded].fill(0);
        let file = self.file.as_mut().ok_or_else(|| self.segments.damaged(block, MISSING))?;
        file.write_at(block - self.segments.base(block), &self.staging[..padded])?;
        self.staging.copy_within(offset(round_down(end, BLOCK_BYTES))..offset(end), 0);
        self.written = end;
        Ok(())
    }
}
