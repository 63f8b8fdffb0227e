//! The bytes on disk, as `docs/wal-format.md` describes them. Nothing here does I/O.

pub(crate) mod confirmed;
pub(crate) mod control;
pub(crate) mod envelope;
pub(crate) mod names;
pub(crate) mod record;
pub(crate) mod shard;
pub(crate) mod trailer;
pub(crate) mod verify;

use std::ops::RangeInclusive;

/// The format that this release writes, and the newest that it reads.
pub(crate) const VERSION: u32 = 3;

/// Segments are written in whole blocks, at addresses and offsets that direct I/O accepts.
pub(crate) const BLOCK_BYTES: u64 = 4096;

/// The sizes that a segment, and the window of unsynced bytes, may have.
pub(crate) const EXTENT_BYTES: RangeInclusive<u64> = BLOCK_BYTES..=1 << 30;

/// Where a new log starts: a boundary for every segment size, so that positions and checksums do
/// not depend on the size, and not 0, which PostgreSQL's clients take for "invalid".
pub(crate) const FIRST_LSN: u64 = *EXTENT_BYTES.end();

/// No stored position or counter is above this, so sums of positions and lengths cannot overflow.
pub(crate) const NUMBER_MAX: u64 = 1 << 62;

/// A log adds no tail file by itself once it has this many, or if they would hold more than this.
pub(crate) const TAIL_FILES_MAX: usize = 1024;
pub(crate) const TAIL_BYTES_MAX: u64 = 1 << 30;

/// How each record of the first store for openraft starts: a mark, and that format's version.
pub(crate) const OLD_RAFT_PREFIX: [u8; 2] = [0xC1, 1];

/// Rounds `value` down to a multiple of `unit`, which is a power of two.
pub(crate) fn round_down(value: u64, unit: u64) -> u64 {
    value & !(unit - 1)
}
