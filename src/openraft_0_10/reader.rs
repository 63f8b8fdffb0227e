//! Reads entries by index, and decodes them.

use std::fmt;
use std::io;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use openraft::{OptionalSend, RaftLogReader, RaftTypeConfig};

use super::encoding::{HardState, decode, io_error};
use crate::wal::Shard;

/// The most that is read for one message to a follower, unless one entry is larger.
const MESSAGE_BYTES_MAX: u64 = 4 << 20;

/// Reads the entries and the vote of a [`LogStore`](super::LogStore). openraft makes one for each
/// task that reads.
///
/// Entries that are still in the log's buffers are copied on the calling task. Older ones, and those
/// that are stored in parts, are read on the log's own threads. Their checksums are checked.
#[derive(Clone)]
pub struct LogReader<C> {
    shard: Shard,
    types: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogReader<C> {
    pub(super) fn new(shard: &Shard) -> Self {
        Self { shard: shard.clone(), types: PhantomData }
    }

    async fn read(&self, range: Range<u64>, max_bytes: u64) -> io::Result<Vec<C::Entry>> {
        // An entry's index in the shard is one higher, so those are above `start` and up to `end`.
        let read = self.shard.read_overlap(range.start, range.end, max_bytes);
        let records = read.await.map_err(io_error)?;
        let mut entries = Vec::with_capacity(records.len());
        for (index, bytes) in records.iter() {
            entries.push(decode(bytes, format_args!("entry {}", index - 1))?);
        }
        Ok(entries)
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogReader<C> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + fmt::Debug + OptionalSend,
    {
        // No entry has the greatest index, so saturating loses none.
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        self.read(start..end, MESSAGE_BYTES_MAX).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<C::Vote>> {
        decode(&HardState::load::<C>(&self.shard)?.vote, "the vote")
    }
}

impl<C> fmt::Debug for LogReader<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogReader").field("shard", &self.shard).finish_non_exhaustive()
    }
}
