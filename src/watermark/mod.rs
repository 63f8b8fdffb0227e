//! The watermark: a position that only rises, and the futures that wait for it.

mod cell;
mod demand;
mod error;
mod future;
mod list;
mod positions;
mod shared;
#[cfg(test)]
mod tests;
mod tracker;
mod wait;
mod watch;

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::cell::{GROUP, PositionCell};
use crate::Lsn;
use crate::sync::{block_on, block_on_until};

pub use error::{WaitError, WaitErrorKind};
pub use positions::Positions;
pub use tracker::{RangeError, Tracker};
pub use wait::{OwnedWait, Wait};
pub use watch::{Closed, Demand};

pub(crate) use error::CloseReason;
pub(crate) use future::{RawWait, named_future, poll_fused};
pub(crate) use list::{Registration, Wakeups};
pub(crate) use shared::Shared;
pub(crate) use wait::Waiter;

/// Makes a watermark that stands at `start`, and the publisher that advances it.
///
/// ```
/// # futures::executor::block_on(async {
/// let (publisher, mark) = commitwait::watermark(0);
/// std::thread::spawn(move || publisher.advance(150));
///
/// let reached = mark.wait(100).await?;
/// assert_eq!(reached.get(), 150);
/// # Ok::<(), commitwait::WaitError>(()) }).unwrap();
/// ```
pub fn watermark(start: impl Into<Lsn>) -> (Publisher, Watermark) {
    let mark = Watermark::new(start.into());
    let publisher = Publisher { mark: mark.clone(), _open: Arc::new(CloseOnDrop(mark.clone())) };
    (publisher, mark)
}

/// The reading side of a position that only rises. Clones share it.
///
/// A position belongs to one history. If a log is rewound, [close](Publisher::close) its watermark
/// and make a new one, so that new data can never satisfy an old wait.
#[derive(Clone)]
pub struct Watermark {
    pub(crate) shared: Arc<Shared>,
}

impl Watermark {
    /// Makes a watermark with no [`Publisher`]. The caller advances and closes it through `shared`.
    pub(crate) fn new(start: Lsn) -> Watermark {
        let [mark, ..] = PositionCell::group(start);
        Watermark::at(mark)
    }

    /// Returns watermarks that are usually advanced together.
    pub(crate) fn group(start: Lsn) -> [Watermark; GROUP] {
        PositionCell::group(start).map(Watermark::at)
    }

    fn at(position: PositionCell) -> Watermark {
        Watermark { shared: Arc::new(Shared::new(position)) }
    }

    /// Returns the current position.
    #[inline]
    pub fn get(&self) -> Lsn {
        self.shared.get()
    }

