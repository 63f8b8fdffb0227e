//! `commitwait standby`: to apply a record is to print it.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use commitwait::Lsn;
use commitwait::replication::{Applier, Error, ErrorKind, Standby};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use crate::failure::Failure;
use crate::shutdown::{self, Kind, Signals};
use crate::{access, cat, log};

/// The most records that are printed before they are reported as applied.
const BATCH: usize = 4096;
/// How long the last records may take to print, once the standby has stopped. With the five seconds
/// that its own followers get, this is less than the shutdown time.
const LAST_WORDS: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: log::Args,

    /// The node to follow, as postgres://[USER:PASSWORD@]HOST:PORT[?sslrootcert=FILE]
    #[arg(long, value_name = "URL")]
    primary: String,

    /// The name by which a policy lists this standby
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: String,

    /// Have the primary keep the log for this standby, in a slot that is created if need be
    #[arg(long)]
    slot: Option<String>,

    /// Print the records that start at or after this [default: all that the log holds]
    #[arg(long, value_name = "LSN")]
    from: Option<Lsn>,

    /// Put each record's end and a tab before it
    #[arg(long)]
    show_lsn: bool,

    #[command(flatten)]
    listen: access::ListenArgs,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let work = move |signals| {
        let runtime = Runtime::new()?;
        let ended = runtime.block_on(follow(&args, &signals));
        // Dropping the runtime would wait for a name lookup or a disk that may be stuck.
        std::mem::forget(runtime);
        ended
    };
    shutdown::supervise(Kind::Node, work, shutdown::left_open)
}

async fn follow(args: &Args, signals: &Signals) -> Result<(), Failure> {
    let upstream = access::url(&args.primary, args.listen.password_file.as_deref())?;
    let builder = Standby::builder(&args.log.dir, upstream, &args.name);
    let builder = args.slot.iter().fold(builder, |builder, slot| builder.slot(slot));
    let builder = log::configure!(builder, args.log, args.listen.listen()?);
    let opening = builder.open_applying(args.from.unwrap_or_default());
    let opened = signals.unless_stuck(opening).await.ok_or_else(shutdown::not_opened)?;
    let (standby, applier) = opened.map_err(log::open_failure)?;

    // A thread of its own, which is never joined, because its output may be stuck.
    let ((done, mut printed), runtime) = (oneshot::channel(), Handle::current());
    let (output, show_lsn) = (thread::Builder::new().name("output".into()), args.show_lsn);
    output.spawn(move || done.send(print(applier, &runtime, show_lsn)))?;
    let ended_early = tokio::select! {
        () = signals.stopping() => None,
        _ = standby.stopped() => None,
        printed = &mut printed => Some(printed?),
        never = signals.on_reload(|| standby.reload_credentials()) => never,
    };
    standby.shutdown().await.map_err(|error| stop_failure(error, &args.log.dir))?;
    match ended_early {
        Some(printed) => printed,
        None => tokio::time::timeout(LAST_WORDS, printed).await.unwrap_or(Ok(Ok(())))?,
    }
}

/// Puts what stopped a standby in the command's terms.
fn stop_failure(error: Error, dir: &Path) -> Failure {
    match (error.kind(), error.fork()) {
        (_, Some(fork)) => {
            Failure::Failed(format!("{error}: commitwait rewind {} --to {fork}", dir.display()))
        }
        (ErrorKind::Invalid, _) => Failure::Failed(log::in_flags(&error)),
        _ => access::refusal(error, access::PASSWORD),
    }
}

fn print(mut applier: Applier, runtime: &Handle, show_lsn: bool) -> Result<(), Failure> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    while let Some(first) = runtime.block_on(applier.next())? {
        let (mut end, mut printed) = (first.end(), cat::print(&mut out, &first, show_lsn));
        for _ in 1..BATCH {
            let Some(record) = applier.try_next()? else { break };
            end = record.end();
            printed = printed.and_then(|()| cat::print(&mut out, &record, show_lsn));
        }
        if let Err(error) = printed.and_then(|()| out.flush()) {
            return cat::unless_closed(error);
        }
        applier.mark_applied(end);
    }
    Ok(())
}
