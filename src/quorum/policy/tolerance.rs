//! How many standbys a policy can lose.
//!
//! A *cut* is a set of standbys whose loss leaves the policy unsatisfied, and the answer is one
//! less than the smallest. If no standby is in two lists, the smallest cut of an expression is the
//! sum of those of its cheapest operands. Otherwise the problem includes that of the minimum hitting
//! set, which is NP-hard. So the shared standbys are searched by branch and bound, with a fixed
//! budget.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Policy;
use super::satisfy::{Names, distinct};

/// How many lists one search may evaluate.
const BUDGET: usize = 1 << 20;

/// The most groups that are searched. The search recurses once for each.
const GROUPS_MAX: usize = u128::BITS as usize;

/// The size of a cut that does not exist.
const NO_CUT: usize = usize::MAX;

impl Policy {
    /// Returns how many of the standbys called `names` can be lost, whichever they are, with the
    /// rest still [satisfying](Policy::is_satisfied_by) the policy. Returns `None` if all of them
    /// together do not.
    ///
    /// The answer is a range whose ends are equal, unless the lists overlap in so many ways that the
    /// search for the worst loss was cut short. Its start is always safe to rely on.
    ///
    /// ```
    /// let policy: commitwait::Policy = "2 OF (ANY 1 (a, b), ANY 1 (c, d), ANY 1 (e, f))".parse()?;
    /// assert_eq!(policy.fault_tolerance(policy.names()), Some(3..=3));
    /// assert_eq!(policy.fault_tolerance(["a", "c", "d"]), Some(0..=0));
    /// assert_eq!(policy.fault_tolerance(["a", "b"]), None);
    /// # Ok::<(), commitwait::PolicyError>(())
    /// ```
    pub fn fault_tolerance(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Option<RangeInclusive<usize>> {
        let names = distinct(names);
        if self.is_none() {
            return Some(names.len()..=names.len());
        }
        let (least, most) = smallest_cut(self, &names, BUDGET).into_inner();
        Some(least.checked_sub(1)?..=most - 1)
    }
}

/// Returns bounds on the size of the smallest cut.
fn smallest_cut(policy: &Policy, names: &Names, budget: usize) -> RangeInclusive<usize> {
    let mut lists_by_name = BTreeMap::<&String, Vec<usize>>::new();
    let mut lists = Vec::new();
    for (index, list) in policy.lists().enumerate() {
        let listed = list.closed_list();
        let members = listed.as_ref().unwrap_or(names).iter().filter_map(|name| names.get(name));
        let present =
            members.map(|name| lists_by_name.entry(name).or_default().push(index)).count();
        lists.push(List { present, undecided: present, groups: 0 });
    }

    let mut groups = BTreeMap::<Vec<usize>, usize>::new();
    for shared in lists_by_name.into_values().filter(|lists| lists.len() > 1) {
        *groups.entry(shared).or_default() += 1;
    }
    let groups = Vec::from_iter(groups.into_iter().map(|(lists, size)| Group { lists, size }));
    for (index, group) in groups.iter().enumerate() {
        // Groups that share a bit only make the lower bound weaker.
        group.lists.iter().for_each(|&list| lists[list].groups |= 1 << (index % GROUPS_MAX));
    }

    let Cut { least, most, .. } = Cut::of(policy, &mut lists.iter());
    let mut search = Search { policy, lists, smallest: most, budget };
    let is_exact = groups.len() <= GROUPS_MAX && search.run(&groups, 0).is_some();
    (if is_exact { search.smallest } else { least })..=search.smallest.min(names.len())
}

/// Standbys that are in the same lists, of which there are two or more. It matters only how many
/// of a group are lost, and not which.
struct Group {
    lists: Vec<usize>,
    size: usize,
}

/// One list's standbys, at some point in the search.
struct List {
    /// How many are not lost.
    present: usize,
    /// How many of those may yet be lost.
    undecided: usize,
    /// A bit for each [`Group`] in the list.
    groups: u128,
}

/// Bounds on how many undecided standbys an operand must lose before it is unsatisfied.
struct Cut {
    least: usize,
    /// This counts a shared standby once for each list, so it is exact if none is undecided.
    most: usize,
    groups: u128,
}

impl Cut {
    /// Evaluates `policy`, whose lists are the next ones in `lists`.
    fn of<'a>(policy: &Policy, lists: &mut impl Iterator<Item = &'a List>) -> Cut {
        if policy.operands.is_empty()
            && let Some(&List { present, undecided, groups }) = lists.next()
        {
            let size = (present + 1).saturating_sub(policy.count);
            let size = if size <= undecided { size } else { NO_CUT };
            return Cut { least: size, most: size, groups };
        }
        let cuts = Vec::from_iter(policy.operands.iter().map(|operand| Cut::of(operand, lists)));
        // All but `count - 1` of the operands must fail.
        let cheapest = |size: fn(&Cut) -> usize| {
            let mut sizes = Vec::from_iter(cuts.iter().map(size));
            sizes.sort_unstable();
            sizes.into_iter().take(cuts.len() + 1 - policy.count)
        };
        let groups = cuts.iter().fold(0, |groups, cut| groups | cut.groups);
        let overlap =
            cuts.iter().map(|cut| cut.groups.count_ones()).sum::<u32>() > groups.count_ones();
        let combine = if overlap { usize::max } else { usize::saturating_add };
        Cut {
            least: cheapest(|cut| cut.least).fold(0, combine),
            most: cheapest(|cut| cut.most).fold(0, usize::saturating_add),
            groups,
        }
    }
}

struct Search<'a> {
    policy: &'a Policy,
    lists: Vec<List>,
    /// A cut of this size, or a smaller one, is known to exist.
    smallest: usize,
    budget: usize,
}

impl Search<'_> {
    /// Tries each loss from `groups`, after `lost` standbys from the earlier groups. Returns `None`
    /// if the budget runs out.
    fn run(&mut self, groups: &[Group], lost: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(self.lists.len())?;
        let cut = Cut::of(self.policy, &mut self.lists.iter());
        self.smallest = self.smallest.min(cut.most.saturating_add(lost));
        let Some((group, rest)) = groups.split_first() else { return Some(()) };
        for losing in (0..=group.size.min(self.smallest.saturating_sub(lost))).rev() {
            if cut.least.saturating_add(lost) >= self.smallest {
                break;
            }
            for &list in &group.lists {
                self.lists[list].present -= losing;
                self.lists[list].undecided -= group.size;
            }
            self.run(rest, lost + losing)?;
            for &list in &group.lists {
                self.lists[list].present += losing;
                self.lists[list].undecided += group.size;
            }
        }
        Some(())
    }
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_search_that_is_cut_short_gives_bounds() {
        // A ring of five needs three to touch each pair of neighbours.
        let ring = "ANY 2 (a, b) OR ANY 2 (b, c) OR ANY 2 (c, d) OR ANY 2 (d, e) OR ANY 2 (e, a)";
        let policy: Policy = ring.parse().unwrap();
        let cut = |budget| smallest_cut(&policy, &distinct(policy.names()), budget);
        assert_eq!([cut(0), cut(BUDGET)], [1..=5, 3..=3]);
        assert!((0..200).all(|budget| cut(budget).contains(&3)));
    }
}
