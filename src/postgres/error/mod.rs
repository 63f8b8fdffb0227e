//! What can go wrong between a service and its cluster.

mod refusal;

use std::sync::Arc;
use std::{error, fmt, io};

use crate::watermark::CloseReason;
use crate::{Lsn, WaitError, conninfo};

/// Why a monitor or a token could not be made, or why a wait ended.
///
/// The message says what happened and what to do, and never holds a password.
///
/// ```
/// use std::error::Error as _;
/// use commitwait::WaitError;
/// use commitwait::postgres::{Error, ErrorKind};
///
/// fn failed_over(error: &WaitError) -> bool {
///     let cause = error.source().and_then(|cause| cause.downcast_ref::<Error>());
///     cause.is_some_and(|cause| cause.kind() == ErrorKind::OtherHistory)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    source: Option<Arc<dyn error::Error + Send + Sync>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The connection string, a file that it names, or a policy cannot be used, or a connection
    /// that was declared direct is not.
    Invalid,
    /// The server cannot be reached for now. A monitor that has connected once keeps trying.
    Unavailable,
    /// The server turned down a login or a query, lacks a function or view that is needed, or had
    /// its certificate turned down.
    Denied,
    /// The monitor's role does not have `pg_read_all_stats`.
    MissingPrivilege,
    /// The server is a standby, or a primary that has been replaced.
    NotPrimary,
    /// The text is not a token.
    InvalidToken,
    /// No token or origin was made, because the work is not committed, or may not be flushed yet.
    NotFlushed,
    /// The position is not known to be in the primary's WAL: there was a failover, WAL was lost,
    /// or the token is from another cluster.
    OtherHistory,
    /// The runtime that ran the monitor or the reader has shut down.
    Stopped,
}

impl Error {
    pub(super) const ENDED: &str = "the transaction had ended already, so nothing was committed \
        now; look for a ROLLBACK or COMMIT in its SQL, or a nested begin() that failed or was dropped";
    pub(super) const NESTED: &str = "a nested transaction commits nothing, and this one has been \
        rolled back; take the token from the outermost";

    /// Returns what kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Error {
        Error { kind, message: message.into(), source: None }
    }

    pub(crate) fn config(message: impl Into<Arc<str>>) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    pub(super) fn other_history(message: impl Into<Arc<str>>) -> Error {
        Error::new(ErrorKind::OtherHistory, message)
    }

    pub(crate) fn stopped() -> Error {
        Error::new(
            ErrorKind::Stopped,
            "the monitor or reader has stopped, along with its runtime; connect a new one",
        )
    }

    pub(crate) fn malformed() -> Error {
        Error::new(
            ErrorKind::Denied,
            "the server does not answer as PostgreSQL does; check the address",
        )
    }

    /// Returns the error for a server's or a pooler's refusal with this SQLSTATE.
    pub(super) fn refusal(code: &str, message: &str) -> Error {
        let (kind, message) = refusal::classify(code, message);
        Error::new(kind, message)
    }

    pub(crate) fn client(error: tokio_postgres::Error) -> Error {
        let cause = error::Error::source(&error);
        let is_transient = match cause.and_then(|cause| cause.downcast_ref::<io::Error>()) {
            // TLS reports a bad certificate as invalid data.
            Some(io) => io.kind() != io::ErrorKind::InvalidData,
            None => error.is_closed(),
        };
        let kind = if is_transient { ErrorKind::Unavailable } else { ErrorKind::Denied };
        let converted = match (error.as_db_error(), cause) {
            (Some(refusal), _) => Error::refusal(refusal.code().code(), refusal.message()),
            (None, Some(cause)) => Error::new(kind, format!("{error}: {cause}")),
            (None, None) => Error::new(kind, error.to_string()),
        };
        converted.caused_by(error)
    }

    pub(super) fn caused_by(self, source: impl error::Error + Send + Sync + 'static) -> Error {
        Error { source: Some(Arc::new(source)), ..self }
    }

    /// Returns the same error, with `place` in its message.
    pub(crate) fn at(self, place: impl fmt::Display) -> Error {
        Error { message: format!("{place}: {self}").into(), ..self }
    }

    /// Joins the errors of two hosts, keeping the kind of the one that is likelier to be the
    /// primary.
    pub(super) fn and(self, other: Error) -> Error {
        let message = format!("{self}; {other}").into();
        let weight = |error: &Error| match error.kind {
            ErrorKind::NotPrimary => 0,
            ErrorKind::Unavailable => 1,
            // An error from a server that does answer will not clear by itself.
            _ => 2,
        };
        Error { message, ..if weight(&other) > weight(&self) { other } else { self } }
    }

    /// Joins the errors of two tries at one host. The first may only mean that TLS was the wrong
    /// way.
    pub(super) fn then(self, second: Error) -> Error {
        if self.message == second.message {
            return second;
        }
        Error { message: format!("{self}; on a second try: {second}").into(), ..second }
    }

    /// Returns the error of a wait for `target` that this error kept from starting.
    pub(super) fn ends_wait(self, target: Lsn) -> WaitError {
        CloseReason::because(self).error(target, Lsn::ZERO)
    }
}

impl From<conninfo::Error> for Error {
    fn from(error: conninfo::Error) -> Error {
        Error::config(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
