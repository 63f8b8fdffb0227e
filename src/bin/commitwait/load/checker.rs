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

/// The checker of one policy, or of one operand.
pub struct CommitChecker {
    policy: Policy,
    /// The standbys of a list, by priority.
    voters: Vec<Voter>,
    /// The operands of an expression.
    operands: Vec<CommitChecker>,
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
        CommitChecker::of(&cluster.policy, cluster, None)
    }

    /// Returns the checker for when the standby `primary` has taken over. That node then counts only
    /// where it is named. The others connect to it in any order, so any of them may be skipped.
    pub fn after_take_over(cluster: &Cluster, primary: usize) -> CommitChecker {
        CommitChecker::of(&cluster.policy, cluster, Some(primary))
    }

    fn of(policy: &Policy, cluster: &Cluster, primary: Option<usize>) -> CommitChecker {
        let is_ordered = policy.method() == Some(Method::First) && primary.is_none();
        let votes = |&node: &usize| {
            Some(node) != primary
                || policy.names().any(|name| name.eq_ignore_ascii_case(&cluster.names[node]))
        };
        let voter = |standby: usize| Voter {
            standby,
            priority: policy.priority(&cluster.names[standby]),
            skippable_to: AtomicU64::new(if is_ordered { 0 } else { u64::MAX }),
        };
        let mut voters = Vec::new();
        if policy.operands().is_empty() {
            voters.extend(cluster.listed_in(policy).filter(votes).map(voter));
            voters.sort_by_key(|voter| voter.priority);
        }
        let operands =
            policy.operands().iter().map(|operand| CommitChecker::of(operand, cluster, primary));
        CommitChecker { policy: policy.clone(), voters, operands: operands.collect() }
    }

    /// Fails unless the standbys that the policy asks for are at `lsn`.
    pub fn check(&self, lsn: Lsn, position: impl Fn(usize) -> Lsn) -> Result<(), Failure> {
        let (needed, holders) = (self.policy.count(), self.holders(lsn, &position));
        if holders == needed {
            return Ok(());
        }
        let what = if self.operands.is_empty() { "standbys that count" } else { "operands" };
        Err(Failure::Failed(format!(
            "early release: the commit at {lsn} completed when {holders} of the {what} had \
             acknowledged it, and {} needs {needed}",
            self.policy
        )))
    }

    /// Returns how many of the standbys or operands that count are at `lsn`, up to the number needed.
    fn holders(&self, lsn: Lsn, position: &impl Fn(usize) -> Lsn) -> usize {
        let needed = self.policy.count();
        let holds =
            |operand: &&CommitChecker| operand.holders(lsn, position) == operand.policy.count();
        let mut holders = self.operands.iter().filter(holds).take(needed).count();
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
        holders
    }

    /// Lets other standbys count in place of one that is about to disconnect. Standbys of equal
    /// priority may reconnect in any order, so from now on any of them may be skipped.
    pub fn disconnecting(&self, standby: usize) {
        self.operands.iter().for_each(|operand| operand.disconnecting(standby));
        for voter in self.same_priority(standby) {
            // ORDERING: this store comes before the disconnect, so the check of a commit that the
            // disconnect releases sees it.
            voter.skippable_to.store(u64::MAX, Release);
        }
    }

    /// Returns whether some list must wait for this standby again, once it is back.
    pub fn keeps_place(&self, standby: usize) -> bool {
        self.operands.iter().any(|operand| operand.keeps_place(standby))
            || self.policy.method() == Some(Method::First)
                && self.same_priority(standby).count() == 1
    }

    /// Notes that a standby was voting again before anything beyond `end` was written. It matters in
    /// the lists where the standby [keeps its place](Self::keeps_place).
    pub fn reconnected(&self, standby: usize, end: Lsn) {
        self.operands.iter().for_each(|operand| operand.reconnected(standby, end));
        for voter in self.same_priority(standby).filter(|_| self.keeps_place(standby)) {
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
    fn an_early_release_under_an_expression_is_caught() {
        let both = checker("FIRST 1 (a, b) AND ANY 1 (a, c)");
        assert!(passes(&both, [10, 0, 0]) && !passes(&both, [0, 10, 10]));
        both.disconnecting(0);
        assert!(passes(&both, [0, 10, 10]) && !passes(&both, [0, 10, 0]));
        both.reconnected(0, Lsn::new(9));
        assert!(!passes(&both, [0, 10, 10]));

        let either = checker("ANY 1 (a) OR FIRST 1 (b) AND ANY 1 (a, c)");
        either.reconnected(0, Lsn::new(9));
        assert!(passes(&either, [10, 0, 0]) && passes(&either, [0, 10, 10]));
        assert!(!passes(&either, [0, 10, 0]));
    }

    #[test]
    fn a_new_primary_counts_only_by_name() {
        let cluster = Cluster::plan(Some(3), Some("FIRST 2 (a, *)".parse().unwrap())).unwrap();
        let [named, unnamed] = [0, 1].map(|node| CommitChecker::after_take_over(&cluster, node));
        assert!(passes(&named, [10, 0, 10]) && !passes(&named, [10, 0, 0]));
        assert!(passes(&unnamed, [10, 0, 10]) && !passes(&unnamed, [10, 10, 0]));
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
