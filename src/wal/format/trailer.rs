//! The trailer of a reused segment: a checksum of each sector, as it was before the reuse.
//!
//! A sector that still has that checksum is *stale*. Nothing new has been written there, so
//! recovery takes it for the zeros that a new file would have.

use crc32c::crc32c;

/// A power cut leaves each sector old or new.
pub(crate) const SECTOR_BYTES: u64 = 512;

const CHECKSUM_BYTES: u64 = 4;

/// Returns how much of a trailer describes this many bytes of whole sectors.
pub(crate) fn bytes_for(sector_bytes: u64) -> u64 {
    sector_bytes / SECTOR_BYTES * CHECKSUM_BYTES
}

/// Writes the checksums of `sectors` at the front of `trailer`.
pub(crate) fn encode(sectors: &[u8], trailer: &mut [u8]) {
    let checksums = trailer.chunks_exact_mut(CHECKSUM_BYTES as usize);
    for (sector, checksum) in sectors.chunks_exact(SECTOR_BYTES as usize).zip(checksums) {
        checksum.copy_from_slice(&crc32c(sector).to_le_bytes());
    }
}

/// Zeroes those of `sectors` that are stale. A sector with no checksum in `trailer` is not stale.
pub(crate) fn zero_stale(sectors: &mut [u8], trailer: &[u8]) {
    let checksums = trailer.chunks_exact(CHECKSUM_BYTES as usize);
    for (sector, checksum) in sectors.chunks_exact_mut(SECTOR_BYTES as usize).zip(checksums) {
        if checksum == crc32c(sector).to_le_bytes() {
            sector.fill(0);
        }
    }
}
