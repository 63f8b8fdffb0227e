//! `commitwait standby`: to apply a record is to print it.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use commitwait::Lsn;
use commitwait::replication::{Applier, ApplyFrom, Error, ErrorKind, Position, Standby};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use crate::commands::cat;
use crate::failure::Failure;
use crate::flags::{access, log};
use crate::process::shutdown::{self, Kind, Signals};

/// The most records that are printed before they are reported as applied.
const BATCH: usize = 4096;
/// How long the last records may take to print, once the standby has stopped. With the five seconds
/// that its own followers get, this is less than the shutdown time.
const LAST_WORDS: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: log::Args,

    /// The node to follow, as postgres://[USER:PASSWORD@]HOST:PORT[?sslrootcert=FILE]; of several
    /// hosts with commas between them, it follows whichever is the primary
    #[arg(long, value_name = "URL")]
    primary: String,

    /// The name by which a policy lists this standby
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: String,

    /// Have the primary keep the log for this standby, in a slot that is created if need be
    #[arg(long)]
    slot: Option<String>,

    /// Print the records that start at or after this LSN, or after a position from --show-position
    /// [default: all that the log holds]
    #[arg(long, value_name = "LSN", value_parser = parse_start)]
    from: Option<Start>,

    /// Put each record's end and a tab before it
    #[arg(long)]
    show_lsn: bool,

    /// Put each record's end with its history, and a tab, before it
    #[arg(long, conflicts_with = "show_lsn")]
    show_position: bool,

    /// Print a record only once it is released, so that no take-over can remove it
    #[arg(long)]
    only_released: bool,

    /// The directory was restored from a copy, or emptied: neither vote nor count in a take-over
    /// until caught up with a primary that the other nodes have confirmed
    #[arg(long)]
    restored: bool,

    #[command(flatten)]
    listen: access::ListenArgs,
}

#[derive(Clone, Copy)]
enum Start {
    Lsn(Lsn),
    Position(Position),
}

fn parse_start(text: &str) -> Result<Start, String> {
    match text.contains(':') {
        true => text.parse().map(Start::Position).map_err(|error| error.to_string()),
        false => text.parse().map(Start::Lsn).map_err(|error| error.to_string()),
    }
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
    let builder = builder.apply_only_released(args.only_released).restored(args.restored);
    let opening = async {
        match args.from.unwrap_or(Start::Lsn(Lsn::ZERO)) {
            Start::Lsn(lsn) => builder.open_applying(lsn).await,
            Start::Position(position) => {
                builder.open_applying_from(ApplyFrom::Position(position)).await
            }
        }
    };
    let opened = signals.unless_stuck(opening).await.ok_or_else(shutdown::not_opened)?;
    let (standby, applier) = opened.map_err(log::open_failure)?;

    // A thread of its own, which is never joined, because its output may be stuck.
    let ((done, mut printed), runtime) = (oneshot::channel(), Handle::current());
    let Args { show_lsn, show_position, .. } = *args;
    thread::Builder::new().name("output".into()).spawn(move || match show_position {
        true => done.send(print_with_positions(applier, &runtime)),
        false => done.send(print(applier, &runtime, show_lsn)),
    })?;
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
pub fn stop_failure(error: Error, dir: &Path) -> Failure {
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

fn print_with_positions(mut applier: Applier, runtime: &Handle) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    while let Some(record) = runtime.block_on(applier.next())? {
        let (end, mut line) = (record.end(), Vec::new());
        cat::print(&mut line, &record, false)?;
        let position = applier.position().map_or_else(|| end.to_string(), |it| it.to_string());
        if let Err(error) = out.write_all(&[position.as_bytes(), b"\t", &line].concat()) {
            return cat::unless_closed(error);
        }
        applier.mark_applied(end);
    }
    Ok(())
}
