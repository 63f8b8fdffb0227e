//! Asks the hosts of a take-over where they stand.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::TakeOver;
use super::plan::Candidacy;
use crate::replication::config::Url;
use crate::replication::error::Result;
use crate::replication::leader::Leader;
use crate::replication::net::credentials::Upstream;
use crate::replication::net::hosts::{Dialer, Hosts};
use crate::replication::net::transport::Transport;
use crate::replication::node::Core;
use crate::replication::proto::configuration::NodeId;
use crate::replication::proto::election::Election;
use crate::replication::proto::identity::{Activity, Identity};
use crate::replication::proto::wire::command::Internal;
use crate::replication::roles::check_name;

/// How long a survey waits for enough nodes.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The same, if the take-over may be forced.
const FORCED_TIMEOUT: Duration = Duration::from_secs(2);
/// The same, once every host has given its answer. A node that does not count yet may be admitted.
const ANSWERED_TIMEOUT: Duration = Duration::from_secs(1);
/// How long slow hosts have once the others are enough.
const SLOW_HOST_TIMEOUT: Duration = Duration::from_millis(500);
/// The same, if the take-over is only for when there is no primary. Commits are then standing still.
const URGENT_SLOW_HOST_TIMEOUT: Duration = Duration::from_millis(50);
/// The pause before a host is asked again, at first and at the longest.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(100)];

pub(super) struct Survey<'a> {
    pub(super) request: &'a TakeOver,
    pub(super) hosts: Hosts,
    /// Each id that the candidate has had. It may be among its own hosts, and have taken a new id
    /// since it answered there.
    own_ids: BTreeSet<NodeId>,
}

impl<'a> Survey<'a> {
    pub(super) async fn new(
        request: &'a TakeOver,
        hosts: Url,
        transport: &Arc<dyn Transport>,
        own: &Candidacy,
    ) -> Result<Survey<'a>> {
        check_name(own.name())?;
        let upstream = Upstream::new(hosts);
        upstream.check(transport).await?;
        let hosts = Hosts::resolve(&Dialer::new(transport, upstream, Some(own.name()))).await;
        Ok(Survey { request, hosts, own_ids: BTreeSet::from([own.identity.state.id]) })
    }

    pub(super) async fn of_running(
        request: &'a TakeOver,
        node: &Core,
        own: &Candidacy,
    ) -> Result<Survey<'a>> {
        let hosts = request.url(node.credentials.hosts(), node.context.settings.listen.as_ref())?;
        Survey::new(request, hosts, &node.context.transport, own).await
    }

    /// Asks until the answers allow the take-over, or there is no point in waiting longer. A
    /// candidate that is running may change meanwhile, so this returns the latest from `own`.
    pub(super) async fn take<F: Future<Output = Result<Candidacy>>>(
        &mut self,
        own: impl Fn() -> F,
    ) -> Result<Candidacy> {
        self.hosts.poll(&Internal::IdentifyNode, PAUSES);
        let (began, mut enough_since) = (Instant::now(), None);
        loop {
            let now = own().await?;
            self.own_ids.insert(now.identity.state.id);
            let election = self.election(&now, false);
            let is_enough = election.plan().is_ok() && !self.is_futile(&election);
            enough_since = is_enough.then(|| enough_since.unwrap_or_else(Instant::now));
            let is_final = |host| {
                self.hosts.answer(host).is_some_and(|it| !it.is_err_and(|it| it.is_transient()))
            };
            let deadline = match enough_since {
                Some(_) if !self.hosts.has_silent_host() => break,
                Some(since) if self.request.options.if_no_primary => {
                    since + URGENT_SLOW_HOST_TIMEOUT
                }
                Some(since) => since + SLOW_HOST_TIMEOUT,
                None if (0..self.hosts.len()).all(is_final) => began + ANSWERED_TIMEOUT,
                None if self.request.options.force => began + FORCED_TIMEOUT,
                None => began + TIMEOUT,
            };
            if Instant::now() >= deadline || timeout_at(deadline, self.hosts.next()).await.is_err()
            {
                break;
            }
        }
        own().await
    }

    /// Returns the election in which the nodes have given their latest answers.
    pub(super) fn election(&self, own: &Candidacy, force: bool) -> Election {
        self.election_among(own, self.others(own).into_iter().map(|(_, node)| node), force)
    }

    /// Returns the election in which the candidate and `nodes` have answered.
    pub(super) fn election_among<'n>(
        &self,
        own: &Candidacy,
        nodes: impl IntoIterator<Item = &'n Identity>,
        force: bool,
    ) -> Election {
        let mut election =
            Election::new(own.identity.clone(), self.request.options.policy.clone(), force);
        for node in nodes {
            election.handle_answer(node.clone());
        }
        self.hosts.empty_standbys().for_each(|name| election.handle_bystander(name));
        election
    }

    /// Returns each other node of the candidate's cluster that has answered, with one of its hosts.
    pub(super) fn others(&self, own: &Candidacy) -> Vec<(usize, &Identity)> {
        let nodes = self.hosts.nodes_of(own.identity.state.cluster);
        let mut by_id =
            BTreeMap::from_iter(nodes.map(|(host, node)| (node.state.id, (host, node))));
        by_id.retain(|id, _| *id != own.identity.state.id && !self.own_ids.contains(id));
        let mut others = Vec::from_iter(by_id.into_values());
        others.sort_by_key(|&(host, _)| host);
        others
    }

    /// Returns the node that leads the newest term, if any leads.
    pub(super) fn leader(&self, own: &Candidacy) -> Option<(usize, &Identity)> {
        let leaders =
            self.others(own).into_iter().filter(|(_, it)| it.activity == Activity::Leading);
        leaders.max_by_key(|(_, it)| it.history.term())
    }

    /// Describes the primary that has answered at `host`.
    pub(super) fn as_leader(&self, host: usize, primary: &Identity) -> Leader {
        primary.as_leader(Some(self.hosts.address(host)))
    }

    /// Says what became of each host that has not answered for the candidate's cluster.
    pub(super) fn explain_missing(&self, own: &Candidacy) -> Vec<String> {
        let explain = |host| match self.hosts.answer(host) {
            Some(Ok(node)) if node.state.cluster == own.identity.state.cluster => None,
            Some(Ok(node)) => {
                Some(format!("{} (it has {})", self.hosts.address(host), node.state.cluster))
            }
            Some(Err(error)) => Some(format!("{} ({error})", self.hosts.address(host))),
            None => Some(format!("{} (it is silent)", self.hosts.address(host))),
        };
        (0..self.hosts.len()).filter_map(explain).collect()
    }
}
