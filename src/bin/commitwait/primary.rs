//! `commitwait primary`: each line of input is a record, and each line of output its end.

use std::io::{self, BufRead, BufWriter, Read, Write};
use std::pin::pin;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use commitwait::replication::{Durability, Primary};
use commitwait::wal::{AppendError, Wal};
use commitwait::{Lsn, Policy};
use tokio::runtime::Runtime;

use crate::failure::Failure;
use crate::{access, log, signal, time};

/// The most records that are appended and not yet reported.
const IN_FLIGHT_MAX: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: log::Args,

    #[command(flatten)]
    listen: access::ListenArgs,

    /// Who must acknowledge, as in synchronous_standby_names [default: the stored policy]
    #[arg(long)]
    policy: Option<Policy>,

    /// What a commit waits for: off, local, remote_write, on or remote_apply
    #[arg(long, default_value_t)]
    durability: Durability,

    /// Give up, with the outcome unknown, on a commit that takes longer, such as 5s
    #[arg(long, value_name = "T", value_parser = time::limit)]
    timeout: Option<Duration>,

    /// Make a standby's log a primary's; needs --policy
    #[arg(long)]
    promote: bool,

    /// Send records to standbys while the local flush is under way
    #[arg(long)]
    send_early: bool,
}

enum Event {
    Appended {
        end: Lsn,
        at: Instant,
    },
    /// No more records will come, and why if that is a fault.
    End(Result<(), Failure>),
}

pub fn run(args: Args) -> Result<(), Failure> {
    let runtime = Runtime::new()?;
    let listen = args.listen.listen()?;
    let serves = listen.is_some();
    let signalled = serves.then(|| runtime.block_on(async { signal::listen() })).transpose()?;
    args.policy.iter().try_for_each(|policy| check_can_commit(policy, &args, serves))?;
    let builder = Primary::builder(&args.log.dir).promote(args.promote).send_early(args.send_early);
    let builder =
        args.policy.iter().fold(builder, |builder, policy| builder.policy(policy.clone()));
    let builder = log::configure!(builder, args.log, listen);
    let primary = runtime.block_on(builder.open()).map_err(log::open_failure)?;
    check_can_commit(&primary.policy(), &args, serves)?;

    let (sender, events) = mpsc::sync_channel(IN_FLIGHT_MAX);
    if let Some(signalled) = signalled {
        let (primary, sender) = (primary.clone(), sender.clone());
        runtime.spawn(async move {
            tokio::select! {
                () = signalled => {}
                () = primary.wal().flushed().closed() => {}
            }
            let end = Event::End(primary.shutdown().await.map_err(Failure::from));
            tokio::task::spawn_blocking(move || sender.send(end).is_ok());
        });
    }
    // Never joined, as it may be blocked on its input when the command has to end.
    let wal = primary.wal().clone();
    thread::spawn(move || match append_lines(&wal, &sender) {
        Ok(()) if serves => {}
        end => _ = sender.send(Event::End(end)),
    });

    let reported = report(&primary, &runtime, &args, events);
    if matches!(reported, Err(Failure::OutcomeUnknown(_))) {
        // Closing would wait for a disk that may be stuck. The next opening recovers.
        std::mem::forget((primary, runtime));
        return reported;
    }
    reported.and(runtime.block_on(primary.shutdown()).map_err(Failure::from))
}

fn check_can_commit(policy: &Policy, args: &Args, serves: bool) -> Result<(), Failure> {
    if serves || policy.is_none() || args.durability.mode().is_none() || args.timeout.is_some() {
        return Ok(());
    }
    Err(Failure::Usage(format!(
        "nothing could ever commit: the policy {policy} needs standbys, and none can connect; pass \
         --listen, or --durability local, or --policy ''"
    )))
}

fn append_lines(wal: &Wal, events: &SyncSender<Event>) -> Result<(), Failure> {
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    let limit = wal.max_record_bytes();
    for number in 1_u64.. {
        line.clear();
        let read = input.by_ref().take(limit + 1).read_until(b'\n', &mut line);
        if read.map_err(|error| Failure::Failed(format!("cannot read line {number}: {error}")))?
            == 0
        {
            break;
        }
        let record = line.strip_suffix(b"\n").unwrap_or(&line);
        if record.len() as u64 > limit {
            return Err(Failure::Failed(format!(
                "line {number} is over the limit of {limit} bytes, so it and the lines after it \
                 were not committed; raise --max-record-bytes"
            )));
        }
        let end = match wal.append_blocking(record) {
            Err(AppendError::Closed) => {
                tracing::warn!(
                    line = number,
                    "shutting down: no line from this one on is committed"
                );
                break;
            }
            appended => appended?.end,
        };
        if events.send(Event::Appended { end, at: Instant::now() }).is_err() {
            break;
        }
    }
    Ok(())
}

/// Prints each record's end once it is committed. The output is flushed before every wait.
fn report(
    primary: &Primary,
    runtime: &Runtime,
    args: &Args,
    events: Receiver<Event>,
) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    let unprinted = |error: io::Error| {
        Failure::Failed(format!("cannot print commits, so some may be unreported: {error}"))
    };
    loop {
        let event = match events.try_recv() {
            Ok(event) => event,
            Err(_) => {
                out.flush().map_err(unprinted)?;
                events.recv().unwrap_or(Event::End(Ok(())))
            }
        };
        let (end, at) = match event {
            Event::Appended { end, at } => (end, at),
            Event::End(end) => return out.flush().map_err(unprinted).and(end),
        };
        let mut wait = pin!(primary.wait(end, args.durability));
        if let Poll::Ready(done) = wait.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            done?;
        } else {
            out.flush().map_err(unprinted)?;
            match args.timeout {
                None => runtime.block_on(wait)?,
                Some(limit) => runtime
                    .block_on(async {
                        tokio::time::timeout(limit.saturating_sub(at.elapsed()), wait).await
                    })
                    .map_err(|_| timed_out(primary, end, args.durability))??,
            };
        }
        writeln!(out, "{end}").map_err(unprinted)?;
    }
}

fn timed_out(primary: &Primary, end: Lsn, durability: Durability) -> Failure {
    let status = primary.status();
    let reason = match durability.mode() {
        Some(mode) if !status.policy.is_none() && status.released.get(mode) < end => {
            status.explain_wait(end, mode)
        }
        _ => format!("the local disk is flushed up to {}", status.flushed),
    };
    Failure::OutcomeUnknown(format!(
        "outcome unknown: time ran out for the commit at {end}: {reason}"
    ))
}
