//! The policies and the connected standbys at one moment. A `Membership` is immutable: a change
//! replaces it with a new one.

use std::sync::Arc;

use super::Policy;
use super::connection::Connection;
use super::voters::Voters;
use crate::watermark::Group;

pub(super) struct Membership {
    pub(super) version: u64,
    /// The connected standbys, sorted by ordinal.
    pub(super) members: Vec<Member>,
    /// The tally of the quorum's own policy, and then one for each requirement.
    pub(super) tallies: Vec<Arc<Tally>>,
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

/// A policy whose votes are counted, and the watermarks that they release.
pub(super) struct Tally {
    pub(super) voters: Voters,
    pub(super) released: Group,
    /// Whether this belongs to the quorum or to a [`QuorumRequirement`](super::QuorumRequirement).
    /// If not, it is a standby's watermark, which is removed some time after its last clone has
    /// gone.
    pub(super) has_owner: bool,
}

impl Tally {
    fn with_voters(&self, voters: Voters) -> Arc<Tally> {
        Arc::new(Tally { voters, released: self.released.clone(), has_owner: self.has_owner })
    }

    fn is_in_use(&self) -> bool {
        self.has_owner || self.released.is_watched()
    }
}

impl Membership {
    pub(super) fn new(policy: Policy, released: Group) -> Membership {
        let voters = Voters::new(policy, &[]);
        let tallies = vec![Arc::new(Tally { voters, released, has_owner: true })];
        Membership { version: 0, members: Vec::new(), tallies }
    }

    /// Returns the members under the quorum's own policy.
    pub(super) fn voters(&self) -> &Voters {
        &self.tallies[0].voters
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.voters().policy
    }

    pub(super) fn requirements(&self) -> &[Arc<Tally>] {
        &self.tallies[1..]
    }

    pub(super) fn with_policy(&self, policy: Policy) -> Membership {
        let voters = Voters::new(policy, &self.members);
        self.with_tallies(|tallies| tallies[0] = tallies[0].with_voters(voters))
    }

    /// Returns the next membership, after `change` has edited its tallies.
    pub(super) fn with_tallies(&self, change: impl FnOnce(&mut Vec<Arc<Tally>>)) -> Membership {
        let mut tallies = self.tallies_in_use().cloned().collect();
        change(&mut tallies);
        Membership { version: self.version + 1, members: self.members.clone(), tallies }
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

    fn with_members(&self, members: Vec<Member>) -> Membership {
        let follow = |tally: &Arc<Tally>| {
            tally.with_voters(tally.voters.for_members(&self.members, &members))
        };
        let tallies = self.tallies_in_use().map(follow).collect();
        Membership { version: self.version + 1, members, tallies }
    }

    fn tallies_in_use(&self) -> impl Iterator<Item = &Arc<Tally>> {
        self.tallies.iter().filter(|tally| tally.is_in_use())
    }
}
