//! How a candidate finds out that it may open a term.
//!
//! It first *surveys* the nodes, which changes nothing. If their answers would be enough, it
//! [proposes](Election::propose) a member set, and has each node promise to follow no older term.
//! It then [decides](Election::decide) on the answers to those promises alone.

use std::collections::{BTreeMap, BTreeSet};

use super::configuration::{Configuration, Connected, Member, MemberSet, NodeId};
use super::history::Reached;
use super::holds::Slot;
use super::identity::Identity;
use crate::Policy;
use crate::replication::error::{Error, ErrorKind};
use crate::replication::leader::Leader;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Election {
    candidate: NodeId,
    /// The policy to open with, in place of the one that was last asked for.
    policy: Option<Policy>,
    force: bool,
    /// The latest answer of each node, the candidate included.
    answers: BTreeMap<NodeId, Identity>,
    /// The names, in lower case, of peers that have no log to offer and no promise to keep: emptied
    /// nodes, and PostgreSQL's clients.
    bystanders: BTreeSet<String>,
    /// Once this is set, `answers` holds only nodes that have promised it.
    proposal: Option<MemberSet>,
}

/// What a candidate does to become the primary.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Decision {
    /// It opens with this, once its log has got as far as [`Configuration::made_at`].
    pub(crate) configuration: Configuration,
    /// The node to fetch from, unless the candidate's own log is the furthest.
    pub(crate) source: Option<NodeId>,
    /// Why the take-over is not safe, if it goes ahead only because it is forced.
    pub(crate) overridden: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Refusal {
    /// The candidate itself has not answered, or has promised a rival.
    Outbid,
    /// No node that has answered knows who the members are.
    NoConfiguration,
    /// More of this set's members must answer.
    TooFew(Box<MemberSet>),
    /// The node of this name knows of released records that the furthest log lacks.
    Lacks(String),
    /// Another node has the candidate's name.
    SameName(String),
    /// The policy that was asked for cannot be met, for this reason.
    Policy(String),
}

pub(crate) fn outbid() -> Error {
    ErrorKind::Deposed.error("another node is taking over at the same time")
}

impl Election {
    pub(crate) fn new(candidate: Identity, policy: Option<Policy>, force: bool) -> Election {
        let id = candidate.state.id;
        let (answers, bystanders) = (BTreeMap::from([(id, candidate)]), BTreeSet::new());
        Election { candidate: id, policy, force, answers, bystanders, proposal: None }
    }

    /// Takes the answer of a node of the candidate's cluster, or of the candidate itself.
    ///
    /// Once there is a proposal, the node must have ended its stream and flushed its log before it
    /// answered. An answer that has not promised the proposal is then ignored.
    pub(crate) fn handle_answer(&mut self, answer: Identity) {
        if self.proposal.as_ref().is_none_or(|proposal| answer.state.has_promised(proposal)) {
            self.answers.insert(answer.state.id, answer);
        }
    }

    pub(crate) fn handle_bystander(&mut self, name: &str) {
        self.bystanders.insert(name.to_ascii_lowercase());
    }

    pub(crate) fn answers(&self) -> impl Iterator<Item = &Identity> {
        self.answers.values()
    }

    /// Returns the slots that the nodes which have promised know of.
    pub(crate) fn slots(&self) -> BTreeMap<String, Slot> {
        self.answers().flat_map(|it| it.slots.clone()).collect()
    }

    pub(crate) fn proposal(&self) -> Option<&MemberSet> {
        self.proposal.as_ref()
    }

    /// Returns what the candidate would decide if each node that has answered were to promise.
    pub(crate) fn plan(&self) -> Result<Decision, Refusal> {
        self.judge(self.draft()?)
    }

    /// Ends the survey, unless its answers rule the take-over out. Returns the plan, whose member set
    /// is what the nodes are to promise.
    pub(crate) fn propose(&mut self) -> Result<Decision, Refusal> {
        let plan = self.plan()?;
        debug_assert!(self.answers().all(|it| it.state.promised < plan.configuration.term()));
        // A node may take more records before it promises, so its earlier answer says nothing.
        self.answers.clear();
        self.proposal = Some(plan.configuration.old.clone());
        Ok(plan)
    }

    /// Decides whether the candidate may open, given the nodes that have promised.
    pub(crate) fn decide(&self) -> Result<Decision, Refusal> {
        let proposal = self.proposal.clone().ok_or(Refusal::Outbid)?;
        debug_assert!(self.answers().all(|it| it.state.has_promised(&proposal)));
        self.judge(proposal)
    }

    /// Returns the latest term that any node which has answered knows to have opened.
    pub(crate) fn opened_term(&self) -> u64 {
        let terms = self.answers().map(|it| it.history.term());
        terms.chain(self.newest().map(Configuration::term)).max().unwrap_or_default()
    }

