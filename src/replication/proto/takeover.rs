//! When it is safe to change the primary or its policy. This is arithmetic, and does no I/O.
//!
//! A *term* is one node's time as the primary, restarts included. A candidate for a new term has
//! nodes promise to follow no older one, and [decides](decide) from their answers whether it may
//! open. Two things must hold: no released commit is lost, and one primary commits at a time.
//! `tests/takeover` checks both on these functions, and shows that each rule is needed.
//!
//! No node runs these rules yet, so the module is built only for its tests.

use std::collections::BTreeSet;

use crate::{Lsn, Policy};

/// A policy under which the primary of one term may have released commits, or may yet do so.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct InForce {
    pub(crate) term: u64,
    pub(crate) primary: Option<String>,
    pub(crate) policy: Policy,
}

/// The policies that a primary has its standbys store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Policies {
    /// The primary's term, and how often it has changed the list.
    pub(crate) version: (u64, u64),
    /// The last is the one that was asked for. The others stay until it has settled.
    pub(crate) in_force: Vec<InForce>,
}

/// What a node must store before it acts on it, and keep through a restart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Standing {
    pub(crate) name: Option<String>,
    /// The node follows no primary of an older term than this.
    pub(crate) promised: u64,
    /// The latest term that it has opened as the primary, or 0.
    pub(crate) led: u64,
    pub(crate) policies: Policies,
    /// What it has promised since it stored `policies`.
    pub(crate) promises: Vec<InForce>,
    /// Whether it remembers all that it has acknowledged and promised. A rebuilt node does not,
    /// until it has caught up with a primary that is [confirmed](Policies::is_confirmed_by).
    pub(crate) counts: bool,
}

/// How far a log has got. The greater of two is the furthest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Reached {
    /// The term of the latest epoch whose start the log has reached.
    pub(crate) term: u64,
    /// That epoch's counter. A deposed primary can raise this by restarting, so the term comes first.
    pub(crate) epoch: u64,
    pub(crate) end: Lsn,
}

/// A node's answer, once it has promised, ended its stream and flushed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Answer {
    pub(crate) standing: Standing,
    pub(crate) reached: Reached,
}

/// What a candidate does to become the primary.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Decision {
    /// The index of the answer whose log it must fetch.
    pub(crate) furthest: usize,
    pub(crate) policies: Policies,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// No node that has promised remembers a policy.
    NoneCounts,
    /// More of this policy's nodes must promise.
    TooFew(InForce),
}

impl Standing {
    /// Returns the standing of a node that starts with an empty directory.
    pub(crate) fn rebuilt(name: Option<String>) -> Standing {
        let (policies, promises) = Default::default();
        Standing { name, promised: 0, led: 0, policies, promises, counts: false }
    }

    /// Promises to follow no term older than the proposal's. No term is promised twice.
    pub(crate) fn promise(&mut self, proposal: &InForce) -> bool {
        let is_newer = proposal.term > self.promised;
        if is_newer {
            self.promised = proposal.term;
            self.promises.push(proposal.clone());
        }
        is_newer
    }

    /// Takes on a primary's policies. Returns `false` if that primary must not be followed.
    pub(crate) fn follow(&mut self, policies: &Policies) -> bool {
        let (term, _) = policies.version;
        let is_current = term >= self.promised;
        if is_current {
            (self.promised, self.policies) = (term, policies.clone());
            self.promises.clear();
        }
        is_current
    }

    /// Becomes the primary. Returns `false` if a later term has been promised since the decision.
    pub(crate) fn lead(&mut self, decision: &Decision) -> bool {
        let may_lead = self.follow(&decision.policies);
        if may_lead {
            self.led = self.promised;
        }
        may_lead
    }
}

/// Decides whether the candidate of `proposal` may open, given the `answers` to its promises.
///
/// `checks` are [`CHECKS`], unless a test takes one out. Once the last answer has come, the caller
/// must ask each node again and find its standing unchanged. Otherwise a node could promise, be
/// rebuilt, and confirm its primary with the help of nodes that promise only later.
pub(crate) fn decide(
    proposal: &InForce,
    answers: &[Answer],
    checks: &[Check],
) -> Result<Decision, Refusal> {
    let counted: Vec<_> = answers.iter().map(|it| &it.standing).filter(|it| it.counts).collect();
    let newest = counted.iter().map(|it| &it.policies).max_by_key(|policies| policies.version);
    let newest = newest.ok_or(Refusal::NoneCounts)?;

    let mut in_force = newest.in_force.clone();
    for promise in counted.iter().flat_map(|standing| &standing.promises) {
        // A candidate that has promised a later term without opening its own never will open it.
        let is_void = counted.iter().any(|it| it.name == promise.primary && it.led < promise.term);
        if promise.term > newest.version.0 && !is_void && !in_force.contains(promise) {
            in_force.push(promise.clone());
        }
    }
    in_force.retain(|other| other != proposal);
    let promisers = Promisers {
        names: counted.iter().flat_map(|it| &it.name).map(|it| it.to_ascii_lowercase()).collect(),
        led: counted.iter().map(|it| it.led).collect(),
        candidate: proposal.primary.as_deref(),
    };
    let is_short = |policy: &&InForce| !checks.iter().all(|check| check(policy, &promisers));
    if let Some(short) = in_force.iter().find(is_short) {
        return Err(Refusal::TooFew(short.clone()));
    }
    in_force.push(proposal.clone());
    let furthest = (0..answers.len()).max_by_key(|&index| answers[index].reached).unwrap_or(0);
    Ok(Decision { furthest, policies: Policies { version: (proposal.term, 0), in_force } })
}

