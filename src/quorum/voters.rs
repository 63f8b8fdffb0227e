//! Which members of a quorum vote under one policy, and what their votes cover.

use std::sync::Arc;

use super::arithmetic::{missing, quorum_positions};
use super::connection::Connection;
use super::expression::Expression;
use super::membership::Member;
use super::recount::RecountThreshold;
use super::{Ack, Method, Policy, Quorum, SyncState};

pub(super) struct Voters {
    pub(super) policy: Policy,
    /// For each member, the lists that match its name.
    places: Vec<Arc<[Place]>>,
    /// The members that may count. Under a single list they are sorted by priority, and otherwise
    /// by ordinal.
    connections: Vec<Arc<Connection>>,
    /// The most voters whose positions count at once.
    counted: usize,
    /// How the votes combine, unless the policy is a single list.
    expression: Option<Expression>,
    pub(super) threshold: Option<RecountThreshold>,
}

/// A member's place in one of the policy's [lists](Policy::lists).
#[derive(Clone, Copy)]
struct Place {
    list: usize,
    priority: usize,
}

/// The result of counting the votes.
pub(super) struct Count {
    pub(super) covered: Ack,
    /// How many voters must move before more is covered, if there is a [`RecountThreshold`].
    pub(super) missing: usize,
}

impl Voters {
    pub(super) fn new(policy: Policy, members: &[Member]) -> Voters {
        let places = members.iter().map(|member| places(&policy, &member.connection)).collect();
        Voters::with_places(policy, places, members)
    }

    /// Returns the voters among `members`, which follow the `old` ones that these were made for.
    /// Only a new member's name is looked up in the policy.
    pub(super) fn for_members(&self, old: &[Member], members: &[Member]) -> Voters {
        let places =
            |member: &Member| match old.binary_search_by_key(&member.ordinal, |m| m.ordinal) {
                Ok(index) => Arc::clone(&self.places[index]),
                Err(_) => places(&self.policy, &member.connection),
            };
        Voters::with_places(self.policy.clone(), members.iter().map(places).collect(), members)
    }

    fn with_places(policy: Policy, places: Vec<Arc<[Place]>>, members: &[Member]) -> Voters {
        let mut lists = by_list(&policy, &places, members);
        let (voters, expression, most_needed) = if policy.operands().is_empty() {
            (lists.pop().unwrap_or_default(), None, policy.count())
        } else {
            let may_vote = |&index: &usize| !places[index].is_empty() && !members[index].replaced;
            let voters: Vec<_> = (0..members.len()).filter(may_vote).collect();
            for index in lists.iter_mut().flatten() {
                *index = voters.partition_point(|voter| voter < index);
            }
            let expression = Expression::new(&policy, &mut lists.into_iter());
            (voters, Some(expression), policy.lists().map(Policy::count).fold(0, usize::max))
        };
        let counted = match policy.method() {
            Some(Method::First) => voters.len().min(policy.count()),
            _ => voters.len(),
        };
        let threshold =
            RecountThreshold::is_worthwhile(most_needed, counted).then(RecountThreshold::default);
        let connections = voters.iter().map(|&i| Arc::clone(&members[i].connection)).collect();
        Voters { policy, places, connections, counted, expression, threshold }
    }

    /// Returns whether the policy matches the name of the member at this index.
    #[inline]
    pub(super) fn lists(&self, member: usize) -> bool {
        !self.places[member].is_empty()
    }

    /// Returns the [priority](Policy::priority) of the member at this index.
    pub(super) fn priority(&self, member: usize) -> usize {
        self.places[member].iter().map(|place| place.priority).min().unwrap_or(0)
    }

    /// Returns the current `sync_state` of each of the `members` that these were made for.
    pub(super) fn states(&self, members: &[Member]) -> Vec<SyncState> {
        let is_candidate = |member: &Member| member.connection.candidacy().is_candidate();
        let candidates: Vec<_> = members.iter().map(is_candidate).collect();
        let mut states = vec![SyncState::Async; members.len()];
        for (list, voters) in self.policy.lists().zip(by_list(&self.policy, &self.places, members))
        {
            for (ahead, index) in voters.into_iter().filter(|&i| candidates[i]).enumerate() {
                states[index] = match (states[index], list.method()) {
                    (SyncState::Sync, _) => SyncState::Sync,
                    (_, Some(Method::First)) if ahead < list.count() => SyncState::Sync,
                    (SyncState::Quorum, _) | (_, Some(Method::Any)) => SyncState::Quorum,
                    _ => SyncState::Potential,
                };
            }
        }
        states
    }