    /// Returns the primary of that term, if the answers to a probe show that it may be able to commit.
    ///
    /// A primary that has answered speaks for itself. Otherwise some node must have heard it, and
    /// those that have not must be too few to keep it from committing. So a candidate that is cut
    /// off from the primary by itself leaves it alone.
    pub(crate) fn working_primary(&self) -> Option<Leader> {
        let term = self.opened_term();
        let current = || self.answers().filter(|it| it.history.term() == term);
        if let Some(primary) =
            current().filter(|it| it.is_primary()).max_by_key(|it| it.is_in_contact)
        {
            return primary.is_in_contact.then(|| primary.as_leader(None));
        }
        current().find(|it| it.is_in_contact)?;
        let deaf = self.answers().filter(|it| !it.is_in_contact).map(Identity::name);
        let newest = self.newest().filter(|it| it.term() == term);
        // A primary whose configuration no node has stored yet has only just opened.
        let is_blocked = newest.is_some_and(|it| {
            it.awaited().is_ok_and(|policy| !policy.is_satisfiable_without(deaf))
        });
        let name = newest.and_then(|it| it.old.primary_name.clone());
        (!is_blocked).then_some(Leader { name, term, address: None })
    }

    /// Returns the names under which `set` still needs a member's answer.
    pub(crate) fn missing(&self, set: &MemberSet) -> Vec<String> {
        let has_answered = |name: &String| {
            let member = set.members.get(name).filter(|member| member.counts);
            member.map_or_else(|| self.is_present(name), |it| self.answers.contains_key(&it.id))
        };
        let mut missing = Vec::from_iter(set.everyone());
        missing.retain(|name| !name.is_empty() && !has_answered(name));
        // A member that does not vote is of help only once all the others have answered.
        let is_primary = |name: &str| set.members.get(name).is_some_and(|it| it.id == set.primary);
        let votes = |name: &String| set.policy.priority(name) > 0 || is_primary(name);
        if !set.needs_primary() && missing.iter().any(|name| votes(name) && !self.is_present(name))
        {
            missing.retain(votes);
        }
        missing
    }

    /// Returns `true` if some node has answered to `name`, which is in lower case.
    pub(crate) fn is_present(&self, name: &str) -> bool {
        self.bystanders.contains(name)
            || self.answers().any(|it| it.name().eq_ignore_ascii_case(name))
    }

    fn own(&self) -> Result<&Identity, Refusal> {
        self.answers.get(&self.candidate).ok_or(Refusal::Outbid)
    }

    fn newest(&self) -> Option<&Configuration> {
        let configurations = self.answers().filter_map(|it| it.state.configuration.as_ref());
        configurations.max_by_key(|configuration| configuration.version())
    }

    /// Returns the set that the candidate would lead. It admits each node that has answered.
    fn draft(&self) -> Result<MemberSet, Refusal> {
        let (own, known) = (self.own()?, self.newest().map(Configuration::latest));
        let policy = self.policy.as_ref().or(known.map(|set| &set.policy));
        let policy = policy.ok_or(Refusal::NoConfiguration)?.clone();
        let members = known.map(|set| set.members.clone()).unwrap_or_default();
        let promised = self.answers().map(|it| it.state.promised.max(it.history.term())).max();
        let term = promised.unwrap_or_default() + 1;
        let mut set = MemberSet { members, ..MemberSet::alone(term, self.candidate, None, policy) };

        let mut connected =
            BTreeMap::from_iter(self.bystanders.iter().map(|it| (it.clone(), None)));
        for Identity { state, listens, .. } in
            self.answers().filter(|it| it.state.id != self.candidate)
        {
            let Some(name) = state.name.as_deref() else { continue };
            if own.state.is_called(name) {
                return Err(Refusal::SameName(name.to_owned()));
            }
            let member =
                Some(Member { id: state.id, counts: *listens || own.state.name.is_some() });
            let name = name.to_ascii_lowercase();
            // Of two nodes with one name, the member keeps it.
            let is_member = set.members.get(&name).is_some_and(|it| it.id == state.id);
            if is_member || !connected.contains_key(&name) {
                connected.insert(name, member);
            }
        }
        let connected =
            connected.into_iter().map(|(name, member)| Connected { name, member, generation: 0 });
        let connected = Vec::from_iter(connected);
        set.admit(&connected);
        set.set_primary(self.candidate, own.state.name.as_deref());
        if !self.force && known.is_some_and(|known| known.policy != set.policy) {
            set.check_policy(&connected).map_err(|error| Refusal::Policy(error.to_string()))?;
        }
        Ok(set)
    }

    fn judge(&self, proposal: MemberSet) -> Result<Decision, Refusal> {
        let own = self.own()?;
        // Of equal logs, the candidate's own needs no fetch, and the least trimmed is the best source.
        let rank = |it: &&Identity| {
            (
                it.history.reached(),
                it.state.id == self.candidate,
                std::cmp::Reverse(it.history.start),
            )
        };
        let furthest = self.answers().max_by_key(rank).unwrap_or(own);
        let overridden = match self.check_enough().and_then(|()| self.check_whole(furthest)) {
            Err(refusal) if !self.force => return Err(refusal),
            checked => checked.err(),
        };
        Ok(Decision {
            configuration: Configuration::first(proposal, furthest.history.reached()),
            source: Some(furthest.state.id).filter(|&id| id != self.candidate),
            overridden,
        })
    }

