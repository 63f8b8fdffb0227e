//! The flags of a command that writes a log.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use commitwait::replication::{Error, ErrorKind};
use commitwait::wal::{self, Options};

use crate::failure::Failure;
use crate::flags::{access, size};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The log's directory; it is created if need be
    #[arg(long)]
    pub dir: PathBuf,

    /// Bypass the page cache
    #[arg(long)]
    direct_io: bool,

    /// Flush on the thread that commits or receives, which is faster when committers are few
    #[arg(long)]
    block_executor_to_flush: bool,

    /// Trim the log to about this size, such as 1GB [default: keep it all]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    pub retain: Option<u64>,

    /// How much more to keep for slots, members and slow readers before they are cut off
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = size::parse)]
    pub max_held_bytes: u64,

    /// End a connection whose peer is silent for this long; 0s never does
    #[arg(long, value_name = "T", default_value = "30s", value_parser = humantime::parse_duration)]
    pub peer_timeout: Duration,

    /// The size of a new log's files, a power of two [default: 16MB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    segment_bytes: Option<u64>,

    /// The most trimmed files that are kept for reuse; 0 deletes them all [default: 16]
    #[arg(long, value_name = "N")]
    max_spare_segments: Option<usize>,

    /// The largest record [default: 8MB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_record_bytes: Option<u64>,

    /// The mode of new files, in octal, such as 640 to let the group read [default: 600 for a new
    /// log, and else that of its control file]
    #[arg(long, value_name = "MODE", value_parser = |text: &str| u32::from_str_radix(text, 8))]
    file_mode: Option<u32>,
}

impl Args {
    pub fn options(&self) -> Options {
        let mut options = Options::new()
            .direct_io(self.direct_io)
            .block_executor_to_flush(self.block_executor_to_flush);
        if let Some(bytes) = self.segment_bytes {
            options = options.segment_bytes(bytes);
        }
        if let Some(bytes) = self.max_record_bytes {
            options = options.max_record_bytes(bytes);
        }
        if let Some(count) = self.max_spare_segments {
            options = options.max_spare_segments(count);
        }
        self.file_mode.into_iter().fold(options, Options::file_mode)
    }
}

/// Applies a [`log::Args`](Args) and a listener to the builder of a primary or a standby.
macro_rules! configure {
    ($builder:expr, $log:expr, $listen:expr) => {{
        let builder = $builder
            .log_options($log.options())
            .max_held_bytes($log.max_held_bytes)
            .peer_timeout(Some($log.peer_timeout));
        let builder = $log.retain.into_iter().fold(builder, |b, bytes| b.retain_bytes(bytes));
        $listen.into_iter().fold(builder, |builder, listen| builder.listen(listen))
    }};
}
pub(crate) use configure;

/// Puts an error that has stopped the node in `dir`, or kept it from opening, in the command's terms.
pub fn node_failure(error: Error, dir: &Path) -> Failure {
    match error.fork() {
        Some(fork) => {
            Failure::Failed(format!("{error}: commitwait rewind {} --to {fork}", dir.display()))
        }
        None => access::refusal(error, access::PASSWORD),
    }
}

/// Like [`node_failure`], but a setting that cannot be used is wrong usage.
pub fn open_failure(error: Error, dir: &Path) -> Failure {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    let is_usage =
        error.kind() == ErrorKind::Invalid || matches!(cause, Some(wal::Error::Invalid(_)));
    match node_failure(error, dir) {
        Failure::Failed(message) if is_usage => Failure::Usage(message),
        failure => failure,
    }
}
