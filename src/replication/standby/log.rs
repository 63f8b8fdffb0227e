//! A standby's log: opening it, lending it to one server at a time, and closing it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard};
use tokio::task::JoinSet;

use super::applied::Applied;
use crate::Lsn;
use crate::replication::error::{Error, Result, log_closed, log_stopped};
use crate::replication::node::{Connection, Current, CurrentSender, Node, Role, side_files};
use crate::replication::proto::standing::{Membership, Standing};
use crate::replication::resources::Resources;
use crate::replication::status::StandbyState;
use crate::sync::lock;
use crate::wal::replica::Follower;
use crate::wal::{self, Wal};

pub(in crate::replication) struct StandbyLog {
    pub(in crate::replication) resources: Resources,
    pub(super) applied: Applied,
    /// The position below which this standby may not have applied the trimmed records.
    pub(super) unapplied: Option<Lsn>,
    name: String,
    instance: Arc<OnceLock<u64>>,
    /// Whether the user has said that the directory was restored or emptied, until that is stored.
    pub(super) is_restored: bool,
    /// `None` until there is a log.
    pub(super) follower: Option<Follower>,
    /// The node that peers are served, even while it is held back from readers.
    pub(super) served: CurrentSender,
    pub(super) shared: Shared,
    /// The background work of the current node.
    background: JoinSet<()>,
    /// Held while a blocking thread has the follower.
    pub(super) changing: Arc<tokio::sync::Mutex<()>>,
}

/// What can be seen of a [`StandbyLog`] while another task has it.
#[derive(Clone)]
pub(super) struct Shared {
    pub(super) served: Current,
    pub(super) connection: Arc<Mutex<Connection>>,
    /// The latest opening of the log, even if it has no node yet, so that dropping the standby can
    /// close it.
    pub(super) opened: Arc<Mutex<Option<Wal>>>,
    /// A copy of the log's resources, until it is closed.
    pub(super) resources: Arc<Mutex<Option<Resources>>>,
    intake: Arc<tokio::sync::Mutex<()>>,
}

/// A [`StandbyLog`] that the standby's task and a take-over take turns with, until it is closed.
#[derive(Clone)]
pub(super) struct SharedLog {
    log: Arc<tokio::sync::Mutex<Option<StandbyLog>>>,
    pub(super) shared: Shared,
}

/// The right to add to a standby's log. No promise is answered until this has been dropped.
pub(in crate::replication) struct Intake {
    log: OwnedMappedMutexGuard<Option<StandbyLog>, StandbyLog>,
    _intake: OwnedMutexGuard<()>,
}

impl Shared {
    /// Shows `state` in the standby's status. An error stays there until it streams again.
    pub(super) fn show(&self, state: StandbyState, error: Option<&Error>) {
        let mut connection = lock(&self.connection);
        connection.state = state;
        if error.is_some() || state == StandbyState::Streaming {
            connection.error = error.cloned();
        }
    }
}

impl SharedLog {
    /// Opens the log, if the directory has one.
    pub(super) async fn open(
        resources: Resources,
        applied: Applied,
        name: String,
        is_restored: bool,
    ) -> Result<SharedLog> {
        let (needed, own) = (applied.needs_from(), resources.settings.clone());
        let own_name = name.clone();
        let open = move || {
            let open = || match Follower::open(&own.dir, &own.log) {
                Err(wal::Error::NotFound { .. }) => Ok(None),
                opened => Ok(Some(opened?)),
            };
            let follower = own.open_or_trim(wal::Role::Standby, needed, open)?;
            let is_restored = match follower {
                Some(_) => is_restored,
                None => side_files::note_emptied(&own.dir, &own.log, is_restored)?,
            };
            let unapplied = follower
                .as_ref()
                .map(|it| find_unapplied(it.wal(), &own_name, is_restored))
                .transpose()?;
            Ok((follower, is_restored, unapplied.flatten()))
        };
        let (follower, is_restored, unapplied) = resources.transport.run_blocking(open).await?;
        let served = CurrentSender::new();
        let (connection, opened, intake) = Default::default();
        let shared = Shared {
            served: served.current.clone(),
            connection,
            opened,
            resources: Arc::new(Some(resources.clone()).into()),
            intake,
        };
        resources.readable.set(None);
        let mut log = StandbyLog {
            follower,
            resources,
            applied,
            unapplied,
            name,
            instance: Arc::default(),
            is_restored,
            served,
            shared: shared.clone(),
            background: JoinSet::new(),
            changing: Arc::default(),
        };
        log.publish().await?;
        Ok(SharedLog { log: Arc::new(Some(log).into()), shared })
    }