/// The nodes that have promised and that count.
pub(crate) struct Promisers<'a> {
    /// Their names, in lower case.
    names: BTreeSet<String>,
    /// The terms that they have opened as the primary.
    led: Vec<u64>,
    candidate: Option<&'a str>,
}

pub(crate) type Check = fn(&InForce, &Promisers<'_>) -> bool;

/// What must hold for each policy that may be in force.
pub(crate) const CHECKS: [Check; 3] =
    [InForce::is_stopped_by, InForce::is_won_by, InForce::outlasts_a_rebuild];

impl InForce {
    /// Returns `true` if `promisers` hold each commit under this policy, and there can be no more.
    pub(crate) fn is_stopped_by(&self, promisers: &Promisers<'_>) -> bool {
        self.has_primary(promisers) || !self.policy.is_satisfiable_without(&promisers.names)
    }

    /// Returns `true` if `promisers` share a node with any other set for which this holds.
    pub(crate) fn is_won_by(&self, promisers: &Promisers<'_>) -> bool {
        match self.needs_primary() {
            true => self.has_primary(promisers),
            false => self.is_majority(&promisers.names),
        }
    }

    /// Returns `false` if the old primary could hear of the take-over from only one node, and that
    /// is not the candidate. It would go on committing if that node were rebuilt.
    pub(crate) fn outlasts_a_rebuild(&self, promisers: &Promisers<'_>) -> bool {
        self.has_primary(promisers)
            || self.listed().intersection(&promisers.names).count() > 1
            || promisers.candidate.is_some_and(|name| self.policy.priority(name) > 0)
    }

    /// Returns `true` if commits may be on nodes that the policy does not name, or on none.
    fn needs_primary(&self) -> bool {
        self.policy.is_satisfiable_without(self.policy.names())
    }

    fn has_primary(&self, promisers: &Promisers<'_>) -> bool {
        promisers.led.contains(&self.term)
    }

    /// Exactly half is enough if the primary is in the other half, so that two nodes can fail over.
    fn is_majority(&self, nodes: &BTreeSet<String>) -> bool {
        let listed = self.listed();
        let (inside, outside): (Vec<_>, Vec<_>) = listed.iter().partition(|it| nodes.contains(*it));
        let is_primary =
            |name: &&String| self.primary.iter().any(|it| it.eq_ignore_ascii_case(name));
        inside.len() > outside.len()
            || (inside.len() == outside.len() && outside.iter().any(is_primary))
    }

    fn listed(&self) -> BTreeSet<String> {
        self.policy.names().filter(|&name| name != "*").map(str::to_ascii_lowercase).collect()
    }
}

/// The primary's side.
impl Policies {
    /// Returns `true` if a commit that `holders` have flushed may be released. Only a node that has
    /// flushed up to the start of the term is a holder, or a rival of an earlier term could still
    /// count as the furthest, and remove the commit.
    pub(crate) fn releases(&self, holders: &[&str]) -> bool {
        self.own().all(|own| own.policy.is_satisfied_by(holders))
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.in_force.len() <= 1
    }

    /// Begins a change of policy. Until it settles, commits need both the old and the new.
    pub(crate) fn change(&mut self, policy: Policy) {
        self.in_force.extend(self.in_force.last().cloned().map(|last| InForce { policy, ..last }));
        self.version.1 += 1;
    }

    /// Drops all but the last policy if that is safe, and returns whether it did. The nodes in
    /// `informed` have stored this version, and `holders` have all that was released or inherited.
    pub(crate) fn settle(&mut self, informed: &[&str], holders: &[&str]) -> bool {
        let own: Vec<_> = self.own().map(|own| &own.policy).collect();
        let Some((new, old)) = own.split_last().filter(|_| !self.is_settled()) else {
            return false;
        };
        let settles =
            new.is_satisfied_by(holders) && old.iter().all(|old| old.is_satisfied_by(informed));
        if settles {
            self.in_force.drain(..self.in_force.len() - 1);
            self.version.1 += 1;
        }
        settles
    }

    /// Returns `true` if no take-over can have been decided with a promise that `rebuilt` has
    /// forgotten. The `followers` have been heard from since it connected, and include the primary.
    ///
    /// Until then the rebuilt node must not vote either, or a deposed primary could commit with it.
    /// One case cannot be noticed: the rebuilt node had itself taken over, with no promise from
    /// another node that the policy lists.
    pub(crate) fn is_confirmed_by(&self, followers: &[&str], rebuilt: &str) -> bool {
        self.own().all(|own| {
            let mut silent = own.listed();
            silent.retain(|name| {
                name.eq_ignore_ascii_case(rebuilt)
                    || !followers.iter().any(|follower| follower.eq_ignore_ascii_case(name))
            });
            let has_candidate = silent.iter().any(|name| !name.eq_ignore_ascii_case(rebuilt));
            !has_candidate
                || own.policy.is_satisfiable_without(&silent)
                || !own.is_majority(&silent)
        })
    }

    /// Returns the policies of the primary's own term. Those of earlier terms release nothing more.
    fn own(&self) -> impl Iterator<Item = &InForce> {
        self.in_force.iter().filter(|in_force| in_force.term == self.version.0)
    }
}
