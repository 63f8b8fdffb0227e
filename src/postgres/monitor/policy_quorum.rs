//! Feeds the results of polls into one policy's quorums.
//!
//! A quorum counts after every step, but a poll is one observation, and no state on the way from
//! one poll to the next may release more than they do. Positions that only rise are safe in any
//! order. A change of standbys is not: under `FIRST 1 (a, b)`, `b` decides for as long as `a` is
//! missing. So while standbys are replaced, the quorum has a policy that nothing satisfies.

use std::sync::{Arc, Weak};
use std::{error, fmt};

use crate::postgres::{Error, StandbyStatus};
use crate::{Ack, ConnectError, Lsn, Mode, Policy, Quorum, StandbyHandle};

pub(super) struct PolicyQuorum {
    /// The policy, which stays alive for as long as its [`Requirement`](super::Requirement) is.
    pub(super) owner: Weak<Policy>,
    pub(super) policy: Policy,
    count_duplicate_names: bool,
    /// One tally of the standbys that hold all the WAL, and one more for each position from which
    /// a client such as `pg_receivewal` holds it. They are in the order of those positions.
    tallies: Vec<Tally>,
}

/// A quorum of the standbys that hold the WAL from `from` on.
struct Tally {
    from: Lsn,
    quorum: Quorum,
    votes: Vec<Vote>,
}

/// Why a quorum is closed if its waits are to start again on a newer view.
#[derive(Clone, Debug)]
pub(super) struct Superseded;

/// One vote in the quorum.
struct Vote {
    handle: StandbyHandle,
    /// The standbys that share the vote, as indexes into a poll's result.
    connections: Vec<usize>,
}

impl PolicyQuorum {
    pub(super) fn new(policy: &Arc<Policy>, count_duplicate_names: bool) -> PolicyQuorum {
        let (owner, policy) = (Arc::downgrade(policy), Policy::clone(policy));
        PolicyQuorum { owner, policy, count_duplicate_names, tallies: Vec::new() }
    }

    pub(super) fn quorums(&self) -> impl Iterator<Item = (Lsn, &Quorum)> {
        self.tallies.iter().map(|tally| (tally.from, &tally.quorum))
    }

    pub(super) fn is_awaited(&self, mode: Mode) -> bool {
        self.quorums().any(|(_, quorum)| quorum.lowest_awaited(mode).is_some())
    }

    /// Returns `true` if a wait cannot end until another standby connects.
    pub(super) fn lacks_standbys(&self, standbys: &[StandbyStatus]) -> bool {
        !self.policy.is_satisfied_by(standbys.iter().map(|standby| &standby.name))
            && Mode::ALL.iter().any(|&mode| self.is_awaited(mode))
    }

    /// Ends the waits if they cannot do without a client that has no vote because it only stores WAL.
    pub(super) fn refuse_archives(&mut self, standbys: &[StandbyStatus]) {
        let is_archive = |s: &StandbyStatus| s.excluded == Some(StandbyStatus::ARCHIVE);
        let mut archives = Vec::new();
        for archive in standbys.iter().filter(|standby| is_archive(standby)) {
            if standbys.iter().filter(|other| other.has_same_name(archive)).all(is_archive) {
                archives.push(archive.name.clone());
            }
        }
        if !archives.is_empty()
            && Mode::ALL.iter().any(|&mode| self.is_awaited(mode))
            && !self.policy.is_satisfiable_without(&archives)
        {
            let (policy, why) = (&self.policy, StandbyStatus::ARCHIVE);
            self.close(Error::config(format!("{policy} needs one of {archives:?}, but {why}")));
        }
    }

    /// Ends the waits with `cause`. The next count makes new quorums.
    pub(super) fn close(&mut self, cause: impl error::Error + Clone + Send + Sync + 'static) {
        self.tallies.drain(..).for_each(|tally| tally.quorum.close(cause.clone()));
    }

    /// Takes back every vote. It must be called whenever the standbys change.
    pub(super) fn clear(&mut self) {
        self.tallies.iter_mut().for_each(Tally::clear);
    }

    pub(super) fn count(&mut self, standbys: &[StandbyStatus]) {
        let voters = standbys.iter().filter(|standby| standby.counts_for(&self.policy));
        let mut starts: Vec<_> = voters.filter_map(|v| v.holds_from).chain([Lsn::ZERO]).collect();
        starts.sort();
        starts.dedup();
        if !self.tallies.iter().map(|tally| &tally.from).eq(&starts) {
            self.close(Superseded);
            self.tallies = starts.into_iter().map(Tally::new).collect();
        }
        for tally in &mut self.tallies {
            tally.count(&self.policy, standbys, self.count_duplicate_names);
        }
    }
}

impl Tally {
    fn new(from: Lsn) -> Tally {
        // Connections that share a name are merged here. The quorum would count only the newest,
        // which may be stuck.
        let quorum = Quorum::builder(unsatisfiable()).count_duplicate_names(true).build();
        Tally { from, quorum, votes: Vec::new() }
    }

    fn clear(&mut self) {
        if !self.votes.is_empty() {
            self.quorum.set_policy(unsatisfiable());
            self.votes.clear();
        }
    }

    fn count(&mut self, policy: &Policy, standbys: &[StandbyStatus], count_duplicates: bool) {
        let was_cleared = self.votes.is_empty();
        if was_cleared {
            self.connect_voters(policy, standbys, count_duplicates);
        }
        for Vote { handle, connections } in &mut self.votes {
            let furthest =
                |mode| connections.iter().map(|&i| standbys[i].counted().get(mode)).max();
            // Only a closed quorum refuses, and nobody waits on that.
            let _ = handle.ack(Ack::from_fn(|mode| furthest(mode).unwrap_or_default()));
        }
        if was_cleared && !self.votes.is_empty() {
            self.quorum.set_policy(policy.clone());
        }
    }

    fn connect_voters(
        &mut self,
        policy: &Policy,
        standbys: &[StandbyStatus],
        count_duplicates: bool,
    ) {
        let votes = |s: &StandbyStatus| s.counts_for(policy) && s.holds_from <= Some(self.from);
        let mut voters: Vec<_> = standbys.iter().enumerate().filter(|(_, s)| votes(s)).collect();
        // If there are too many, the last are left out. The lists of an expression have no order in
        // common, and each must find its equals with the oldest first.
        if policy.operands().is_empty() {
            voters.sort_by_key(|(_, voter)| policy.priority(&voter.name));
        }

        for (index, voter) in voters {
            let shared = self.votes.iter_mut().find(|vote| {
                !count_duplicates && standbys[vote.connections[0]].has_same_name(voter)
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

impl Drop for Tally {
    fn drop(&mut self) {
        self.clear();
    }
}

impl fmt::Display for Superseded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the monitor now counts in another quorum")
    }
}

impl error::Error for Superseded {}
