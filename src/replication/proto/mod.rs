//! The protocol, with no socket, timer or runtime.
//!
//! The state machines here take input through `handle_*` methods and yield output through `poll_*`
//! methods. The time is an argument. The chapter on take-over in `design.md` explains
//! [`configuration`], [`election`], [`hard_state`] and [`history`], and the model in `tests/model`
//! drives them.

pub(crate) mod configuration;
pub(crate) mod election;
pub(crate) mod hard_state;
pub(crate) mod history;
pub(crate) mod holds;
pub(crate) mod identity;
mod liveness;
pub(crate) mod progress;
pub(crate) mod rows;
pub(crate) mod scram;
pub(crate) mod vote;
pub(crate) mod walreceiver;
pub(crate) mod walsender;
pub(crate) mod wire;

pub(crate) use liveness::Now;
