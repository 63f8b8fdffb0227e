//! What more than one benchmark uses.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub(crate) mod acks;
#[cfg(feature = "replication")]
pub(crate) mod cluster;
pub(crate) mod configurable;
pub(crate) mod contenders;
pub(crate) mod cycle;
pub(crate) mod harness;
pub(crate) mod list;
#[cfg(any(feature = "postgres", feature = "replication"))]
#[path = "../../tests/support/mod.rs"]
pub(crate) mod postgres;
pub(crate) mod quorums;
pub(crate) mod standbys;
pub(crate) mod workloads;
