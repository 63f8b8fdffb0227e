//! The standbys and the policy of a run.

use commitwait::Policy;

use crate::failure::Failure;

const DEFAULT_STANDBYS: usize = 3;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub policy: Policy,
    /// The standbys' names, in the order in which they connect. Other code refers to a standby by
    /// its index in this list.
    pub names: Vec<String>,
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
        let cluster = Cluster { policy, names };
        let (policy, listed) = (&cluster.policy, cluster.listed().count());
        if listed < policy.count() {
            return Err(Failure::Usage(format!(
                "nothing could ever commit: --policy '{policy}' needs {} standbys, but only \
                 {listed} of the {standbys} in this run would count; lower its number, or list \
                 more standbys and raise --standbys",
                policy.count(),
            )));
        }
        Ok(cluster)
    }

    /// Returns the standbys whose acknowledgements can count.
    pub fn listed(&self) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(|&standby| self.priority(standby) > 0)
    }

    pub fn priority(&self, standby: usize) -> usize {
        self.policy.priority(&self.names[standby])
    }
}

fn add_new(names: &mut Vec<String>, name: &str) {
    if !names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        names.push(name.to_owned());
    }
}
