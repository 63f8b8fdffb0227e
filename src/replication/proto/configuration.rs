//! Who the members of a cluster are, which of them are enough for a take-over, and how that changes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::history::Reached;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::status::PolicyInForce;
use crate::wal::replica::NUMBER_MAX;
use crate::{Policy, PolicyError};

/// The most members that a set has beside those whose names its policy spells out.
const UNLISTED_MAX: usize = 64;

/// The random identity of a node's directory. A directory that may have forgotten something, such
/// as a copy, takes a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct NodeId(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: NodeId,
    /// This is `false` for a standby that has no address, under a primary that has no name. Its
    /// promise counts in no take-over, so no change has to wait for it.
    pub(crate) counts: bool,
}

/// A primary, the policy that its commits wait for, and the nodes that have the policy's names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct MemberSet {
    pub(crate) term: u64,
    pub(crate) primary: NodeId,
    pub(crate) primary_name: Option<String>,
    pub(crate) policy: Policy,
    /// The members by their names in lower case, with the primary if that has a name. No two have
    /// the same id.
    pub(crate) members: BTreeMap<String, Member>,
}

/// The member sets in force. A primary makes these, and its standbys store them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Configuration {
    /// Counts the configurations of one term, from 1.
    pub(crate) generation: u64,
    /// All that was released under earlier configurations lies below this. A node stores a
    /// configuration only once its log has got this far.
    pub(crate) made_at: Reached,
    pub(crate) old: MemberSet,
    /// The set that a pending change leads to. Commits and take-overs then need both.
    pub(crate) new: Option<MemberSet>,
}

/// A physical stream, as its primary sees it. There is one for each name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Connected {
    /// The name, in lower case.
    pub(crate) name: String,
    /// This is `None` for a client of PostgreSQL's, which is never a member.
    pub(crate) member: Option<Member>,
    /// The latest generation of this primary's that the peer has stored.
    pub(crate) generation: u64,
}

impl MemberSet {
    /// Returns the set of a primary that knows no other node.
    pub(crate) fn alone(term: u64, id: NodeId, name: Option<&str>, policy: Policy) -> MemberSet {
        let members = BTreeMap::new();
        let mut set = MemberSet { term, primary: id, primary_name: None, policy, members };
        set.set_primary(id, name);
        set
    }

    pub(crate) fn set_primary(&mut self, id: NodeId, name: Option<&str>) {
        (self.primary, self.primary_name) = (id, name.map(str::to_owned));
        if let Some(name) = name {
            self.members.insert(name.to_ascii_lowercase(), Member { id, counts: true });
        }
    }

    /// Gives each name that is `connected` to the node that has it now, which retires any other.
    pub(crate) fn admit(&mut self, connected: &[Connected]) {
        let listed = self.listed();
        for Connected { name, member, .. } in connected {
            self.members.remove(name);
            let Some(member) = *member else { continue };
            let unlisted = Vec::from_iter(self.members.iter().filter(|it| !listed.contains(it.0)));
            if !listed.contains(name) && unlisted.len() >= UNLISTED_MAX {
                let is_away = |(name, member): &&(&String, &Member)| {
                    member.id != self.primary && connected.iter().all(|it| it.name != **name)
                };
                let Some(away) = unlisted.iter().find(is_away).map(|it| it.0.clone()) else {
                    continue;
                };
                self.members.remove(&away);
            }
            self.members.retain(|_, other| other.id != member.id);
            self.members.insert(name.clone(), member);
        }
    }

    /// The names that the policy spells out, in lower case.
    pub(crate) fn listed(&self) -> BTreeSet<String> {
        self.policy.names().filter(|&name| name != "*").map(str::to_ascii_lowercase).collect()
    }

    /// Returns `true` if a promise of the node `id` counts in a take-over.
    pub(crate) fn counts(&self, id: NodeId) -> bool {
        id == self.primary || self.members.values().any(|it| it.id == id && it.counts)
    }

