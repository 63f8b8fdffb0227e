//! `commitwait cat`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use commitwait::Lsn;
use commitwait::wal::{Record, View};

use crate::failure::Failure;

/// How often `--follow` looks for what a writer in another process has added.
const POLL: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct Args {
    /// The log's directory
    dir: PathBuf,

    /// Begin with the first record that starts at or after this, such as an end printed earlier
    #[arg(long, value_name = "LSN")]
    from: Option<Lsn>,

    /// Keep printing records as they are committed
    #[arg(long)]
    follow: bool,

    /// Put each record's end and a tab before it
    #[arg(long)]
    show_lsn: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut view = View::open(&args.dir)?;
    let from = args.from.unwrap_or(Lsn::ZERO);
    if from > view.end() && !args.follow {
        return Err(Failure::Failed(format!(
            "--from {from} is beyond the log's end, {}; add --follow to wait for it",
            view.end()
        )));
    }
    let mut reader = view.read_records(from)?;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    loop {
        let printed = match reader.read_blocking()? {
            Some(record) => print(&mut out, &record, args.show_lsn),
            None if !args.follow => return out.flush().or_else(unless_closed),
            None => {
                let flushed = out.flush();
                if flushed.is_ok() {
                    if is_unread_after(POLL) {
                        return Ok(());
                    }
                    view.refresh_blocking()?;
                }
                flushed
            }
        };
        if let Err(error) = printed {
            return unless_closed(error);
        }
    }
}

pub fn print(out: &mut impl Write, record: &Record<'_>, show_lsn: bool) -> io::Result<()> {
    if show_lsn {
        write!(out, "{}\t", record.end())?;
    }
    out.write_all(record.data())?;
    out.write_all(b"\n")
}

pub fn unless_closed(error: io::Error) -> Result<(), Failure> {
    match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Failure::Failed(format!("cannot print the records: {error}"))),
    }
}

/// Waits for `pause`, and says whether stdout has lost its reader. With nothing to print, no write
/// would show that.
fn is_unread_after(pause: Duration) -> bool {
    thread::sleep(pause);
    #[cfg(unix)]
    {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};

        let stdout = io::stdout();
        let mut fds = [PollFd::new(&stdout, PollFlags::OUT)];
        poll(&mut fds, Some(&Timespec::default())).is_ok()
            && fds[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    }
    #[cfg(not(unix))]
    false
}
