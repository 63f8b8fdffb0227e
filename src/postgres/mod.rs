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
//! # async fn demo(mut client: tokio_postgres::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let monitor = Monitor::connect("postgres://monitor@db1,db2,db3/shop").await?;
//! let one_copy = monitor.require("ANY 1 (db1, db2, db3)".parse()?)?;
//!
//! let transaction = client.transaction().await?;
//! transaction.execute("INSERT INTO orders VALUES (1)", &[]).await?;
//! let token = Token::commit(transaction).await?;
//!
//! one_copy.wait(token, Mode::Flush).await?;
//! # Ok(()) }
//! ```
//!
//! [`Token::commit`] also takes a [`Transaction`] of sqlx or deadpool. On a direct connection, an
//! [`Origin`] saves the token's query. A [`Reader`] finds a replica that has the token's commit.
//!
//! # How this differs from synchronous commit
//!
//! **Others can see the data before it is replicated.** It is visible, and its locks are released,
//! at `COMMIT`. Only the one who waits is held back.
//!
//! As there, a failed wait is not a rollback: a [`WaitError`](crate::WaitError) means that the
//! outcome is unknown. Its source is an [`Error`] that says why.

mod client;
mod error;
#[cfg(test)]
mod fixtures;
mod monitor;
mod probe;
mod reader;
mod rounds;
mod schedule;
mod token;
mod topology;

pub use client::{Connection, Origin, Transaction};
pub use error::{Error, ErrorKind};
pub use monitor::{Monitor, MonitorBuilder, Replicas, Requirement, Status};
pub use probe::StandbyStatus;
#[cfg(all(feature = "load", feature = "deadpool-postgres-0_15"))]
pub(crate) use probe::find_primary;
pub use reader::Reader;
pub use token::Token;
