//! The event for a standby that has stopped.
//!
//! It has this module as its target, so that a program which prints the error itself, as the
//! command does, can turn it off.

use crate::replication::{Error, Url};

pub(super) fn report(upstream: &Url, error: &Error) {
    tracing::error!(%upstream, %error, "the standby has stopped");
}
