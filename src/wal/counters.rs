//! Counts of what a log has done.

use super::ReadCounters;

/// What a log has done since it was opened. The counts only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Counters {
    /// How many groups of records were written and synced.
    pub flushes: u64,
    /// How many bytes those groups held, framing included.
    pub flushed_bytes: u64,
    /// What all its readers have read.
    pub reads: ReadCounters,
}

impl Counters {
    /// Returns each count with a name that will not change, for a metrics system: `flushes`,
    /// `flushed_bytes`, `read_buffer_bytes` and `read_file_bytes`. Later releases may add more.
    pub fn named(self) -> impl Iterator<Item = (&'static str, u64)> {
        let Counters { flushes, flushed_bytes, reads } = self;
        [
            ("flushes", flushes),
            ("flushed_bytes", flushed_bytes),
            ("read_buffer_bytes", reads.buffer_bytes),
            ("read_file_bytes", reads.file_bytes),
        ]
        .into_iter()
    }
}
