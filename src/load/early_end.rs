//! Why a run ended before its time.

use std::fmt;
use std::time::Duration;

use super::units::counted;

/// Why a run ended before its time. Its figures so far still hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlyEnd {
    /// The run could not start, for this reason, which begins with the name of a setting if one is
    /// to blame.
    Refused(String),
    /// A commit returned an error.
    Failed {
        /// The client whose commit was the first to fail.
        client: usize,
        /// The error's text.
        error: String,
    },
    /// A commit panicked, with this message.
    Panicked(String),
    /// No commit completed for the [stall timeout](super::Load::stall_timeout).
    Stalled {
        /// The clients that had not finished.
        waiting: usize,
        /// The stall timeout.
        timeout: Duration,
    },
    /// The future given to [`Load::interrupt_on`](super::Load::interrupt_on) completed.
    Interrupted,
    /// The caller of [`Load::run_phase`](super::Load::run_phase) found that no more commits can
    /// complete, for this reason.
    Blocked(String),
}

impl EarlyEnd {
    /// Says what happened in one word.
    pub(super) fn word(&self) -> &'static str {
        match self {
            EarlyEnd::Refused(_) => "refused",
            EarlyEnd::Failed { .. } => "failed",
            EarlyEnd::Panicked(_) => "panicked",
            EarlyEnd::Stalled { .. } => "stalled",
            EarlyEnd::Interrupted => "interrupted",
            EarlyEnd::Blocked(_) => "blocked",
        }
    }
}

impl fmt::Display for EarlyEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            EarlyEnd::Refused(reason) | EarlyEnd::Blocked(reason) => f.write_str(reason),
            EarlyEnd::Failed { client, error } => {
                write!(f, "a commit of client {client} failed: {error}")
            }
            EarlyEnd::Panicked(message) => write!(f, "a commit panicked: {message}"),
            EarlyEnd::Stalled { waiting, timeout } => {
                let clients = counted(*waiting as u64, "client");
                write!(f, "stall: no commit has completed for {timeout:?}, with {clients} waiting")
            }
            EarlyEnd::Interrupted => f.write_str("interrupted"),
        }
    }
}
