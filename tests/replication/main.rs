//! Replication between real processes over loopback: the command, and PostgreSQL's own clients.

#![cfg(all(feature = "cli", unix))]

mod backups;
mod certificates;
mod clients;
mod cluster;
mod command;
mod drivers;
#[cfg(target_os = "linux")]
mod input;
mod metrics;
mod mistakes;
mod node;
mod policies;
mod readers;
mod restarts;
mod samples;
mod security;
#[cfg(target_os = "linux")]
mod soak;
mod sockets;
#[cfg(target_os = "linux")]
mod supervision;
#[path = "../support/mod.rs"]
mod support;
mod take_over;
#[cfg(target_os = "linux")]
mod users;
