//! Keeps a standby connected: it checks histories, streams, and tries again.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Applied, receiver};
use crate::Lsn;
use crate::replication::client::Client;
use crate::replication::error::{Error, ErrorKind, Result, log_stopped};
use crate::replication::lineage::Lineage;
use crate::replication::link::Link;
use crate::replication::node::{Node, Role};
use crate::replication::runtime::offload;
use crate::replication::server::Server;
use crate::replication::settings::Settings;
use crate::replication::wire::command::{StandbyOptions, Start};
use crate::replication::{StreamKind, Url};
use crate::sync::lock;
use crate::wal::cut::{Cut, cut};
use crate::wal::dir::Dir;
use crate::wal::follower::Follower;
use crate::wal::tail::Reason;
use crate::wal::{self, Wal};

/// The pause before connecting again, at first and at the longest.
const BACK_OFF: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

pub(super) struct Follow {
    pub(super) settings: Settings,
    pub(super) upstream: Url,
    pub(super) name: String,
    pub(super) slot: Option<String>,
    pub(super) applied: Applied,
    pub(super) current: watch::Sender<Option<Arc<Node>>>,
    /// The upkeep of the current node.
    pub(super) upkeep: JoinSet<()>,
    /// `None` until there is a log.
    pub(super) follower: Option<Follower>,
    /// The latest opening of the log, published or not, for whoever has to close it.
    pub(super) opened: Arc<Mutex<Option<Wal>>>,
    /// Why it is not streaming, once a try has failed.
    pub(super) trouble: Arc<Mutex<Option<Error>>>,
    /// Held while another thread has the follower.
    pub(super) changing: Arc<tokio::sync::Mutex<()>>,
}

impl Follow {
    /// Opens the log, if there is one.
    pub(super) async fn open(&mut self) -> Result<()> {
        let settings = self.settings.clone();
        let is_automatic = self.applied.automatic.is_some();
        let needed = if is_automatic { Lsn::MAX } else { self.applied.mark.get() };
        self.follower = offload(move || {
            settings.open_or_trim(needed, || match Follower::open(&settings.dir, &settings.log) {
                Err(wal::Error::NotFound { .. }) => Ok(None),
                opened => Ok(Some(opened?)),
            })
        })
        .await?;
        self.publish().await
    }

    /// Lets the applier and other standbys at the log. An old primary's waits until it has been
    /// checked, because it may end in records that no other node has.
    async fn publish(&mut self) -> Result<()> {
        let Some(wal) = self.follower.as_ref().map(|follower| follower.wal().clone()) else {
            return Ok(());
        };
        *lock(&self.opened) = Some(wal.clone());
        let is_fit = wal.writer().control(|c| c.role == wal::Role::Standby && !c.epochs.is_empty());
        if is_fit && self.current.borrow().is_none() {
            self.applied.catch_up(&wal);
            let (limits, role) =
                (self.settings.limits, Role::Standby { applied: self.applied.mark.clone() });
            let node = offload(move || Node::new(wal, limits, role)).await?;
            self.upkeep = JoinSet::new();
            self.upkeep.spawn(Arc::clone(&node).run_background());
            self.current.send_replace(Some(node));
        }
        Ok(())
    }

    /// The whole life of a standby, until it is `asked` to stop or cannot go on.
    pub(super) async fn serve(
        mut self,
        server: Option<Server>,
        mut asked: watch::Receiver<bool>,
    ) -> Result<()> {
        let mut serving = JoinSet::new();
        server.map(|server| serving.spawn(server.run(self.current.subscribe())));
        let followed = tokio::select! {
            biased;
            _ = async { asked.wait_for(|&asked| asked).await.map(drop) } => Ok(()),
            error = self.run() => Err(error),
        };
        // A change to the files that was cut short above is still running, and holds the log.
        drop(self.changing.lock().await);
        let node = self.current.borrow().clone();
        let log = self.follower.as_ref().map(|follower| follower.wal().clone());
        let log = log.or_else(|| lock(&self.opened).clone());
        let closed = match (node, log) {
            (Some(node), _) => node.shut_down(async {}).await,
            (None, Some(log)) => log.close().await.map_err(Error::from),
            (None, None) => Ok(()),
        };
        serving.shutdown().await;
        followed.and(closed).inspect_err(|error| super::stopped::report(&self.upstream, error))
    }

