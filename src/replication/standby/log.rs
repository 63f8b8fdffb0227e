//! A standby's log: opening it, joining it to a server's history, and closing it.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::applier::Applied;
use crate::Lsn;
use crate::replication::config::Settings;
use crate::replication::error::{Error, Result, log_stopped};
use crate::replication::io::transport::Transport;
use crate::replication::node::{Connection, Node, Role};
use crate::replication::proto::lineage::{Join, Lineage};
use crate::sync::lock;
use crate::wal::replica::{Cut, Dir, Follower, Reason, cut};
use crate::wal::{self, Wal};

pub(super) struct StandbyLog {
    pub(super) settings: Settings,
    pub(super) transport: Arc<dyn Transport>,
    pub(super) applied: Applied,
    pub(super) connection: Arc<Mutex<Connection>>,
    /// The node that the applier and other standbys may read.
    pub(super) current: watch::Sender<Option<Arc<Node>>>,
    /// The latest opening of the log, even if `current` has no node for it yet, so that dropping the standby can close it.
    pub(super) opened: Arc<Mutex<Option<Wal>>>,
    /// `None` until there is a log.
    pub(super) follower: Option<Follower>,
    /// The background work of the current node.
    background: JoinSet<()>,
    /// Held while a blocking thread has the follower.
    changing: Arc<tokio::sync::Mutex<()>>,
}

impl StandbyLog {
    /// Opens the log, if the directory has one.
    pub(super) async fn open(
        settings: Settings,
        transport: Arc<dyn Transport>,
        applied: Applied,
    ) -> Result<StandbyLog> {
        let (needed, own) = (applied.needs_from(), settings.clone());
        let open = move || {
            own.open_or_trim(needed, || match Follower::open(&own.dir, &own.log) {
                Err(wal::Error::NotFound { .. }) => Ok(None),
                opened => Ok(Some(opened?)),
            })
        };
        let mut log = StandbyLog {
            follower: transport.run_blocking(open).await?,
            settings,
            transport,
            applied,
            connection: Arc::default(),
            current: watch::Sender::new(None),
            opened: Arc::default(),
            background: JoinSet::new(),
            changing: Arc::default(),
        };
        log.publish().await.map(|()| log)
    }

    pub(super) fn node(&self) -> Option<Arc<Node>> {
        self.current.borrow().clone()
    }

    /// Trims the log if its disk is full, unless it has no node yet.
    pub(super) async fn make_room(&self) -> Result<()> {
        let Some(node) = self.node() else { return Ok(()) };
        node.make_room().await
    }

    /// Makes the log a durable part of `server`'s history, or changes nothing and says why not.
    pub(super) async fn join(&mut self, server: Lineage) -> Result<()> {
        let mut join = Join::KeepAll;
        if let Some(follower) = &self.follower {
            let (wal, end) = (follower.wal(), follower.wal().end());
            wal.wait(end).await.map_err(log_stopped)?;
            join = Lineage::of(wal, false).join(end, follower.confirmed(), &server)?;
            if join != Join::KeepAll {
                // Positions never go back, so the log's readers start again on a new opening.
                self.current.send_replace(None);
                wal.close().await?;
            }
        }
        let Settings { dir, log, .. } = self.settings.clone();
        let changing = Arc::clone(&self.changing).lock_owned().await;
        let follower = self.follower.take();
        let adopt = move || {
            let mut follower = match (follower, join) {
                (None, _) => Follower::create(&dir, &log, server.id, server.start)?,
                (Some(follower), Join::KeepAll) => follower,
                (Some(_), Join::DiscardFrom(lsn)) => {
                    set_aside(&dir, lsn)?;
                    Follower::open(&dir, &log)?
                }
            };
            follower.adopt(&server.epochs, server.sends_early)?;
            Ok((Some(follower), changing))
        };
        (self.follower, _) = self.transport.run_blocking(adopt).await?;
        self.publish().await
    }

    /// Lets the applier and other standbys read the log. An old primary's log is held back until it
    /// has been joined, because it may end in records that no other node has.
    async fn publish(&mut self) -> Result<()> {
        let Some(wal) = self.follower.as_ref().map(|follower| follower.wal().clone()) else {
            return Ok(());
        };
        *lock(&self.opened) = Some(wal.clone());
        let summary = wal.summary();
        if summary.role == wal::Role::Standby && summary.epoch.is_some() && self.node().is_none() {
            self.applied.catch_up(&wal);
            let (applied, connection) = (self.applied.mark.clone(), Arc::clone(&self.connection));
            let (limits, transport) = (self.settings.limits, Arc::clone(&self.transport));
            let open =
                move || Node::new(wal, limits, transport, Role::Standby { applied, connection });
            let node = self.transport.run_blocking(open).await?;
            self.background = JoinSet::new();
            self.background.spawn(Arc::clone(&node).run_background());
            self.current.send_replace(Some(node));
        }
        Ok(())
    }

    /// Flushes the records received so far. It is called when a connection ends, since no later one
    /// may come to do it.
    pub(super) async fn flush(&self) -> Result<()> {
        let Some(node) = self.node() else { return Ok(()) };
        node.wal.wait(node.wal.end()).await.map_err(log_stopped)?;
        self.applied.catch_up(&node.wal);
        Ok(())
    }

    /// Lets the standbys that follow this one catch up, and closes the log.
    pub(super) async fn close(&self) -> Result<()> {
        // A `join` that was cancelled may still be running on its thread, and holds the log.
        drop(self.changing.lock().await);
        let log = self.follower.as_ref().map(|follower| follower.wal().clone());
        let log = log.or_else(|| lock(&self.opened).clone());
        match (self.node(), log) {
            (Some(node), _) => node.shut_down(async {}).await,
            (None, Some(log)) => log.close().await.map_err(Error::from),
            (None, None) => Ok(()),
        }
    }
}

/// Moves the unconfirmed records from `lsn` on to a tail file. This blocks.
fn set_aside(dir: &Dir, lsn: Lsn) -> Result<()> {
    let Cut { bytes, saved } = cut(dir, lsn, Reason::Unconfirmed)?;
    let path = saved.unwrap_or_default();
    // A standby cannot tell a crash from a restore, and may not have stored the last confirmation.
    let advice = "these records are saved; they were never acknowledged if the primary only \
                  crashed, but may have been acknowledged if it was restored from an older copy or \
                  damaged";
    tracing::warn!(%lsn, bytes, path = %path.display(), advice, "discarding what the primary lost in a restart");
    Ok(())
}
