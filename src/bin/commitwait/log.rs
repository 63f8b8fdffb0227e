//! The flags of a command that writes a log, and `--retain`.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use commitwait::Lsn;
use commitwait::wal::{Error, Options, Wal};

use crate::failure::Failure;
use crate::size;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The log's directory; it is created if need be
    #[arg(long)]
    pub dir: PathBuf,

    /// Bypass the page cache
    #[arg(long)]
    direct_io: bool,

    /// Trim the log to about this size, such as 1GB [default: keep it all]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    retain: Option<u64>,

    /// The size of a new log's files, a power of two [default: 16MB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    segment_bytes: Option<u64>,

    /// The largest record [default: 8MB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_record_bytes: Option<u64>,
}

impl Args {
    pub fn options(&self) -> Options {
        let mut options = Options::new().direct_io(self.direct_io);
        if let Some(bytes) = self.segment_bytes {
            options = options.segment_bytes(bytes);
        }
        if let Some(bytes) = self.max_record_bytes {
            options = options.max_record_bytes(bytes);
        }
        options
    }

    /// Starts trimming `wal` as `--retain` asks.
    pub fn retain(&self, wal: &Wal) -> Option<Retention> {
        self.retain.map(|bytes| Retention::start(wal, bytes))
    }
}

/// Puts an error from opening a log in the command's terms.
pub fn open_failure(error: Error) -> Failure {
    match error {
        Error::Invalid(reason) => Failure::Usage(reason),
        Error::Standby { .. } => Failure::Failed(format!("{error} (pass --promote)")),
        _ => error.into(),
    }
}

/// Trims a log from a thread of its own, each time that it has grown by a segment.
pub struct Retention {
    wal: Wal,
    bytes: u64,
    thread: JoinHandle<Result<(), Error>>,
}

impl Retention {
    pub fn start(wal: &Wal, bytes: u64) -> Retention {
        let trimmed = wal.clone();
        let thread = thread::spawn(move || {
            let mut due = Lsn::ZERO;
            while let Ok(flushed) = trimmed.flushed().wait_blocking(due) {
                match trim(&trimmed, bytes) {
                    Ok(()) | Err(Error::Closed) => {}
                    Err(error) => {
                        tracing::error!(%error, "the log is no longer being trimmed");
                        return Err(error);
                    }
                }
                due = flushed.checked_add(trimmed.segment_bytes()).unwrap_or(Lsn::MAX);
            }
            Ok(())
        });
        Retention { wal: wal.clone(), bytes, thread }
    }

    /// Trims once more, and closes the log.
    pub fn close(self) -> Result<(), Failure> {
        let trimmed = trim(&self.wal, self.bytes);
        self.wal.close_blocking()?;
        self.thread.join().map_err(|_| Failure::Failed("trimming panicked".into()))??;
        Ok(trimmed?)
    }
}

/// Trims at a segment's boundary, since trimming inside one would lose records and free nothing.
fn trim(wal: &Wal, bytes: u64) -> Result<(), Error> {
    let oldest = wal.flushed().get().get().saturating_sub(bytes);
    wal.trim_blocking(oldest - oldest % wal.segment_bytes()).map(drop)
}