    /// Fails unless the nodes that have answered are enough for each set that may be in force.
    fn check_enough(&self) -> Result<(), Refusal> {
        let newest = self.newest().ok_or(Refusal::NoConfiguration)?;
        let has_answered = |id| self.answers.contains_key(&id);
        // A candidate that has answered without a configuration of its term has not opened that
        // term, and now never will.
        let proposals = self.answers().flat_map(|it| &it.state.proposals);
        let proposals = proposals.filter(|it| it.term > newest.term() && !has_answered(it.primary));
        let is_satisfied = |set: &MemberSet| {
            let is_enough = set.is_enough(has_answered) && self.outlasts_a_rebuild(set);
            // When every name has answered, nothing more can be learnt.
            let has_come = |name: &String| {
                // A primary that had no name has been given one in order to run as a standby.
                self.is_present(name) || (name.is_empty() && has_answered(set.primary))
            };
            is_enough || set.everyone().iter().all(has_come)
        };
        let short = newest.sets().chain(proposals).find(|set| !is_satisfied(set));
        short.map_or(Ok(()), |set| Err(Refusal::TooFew(Box::new(set.clone()))))
    }

    /// Returns `false` if only one voter of `set` would know of the take-over, and that is not the
    /// candidate. If it were then emptied, the old primary would admit it again and go on committing.
    fn outlasts_a_rebuild(&self, set: &MemberSet) -> bool {
        let voters = set.voters().map(|(_, id)| id).filter(|id| self.answers.contains_key(id));
        let voters = Vec::from_iter(voters);
        self.answers.contains_key(&set.primary)
            || voters.len() > 1
            || voters.contains(&self.candidate)
    }

    /// Fails if a node knows of released records that `furthest` lacks. That takes a forced change,
    /// a rollback beneath the file system, or a copy that was made while its node was running.
    fn check_whole(&self, furthest: &Identity) -> Result<(), Refusal> {
        let newest = self.newest();
        let holders = || self.answers().filter(|it| it.state.configuration.as_ref() == newest);
        // A member has stored its configuration only after the records before it. A copy need not have.
        let made_at = newest.map_or(Reached::default(), |it| it.made_at);
        let is_torn =
            furthest.history.reached() < made_at && !holders().any(|it| it.state.counts());
        let knows_more = holders().find(|_| is_torn);
        let knows_more =
            knows_more.or_else(|| self.answers().find(|it| !it.is_covered_by(&furthest.history)));
        knows_more.map_or(Ok(()), |node| Err(Refusal::Lacks(node.name().to_owned())))
    }

    /// Says why the take-over cannot go ahead, and who else is needed.
    pub(crate) fn explain(&self, refusal: &Refusal) -> Error {
        match refusal {
            Refusal::Outbid => outbid(),
            Refusal::NoConfiguration if self.force && self.policy.is_none() => ErrorKind::Invalid
                .error("no node that answered knows the policy; give one")
                .about("policy"),
            Refusal::NoConfiguration => {
                ErrorKind::TooFewNodes.error("it needs a node that counts, and none has answered")
            }
            Refusal::TooFew(set) => ErrorKind::TooFewNodes.error(self.explain_too_few(set)),
            Refusal::Lacks(name) => ErrorKind::Diverged.error(format_args!(
                "{name} knows of released records that the furthest log lacks; stop the node whose \
                 records you give up, and force the take-over"
            )),
            Refusal::SameName(name) => ErrorKind::Invalid.error(format_args!(
                "two nodes are called {name}; stop the one that is not part of the cluster"
            )),
            Refusal::Policy(reason) => ErrorKind::Invalid.error(reason).about("force"),
        }
    }

    fn explain_too_few(&self, set: &MemberSet) -> String {
        let MemberSet { term, primary_name, policy, .. } = set;
        let (learners, silent): (Vec<_>, Vec<_>) =
            self.missing(set).into_iter().partition(|name| self.is_present(name));
        let is_copy = self.own().is_ok_and(|own| own.state.name == *primary_name);
        let mut text = if silent.is_empty() || (set.needs_primary() && !is_copy) {
            let primary = primary_name.as_ref().map_or(String::new(), |name| format!(", {name},"));
            format!(
                "under '{policy}', only the primary of term {term}{primary} can show that nothing is lost"
            )
        } else {
            format!("under '{policy}' of term {term}, it needs more of {}", silent.join(", "))
        };
        for name in learners {
            text +=
                &format!("; {name} does not count, since it is a copy or was emptied or replaced");
        }
        text
    }
}
