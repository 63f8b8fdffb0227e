//! The policies in force, and how a change of policy settles.

use crate::replication::status::PolicyInForce;
use crate::{Policy, PolicyError};

/// How many of a primary's own policies stay in force one by one, after commits have ceased to wait
/// for them.
const REPLACED_MAX: usize = 4;

/// The policies that a primary has its standbys store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Policies {
    /// The primary's term, and how often it has changed the list.
    pub(crate) version: (u64, u64),
    /// The last is the one that was asked for. The others stay until it has settled.
    pub(crate) in_force: Vec<PolicyInForce>,
    /// Commits wait for this many of the last policies.
    pub(crate) required: usize,
}

/// How a policy is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Change {
    /// Commits wait for the new policy alone. A take-over that reaches none of its voters cannot
    /// know of it.
    AtOnce,
    /// Commits wait for both the old and the new until the change has settled.
    Joint,
}

impl Policies {
    /// Returns the policies with which the primary of `own` opens, after those of `earlier` terms.
    pub(crate) fn opening(mut earlier: Vec<PolicyInForce>, own: PolicyInForce) -> Policies {
        let version = (own.term, 0);
        earlier.push(own);
        Policies { version, in_force: earlier, required: 1 }
    }

    pub(crate) fn term(&self) -> u64 {
        self.version.0
    }

    pub(crate) fn asked(&self) -> Option<&PolicyInForce> {
        self.in_force.last()
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.in_force.len() <= 1
    }

    /// Returns what commits wait for. It fails if that is past the limits of one policy.
    pub(crate) fn joint(&self) -> Result<Policy, PolicyError> {
        let mut policies = self.required().iter().map(|it| &it.policy).filter(|it| !it.is_none());
        let first = policies.next().cloned().unwrap_or_else(Policy::none);
        policies.cloned().try_fold(first, Policy::and)
    }

    /// Begins a change to `policy`, under a primary that is called `primary`.
    pub(crate) fn change(&mut self, primary: Option<String>, policy: Policy, how: Change) {
        let new = PolicyInForce { term: self.term(), primary, policy };
        let required = match how {
            Change::AtOnce => 1,
            Change::Joint => 1 + self.required().iter().filter(|&old| *old != new).count(),
        };
        if self.asked() == Some(&new) && required == self.required {
            return;
        }
        self.in_force.retain(|old| *old != new);
        let inherited = self.in_force.len() - self.own().count();
        let replaced = inherited..(self.in_force.len() + 1).saturating_sub(required);
        if replaced.len() > REPLACED_MAX {
            // The empty policy stands for them all, since it makes a take-over need the primary.
            self.in_force
                .splice(replaced, [PolicyInForce { policy: Policy::none(), ..new.clone() }]);
        }
        self.in_force.push(new);
        (self.version.1, self.required) = (self.version.1.saturating_add(1), required);
    }

    /// Drops all but the last policy if that is safe, and returns whether it did. The standbys in
    /// `informed` have stored this version, and `holders` have all that was released or inherited.
    pub(crate) fn settle(&mut self, informed: &[&str], holders: &[&str]) -> bool {
        let settles = !self.is_settled()
            && self.required().split_last().is_some_and(|(new, old)| {
                new.is_met_with(holders) && old.iter().all(|old| old.is_met_with(informed))
            });
        if settles {
            self.in_force.drain(..self.in_force.len() - 1);
            (self.version.1, self.required) = (self.version.1.saturating_add(1), 1);
        }
        settles
    }

    /// Returns the policies of the primary's own term. Those of earlier terms release nothing more.
    pub(super) fn own(&self) -> impl Iterator<Item = &PolicyInForce> {
        self.in_force.iter().filter(|in_force| in_force.term == self.term())
    }

    fn required(&self) -> &[PolicyInForce] {
        &self.in_force[self.in_force.len().saturating_sub(self.required)..]
    }
}
