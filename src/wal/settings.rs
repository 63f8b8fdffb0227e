//! The settings of an open log.

use std::time::Duration;

use super::format::record::ALIGN;

/// Options that have been checked, with the defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    /// What was asked for, if anything. The control file has the size in force.
    pub(super) segment_bytes: Option<u64>,
    pub(super) buffer_bytes: u64,
    pub(super) max_record_bytes: u64,
    pub(super) window_bytes: u64,
    pub(super) max_spare_segments: usize,
    pub(super) flush_delay: Duration,
    pub(super) direct_io: bool,
    pub(super) block_executor_to_flush: bool,
    pub(super) threads: bool,
}

impl Settings {
    /// The longest payload that fits the largest unit.
    pub(super) fn payload_bytes_max(&self) -> u64 {
        self.max_record_bytes.next_multiple_of(ALIGN)
    }
}
