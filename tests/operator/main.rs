//! The real command on the real file system, in the hands of a careless operator.

#![cfg(all(feature = "cli", unix))]

mod commands;
mod escapes;
mod files;
#[path = "../replication/node.rs"]
#[allow(dead_code, reason = "the tests of replication use the rest")]
mod node;
mod resources;
#[path = "../support/mod.rs"]
mod support;
