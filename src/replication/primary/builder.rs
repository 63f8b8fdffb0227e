//! How a primary is opened.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Primary, Running};
use crate::replication::config::{Settings, setters};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::io::credentials::Credentials;
use crate::replication::io::transport::{Tcp, Transport};
use crate::replication::node::side_files::{self, Released};
use crate::replication::node::{Node, Role};
use crate::replication::server::Server;
use crate::wal::replica::{Follower, Summary};
use crate::wal::{self, Wal};
use crate::{Lsn, Policy, Quorum};

/// Configures a [`Primary`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct PrimaryBuilder {
    pub(in crate::replication) settings: Settings,
    pub(in crate::replication) transport: Arc<dyn Transport>,
    policy: Option<Policy>,
    initial_policy: Option<Policy>,
    promote: bool,
    sends_early: Option<bool>,
}

impl PrimaryBuilder {
    pub(super) fn new(dir: &Path) -> Self {
        Self {
            settings: Settings::new(dir),
            transport: Arc::new(Tcp),
            policy: None,
            initial_policy: None,
            promote: false,
            sends_early: None,
        }
    }

    setters!();

    /// Which standbys commits wait for. It is stored with the log, and without this the stored one
    /// stays in force. A log that has never had a policy commits locally, and cannot listen.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Like [`policy`](Self::policy), but only for a log that has none stored, or for a standby's
    /// that is being promoted. A restart therefore keeps a policy that was set meanwhile. If both
    /// are given, `policy` wins.
    pub fn initial_policy(mut self, policy: Policy) -> Self {
        self.initial_policy = Some(policy);
        self
    }

    /// Makes a standby's log the primary's, which needs a [`policy`](Self::policy). Follow the
    /// failover procedure, or acknowledged commits can be lost.
    pub fn promote(mut self, promote: bool) -> Self {
        self.promote = promote;
        self
    }

    /// Sends records to our own standbys while the local flush is under way, not after it. Commits
    /// still wait for that flush, and standbys apply nothing until they have heard of it.
    ///
    /// By default this is done for every standby but those of the first release, which keep no copy
    /// of what they discard after a power cut here. `true` includes those, and `false` turns it off.
    pub fn send_early(mut self, early: bool) -> Self {
        self.sends_early = Some(early);
        self
    }

    /// Opens or creates the log, and starts serving it on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// The settings cannot be used, the address cannot be bound, or the log cannot be opened.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the log may still be created, promoted or given the policy, and it stays
    /// locked until that work has ended.
    pub async fn open(mut self) -> Result<Primary> {
        let transport = Arc::clone(&self.transport);
        // The address is bound first, so that a wrong one promotes nothing.
        let server = Server::bind(self.settings.listen.take(), &transport).await?;
        let listens = server.is_some();
        let open = move || self.settings.open_or_trim(self.needed(), || self.open_node(listens));
        let (node, quorum) = transport.run_blocking(open).await?;
        node.make_room().await?;

        let handshake = server.as_ref().map(|server| Arc::clone(&server.handshake));
        let credentials = Credentials::new(handshake, None, transport);
        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&node).run_background());
        let address = server.map(|server| {
            let address = server.address;
            tasks.spawn(server.run(watch::channel(Some(Arc::clone(&node))).1));
            address
        });
        Ok(Primary(Arc::new(Running { node, quorum, address, credentials, tasks: tasks.into() })))
    }

    /// The position from which the given policy will need the log, even before it is stored.
    fn needed(&self) -> Lsn {
        let is_first = || matches!(side_files::load_policy(&self.settings.dir), Ok(None));
        let initial = self.initial_policy.as_ref().filter(|_| self.promote || is_first());
        match self.policy.as_ref().or(initial) {
            Some(policy) if !policy.is_none() && self.promote => Lsn::ZERO,
            Some(policy) if !policy.is_none() => {
                Released::load(&self.settings.dir).unwrap_or_default().flushed
            }
            _ => Lsn::MAX,
        }
    }

    fn open_node(&self, listens: bool) -> Result<(Arc<Node>, Quorum)> {
        let Settings { dir, log, limits, .. } = &self.settings;
        let lacks_policy = |what: &str| {
            let advice = "name the standbys that commits wait for, or give the empty policy";
            Err(ErrorKind::Invalid.error(format_args!("{what} needs a policy: {advice}")))
        };
        let is_standby = Summary::load(dir)?.is_some_and(|log| log.role == wal::Role::Standby);
        match self.policy.as_ref().or(self.initial_policy.as_ref()) {
            None if self.promote && is_standby => return lacks_policy("a promotion"),
            None if listens && !is_standby && side_files::load_policy(dir)?.is_none() => {
                return lacks_policy("listening for the first time");
            }
            // The policy is stored first, so that a crash cannot leave a primary that commits without it.
            Some(policy) if self.promote && is_standby => {
                let standby = Follower::open(dir, log)?;
                let wal = standby.wal();
                Released::default().trimmed_to(wal.start()).store(wal)?;
                side_files::store_policy(wal, policy)?;
                wal.close_blocking()?;
            }
            _ => {}
        }

        let wal = log.clone().promote(self.promote).open_in(dir)?;
        let policy = self.settle_policy(&wal)?;
        // Nothing is released yet: the local log says nothing of what the standbys hold.
        let quorum = Quorum::new(policy);
        let role = Role::Primary { quorum: quorum.clone(), sends_early: self.sends_early };
        Ok((Node::new(wal, *limits, Arc::clone(&self.transport), role)?, quorum))
    }

    /// Returns the policy that is to be in force, and stores it if it is new.
    fn settle_policy(&self, wal: &Wal) -> Result<Policy> {
        let dir = &self.settings.dir;
        // A stored policy that cannot be read is mended by giving one.
        let stored = side_files::load_policy(dir)
            .or_else(|e| self.policy.as_ref().map(|_| None).ok_or(e))?;
        let chosen = self.policy.as_ref().or(stored.as_ref()).or(self.initial_policy.as_ref());
        let policy = chosen.cloned().unwrap_or_else(Policy::none);

        let known = Released::load(dir)?;
        // The log may have lost its tail, and new records will take those positions.
        let (flushed, unreplicated) =
            (known.flushed.min(wal.end()), known.unreplicated.min(wal.end()));
        let mut released = Released { flushed, unreplicated };
        if !policy.is_none() {
            released = released.trimmed_to(wal.start());
        }
        if released != known {
            released.store(wal)?;
        }

        if chosen != stored.as_ref() {
            side_files::store_policy(wal, &policy)?;
            if let Some(stored) = stored {
                let reason = format!("the stored policy was '{stored}'");
                tracing::warn!(
                    policy = policy.to_string(),
                    reason,
                    "the given policy replaces the stored one"
                );
            }
        }
        Ok(policy)
    }
}
