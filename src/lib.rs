//! Await a log position.
//!
//! A commit may be reported only once enough copies of the log cover its position. Committers
//! await that position, an [`Lsn`]; whoever hears from the disk or the standbys publishes how far
//! they have got; and exactly the covered futures wake. Neither side takes a lock.
//!
//! ```
//! use commitwait::{Ack, Mode, Quorum};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let quorum = Quorum::new("ANY 2 (a, b, c)".parse()?);
//! let (mut a, mut b) = (quorum.connect("a")?, quorum.connect("b")?);
//!
//! let commit = tokio::spawn(quorum.wait_owned(100, Mode::Flush));
//! a.ack(Ack::flushed(100))?;
//! b.ack(Ack::flushed(120))?;
//! assert!(commit.await??.is_replicated());
//! # Ok(()) }
//! ```
//!
//! - [`watermark()`] makes one position that only rises, and needs no runtime, clock or thread.
//! - [`Quorum`] turns standbys' acknowledgements into watermarks, under a [`Policy`]. A commit
//!   can choose another policy through a [`QuorumRequirement`].
//! - `wal`, `replication` and `postgres`, each behind the cargo feature of that name, are a
//!   write-ahead log, primaries and standbys for it, and waits on a real PostgreSQL cluster.
//!   The features `sqlx-0_8`, `sqlx-0_9` and `deadpool-postgres-0_15` let `postgres` take those
//!   crates' types. `sqlx-0_9` needs Rust 1.94.
//! - `openraft_0_10`, behind the feature `openraft-0_10`, is a log store and commit futures for
//!   openraft, which holds elections.
//! - `load`, behind the feature `load`, is a load tester for any async commit path.
//! - The feature `serde` serialises positions, modes, policies, tokens and the status types.
//!
//! A position is an exclusive end: wait for the end of a record, and if you count entries from 0,
//! publish "index + 1". `Ok` means that the position is covered. A [`WaitError`] means that the
//! **outcome is unknown**, not that the commit failed.
//!
//! An error's text includes that of its cause, so printing the error alone is enough. The `source`
//! of a [`WaitError`] is the value that its watermark was closed with. Not every error has a
//! `source`: a `wal::Error` holds the operating system's error in a field instead.
//!
//! The futures run on any executor. With the default feature `tokio` one that never sleeps
//! spends tokio's cooperative budget, so that a loop over waits that are already covered still
//! yields, and `wait_timeout` uses tokio's timer.
//!
//! Whatever ends waits (an advance, an acknowledgement, a new policy, a close) runs their wakers.
//! If one panics, the others are woken first, and the panic then goes on in that call.

#[cfg(any(feature = "postgres", feature = "replication"))]
mod conninfo;
#[cfg(all(commitwait_fuzz, not(test)))]
pub mod fuzz;
#[cfg(all(test, not(commitwait_loom)))]
mod fuzz;
#[cfg(feature = "load")]
pub mod load;
mod lsn;
#[cfg(feature = "openraft-0_10")]
pub mod openraft_0_10;
#[cfg(feature = "postgres")]
pub mod postgres;
mod quorum;
mod quoting;
#[cfg(feature = "replication")]
pub mod replication;
#[cfg(feature = "serde")]
mod serialize;
mod sync;
#[cfg(feature = "wal")]
pub mod wal;
mod watermark;

pub use lsn::{Lsn, ParseLsnError};
pub use quorum::{
    Ack, AckError, Batch, Changed, ConnectError, Counters, Method, Mode, OwnedQuorumWait,
    ParseModeError, Policy, PolicyError, Quorum, QuorumBuilder, QuorumRequirement, QuorumStatus,
    QuorumWait, Receipt, RequirementWait, StandbyHandle, StandbyStatus, SyncState,
};
#[cfg(feature = "tokio")]
pub use watermark::Deadline;
pub use watermark::{
    Callback, Closed, Demand, OwnedClosed, OwnedWait, Positions, Publisher, RangeError, Tracker,
    Wait, WaitError, WaitErrorKind, Watermark, watermark,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
