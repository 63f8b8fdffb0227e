//! How a standby is opened.

use std::path::Path;
use std::sync::Arc;

use super::Standby;
use crate::replication::applier::{Applier, ApplyFrom, Applying};
use crate::replication::config::{Settings, Url, setters};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::net::credentials::Upstream;
use crate::replication::net::transport::{Tcp, Transport};
use crate::replication::node::Following;
use crate::replication::proto::holds::check_slot_name;
use crate::replication::roles::{NewNode, Prepare};
use crate::{ConnectError, Lsn, Policy};

/// Configures a [`Standby`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct StandbyBuilder {
    pub(in crate::replication) settings: Settings,
    pub(in crate::replication) transport: Arc<dyn Transport>,
    upstream: Url,
    name: String,
    pub(in crate::replication) prepare: Prepare,
}

impl StandbyBuilder {
    pub(in crate::replication) fn new(dir: &Path, upstream: Url, name: String) -> Self {
        let (settings, prepare) = (Settings::new(dir), Prepare::default());
        Self { settings, transport: Arc::new(Tcp), upstream, name, prepare }
    }

    setters!();

    /// Has the server keep the log for this standby while it is away, in a slot that is created if
    /// need be. Its name is 1 to 63 lower-case letters, digits and underscores.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.settings.slot = Some(name.into());
        self
    }

    /// Applies a record as soon as it is on the disks of this standby and its primary, without
    /// waiting to hear that it is released. That saves `remote_apply` commits a round trip. But a
    /// take-over may remove such a record, and the standby then stops until it is
    /// [rewound](crate::replication::rewind()) and its state is built again.
    pub fn apply_unreleased(mut self, unreleased: bool) -> Self {
        self.settings.applies_unreleased = unreleased;
        self
    }

    /// Says that the disk was rolled back beneath the file system, as by a snapshot of a volume or a
    /// virtual machine. The node then takes a new identity, and neither votes nor counts in a
    /// take-over until it has been admitted. A node whose files were copied or removed notices that
    /// by itself.
    pub fn restored(mut self, restored: bool) -> Self {
        self.prepare.is_restored = restored;
        self
    }

    /// Starts a standby that only stores. A record counts as applied once it is released.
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
        self.open_with(None).await
    }

    /// As [`open`](Self::open), with an [`Applier`] for the records that start at or after `from`:
    /// the end of the last one that you applied, or [`Lsn::ZERO`] if you have applied none. If the
    /// next has been trimmed, the applier fails with [`ErrorKind::Trimmed`].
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
        self.start_applying(ApplyFrom::After(from.into())).await
    }

    /// As [`open_applying`](Self::open_applying), and can also start from a snapshot's position, or
    /// with the oldest record left.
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
        let applying = Applying::new(from);
        let standby = self.open_with(Some(&applying)).await?;
        let applier = applying.start(&standby.tenure().node);
        Ok((standby, applier))
    }

    pub(in crate::replication) async fn open_with(
        self,
        applying: Option<&Applying>,
    ) -> Result<Standby> {
        if self.name.len() > Policy::MAX_NAME_BYTES {
            return Err(ErrorKind::Invalid.error(ConnectError::NameTooLong));
        }
        self.settings.slot.as_deref().map(check_slot_name).transpose()?;
        let new = NewNode::bind(self.settings, self.transport, applying).await?;
        let (upstream, applied) = (Upstream::new(self.upstream), new.node().applied());
        let following = Following { upstream, name: self.name, applied, needs_primary: false };
        Standby::start(new, following, self.prepare).await
    }
}
