//! A log store that encodes nothing and writes nothing. The benchmark uses this file too, to
//! show what openraft itself costs.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, RwLock};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};

use super::cluster::Types;

#[derive(Clone, Default)]
pub(crate) struct Store(Arc<RwLock<Log>>);

#[derive(Default)]
struct Log {
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: VecDeque<EntryOf<Types>>,
}

impl Log {
    /// Returns how many of the entries have an index below `index`.
    fn count_below(&self, index: u64) -> usize {
        (index.saturating_sub(self.purged.next_index()) as usize).min(self.entries.len())
    }
}

/// Returns `range` with its end excluded.
pub(crate) fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let first_after = |bound: Bound<&u64>, is_end: bool| match bound {
        Bound::Included(&index) => index + u64::from(is_end),
        Bound::Excluded(&index) => index + u64::from(!is_end),
        Bound::Unbounded if is_end => u64::MAX,
        Bound::Unbounded => 0,
    };
    first_after(range.start_bound(), false)..first_after(range.end_bound(), true)
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (range, log) = (half_open(range), self.0.read().unwrap());
        let range = log.count_below(range.start)..log.count_below(range.end);
        Ok(log.entries.range(range).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.read().unwrap().vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.0.read().unwrap();
        let last_log_id = log.entries.back().map(|entry| entry.log_id).or(log.purged);
        Ok(LogState { last_purged_log_id: log.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.0.write().unwrap().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        self.0.write().unwrap().entries.extend(entries);
        callback.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let mut log = self.0.write().unwrap();
        let count = log.count_below(last.next_index());
        log.entries.truncate(count);
        Ok(())
    }

    async fn purge(&mut self, log_id: LogIdOf<Types>) -> io::Result<()> {
        let mut log = self.0.write().unwrap();
        let count = log.count_below(log_id.index + 1);
        log.entries.drain(..count);
        log.purged = Some(log_id);
        Ok(())
    }
}
