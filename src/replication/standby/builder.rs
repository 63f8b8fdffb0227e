//! How a standby is opened.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::applied::Applied;
use super::log::SharedLog;
use super::task::Task;
use super::{Running, Standby, stopped};
use crate::replication::applier::{Applier, ApplyFrom};
use crate::replication::config::{Settings, Url, setters};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::net::client::Dialer;
use crate::replication::net::credentials::Upstream;
use crate::replication::net::transport::{Tcp, Transport};
use crate::replication::node::check_slot_name;
use crate::replication::resources::Resources;
use crate::replication::status::StandbyState;
use crate::{ConnectError, Lsn, Policy};

/// Configures a [`Standby`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct StandbyBuilder {
    pub(in crate::replication) settings: Settings,
    pub(in crate::replication) transport: Arc<dyn Transport>,
    following: Following,
}

/// Whom a standby follows, and as what.
#[derive(Clone, Debug)]
pub(in crate::replication) struct Following {
    upstream: Url,
    name: String,
    /// Whether it only waits to take over, and connects to nobody.
    pub(in crate::replication) is_idle: bool,
    is_restored: bool,
    only_released: bool,
}

impl StandbyBuilder {
    pub(super) fn new(dir: &Path, upstream: Url, name: String) -> Self {
        let following = Following::new(upstream, name);
        Self { settings: Settings::new(dir), transport: Arc::new(Tcp), following }
    }

    setters!();

    /// Has the server keep the log for this standby while it is away, in a slot that is created if
    /// need be. Its name is 1 to 63 lower-case letters, digits and underscores.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.settings.slot = Some(name.into());
        self
    }

    /// Applies a record only once its primary has released it, so that no take-over can remove what
    /// has been applied. That costs `remote_apply` commits one more round trip. A primary of the
    /// first release does not say what it has released, so nothing is applied from one.
    pub fn apply_only_released(mut self, only: bool) -> Self {
        self.following.only_released = only;
        self
    }

    /// Says that the directory was restored from a copy, or emptied, so that the node may have
    /// forgotten what it acknowledged and promised. It then neither votes nor counts in a take-over
    /// until it has caught up with a primary that the other nodes have confirmed.
    pub fn restored(mut self, restored: bool) -> Self {
        self.following.is_restored = restored;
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
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    pub async fn open(self) -> Result<Standby> {
        let resources = self.resources().await?;
        self.following.start(resources).await
    }

    /// As [`open`](Self::open), with an [`Applier`] for the records that start at or after `from`:
    /// the end of the last one that you applied, or [`Lsn::ZERO`] for the oldest there is.
    ///
    /// From [`Lsn::ZERO`], a log that has been trimmed gives a partial state, and a warning. Say
    /// which you mean with [`open_applying_from`](Self::open_applying_from).
    ///
    /// `from` is believed: all below it counts as applied, even if the log does not reach that far
    /// yet. After a [`rewind`](crate::replication::rewind()) to below it, build the state again, or
    /// the records that take the place of the rewound ones are skipped. The standby notices, and
    /// stops, only if its primary has not got as far as `from` again. With
    /// [`ApplyFrom::Position`] it always does.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub async fn open_applying(self, from: impl Into<Lsn>) -> Result<(Standby, Applier)> {
        let from = from.into();
        let from = if from == Lsn::ZERO { ApplyFrom::Oldest } else { ApplyFrom::After(from) };
        let (standby, mut applier) = self.start_applying(from).await?;
        applier.warns = true;
        Ok((standby, applier))
    }

    /// As [`open_applying`](Self::open_applying), and says what to do if the log has been trimmed.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open), and [`ErrorKind::Trimmed`] if the log lacks the records to start
    /// with. If the standby has no log yet, the applier returns that error instead. A position on
    /// an abandoned branch [stops](Standby::stopped) the standby when it reaches its server.
    pub async fn open_applying_from(self, from: ApplyFrom) -> Result<(Standby, Applier)> {
        let (standby, applier) = self.start_applying(from).await?;
        match applier.check_start() {
            Ok(()) => Ok((standby, applier)),
            Err(error) => standby.shutdown().await.and(Err(error)),
        }
    }

    async fn start_applying(self, from: ApplyFrom) -> Result<(Standby, Applier)> {
        let mut resources = self.resources().await?;
        let only_released = self.following.only_released || self.settings.auto_rewind;
        let applier = resources.add_applier(from, only_released);
        Ok((self.following.start(resources).await?, applier))
    }

    async fn resources(&self) -> Result<Resources> {
        if self.following.name.len() > Policy::MAX_NAME_BYTES {
            return Err(ErrorKind::Invalid.error(ConnectError::NameTooLong));
        }
        self.settings.slot.as_deref().map(check_slot_name).transpose()?;
        Resources::new(self.settings.clone(), Arc::clone(&self.transport)).await
    }
}

impl Following {
    pub(in crate::replication) fn new(upstream: Url, name: String) -> Following {
        Following { upstream, name, is_idle: false, is_restored: false, only_released: false }
    }

    pub(in crate::replication) async fn start(self, resources: Resources) -> Result<Standby> {
        let Following { upstream, name, is_idle, is_restored, only_released } = self;
        let (transport, upstream) = (Arc::clone(&resources.transport), Upstream::new(upstream));
        upstream.check(&transport).await?;
        let dialer = Dialer { transport, upstream: Arc::clone(&upstream), name: name.clone() };
        let only_released = only_released || resources.settings.auto_rewind;
        let applied = Applied::new(resources.applying.as_ref(), only_released);
        let mark = applied.mark.clone();
        let log = SharedLog::open(resources.clone(), applied, name.clone(), is_restored).await?;

        let mut serving = JoinSet::new();
        resources.serve(log.shared.served.clone(), &mut serving);
        let (stop, (report, outcome)) = (CancellationToken::new(), watch::channel(None));
        let run = {
            let (log, stop, url) = (log.clone(), stop.clone(), upstream.url.clone());
            async move {
                let error = tokio::select! {
                    biased;
                    () = stop.cancelled() => None,
                    error = Task::new(log.clone(), dialer).follow(), if !is_idle => Some(error),
                };
                log.shared.show(StandbyState::Stopped, error.as_ref());
                let closed = log.close().await;
                serving.shutdown().await;
                let stopped =
                    error.map_or(closed, Err).inspect_err(|error| stopped::report(&url, error));
                report.send_replace(Some(stopped));
            }
        };
        Ok(Standby(Arc::new(Running {
            name,
            log,
            current: resources.readable.current.clone(),
            applied: mark,
            address: resources.server.as_ref().map(|server| server.address),
            credentials: resources.credentials(Some(upstream)),
            stop,
            outcome,
            _task: AbortOnDropHandle::new(tokio::spawn(run)),
        })))
    }
}