    /// Returns whether this candidate is only a potential standby under a policy of one `FIRST`
    /// list, because enough others come before it.
    #[inline]
    pub(super) fn is_potential(&self, connection: &Arc<Connection>) -> bool {
        let candidates = self.connections.iter().filter(|voter| voter.candidacy().is_candidate());
        self.counted < self.connections.len()
            && !candidates.take(self.counted).any(|voter| Arc::ptr_eq(voter, connection))
    }

    /// Counts the votes. Returns `None` if a candidacy changed while they were read, since the
    /// values read may then never have held at the same time.
    #[inline]
    pub(super) fn count(&self) -> Option<Count> {
        const MOST_SLOTS: usize = 2 * Quorum::MAX_STANDBYS + Expression::MAX_PENDING;
        match &self.expression {
            None => match self.counted {
                ..=4 => self.count_list::<4>(),
                5..=32 => self.count_list::<32>(),
                33..=256 => self.count_list::<256>(),
                _ => self.count_list::<{ Quorum::MAX_STANDBYS }>(),
            },
            Some(expression) => match self.counted + expression.scratch() {
                ..=16 => self.count_expression::<16>(expression),
                17..=64 => self.count_expression::<64>(expression),
                65..=512 => self.count_expression::<512>(expression),
                _ => self.count_expression::<MOST_SLOTS>(expression),
            },
        }
    }

    /// This is not inlined, so that a small membership does not pay for the stack frame of a large
    /// one.
    #[inline(never)]
    fn count_list<const VOTERS: usize>(&self) -> Option<Count> {
        let mut acks = [Ack::default(); VOTERS];
        let (mut read, mut candidates, mut changes) = (0, 0, 0);
        while candidates < self.counted
            && let Some(voter) = self.connections.get(read)
        {
            let candidacy = voter.candidacy();
            (read, changes) = (read + 1, changes + candidacy.0);
            if candidacy.is_candidate() {
                acks[candidates] = voter.positions();
                candidates += 1;
            }
        }
        is_steady(&self.connections[..read], changes).then(|| {
            let (needed, acks) = (self.policy.count(), &mut acks[..candidates]);
            let covered = quorum_positions(needed, acks);
            let missing = self.threshold.as_ref().map_or(1, |_| missing(needed, acks, covered));
            Count { covered, missing }
        })
    }

    /// Reads each voter once, so that all operands see the same positions. This is not inlined, for
    /// the same reason as [`Voters::count_list`].
    #[inline(never)]
    fn count_expression<const SLOTS: usize>(&self, expression: &Expression) -> Option<Count> {
        let mut slots = [Ack::default(); SLOTS];
        let (votes, scratch) = slots.split_at_mut(self.counted);
        let mut changes = 0;
        for (vote, voter) in votes.iter_mut().zip(&self.connections) {
            let candidacy = voter.candidacy();
            changes += candidacy.0;
            if candidacy.is_candidate() {
                *vote = voter.positions();
            }
        }
        is_steady(&self.connections, changes).then(|| {
            let covered = expression.positions(votes, scratch);
            let missing =
                self.threshold.as_ref().map_or(1, |_| expression.missing(votes, covered, scratch));
            Count { covered, missing }
        })
    }
}

/// Returns whether the candidacy counters of `voters` still add up to `sum`. They only rise, so
/// then none has changed.
#[inline]
fn is_steady(voters: &[Arc<Connection>], sum: u64) -> bool {
    voters.iter().map(|voter| voter.candidacy().0).sum::<u64>() == sum // RECHECK
}

fn places(policy: &Policy, connection: &Connection) -> Arc<[Place]> {
    let Connection { name, matches_wildcard, .. } = connection;
    let place = |(index, list): (usize, &Policy)| {
        let priority = list.priority(name);
        let is_named = || list.names().any(|entry| entry.eq_ignore_ascii_case(name));
        (priority > 0 && (*matches_wildcard || is_named()))
            .then_some(Place { list: index, priority })
    };
    policy.lists().enumerate().filter_map(place).collect()
}

/// Returns for each list the indices of the members that may vote in it, by priority and then by
/// ordinal.
fn by_list(policy: &Policy, places: &[Arc<[Place]>], members: &[Member]) -> Vec<Vec<usize>> {
    let mut lists = vec![Vec::new(); policy.lists().count()];
    for index in (0..members.len()).filter(|&index| !members[index].replaced) {
        places[index].iter().for_each(|place| lists[place.list].push((place.priority, index)));
    }
    let sorted = |mut voters: Vec<(usize, usize)>| {
        voters.sort_unstable();
        voters.into_iter().map(|(_, index)| index).collect()
    };
    lists.into_iter().map(sorted).collect()
}