    pub(super) async fn intake(&self) -> Result<Intake> {
        let log =
            OwnedMutexGuard::try_map(Arc::clone(&self.log).lock_owned().await, Option::as_mut);
        let log = log.map_err(|_| log_closed())?;
        Ok(Intake { log, _intake: Arc::clone(&self.shared.intake).lock_owned().await })
    }

    /// Lets the standbys that follow this one catch up, and closes the log.
    pub(super) async fn close(&self) -> Result<()> {
        let Some(log) = self.log.lock().await.take() else { return Ok(()) };
        *lock(&self.shared.resources) = None;
        // A `join` that was cancelled may still be running on its thread, and holds the log.
        drop(log.changing.lock().await);
        let wal = log.follower.as_ref().map(|follower| follower.wal().clone());
        match (log.node(), wal.or_else(|| lock(&self.shared.opened).clone())) {
            (Some(node), _) if !node.is_held_back() => node.shut_down().await,
            (_, Some(wal)) => wal.close().await.map_err(Error::from),
            (_, None) => Ok(()),
        }
    }
}

impl StandbyLog {
    pub(in crate::replication) fn node(&self) -> Option<Arc<Node>> {
        self.served.current.get()
    }

    /// Trims the log if its disk is full, unless it cannot be read yet.
    pub(super) async fn make_room(&self) -> Result<()> {
        let Some(node) = self.resources.readable.current.get() else { return Ok(()) };
        // An applier that waits for releases hears of none before there is a stream.
        node.make_room(!self.applied.only_released).await
    }

    /// Gives the log a node if it has none, and lets the applier and other standbys read it if they
    /// may. An old primary's log is held back until it has been joined.
    pub(super) async fn publish(&mut self) -> Result<()> {
        let Some(wal) = self.follower.as_ref().map(|follower| follower.wal().clone()) else {
            return Ok(());
        };
        *lock(&self.shared.opened) = Some(wal.clone());
        let node = match self.node() {
            Some(node) => node,
            None => self.start_node(wal).await?,
        };
        if self.background.is_empty() && !node.is_held_back() {
            self.background.spawn(Arc::clone(&node).run_background());
        }
        let unchecked = self.resources.applying.as_ref().and_then(|it| it.unchecked);
        if !node.is_held_back()
            && unchecked.is_none_or(|it| matches!(it.is_in_log(&node.wal), Ok(true)))
        {
            self.applied.catch_up(&node);
            self.resources.readable.set(Some(node));
        }
        Ok(())
    }

    async fn start_node(&mut self, wal: Wal) -> Result<Arc<Node>> {
        let Shared { connection, intake, .. } = self.shared.clone();
        let role = Role::Standby {
            name: self.name.clone(),
            instance: Arc::clone(&self.instance),
            applied: self.applied.mark.clone(),
            connection,
            intake,
        };
        let (limits, transport) =
            (self.resources.settings.limits, Arc::clone(&self.resources.transport));
        let open = move || Node::new(wal, limits, transport, role);
        let node = self.resources.transport.run_blocking(open).await?;
        if std::mem::take(&mut self.is_restored) {
            let abstain = |standing: &mut Standing| {
                standing.membership = Membership::Abstains;
                Ok(())
            };
            node.update_standing(abstain).await?;
        }
        self.background = JoinSet::new();
        self.served.set(Some(Arc::clone(&node)));
        Ok(node)
    }

    /// Flushes the records received so far. It is called when a connection ends, since no later one
    /// may come to do it.
    pub(super) async fn flush(&self) -> Result<()> {
        let Some(node) = self.resources.readable.current.get() else { return Ok(()) };
        node.wal.wait(node.wal.end()).await.map_err(log_stopped)?;
        self.applied.catch_up(&node);
        Ok(())
    }
}

/// Returns the position below which the standby `name` may not have applied the trimmed records. A
/// running standby trims only what it has applied, but that says nothing of a log which was a
/// primary's, another standby's, or a copy. This blocks.
fn find_unapplied(wal: &Wal, name: &str, is_restored: bool) -> Result<Option<Lsn>> {
    let stored = side_files::load_standing(wal.dir(), wal.id())?;
    let is_own = !is_restored
        && wal.summary().role == wal::Role::Standby
        && stored.is_some_and(|stored| stored.is_called(name));
    Ok(wal.settle_unapplied(!is_own)?)
}

impl Deref for Intake {
    type Target = StandbyLog;

    fn deref(&self) -> &StandbyLog {
        &self.log
    }
}

impl DerefMut for Intake {
    fn deref_mut(&mut self) -> &mut StandbyLog {
        &mut self.log
    }
}
