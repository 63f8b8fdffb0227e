//! Feeds the results of polls into one policy's quorum.
//!
//! A quorum counts after every step, but a poll is one observation, and no state on the way from
//! one poll to the next may release more than they do. Positions that only rise are safe in any
//! order. A change of standbys is not: under `FIRST 1 (a, b)`, `b` decides for as long as `a` is
//! missing. So while standbys are replaced, the quorum has a policy that nothing satisfies.

use std::sync::{Arc, Weak};

use super::StandbyStatus;
use crate::{Ack, ConnectError, Mode, Policy, Quorum, StandbyHandle};

pub(super) struct PolicyQuorum {
    /// The policy, which stays alive for as long as its [`Requirement`](super::Requirement) is.
    pub(super) owner: Weak<Policy>,
    pub(super) quorum: Quorum,
    pub(super) policy: Policy,
    count_duplicate_names: bool,
    votes: Vec<Vote>,
}

/// One vote in the quorum.
struct Vote {
    handle: StandbyHandle,
    /// The standbys that share the vote, as indexes into a poll's result.
    connections: Vec<usize>,
}

impl PolicyQuorum {
    pub(super) fn new(policy: &Arc<Policy>, count_duplicate_names: bool) -> PolicyQuorum {
        let (owner, policy) = (Arc::downgrade(policy), Policy::clone(policy));
        // Connections that share a name are merged here. The quorum would count only the newest,
        // which may be stuck.
        let quorum = Quorum::builder(unsatisfiable()).count_duplicate_names(true).build();
        PolicyQuorum { owner, quorum, policy, count_duplicate_names, votes: Vec::new() }
    }

    /// Returns `true` if a wait cannot end until another standby connects.
    pub(super) fn lacks_standbys(&self, standbys: &[StandbyStatus]) -> bool {
        !self.policy.is_satisfied_by(standbys.iter().map(|standby| &standby.name))
            && Mode::ALL.iter().any(|&mode| self.quorum.lowest_awaited(mode).is_some())
    }

    /// Takes back every vote. It must be called whenever the standbys change.
    pub(super) fn clear(&mut self) {
        if !self.votes.is_empty() {
            self.quorum.set_policy(unsatisfiable());
            self.votes.clear();
        }
    }

    pub(super) fn count(&mut self, standbys: &[StandbyStatus]) {
        let was_cleared = self.votes.is_empty();
        if was_cleared {
            self.connect_voters(standbys);
        }
        for Vote { handle, connections } in &mut self.votes {
            let furthest =
                |mode| connections.iter().map(|&i| standbys[i].counted().get(mode)).max();
            // Only a closed quorum refuses, and nobody waits on that.
            let _ = handle.ack(Ack::from_fn(|mode| furthest(mode).unwrap_or_default()));
        }
        if was_cleared && !self.votes.is_empty() {
            self.quorum.set_policy(self.policy.clone());
        }
    }

    fn connect_voters(&mut self, standbys: &[StandbyStatus]) {
        let mut voters: Vec<_> =
            standbys.iter().enumerate().filter(|(_, s)| s.counts_for(&self.policy)).collect();
        // If there are too many, the last are left out. The lists of an expression have no order in
        // common, and each must find its equals with the oldest first.
        if self.policy.operands().is_empty() {
            voters.sort_by_key(|(_, voter)| self.policy.priority(&voter.name));
        }

        for (index, voter) in voters {
            let shared = self.votes.iter_mut().find(|vote| {
                !self.count_duplicate_names && standbys[vote.connections[0]].has_same_name(voter)
            });
            match shared {
                Some(vote) => vote.connections.push(index),
                None => match connect(&self.quorum, voter) {
                    Ok(handle) => self.votes.push(Vote { handle, connections: vec![index] }),
                    Err(error) => {
                        // Standbys of lower priority must not move up into its place.
                        tracing::warn!(standby = voter.name, %error, "standby not counted");
                        return;
                    }
                },
            }
        }
    }
}

fn connect(quorum: &Quorum, voter: &StandbyStatus) -> Result<StandbyHandle, ConnectError> {
    if voter.applies() {
        quorum.connect(&voter.name)
    } else {
        quorum.connect_by_name_only(&voter.name)
    }
}

fn unsatisfiable() -> Policy {
    Policy::any(2 * Quorum::MAX_STANDBYS, [""])
        .expect("the count and the name are within the limits")
}

impl Drop for PolicyQuorum {
    fn drop(&mut self) {
        self.clear();
    }
}