    /// The members whose acknowledgements can release commits, and whose promises count.
    pub(crate) fn voters(&self) -> impl Iterator<Item = (&str, NodeId)> {
        let votes = |(name, it): &(&String, &Member)| it.counts && self.policy.priority(name) > 0;
        self.members.iter().filter(votes).map(|(name, member)| (name.as_str(), member.id))
    }

    /// Returns `true` if the nodes that have `promised` are enough for a take-over. They then hold
    /// every commit under this set, there can be no more, and they share a node with any others
    /// that are enough.
    pub(crate) fn is_enough(&self, promised: impl Fn(NodeId) -> bool) -> bool {
        let names = Vec::from_iter(self.voters().filter(|it| promised(it.1)).map(|it| it.0));
        if promised(self.primary) {
            self.needs_primary() || self.is_majority(&names)
        } else {
            self.is_enough_without_primary(&names)
        }
    }

    /// Returns `true` if no take-over is possible without the primary's own promise.
    pub(crate) fn needs_primary(&self) -> bool {
        let standbys = self.voters().filter(|it| it.1 != self.primary).map(|it| it.0);
        !self.is_enough_without_primary(&Vec::from_iter(standbys))
    }

    fn is_enough_without_primary(&self, names: &[&str]) -> bool {
        !self.policy.is_satisfiable_without(names) && self.is_majority(names)
    }

    /// Exactly half is enough if the primary is in the other half, so that two nodes can fail over.
    fn is_majority(&self, names: &[&str]) -> bool {
        let (inside, outside): (Vec<_>, Vec<_>) =
            self.listed().into_iter().partition(|name| names.contains(&name.as_str()));
        let is_primary = |name| self.members.get(name).is_some_and(|it| it.id == self.primary);
        inside.len() > outside.len()
            || (inside.len() == outside.len() && outside.iter().any(is_primary))
    }

    /// The names of all the nodes that may hold a commit under this set, or know of a take-over from
    /// it. A primary with no name has the empty one.
    ///
    /// That includes members which the policy does not name. One of them may have followed a later
    /// primary, and be all that is left of its term.
    pub(crate) fn everyone(&self) -> BTreeSet<String> {
        let matters =
            |(name, member): &(&String, &Member)| member.counts || self.policy.priority(name) > 0;
        let members = self.members.iter().filter(matters).map(|(name, _)| name.clone());
        let primary = self.primary_name.as_deref().unwrap_or_default().to_ascii_lowercase();
        members.chain(self.listed()).chain([primary]).collect()
    }

    /// Fails if the members and the `connected` peers could never meet the policy, as after a slip
    /// in a name. A primary that no node can take over from may name standbys that are yet to come.
    pub(crate) fn check_policy(&self, connected: &[Connected]) -> Result<()> {
        let mut unknown = self.listed();
        unknown.retain(|name| {
            !self.members.contains_key(name) && connected.iter().all(|it| it.name != *name)
        });
        let is_alone = self.members.values().all(|it| it.id == self.primary || !it.counts);
        if is_alone || self.policy.is_satisfiable_without(&unknown) {
            return Ok(());
        }
        let why = if unknown.is_empty() {
            "it names too few nodes".to_owned()
        } else {
            format!("no node is known by the names {}", Vec::from_iter(unknown).join(", "))
        };
        let error = format!("nothing could commit under the policy {}: {why}", self.policy);
        let advice = "check the names, or start those nodes first, or force the change";
        Err(ErrorKind::Invalid.error(error).advising(advice).about("force"))
    }

    pub(crate) fn is_possible(&self) -> bool {
        let mut names = self.members.keys().chain(&self.primary_name);
        (1..NUMBER_MAX).contains(&self.term) && names.all(|it| it.len() <= Policy::MAX_NAME_BYTES)
    }

    pub(crate) fn in_force(&self) -> PolicyInForce {
        let (primary, policy) = (self.primary_name.clone(), self.policy.clone());
        PolicyInForce { term: self.term, primary, policy }
    }
}

impl Configuration {
    /// Returns the configuration with which the primary of `set` opens its term.
    pub(crate) fn first(set: MemberSet, made_at: Reached) -> Configuration {
        Configuration { generation: 1, made_at, old: set, new: None }
    }

