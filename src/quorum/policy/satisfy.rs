//! Which sets of standbys satisfy a policy. These functions depend on no quorum.

use std::collections::BTreeSet;

use super::{Method, Policy};

/// Distinct names, in lower case, without `*`.
pub(super) type Names = BTreeSet<String>;

pub(super) fn distinct(names: impl IntoIterator<Item = impl AsRef<str>>) -> Names {
    let names = names.into_iter().map(|name| name.as_ref().to_ascii_lowercase());
    names.filter(|name| name != "*").collect()
}

impl Policy {
    /// Returns whether the standbys called `names` could release a commit with no other standby
    /// connected. `FIRST k` therefore asks for the same as `ANY k`, and any names satisfy the empty
    /// policy.
    ///
    /// A name has one vote, however often and in whatever ASCII case it is given or listed. `*` is
    /// not a standby, and is ignored in `names`.
    ///
    /// ```
    /// let policy: commitwait::Policy = "ANY 1 (a, b) AND ANY 1 (c, d)".parse()?;
    /// assert!(policy.is_satisfied_by(["a", "D"]));
    /// assert!(!policy.is_satisfied_by(["a", "b"]));
    /// # Ok::<(), commitwait::PolicyError>(())
    /// ```
    pub fn is_satisfied_by(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        let given = distinct(names);
        self.holds(&|list| match list.closed_list() {
            Some(listed) => {
                listed.iter().filter(|&name| given.contains(name)).count() >= list.count
            }
            None => given.len() >= list.count,
        })
    }

    /// Returns whether standbys other than those called `names` could release a commit. If not,
    /// each commit that the policy releases is held by one of `names`.
    ///
    /// Any number of unknown standbys may match `*`, so a list that has it can always be satisfied,
    /// and so can the empty policy. Names are taken as by [`Policy::is_satisfied_by`].
    ///
    /// ```
    /// let policy: commitwait::Policy = "ANY 1 (a, b) AND ANY 1 (c, d)".parse()?;
    /// assert!(policy.is_satisfiable_without(["a", "c"]));
    /// assert!(!policy.is_satisfiable_without(["a", "b"]));
    /// # Ok::<(), commitwait::PolicyError>(())
    /// ```
    pub fn is_satisfiable_without(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        let absent = distinct(names);
        self.holds(&|list| {
            list.closed_list().is_none_or(|listed| {
                listed.iter().filter(|&name| !absent.contains(name)).count() >= list.count
            })
        })
    }

    /// Like [`Policy::is_satisfied_by`], with the vote of a `primary`, which `*` does not match.
    #[cfg(feature = "replication")]
    pub(crate) fn is_satisfied_with(&self, primary: Option<&str>, standbys: &[&str]) -> bool {
        let given = distinct(standbys);
        self.holds(&|list| {
            let own = primary.is_some_and(|name| list.place_by_name(name).is_some());
            let others = given.iter().filter(|name| list.priority(name) > 0).count();
            usize::from(own) + others >= list.count
        })
    }

    /// Returns the lists that keep a commit waiting. `voters` has the name of each standby that
    /// votes, oldest first, and whether it has acknowledged the commit. `primary` is the same for a
    /// primary that has a name.
    pub(crate) fn short_lists(
        &self,
        primary: Option<(&str, bool)>,
        voters: &[(&str, bool)],
    ) -> Vec<&Policy> {
        let mut short = Vec::new();
        self.find_short(&|list| list.holders(primary, voters) >= list.count, &mut short);
        short
    }

    /// Returns the place in this list of the entry that spells out `name`, counting from 1.
    pub(crate) fn place_by_name(&self, name: &str) -> Option<usize> {
        let is_it = |entry: &String| entry != "*" && entry.eq_ignore_ascii_case(name);
        self.names.iter().position(is_it).map(|index| index + 1)
    }

    /// Returns how many of the voters that this list counts have acknowledged the commit.
    fn holders(&self, primary: Option<(&str, bool)>, voters: &[(&str, bool)]) -> usize {
        let own = primary.and_then(|(name, has)| Some((self.place_by_name(name)?, has)));
        let others = voters.iter().map(|&(name, has)| (self.priority(name), has));
        let mut listed: Vec<_> = own.into_iter().chain(others).collect();
        listed.retain(|&(priority, _)| priority > 0);
        if self.method == Method::First {
            listed.sort_by_key(|&(priority, _)| priority);
            listed.truncate(self.count);
        }
        listed.iter().filter(|&&(_, has)| has).count()
    }

    /// Returns the names in this list, or `None` if it has `*`.
    pub(super) fn closed_list(&self) -> Option<Names> {
        self.names.iter().all(|name| name != "*").then(|| distinct(&*self.names))
    }

    /// Returns whether the policy is satisfied, given which of its lists are.
    fn holds(&self, is_satisfied: &dyn Fn(&Policy) -> bool) -> bool {
        self.find_short(is_satisfied, &mut Vec::new())
    }

    /// Returns whether the policy is satisfied. If not, it adds to `short` each list that is not
    /// satisfied, unless that is inside an operand which is satisfied without it.
    fn find_short<'a>(
        &'a self,
        is_satisfied: &dyn Fn(&Policy) -> bool,
        short: &mut Vec<&'a Policy>,
    ) -> bool {
        let before = short.len();
        let holds = if self.operands.is_empty() {
            short.push(self);
            is_satisfied(self)
        } else {
            let operands = self.operands.iter();
            operands.filter(|operand| operand.find_short(is_satisfied, short)).count() >= self.count
        };
        if holds {
            short.truncate(before);
        }
        holds
    }
}
