//! The error of a failed wait.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use crate::Lsn;

/// A wait ended before its position was covered: **the outcome is unknown**.
///
/// This is not an abort. The record may already be durable, or become so later, so a client must
/// be told neither "committed" nor "failed".
///
/// [`source`](Error::source) is the very value that was passed to `close`:
///
/// ```
/// use std::{error::Error, io};
/// use commitwait::WaitErrorKind;
///
/// let (publisher, mark) = commitwait::watermark(10);
/// publisher.close(io::Error::from(io::ErrorKind::StorageFull));
///
/// let error = mark.wait_blocking(20).unwrap_err();
/// assert_eq!(error.kind(), WaitErrorKind::Closed);
/// assert_eq!((error.reached().get(), error.target().get()), (10, 20));
/// let cause = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
/// assert_eq!(cause.kind(), io::ErrorKind::StorageFull);
/// ```
#[derive(Clone, Debug)]
pub struct WaitError(Arc<Details>);

/// The fields of a [`WaitError`]. They are behind a pointer, so that a wait's result fits in two
/// registers.
#[derive(Debug)]
struct Details {
    kind: WaitErrorKind,
    target: Lsn,
    reached: Lsn,
    cause: Option<Arc<dyn Error + Send + Sync>>,
}

/// Why a wait ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitErrorKind {
    /// The watermark was closed, with a cause.
    Closed,
    /// The last publisher was dropped.
    Dropped,
    /// The time ran out. The watermark may yet cover the position.
    TimedOut,
    /// Standbys have acknowledged the position, but may have begun after its record. Nothing is
    /// closed, and waits for later positions can succeed.
    Unverified,
}

impl WaitError {
    pub(crate) fn timed_out(target: Lsn, reached: Lsn) -> WaitError {
        WaitError(Arc::new(Details { kind: WaitErrorKind::TimedOut, target, reached, cause: None }))
    }

    #[cfg(feature = "replication")]
    pub(crate) fn unverified(target: Lsn, cause: String) -> WaitError {
        let (kind, reached) = (WaitErrorKind::Unverified, Lsn::ZERO);
        let cause = Some(Arc::from(Box::<dyn Error + Send + Sync>::from(cause)));
        WaitError(Arc::new(Details { kind, target, reached, cause }))
    }

    /// Returns why the wait ended.
    pub fn kind(&self) -> WaitErrorKind {
        self.0.kind
    }

    /// Returns the position that was waited for.
    pub fn target(&self) -> Lsn {
        self.0.target
    }

    /// Returns the position that the watermark had reached.
    pub fn reached(&self) -> Lsn {
        self.0.reached
    }
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, target, reached, cause } = &*self.0;
        let what = match kind {
            WaitErrorKind::Closed => "the wait was ended",
            WaitErrorKind::Dropped => "the publisher was dropped",
            WaitErrorKind::TimedOut => "time ran out",
            WaitErrorKind::Unverified => "its acknowledgements do not prove it",
        };
        write!(f, "outcome unknown: waited for {target}, but {what}")?;
        if *reached > Lsn::ZERO {
            write!(f, " at {reached}")?;
        }
        cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl Error for WaitError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

/// Why a watermark is closed.
#[derive(Clone, Debug)]
pub(crate) enum CloseReason {
    Closed(Arc<dyn Error + Send + Sync>),
    Dropped,
}

impl CloseReason {
    pub(crate) fn because(cause: impl Into<Box<dyn Error + Send + Sync>>) -> CloseReason {
        CloseReason::Closed(Arc::from(cause.into()))
    }

    pub(super) fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        match self {
            CloseReason::Closed(cause) => &**cause,
            CloseReason::Dropped => &PublisherDropped,
        }
    }

    #[cold]
    pub(crate) fn error(&self, target: Lsn, reached: Lsn) -> WaitError {
        let (kind, cause) = match self {
            CloseReason::Closed(cause) => (WaitErrorKind::Closed, Some(Arc::clone(cause))),
            CloseReason::Dropped => (WaitErrorKind::Dropped, None),
        };
        WaitError(Arc::new(Details { kind, target, reached, cause }))
    }
}

/// The cause of a close that was given none.
#[derive(Debug)]
struct PublisherDropped;

impl fmt::Display for PublisherDropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the publisher was dropped")
    }
}

impl Error for PublisherDropped {}
