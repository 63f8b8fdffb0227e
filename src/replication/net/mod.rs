//! Connections: the transport, TLS, authentication, timers, and finding the primary.

pub(crate) mod client;
pub(crate) mod connect;
pub(crate) mod credentials;
pub(crate) mod discovery;
pub(crate) mod handshake;
pub(crate) mod hosts;
pub(crate) mod link;
#[cfg_attr(not(target_os = "linux"), path = "owner_unknown.rs")]
mod owner;
pub(crate) mod time;
pub(crate) mod transport;
