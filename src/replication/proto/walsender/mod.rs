//! The sending end of a stream: it sends the log, checks the peer's replies, and notices silence.

mod encoder;

use std::time::{Duration, Instant};

use bytes::BytesMut;

use self::encoder::Encoder;
use super::liveness::{Liveness, Now};
use super::wire::command::logical_position;
use super::wire::frontend::{Feedback, MESSAGE_BYTES_MAX};
use super::wire::{Frame, backend, malformed};
use crate::replication::error::Result;
use crate::wal::{ReadCounters, TryRead, Wal};
use crate::{Ack, Lsn, Mode, WaitError, Watermark};

pub(crate) use encoder::Audience;

pub(crate) struct WalSender {
    encoder: Encoder,
    liveness: Liveness,
    state: State,
    /// The durable end when the stream began. The peer is catching up until it has been sent this.
    catch_up_to: Lsn,
    /// The peer's last reply.
    ack: Ack,
    /// The highest position that the peer has stored, or else the one at which it started.
    stored: Lsn,
    /// The generation of the last configuration that the peer has stored.
    generation: u64,
    /// Whether the peer is to hear of each release at once.
    awaits_releases: bool,
    /// Whether the peer has asked for a keepalive, and has not had it yet.
    owes_keepalive: bool,
    /// Whether the peer has asked if this node still leads, and has not been answered.
    is_asked_if_leading: bool,
    /// The latest round of read barriers that the peer was sent, and the latest that it has confirmed.
    round: u64,
    confirmed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Streaming,
    /// The node is shutting down, and the rest of the log is being sent.
    Draining,
    /// All has been sent, and the peer has been asked to acknowledge it.
    AwaitingLastReply,
}

/// How far a stream has got.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    pub(crate) sent: Lsn,
    pub(crate) ack: Ack,
    /// The position from which the peer may yet ask for the log.
    pub(crate) stored: Lsn,
    /// The generation of the last configuration that the peer has stored.
    pub(crate) generation: u64,
    pub(crate) is_catching_up: bool,
    pub(crate) reads: ReadCounters,
}

/// What [`WalSender::poll_transmit`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transmit {
    /// All that can be sent now is in the output.
    Done,
    /// The next bytes are only in the files. Call it again where it may block.
    NeedsFiles,
    /// The node is shutting down, and the peer has stored everything.
    Finished,
}

/// How a stream ends without an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// The peer wants to send commands again.
    CopyDone,
    /// The peer is closing the connection.
    Terminate,
    /// See [`Transmit::Finished`].
    Finished,
}

impl WalSender {
    /// Prepares to send `wal` from `from`. A logical client is sent nothing beyond `shown`. This may
    /// read files.
    pub(crate) fn new(
        wal: &Wal,
        shown: &Watermark,
        from: Lsn,
        audience: Audience,
        timeout: Option<Duration>,
        now: Now,
    ) -> Result<WalSender> {
        let encoder = Encoder::new(wal, shown, from, audience)?;
        let is_logical = matches!(audience, Audience::Logical { .. });
        Ok(WalSender {
            liveness: Liveness::new(timeout, now.instant),
            state: State::Streaming,
            catch_up_to: if is_logical { shown } else { wal.durable() }.get(),
            ack: Ack::default(),
            stored: encoder.sent(),
            generation: 0,
            awaits_releases: false,
            owes_keepalive: false,
            is_asked_if_leading: false,
            round: 0,
            confirmed: 0,
            encoder,
        })
    }

    /// Appends the messages that open the stream.
    pub(crate) fn start(&mut self, out: &mut BytesMut, now: Now) {
        backend::put_stream_start(out);
        self.encoder.put_keepalive(out, false, now.timestamp);
    }

    pub(crate) fn awaits_releases(&self) -> bool {
        self.awaits_releases
    }

    /// Has one of our standbys report each move in `mode` at once, because a commit waits for one.
    pub(crate) fn handle_demand(&mut self, mode: Mode, out: &mut BytesMut) {
        // A standby applies only what it knows to be released.
        self.awaits_releases |= mode == Mode::Apply;
        backend::put_report(out, mode);
    }

    /// Asks the peer to confirm `round`. It must have confirmed the last.
    pub(crate) fn handle_round(&mut self, round: u64, out: &mut BytesMut) {
        debug_assert!(self.confirmed == self.round && round > self.round);
        self.round = round;
        match self.encoder.audience() {
            Audience::Standby { .. } => backend::put_round(out, round),
            // A client of PostgreSQL's promises nothing, and every take-over reckons with that.
            _ => self.confirmed = round,
        }
    }

    /// Returns the latest round that the peer has confirmed, and whether a later one is under way.
    pub(crate) fn confirmed_round(&self) -> (u64, bool) {
        (self.confirmed, self.round > self.confirmed)
    }

