//! A log store and commit futures for [openraft] 0.10.
//!
//! [`LogStore`] keeps a node's entries and its vote in a [`Shard`](crate::wal::Shard), so any
//! number of groups can share one directory and each sync. [`Commits`] turns the node's progress
//! into watermarks, and ends each proposal when its leader's term ends. Either can be used without
//! the other. The state machine and the network are yours.
//!
//! ```
//! use std::sync::Arc;
//!
//! use commitwait::openraft_0_10::{Commits, LogStore};
//! use openraft::storage::RaftStateMachine;
//! use openraft::{Raft, RaftNetworkFactory, network::NetSnapshot};
//!
//! openraft::declare_raft_types!(Types: D = String, R = String);
//!
//! async fn run<N, M>(network: N, machine: M) -> Result<(), Box<dyn std::error::Error>>
//! where
//!     N: RaftNetworkFactory<Types, Network: NetSnapshot<Types, SnapshotData = M::SnapshotData>>,
//!     M: RaftStateMachine<Types>,
//! {
//!     let store = LogStore::<Types>::open_async("data/raft").await?;
//!     let log = store.handle();
//!     let raft = Raft::new(1, Arc::default(), network, store, machine).await?;
//!     let commits = Commits::new(&raft);
//!
//!     // Once this node leads:
//!     let mut proposal = commits.propose("set x = 1".to_owned()).await?;
//!     println!("committed as {}", proposal.committed().await?);
//!
//!     raft.shutdown().await?;
//!     Ok(log.close().await?)
//! }
//! ```
//!
//! The module and its cargo feature, `openraft-0_10`, are named for openraft's version, so that
//! support for a later one can stand beside them.

mod commits;
mod encoding;
mod migrate;
mod proposal;
mod reader;
mod store;
#[cfg(all(test, not(commitwait_loom)))]
mod tests;

pub use self::commits::Commits;
pub use self::proposal::{Proposal, ProposalError};
pub use self::reader::LogReader;
pub use self::store::{LogHandle, LogStore};
