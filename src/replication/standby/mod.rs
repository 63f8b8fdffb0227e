//! A log that follows another.

mod builder;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::error::{Error, ErrorKind, Result, has_stopped};
use super::log::Log;
use super::node::{Following, Tenure};
use super::roles::{NewNode, Prepare};
use super::{Position, Status, StreamKind, Url};
use crate::wal::Wal;
use crate::{Lsn, Watermark};

pub use builder::StandbyBuilder;

/// Stores the same bytes as a primary, or as another standby, and acknowledges them. Clones share
/// it.
///
/// It connects in the background, and again whenever the connection ends. Dropping the last clone
/// stops it, and blocks until its log is flushed, unless it is a [view](super::Node::standby) of a `Node`.
#[derive(Clone)]
pub struct Standby(Arc<Running>);

struct Running {
    applied: Watermark,
    tenure: Tenure,
}

impl Standby {
    /// Returns the view of a node that has just become a standby.
    pub(super) fn new(tenure: Tenure, applied: Watermark) -> Standby {
        Standby(Arc::new(Running { applied, tenure }))
    }

    pub(super) async fn start(
        new: NewNode,
        following: Following,
        prepare: Prepare,
    ) -> Result<Standby> {
        let applied = following.applied.mark.clone();
        Ok(Standby::new(new.follow(following, prepare).await?, applied))
    }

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
        let tenure = self.tenure();
        tenure.node.wait_applied(self.applied(), position, || tenure.has_ended()).await
    }

    /// As [`Node::primary_silent`](super::Node::primary_silent).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`] once the standby has stopped, or has taken over.
    pub async fn primary_silent(&self, limit: Duration) -> Result<()> {
        tokio::select! {
            biased;
            _ = self.tenure().ended() => Err(has_stopped()),
            () = self.tenure().node.primary_silent(limit) => Ok(()),
        }
    }

    /// Its log, for reading, once it has one. It may end in records that are not released. It is
    /// closed and replaced whenever the standby sets records aside.
    pub fn wal(&self) -> Option<Wal> {
        self.readable().map(|log| log.wal.clone())
    }

    /// Its positions, and the streams and slots that it serves, once it has a log.
    pub fn status(&self) -> Option<Status> {
        self.0.tenure.log().map(|log| self.0.tenure.node.status(&log))
    }

    /// Why it is not streaming, if an attempt has failed since it last was. Unless it has
    /// [`stopped`](Standby::stopped), it keeps trying.
    pub fn connection_error(&self) -> Option<Error> {
        self.0.tenure.node.connection_error()
    }

    /// The address that it listens on, if it does.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.tenure.node.address
    }

    /// As [`Primary::reload_credentials`](super::Primary::reload_credentials). It also reads the
    /// password file and the certificates of its [`Url`], as it does for each connection.
    ///
    /// # Errors
    ///
    /// A file cannot be used. All of the old credentials then stay in force.
    pub async fn reload_credentials(&self) -> Result<()> {
        self.0.tenure.node.credentials.reload().await
    }

    /// As [`Primary::trim`](super::Primary::trim). It also keeps all that is not applied.
    ///
    /// # Errors
    ///
    /// There is no log yet, it has stopped, or a file operation failed.
    pub async fn trim(&self, lsn: impl Into<Lsn>) -> Result<Lsn> {
        let lsn = lsn.into();
        Ok(self.require_log()?.trim(lsn).await?.0)
    }

    /// As [`Primary::create_slot`](super::Primary::create_slot).
    ///
    /// # Errors
    ///
    /// As there, or there is no log yet.
    pub async fn create_slot(&self, name: &str, kind: StreamKind) -> Result<Lsn> {
        self.require_log()?.create_slot(name.to_owned(), kind, None).await
    }

    /// As [`Primary::drop_slot`](super::Primary::drop_slot).
    ///
    /// # Errors
    ///
    /// As there, or there is no log yet.
    pub async fn drop_slot(&self, name: &str) -> Result<()> {
        self.require_log()?.drop_slot(name.to_owned(), None).await
    }

    /// Waits until it has stopped, and its log is closed.
    ///
    /// # Errors
    ///
    /// What stopped it, unless that was [`shutdown`](Standby::shutdown): a refused password,
    /// another history, a lost name, or a failed disk.
    pub async fn stopped(&self) -> Result<()> {
        self.0.tenure.ended().await.unwrap_or_else(|| {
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
        self.0.tenure.stop();
        self.stopped().await
    }

    pub(super) fn tenure(&self) -> &Tenure {
        &self.0.tenure
    }

    fn require_log(&self) -> Result<Arc<Log>> {
        let none = || {
            ErrorKind::Unavailable.error("there is no log yet; wait until the server is reached")
        };
        self.readable().ok_or_else(none)
    }

    fn readable(&self) -> Option<Arc<Log>> {
        self.0.tenure.node.readable().filter(|_| self.0.tenure.is_current())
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
