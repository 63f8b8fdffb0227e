//! Finds out whether a silent peer is still there. Time is an argument.

use std::time::Duration;

use tokio::time::Instant;

use super::error::{CHECK_PEER, ErrorKind, Result};

/// Pings a peer after half of the timeout's silence, and gives up after all of it.
#[derive(Debug)]
pub(super) struct Liveness {
    timeout: Option<Duration>,
    heard: Instant,
    pinged: Option<Instant>,
}

impl Liveness {
    pub(super) fn new(timeout: Option<Duration>, now: Instant) -> Liveness {
        Liveness { timeout, heard: now, pinged: None }
    }

    pub(super) fn heard(&mut self, now: Instant) {
        (self.heard, self.pinged) = (now, None);
    }

    /// When [`Liveness::needs_ping`] next has something to say. It never gets earlier.
    pub(super) fn deadline(&self) -> Option<Instant> {
        // Counting from the ping gives the peer its half, even if it was we who stood still.
        self.pinged.unwrap_or(self.heard).checked_add(self.timeout? / 2)
    }

    pub(super) fn needs_ping(&mut self, now: Instant) -> Result<bool> {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Ok(false);
        }
        match self.pinged.replace(now) {
            None => Ok(true),
            Some(_) => {
                let silence = now - self.heard;
                Err(ErrorKind::TimedOut
                    .error(format_args!("the peer was silent for {silence:.1?}; {CHECK_PEER}")))
            }
        }
    }
}
