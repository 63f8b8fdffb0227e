//! `commitwait standby`: to apply a record is to print it. If it takes over, it commits its input too.

use std::io::{self, BufWriter, Write};
use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use commitwait::Lsn;
use commitwait::replication::{
    Applier, ApplyFrom, Durability, Error, ErrorKind, Node, NodeBuilder,
};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::commands::cat;
use crate::commands::primary::{Progress, Serving, run_node};
use crate::failure::Failure;
use crate::flags::{access, log};
use crate::process::shutdown::{self, Signals};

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
    /// hosts with commas between them, it follows whichever is the primary, and asks them in a take-over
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
    from: Option<ApplyFrom>,

    /// Put each record's end and a tab before it
    #[arg(long)]
    show_lsn: bool,

    /// Put each record's end with its history, and a tab, before it
    #[arg(long, conflicts_with = "show_lsn")]
    show_position: bool,

    /// Print records before they are released, although a take-over may remove them
    #[arg(long)]
    unreleased: bool,

    /// The disk was rolled back beneath the file system, as by a snapshot: take a new identity. A
    /// copied or emptied directory is noticed without this
    #[arg(long)]
    restored: bool,

    #[command(flatten)]
    listen: access::ListenArgs,
}

fn parse_start(text: &str) -> Result<ApplyFrom, String> {
    if text.contains(':') {
        return text.parse().map(ApplyFrom::Position).map_err(|error| error.to_string());
    }
    text.parse::<Lsn>().map(ApplyFrom::After).map_err(|error| error.to_string())
}

pub fn run(args: Args) -> Result<(), Failure> {
    run_node(async move |signals, progress| follow(&args, signals, progress).await)
}

async fn follow(args: &Args, signals: &Signals, progress: Arc<Progress>) -> Result<(), Failure> {
    let upstream = access::url(&args.primary, args.listen.password_file.as_deref())?;
    let builder = Node::builder(&args.log.dir).name(&args.name).peers(upstream).start_as_standby();
    let builder = args.slot.iter().fold(builder, NodeBuilder::slot);
    let builder = log::configure!(builder, args.log, args.listen.listen()?);
    let builder = builder.apply_unreleased(args.unreleased).restored(args.restored);
    let from = args.from.unwrap_or(ApplyFrom::Oldest);
    let opened = signals.unless_stuck(builder.open_applying_from(from)).await;
    let opened = opened.ok_or_else(shutdown::not_opened)?;
    let (node, mut applier) = opened.map_err(|error| log::open_failure(error, &args.log.dir))?;

    // A thread of its own, which is never joined, because its output may be stuck.
    let ((done, mut printed), runtime) = (oneshot::channel(), Handle::current());
    let Args { show_lsn, show_position, .. } = *args;
    thread::Builder::new().name("output".into()).spawn(move || {
        let printed = loop {
            let printed = if show_position {
                print_with_positions(&mut applier, &runtime)
            } else {
                print(&mut applier, &runtime, show_lsn)
            };
            match printed {
                Ok(printed) => break printed.or_else(cat::unless_closed),
                Err(error) if is_fatal(&error, from == ApplyFrom::Oldest) => {
                    break Err(error.into());
                }
                Err(_) => {}
            }
        };
        // The applier is kept until the node has been shut down, or that would be reported as a fault.
        _ = done.send((printed, applier));
    })?;
    let serving = Serving {
        node: &node,
        dir: &args.log.dir,
        signals,
        progress,
        durability: Durability::On,
        timeout: None,
        prints_ends: false,
        then_follows: true,
    };
    let mut serving = pin!(serving.run());
    tokio::select! {
        served = &mut serving => {
            served?;
            let Ok(printed) = tokio::time::timeout(LAST_WORDS, printed).await else { return Ok(()) };
            printed?.0
        }
        printed = &mut printed => {
            // The serving reports why the node has stopped.
            let (_, served) = tokio::join!(node.shutdown(), serving);
            served.and(printed?.0)
        }
    }
}

/// Returns `false` for a gap in a log that is printed from wherever it starts. That gets a warning.
fn is_fatal(error: &Error, from_oldest: bool) -> bool {
    let is_gap = from_oldest && error.kind() == ErrorKind::Trimmed;
    if is_gap {
        tracing::warn!(%error, "some records cannot be printed");
    }
    !is_gap
}

fn print(applier: &mut Applier, runtime: &Handle, show_lsn: bool) -> Result<io::Result<()>, Error> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    while let Some(first) = runtime.block_on(applier.next())? {
        let (mut end, mut printed) = (first.end(), cat::print(&mut out, &first, show_lsn));
        for _ in 1..BATCH {
            let Some(record) = applier.try_next()? else { break };
            end = record.end();
            printed = printed.and_then(|()| cat::print(&mut out, &record, show_lsn));
        }
        if let Err(error) = printed.and_then(|()| out.flush()) {
            return Ok(Err(error));
        }
        applier.mark_applied(end);
    }
    Ok(Ok(()))
}

fn print_with_positions(applier: &mut Applier, runtime: &Handle) -> Result<io::Result<()>, Error> {
    let (mut out, mut data) = (BufWriter::with_capacity(64 << 10, io::stdout().lock()), Vec::new());
    while let Some(record) = runtime.block_on(applier.next())? {
        // The record borrows the applier, which has its position.
        data.clear();
        if data.try_reserve_exact(record.data().len()).is_err() {
            return Ok(Err(io::ErrorKind::OutOfMemory.into()));
        }
        data.extend_from_slice(record.data());
        let end = record.end();
        let position = applier.position().map_or_else(|| end.to_string(), |it| it.to_string());
        let line = [position.as_bytes(), b"\t", &data, b"\n"];
        let printed = line.iter().try_for_each(|part| out.write_all(part));
        if let Err(error) = printed.and_then(|()| out.flush()) {
            return Ok(Err(error));
        }
        applier.mark_applied(end);
    }
    Ok(Ok(()))
}
