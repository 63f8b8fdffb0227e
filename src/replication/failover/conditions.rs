//! Checks the conditions of a take-over, before anything is promised.

use std::time::Duration;

use tokio::time::timeout;

use super::plan::{Candidacy, can_commit};
use super::survey::Survey;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::node::{CONFIRM_TIMEOUT, Core};
use crate::replication::proto::configuration::MemberSet;
use crate::replication::proto::election::{Decision, Election};
use crate::replication::proto::identity::Identity;
use crate::replication::proto::wire::command::{Internal, TakeOverOptions};

/// How long the nodes have to answer a probe. A primary may take the longest.
const PROBE_TIMEOUT: Duration = CONFIRM_TIMEOUT.saturating_add(Duration::from_secs(1));

impl Survey<'_> {
    /// Fails if the request has a condition that does not hold. `node` is the candidate, if it runs.
    pub(super) async fn check_conditions(
        &mut self,
        own: &Candidacy,
        node: Option<&Core>,
    ) -> Result<()> {
        let TakeOverOptions { if_no_primary, if_term, .. } = self.request.options;
        let mut election = self.election(own, true);
        // A probe also waits for a rival that has been promised the next term, and may be opening it.
        let is_contested = election.answers().any(|it| it.state.promised > election.opened_term());
        if if_no_primary || (if_term.is_some() && is_contested) {
            election = self.probe(own, node).await?;
        }

        let opened = election.opened_term();
        if let Some(term) = if_term.filter(|&term| term != opened) {
            return Err(ErrorKind::ConditionFailed.error(format_args!(
                "the latest term is {opened}, and not {term}, so nothing was changed"
            )));
        }
        if !if_no_primary {
            return Ok(());
        }
        let answered = self.leader(own).filter(|(_, it)| it.history.term() == opened);
        // A candidate that has promised a later term, which never opened, cannot follow this primary.
        // Only a new term lets it back in.
        let working = election.working_primary().filter(|_| own.identity.state.promised <= opened);
        if let Some(leader) = working {
            let leader = answered.map_or(leader, |(host, it)| self.as_leader(host, it));
            let error = format!("{leader} and can commit, so nothing was changed");
            return Err(ErrorKind::ConditionFailed.error(error).with_leader(leader));
        }
        if self.is_futile(&election) {
            // A take-over that is not even safe has a better explanation.
            self.plan(own)?;
            let error =
                "too few nodes have answered for this one to commit, so nothing was changed";
            let advice = "start those that are down, or give a policy that does without them";
            return Err(ErrorKind::TooFewNodes.error(error).advising(advice));
        }
        let policy = election.plan().map(|plan| plan.configuration.old.policy);
        if answered.is_some() && policy.is_ok_and(|policy| !can_commit(own, &election, &policy)) {
            let error =
                "the primary has too few standbys to commit, and this node would have no more";
            return Err(ErrorKind::TooFewNodes.error(error).advising("start those that are down"));
        }
        Ok(())
    }

    /// Returns `true` if the request is only for when there is no primary, and the candidate could not
    /// commit without members that have not answered.
    ///
    /// Under a policy such as `ANY 2 (a, b)`, a node that is cut off could safely open a term by itself.
    /// That would commit nothing, and would depose a healthy primary once the node is back.
    pub(super) fn is_futile(&self, election: &Election) -> bool {
        let TakeOverOptions { if_no_primary, force, .. } = self.request.options;
        let lacks_members = |plan: Decision| {
            let MemberSet { policy, members, .. } = plan.configuration.old;
            !policy.is_satisfiable_without(members.keys().filter(|name| !election.is_present(name)))
        };
        if_no_primary && !force && election.plan().is_ok_and(lacks_members)
    }

    /// Has each node that has answered find out whether it is in contact, and returns the election
    /// with those answers.
    async fn probe(&mut self, own: &Candidacy, node: Option<&Core>) -> Result<Election> {
        let others = Vec::from_iter(self.others(own).into_iter().map(|(host, _)| host));
        self.hosts.ask(others, &Internal::Probe);
        let theirs = async { while self.hosts.next().await.is_some() {} };
        let ours = async {
            let Some(node) = node else { return Ok(false) };
            node.probe().await.map(|Identity { is_in_contact, .. }| is_in_contact)
        };
        let (_, is_in_contact) = tokio::join!(biased; timeout(PROBE_TIMEOUT, theirs), ours);
        let mut own = own.clone();
        own.identity.is_in_contact = is_in_contact?;
        Ok(self.election(&own, true))
    }
}
