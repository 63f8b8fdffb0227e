//! A log that follows another.

mod applier;
mod follow;
mod receiver;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::error::{Error, ErrorKind, Result};
use super::node::{Node, check_slot_name};
use super::server::{Current, Server};
use super::settings::{Settings, setters};
use super::{Status, Url};
use crate::sync::lock;
use crate::wal::Wal;
use crate::{ConnectError, Lsn, Policy, Publisher, Watermark};
use follow::Follow;

pub use applier::Applier;

/// Stores the same bytes as a primary, or as another standby, and acknowledges them. Clones share
/// it.
///
/// It connects in the background, and again whenever the connection ends. Dropping the last clone
/// stops it, and blocks until its log is flushed.
#[derive(Clone)]
pub struct Standby(Arc<Running>);

struct Running {
    current: Current,
    opened: Arc<Mutex<Option<Wal>>>,
    trouble: Arc<Mutex<Option<Error>>>,
    applied: Watermark,
    address: Option<SocketAddr>,
    stop: watch::Sender<bool>,
    outcome: watch::Receiver<Option<Result<()>>>,
    _task: JoinSet<()>,
}

/// How far a standby has applied its log.
struct Applied {
    mark: Watermark,
    /// Present if there is no [`Applier`], and all that can be read counts as applied.
    automatic: Option<Publisher>,
}

impl Applied {
    /// The watermark whose moves are worth reporting.
    fn source<'a>(&'a self, wal: &'a Wal) -> &'a Watermark {
        if self.automatic.is_some() { wal.writer().visible() } else { &self.mark }
    }

    fn catch_up(&self, wal: &Wal) -> Lsn {
        let position = self.source(wal).get();
        self.automatic.iter().for_each(|publisher| _ = publisher.advance(position));
        position
    }
}

impl Standby {
    /// Starts to configure a standby with its log in `dir`, which follows `upstream` as `name`.
    pub fn builder(
        dir: impl AsRef<Path>,
        upstream: Url,
        name: impl Into<String>,
    ) -> StandbyBuilder {
        let settings = Settings::new(dir.as_ref());
        StandbyBuilder { settings, upstream, name: name.into(), slot: None }
    }

    /// How far it has applied the log. To read your writes here, wait for a commit's
    /// [`lsn`](super::Commit::lsn). It closes once nothing more will be applied.
    pub fn applied(&self) -> &Watermark {
        &self.0.applied
    }

    /// Its log, for reading, once it has one. A log is closed and replaced if its primary restarts
    /// without bytes that it had sent early.
    pub fn wal(&self) -> Option<Wal> {
        self.node().map(|node| node.wal.clone())
    }

    /// Its positions, and the streams and slots that it serves, once it has a log.
    pub fn status(&self) -> Option<Status> {
        self.node().map(|node| node.status())
    }

    /// Why it is not streaming, if a try to has failed since it last was. Unless it has
    /// [`stopped`](Standby::stopped), it keeps trying.
    pub fn connection_error(&self) -> Option<Error> {
        lock(&self.0.trouble).clone()
    }

    /// The address that it listens on, if it does.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.address
    }

    /// As [`Primary::trim`](super::Primary::trim). It keeps all that is not applied.
    ///
    /// # Errors
    ///
    /// There is no log yet, it has stopped, or a file operation failed.
    pub async fn trim(&self, lsn: impl Into<Lsn>) -> Result<Lsn> {
        let lsn = lsn.into();
        let node = self.node().ok_or_else(|| {
            ErrorKind::Unavailable.error("there is no log yet; wait until the server is reached")
        })?;
        Ok(node.trim(lsn).await?.0)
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
    pub async fn shutdown(&self) -> Result<()> {
        self.0.stop.send_replace(true);
        self.stopped().await
    }

    #[cfg(test)]
    pub(super) fn current(&self) -> Current {
        self.0.current.clone()
    }

    fn node(&self) -> Option<Arc<Node>> {
        self.0.current.borrow().clone()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // The task holds the log until the runtime gets to it, and it must be free to reopen now.
        let log = lock(&self.opened).clone();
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

/// Configures a [`Standby`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct StandbyBuilder {
    pub(super) settings: Settings,
    upstream: Url,
    name: String,
    slot: Option<String>,
}

impl StandbyBuilder {
    setters!();

    /// Has the server keep the log for this standby while it is away, in a slot that is created if
    /// need be. Its name is 1 to 63 lower-case letters, digits and underscores.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.slot = Some(name.into());
        self
    }

    /// Starts a standby that only stores. A record counts as applied once it can be read.
    ///
    /// It runs on the current tokio runtime. An empty directory gets its log when the server is
    /// first reached, from the oldest record that the server has.
    ///
    /// # Errors
    ///
    /// The settings cannot be used, the address cannot be bound, or the log cannot be opened.
    pub async fn open(self) -> Result<Standby> {
        let (publisher, mark) = crate::watermark(Lsn::ZERO);
        self.start(Applied { mark, automatic: Some(publisher) }).await
    }

    /// As [`open`](Self::open), with an [`Applier`] for the records that start at or after `from`:
    /// the end of the last one that you applied, or [`Lsn::ZERO`] for the oldest there is.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub async fn open_applying(self, from: impl Into<Lsn>) -> Result<(Standby, Applier)> {
        let from = from.into();
        let (publisher, mark) = crate::watermark(from);
        let standby = self.start(Applied { mark, automatic: None }).await?;
        let applier = Applier::new(standby.0.current.clone(), from, publisher);
        Ok((standby, applier))
    }

    async fn start(mut self, applied: Applied) -> Result<Standby> {
        if self.name.len() > Policy::MAX_NAME_BYTES {
            return Err(ErrorKind::Invalid.error(ConnectError::NameTooLong));
        }
        self.slot.as_deref().map(check_slot_name).transpose()?;
        let server = match self.settings.listen.take() {
            Some(listen) => Some(Server::bind(listen).await?),
            None => None,
        };
        let (address, mark) = (server.as_ref().map(|server| server.address), applied.mark.clone());
        let (publish, current) = watch::channel(None);
        let (opened, trouble) = Default::default();
        let mut follow = Follow {
            settings: self.settings,
            upstream: self.upstream,
            name: self.name,
            slot: self.slot,
            applied,
            current: publish,
            upkeep: JoinSet::new(),
            follower: None,
            opened: Arc::clone(&opened),
            trouble: Arc::clone(&trouble),
            changing: Arc::default(),
        };
        follow.open().await?;

        let ((stop, asked), (report, outcome)) = (watch::channel(false), watch::channel(None));
        let mut task = JoinSet::new();
        task.spawn(async move { _ = report.send(Some(follow.serve(server, asked).await)) });
        Ok(Standby(Arc::new(Running {
            current,
            opened,
            trouble,
            applied: mark,
            address,
            stop,
            outcome,
            _task: task,
        })))
    }
}
