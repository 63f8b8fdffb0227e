//! The receiving end of a stream: it checks the server's messages, and decides when to reply.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};

use super::configuration::Configuration;
use super::holds::Holds;
use super::liveness::{Liveness, Now};
use super::wire::backend::Message;
use super::wire::{frontend, malformed};
use crate::replication::error::{ErrorKind, Result};
use crate::wal::Role;
use crate::{Ack, Lsn, Mode};

/// While bytes keep coming, the server gets a reply at least this often. In the middle of a long
/// record no position moves, and the server could take a slow link for a dead one.
const REPLY_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct WalReceiver {
    server: Role,
    liveness: Liveness,
    /// The last reply. It starts at zero, so that the first goes at once: commits that were stored
    /// but not acknowledged on the last connection are waiting for it.
    reported: Ack,
    reported_at: Instant,
    /// Whether a reply is due even if no position has moved.
    owes_reply: bool,
    /// Whether the next reply asks the server for a sign of life.
    pings: bool,
    /// Whether a write, and whether an apply position, is reported without waiting for the next
    /// flush. Each is set for good once a commit waits for it.
    reports_writes: bool,
    reports_applies: bool,
    /// The round of read barriers that has yet to be confirmed.
    round: Option<u64>,
}

/// What one message gives the standby.
pub(crate) enum Received {
    Log {
        /// Bytes of the stream, and the position of the first.
        data: Option<(Lsn, Bytes)>,
        /// The server's durable end.
        flushed: Lsn,
    },
    Released(Lsn),
    Configuration(Box<Configuration>),
    Holds(Holds),
    /// The primary says that it still leads.
    Leading,
}

impl WalReceiver {
    pub(crate) fn new(server: Role, timeout: Option<Duration>, now: Now) -> WalReceiver {
        WalReceiver {
            server,
            liveness: Liveness::new(timeout, now.instant),
            reported: Ack::default(),
            reported_at: now.instant,
            owes_reply: false,
            pings: false,
            reports_writes: false,
            reports_applies: false,
            round: None,
        }
    }

    /// Takes messages off `input` until one has something for the standby. The user has applied the log
    /// up to `applied`.
    pub(crate) fn handle_input(
        &mut self,
        input: &mut BytesMut,
        applied: Lsn,
    ) -> Result<Option<Received>> {
        while let Some(message) = Message::take(input)? {
            return match message {
                Message::Data { start, flushed, bytes } => {
                    Ok(Some(Received::Log { data: Some((start, bytes)), flushed }))
                }
                // If the user has applied more than the primary has, that was in another history.
                Message::Keepalive { flushed, .. }
                    if self.server == Role::Primary && applied > flushed =>
                {
                    Err(ErrorKind::Invalid.error(format_args!(
                        "applying was to resume from {applied}, but the primary's log ends at \
                         {flushed}; build the state again, from the start or from a backup"
                    )))
                }
                Message::Keepalive { flushed, wants_reply } => {
                    self.owes_reply |= wants_reply;
                    Ok(Some(Received::Log { data: None, flushed }))
                }
                Message::Released(lsn) => Ok(Some(Received::Released(lsn))),
                Message::Configuration(it) => Ok(Some(Received::Configuration(it))),
                Message::Holds(holds) => Ok(Some(Received::Holds(holds))),
                Message::Leading => Ok(Some(Received::Leading)),
                Message::Round(round) => {
                    self.round = Some(round);
                    continue;
                }
                Message::Report(mode) => {
                    self.reports_writes |= mode == Mode::Write;
                    self.reports_applies |= mode == Mode::Apply;
                    continue;
                }
                Message::Other => continue,
                Message::Complete => Err(ErrorKind::ClosedByPeer.error("the server has shut down")),
                _ => Err(malformed("something else than a stream")),
            };
        }
        Ok(None)
    }

    pub(crate) fn reports_writes(&self) -> bool {
        self.reports_writes
    }

    /// Notes that the server has sent or taken some bytes, and whether a record is half received.
    pub(crate) fn handle_activity(&mut self, is_mid_record: bool, now: Now) {
        self.liveness.heard(now.instant);
        self.owes_reply |= is_mid_record && now.instant >= self.reported_at + REPLY_INTERVAL;
    }

    /// The time at which to call [`WalReceiver::handle_timeout`].
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.liveness.deadline()
    }

    /// Pings a server that is silent, and fails if it has not answered the last ping.
    pub(crate) fn handle_timeout(&mut self, now: Now) -> Result<()> {
        self.pings |= self.liveness.needs_ping(now.instant)?;
        Ok(())
    }

    /// Adds a reply with the log's positions to `out`, if one is due. The log has `received` so much.
    pub(crate) fn poll_transmit(&mut self, out: &mut BytesMut, ack: Ack, received: Lsn, now: Now) {
        let has_moved = ack.flush != self.reported.flush
            || (ack.write != self.reported.write && self.reports_writes)
            || (ack.apply != self.reported.apply
                && (self.reports_applies || ack.flush >= received));
        // A server that does not read gets one reply when it does, and not a backlog.
        if !out.is_empty() {
            return;
        }
        // A promise ends the stream before it is stored, so no round is confirmed after one.
        if let Some(round) = self.round.take() {
            frontend::put_confirmed(out, round);
        }
        if has_moved || self.owes_reply || self.pings {
            frontend::put_reply(out, ack, self.pings, now.timestamp);
            (self.reported, self.reported_at) = (ack, now.instant);
            (self.owes_reply, self.pings) = (false, false);
        }
    }
}
