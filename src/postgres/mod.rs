//! Commit futures for an existing PostgreSQL cluster.
//!
//! Under synchronous replication each waiting commit holds a database connection. Here a service
//! commits with `synchronous_commit = local`, reads a [`Token`], returns the connection to its
//! pool, and awaits the standbys. One [`Monitor`] connection serves all who wait.
//!
//! ```no_run
//! use commitwait::Mode;
//! use commitwait::postgres::{Monitor, Token};
//!
//! # async fn demo(pool: deadpool_postgres::Pool) -> Result<(), Box<dyn std::error::Error>> {
//! let monitor = Monitor::connect("postgres://monitor@db1,db2,db3/shop").await?;
//! let one_copy = monitor.require("ANY 1 (db1, db2, db3)".parse()?)?;
//!
//! let client = pool.get().await?;
//! client.execute("INSERT INTO orders VALUES (1)", &[]).await?;
//! let token = Token::after_commit(&client).await?;
//! drop(client);
//!
//! one_copy.wait(token, Mode::Flush).await?;
//! # Ok(()) }
//! ```
//!
//! # How this differs from synchronous commit
//!
//! - **Others can see the data before it is replicated.** It is visible, and its locks are
//!   released, at `COMMIT`. Only the one who waits is held back.
//! - **An apply wait can lag until more WAL is flushed.** A token can point into the middle of
//!   another transaction's record, which a standby cannot apply until the rest is sent.
//!
//! As there, a failed wait is not a rollback: a [`WaitError`](crate::WaitError) means that the
//! outcome is unknown. Its source is an [`Error`] that says why.

mod driver;
mod endpoint;
mod error;
mod history;
mod monitor;
mod policy_quorum;
mod positions;
mod publisher;
mod replicas;
mod requirement;
mod rounds;
mod schedule;
mod session;
mod shared;
mod snapshot;
mod standby;
#[cfg(test)]
mod tests;
mod token;

pub use error::{Error, ErrorKind};
pub use monitor::{Monitor, MonitorBuilder, Status};
pub use replicas::Replicas;
pub use requirement::Requirement;
pub use standby::StandbyStatus;
pub use token::Token;