    pub(crate) fn term(&self) -> u64 {
        self.old.term
    }

    /// The greater of two versions is the newer.
    pub(crate) fn version(&self) -> (u64, u64) {
        (self.term(), self.generation)
    }

    pub(crate) fn sets(&self) -> impl Iterator<Item = &MemberSet> {
        [&self.old].into_iter().chain(&self.new)
    }

    /// The set that was last asked for.
    pub(crate) fn latest(&self) -> &MemberSet {
        self.new.as_ref().unwrap_or(&self.old)
    }

    /// Returns what commits wait for. It fails if that is past the limits of one policy.
    pub(crate) fn awaited(&self) -> Result<Policy, PolicyError> {
        let (old, new) = (self.old.policy.clone(), self.latest().policy.clone());
        if new.is_none() || new == old {
            Ok(old)
        } else if old.is_none() {
            Ok(new)
        } else {
            old.and(new)
        }
    }

    /// Returns `false` if another node than `id` is the member called `name`. That one may have
    /// promised a later term, so a vote under its name could help a deposed primary to commit.
    pub(crate) fn may_vote(&self, name: &str, id: Option<NodeId>) -> bool {
        let name = name.to_ascii_lowercase();
        self.sets().all(|set| set.members.get(&name).is_none_or(|member| Some(member.id) == id))
    }

    /// Returns the configuration that leads towards `wanted`, unless this one does as well as any.
    /// The log has got as far as `made_at`.
    pub(crate) fn next(
        &self,
        wanted: &MemberSet,
        connected: &[Connected],
        made_at: Reached,
    ) -> Option<Configuration> {
        debug_assert_eq!(wanted.term, self.term(), "only an election changes the term");
        let new = Some(wanted.clone()).filter(|wanted| *wanted != self.old);
        let is_proposed = new == self.new;
        let generation = self.generation + u64::from(!is_proposed);
        let proposed = Configuration { generation, made_at, old: self.old.clone(), new };
        if proposed.new.is_some() && proposed.uninformed(connected).is_empty() {
            return Some(self.forced(wanted.clone(), made_at));
        }
        (!is_proposed).then_some(proposed)
    }

    /// Returns the next configuration, in which `wanted` is in force by itself.
    pub(crate) fn forced(&self, wanted: MemberSet, made_at: Reached) -> Configuration {
        Configuration { generation: self.generation + 1, made_at, old: wanted, new: None }
    }

    /// Returns the members that have not stored this configuration, if they are enough for a
    /// take-over. A pending change takes effect once there are none.
    ///
    /// There are also none if another node answers to each of their names, and the members that do
    /// not vote have answered too, since nothing more can then be learnt. One of those may be all
    /// that is left of a later term, whose log would win the next take-over.
    pub(crate) fn uninformed(&self, connected: &[Connected]) -> Vec<&str> {
        let peer = |name: &str| connected.iter().find(|it| it.name == name);
        let is_member = |peer: &Connected, id| peer.member.is_some_and(|it| it.id == id);
        let has_stored = |name, id| {
            peer(name).is_some_and(|it| is_member(it, id) && it.generation >= self.generation)
        };
        let mut voters = Vec::from_iter(self.old.voters());
        voters.retain(|&(name, id)| id != self.old.primary && !has_stored(name, id));
        if !self.old.is_enough(|id| voters.iter().any(|voter| voter.1 == id)) {
            return Vec::new();
        }
        let is_awaited = |name, id| {
            let is_replaced = peer(name).is_some_and(|it| !is_member(it, id));
            id != self.old.primary && !has_stored(name, id) && !is_replaced
        };
        voters.retain(|&(name, id)| is_awaited(name, id));
        if voters.is_empty() {
            let others =
                self.old.members.iter().filter(|(name, it)| it.counts && is_awaited(name, it.id));
            return others.map(|(name, _)| name.as_str()).collect();
        }
        voters.into_iter().map(|(name, _)| name).collect()
    }

    pub(crate) fn is_possible(&self) -> bool {
        self.generation < NUMBER_MAX
            && self.sets().all(|set| set.is_possible() && set.term == self.term())
    }
}
