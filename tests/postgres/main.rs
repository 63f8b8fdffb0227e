//! The PostgreSQL bridge and `commitwait pg-wait`, against servers that the tests start.

#![cfg(all(unix, feature = "cli"))]

mod command;
mod connecting;
mod failover;
mod harness;
mod senders;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod tokens;
mod waits;
