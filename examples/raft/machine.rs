//! The state machine: a map in memory, and its latest snapshot in a file.
//!
//! After a restart, openraft installs the snapshot and applies the log from there. It purges the log
//! once a snapshot is built or installed, so both must have the file on disk before they return.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use tokio::task::spawn_blocking;

use crate::protocol::{Set, Types, Values};

type Snapshot = SnapshotOf<Types, Values>;

/// Clones share the state, so the node keeps one to read from.
#[derive(Clone)]
pub(crate) struct Machine {
    state: Arc<Mutex<Snapshot>>,
    file: Arc<SnapshotFile>,
}

impl Machine {
    /// Returns an empty machine, whose snapshot is the file at `path`.
    pub(crate) fn new(path: PathBuf) -> Self {
        let state = Snapshot { meta: Default::default(), snapshot: Values::new() };
        let file = SnapshotFile { path, saved: Mutex::new(None) };
        Self { state: Arc::new(Mutex::new(state)), file: Arc::new(file) }
    }

    pub(crate) fn get(&self, keys: Vec<String>) -> Values {
        let values = &self.state.lock().unwrap().snapshot;
        keys.into_iter().filter_map(|key| values.get(&key).map(|it| (key, it.clone()))).collect()
    }

    async fn save(&self, snapshot: Snapshot) -> io::Result<Snapshot> {
        let file = Arc::clone(&self.file);
        spawn_blocking(move || file.save(&snapshot).map(|()| snapshot)).await?
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Values;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = &self.state.lock().unwrap().meta;
        Ok((meta.last_log_id, meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut state = self.state.lock().unwrap();
            state.meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Set { key, value }) => _ = state.snapshot.insert(key, value),
                EntryPayload::Membership(members) => {
                    state.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        values: Values,
    ) -> io::Result<()> {
        let snapshot = self.save(Snapshot { meta: meta.clone(), snapshot: values }).await?;
        *self.state.lock().unwrap() = snapshot;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let file = Arc::clone(&self.file);
        spawn_blocking(move || file.load()).await?
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Values;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.state.lock().unwrap().clone();
        self.save(snapshot).await
    }
}

struct SnapshotFile {
    path: PathBuf,
    /// The last entry of the last snapshot that this process has saved. It is locked during a save.
    saved: Mutex<Option<LogIdOf<Types>>>,
}

impl SnapshotFile {
    /// Replaces the file, unless a later snapshot was installed while this one was being built.
    fn save(&self, snapshot: &Snapshot) -> io::Result<()> {
        let mut saved = self.saved.lock().unwrap();
        if snapshot.meta.last_log_id < *saved {
            return Ok(());
        }
        let bytes = rmp_serde::to_vec_named(&(&snapshot.meta, &snapshot.snapshot));
        let temporary = self.path.with_extension("tmp");
        let mut file = File::create(&temporary)?;
        file.write_all(&bytes.map_err(io::Error::other)?)?;
        file.sync_all()?;
        fs::rename(temporary, &self.path)?;
        #[cfg(unix)]
        File::open(self.path.with_file_name("."))?.sync_all()?;
        *saved = snapshot.meta.last_log_id;
        Ok(())
    }

    fn load(&self) -> io::Result<Option<Snapshot>> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        let (meta, snapshot) = rmp_serde::from_slice(&bytes).map_err(io::Error::other)?;
        Ok(Some(Snapshot { meta, snapshot }))
    }
}
