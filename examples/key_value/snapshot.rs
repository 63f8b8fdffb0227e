//! The state with its position, and the file that keeps it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use commitwait::Lsn;
use commitwait::replication::Position;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::Result;
use crate::machine::Machine;

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// The end of the last record that was applied, if there was one.
    pub(crate) position: Option<Position>,
    pub(crate) machine: Machine,
}

impl Snapshot {
    pub(crate) fn lsn(&self) -> Lsn {
        self.position.map_or(Lsn::ZERO, |position| position.lsn())
    }

    pub(crate) fn encode(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&(self.position.map(|position| position.to_string()), &self.machine))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Snapshot> {
        let (position, machine): (Option<String>, _) = serde_json::from_slice(bytes)?;
        Ok(Snapshot { position: position.map(|text| text.parse()).transpose()?, machine })
    }
}

#[derive(Clone)]
pub(crate) struct SnapshotFile {
    dir: PathBuf,
    /// The position of the snapshot in the file. The lock is held while the file is replaced.
    saved: Arc<Mutex<Lsn>>,
}

impl SnapshotFile {
    /// Reads the snapshot in `dir`, or gives an empty one if there is none. This blocks.
    pub(crate) fn open(dir: &Path) -> Result<(SnapshotFile, Snapshot)> {
        let snapshot = match fs::read(dir.join("snapshot")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Snapshot::default(),
            bytes => Snapshot::decode(&bytes?)?,
        };
        let saved = Arc::new(Mutex::new(snapshot.lsn()));
        Ok((SnapshotFile { dir: dir.to_owned(), saved }, snapshot))
    }

    /// Durably replaces the file, unless it holds a later snapshot.
    pub(crate) async fn save(&self, snapshot: Snapshot) -> Result {
        let file = self.clone();
        Ok(spawn_blocking(move || file.save_blocking(&snapshot)).await??)
    }

    fn save_blocking(&self, snapshot: &Snapshot) -> io::Result<()> {
        let mut saved = self.saved.lock();
        if snapshot.lsn() <= *saved {
            return Ok(());
        }
        let temporary = self.dir.join("snapshot.tmp");
        let mut file = File::create(&temporary)?;
        file.write_all(&snapshot.encode()?)?;
        file.sync_all()?;
        fs::rename(temporary, self.dir.join("snapshot"))?;
        #[cfg(unix)]
        File::open(&self.dir)?.sync_all()?;
        *saved = snapshot.lsn();
        Ok(())
    }
}
