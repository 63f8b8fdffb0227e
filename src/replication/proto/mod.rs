//! The protocol, with no socket, timer or runtime.
//!
//! The state machines here take input through `handle_*` methods and yield output through `poll_*`
//! methods. The time is an argument.

pub(crate) mod lineage;
mod liveness;
pub(crate) mod rows;
pub(crate) mod scram;
pub(crate) mod standing;
pub(crate) mod takeover;
pub(crate) mod vote;
pub(crate) mod walreceiver;
pub(crate) mod walsender;
pub(crate) mod wire;

pub(crate) use liveness::Now;
