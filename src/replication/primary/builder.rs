//! How a primary is opened.

use std::path::Path;
use std::sync::Arc;

use super::{Opening, Primary};
use crate::Policy;
use crate::replication::applier::{Applier, ApplyFrom};
use crate::replication::config::{Settings, Url, setters};
use crate::replication::error::Result;
use crate::replication::net::transport::{Tcp, Transport};
use crate::replication::resources::Resources;

/// Configures a [`Primary`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct PrimaryBuilder {
    pub(in crate::replication) settings: Settings,
    pub(in crate::replication) transport: Arc<dyn Transport>,
    pub(in crate::replication) opening: Opening,
}

impl PrimaryBuilder {
    pub(super) fn new(dir: &Path) -> Self {
        Self { settings: Settings::new(dir), transport: Arc::new(Tcp), opening: Opening::default() }
    }

    setters!();

    /// The primary's name. It votes for itself where a policy lists that name, and never through
    /// `*`. So one policy, such as `ANY 2 (a, b, c)`, serves whichever node leads. The name is
    /// stored with the log, and cannot be changed.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.opening.name = Some(name.into());
        self
    }

    /// The nodes of its cluster. It asks them once a second whether one leads a later term, and is
    /// then [deposed](Primary::deposed). Safety does not depend on this.
    pub fn peers(mut self, hosts: Url) -> Self {
        self.opening.peers = Some(hosts);
        self
    }

    /// Which standbys commits wait for. It is stored with the log, and without this the stored one
    /// stays in force. A log that has never had a policy commits locally, and cannot listen.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.opening.policy = Some(policy);
        self
    }

    /// Like [`policy`](Self::policy), but only for a log that has none stored, or for a standby's
    /// that is being promoted. A restart therefore keeps a policy that was set meanwhile. If both
    /// are given, `policy` wins.
    pub fn initial_policy(mut self, policy: Policy) -> Self {
        self.opening.initial_policy = Some(policy);
        self
    }

    /// Makes a standby's log the primary's, which needs a [`policy`](Self::policy). It asks no
    /// other node, so acknowledged commits can be lost; [`take_over`](Self::take_over) is safe.
    pub fn promote(mut self, promote: bool) -> Self {
        self.opening.promote = promote;
        self
    }

    /// Sends records to our own standbys while the local flush is under way, not after it. Commits
    /// still wait for that flush, and standbys apply nothing until they have heard of it.
    ///
    /// By default this is done for every standby but those of the first release, which keep no copy
    /// of what they discard after a power cut here. `true` includes those, and `false` turns it off.
    pub fn send_early(mut self, early: bool) -> Self {
        self.settings.sends_early = Some(early);
        self
    }

    /// Opens or creates the log, and starts serving it on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// The settings cannot be used, the address cannot be bound, or the log cannot be opened.
    /// [`Deposed`](crate::replication::ErrorKind::Deposed) if this node has given way to another.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the log may still be created, promoted or given the policy, and it stays
    /// locked until that work has ended.
    pub async fn open(self) -> Result<Primary> {
        // The address is bound first, so that a wrong one promotes nothing.
        self.opening.start(Resources::new(self.settings, self.transport).await?).await
    }

    /// As [`open`](Self::open), with an [`Applier`] for the records as they are released. It goes on
    /// after [`step_down`](Primary::step_down). Trimming keeps what it has not applied, and
    /// `remote_apply` commits do not wait for it.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open). [`Trimmed`](crate::replication::ErrorKind::Trimmed) if the log lacks the records to start
    /// with, and [`Diverged`](crate::replication::ErrorKind::Diverged) if `from` is not part of it.
    pub async fn open_applying_from(self, from: ApplyFrom) -> Result<(Primary, Applier)> {
        let mut resources = Resources::new(self.settings, self.transport).await?;
        let applier = resources.add_applier(from, true);
        let applying = resources.applying.clone();
        resources.applying.iter_mut().for_each(|applying| applying.unchecked = None);
        let primary = self.opening.start(resources).await?;
        let log = primary.node().identity();
        match applying
            .iter()
            .try_for_each(|it| it.check_is_in(&log))
            .and_then(|()| applier.check_start())
        {
            Ok(()) => Ok((primary, applier)),
            Err(error) => primary.shutdown().await.and(Err(error)),
        }
    }
}
