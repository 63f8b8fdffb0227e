//! A log with no standbys, in a temporary directory.

use std::time::Duration;

use commitwait::wal::{Options, Wal};
use tempfile::TempDir;

use super::clients::{Log, RECORD, Timings, tasks};

pub(crate) struct Local {
    pub(crate) wal: Wal,
    pub(crate) dir: TempDir,
}

impl Local {
    pub(crate) fn open(options: Options) -> Local {
        let dir = tempfile::tempdir().unwrap();
        Local { wal: options.open(&dir).unwrap(), dir }
    }

    /// Runs the clients, and trims their records afterwards.
    pub(crate) async fn sample(&self, clients: usize, time: Duration) -> Timings {
        let timings = tasks(&self.wal, clients, time).await;
        self.wal.trim_blocking(self.wal.end()).unwrap();
        timings
    }
}

impl Log for Wal {
    async fn commit_record(&self) {
        self.commit(&*RECORD).await.unwrap();
    }
}
