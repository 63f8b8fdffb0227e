//! What a node remembers so that the primary can be changed safely: its promises, and the policies
//! in force. This is arithmetic, and does no I/O.
//!
//! A *term* is one node's time as the primary, restarts included. The model in `tests/takeover`
//! drives these functions, and shows that each rule is needed.

mod policies;
pub(crate) mod text;

use std::collections::BTreeSet;

use crate::Lsn;
use crate::replication::status::PolicyInForce;
use crate::wal::Role;
use crate::wal::replica::Summary;

pub(crate) use policies::{Change, Policies};

/// The most names that [`Standing::admitted`] holds.
const ADMITTED_MAX: usize = 64;

/// What a node must store before it acts on it, and keep through a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Standing {
    /// The name under which the node has acknowledged and promised.
    pub(crate) name: Option<String>,
    /// The node follows no primary of an older term than this.
    pub(crate) promised: u64,
    /// The latest term that it has opened as the primary, or 0.
    pub(crate) led: u64,
    pub(crate) policies: Policies,
    /// What it has promised since it stored `policies`.
    pub(crate) promises: Vec<PolicyInForce>,
    pub(crate) membership: Membership,
    /// On the primary that created the log, every name that it has ever confirmed, in lower case.
    /// No other node can have counted in a take-over. It is `None` if that is not known.
    pub(crate) admitted: Option<BTreeSet<String>>,
    /// How often the log has been rewound, as far as this standing accounts for.
    pub(crate) rewinds: u64,
    /// If the log is a copy of another node's, where it started then. This node never stored the
    /// records before that.
    pub(crate) copied: Lsn,
}

/// Whether a node remembers all that it has acknowledged and promised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Membership {
    /// It does, so it counts in a take-over.
    Counts,
    /// It may not, until it has caught up with a primary that [confirms](Standing::confirms) it.
    #[default]
    Unconfirmed,
    /// It is unconfirmed, and it does not vote on commits either.
    Abstains,
}

impl Standing {
    pub(crate) fn counts(&self) -> bool {
        self.membership == Membership::Counts
    }

    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    /// Returns the first position that this node ever stored in `log`.
    pub(crate) fn origin(&self, log: &Summary) -> Lsn {
        log.origin.max(self.copied)
    }

    /// Returns whether `log` may be a copy of another node's, when the standby `name` is about to
    /// join a server of `term` with it.
    pub(crate) fn is_of_copy(&self, log: &Summary, name: &str, term: u64) -> bool {
        if self.name.is_some() {
            return !self.is_called(name);
        }
        // An old primary joins a later term than its own, and a copy of the present one does not.
        self.membership == Membership::Abstains || (log.role == Role::Primary && log.term == term)
    }

    /// Gives `name` to a former primary that had none, unless that is the name of one of its voters.
    pub(crate) fn take_name(&mut self, name: &str) {
        let is_listed = |it: &PolicyInForce| it.listed().contains(&name.to_ascii_lowercase());
        if self.name.is_none() && self.led > 0 && !self.policies.in_force.iter().any(is_listed) {
            self.name = Some(name.to_owned());
        }
    }

    /// Notes that the node may have lost what it had acknowledged.
    pub(crate) fn stop_counting(&mut self) {
        if self.counts() {
            self.membership = Membership::Unconfirmed;
        }
    }

    /// Promises to follow no term older than the proposal's. No term is promised twice.
    pub(crate) fn promise(&mut self, proposal: &PolicyInForce) -> bool {
        let is_newer = proposal.term > self.promised;
        if is_newer {
            self.promised = proposal.term;
            self.promises.push(proposal.clone());
        }
        is_newer
    }

    /// Takes on a primary's policies. Returns `false` if that primary must not be followed.
    pub(crate) fn follow(&mut self, policies: &Policies) -> bool {
        let is_current = policies.term() >= self.promised;
        if is_current && policies.version >= self.policies.version {
            (self.promised, self.policies) = (policies.term(), policies.clone());
            self.promises.clear();
        }
        is_current
    }

    /// Becomes the standby `name` of a server whose latest term is `term`. A primary of the first
    /// release has no `policies`. Returns `false` if the server must not be followed.
    pub(crate) fn join(
        &mut self,
        name: &str,
        server: Role,
        term: u64,
        policies: Option<&Policies>,
    ) -> bool {
        if term < self.promised || policies.is_some_and(|policies| !self.follow(policies)) {
            return false;
        }
        // Another node may have acknowledged commits under a name that is new to this one.
        if !self.is_called(name) || (server == Role::Primary && policies.is_none()) {
            self.stop_counting();
        }
        self.name = Some(name.to_owned());
        true
    }

    /// Becomes the primary of `policies`. Returns `false` if a later term has been promised.
    pub(crate) fn lead(&mut self, policies: &Policies) -> bool {
        let may_lead = self.follow(policies);
        if may_lead {
            self.name = policies.asked().and_then(|own| own.primary.clone());
            (self.led, self.membership, self.admitted) = (self.promised, Membership::Counts, None);
        }
        may_lead
    }

    /// On a primary, returns `true` if no take-over can have been decided with a promise that the
    /// `rebuilt` nodes have forgotten. The `followers` count, and have been heard from since.
    ///
    /// One case cannot be noticed: a rebuilt node had itself taken over, with no promise from
    /// another node that the policy lists.
    pub(crate) fn confirms(&self, followers: &[&str], rebuilt: &[&str]) -> bool {
        let has = |names: &[&str], name: &str| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        let may_have_promised = |name: &String| {
            self.admitted.as_ref().is_none_or(|admitted| admitted.contains(name))
                && !self.is_called(name)
                && !has(followers, name)
        };
        self.policies.own().all(|own| {
            let silent =
                own.listed().into_iter().filter(may_have_promised).collect::<BTreeSet<_>>();
            silent.iter().all(|name| has(rebuilt, name))
                || own.policy.is_satisfiable_without(&silent)
                || !own.is_majority(&silent)
        })
    }

    /// On a primary, notes that the node `name` is about to be told that it counts.
    pub(crate) fn admit(&mut self, name: &str) {
        self.admitted.iter_mut().for_each(|names| _ = names.insert(name.to_ascii_lowercase()));
        self.admitted.take_if(|names| names.len() > ADMITTED_MAX);
    }
}

impl PolicyInForce {
    /// The names that the policy spells out, in lower case.
    pub(crate) fn listed(&self) -> BTreeSet<String> {
        self.policy.names().filter(|&name| name != "*").map(str::to_ascii_lowercase).collect()
    }

    /// Exactly half is enough if the primary is in the other half, so that two nodes can fail over.
    pub(crate) fn is_majority(&self, nodes: &BTreeSet<String>) -> bool {
        let listed = self.listed();
        let (inside, outside): (Vec<_>, Vec<_>) = listed.iter().partition(|it| nodes.contains(*it));
        let is_primary =
            |name: &&String| self.primary.iter().any(|it| it.eq_ignore_ascii_case(name));
        inside.len() > outside.len()
            || (inside.len() == outside.len() && outside.iter().any(is_primary))
    }

    /// Returns `true` if the primary and `standbys` satisfy the policy.
    pub(crate) fn is_met_with(&self, standbys: &[&str]) -> bool {
        self.policy.is_satisfied_with(self.primary.as_deref(), standbys)
    }
}
