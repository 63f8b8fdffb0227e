//! Reads entries by index: from the `Wal`'s buffers, and from its files what they lack.

use std::fmt;
use std::io;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::type_config::TypeConfigExt;
use openraft::{OptionalSend, RaftLogReader, RaftTypeConfig};

use super::log::Log;
use super::record::decode;
use super::state::Location;

/// The most that is read for one message to a follower, unless one entry is larger.
const MESSAGE_BYTES_MAX: u64 = 4 << 20;

/// Reads the entries and the vote of a [`LogStore`](super::LogStore). openraft makes one for each
/// task that reads.
///
/// Entries that are still in the log's buffers are copied and decoded on the calling task. Older
/// ones, and those that are stored in parts, are read with the runtime's `spawn_blocking`, and
/// their checksums are checked.
#[derive(Clone)]
pub struct LogReader<C> {
    log: Arc<Log>,
    types: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogReader<C> {
    pub(super) fn new(log: &Arc<Log>) -> Self {
        Self { log: Arc::clone(log), types: PhantomData }
    }

    async fn read(&self, range: Range<u64>, max_bytes: u64) -> io::Result<Vec<C::Entry>> {
        let mut locations = self.log.locate(range.clone(), max_bytes);
        loop {
            let error = match self.read_at(&locations).await {
                Ok(entries) => return Ok(entries),
                Err(error) => error,
            };
            // A purge may have trimmed the records since they were located. The read then starts
            // again, as if it had come after the purge.
            let current = self.log.locate(range.clone(), max_bytes);
            if current.first() == locations.first() {
                return Err(error);
            }
            locations = current;
        }
    }

    async fn read_at(&self, locations: &[Location]) -> io::Result<Vec<C::Entry>> {
        let mut entries = Vec::with_capacity(locations.len());
        let mut push = |index: u64, bytes: &[u8]| {
            entries.push(decode(bytes, format_args!("entry {index}"))?);
            Ok(())
        };
        let rest = self.log.read_buffers(locations, &mut push)?;
        if !rest.is_empty() {
            let read = C::spawn_blocking(self.log.file_read(rest.to_vec())?).await??;
            read.into_iter().try_for_each(|(index, bytes)| push(index, &bytes))?;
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
        let vote = self.log.state().vote.clone();
        vote.map(|vote| decode(&vote, "the vote")).transpose()
    }
}

impl<C> fmt::Debug for LogReader<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogReader").field("wal", &self.log.wal).finish_non_exhaustive()
    }
}
