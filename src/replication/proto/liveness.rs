//! Finds out whether a silent peer is still there.

use std::time::{Duration, Instant};

use super::wire::Timestamp;
use crate::Lsn;
use crate::replication::error::{CHECK_PEER, ErrorKind, Result};

/// A peer that falls this far behind is asked for a reply, and again after each such stretch.
const REPORT_BYTES: u64 = 256 << 10;

/// The time, by the two clocks that the protocol needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) timestamp: Timestamp,
}

/// Pings a peer after half of the timeout's silence, and gives up after all of it.
#[derive(Debug)]
pub(crate) struct Liveness {
    timeout: Option<Duration>,
    heard: Instant,
    pinged: Option<Instant>,
    /// How much had been sent when the peer was last asked to report its progress.
    asked_at: Lsn,
}

impl Liveness {
    pub(crate) fn new(timeout: Option<Duration>, now: Instant) -> Liveness {
        Liveness { timeout, heard: now, pinged: None, asked_at: Lsn::ZERO }
    }

    pub(crate) fn heard(&mut self, now: Instant) {
        (self.heard, self.pinged) = (now, None);
    }

    /// Returns `true` if a request for a reply should follow what has been `sent`.
    ///
    /// On a slow link a ping waits behind all that the network holds, and may arrive too late. So
    /// requests are spread through a backlog, and the peer answers each one as it gets there.
    pub(crate) fn needs_progress_report(&mut self, sent: Lsn, received: Lsn) -> bool {
        let unanswered = sent.get().saturating_sub(received.max(self.asked_at).get());
        let is_due = self.timeout.is_some() && unanswered >= REPORT_BYTES;
        if is_due {
            self.asked_at = sent;
        }
        is_due
    }

    /// The time at which to call [`Liveness::needs_ping`]. It never gets earlier.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        // The peer gets half of the timeout after the ping, even if this process was paused.
        self.pinged.unwrap_or(self.heard).checked_add(self.timeout? / 2)
    }

    /// Returns `true` if the peer should be pinged now, and fails if it has not answered a ping.
    pub(crate) fn needs_ping(&mut self, now: Instant) -> Result<bool> {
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
