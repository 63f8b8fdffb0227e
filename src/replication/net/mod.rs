//! Connections: the transport, TLS, authentication and timers.

pub(crate) mod client;
pub(crate) mod connect;
pub(crate) mod credentials;
pub(crate) mod handshake;
pub(crate) mod link;
#[cfg_attr(not(target_os = "linux"), path = "owner_unknown.rs")]
mod owner;
pub(crate) mod time;
pub(crate) mod transport;
