//! The application's own connections, in each driver that we support, and what is read from them.

mod after_commit;
mod backend_key;
mod commit;
#[cfg(feature = "deadpool-postgres-0_15")]
mod deadpool;
mod origin;
#[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9"))]
mod sqlx;
mod tokio_postgres;

use std::pin::pin;
use std::task::{Context, Waker};

pub use self::origin::Origin;

/// A connection that commits, from which a [`Token`](super::Token) or an
/// [`Origin`] can be read. This trait is sealed.
///
/// | type | feature |
/// |---|---|
/// | `&tokio_postgres::Client` | `postgres` |
/// | `&deadpool_postgres::Client` | `deadpool-postgres-0_15` |
/// | `&mut sqlx::PgConnection`, `&mut sqlx::pool::PoolConnection<Postgres>` | `sqlx-0_8`, `sqlx-0_9` |
pub trait Connection: sealed::Connection {}

/// An open transaction, which [`Token::commit`](super::Token::commit) can commit. This trait is
/// sealed.
///
/// | type | feature |
/// |---|---|
/// | `tokio_postgres::Transaction` | `postgres` |
/// | `deadpool_postgres::Transaction` | `deadpool-postgres-0_15` |
/// | `sqlx::Transaction<Postgres>` | `sqlx-0_8`, `sqlx-0_9` |
pub trait Transaction: sealed::Transaction {}

pub(super) mod sealed {
    use crate::postgres::Error;

    pub trait Connection: Send {
        /// Sends `sql` as one message, and returns the values of all its rows, except nulls.
        fn texts(&mut self, sql: &str) -> impl Future<Output = Result<Vec<String>, Error>> + Send;

        /// Returns `true` if the driver logged in to the server itself, and not to a pooler.
        fn is_direct(&mut self) -> impl Future<Output = Result<bool, Error>> + Send;

        /// Returns what [`remember`](Connection::remember) was given on this connection.
        fn recall(&mut self) -> impl Future<Output = Option<String>> + Send {
            async { None }
        }

        /// Keeps `text` with a pool's connection. It must have no quote, and at most 63 bytes.
        fn remember(&mut self, _text: &str) -> impl Future<Output = Result<(), Error>> + Send {
            async { Ok(()) }
        }
    }

    pub trait Transaction: Send {
        /// Runs `sql` as [`Connection::texts`] does, and ends the transaction. It fails without
        /// running `sql` if the transaction is nested, has failed, or has ended on the server.
        ///
        /// A driver ends its transaction whether or not the server has one. So `sql` must commit
        /// and then begin an empty transaction, whose rollback is sent but not waited for.
        fn end_with(self, sql: &str) -> impl Future<Output = Result<Vec<String>, Error>> + Send;
    }
}

/// The pools give a connection no place for our data, but they cache the names of a statement's
/// columns. So a text is kept as the name of a column of this statement, which is never run.
#[cfg(any(feature = "deadpool-postgres-0_15", feature = "sqlx-0_8", feature = "sqlx-0_9"))]
mod memo {
    pub(super) const RECALL: &str = "EXECUTE commitwait_origin";

    pub(super) fn remember(text: &str) -> String {
        format!("PREPARE commitwait_origin AS SELECT 1 AS \"{text}\"")
    }
}

/// Sends a driver's request, which it does on the first poll, and leaves the answer unread.
fn send_only(request: impl Future) {
    let _ = pin!(request).poll(&mut Context::from_waker(Waker::noop()));
}
