//! How a standby is opened.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::applier::{Applied, Applier, ApplyFrom};
use super::log::StandbyLog;
use super::task::Task;
use super::{Running, Standby};
use crate::replication::config::{Settings, Url, setters};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::io::credentials::{Credentials, Upstream};
use crate::replication::io::transport::{Tcp, Transport};
use crate::replication::node::check_slot_name;
use crate::replication::server::Server;
use crate::wal::replica::FIRST_LSN;
use crate::{ConnectError, Lsn, Policy};

/// Configures a [`Standby`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct StandbyBuilder {
    pub(in crate::replication) settings: Settings,
    pub(in crate::replication) transport: Arc<dyn Transport>,
    upstream: Url,
    name: String,
    slot: Option<String>,
}

impl StandbyBuilder {
    pub(super) fn new(dir: &Path, upstream: Url, name: String) -> Self {
        Self { settings: Settings::new(dir), transport: Arc::new(Tcp), upstream, name, slot: None }
    }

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
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    pub async fn open(self) -> Result<Standby> {
        let (publisher, mark) = crate::watermark(Lsn::ZERO);
        self.start(Applied { mark, automatic: Some(publisher) }).await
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
    /// stops, only if its primary has not got as far as `from` again.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub async fn open_applying(self, from: impl Into<Lsn>) -> Result<(Standby, Applier)> {
        self.start_applying(from.into(), true).await
    }

    /// As [`open_applying`](Self::open_applying), and says what to do if the log has been trimmed.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open), and [`ErrorKind::Trimmed`] if the log lacks the records to start
    /// with. If the standby has no log yet, the applier returns that error instead.
    pub async fn open_applying_from(self, from: ApplyFrom) -> Result<(Standby, Applier)> {
        let from = match from {
            ApplyFrom::Oldest => Lsn::ZERO,
            ApplyFrom::Beginning => Lsn::new(FIRST_LSN),
            ApplyFrom::After(lsn) => lsn.max(Lsn::new(FIRST_LSN)),
        };
        let (standby, applier) = self.start_applying(from, false).await?;
        if let Some(Err(error)) = standby.wal().map(|wal| applier.reader(&wal)) {
            return standby.shutdown().await.and(Err(error));
        }
        Ok((standby, applier))
    }

    async fn start_applying(self, from: Lsn, warns: bool) -> Result<(Standby, Applier)> {
        let ((publisher, mark), transport) = (crate::watermark(from), Arc::clone(&self.transport));
        let standby = self.start(Applied { mark, automatic: None }).await?;
        let applier = Applier::new(standby.current().clone(), transport, from, warns, publisher);
        Ok((standby, applier))
    }

    async fn start(self, applied: Applied) -> Result<Standby> {
        let StandbyBuilder { mut settings, transport, upstream, name, slot } = self;
        if name.len() > Policy::MAX_NAME_BYTES {
            return Err(ErrorKind::Invalid.error(ConnectError::NameTooLong));
        }
        slot.as_deref().map(check_slot_name).transpose()?;
        let upstream = Upstream::new(upstream);
        upstream.check(&transport).await?;
        let server = Server::bind(settings.listen.take(), &transport).await?;
        let log = StandbyLog::open(settings, Arc::clone(&transport), applied).await?;

        let handshake = server.as_ref().map(|server| Arc::clone(&server.handshake));
        let (stop, (report, outcome)) = (CancellationToken::new(), watch::channel(None));
        Ok(Standby(Arc::new(Running {
            current: log.current.subscribe(),
            opened: Arc::clone(&log.opened),
            connection: Arc::clone(&log.connection),
            applied: log.applied.mark.clone(),
            address: server.as_ref().map(|server| server.address),
            credentials: Credentials::new(handshake, Some(Arc::clone(&upstream)), transport),
            stop: stop.clone(),
            outcome,
            _task: AbortOnDropHandle::new(tokio::spawn(async move {
                let stopped = Task::new(log, upstream, name, slot).run(server, stop).await;
                report.send_replace(Some(stopped));
            })),
        })))
    }
}
