//! Keeps a log from filling its disk to the last block.
//!
//! A segment is begun only if all of it fits, with some space to spare. So when a log stops for
//! want of room, it can still be opened and trimmed, and its standbys can still connect.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::spares::Spares;
use crate::wal::error::Result;
use crate::wal::segments::Segments;

/// Enough space to replace the control file, or any side file, at its largest.
const MARGIN_BYTES: u64 = 256 << 10;

/// ORDERING: these fields are relaxed. A stale value costs one more query to the file system, or an
/// estimate that is a little off; a write that then finds the disk full still fails safely.
#[derive(Debug, Default)]
pub(super) struct Room {
    /// The end of the segments for which room has been found.
    granted: AtomicU64,
    /// The end of the zeros in the flusher's segment. The rest of it has no blocks yet.
    allocated: AtomicU64,
    is_short: AtomicBool,
}

/// Returns `true` if the disk could not take the current segment and the next.
pub(super) fn is_low(segments: &Segments) -> bool {
    segments.dir.free_bytes().is_some_and(|free| free < 2 * segments.bytes + MARGIN_BYTES)
}

impl Room {
    /// Notes that the flusher has a segment that ends at `end` and has blocks up to `allocated`.
    pub(super) fn begin_segment(&self, allocated: u64, end: u64) {
        self.allocated.store(allocated, Relaxed);
        self.granted.fetch_max(end, Relaxed);
    }

    /// Finds room for the segments that hold the stream up to `end`, which is `written` so far.
    /// If there is too little, it deletes `spares` and looks again.
    pub(super) fn require(
        &self,
        segments: &Segments,
        spares: &Spares,
        written: u64,
        end: u64,
    ) -> Result<()> {
        if end <= self.granted.load(Relaxed) {
            return Ok(());
        }
        let end = end.next_multiple_of(segments.bytes);
        let needed = end.saturating_sub(written.max(self.allocated.load(Relaxed))) + MARGIN_BYTES;
        let too_little = || segments.dir.free_bytes().filter(|&free| free < needed);
        let mut free = too_little();
        if free.is_some() {
            spares.clear()?;
            free = too_little();
        }
        let Some(free) = free else {
            self.granted.fetch_max(end, Relaxed);
            self.is_short.store(false, Relaxed);
            return Ok(());
        };
        if !self.is_short.swap(true, Relaxed) {
            let dir = segments.dir.path();
            tracing::warn!(
                ?dir,
                bytes = needed - free,
                "the disk has no room for the next segment"
            );
        }
        let text = format!("No space left on device ({free} bytes are free, and {needed} needed)");
        Err(segments.dir.context("add a segment to")(io::Error::new(ErrorKind::StorageFull, text)))
    }

    /// Returns `true` if the last search for room failed.
    pub(super) fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }
}
