//! Which standbys, and how many of them, must acknowledge a commit.

mod error;
mod lex;
mod parse;
mod print;
mod satisfy;
mod tolerance;

use std::iter;
use std::str::FromStr;
use std::sync::Arc;

pub use error::PolicyError;
use error::Problem;

/// Which standbys, and how many of them, must acknowledge a commit.
///
/// A policy is a list of names, written as in PostgreSQL's `synchronous_standby_names`, or an
/// expression over such lists:
///
/// | text | a commit needs |
/// |---|---|
/// | `ANY 2 (a, b, c)` | any two of the three |
/// | `FIRST 2 (a, b, c)` or `2 (a, b, c)` | the first two in the list that are streaming |
/// | `a, b` | the same as `FIRST 1 (a, b)` |
/// | the empty string | nothing |
/// | `ANY 1 (a, b) AND ANY 1 (c, d)` | both operands |
/// | `FIRST 1 (a) OR ANY 2 (x, y, z)` | either operand |
/// | `2 OF (ANY 1 (a, b), ANY 1 (c, d), ANY 1 (e, f))` | any two of the three operands |
///
/// `AND` binds tighter than `OR`, and parentheses group. A list that is an operand must begin with
/// `ANY` or `FIRST`. A name may be in several operands, and counts in each.
///
/// `*` matches every standby. Names match without regard to ASCII case, and need double quotes
/// unless they are a plain word or number. Printing a policy and parsing it gives an equal one.
///
/// ```
/// use commitwait::Policy;
///
/// let policy: Policy = r#"any 2 (a, b, "node-3")"#.parse()?;
/// assert_eq!(policy, Policy::any(2, ["a", "b", "node-3"])?);
/// assert_eq!(policy.to_string(), r#"ANY 2 (a, b, "node-3")"#);
///
/// let each_zone = Policy::any(1, ["a1", "a2"])?.and(Policy::any(1, ["b1", "b2"])?)?;
/// assert_eq!(each_zone.to_string(), "ANY 1 (a1, a2) AND ANY 1 (b1, b2)");
/// # Ok::<(), commitwait::PolicyError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Policy {
    method: Method,
    /// How many standbys or operands a commit needs. It is zero only in the empty policy.
    count: usize,
    /// The entries of a list. An expression has none.
    names: Arc<[String]>,
    /// The operands of an expression. A list has none.
    operands: Arc<[Policy]>,
}

/// How a [`Policy`] chooses among its standbys, or among its [operands](Policy::operands).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// The standbys that are streaming and come first in the list count.
    First,
    /// The standbys that are furthest ahead count.
    Any,
    /// Every operand must be satisfied.
    And,
    /// One operand must be satisfied.
    Or,
    /// A number of the operands must be satisfied.
    Of,
}

impl Policy {
    /// The longest name of a standby, in bytes.
    pub(crate) const MAX_NAME_BYTES: usize = 1024;

    /// The longest policy, in bytes, both as it is given and as it prints.
    pub(crate) const MAX_TEXT_BYTES: usize = 64 * 1024;

    /// How deep parentheses may nest, both as a policy is given and as it prints. Those around a
    /// list's names count too.
    pub(crate) const MAX_DEPTH: usize = 32;

    /// The most lists of names in an expression.
    pub(crate) const MAX_LISTS: usize = 1024;

    const MAX_COUNT: usize = i32::MAX as usize;

