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
            Some(policy) if listed.contains(&"*") => policy
                .lists()
                .map(Policy::count)
                .fold(names.len().max(DEFAULT_STANDBYS), usize::max),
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
        if let Some((list, listed)) = cluster.find_shortfall(|_| true) {
            let policy = &cluster.policy;
            let operand = if list == policy { String::new() } else { format!("{list} in ") };
            return Err(Failure::Usage(format!(
                "nothing could ever commit: {operand}--policy '{policy}' needs {} standbys, but only \
                 {listed} of the {standbys} in this run would count; lower its number, or list \
                 more standbys and raise --standbys",
                list.count(),
            )));
        }
        Ok(cluster)
    }

    /// Returns the standbys whose acknowledgements can count in `list`.
    pub fn listed_in(&self, list: &Policy) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(|&standby| list.priority(&self.names[standby]) > 0)
    }

    /// If the standbys that are present cannot satisfy the policy, returns a list that is to blame,
    /// and how many of its standbys are present.
    pub fn find_shortfall(&self, is_present: impl Fn(usize) -> bool) -> Option<(&Policy, usize)> {
        let present = (0..self.names.len()).filter(|&standby| is_present(standby));
        let names: Vec<_> = present.map(|standby| &self.names[standby]).collect();
        let mut short = Some(&self.policy).filter(|policy| !policy.is_satisfied_by(&names))?;
        while let Some(operand) = short.operands().iter().find(|o| !o.is_satisfied_by(&names)) {
            short = operand;
        }
        Some((short, self.listed_in(short).filter(|&standby| is_present(standby)).count()))
    }
}

fn add_new(names: &mut Vec<String>, name: &str) {
    if !names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        names.push(name.to_owned());
    }
}
