//! The flags of a command that writes a log.

use std::error::Error as _;
use std::path::PathBuf;
use std::time::Duration;

use commitwait::replication::{Error, ErrorKind};
use commitwait::wal::{self, Options};

use crate::failure::Failure;
use crate::flags::size;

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

    /// How much more to keep for slots and slow readers before they are cut off
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = size::parse)]
    pub max_held_bytes: u64,

    /// Move records that a later term has left behind to a tail file, unless they are known to have
    /// been released; a standby then prints only what is released
    #[arg(long)]
    pub auto_rewind: bool,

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
            .auto_rewind($log.auto_rewind)
            .max_held_bytes($log.max_held_bytes)
            .peer_timeout(Some($log.peer_timeout));
        let builder = $log.retain.into_iter().fold(builder, |b, bytes| b.retain_bytes(bytes));
        $listen.into_iter().fold(builder, |builder, listen| builder.listen(listen))
    }};
}
pub(crate) use configure;

/// The library's words for its settings, and the command's.
const FLAGS: [(&str, &str); 10] = [
    ("file_mode", "--file-mode"),
    ("segment_bytes", "--segment-bytes"),
    ("max_record_bytes", "--max-record-bytes"),
    ("max_connections", "--max-connections"),
    ("allow_no_password", "--allow-no-password"),
    ("give it an address to listen on", "pass --listen"),
    ("knows the policy; give one", "knows the policy; pass --policy"),
    ("and none is stored", "and none is stored (pass --name)"),
    ("set a password", "pass --password-file"),
    ("give the empty policy", "give the empty policy (pass --policy)"),
];

/// The text of an error about a setting, with the flag in place of the library's name for it.
pub fn in_flags(error: &Error) -> String {
    FLAGS.iter().fold(error.to_string(), |text, (setting, flag)| text.replace(setting, flag))
}

/// Puts an error from opening a node in the command's terms.
pub fn open_failure(error: Error) -> Failure {
    match (error.kind(), error.source().and_then(|cause| cause.downcast_ref())) {
        (ErrorKind::Invalid, _) | (_, Some(wal::Error::Invalid(_))) => {
            Failure::Usage(in_flags(&error))
        }
        (_, Some(wal::Error::Standby { .. })) => Failure::Failed(format!(
            "{error} (run `commitwait standby` on it, or make it the primary with --take-over or --promote)"
        )),
        (ErrorKind::Diverged, _) => {
            Failure::Failed(error.to_string().replace("auto_rewind", "--auto-rewind"))
        }
        _ => error.into(),
    }
}