    /// Runs until something happens that trying again cannot mend.
    async fn run(&mut self) -> Error {
        let node = self.current.borrow().clone();
        if let Some(node) = node
            && let Err(error) = node.make_room().await
        {
            return error;
        }
        let mut pause = BACK_OFF[0];
        let mut last_complaint = String::new();
        loop {
            let before = self.follower.as_ref().map(Follower::received);
            let Err(error) = self.follow().await;
            self.set_connection_error(Some(error.clone()));
            if !error.is_transient() {
                return error;
            }
            if let Err(error) = self.finish_storing().await {
                return error;
            }
            if self.follower.as_ref().map(Follower::received) != before {
                (pause, last_complaint) = (BACK_OFF[0], String::new());
            }
            if std::mem::replace(&mut last_complaint, error.to_string()) != last_complaint {
                tracing::warn!(upstream = %self.upstream, %error, "not streaming; trying again");
            }
            tokio::time::sleep(pause).await;
            pause = BACK_OFF[1].min(2 * pause);
        }
    }

    fn set_connection_error(&self, error: Option<Error>) {
        self.current
            .borrow()
            .iter()
            .for_each(|node| node.alerts.set_connection_error(error.clone()));
        *lock(&self.trouble) = error;
    }

    /// Sees what a connection has left to the disk, since there may not be another.
    async fn finish_storing(&self) -> Result<()> {
        let Some(node) = self.current.borrow().clone() else { return Ok(()) };
        node.wal.wait(node.wal.end()).await.map_err(log_stopped)?;
        self.applied.catch_up(&node.wal);
        Ok(())
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let mut client = Client::connect_as(&self.upstream, &self.name).await?;
        let lineage: Lineage =
            client.query_one("IDENTIFY_LOG").await.map_err(|error| match error.kind() {
                ErrorKind::Invalid => ErrorKind::Invalid
                    .error("the server is not commitwait")
                    .caused_by(error)
                    .advising("check the address"),
                _ => error,
            })?;
        let (epoch, role) = (lineage.latest(), lineage.role);
        self.join(lineage).await?;
        self.publish().await?;
        let mut link = self.start(client, epoch).await?;
        self.set_connection_error(None);
        let Some(follower) = &mut self.follower else { return Err(wal::Error::Closed.into()) };
        let timeout = self.settings.limits.peer_timeout;
        receiver::run(&mut link, role, follower, &self.applied, timeout).await
    }

    /// Makes the log a durable part of `server`'s history, or changes nothing and says why not.
    async fn join(&mut self, server: Lineage) -> Result<()> {
        let mut discard_from = None;
        if let Some(follower) = &self.follower {
            let (wal, end) = (follower.wal(), follower.wal().end());
            wal.wait(end).await.map_err(log_stopped)?;
            let keep = Lineage::of(wal, false).join(end, follower.confirmed(), &server)?;
            if keep < end {
                // Positions never go back, so the log's readers start again on a new opening.
                self.current.send_replace(None);
                wal.close().await?;
                discard_from = Some(keep);
            }
        }
        let Settings { dir, log, .. } = self.settings.clone();
        let changing = Arc::clone(&self.changing).lock_owned().await;
        let follower = self.follower.take();
        let adopt = move || {
            let mut follower = match (follower, discard_from) {
                (None, _) => Follower::create(&dir, &log, server.id, server.start)?,
                (Some(follower), None) => follower,
                (Some(_), Some(lsn)) => {
                    set_aside(&dir, lsn)?;
                    Follower::open(&dir, &log)?
                }
            };
            follower.adopt(&server.epochs, server.sends_early)?;
            Ok((Some(follower), changing))
        };
        (self.follower, _) = offload(adopt).await?;
        Ok(())
    }

    async fn start(&self, client: Client, epoch: u64) -> Result<Link> {
        let Some(follower) = &self.follower else { return Err(wal::Error::Closed.into()) };
        let first = follower.wal().writer().control(|control| control.origin).into();
        let start = Start {
            slot: self.slot.clone(),
            kind: StreamKind::Physical,
            lsn: follower.received(),
            standby: Some(StandbyOptions { epoch, first }),
        };
        let link = client.start(&start).await.map_err(|error| match error.kind() {
            ErrorKind::Trimmed => ErrorKind::Trimmed
                .error("this standby is too far behind")
                .caused_by(error)
                .advising("give it an empty directory, and a slot"),
            _ => error,
        })?;
        tracing::info!(upstream = %self.upstream, lsn = %start.lsn, "streaming");
        Ok(link)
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
