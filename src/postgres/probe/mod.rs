//! Our own connections to a cluster's hosts, the queries that we send, and what the answers say.
//!
//! The [topology](super::topology) draws the conclusions.

mod challenge;
mod connector;
mod endpoint;
mod marker;
mod poller;
mod receiver;
mod senders;
mod server;
mod session;
mod standby;
mod survey;

#[cfg(all(feature = "load", feature = "deadpool-postgres-0_15"))]
pub(crate) use connector::find_primary;
pub(super) use connector::{Connector, RESPONSE_TIMEOUT};
pub(super) use marker::{MARKER_INTERVAL, may_end_inside_a_record, write_marker};
pub(super) use poller::{Poller, Snapshot};
pub(super) use receiver::{Receiver, Recovery};
pub(super) use server::{Primary, Server, ServerId};
pub(super) use session::Session;
pub use standby::StandbyStatus;
pub(super) use standby::{ConnectionId, check_names};
pub(super) use survey::{Stream, Survey, Surveyor};
