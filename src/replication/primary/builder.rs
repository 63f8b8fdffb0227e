//! How a primary is opened.

use std::path::Path;
use std::sync::Arc;

use super::Primary;
use crate::Policy;
use crate::replication::applier::{Applier, ApplyFrom, Applying};
use crate::replication::config::{Settings, Url, setters};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::net::credentials::Upstream;
use crate::replication::net::hosts::{Dialer, Hosts};
use crate::replication::net::transport::{Tcp, Transport};
use crate::replication::roles::{NewNode, Opening};
use crate::wal::replica::Summary;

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

    /// The nodes of its cluster. It asks them before its first commit, for up to a second, and every
    /// second after that. It is [deposed](Primary::deposed) if one shows a later term, a rival, or
    /// records that it lacks. An empty directory gets no new log if they have one.
    pub fn peers(mut self, hosts: Url) -> Self {
        self.opening.peers = Some(hosts);
        self
    }

    /// Which standbys commits wait for. It is stored with the log, and without this the stored one
    /// stays in force. If that is another, it is changed as by [`Primary::set_policy`]. A log that has
    /// never had a policy commits locally, and cannot listen.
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

    /// Like [`policy`](Self::policy), but as by [`Primary::force_policy`], which can lose commits.
    /// It is forced once: an opening with the same settings as the last does not force it again.
    pub fn force_policy(mut self, policy: Policy) -> Self {
        self.opening.force = true;
        self.policy(policy)
    }

    /// Makes a standby's directory, or a copy, the primary of a cluster of its own. That needs a
    /// [`policy`](Self::policy). It asks no other node, and the nodes of the old cluster ignore it.
    /// To change a cluster's primary, [`take_over`](Self::take_over).
    ///
    /// It promotes once: an opening with the same settings as the last does not promote again.
    pub fn promote(mut self, promote: bool) -> Self {
        self.opening.promote = promote;
        self
    }

    /// Sends records to our own standbys while the local flush is under way, not after it. Commits
    /// still wait for that flush, and standbys apply nothing until they have heard of it.
    /// It is on by default.
    pub fn send_early(mut self, early: bool) -> Self {
        self.settings.sends_early = early;
        self
    }

    /// Opens or creates the log, and starts serving it on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// The settings cannot be used, the address cannot be bound, or the log cannot be opened.
    /// [`ErrorKind::Deposed`] if this node's last role was not the primary's. A
    /// [`Node`](crate::replication::Node) opens in whichever role it last had.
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
        self.open_with(None, None).await
    }

    /// As [`open`](Self::open), with an [`Applier`] for the records as they are released. It goes on
    /// after [`step_down`](Primary::step_down). Trimming keeps what it has not applied, and
    /// `remote_apply` commits do not wait for it.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open). [`ErrorKind::Trimmed`] if the log lacks the records to start
    /// with, and [`ErrorKind::Diverged`] if `from` is not part of it.
    pub async fn open_applying_from(self, from: ApplyFrom) -> Result<(Primary, Applier)> {
        let applying = Applying::new(from);
        let primary = self.open_with(None, Some(&applying)).await?;
        let applier = applying.start(&primary.tenure().node);
        match applier.check_start() {
            Ok(()) => Ok((primary, applier)),
            Err(error) => primary.shutdown().await.and(Err(error)),
        }
    }

    /// Opens the primary. `done` is a one-time act that an earlier opening has carried out.
    pub(in crate::replication) async fn open_with(
        self,
        done: Option<String>,
        applying: Option<&Applying>,
    ) -> Result<Primary> {
        self.check_is_first().await?;
        let act = Some(done.or(self.act()));
        // The address is bound first, so that a wrong one promotes nothing.
        let new = NewNode::bind(self.settings, self.transport, applying).await?;
        Primary::new(new.lead(Opening { act, ..self.opening }).await?)
    }

    /// Describes what these settings do only once.
    pub(in crate::replication) fn act(&self) -> Option<String> {
        let Opening { policy, force, promote, .. } = &self.opening;
        let forced = policy.as_ref().filter(|_| *force).map(|policy| format!("force {policy}"));
        let acts = Vec::from_iter(promote.then(|| "promote".to_owned()).into_iter().chain(forced));
        Some(acts.join(", ")).filter(|act| !act.is_empty())
    }

    /// Fails if the directory is empty and the peers have a log. A new one would be a second cluster.
    async fn check_is_first(&self) -> Result<()> {
        let (Some(peers), dir) = (self.opening.peers.clone(), self.settings.dir.clone()) else {
            return Ok(());
        };
        if self.transport.run_blocking(move || Ok(Summary::load(&dir)?)).await?.is_some() {
            return Ok(());
        }
        let dialer = Dialer::new(&self.transport, Upstream::new(peers), None);
        Hosts::resolve(&dialer).await.find_cluster().await?.map_or(Ok(()), |cluster| {
            Err(ErrorKind::Deposed.error(format_args!(
                "this directory is empty, and the other hosts have {cluster}; start it as a standby"
            )))
        })
    }
}
