//! Why the service could not start, or a commit failed.

use std::error::Error as _;
use std::fmt;
use std::time::Duration;

use commitwait::{WaitError, postgres};
use deadpool_postgres::{HookError, PoolError};

/// How long each step before a run may take.
pub const SETUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum Error {
    /// What the user asked for cannot work on any cluster.
    Usage(String),
    Failed(String),
}

impl Error {
    /// Returns the same error, with `place` in its message.
    pub fn at(self, place: impl fmt::Display) -> Error {
        match self {
            Error::Usage(message) => Error::Usage(format!("{place}: {message}")),
            Error::Failed(message) => Error::Failed(format!("{place}: {message}")),
        }
    }
}

/// Awaits `step`, and says that it was `what` if it fails or takes longer than `limit`.
pub async fn within<T>(
    limit: Duration,
    what: impl fmt::Display,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Err(Error::Failed(format!("it took more than {limit:?}")));
    tokio::time::timeout(limit, step).await.unwrap_or_else(late).map_err(|error| error.at(what))
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Error {
        match error.kind() {
            postgres::ErrorKind::Invalid => Error::Usage(error.to_string()),
            _ => Error::Failed(error.to_string()),
        }
    }
}

impl From<WaitError> for Error {
    fn from(error: WaitError) -> Error {
        Error::Failed(error.to_string())
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Error {
        Error::Failed(match (error.as_db_error(), error.source()) {
            (Some(refusal), _) => refusal.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}

impl From<PoolError> for Error {
    fn from(error: PoolError) -> Error {
        match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                error.into()
            }
            error => Error::Failed(error.to_string()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Error::Usage(message) | Error::Failed(message)) = self;
        f.write_str(message)
    }
}
