//! The PostgreSQL bridge and `commitwait pg-wait`, against servers that the tests start.

#![cfg(all(unix, feature = "cli"))]

mod command;
mod connecting;
#[cfg(all(feature = "deadpool-postgres-0_15", feature = "sqlx-0_8", feature = "sqlx-0_9"))]
mod drivers;
mod failover;
mod harness;
mod load;
mod lost_history;
mod pooler;
mod random;
mod reader;
mod runs;
mod senders;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod tokens;
mod waits;