    /// Waits until the position is `lsn` or higher, and returns the position reached.
    ///
    /// What the publisher did before that advance is visible afterwards. Waiting takes no lock
    /// and, once the watermark has grown to fit its load, allocates nothing.
    ///
    /// # Errors
    ///
    /// If the watermark is closed below `lsn`. The outcome is then unknown.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons only the wait; the record may still commit.
    #[inline]
    pub fn wait(&self, lsn: impl Into<Lsn>) -> Wait<'_> {
        Wait::new(&self.shared, lsn.into())
    }

    /// Like [`wait`](Watermark::wait), with a future that borrows nothing, at the price of a
    /// reference count.
    #[inline]
    pub fn wait_owned(&self, lsn: impl Into<Lsn>) -> OwnedWait {
        OwnedWait::new(Arc::clone(&self.shared), lsn.into())
    }

    /// Like [`wait`](Watermark::wait), but blocks the thread. Do not call it from async code.
    ///
    /// # Errors
    ///
    /// If the watermark is closed below `lsn`.
    pub fn wait_blocking(&self, lsn: impl Into<Lsn>) -> Result<Lsn, WaitError> {
        let mut wait = Waiter::new(&*self.shared, lsn.into());
        block_on(|waker| wait.try_finish(waker))
    }

    /// Like [`wait_blocking`](Watermark::wait_blocking), for at most `timeout`.
    ///
    /// # Errors
    ///
    /// If the watermark is closed below `lsn`, or the time runs out.
    pub fn wait_blocking_timeout(
        &self,
        lsn: impl Into<Lsn>,
        timeout: Duration,
    ) -> Result<Lsn, WaitError> {
        let target = lsn.into();
        let mut wait = Waiter::new(&*self.shared, target);
        block_on_until(Instant::now().checked_add(timeout), None, move |waker| {
            wait.try_finish(waker)
        })
        .unwrap_or_else(|| self.shared.outcome_at_timeout(target))
    }

    /// Returns a stream of the current position and of each higher one, skipping those that a slow
    /// reader misses. It ends after the final position. While it is pending it counts as a waiter.
    ///
    /// ```
    /// use futures::executor::block_on_stream;
    ///
    /// let (publisher, mark) = commitwait::watermark(1);
    /// let mut positions = block_on_stream(mark.positions()).map(u64::from);
    /// assert_eq!(positions.next(), Some(1));
    ///
    /// publisher.advance(2);
    /// publisher.advance(3);
    /// drop(publisher);
    /// assert_eq!(positions.collect::<Vec<_>>(), [3]);
    /// ```
    pub fn positions(&self) -> Positions {
        Positions::new(self)
    }

    /// Returns how many waits have started and are not yet woken. It is exact only at rest, and its
    /// cost grows with the number of waiters.
    pub fn waiting(&self) -> usize {
        self.shared.waiting()
    }

    /// Returns whether the watermark is closed. If it is, its position is final.
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }

    /// Waits until the watermark is closed. This is not [demand](Publisher::demand).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub fn closed(&self) -> Closed<'_> {
        Closed::new(&self.shared)
    }
}

impl fmt::Debug for Watermark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}

/// The writing side of a [`Watermark`]. Clones may advance it at once; dropping the last closes it.
#[derive(Clone)]
pub struct Publisher {
    mark: Watermark,
    _open: Arc<CloseOnDrop>,
}

impl Publisher {
    /// Raises the position to `lsn`, wakes the waits that it covers, and returns the previous
    /// position. A lower value is ignored, and so is any value after a close.
    ///
    /// It takes no lock, allocates nothing, and costs the same however far it moves.
    ///
    /// # Panics
    ///
    /// If a waker panics, after all the others have been woken.
    #[inline]
    pub fn advance(&self, lsn: impl Into<Lsn>) -> Lsn {
        self.mark.shared.advance(lsn.into(), &mut Wakeups::default())
    }

    /// Makes the position final. Waits above it fail with `cause`, now and later, and those that
    /// it covers still succeed. The first close wins.
    pub fn close(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.mark.shared.close(&CloseReason::because(cause));
    }

    /// Returns the watermark that this publisher advances.
    pub fn watermark(&self) -> Watermark {
        self.mark.clone()
    }

    /// Waits until someone is waiting above the position, so that a publisher can flush or poll
    /// only when there is a need. It is ready again at once for as long as that holds.
    ///
    /// Each waiter that parks wakes this future, until one of them has finished doing so. A waiter
    /// that stalls therefore cannot keep it asleep, and threads that park together may each wake it
    /// once. Any number of tasks may await demand, but it is made for a few: the work of going to
    /// sleep and of waking them grows with the most that ever did at once.
    ///
    /// # Errors
    ///
    /// If the watermark is closed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    ///
    /// ```
    /// # futures::executor::block_on(async {
    /// let (publisher, mark) = commitwait::watermark(0);
    /// let committer = std::thread::spawn(move || mark.wait_blocking(100));
    ///
    /// publisher.demand().await?;
    /// // Flush here, then:
    /// publisher.advance(100);
    /// committer.join().unwrap()?;
    /// # Ok::<(), commitwait::WaitError>(()) }).unwrap();
    /// ```
    pub fn demand(&self) -> Demand<'_> {
        Demand::new(&self.mark.shared)
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publisher").field(&self.mark).finish()
    }
}

struct CloseOnDrop(Watermark);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.shared.close(&CloseReason::Dropped);
    }
}
