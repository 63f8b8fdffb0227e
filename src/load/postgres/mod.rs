//! A service on a PostgreSQL cluster, as a [`Target`](super::Target): the load of
//! `commitwait load --postgres`.
//!
//! The service's clients share a pool of connections, and commit in one of several [`Way`]s. It
//! writes WAL. It changes no setting but that of its own sessions, and makes no table or slot.
//!
//! ```no_run
//! use commitwait::Mode;
//! use commitwait::load::Load;
//! use commitwait::load::postgres::{Cluster, Transaction, Way};
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = "ANY 1 (a, b)".parse()?;
//! let cluster = Cluster::connect("postgres://me@db1/shop", Some(policy), Mode::Flush).await?;
//! for way in [Way::Local, Way::Direct] {
//!     let service = cluster.service(way, &Transaction::message(400), 8).await?;
//!     println!("{way:?}\n{}", Load::new().run_target(&service).await);
//! }
//! # Ok(()) }
//! ```

mod cluster;
mod service;

use std::time::Duration;

use crate::postgres::{Error, ErrorKind};

pub use cluster::Cluster;
pub use service::{Service, Transaction, Way};

/// How long each step before a run may take.
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);

async fn in_time<T>(what: &str, step: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(SETUP_TIMEOUT, step).await.unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Unavailable, format!("{what} took more than {SETUP_TIMEOUT:?}")))
    })
}