    /// Answers a peer that has asked whether this node still leads, once `leads` says so. The peer
    /// does not ask again before it has an answer.
    pub(crate) fn answer_if_leading(&mut self, out: &mut BytesMut, leads: impl FnOnce() -> bool) {
        if self.is_asked_if_leading && leads() {
            self.is_asked_if_leading = false;
            backend::put_leading(out);
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        let (sent, reads) = (self.encoder.sent(), self.encoder.reads());
        let is_catching_up = sent < self.catch_up_to;
        Progress {
            sent,
            ack: self.ack,
            stored: self.stored,
            generation: self.generation,
            is_catching_up,
            reads,
        }
    }

    /// Takes every whole message off `input`, and passes each reply that is valid to `on_reply`.
    pub(crate) fn handle_input(
        &mut self,
        input: &mut BytesMut,
        mut on_reply: impl FnMut(Ack) -> Result<()>,
    ) -> Result<Option<End>> {
        while let Some(frame) = Frame::take(input, MESSAGE_BYTES_MAX)? {
            match Feedback::parse(frame)? {
                Feedback::Reply { ack, wants_answer } => {
                    let ack = self.check(ack)?;
                    on_reply(ack)?;
                    // Some clients never report a flush position.
                    let stored = if ack.flush == Lsn::ZERO { ack.write } else { ack.flush };
                    (self.ack, self.stored) = (ack, self.stored.max(stored));
                    self.owes_keepalive |= wants_answer;
                }
                Feedback::Stored(generation) => self.generation = generation,
                Feedback::AwaitsReleases => self.awaits_releases = true,
                Feedback::Confirmed(round) if round == self.round => self.confirmed = round,
                Feedback::Confirmed(_) => return Err(malformed("a round that it was not sent")),
                Feedback::AsksIfLeading => self.is_asked_if_leading = true,
                Feedback::HotStandby => {}
                Feedback::CopyDone => return Ok(Some(End::CopyDone)),
                Feedback::Terminate => return Ok(Some(End::Terminate)),
            }
        }
        Ok(None)
    }

    /// Returns what the peer means by `ack`, unless it acknowledges more than it was sent.
    fn check(&self, mut ack: Ack) -> Result<Ack> {
        if let Audience::Logical { .. } = self.encoder.audience() {
            ack = Ack::from_fn(|mode| logical_position(ack.get(mode)));
        }
        let (highest, sent) = (ack.write.max(ack.flush).max(ack.apply), self.encoder.sent());
        if highest > sent {
            return Err(malformed(format_args!(
                "an acknowledgement of {highest}, but has been sent only up to {sent}"
            )));
        }
        Ok(ack)
    }

    /// Notes that the peer has sent or taken some bytes.
    pub(crate) fn handle_activity(&mut self, now: Now) {
        self.liveness.heard(now.instant);
    }

    /// The time at which to call [`WalSender::handle_timeout`].
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.liveness.deadline()
    }

    /// Pings a peer that is silent, and fails if it has not answered the last ping.
    pub(crate) fn handle_timeout(&mut self, out: &mut BytesMut, now: Now) -> Result<()> {
        if self.liveness.needs_ping(now.instant)? {
            self.encoder.put_keepalive(out, true, now.timestamp);
        }
        Ok(())
    }

    /// Makes the stream end once the peer has stored the whole log.
    pub(crate) fn handle_shutdown(&mut self) {
        self.state = State::Draining;
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.state != State::Streaming
    }

    /// Adds a batch of messages to `out`. With `files` it reads those too, and may block.
    pub(crate) fn poll_transmit(
        &mut self,
        out: &mut BytesMut,
        files: bool,
        now: Now,
    ) -> Result<Transmit> {
        let filled = self.encoder.fill(out, files, now.timestamp)?;
        let sent = self.encoder.sent();
        let asks = match (filled, self.state) {
            (TryRead::NeedsFiles, _) => return Ok(Transmit::NeedsFiles),
            (TryRead::CaughtUp, State::Draining | State::AwaitingLastReply)
                if self.stored >= sent =>
            {
                return Ok(Transmit::Finished);
            }
            (TryRead::CaughtUp, State::Draining) => {
                self.state = State::AwaitingLastReply;
                true
            }
            _ => self.liveness.needs_progress_report(sent, self.stored.max(self.ack.write)),
        };
        if std::mem::take(&mut self.owes_keepalive) || asks {
            self.encoder.put_keepalive(out, asks, now.timestamp);
        }
        Ok(Transmit::Done)
    }

    /// Waits until [`WalSender::poll_transmit`] has more to send. It fails once the log has stopped.
    pub(crate) async fn wait(&self) -> Result<Lsn, WaitError> {
        self.encoder.wait().await
    }
}