    /// Makes a policy under which a commit needs any `count` of `names`, which are taken as they
    /// are, without quotes.
    ///
    /// # Errors
    ///
    /// If `count` is 0 or above 2147483647, if there are no names, or if a limit is passed.
    pub fn any(
        count: usize,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Policy, PolicyError> {
        Policy::list(Method::Any, count, names)?.checked()
    }

    /// Makes a policy under which a commit needs the first `count` of `names` that are streaming.
    ///
    /// # Errors
    ///
    /// As for [`Policy::any`].
    pub fn first(
        count: usize,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Policy, PolicyError> {
        Policy::list(Method::First, count, names)?.checked()
    }

    /// Makes a policy under which a commit needs both this one and `other`.
    ///
    /// # Errors
    ///
    /// If either is empty, or the result passes a limit.
    pub fn and(self, other: Policy) -> Result<Policy, PolicyError> {
        Policy::join(Method::And, vec![self, other]).checked()
    }

    /// Makes a policy under which a commit needs either this one or `other`.
    ///
    /// # Errors
    ///
    /// As for [`Policy::and`].
    pub fn or(self, other: Policy) -> Result<Policy, PolicyError> {
        Policy::join(Method::Or, vec![self, other]).checked()
    }

    /// Makes a policy under which a commit needs any `count` of `operands`.
    ///
    /// # Errors
    ///
    /// If `count` is 0 or more than there are operands, if an operand is empty, or if the result
    /// passes a limit.
    pub fn of(
        count: usize,
        operands: impl IntoIterator<Item = Policy>,
    ) -> Result<Policy, PolicyError> {
        let operands: Vec<_> = operands.into_iter().take(Policy::MAX_LISTS + 1).collect();
        check_lists(operands.len())?;
        check_operand_count(count, operands.len())?;
        Policy::expression(Method::Of, count, operands).checked()
    }

    /// Returns the empty policy: commits wait for no standby, and are not reported as replicated.
    pub fn none() -> Policy {
        Policy { method: Method::First, count: 0, names: Arc::default(), operands: Arc::default() }
    }

    /// Returns whether this is the empty policy.
    pub fn is_none(&self) -> bool {
        self.count == 0
    }

    /// Returns how many standbys a commit needs, which may be more than are listed. For an
    /// expression, it returns how many of the [operands](Policy::operands) a commit needs.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns the names as they are listed, in all operands, with any repeats and `*`.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        let names = self.lists().flat_map(|list| &*list.names);
        names.map(String::as_str).collect::<Vec<_>>().into_iter()
    }

    /// Returns the operands of `AND`, `OR` or `OF`. A list of names has none.
    pub fn operands(&self) -> &[Policy] {
        &self.operands
    }

    /// Returns the lists of names in the policy, from left to right, each as a policy of its own.
    /// A policy that is no expression is its only list, and the empty one has none.
    pub fn lists(&self) -> impl Iterator<Item = &Policy> {
        let mut unvisited = vec![self];
        iter::from_fn(move || {
            let next = unvisited.pop()?;
            unvisited.extend(next.operands.iter().rev());
            Some(next)
        })
        .filter(|policy| !policy.names.is_empty())
    }

    /// Returns the priority of a standby with this name: 0 if it is not listed, 1 under `ANY`, and
    /// under `FIRST` its place in the list, counting from 1. In an expression, it is the lowest
    /// number that the name has in any list that matches it.
    pub fn priority(&self, name: &str) -> usize {
        let place =
            self.names.iter().position(|entry| entry == "*" || entry.eq_ignore_ascii_case(name));
        match (place, self.method) {
            (Some(place), Method::First) => place + 1,
            (Some(_), _) => 1,
            (None, _) => {
                let priorities = self.operands.iter().map(|operand| operand.priority(name));
                priorities.filter(|&priority| priority > 0).min().unwrap_or(0)
            }
        }
    }

    /// Returns how the policy chooses among its standbys or operands, or `None` if it is empty.
    #[inline]
    pub fn method(&self) -> Option<Method> {
        (!self.is_none()).then_some(self.method)
    }

    /// Makes a list, which has yet to be [checked](Policy::checked).
    fn list(
        method: Method,
        count: usize,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Policy, Problem> {
        check_count(count)?;
        let names = names
            .into_iter()
            .take(Policy::MAX_TEXT_BYTES)
            .map(|name| check_name(name.as_ref()).map(|()| name.as_ref().to_owned()))
            .collect::<Result<Arc<[String]>, Problem>>()?;
        if names.is_empty() {
            return Err(Problem::NoNames);
        }
        Ok(Policy { method, count, names, operands: Arc::default() })
    }

    /// Makes an expression, which has yet to be [checked](Policy::checked).
    fn expression(method: Method, count: usize, operands: Vec<Policy>) -> Policy {
        Policy { method, count, names: Arc::default(), operands: operands.into() }
    }

    /// Joins `operands` with `AND` or `OR`. An operand with the same method is merged in, so that
    /// the grouping of a chain neither matters nor counts as nesting.
    fn join(method: Method, mut operands: Vec<Policy>) -> Policy {
        if operands.len() == 1 {
            return operands.remove(0);
        }
        let mut merged = Vec::new();
        for operand in operands {
            if operand.method == method {
                merged.extend_from_slice(&operand.operands);
            } else {
                merged.push(operand);
            }
        }
        Policy::expression(method, if method == Method::And { merged.len() } else { 1 }, merged)
    }

    /// Returns the policy if it prints as text that can be parsed again.
    fn checked(self) -> Result<Policy, PolicyError> {
        self.operands.iter().try_for_each(Policy::require_standbys)?;
        check_lists(self.lists().take(Policy::MAX_LISTS + 1).count())?;
        check_depth(self.depth())?;
        check_length(&self.to_string())?;
        Ok(self)
    }

    /// Refuses the empty policy.
    pub(super) fn require_standbys(&self) -> Result<(), PolicyError> {
        if self.is_none() { Err(Problem::Empty.into()) } else { Ok(()) }
    }
}

fn check_count(count: usize) -> Result<(), Problem> {
    if (1..=Policy::MAX_COUNT).contains(&count) { Ok(()) } else { Err(Problem::Count) }
}

fn check_operand_count(count: usize, operands: usize) -> Result<(), Problem> {
    if (1..=operands).contains(&count) { Ok(()) } else { Err(Problem::OperandCount { operands }) }
}

fn check_depth(depth: usize) -> Result<(), Problem> {
    if depth <= Policy::MAX_DEPTH { Ok(()) } else { Err(Problem::TooDeep) }
}

fn check_lists(lists: usize) -> Result<(), Problem> {
    if lists <= Policy::MAX_LISTS { Ok(()) } else { Err(Problem::TooManyLists) }
}

fn check_name(name: &str) -> Result<(), Problem> {
    if name.len() <= Policy::MAX_NAME_BYTES { Ok(()) } else { Err(Problem::LongName) }
}

fn check_length(text: &str) -> Result<(), Problem> {
    if text.len() <= Policy::MAX_TEXT_BYTES { Ok(()) } else { Err(Problem::LongPolicy) }
}

#[cfg(feature = "serde")]
crate::serialize::as_text!(Policy, str::parse);

impl FromStr for Policy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Policy, PolicyError> {
        check_length(text)?;
        if text.is_empty() { Ok(Policy::none()) } else { parse::policy(text)?.checked() }
    }
}
