//! How a node is opened, and in which role.

use std::path::Path;
use std::sync::Arc;

use super::Node;
use super::supervisor::{founder, others};
use crate::Policy;
use crate::replication::applier::{Applier, ApplyFrom, Applying};
use crate::replication::config::{Settings, Url, setters};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::net::transport::{Tcp, Transport};
use crate::replication::proto::holds::check_slot_name;
use crate::replication::roles::{Opening, Prepare};
use crate::replication::store::{ANY_TAKE_OVER, Stored};
use crate::replication::{Leader, PrimaryBuilder, StandbyBuilder, TakeOver};
use crate::wal::replica::Summary;

/// The one-time act of [`NodeBuilder::start_as_standby`].
const FOLLOW: &str = "start as a standby";

/// Configures a [`Node`]. Give every node of a cluster the same settings, but for its name, its
/// addresses and its directory.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct NodeBuilder {
    pub(in crate::replication) settings: Settings,
    pub(in crate::replication) transport: Arc<dyn Transport>,
    opening: Opening,
    start: Start,
    is_founder: Option<bool>,
    is_restored: bool,
}

/// What a node does about its role, the first time that it is opened with these settings.
#[derive(Clone, Debug)]
enum Start {
    InLastRole,
    AsStandby,
    ByTakeOver(Box<TakeOver>),
}

impl NodeBuilder {
    pub(super) fn new(dir: &Path) -> Self {
        NodeBuilder {
            settings: Settings::new(dir),
            transport: Arc::new(Tcp),
            opening: Opening::default(),
            start: Start::InLastRole,
            is_founder: None,
            is_restored: false,
        }
    }

    setters!();

