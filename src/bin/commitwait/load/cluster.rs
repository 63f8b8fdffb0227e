//! The standbys and the policy of a run, and what they owe each commit.

use commitwait::{Lsn, Method, Policy};

use crate::failure::Failure;

const DEFAULT_STANDBYS: usize = 3;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub policy: Policy,
    /// In the order in which they connect.
    pub names: Vec<String>,
    /// The standbys whose acknowledgements count while all are connected.
    counted: Vec<usize>,
}

impl Cluster {
    /// Names the standbys after the policy's entries, and refuses a pair that can never commit.
    pub fn plan(standbys: Option<usize>, policy: Option<Policy>) -> Result<Cluster, Failure> {
        let mut names: Vec<String> = Vec::new();
        let listed: Vec<_> = policy.iter().flat_map(Policy::names).collect();
        listed.iter().filter(|&&name| name != "*").for_each(|name| add_new(&mut names, name));
        let standbys = standbys.unwrap_or(match &policy {
            Some(policy) if listed.contains(&"*") => {
                policy.count().max(names.len()).max(DEFAULT_STANDBYS)
            }
            Some(policy) if !policy.is_none() => names.len(),
            _ => DEFAULT_STANDBYS,
        });
        let standbys = standbys.min(commitwait::Quorum::MAX_STANDBYS);
        names.truncate(standbys);
        let mut number = 0;
        while names.len() < standbys {
            number += 1;
            add_new(&mut names, &format!("s{number}"));
        }

        let policy = match policy {
            Some(policy) => policy,
            None if standbys == 0 => Policy::none(),
            None => Policy::any(standbys / 2 + 1, &names)?,
        };
        let mut counted: Vec<_> =
            (0..standbys).filter(|&i| policy.priority(&names[i]) > 0).collect();
        if counted.len() < policy.count() {
            return Err(Failure::Usage(format!(
                "nothing could ever commit: the policy {policy} needs {} standbys, but only {} of \
                 the {standbys} in this run would count; lower the number, or run and \
                 list more standbys",
                policy.count(),
                counted.len(),
            )));
        }
        if policy.method() == Some(Method::First) {
            counted.sort_by_key(|&i| policy.priority(&names[i]));
            counted.truncate(policy.count());
        }
        Ok(Cluster { policy, names, counted })
    }

    /// Fails unless enough standbys are at `lsn`. It counts for itself, apart from the quorum.
    pub fn check_commit(&self, lsn: Lsn, position: impl Fn(usize) -> Lsn) -> Result<(), Failure> {
        let needed = self.policy.count();
        let holders = self.counted.iter().filter(|&&i| position(i) >= lsn).take(needed).count();
        if holders == needed {
            return Ok(());
        }
        Err(Failure::Failed(format!(
            "early release: the commit at {lsn} completed when {holders} of the standbys that \
             count had acknowledged it, and {} needs {needed}",
            self.policy
        )))
    }
}

fn add_new(names: &mut Vec<String>, name: &str) {
    if !names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        names.push(name.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(policy: &str, positions: [u64; 3]) -> bool {
        let cluster = Cluster::plan(Some(3), Some(policy.parse().unwrap())).unwrap();
        cluster.check_commit(Lsn::new(10), |i| positions[i].into()).is_ok()
    }

    #[test]
    fn an_early_release_is_caught() {
        assert!(passes("ANY 2 (a, b, c)", [10, 0, 11]));
        assert!(!passes("ANY 2 (a, b, c)", [10, 9, 9]));
        assert!(!passes("ANY 2 (a, b)", [10, 0, 10]));
        assert!(passes("FIRST 2 (a, b, c)", [10, 10, 0]));
        assert!(!passes("FIRST 2 (a, b, c)", [10, 0, 10]));
    }
}
