//! Which members of a quorum vote under one policy.

use std::sync::Arc;

use super::connection::Connection;
use super::expression::Expression;
use super::membership::Member;
use super::recount::RecountThreshold;
use super::{Method, Policy, SyncState};

pub(super) struct Voters {
    pub(super) policy: Policy,
    /// For each member, the lists that match its name.
    places: Vec<Arc<[Place]>>,
    /// The policy, over the members that may count.
    pub(super) expression: Expression,
    pub(super) threshold: Option<RecountThreshold>,
}

/// A member's place in one of the policy's [lists](Policy::lists).
#[derive(Clone, Copy)]
struct Place {
    list: usize,
    priority: usize,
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
        let connection = |index: usize| Arc::clone(&members[index].connection);
        let lists = by_list(&policy, &places, members).into_iter();
        let mut lists = lists.map(|list| list.into_iter().map(connection).collect());
        let expression = Expression::new(&policy, &mut lists);
        let most_needed = policy.lists().map(Policy::count).fold(0, usize::max);
        let threshold = RecountThreshold::is_worthwhile(most_needed, expression.counted_votes())
            .then(RecountThreshold::default);
        Voters { policy, places, expression, threshold }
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
        let candidates: Vec<_> = members.iter().map(|m| m.connection.is_candidate()).collect();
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
