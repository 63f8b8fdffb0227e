//! The settings that primaries and standbys share.

use std::path::Path;
use std::time::Duration;

use super::error::Result;
use super::{Listen, Trim};
use crate::Lsn;
use crate::wal::{self, dir::Dir};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) dir: Dir,
    pub(super) log: wal::Options,
    pub(super) listen: Option<Listen>,
    pub(super) limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) retain_bytes: Option<u64>,
    pub(super) max_held_bytes: u64,
    pub(super) peer_timeout: Option<Duration>,
    pub(super) shutdown_timeout: Duration,
    /// Widens the window between a sender's finding nothing to send and its going to sleep.
    #[cfg(test)]
    pub(super) idle_pause: Option<Duration>,
}

impl Settings {
    pub(super) fn new(dir: &Path) -> Settings {
        let limits = Limits {
            retain_bytes: None,
            max_held_bytes: 1 << 30,
            peer_timeout: Some(Duration::from_secs(30)),
            shutdown_timeout: Duration::from_secs(5),
            #[cfg(test)]
            idle_pause: None,
        };
        Settings { dir: Dir::on_disk(dir), log: wal::Options::new(), listen: None, limits }
    }
}

impl Settings {
    /// Runs `open`. If the disk is too full for that and the log is to be trimmed anyway, it trims
    /// first, keeping all from `needed` on, and runs `open` again. This blocks.
    pub(super) fn open_or_trim<T>(&self, needed: Lsn, open: impl Fn() -> Result<T>) -> Result<T> {
        match (open(), self.limits.retain_bytes) {
            (Err(error), Some(bytes))
                if error.log_error().is_some_and(wal::Error::is_disk_full) =>
            {
                Trim::for_retention(bytes, needed, self.limits.max_held_bytes).run_in(&self.dir)?;
                open()
            }
            (opened, _) => opened,
        }
    }
}

/// The builder methods for a field `settings`.
macro_rules! setters {
    () => {
        /// How the log is opened. A standby's limit on records must be at least its primary's.
        /// [`Options::promote`](crate::wal::Options::promote) has no effect here.
        pub fn log_options(mut self, options: crate::wal::Options) -> Self {
            self.settings.log = options;
            self
        }

        /// Serves the log to standbys and other clients.
        pub fn listen(mut self, listen: crate::replication::Listen) -> Self {
            self.settings.listen = Some(listen);
            self
        }

        /// Trims the log as it grows, a file at a time, keeping at least its last `bytes`. By
        /// default nothing is trimmed until `trim` is called.
        pub fn retain_bytes(mut self, bytes: u64) -> Self {
            self.settings.limits.retain_bytes = Some(bytes);
            self
        }

        /// How much more than a trim would keep is kept for slots and for connected readers, by
        /// default 1 GiB. One that falls further behind is cut off.
        pub fn max_held_bytes(mut self, bytes: u64) -> Self {
            self.settings.limits.max_held_bytes = bytes;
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
pub(super) use setters;
