//! A cluster for stateright, whose every decision is made by `proto::standing` and `proto::takeover`.
//!
//! Each action is one message and what its receiver stores. A message that is lost, a node that is
//! down and a candidate that has crashed are all actions that are never taken. Answers and
//! acknowledgements stay with their receiver, however old they become.

use stateright::{Model, Property};

use crate::replication::PolicyInForce;
use crate::replication::proto::standing::{Change, Membership, Policies, Standing};
use crate::replication::proto::takeover::{Answer, CHECKS, Decision, Reached, decide};
use crate::{Lsn, Policy};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// The cluster, whose first primary is `a`, and how much may happen to it.
#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) nodes: usize,
    pub(super) policy: Policy,
    /// What a candidate may ask for in place of the policy that it knows.
    pub(super) proposed: Option<Policy>,
    /// The changes that a primary may make, in order.
    pub(super) changes: Vec<Policy>,
    /// Whether the log has just been created, so that no standby counts yet.
    pub(super) is_new: bool,
    pub(super) budget: Budget,
    /// What has happened before the search begins. It is paid from the budget.
    pub(super) opening: Vec<Action>,
    pub(super) without: Option<Rule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Budget {
    pub(super) appends: u8,
    pub(super) takeovers: u8,
    pub(super) restarts: u8,
    pub(super) rebuilds: u8,
}

