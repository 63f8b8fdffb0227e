//! Runs a [`WalReceiver`] on a connection, and stores what it receives in the log.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::replication::error::{Error, ErrorKind, Result, log_stopped};
use crate::replication::log::Log;
use crate::replication::net::link::Link;
use crate::replication::net::time::{Timer, now, success};
use crate::replication::node::{Applied, Contact};
use crate::replication::proto::configuration::Configuration;
use crate::replication::proto::holds::SlotClient;
use crate::replication::proto::walreceiver::{Received, WalReceiver};
use crate::replication::proto::wire::frontend;
use crate::wal::Role;
use crate::wal::replica::{Follower, ReceiveError};
use crate::{Ack, Demand, Lsn, Wait, Watermark};

/// Receives until the connection ends, and returns the reason as an error. If the server is a primary,
/// `contact` is told when that is heard.
pub(in crate::replication::roles) async fn run(
    link: &mut Link,
    contact: Option<&Contact>,
    log: &Arc<Log>,
    follower: &mut Follower,
    applied: &Applied,
    timeout: Option<Duration>,
) -> Result<Infallible> {
    let wal = follower.wal().clone();
    let server = if contact.is_some() { Role::Primary } else { Role::Standby };
    let (written, flushed, durable) = (wal.written(), wal.flushed(), wal.durable());
    let (mut walreceiver, mut timer) = (WalReceiver::new(server, timeout, now()), Timer::default());
    // The flusher thread starts a flush only when someone waits for one, so this wait stays
    // registered from turn to turn.
    let mut next_flush = wait_past(flushed, flushed.get());
    // A standby hears of releases at once only if something here waits to apply them.
    let context = &log.context;
    let mut waits_to_apply = pin!(async {
        if context.applied.is_none() || context.settings.applies_unreleased {
            let is_needed = applied.is_automatic() && !context.settings.applies_unreleased;
            success(is_needed.then(|| Demand::new(&applied.mark.shared))).await;
        }
    });
    let (mut awaits_releases, mut unstored) = (false, None::<Box<Configuration>>);
    let wants_to_hear = || success(contact.map(Contact::demand));
    let (mut next_question, mut has_asked) = (pin!(wants_to_hear()), false);
    loop {
        let mut is_heard = false;
        while let Some(received) = walreceiver.handle_input(&mut link.input, applied.mark.get())? {
            match received {
                Received::Log { data, flushed } => {
                    log.upstream_end.store(flushed.get(), Relaxed);
                    if let Some((lsn, bytes)) = data {
                        // Records show that the primary leads, and its answer may be far behind them.
                        is_heard = true;
                        follower.append(lsn, &bytes).await.map_err(refused)?;
                    }
                    follower.confirm(flushed);
                }
                Received::Leading => is_heard = true,
                Received::Released(lsn) => log.learn_release(lsn.min(wal.end())),
                Received::Configuration(configuration) => unstored = Some(configuration),
                Received::Holds(mut primary) => {
                    // This node's own slot holds nothing here, and would seem lost at each trim.
                    let own = SlotClient::Standby(Some(log.state().id));
                    primary.slots.retain(|_, slot| slot.client != own);
                    let start = wal.start();
                    log.change_holds(|holds| holds.inherit(primary, start));
                }
            }
        }
        if let Some(contact) = contact.filter(|_| is_heard && has_asked) {
            contact.note_heard();
            next_question.set(wants_to_hear());
            has_asked = false;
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
        let apply = applied.catch_up(log);
        // Bytes that were sent early are acknowledged only once they are confirmed. So a commit
        // that this standby has voted for can be read here, and will not be discarded.
        let flush = durable.get();
        let write = written.get();
        let ack = Ack { apply: apply.min(flush), flush, write: write.min(wal.confirmed()) };
        walreceiver.poll_transmit(&mut link.output, ack, wal.end(), time);

        // Whoever has stored a configuration holds all that was released before it.
        if let Some(configuration) = unstored.take_if(|it| it.made_at.end <= flush) {
            let generation = configuration.generation;
            if !log.update_state(move |state| Ok(state.configure(&configuration))).await? {
                return Err(ErrorKind::Unavailable.error("this standby has promised a later term"));
            }
            frontend::put_stored(&mut link.output, generation);
            continue;
        }

        let is_behind = flushed.get() < wal.end() || flush < wal.confirmed();
        let needs_flusher = !flushes_here || is_behind || flushed.is_closed();
        let next_write = walreceiver.reports_writes().then(|| wait_past(written, write));
        tokio::select! {
            biased;
            // This comes first, or a busy stream would seem silent.
            () = &mut next_question, if !has_asked => {
                frontend::put_asks_if_leading(&mut link.output);
                contact.inspect(|contact| contact.note_asked());
                has_asked = true;
            }
            moved = &mut next_flush, if needs_flusher => {
                next_flush = wait_past(flushed, moved.map_err(log_stopped)?);
            }
            exchanged = link.exchange() => exchanged?,
            () = flushed.closed(), if !needs_flusher => {}
            () = success(next_write) => {}
            () = success(Some(wait_past(durable, flush))) => {}
            () = success(context.applied.as_ref().map(|mark| wait_past(mark, apply))) => {}
            () = &mut waits_to_apply, if !awaits_releases => {
                frontend::put_awaits_releases(&mut link.output);
                awaits_releases = true;
            }
            () = timer.expired(walreceiver.deadline()) => walreceiver.handle_timeout(now())?,
        }
    }
}

fn wait_past(mark: &Watermark, lsn: Lsn) -> Wait<'_> {
    mark.wait(lsn.get().saturating_add(1))
}

fn refused(error: ReceiveError) -> Error {
    match error {
        ReceiveError::TooLarge { .. } => ErrorKind::Invalid.error(error).about("max_record_bytes"),
        ReceiveError::Refused(cause) => log_stopped(cause),
        _ => ErrorKind::Protocol.error(error),
    }
}