    /// The name by which policies list this node. It is stored with the log, and defaults to that. A
    /// node that has peers needs one.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.opening.name = Some(name.into());
        self
    }

    /// The nodes of its cluster, itself included. It follows whichever leads, asks them in a take-over,
    /// and watches them for a successor while it leads. With no peers it can only be the primary.
    pub fn peers(mut self, hosts: Url) -> Self {
        self.opening.peers = Some(hosts);
        self
    }

    /// Where the clients of your service reach this node, such as `https://a.example.com`. The others
    /// name that in their [refusals](crate::replication::Error::leader) while it leads. It is any text
    /// of 1 to 1,024 bytes with no control characters.
    pub fn advertise(mut self, address: impl ToString) -> Self {
        self.settings.advertised = Some(address.to_string());
        self
    }

    /// The policy of a new cluster, such as `ANY 2 (a, b, c)`. The first node that it names creates the
    /// log, once each of the others has answered that it has none. After that the stored policy holds,
    /// and [`Primary::set_policy`](crate::replication::Primary::set_policy) changes it.
    pub fn initial_policy(mut self, policy: Policy) -> Self {
        self.opening.initial_policy = Some(policy);
        self
    }

    /// Says whether this is the node that creates the log, in place of the first that the policy
    /// names. It does so as it opens, unless a peer answers that it has one. So if it is ever emptied
    /// and started while the others are down, it makes a second log, which they refuse.
    pub fn founder(mut self, is_founder: bool) -> Self {
        self.is_founder = Some(is_founder);
        self
    }

    /// As [`PrimaryBuilder::policy`], whenever it is opened as the primary.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.opening.policy = Some(policy);
        self
    }

    /// As [`PrimaryBuilder::force_policy`], if it is opened as the primary. That can lose commits.
    pub fn force_policy(mut self, policy: Policy) -> Self {
        self.opening.force = true;
        self.policy(policy)
    }

    /// As [`PrimaryBuilder::promote`].
    pub fn promote(mut self, promote: bool) -> Self {
        self.opening.promote = promote;
        self
    }

    /// As [`PrimaryBuilder::send_early`], while it is the primary.
    pub fn send_early(mut self, early: bool) -> Self {
        self.settings.sends_early = early;
        self
    }

    /// As [`StandbyBuilder::slot`], while it is a standby.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.settings.slot = Some(name.into());
        self
    }

    /// As [`StandbyBuilder::apply_unreleased`], while it is a standby.
    pub fn apply_unreleased(mut self, unreleased: bool) -> Self {
        self.settings.applies_unreleased = unreleased;
        self
    }

    /// As [`StandbyBuilder::restored`]. The node then opens as a standby, whatever its last role was.
    pub fn restored(mut self, restored: bool) -> Self {
        self.is_restored = restored;
        self
    }

    /// Opens the node as a standby, even if it was last the primary. It does so once: if it takes over
    /// later, an opening with this same setting brings it back as the primary.
    pub fn start_as_standby(mut self) -> Self {
        self.start = Start::AsStandby;
        self
    }

    /// Has the node take over as it opens, or follow a rival that opens first. It does so once: a later
    /// opening with this same setting brings it back in its last role.
    pub fn start_by_take_over(mut self, request: TakeOver) -> Self {
        self.start = Start::ByTakeOver(Box::new(request));
        self
    }

    /// Opens the node in the role that it last had, on the current tokio runtime. It has no applier,
    /// so as a standby it counts a record as applied once that is released.
    ///
    /// It does not wait for the other nodes; [`Node::wait_for_leader`] does.
    ///
    /// # Errors
    ///
    /// The settings cannot be used, the address cannot be bound, or the log cannot be opened.
    /// [`ErrorKind::Deposed`] if it has no peers, and its last role was not the primary's.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    ///
    /// # Cancel safety
    ///
    /// As for [`PrimaryBuilder::open`].
    pub async fn open(self) -> Result<Node> {
        self.open_with(None).await
    }

    /// As [`open`](Self::open), with an [`Applier`] for the records as they are released. It goes on
    /// through every change of role, and dropping it shuts the node down.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open). [`ErrorKind::Trimmed`] if the log lacks the records to start with,
    /// and [`ErrorKind::Diverged`] if `from` is not part of a primary's. A standby finds out when it
    /// reaches its primary: its applier then returns the first, and it [stops](Node::stopped) with the
    /// second.
    pub async fn open_applying_from(self, from: ApplyFrom) -> Result<(Node, Applier)> {
        let applying = Applying::new(from);
        let node = self.open_with(Some(&applying)).await?;
        let applier = applying.start(node.core());
        match applier.check_start() {
            Ok(()) => Ok((node, applier)),
            Err(error) => node.shutdown().await.and(Err(error)),
        }
    }

    async fn open_with(mut self, applying: Option<&Applying>) -> Result<Node> {
        let dir = self.settings.dir.clone();
        let load = move || {
            let Some(log) = Summary::load(&dir)? else { return Ok(None) };
            Ok(Some((log, Stored::load(&dir, &log)?)))
        };
        let found = self.transport.run_blocking(load).await?;
        let state = found.as_ref().map(|(_, stored)| &stored.state);
        let name = self.opening.name.clone().or_else(|| state?.name.clone());
        let (peers, done) = (self.opening.peers.clone(), state.and_then(|it| it.done.as_deref()));
        self.check(name.as_deref())?;

        let (mut act, mut founds, mut take_over) = (None, None, None);
        let mut is_standby = self.is_restored;
        match &self.start {
            Start::InLastRole if found.is_none() && peers.is_some() && !self.opening.promote => {
                founds = self.waits_to_found(name.as_deref())?;
                is_standby |= founds.as_ref().map_or(self.is_founder != Some(true), |policy| {
                    others(policy).next().is_some()
                });
            }
            // A backup of any node can be restored on any other.
            Start::InLastRole => {
                let is_own = |it: &Stored| name.iter().all(|name| it.state.is_called(name));
                let is_foreign = |it: &Stored| it.is_copy && it.state.name.is_some() && !is_own(it);
                let may_follow = peers.is_some() && !self.opening.promote;
                is_standby |= may_follow && found.as_ref().is_some_and(|it| is_foreign(&it.1));
            }
            Start::AsStandby => {
                act = Some(FOLLOW.to_owned());
                // A copy has not had its turn, and another name is another node.
                is_standby |=
                    !found.as_ref().is_some_and(|(log, Stored { state, is_copy, .. })| {
                        let is_same = !is_copy && name.iter().all(|name| state.is_called(name));
                        is_same && done == Some(FOLLOW) && state.was_primary(log.role, log.term)
                    });
            }
            Start::ByTakeOver(request) => {
                let own = if request.options.force { "force a take-over" } else { "take over" };
                if done == Some(own) || done == Some(ANY_TAKE_OVER) {
                    let advice = "to take over again, run commitwait take-over on the running node";
                    tracing::warn!(
                        advice,
                        "this take-over was carried out before, and is not repeated"
                    );
                } else {
                    take_over = Some(request);
                }
                act = Some(own.to_owned());
                self.opening.peers = peers.clone().or(Some(self.as_primary().hosts(request)?));
            }
        }

        if !is_standby {
            let opened = match take_over {
                Some(request) => {
                    self.as_primary().take_over_as(request, act.clone(), applying).await
                }
                None => self.as_primary().open_with(act.clone(), applying).await,
            };
            let may_follow = self.opening.peers.is_some() && name.is_some();
            match opened {
                Ok(primary) => return Ok(Node::own(&primary.tenure().node, peers, None)),
                Err(reason)
                    if may_follow
                        && (reason.kind() == ErrorKind::Deposed || reason.leader().is_some()) =>
                {
                    tracing::info!(%reason, "opening as a standby");
                }
                Err(error) => return Err(error),
            }
        }
        let act = act.or(self.as_primary().act());
        let standby = self.into_standby(name, act)?.open_with(applying).await?;
        Ok(Node::own(&standby.tenure().node, peers, founds))
    }

    /// Fails on a setting that would stop the node only once its role has changed.
    fn check(&self, name: Option<&str>) -> Result<()> {
        if !self.settings.advertised.as_deref().is_none_or(Leader::is_possible_address) {
            let error = format!(
                "an advertised address is 1 to {} bytes, with no control characters",
                Leader::ADDRESS_BYTES_MAX
            );
            return Err(ErrorKind::Invalid.error(error).about("advertise"));
        }
        if self.opening.peers.is_some() && name.is_none() {
            return Err(ErrorKind::Invalid
                .error("a node that has peers needs a name")
                .about("name"));
        }
        self.settings.slot.as_deref().map_or(Ok(()), check_slot_name)
    }

    /// Returns the first policy, if that makes the node called `name` the founder.
    fn waits_to_found(&self, name: Option<&str>) -> Result<Option<Policy>> {
        let first = self.opening.policy.as_ref().or(self.opening.initial_policy.as_ref());
        let Some(policy) = first.filter(|_| self.is_founder.is_none()) else { return Ok(None) };
        let founder = founder(policy).ok_or_else(|| {
            let error = format!("the policy '{policy}' does not name every node, so none can tell that the cluster is new");
            ErrorKind::Invalid.error(error).advising("say which is the founder").about("founder")
        })?;
        Ok(name.is_some_and(|name| name.eq_ignore_ascii_case(founder)).then(|| policy.clone()))
    }

    fn as_primary(&self) -> PrimaryBuilder {
        let NodeBuilder { settings, transport, opening, .. } = self.clone();
        PrimaryBuilder { settings, transport, opening }
    }

    fn into_standby(self, name: Option<String>, act: Option<String>) -> Result<StandbyBuilder> {
        let (hosts, name) = self.opening.peers.zip(name).ok_or_else(|| {
            ErrorKind::Invalid.error("a node needs peers to be a standby").about("peers")
        })?;
        let mut builder = StandbyBuilder::new(&self.settings.dir.path(), hosts, name);
        (builder.settings, builder.transport) = (self.settings, self.transport);
        builder.prepare = Prepare { is_restored: self.is_restored, act };
        Ok(builder)
    }
}
