//! Feeds the results of polls into one policy's quorum.
//!
//! A quorum counts after every step, but a poll is one observation, and no state on the way from
//! one poll to the next may release more than they do. Positions that only rise are safe in any
//! order. A change of standbys is not: under `FIRST 1 (a, b)`, `b` decides for as long as `a` is
//! missing. So all standbys are disconnected, starting with the lowest priority, which promotes
//! nobody. Then all are connected, starting with the highest, so that the first count to succeed
//! uses the right ones.

use std::sync::{Arc, Weak};

use super::StandbyStatus;
use crate::{Ack, Policy, Quorum, StandbyHandle};

pub(super) struct PolicyQuorum {
    /// The policy, which stays alive for as long as its [`Requirement`](super::Requirement) is.
    pub(super) owner: Weak<Policy>,
    pub(super) quorum: Quorum,
    policy: Policy,
    count_duplicate_names: bool,
    /// The votes, in order of priority.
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
        let quorum = Quorum::builder(policy.clone()).count_duplicate_names(true).build();
        PolicyQuorum { owner, quorum, policy, count_duplicate_names, votes: Vec::new() }
    }

    /// Takes back every vote. It must be called whenever the standbys change.
    pub(super) fn clear(&mut self) {
        while self.votes.pop().is_some() {}
    }

    pub(super) fn count(&mut self, standbys: &[StandbyStatus]) {
        if self.votes.is_empty() {
            self.connect_voters(standbys);
        }
        for Vote { handle, connections } in &mut self.votes {
            let furthest = |mode| connections.iter().map(|&i| standbys[i].ack.get(mode)).max();
            // Only a closed quorum refuses, and nobody waits on that.
            let _ = handle.ack(Ack::from_fn(|mode| furthest(mode).unwrap_or_default()));
        }
    }

    fn connect_voters(&mut self, standbys: &[StandbyStatus]) {
        let mut voters: Vec<_> =
            standbys.iter().enumerate().filter(|(_, s)| s.counts_for(&self.policy)).collect();
        voters.sort_by_key(|(_, voter)| self.policy.priority(&voter.name));

        for (index, voter) in voters {
            let shared = self.votes.iter_mut().find(|vote| {
                !self.count_duplicate_names && standbys[vote.connections[0]].has_same_name(voter)
            });
            match shared {
                Some(vote) => vote.connections.push(index),
                None => match self.quorum.connect(&voter.name) {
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

impl Drop for PolicyQuorum {
    fn drop(&mut self) {
        self.clear();
    }
}