/// A rule that a scenario can take out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    TermComesFirst,
    PromiseIsDurable,
    DecideOnLastAnswers,
    RestCannotCommit,
    TakeoversShareANode,
    PromiseStoresPolicy,
    ReleaseFromTermStart,
    CandidateIsListed,
    RebuiltDoesNotCount,
    RebuiltDoesNotVote,
    AskAgain,
    ChangeSettles,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cluster {
    nodes: Vec<Node>,
    budget: Budget,
    changes_made: usize,
    /// The longest log that has been released, and the latest term that has released any of it.
    released: (Vec<u8>, u64),
    /// Each term that has been opened, with the log that it began with.
    opened: Vec<(u64, Vec<u8>)>,
    is_violated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Node {
    standing: Standing,
    log: Log,
    role: Role,
    took_over_alone: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Log {
    /// No two records that were ever appended are equal.
    records: Vec<u8>,
    /// Where each epoch starts.
    epochs: Vec<Reached>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Role {
    Standby,
    Asking { proposal: PolicyInForce, answers: Vec<Option<Answer>>, first_seen: Vec<Reached> },
    Fetching { decision: Decision, source: usize, reached: Reached },
    Primary(Votes),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Votes {
    /// Each node's last acknowledgement: its end, and the version of the policies that it stored.
    acks: [Option<(usize, u64)>; NAMES.len()],
    released: usize,
    /// The nodes that do not count, and have connected since they were last emptied.
    connected: [bool; NAMES.len()],
    /// For each node that has been heard from since the last of those connected, whether it counted.
    heard: [Option<bool>; NAMES.len()],
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Append(usize),
    Stream { primary: usize, standby: usize },
    ChangePolicy(usize),
    Restart(usize),
    Rebuild(usize),
    TakeOver { candidate: usize, term: u64, keeps_policy: bool },
    Promise { candidate: usize, node: usize },
    Decide(usize),
    Fetch(usize),
}

impl Model for Scenario {
    type State = Cluster;
    type Action = Action;

    fn init_states(&self) -> Vec<Cluster> {
        let first = PolicyInForce { term: 1, primary: name(0), policy: self.policy.clone() };
        let policies = Policies::opening(Vec::new(), first);
        let node = |index| {
            let mut standing = rebuilt(index, Membership::Counts);
            match (index, self.is_new) {
                (0, _) => {
                    standing.lead(&policies);
                    standing.admitted = self.is_new.then(Default::default);
                }
                (_, true) => standing.membership = Membership::Unconfirmed,
                (_, false) => _ = standing.follow(&policies),
            }
            let mut log = Log::default();
            log.begin_epoch(1);
            let role = if index == 0 { Role::Primary(Votes::default()) } else { Role::Standby };
            Node { standing, log, role, took_over_alone: false }
        };
        let cluster = Cluster {
            nodes: (0..self.nodes).map(node).collect(),
            budget: self.budget,
            changes_made: 0,
            released: (Vec::new(), 0),
            opened: Vec::new(),
            is_violated: false,
        };
        let play = |cluster, action: &Action| self.next_state(&cluster, action.clone()).unwrap();
        vec![self.opening.iter().fold(cluster, play)]
    }

    fn actions(&self, cluster: &Cluster, actions: &mut Vec<Action>) {
        for (index, node) in cluster.nodes.iter().enumerate() {
            let others = (0..self.nodes).filter(|&other| other != index);
            actions.push(Action::Rebuild(index));
            match node.role {
                Role::Primary(_) => {
                    actions.extend(
                        [Action::Append, Action::ChangePolicy, Action::Restart].map(|it| it(index)),
                    );
                    actions
                        .extend(others.map(|standby| Action::Stream { primary: index, standby }));
                }
                Role::Asking { .. } => {
                    actions.push(Action::Decide(index));
                    actions.extend(others.map(|node| Action::Promise { candidate: index, node }));
                }
                Role::Fetching { .. } => actions.push(Action::Fetch(index)),
                Role::Standby => {}
            }
            // The candidate's term follows from whichever nodes answered its first question.
            let newest = cluster.nodes.iter().map(|node| node.standing.promised).max().unwrap();
            for term in node.standing.promised + 1..=newest + 1 {
                actions.extend([true, false].map(|keeps_policy| Action::TakeOver {
                    candidate: index,
                    term,
                    keeps_policy,
                }));
            }
        }
        actions.retain(|action| match *action {
            Action::Append(_) => cluster.budget.appends > 0,
            Action::ChangePolicy(_) => cluster.changes_made < self.changes.len(),
            Action::Restart(_) => cluster.budget.restarts > 0,
            Action::Rebuild(_) => cluster.budget.rebuilds > 0,
            Action::TakeOver { keeps_policy, .. } => {
                cluster.budget.takeovers > 0 && (keeps_policy || self.proposed.is_some())
            }
            _ => true,
        });
    }

    fn next_state(&self, cluster: &Cluster, action: Action) -> Option<Cluster> {
        let mut next = cluster.clone();
        self.apply(&mut next, action)?;
        (0..self.nodes).for_each(|index| _ = self.release(&mut next, index));
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("safe", |_, cluster: &Cluster| !cluster.is_violated),
            Property::sometimes("a new primary commits", |_, cluster: &Cluster| {
                cluster.released.1 > 1
            }),
        ]
    }
}

impl Scenario {
    fn has(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    /// Returns `None` if the action is not possible.
    fn apply(&self, cluster: &mut Cluster, action: Action) -> Option<()> {
        let Cluster { nodes, budget, .. } = cluster;
        match action {
            Action::Append(primary) => nodes[primary].log.records.push(spend(&mut budget.appends)?),
            Action::Stream { primary, standby } => {
                let [primary, node] = nodes.get_disjoint_mut([primary, standby]).unwrap();
                self.stream(primary, node, standby)?;
            }
            Action::ChangePolicy(primary) => {
                let Standing { name, policies, .. } = &mut nodes[primary].standing;
                let how =
                    if self.has(Rule::ChangeSettles) { Change::Joint } else { Change::AtOnce };
                policies.change(name.clone(), self.changes.get(cluster.changes_made)?.clone(), how);
                cluster.changes_made += 1;
            }
            Action::Restart(primary) => {
                spend(&mut budget.restarts)?;
                let Node { standing, log, role, .. } = &mut nodes[primary];
                log.begin_epoch(standing.led);
                *role = Role::Primary(Votes::default());
            }
            Action::Rebuild(index) => {
                spend(&mut budget.rebuilds)?;
                // No rule can make up for emptying a primary that no other node has heard of.
                (!nodes[index].took_over_alone).then_some(())?;
                let standing = rebuilt(
                    index,
                    match self.without {
                        Some(Rule::RebuiltDoesNotCount) => Membership::Counts,
                        Some(Rule::RebuiltDoesNotVote) => Membership::Unconfirmed,
                        _ => Membership::Abstains,
                    },
                );
                for node in nodes.iter_mut() {
                    if let Role::Primary(votes) = &mut node.role {
                        votes.connected[index] = false;
                    }
                }
                nodes[index] = Node {
                    standing,
                    log: Log::default(),
                    role: Role::Standby,
                    took_over_alone: false,
                };
            }
            Action::TakeOver { candidate, term, keeps_policy } => {
                spend(&mut budget.takeovers)?;
                let known = nodes[candidate].standing.policies.in_force.last().map(|it| &it.policy);
                let policy = if keeps_policy { known } else { self.proposed.as_ref() }?.clone();
                let proposal = PolicyInForce { term, primary: name(candidate), policy };
                let mut answers = vec![None; self.nodes];
                answers[candidate] = self.promise(&mut nodes[candidate], &proposal);
                let first_seen = nodes.iter().map(|node| node.log.reached());
                let first_seen =
                    first_seen.filter(|_| !self.has(Rule::DecideOnLastAnswers)).collect();
                nodes[candidate].role = Role::Asking { proposal, answers, first_seen };
            }
            Action::Promise { candidate, node: index } => {
                let [candidate, node] = nodes.get_disjoint_mut([candidate, index]).unwrap();
                let Role::Asking { proposal, answers, .. } = &mut candidate.role else {
                    return None;
                };
                answers[index] = Some(self.promise(node, proposal)?);
            }
            Action::Decide(candidate) => {
                nodes[candidate].role = self.decide(nodes, candidate)?;
                self.fetch(cluster, candidate)?;
            }
            Action::Fetch(candidate) => self.fetch(cluster, candidate)?,
        }
        Some(())
    }

    /// Has a standby connect, or else take one more record. Either way it acknowledges.
    fn stream(&self, primary: &mut Node, node: &mut Node, index: usize) -> Option<()> {
        let Role::Primary(votes) = &mut primary.role else { return None };
        let policies = primary.standing.policies.clone();
        if !self.has(Rule::PromiseIsDurable) && node.role == Role::Standby {
            node.standing.promised = node.standing.policies.version.0;
        }
        node.standing.follow(&policies).then_some(())?;
        node.role = Role::Standby;
        node.log.step_towards(&primary.log);

        let counts = node.standing.counts();
        if !counts && !std::mem::replace(&mut votes.connected[index], true) {
            votes.heard = Default::default();
        }
        if votes.connected.contains(&true) {
            votes.heard[index] = Some(counts);
        }
        let heard = |counted| named(|other| votes.heard[other] == Some(counted));
        if !counts
            && node.log == primary.log
            && primary.standing.confirms(&heard(true), &heard(false))
        {
            primary.standing.admit(NAMES[index]);
            node.standing.membership = Membership::Counts;
            (votes.connected[index], votes.heard) = (false, Default::default());
        }
        if node.standing.membership != Membership::Abstains {
            votes.acks[index] = Some((node.log.records.len(), policies.version.1));
        }
        Some(())
    }

    fn promise(&self, node: &mut Node, proposal: &PolicyInForce) -> Option<Answer> {
        node.standing.promise(proposal).then_some(())?;
        node.role = Role::Standby;
        if !self.has(Rule::PromiseStoresPolicy) {
            node.standing.promises.clear();
        }
        Some(Answer { standing: node.standing.clone(), reached: node.log.reached() })
    }

    fn decide(&self, nodes: &mut [Node], candidate: usize) -> Option<Role> {
        let Role::Asking { proposal, answers, first_seen } = &nodes[candidate].role.clone() else {
            return None;
        };
        let (mut indices, mut given) = (Vec::new(), Vec::new());
        for (index, answer) in answers.iter().enumerate() {
            let Some(mut answer) = answer.clone() else { continue };
            if self.has(Rule::AskAgain)
                && self.budget.rebuilds > 0
                && nodes[index].standing != answer.standing
            {
                continue;
            }
            answer.reached = first_seen.get(index).copied().unwrap_or(answer.reached);
            if !self.has(Rule::TermComesFirst) {
                answer.reached.term = 0;
            }
            indices.push(index);
            given.push(answer);
        }
        let [stops, wins, outlasts] = CHECKS;
        let checks = [
            (Rule::RestCannotCommit, stops),
            (Rule::TakeoversShareANode, wins),
            (Rule::CandidateIsListed, outlasts),
        ];
        let checks: Vec<_> =
            checks.into_iter().filter(|it| self.has(it.0)).map(|it| it.1).collect();
        let decision = decide(proposal, &given, &checks).ok()?;
        let is_alone = |old: &PolicyInForce| {
            indices
                .iter()
                .all(|&index| index == candidate || old.policy.priority(NAMES[index]) == 0)
        };
        nodes[candidate].took_over_alone |=
            decision.policies.in_force.iter().rev().skip(1).any(is_alone);
        let source = indices[given.iter().position(|it| it.reached == decision.furthest)?];
        Some(Role::Fetching { decision, source, reached: answers[source].as_ref()?.reached })
    }

    /// Takes a step towards the furthest log, if that is unchanged, and opens once there.
    fn fetch(&self, cluster: &mut Cluster, candidate: usize) -> Option<()> {
        let Role::Fetching { decision, source, reached } = cluster.nodes[candidate].role.clone()
        else {
            return None;
        };
        let source = cluster.nodes[source].log.clone();
        let Node { standing, log, role, .. } = &mut cluster.nodes[candidate];
        if source.reached() != reached {
            return Some(());
        }
        log.step_towards(&source);
        if *log == source && standing.lead(&decision.policies) {
            let term = standing.led;
            log.begin_epoch(term);
            *role = Role::Primary(Votes::default());

            let (released, released_in) = &cluster.released;
            cluster.is_violated |= term >= *released_in && !log.records.starts_with(released);
            cluster.is_violated |= cluster.opened.iter().any(|(other, _)| *other == term);
            cluster.opened.push((term, log.records.clone()));
            cluster.opened.sort();
        }
        Some(())
    }

    /// Has a primary release and settle all that it may, which is the worst that it can do.
    fn release(&self, cluster: &mut Cluster, primary: usize) -> Option<()> {
        let Node { standing, log, role: Role::Primary(votes), .. } = &mut cluster.nodes[primary]
        else {
            return None;
        };
        let (acks, start) = (votes.acks, log.epochs.last()?.end.get() as usize);
        let holders = |end| named(|node| acks[node].is_some_and(|ack| ack.0 >= end));
        let lowest = if self.has(Rule::ReleaseFromTermStart) { start } else { 0 };
        let (awaited, own) = (standing.policies.joint().ok()?, standing.name.as_deref());
        let end = (lowest..=log.records.len())
            .rfind(|&end| awaited.is_satisfied_with(own, &holders(end)));
        if let Some(end) = end.filter(|&end| end > votes.released) {
            votes.released = end;
            let (term, records) = (standing.led, &log.records[..end]);
            let (released, released_in) = &mut cluster.released;
            let mut later = cluster.opened.iter().filter(|(other, _)| *other > term);
            cluster.is_violated |= later.any(|(_, inherited)| !inherited.starts_with(records));
            cluster.is_violated |= !released.starts_with(records) && !records.starts_with(released);
            if records.len() >= released.len() {
                (*released, *released_in) = (records.to_vec(), term.max(*released_in));
            }
        }

        let version = standing.policies.version.1;
        let informed = named(|node| acks[node].is_some_and(|ack| ack.1 == version));
        let holders = holders(votes.released.max(start));
        standing.policies.settle(&informed, &holders).then_some(())
    }
}

impl Log {
    fn reached(&self) -> Reached {
        let end = Lsn::new(self.records.len() as u64);
        let epoch = self.epochs.iter().rfind(|epoch| epoch.end <= end);
        Reached { end, ..epoch.copied().unwrap_or_default() }
    }

    fn begin_epoch(&mut self, term: u64) {
        let (epoch, end) =
            (self.epochs.last().map_or(1, |last| last.epoch + 1), self.reached().end);
        self.epochs.retain(|epoch| epoch.end <= end);
        self.epochs.push(Reached { term, epoch, end });
    }

    /// Sets aside what `other` lacks and stores its epochs, or else takes its next record.
    fn step_towards(&mut self, other: &Log) {
        let common = self.records.iter().zip(&other.records).take_while(|(a, b)| a == b).count();
        if self.epochs == other.epochs && common == self.records.len() {
            self.records.extend(other.records.get(common));
        } else {
            self.records.truncate(common);
            self.epochs.clone_from(&other.epochs);
        }
    }
}

fn name(index: usize) -> Option<String> {
    Some(NAMES[index].to_owned())
}

fn rebuilt(index: usize, membership: Membership) -> Standing {
    Standing { name: name(index), membership, ..Standing::default() }
}

/// Returns the names of the nodes that `picks`.
fn named(picks: impl Fn(usize) -> bool) -> Vec<&'static str> {
    (0..NAMES.len()).filter(|&index| picks(index)).map(|index| NAMES[index]).collect()
}

fn spend(budget: &mut u8) -> Option<u8> {
    *budget = budget.checked_sub(1)?;
    Some(*budget)
}
