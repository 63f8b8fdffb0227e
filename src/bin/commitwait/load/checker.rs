//! Checks each commit against the log and the policy. It counts the votes itself, independently of
//! the quorum.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use commitwait::wal::Wal;
use commitwait::{Lsn, Method, Policy};

use super::cluster::Cluster;
use crate::failure::Failure;

/// Fails unless `wal` is on disk up to `lsn`.
pub fn check_flushed(wal: &Wal, lsn: Lsn) -> Result<(), Failure> {
    match wal.flushed().get() {
        flushed if flushed >= lsn => Ok(()),
        flushed => Err(Failure::Failed(format!(
            "early release: the commit at {lsn} completed when the log was flushed up to {flushed}"
        ))),
    }
}

pub struct CommitChecker {
    policy: Policy,
    /// The standbys that the policy lists, by priority.
    voters: Vec<Voter>,
}

struct Voter {
    standby: usize,
    priority: usize,
    /// Commits up to this position may be released without this standby, by those after it in the
    /// list.
    skippable_to: AtomicU64,
}

impl CommitChecker {
    pub fn new(cluster: &Cluster) -> CommitChecker {
        let is_ordered = cluster.policy.method() == Some(Method::First);
        let voter = |standby| Voter {
            standby,
            priority: cluster.priority(standby),
            skippable_to: AtomicU64::new(if is_ordered { 0 } else { u64::MAX }),
        };
        let mut voters: Vec<_> = cluster.listed().map(voter).collect();
        voters.sort_by_key(|voter| voter.priority);
        CommitChecker { policy: cluster.policy.clone(), voters }
    }

    /// Fails unless the standbys that the policy asks for are at `lsn`.
    pub fn check(&self, lsn: Lsn, position: impl Fn(usize) -> Lsn) -> Result<(), Failure> {
        let (needed, mut holders) = (self.policy.count(), 0);
        for voter in &self.voters {
            if holders == needed {
                break;
            } else if position(voter.standby) >= lsn {
                holders += 1;
            // ORDERING: pairs with `disconnecting`.
            } else if voter.skippable_to.load(Acquire) < lsn.get() {
                break;
            }
        }
        if holders == needed {
            return Ok(());
        }
        Err(Failure::Failed(format!(
            "early release: the commit at {lsn} completed when {holders} of the standbys that \
             count had acknowledged it, and {} needs {needed}",
            self.policy
        )))
    }

    /// Lets other standbys count in place of one that is about to disconnect. Standbys of equal
    /// priority may reconnect in any order, so from now on any of them may be skipped.
    pub fn disconnecting(&self, standby: usize) {
        for voter in self.same_priority(standby) {
            // ORDERING: this store comes before the disconnect, so the check of a commit that the
            // disconnect releases sees it.
            voter.skippable_to.store(u64::MAX, Release);
        }
    }

    /// Returns whether commits must wait for this standby again, once it is back.
    pub fn keeps_place(&self, standby: usize) -> bool {
        self.policy.method() == Some(Method::First) && self.same_priority(standby).count() == 1
    }

    /// Notes that a standby which [keeps its place](Self::keeps_place) was voting again before
    /// anything beyond `end` was written.
    pub fn reconnected(&self, standby: usize, end: Lsn) {
        for voter in self.same_priority(standby) {
            // ORDERING: as in `disconnecting`, though a stale value here only delays the stricter
            // check.
            voter.skippable_to.store(end.get(), Release);
        }
    }

    /// Returns the voters with this standby's priority, itself included.
    fn same_priority(&self, standby: usize) -> impl Iterator<Item = &Voter> {
        let own = self.voters.iter().find(|voter| voter.standby == standby);
        self.voters
            .iter()
            .filter(move |voter| own.is_some_and(|own| own.priority == voter.priority))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn checker(policy: &str) -> CommitChecker {
        CommitChecker::new(&Cluster::plan(Some(3), Some(policy.parse().unwrap())).unwrap())
    }

    fn passes(checker: &CommitChecker, positions: [u64; 3]) -> bool {
        checker.check(Lsn::new(10), |standby| positions[standby].into()).is_ok()
    }

    #[test]
    fn an_early_release_is_caught() {
        assert!(passes(&checker("ANY 2 (a, b, c)"), [10, 0, 11]));
        assert!(!passes(&checker("ANY 2 (a, b, c)"), [10, 9, 9]));
        assert!(!passes(&checker("ANY 2 (a, b)"), [10, 0, 10]));
        assert!(passes(&checker("FIRST 2 (a, b, c)"), [10, 10, 0]));
        assert!(!passes(&checker("FIRST 2 (a, b, c)"), [10, 0, 10]));
    }

    #[test]
    fn a_commit_that_is_not_on_disk_is_caught() {
        let dir = tempfile::tempdir().unwrap();
        let options = commitwait::wal::Options::new().flush_delay(Duration::from_secs(3600));
        let wal = options.open(&dir).unwrap();
        let end = wal.append_blocking("a record").unwrap().end;
        assert!(check_flushed(&wal, end).is_err());
        wal.wait_blocking(end).unwrap();
        assert!(check_flushed(&wal, end).is_ok());
    }

    #[test]
    fn a_potential_standby_counts_only_for_one_that_is_away() {
        let checker = checker("FIRST 2 (a, b, c)");
        checker.disconnecting(0);
        assert!(passes(&checker, [0, 10, 10]));
        assert!(!passes(&checker, [0, 10, 0]));
        assert!(!passes(&checker, [10, 0, 10]));
        checker.reconnected(0, Lsn::new(10));
        assert!(passes(&checker, [0, 10, 10]));
        checker.reconnected(0, Lsn::new(9));
        assert!(!passes(&checker, [0, 10, 10]));
    }

    #[test]
    fn equals_lose_their_order_when_one_leaves() {
        let checker = checker("FIRST 2 (a, *)");
        assert!(!passes(&checker, [10, 0, 10]));
        checker.disconnecting(2);
        assert!(passes(&checker, [10, 0, 10]));
        assert!(!passes(&checker, [0, 10, 10]));
        assert!(checker.keeps_place(0) && !checker.keeps_place(2));
    }
}
