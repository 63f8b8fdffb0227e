//! A log that follows another.

mod applied;
mod builder;
mod fetch;
mod join;
mod log;
mod stopped;
mod stream;
mod task;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::log::SharedLog;
use super::error::{Error, ErrorKind, Result, log_closed, no_log};
use super::net::credentials::Credentials;
use super::node::{Current, Node};
use super::resources::Resources;
use super::{Position, Status, StreamKind, Url};
use crate::sync::lock;
use crate::wal::Wal;
use crate::{Lsn, Watermark};

pub(super) use builder::Following;
pub use builder::StandbyBuilder;
pub(super) use log::Intake;

/// Stores the same bytes as a primary, or as another standby, and acknowledges them. Clones share
/// it.
///
/// It connects in the background, and again whenever the connection ends. Dropping the last clone
/// stops it, and blocks until its log is flushed.
#[derive(Clone)]
pub struct Standby(Arc<Running>);

struct Running {
    name: String,
    log: SharedLog,
    /// The node that the user may read.
    current: Current,
    applied: Watermark,
    address: Option<SocketAddr>,
    credentials: Credentials,
    stop: CancellationToken,
    outcome: watch::Receiver<Option<Result<()>>>,
    _task: AbortOnDropHandle<()>,
}

impl Standby {
    /// Starts to configure a standby with its log in `dir`, which follows `upstream` as `name`.
    pub fn builder(
        dir: impl AsRef<Path>,
        upstream: Url,
        name: impl Into<String>,
    ) -> StandbyBuilder {
        StandbyBuilder::new(dir.as_ref(), upstream, name.into())
    }

    /// How far it has applied the log. It closes once nothing more will be applied.
    ///
    /// To read your writes here, wait for a commit's [`lsn`](super::Commit::lsn), or use
    /// [`wait_applied`](Standby::wait_applied) if the primary can change.
    pub fn applied(&self) -> &Watermark {
        &self.0.applied
    }

    /// Waits until it has applied the log up to `position`, in that position's own history.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Diverged`] if the position lies on an abandoned branch, or in another log.
    /// [`ErrorKind::Unavailable`] if the standby stops first.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses nothing.
    pub async fn wait_applied(&self, position: &Position) -> Result<()> {
        let stopped = || ErrorKind::Unavailable.error("the standby has stopped applying");
        loop {
            let changed = self.current().changed();
            // The history is read last, because it is stored before any record that belongs to it.
            let is_applied = self.applied().get() >= position.lsn();
            let is_known = self.node().map_or(Ok(false), |node| position.is_in_log(&node.wal))?;
            if is_applied && is_known {
                return Ok(());
            }
            tokio::select! {
                biased;
                applied = self.applied().wait(position.lsn()), if !is_applied => applied.map(drop).map_err(|_| stopped())?,
                changed = changed => changed.then_some(()).ok_or_else(stopped)?,
            }
        }
    }

    /// Its log, for reading, once it has one. A log is closed and replaced if its primary restarts
    /// without bytes that it had sent early.
    pub fn wal(&self) -> Option<Wal> {
        self.node().map(|node| node.wal.clone())
    }

    /// Its positions, and the streams and slots that it serves, once it has a log.
    pub fn status(&self) -> Option<Status> {
        self.served().map(|node| node.status())
    }

    /// Why it is not streaming, if an attempt has failed since it last was. Unless it has
    /// [`stopped`](Standby::stopped), it keeps trying.
    pub fn connection_error(&self) -> Option<Error> {
        lock(&self.0.log.shared.connection).error.clone()
    }

