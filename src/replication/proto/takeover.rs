//! When it is safe to change the primary. This is arithmetic, and does no I/O.
//!
//! A candidate for a new term has nodes promise to follow no older one, and [decides](decide) from
//! their answers whether it may open. Two things must hold: no released commit is lost, and one
//! primary commits at a time. The model in `tests/takeover` checks both on these functions.

use std::collections::BTreeSet;

use super::standing::{Policies, Standing};
use crate::Lsn;
use crate::replication::status::PolicyInForce;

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
    /// How far the furthest log has got. The candidate must fetch that much.
    pub(crate) furthest: Reached,
    pub(crate) policies: Policies,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// No node that has promised remembers a policy.
    NoneCounts,
    /// More of this policy's nodes must promise.
    TooFew(PolicyInForce),
}

/// Decides whether the candidate of `proposal` may open, given the `answers` to its promises.
///
/// `checks` are [`CHECKS`], unless a test takes one out. Once the last answer has come, the caller
/// must ask each node again and find its standing unchanged. Otherwise a node could promise, be
/// rebuilt, and confirm its primary with the help of nodes that promise only later.
pub(crate) fn decide(
    proposal: &PolicyInForce,
    answers: &[Answer],
    checks: &[Check],
) -> Result<Decision, Refusal> {
    let counted: Vec<_> = answers.iter().map(|it| &it.standing).filter(|it| it.counts()).collect();
    let newest = counted.iter().map(|it| &it.policies).max_by_key(|policies| policies.version);
    let newest = newest.filter(|it| it.asked().is_some()).ok_or(Refusal::NoneCounts)?;

    let mut in_force = newest.in_force.clone();
    for promise in counted.iter().flat_map(|standing| &standing.promises) {
        // A candidate that has promised a later term without opening its own never will open it.
        let is_void = counted.iter().any(|it| {
            promise.primary.as_ref().is_some_and(|name| it.is_called(name)) && it.led < promise.term
        });
        if promise.term > newest.term() && !is_void && !in_force.contains(promise) {
            in_force.push(promise.clone());
        }
    }
    in_force.retain(|other| other != proposal);
    let promisers = Promisers {
        names: counted.iter().flat_map(|it| &it.name).map(|it| it.to_ascii_lowercase()).collect(),
        led: counted.iter().map(|it| it.led).collect(),
        candidate: proposal.primary.as_deref(),
    };
    // A node that has won a term has stopped all earlier ones, and holds what they released.
    let won = promisers.led.iter().copied().max().unwrap_or(0);
    let is_short = |policy: &&PolicyInForce| {
        policy.term >= won && !checks.iter().all(|check| check(policy, &promisers))
    };
    match in_force.iter().find(is_short) {
        Some(short) => Err(Refusal::TooFew(short.clone())),
        None => Ok(Decision::after(in_force, proposal, answers)),
    }
}

impl Decision {
    /// Returns the decision to open with the `earlier` policies still in force.
    pub(crate) fn after(
        earlier: Vec<PolicyInForce>,
        proposal: &PolicyInForce,
        answers: &[Answer],
    ) -> Decision {
        let furthest = answers.iter().map(|answer| answer.reached).max().unwrap_or_default();
        Decision { furthest, policies: Policies::opening(earlier, proposal.clone()) }
    }
}

/// The nodes that have promised and that count.
pub(crate) struct Promisers<'a> {
    /// Their names, in lower case.
    names: BTreeSet<String>,
    /// The terms that they have opened as the primary.
    led: Vec<u64>,
    candidate: Option<&'a str>,
}

pub(crate) type Check = fn(&PolicyInForce, &Promisers<'_>) -> bool;

/// What must hold for each policy that may be in force.
pub(crate) const CHECKS: [Check; 3] =
    [PolicyInForce::is_stopped_by, PolicyInForce::is_won_by, PolicyInForce::outlasts_a_rebuild];

impl PolicyInForce {
    /// Returns `true` if `promisers` hold each commit under this policy, and there can be no more.
    fn is_stopped_by(&self, promisers: &Promisers<'_>) -> bool {
        self.has_primary(promisers) || !self.policy.is_satisfiable_without(&promisers.names)
    }

    /// Returns `true` if `promisers` share a node with any other set for which this holds.
    fn is_won_by(&self, promisers: &Promisers<'_>) -> bool {
        match self.needs_primary() {
            true => self.has_primary(promisers),
            false => self.is_majority(&promisers.names),
        }
    }

    /// Returns `false` if the old primary could hear of the take-over from only one node, and that
    /// is not the candidate. It would go on committing if that node were rebuilt.
    fn outlasts_a_rebuild(&self, promisers: &Promisers<'_>) -> bool {
        self.has_primary(promisers)
            || self.listed().intersection(&promisers.names).count() > 1
            || promisers.candidate.is_some_and(|name| self.policy.priority(name) > 0)
    }

    /// Returns `true` if commits may be on nodes that the policy does not name, or on none.
    pub(crate) fn needs_primary(&self) -> bool {
        self.policy.is_satisfiable_without(self.policy.names())
    }

    fn has_primary(&self, promisers: &Promisers<'_>) -> bool {
        promisers.led.contains(&self.term)
    }
}
