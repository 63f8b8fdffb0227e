//! The settings of primaries and standbys. They are plain values, and open nothing.

mod listen;
mod password;
mod url;

use std::path::Path;
use std::time::Duration;

use crate::wal::{self, replica::Dir};

pub use listen::Listen;
pub(crate) use password::Password;
pub use url::Url;
pub(crate) use url::authority;

/// The settings that primaries and standbys share.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) dir: Dir,
    pub(crate) log: wal::Options,
    pub(crate) listen: Option<Listen>,
    pub(crate) limits: Limits,
    /// The slot that the node uses as a standby.
    pub(crate) slot: Option<String>,
    /// Whether the node, as a primary, sends records before it has flushed them.
    pub(crate) sends_early: bool,
    /// Whether the node, as a standby, applies records before they are released.
    pub(crate) applies_unreleased: bool,
    /// Where the clients of the user's service find this node.
    pub(crate) advertised: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) retain_bytes: Option<u64>,
    pub(crate) max_held_bytes: u64,
    pub(crate) max_unreleased_bytes: Option<u64>,
    pub(crate) peer_timeout: Option<Duration>,
    pub(crate) shutdown_timeout: Duration,
}

impl Settings {
    pub(crate) fn new(dir: &Path) -> Settings {
        let limits = Limits {
            retain_bytes: None,
            max_held_bytes: 1 << 30,
            max_unreleased_bytes: None,
            peer_timeout: Some(Duration::from_secs(30)),
            shutdown_timeout: Duration::from_secs(5),
        };
        Settings {
            dir: Dir::on_disk(dir),
            log: wal::Options::new(),
            listen: None,
            limits,
            slot: None,
            sends_early: true,
            applies_unreleased: false,
            advertised: None,
        }
    }
}

/// Defines the builder methods that set a builder's field `settings`.
macro_rules! setters {
    () => {
        /// How the log is opened. A standby's limit on records must be at least its primary's.
        /// [`Options::promote`](crate::wal::Options::promote) has no effect here.
        pub fn log_options(mut self, options: crate::wal::Options) -> Self {
            self.settings.log = options;
            self
        }

        /// Serves the log to standbys and other clients.
        pub fn listen(mut self, listen: crate::replication::config::Listen) -> Self {
            self.settings.listen = Some(listen);
            self
        }

        /// Trims the log as it grows, a file at a time, keeping at least its last `bytes`. By
        /// default nothing is trimmed until `trim` is called.
        pub fn retain_bytes(mut self, bytes: u64) -> Self {
            self.settings.limits.retain_bytes = Some(bytes);
            self
        }

        /// How much more than a trim would keep is kept for slots, members and connected readers, by
        /// default 1 GiB. One that falls further behind is cut off.
        pub fn max_held_bytes(mut self, bytes: u64) -> Self {
            self.settings.limits.max_held_bytes = bytes;
            self
        }

        /// Makes a primary's appends wait while `bytes` or more of its log are not released, so that
        /// a lost quorum cannot fill the disk. Each append that began below the bound may still
        /// pass it. By default there is no bound. On a standby this takes effect after a take-over.
        pub fn max_unreleased_bytes(mut self, bytes: u64) -> Self {
            self.settings.limits.max_unreleased_bytes = Some(bytes);
            self
        }

        /// How long a peer may be silent before its connection ends, by default 30 s. It is asked
        /// for a sign of life after half of that. `None` or zero turns both off.
        pub fn peer_timeout(mut self, timeout: Option<std::time::Duration>) -> Self {
            self.settings.limits.peer_timeout = timeout.filter(|timeout| !timeout.is_zero());
            self
        }

        /// How long `shutdown` waits for commits and streams to finish, by default 5 s.
        pub fn shutdown_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.settings.limits.shutdown_timeout = timeout;
            self
        }
    };
}
pub(crate) use setters;
