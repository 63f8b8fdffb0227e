//! Turns work that finishes out of order into a watermark.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Demand, Publisher, Watermark};
use crate::Lsn;
use crate::sync::{Mutex, lock};

/// Publishes the contiguous prefix of ranges that finish in any order.
///
/// Ranges need no reservation, and may overlap or repeat. Clones share one state. It keeps one
/// entry for each gap, under a short lock that is never held while waiters are woken.
///
/// ```
/// use commitwait::{Lsn, Tracker};
///
/// let (publisher, mark) = commitwait::watermark(0);
/// let tracker = Tracker::new(publisher);
///
/// tracker.finish(10..30)?;
/// assert_eq!(mark.get(), Lsn::ZERO);
/// assert_eq!(tracker.gap(), Some(Lsn::new(0)..Lsn::new(10)));
///
/// tracker.finish(0..10)?;
/// assert_eq!(mark.get(), Lsn::new(30));
/// # Ok::<(), commitwait::RangeError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tracker {
    publisher: Publisher,
    finished: Arc<Mutex<Finished>>,
}

#[derive(Debug)]
struct Finished {
    /// Everything below this is finished.
    prefix: Lsn,
    /// The starts and ends of the finished runs above it, no two of which touch.
    runs: BTreeMap<Lsn, Lsn>,
}

impl Tracker {
    /// Tracks the ranges from the publisher's position on. Nothing else should advance it.
    pub fn new(publisher: Publisher) -> Tracker {
        let finished = Finished { prefix: publisher.mark.get(), runs: BTreeMap::new() };
        Tracker { publisher, finished: Arc::new(Mutex::new(finished)) }
    }

    /// Records that `range` is finished, and returns the watermark's position: the end of the
    /// contiguous prefix, unless it is closed.
    ///
    /// # Errors
    ///
    /// If the range ends before it starts. Nothing is recorded.
    pub fn finish(&self, range: Range<impl Into<Lsn>>) -> Result<Lsn, RangeError> {
        let range = range.start.into()..range.end.into();
        if range.end < range.start {
            return Err(RangeError(range));
        }
        let prefix = lock(&self.finished).add(range);
        // A range above a gap moves nothing, and need not pay for a sweep.
        if prefix > self.publisher.mark.get() {
            self.publisher.advance(prefix);
        }
        Ok(self.publisher.mark.get())
    }

    /// Returns the unfinished range that holds the watermark back, if anything above it is
    /// finished.
    pub fn gap(&self) -> Option<Range<Lsn>> {
        let finished = lock(&self.finished);
        finished.runs.keys().next().map(|&start| finished.prefix..start)
    }

    /// Returns the watermark that this tracker advances.
    pub fn watermark(&self) -> Watermark {
        self.publisher.watermark()
    }

    /// Waits until someone is waiting above the position, as [`Publisher::demand`] does.
    pub fn demand(&self) -> Demand<'_> {
        self.publisher.demand()
    }

    /// Closes the watermark, as [`Publisher::close`] does. Use it when there is a range that will
    /// never finish.
    pub fn close(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.publisher.close(cause);
    }
}

impl Finished {
    fn add(&mut self, Range { mut start, mut end }: Range<Lsn>) -> Lsn {
        if start == end {
            return self.prefix;
        }
        while let Some((&run_start, &run_end)) = self.runs.range(..=end).next_back()
            && run_end >= start
        {
            self.runs.remove(&run_start);
            (start, end) = (start.min(run_start), end.max(run_end));
        }
        if start <= self.prefix {
            self.prefix = self.prefix.max(end);
        } else {
            self.runs.insert(start, end);
        }
        self.prefix
    }
}

/// A range given to a [`Tracker`] ends before it starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeError(Range<Lsn>);

impl fmt::Display for RangeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the range {:?} ends before it starts", self.0)
    }
}

impl Error for RangeError {}
