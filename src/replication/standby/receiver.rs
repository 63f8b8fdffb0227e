//! Receives a stream into the log, and reports each position as it moves.

use std::time::Duration;

use bytes::BytesMut;
use tokio::time::Instant;

use super::Applied;
use crate::replication::error::{Error, ErrorKind, Result, log_stopped};
use crate::replication::link::Link;
use crate::replication::liveness::Liveness;
use crate::replication::runtime::{Timer, success};
use crate::replication::wire::backend::Message;
use crate::replication::wire::{frontend, malformed};
use crate::wal::Role;
use crate::wal::follower::{Follower, ReceiveError};
use crate::{Ack, Lsn, Wait, Watermark};

/// While bytes keep coming, the server gets a reply at least this often. In the middle of a long
/// record no position moves, and the server could take a slow link for a dead one.
const REPLY_INTERVAL: Duration = Duration::from_millis(100);

/// Decides when to reply. It has no socket and no clock.
struct Reporter {
    /// Starts at zero, so that the first reply goes at once: commits that were stored but not
    /// acknowledged on the last connection are waiting for it.
    reported: Ack,
    is_asked: bool,
    asks: bool,
    reported_at: Instant,
}

impl Reporter {
    fn report(&mut self, ack: Ack, now: Instant, out: &mut BytesMut) {
        // A server that does not read gets one reply when it does, not a backlog.
        if out.is_empty() && (ack != self.reported || self.is_asked || self.asks) {
            frontend::put_reply(out, ack, self.asks);
            *self = Reporter { reported: ack, is_asked: false, asks: false, reported_at: now };
        }
    }
}

/// Runs until the connection ends, and says why it did.
pub(super) async fn run(
    link: &mut Link,
    upstream: Role,
    follower: &mut Follower,
    applied: &Applied,
    timeout: Option<Duration>,
) -> Result<std::convert::Infallible> {
    let wal = follower.wal().clone();
    let (written, flushed) = (wal.writer().written(), wal.flushed());
    let applying = applied.source(&wal);
    let now = Instant::now();
    let mut reporter =
        Reporter { reported: Ack::default(), is_asked: false, asks: false, reported_at: now };
    let mut liveness = Liveness::new(timeout, now);
    let mut timer = Timer::default();
    // This wait is also what starts each flush, so it stays registered from turn to turn.
    let mut next_flush = past(flushed, flushed.get());
    loop {
        while let Some(message) = Message::take(&mut link.input)? {
            if let (Role::Primary, Message::Keepalive { flushed, .. }) = (upstream, &message) {
                check_applied(applied.mark.get(), *flushed)?;
            }
            reporter.is_asked |= receive(message, follower).await?;
        }
        let now = Instant::now();
        if link.take_activity() {
            liveness.heard(now);
            let is_mid_record = !link.input.is_empty() || follower.received() > wal.end();
            reporter.is_asked |= is_mid_record && now >= reporter.reported_at + REPLY_INTERVAL;
        }

        // In this order, each is at most the next.
        let apply = applied.catch_up(&wal);
        let flush = flushed.get();
        let ack = Ack { apply: apply.min(flush), flush, write: written.get() };
        reporter.report(ack, now, &mut link.output);

        tokio::select! {
            biased;
            moved = &mut next_flush => {
                let moved = moved.map_err(log_stopped)?;
                next_flush = past(flushed, moved);
            }
            exchanged = link.exchange() => exchanged?,
            () = success(Some(past(written, ack.write))) => {}
            () = success(Some(past(applying, apply))) => {}
            () = timer.expired(liveness.deadline()) => reporter.asks |= liveness.needs_ping(Instant::now())?,
        }
    }
}

/// Records that no primary has flushed were applied in another history, if at all.
fn check_applied(applied: Lsn, primary_flushed: Lsn) -> Result<()> {
    if applied <= primary_flushed {
        return Ok(());
    }
    Err(ErrorKind::Invalid.error(format_args!(
        "applying was to resume from {applied}, but the primary's log ends at {primary_flushed}; \
         build the state again, from the start or from a backup"
    )))
}

fn past(mark: &Watermark, lsn: Lsn) -> Wait<'_> {
    mark.wait(lsn.get().saturating_add(1))
}

/// Takes in one message, and says whether it asks for a reply.
async fn receive(message: Message, follower: &mut Follower) -> Result<bool> {
    match message {
        Message::Data { start, flushed, bytes } => {
            follower.append(start, &bytes).await.map_err(refused)?;
            follower.confirm(flushed);
            Ok(false)
        }
        Message::Keepalive { flushed, wants_reply } => {
            follower.confirm(flushed);
            Ok(wants_reply)
        }
        Message::Other => Ok(false),
        Message::Complete => Err(ErrorKind::ClosedByPeer.error("the server has shut down")),
        _ => Err(malformed("something else than a stream")),
    }
}

fn refused(error: ReceiveError) -> Error {
    match error {
        ReceiveError::TooLarge { .. } => ErrorKind::Invalid.error(error),
        ReceiveError::Refused(cause) => log_stopped(cause),
        _ => ErrorKind::Protocol.error(error),
    }
}