    /// The address that it listens on, if it does.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.address
    }

    /// As [`Primary::reload_credentials`](super::Primary::reload_credentials). It also reads the
    /// password file and the certificates of its [`Url`], as it does for each connection.
    ///
    /// # Errors
    ///
    /// A file cannot be used. All of the old credentials then stay in force.
    pub async fn reload_credentials(&self) -> Result<()> {
        self.0.credentials.reload().await
    }

    /// As [`Primary::trim`](super::Primary::trim). It keeps all that is not applied.
    ///
    /// # Errors
    ///
    /// There is no log yet, it has stopped, or a file operation failed.
    pub async fn trim(&self, lsn: impl Into<Lsn>) -> Result<Lsn> {
        let lsn = lsn.into();
        Ok(self.require_node()?.trim(lsn).await?.0)
    }

    /// As [`Primary::create_slot`](super::Primary::create_slot).
    ///
    /// # Errors
    ///
    /// As there, or there is no log yet.
    pub async fn create_slot(&self, name: &str, kind: StreamKind) -> Result<Lsn> {
        self.require_node()?.create_slot(name.to_owned(), kind, None).await
    }

    /// As [`Primary::drop_slot`](super::Primary::drop_slot).
    ///
    /// # Errors
    ///
    /// As there, or there is no log yet.
    pub async fn drop_slot(&self, name: &str) -> Result<()> {
        self.require_node()?.drop_slot(name.to_owned(), None).await
    }

    /// Waits until it has stopped, and its log is closed.
    ///
    /// # Errors
    ///
    /// What stopped it, unless that was [`shutdown`](Standby::shutdown): a refused password,
    /// another history, a lost name, a primary that has trimmed what it needs, or a failed disk.
    pub async fn stopped(&self) -> Result<()> {
        let mut outcome = self.0.outcome.clone();
        let outcome =
            outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| {
            Err(ErrorKind::Unavailable.error("the standby's runtime has shut down; open it again"))
        })
    }

    /// Disconnects, lets those that it serves catch up, and closes the log.
    ///
    /// # Errors
    ///
    /// As for [`stopped`](Standby::stopped).
    ///
    /// # Cancel safety
    ///
    /// Once this has been polled, the standby stops whether or not it is dropped.
    pub async fn shutdown(&self) -> Result<()> {
        self.0.stop.cancel();
        self.stopped().await
    }

    pub(super) fn current(&self) -> &Current {
        &self.0.current
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    /// Its node, even if that is held back from readers.
    pub(super) fn served(&self) -> Option<Arc<Node>> {
        self.0.log.shared.served.get()
    }

    /// Like [`Standby::served`], but it waits while the log is being opened again.
    pub(super) async fn served_when_open(&self) -> Result<Arc<Node>> {
        let shared = &self.0.log.shared;
        loop {
            let changed = shared.served.changed();
            match self.served() {
                Some(node) => return Ok(node),
                None if lock(&shared.opened).is_none() => return Err(no_log()),
                None if changed.await => {}
                None => return Err(log_closed()),
            }
        }
    }

    /// Waits until it is no longer held back from readers, or has stopped.
    pub(super) async fn joined(&self) {
        self.current().open().await;
    }

    /// Waits until its stream has ended, and keeps it from starting another.
    pub(super) async fn intake(&self) -> Result<Intake> {
        self.0.log.intake().await
    }

    /// Returns what it runs on, unless it has stopped.
    pub(super) fn resources(&self) -> Option<Resources> {
        lock(&self.0.log.shared.resources).clone()
    }

    pub(super) fn stopper(&self) -> &CancellationToken {
        &self.0.stop
    }

    fn require_node(&self) -> Result<Arc<Node>> {
        self.node().ok_or_else(|| {
            ErrorKind::Unavailable.error("there is no log yet; wait until the server is reached")
        })
    }

    fn node(&self) -> Option<Arc<Node>> {
        self.current().get()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // The task keeps the log open until the runtime drops it, and the user may reopen it now.
        let log = lock(&self.log.shared.opened).clone();
        log.iter().for_each(|log| _ = log.close_blocking());
    }
}

impl fmt::Debug for Standby {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Standby")
            .field("applied", self.applied())
            .field("connection_error", &self.connection_error().map(|error| error.to_string()))
            .field("status", &self.status())
            .finish()
    }
}
