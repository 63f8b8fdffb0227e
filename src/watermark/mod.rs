//! The watermark: a position that only rises, and the futures that wait for it.

mod callback;
#[cfg(feature = "tokio")]
mod deadline;
mod demand;
mod error;
mod future;
mod group;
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

use self::group::PositionCell;
use crate::Lsn;
use crate::sync::{block_on, block_on_until};

pub use callback::Callback;
#[cfg(feature = "tokio")]
pub use deadline::Deadline;
pub use error::{WaitError, WaitErrorKind};
pub use positions::Positions;
pub use tracker::{RangeError, Tracker};
pub use wait::{OwnedWait, Wait};
pub use watch::{Closed, Demand, OwnedClosed};

pub(crate) use error::CloseReason;
pub(crate) use future::{RawWait, named_future, poll_fused};
pub(crate) use group::Group;
pub(crate) use list::{Registration, Wakeups};
pub(crate) use shared::Shared;
pub(crate) use wait::Waiter;
pub(crate) use watch::SharedDemand;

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
        Watermark { shared: Arc::new(Shared::new(PositionCell::alone(start), Arc::default())) }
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

    /// Like [`wait`](Watermark::wait), but gives up after a duration or at an instant. A position
    /// that is covered succeeds even if the time has run out.
    ///
    /// # Errors
    ///
    /// If the watermark is closed below `lsn`, or the time runs out.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with time enabled.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// use std::time::Duration;
    ///
    /// let (_publisher, mark) = commitwait::watermark(10);
    /// let error = mark.wait_timeout(20, Duration::from_millis(1)).await.unwrap_err();
    /// assert_eq!(error.kind(), commitwait::WaitErrorKind::TimedOut);
    /// # }
    /// ```
    #[cfg(feature = "tokio")]
    pub async fn wait_timeout(
        &self,
        lsn: impl Into<Lsn>,
        deadline: impl Into<Deadline>,
    ) -> Result<Lsn, WaitError> {
        let (target, deadline) = (lsn.into(), deadline.into());
        let outcome = deadline.run(self.wait(target)).await;
        outcome.unwrap_or_else(|| self.shared.outcome_at_timeout(target))
    }

    /// Like [`wait`](Watermark::wait), but passes the result to `callback`, and needs no task.
    ///
    /// The callback runs once: inside this call if the wait can end already, and otherwise inside
    /// the call that ends it. It is run as a waker is, so it should be brief, and must not wait for
    /// the publisher, as closing a log does. Callbacks that one advance covers run in no particular
    /// order.
    ///
    /// A callback that starts a wait which is covered already recurses, so take all that its result
    /// covers before you wait again. One that owns the publisher keeps the watermark open.
    ///
    /// ```
    /// let (publisher, mark) = commitwait::watermark(0);
    /// let (sender, results) = std::sync::mpsc::channel();
    /// mark.wait_callback(100, move |result| sender.send(result).unwrap());
    ///
    /// publisher.advance(150);
    /// assert_eq!(results.try_recv()??.get(), 150);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_callback(
        &self,
        lsn: impl Into<Lsn>,
        callback: impl FnOnce(Result<Lsn, WaitError>) + Send + 'static,
    ) -> Callback {
        Callback::start(Waiter::new(Arc::clone(&self.shared), lsn.into()), callback)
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

    /// Returns the lowest position that someone waits for and that is not yet covered. It is exact
    /// only at rest, and its cost grows with the number of waiters.
    pub fn lowest_awaited(&self) -> Option<Lsn> {
        self.shared.lowest_awaited()
    }

    /// Returns why the watermark is closed, or `None` while it is open. This is the value that was
    /// passed to [`close`](Publisher::close), or else an error which says that the publisher was
    /// dropped.
    pub fn close_cause(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        self.shared.read().1.map(CloseReason::cause)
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

    /// Like [`closed`](Watermark::closed), with a future that borrows nothing.
    pub fn closed_owned(&self) -> OwnedClosed {
        OwnedClosed::new(Arc::clone(&self.shared))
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
