//! `commitwait primary`: each line of input is a record, and each line of output its end.

use std::io::{self, BufRead, BufWriter, Read, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use commitwait::Lsn;
use commitwait::wal::Wal;

use crate::durability::Durability;
use crate::failure::Failure;
use crate::log;

/// The most records that are appended and not yet reported.
const IN_FLIGHT_MAX: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: log::Args,

    /// What a commit waits for; with no standbys, all levels but off mean local
    #[arg(long, value_enum, default_value_t = Durability::On, ignore_case = true)]
    durability: Durability,

    /// Give up, with the outcome unknown, on a commit that takes longer, such as 5s
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    /// Make a standby's log a primary's
    #[arg(long)]
    promote: bool,
}

/// A record's end and when it was appended, or why the input stops here.
type Appended = Result<(Lsn, Instant), Failure>;

pub fn run(args: Args) -> Result<(), Failure> {
    let options = args.log.options().promote(args.promote);
    let wal = options.open(&args.log.dir).map_err(log::open_failure)?;
    let retention = args.log.retain(&wal);

    // Never joined, as it may be blocked on its input when the command has to end.
    let (sender, appended) = mpsc::sync_channel(IN_FLIGHT_MAX);
    let appender = wal.clone();
    thread::spawn(move || {
        if let Err(failure) = append_lines(&appender, &sender) {
            let _ = sender.send(Err(failure));
        }
    });

    let reported = report(&wal, &args, &appended);
    if matches!(reported, Err(Failure::OutcomeUnknown(_))) {
        // Closing would wait for a disk that has failed or is stuck. The next opening recovers.
        std::mem::forget(wal);
        return reported;
    }
    let closed = match retention {
        Some(retention) => retention.close(),
        None => wal.close_blocking().map_err(Failure::from),
    };
    reported.and(closed)
}

fn append_lines(wal: &Wal, appended: &SyncSender<Appended>) -> Result<(), Failure> {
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
        if appended.send(Ok((wal.append_blocking(record)?.end, Instant::now()))).is_err() {
            break;
        }
    }
    Ok(())
}

/// Prints each record's end once it is committed. The output is flushed before every wait.
fn report(wal: &Wal, args: &Args, appended: &Receiver<Appended>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    let unprinted = |error: io::Error| {
        Failure::Failed(format!("cannot print commits, so some may be unreported: {error}"))
    };
    loop {
        let next = match appended.try_recv() {
            Ok(next) => next,
            Err(_) => {
                out.flush().map_err(unprinted)?;
                let Ok(next) = appended.recv() else { return Ok(()) };
                next
            }
        };
        let (end, since) = next?;
        if args.durability != Durability::Off && wal.flushed().get() < end {
            out.flush().map_err(unprinted)?;
            match args.timeout.map(|timeout| timeout.saturating_sub(since.elapsed())) {
                Some(left) => wal.flushed().wait_blocking_timeout(end, left)?,
                None => wal.wait_blocking(end)?,
            };
        }
        writeln!(out, "{end}").map_err(unprinted)?;
    }
}
