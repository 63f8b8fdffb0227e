//! Quorum commit across processes, on PostgreSQL's streaming protocol.
//!
//! ```
//! use commitwait::Lsn;
//! use commitwait::replication::{Durability, Listen, Primary, Standby};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (here, there) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! let primary = Primary::builder(&here)
//!     .policy("ANY 1 (a, b)".parse()?)
//!     .listen(Listen::on("127.0.0.1:0"))
//!     .open()
//!     .await?;
//!
//! // In another process:
//! let url = primary.local_addr().unwrap().into();
//! let (standby, mut applier) = Standby::builder(&there, url, "a").open_applying(Lsn::ZERO).await?;
//! tokio::spawn(async move {
//!     while let Ok(Some(record)) = applier.next().await {
//!         println!("applying {:?}", record.data());
//!         let end = record.end();
//!         applier.mark_applied(end);
//!     }
//! });
//!
//! let commit = primary.commit("set x = 1", Durability::RemoteApply).await?;
//! assert!(commit.is_replicated() && standby.applied().get() >= commit.lsn());
//! # primary.shutdown().await?;
//! # Ok(standby.shutdown().await?) }
//! ```
//!
//! `pg_receivewal` can be a synchronous standby, `pg_recvlogical` prints the records, and `psql`
//! can look at a node. A service whose primary can change opens a [`Node`] on each machine, which has
//! [`Primary`] and [`Standby`] as views.

// Each of these uses only those in the groups before it, which `tests/layers.rs` checks.
mod leader;

mod error;

mod durability;
mod position;
mod status;

mod config;

mod proto;

mod net;
mod store;

mod log;
mod offline;

mod node;

mod applier;
mod server;

mod roles;

mod primary;
mod standby;

mod failover;

mod service;

#[cfg(any(test, commitwait_fuzz))]
#[cfg_attr(commitwait_fuzz, allow(dead_code, reason = "the harnesses use a part"))]
pub(crate) mod tests;

pub use applier::{Applier, ApplyFrom};
pub use config::{Listen, Url};
pub use durability::Durability;
pub use error::{Error, ErrorKind};
pub use failover::TakeOver;
pub use leader::Leader;
pub use net::client::Client;
pub use offline::{Rewound, Salvaged, Trim, Trimmed, backup, force_rewind, rewind, salvage};
pub use position::Position;
pub use primary::{Commit, Primary, PrimaryBuilder, PrimaryRequirement};
pub use service::{Node, NodeBuilder};
pub use standby::{Standby, StandbyBuilder};
pub use status::{
    Alert, AlertKind, Histogram, Lag, Lags, NoVoteKind, PolicyInForce, SlotLossKind, SlotStatus,
    StandbyState, Status, StreamKind, StreamStatus, TakeOverOutcome, TakeOverPlan,
};
