//! The policies and the connected standbys at one moment. A `Membership` is immutable: a change
//! replaces it with a new one.

use std::sync::Arc;

use super::Policy;
use super::connection::Connection;
use super::state::positions;
use super::voters::Voters;
use crate::Watermark;

pub(super) struct Membership {
    pub(super) version: u64,
    /// The connected standbys, sorted by ordinal.
    pub(super) members: Vec<Member>,
    /// The members under the quorum's own policy.
    pub(super) voters: Voters,
    /// The members under each further policy.
    pub(super) requirements: Vec<Arc<Required>>,
}

#[derive(Clone)]
pub(super) struct Member {
    pub(super) connection: Arc<Connection>,
    /// The lowest number that was free when the standby connected. It breaks ties of priority, as
    /// the index of a walsender does in PostgreSQL.
    pub(super) ordinal: usize,
    /// Whether a newer connection has taken this standby's name.
    pub(super) replaced: bool,
}

/// A policy that is counted beside the quorum's own, with watermarks of its own.
pub(super) struct Required {
    pub(super) voters: Voters,
    pub(super) released: Arc<[Watermark; 3]>,
    /// Whether a [`Requirement`](super::Requirement) will remove this. If not, it is a standby's
    /// watermark, which is removed some time after its last clone has gone.
    pub(super) has_handle: bool,
}

impl Required {
    pub(super) fn has(&self, released: &[Watermark; 3]) -> bool {
        Arc::ptr_eq(&self.released[0].shared, &released[0].shared)
    }

    /// Returns whether the present votes are known to cover all that this has released.
    pub(super) fn is_covered(&self) -> bool {
        let released = positions(&self.released);
        self.voters.count().is_some_and(|count| count.covered.max(released) == count.covered)
    }

    fn is_in_use(&self) -> bool {
        self.has_handle || self.released.iter().any(|mark| Arc::strong_count(&mark.shared) > 1)
    }
}

impl Membership {
    pub(super) fn new(policy: Policy) -> Membership {
        let voters = Voters::new(policy, &[]);
        Membership { version: 0, members: Vec::new(), voters, requirements: Vec::new() }
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.voters.policy
    }

    pub(super) fn with_policy(&self, policy: Policy) -> Membership {
        self.with_voters(Voters::new(policy, &self.members))
    }

    /// Returns the next membership, after `change` has edited its requirements.
    pub(super) fn with_requirements(
        &self,
        change: impl FnOnce(&mut Vec<Arc<Required>>),
    ) -> Membership {
        let mut next = self.with_voters(self.voters.for_members(&self.members, &self.members));
        change(&mut next.requirements);
        next
    }

    pub(super) fn with(
        &self,
        connection: &Arc<Connection>,
        replace_duplicates: bool,
    ) -> Membership {
        let mut members = self.members.clone();
        for member in &mut members {
            member.replaced |=
                replace_duplicates && member.connection.name.eq_ignore_ascii_case(&connection.name);
        }
        let ordinal =
            members.iter().enumerate().take_while(|(i, member)| member.ordinal == *i).count();
        let connection = Arc::clone(connection);
        members.insert(ordinal, Member { connection, ordinal, replaced: false });
        self.with_members(members)
    }

    pub(super) fn without(&self, connection: &Arc<Connection>) -> Membership {
        let mut members = self.members.clone();
        members.retain(|member| !Arc::ptr_eq(&member.connection, connection));
        self.with_members(members)
    }

    /// Returns the index of `connection` in `members`.
    pub(super) fn index_of(&self, connection: &Arc<Connection>) -> Option<usize> {
        self.members.iter().position(|member| Arc::ptr_eq(&member.connection, connection))
    }

    fn with_voters(&self, voters: Voters) -> Membership {
        let requirements = self.requirements_in_use().cloned().collect();
        Membership {
            version: self.version + 1,
            members: self.members.clone(),
            voters,
            requirements,
        }
    }

    fn with_members(&self, members: Vec<Member>) -> Membership {
        let follow = |required: &Arc<Required>| {
            Arc::new(Required {
                voters: required.voters.for_members(&self.members, &members),
                released: Arc::clone(&required.released),
                has_handle: required.has_handle,
            })
        };
        Membership {
            version: self.version + 1,
            voters: self.voters.for_members(&self.members, &members),
            requirements: self.requirements_in_use().map(follow).collect(),
            members,
        }
    }

    fn requirements_in_use(&self) -> impl Iterator<Item = &Arc<Required>> {
        self.requirements.iter().filter(|required| required.is_in_use())
    }
}
