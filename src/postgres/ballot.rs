//! Feeds the polls of one history into one policy's quorum.
//!
//! A quorum counts after every step, but a poll is one observation, and no state on the way from
//! one poll to the next may release more than they do. Positions that only rise are safe in any
//! order. A change of standbys is not: under `FIRST 1 (a, b)`, `b` decides for as long as `a` is
//! missing. So all leave, last in priority first, which promotes nobody; then all join, first in
//! priority first, so that the first count to succeed is over the right ones.

use std::sync::{Arc, Weak};

use super::StandbyStatus;
use crate::{Ack, Policy, Quorum, StandbyHandle};

pub(super) struct Ballot {
    /// Alive for as long as its [`Requirement`](super::Requirement) is.
    pub(super) owner: Weak<Policy>,
    pub(super) quorum: Quorum,
    policy: Policy,
    count_duplicate_names: bool,
    /// In order of priority.
    seats: Vec<Seat>,
}

/// One vote.
struct Seat {
    handle: StandbyHandle,
    /// The standbys that share it, as indexes into a poll.
    holders: Vec<usize>,
}

impl Ballot {
    pub(super) fn new(policy: &Arc<Policy>, count_duplicate_names: bool) -> Ballot {
        let (owner, policy) = (Arc::downgrade(policy), Policy::clone(policy));
        // Namesakes are merged here. The quorum would hear only the newest, which may be stuck.
        let quorum = Quorum::builder(policy.clone()).count_duplicate_names(true).build();
        Ballot { owner, quorum, policy, count_duplicate_names, seats: Vec::new() }
    }

    /// Takes back every vote. It must be called whenever the standbys change.
    pub(super) fn clear(&mut self) {
        while self.seats.pop().is_some() {}
    }

    pub(super) fn count(&mut self, standbys: &[StandbyStatus]) {
        if self.seats.is_empty() {
            self.seat(standbys);
        }
        for Seat { handle, holders } in &mut self.seats {
            let furthest = |mode| holders.iter().map(|&i| standbys[i].ack.get(mode)).max();
            // Only a closed quorum refuses, and nobody waits on that.
            let _ = handle.ack(Ack::from_fn(|mode| furthest(mode).unwrap_or_default()));
        }
    }

    fn seat(&mut self, standbys: &[StandbyStatus]) {
        let mut voters: Vec<_> =
            standbys.iter().enumerate().filter(|(_, s)| s.counts_for(&self.policy)).collect();
        voters.sort_by_key(|(_, voter)| self.policy.priority(&voter.name));

        for (index, voter) in voters {
            let shared = self.seats.iter_mut().find(|seat| {
                !self.count_duplicate_names && standbys[seat.holders[0]].is_namesake(voter)
            });
            match shared {
                Some(seat) => seat.holders.push(index),
                None => match self.quorum.connect(&voter.name) {
                    Ok(handle) => self.seats.push(Seat { handle, holders: vec![index] }),
                    Err(error) => {
                        // Those after it must not move up into its place.
                        tracing::warn!(standby = voter.name, %error, "standby not counted");
                        return;
                    }
                },
            }
        }
    }
}

impl Drop for Ballot {
    fn drop(&mut self) {
        self.clear();
    }
}
