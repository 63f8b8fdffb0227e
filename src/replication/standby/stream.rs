//! Runs a [`WalReceiver`] on a connection, and stores what it receives in the log.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::applied::Applied;
use crate::replication::error::{Error, ErrorKind, Result, log_stopped};
use crate::replication::net::link::Link;
use crate::replication::net::time::{Timer, now, success};
use crate::replication::node::Node;
use crate::replication::proto::standing::{Membership, Standing};
use crate::replication::proto::walreceiver::{Received, WalReceiver};
use crate::replication::proto::wire::backend::Bulletin;
use crate::replication::proto::wire::frontend;
use crate::wal::Role;
use crate::wal::replica::{Follower, ReceiveError};
use crate::{Ack, Lsn, Wait, Watermark};

/// Receives until the connection ends, and returns the reason as an error.
pub(super) async fn run(
    link: &mut Link,
    server: Role,
    node: &Arc<Node>,
    follower: &mut Follower,
    applied: &Applied,
    timeout: Option<Duration>,
) -> Result<Infallible> {
    let wal = follower.wal().clone();
    let (written, flushed, durable) = (wal.written(), wal.flushed(), wal.durable());
    let (mut walreceiver, mut timer) = (WalReceiver::new(server, timeout, now()), Timer::default());
    // The flusher thread starts a flush only when someone waits for one, so this wait stays
    // registered from turn to turn.
    let mut next_flush = wait_past(flushed, flushed.get());
    loop {
        while let Some(received) = walreceiver.handle_input(&mut link.input, applied.mark.get())? {
            match received {
                Received::Log { data, flushed } => {
                    if let Some((lsn, bytes)) = data {
                        follower.append(lsn, &bytes).await.map_err(refused)?;
                    }
                    follower.confirm(flushed);
                }
                Received::Released(lsn) => node.learn_release(lsn.min(follower.received())),
                Received::Bulletin(bulletin) => {
                    let serial = bulletin.serial;
                    node.update_standing(|standing| take_bulletin(standing, bulletin)).await?;
                    frontend::put_stored(&mut link.output, serial);
                }
            }
        }
        // A write that is to be reported must not wait for a flush on this thread.
        let flushes_here = wal.may_block_executor() && !walreceiver.reports_writes();
        if flushes_here {
            wal.try_flush();
        }
        let time = now();
        if link.take_activity() {
            let is_mid_record = !link.input.is_empty() || follower.received() > wal.end();
            walreceiver.handle_activity(is_mid_record, time);
        }

        // The positions are read in this order, so that each is at most the next.
        let apply = applied.catch_up(node);
        // Bytes that were sent early are acknowledged only once they are confirmed. So a commit
        // that this standby has voted for can be read here, and will not be discarded.
        let flush = durable.get();
        let write = written.get();
        let ack = Ack { apply: apply.min(flush), flush, write: write.min(wal.confirmed()) };
        walreceiver.poll_transmit(&mut link.output, ack, time);

        let is_behind = flushed.get() < wal.end() || flush < wal.confirmed();
        let needs_flusher = !flushes_here || is_behind || flushed.is_closed();
        let next_write = walreceiver.reports_writes().then(|| wait_past(written, write));
        tokio::select! {
            biased;
            moved = &mut next_flush, if needs_flusher => {
                next_flush = wait_past(flushed, moved.map_err(log_stopped)?);
            }
            exchanged = link.exchange() => exchanged?,
            () = flushed.closed(), if !needs_flusher => {}
            () = success(next_write) => {}
            () = success(Some(wait_past(durable, flush))) => {}
            () = success(applied.by_user().map(|mark| wait_past(mark, apply))) => {}
            () = timer.expired(walreceiver.deadline()) => walreceiver.handle_timeout(now())?,
        }
    }
}

fn take_bulletin(standing: &mut Standing, bulletin: Bulletin) -> Result<()> {
    if !standing.follow(&bulletin.policies) {
        return Err(has_promised(standing.promised));
    }
    match bulletin.counts {
        true => standing.membership = Membership::Counts,
        false => standing.stop_counting(),
    }
    Ok(())
}

pub(super) fn has_promised(term: u64) -> Error {
    ErrorKind::Unavailable
        .error(format_args!("this standby now waits for the primary of term {term}"))
}

fn wait_past(mark: &Watermark, lsn: Lsn) -> Wait<'_> {
    mark.wait(lsn.get().saturating_add(1))
}

fn refused(error: ReceiveError) -> Error {
    match error {
        ReceiveError::TooLarge { .. } => ErrorKind::Invalid.error(error),
        ReceiveError::Refused(cause) => log_stopped(cause),
        _ => ErrorKind::Protocol.error(error),
    }
}
