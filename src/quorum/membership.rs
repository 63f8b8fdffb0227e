//! The policy and the connected standbys at one moment. A `Membership` is immutable: a change
//! replaces it with a new one.

use std::sync::Arc;

use super::arithmetic::{missing, quorum_positions};
use super::connection::Connection;
use super::policy::Method;
use super::recount::RecountThreshold;
use super::{Ack, Policy, Quorum, SyncState};

pub(super) struct Membership {
    pub(super) version: u64,
    pub(super) policy: Policy,
    /// The connected standbys, sorted by ordinal.
    pub(super) members: Vec<Member>,
    /// The members that may count, by priority and then by ordinal.
    voters: Vec<Arc<Connection>>,
    /// The most voters whose positions count at once.
    counted: usize,
    pub(super) threshold: Option<RecountThreshold>,
}

/// The result of counting the votes.
pub(super) struct Count {
    pub(super) covered: Ack,
    /// How many voters must move before more is covered, if there is a [`RecountThreshold`].
    pub(super) missing: usize,
}

#[derive(Clone)]
pub(super) struct Member {
    pub(super) connection: Arc<Connection>,
    /// The lowest number that was free when the standby connected. It breaks ties of priority, as
    /// the index of a walsender does in PostgreSQL.
    pub(super) ordinal: usize,
    /// The standby's priority in the policy, or 0 if it is not listed.
    pub(super) priority: usize,
    /// Whether a newer connection has taken this standby's name.
    pub(super) replaced: bool,
}

impl Member {
    pub(super) fn may_vote(&self) -> bool {
        self.priority > 0 && !self.replaced
    }
}

impl Membership {
    pub(super) fn new(version: u64, policy: Policy, members: Vec<Member>) -> Membership {
        let voters: Vec<_> =
            by_priority(&members).map(|index| Arc::clone(&members[index].connection)).collect();
        let counted = match policy.method() {
            Some(Method::First) => voters.len().min(policy.count()),
            _ => voters.len(),
        };
        let threshold = RecountThreshold::is_worthwhile(policy.count(), counted)
            .then(RecountThreshold::default);
        Membership { version, policy, members, voters, counted, threshold }
    }

    pub(super) fn with_policy(&self, policy: Policy) -> Membership {
        let mut members = self.members.clone();
        for member in &mut members {
            member.priority = policy.priority(&member.connection.name);
        }
        Membership::new(self.version + 1, policy, members)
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
        let priority = self.policy.priority(&connection.name);
        let connection = Arc::clone(connection);
        members.insert(ordinal, Member { connection, ordinal, priority, replaced: false });
        Membership::new(self.version + 1, self.policy.clone(), members)
    }

    pub(super) fn without(&self, connection: &Arc<Connection>) -> Membership {
        let mut members = self.members.clone();
        members.retain(|member| !Arc::ptr_eq(&member.connection, connection));
        Membership::new(self.version + 1, self.policy.clone(), members)
    }

    pub(super) fn member(&self, connection: &Arc<Connection>) -> Option<&Member> {
        self.members.iter().find(|member| Arc::ptr_eq(&member.connection, connection))
    }

    /// Returns the current `sync_state` of each member.
    pub(super) fn states(&self) -> Vec<SyncState> {
        let mut states = vec![SyncState::Async; self.members.len()];
        let is_candidate =
            |&index: &usize| self.members[index].connection.candidacy().is_candidate();
        for (ahead, index) in by_priority(&self.members).filter(is_candidate).enumerate() {
            states[index] = match self.policy.method() {
                Some(Method::Any) => SyncState::Quorum,
                _ if ahead < self.policy.count() => SyncState::Sync,
                _ => SyncState::Potential,
            };
        }
        states
    }

    /// Returns whether this candidate is only a potential standby under `FIRST`, because enough
    /// others come before it.
    #[inline]
    pub(super) fn is_potential(&self, connection: &Arc<Connection>) -> bool {
        let candidates = self.voters.iter().filter(|voter| voter.candidacy().is_candidate());
        self.counted < self.voters.len()
            && !candidates.take(self.counted).any(|voter| Arc::ptr_eq(voter, connection))
    }

    /// Counts the votes. Returns `None` if a candidacy changed while they were read, since the
    /// values read may then never have held at the same time.
    #[inline]
    pub(super) fn count_votes(&self) -> Option<Count> {
        match self.counted {
            ..=4 => self.count_votes_on_stack::<4>(),
            5..=32 => self.count_votes_on_stack::<32>(),
            33..=256 => self.count_votes_on_stack::<256>(),
            _ => self.count_votes_on_stack::<{ Quorum::MAX_STANDBYS }>(),
        }
    }

    /// This is not inlined, so that a small membership does not pay for the stack frame of a large
    /// one.
    #[inline(never)]
    fn count_votes_on_stack<const VOTERS: usize>(&self) -> Option<Count> {
        let mut acks = [Ack::default(); VOTERS];
        let (mut read, mut candidates) = (0, 0);
        // Candidacy counters only rise, so an unchanged sum means that none has changed.
        let mut changes = 0;
        while candidates < self.counted
            && let Some(voter) = self.voters.get(read)
        {
            let candidacy = voter.candidacy();
            (read, changes) = (read + 1, changes + candidacy.0);
            if candidacy.is_candidate() {
                acks[candidates] = voter.positions();
                candidates += 1;
            }
        }
        let since: u64 = self.voters[..read].iter().map(|voter| voter.candidacy().0).sum();
        let steady = since == changes; // RECHECK
        steady.then(|| {
            let (needed, acks) = (self.policy.count(), &mut acks[..candidates]);
            let covered = quorum_positions(needed, acks);
            let missing = self.threshold.as_ref().map_or(1, |_| missing(needed, acks, covered));
            Count { covered, missing }
        })
    }
}

/// Returns the indices of the members that may vote, by priority and then by ordinal.
fn by_priority(members: &[Member]) -> impl Iterator<Item = usize> + use<> {
    let mut voters: Vec<_> = (0..members.len()).filter(|&i| members[i].may_vote()).collect();
    voters.sort_by_key(|&index| members[index].priority);
    voters.into_iter()
}
