//! Which standbys, and how many of them, must acknowledge a commit.

mod error;
mod lex;
mod parse;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use error::PolicyError;
use error::Problem;

/// Which standbys, and how many of them, must acknowledge a commit.
///
/// The text form is PostgreSQL's `synchronous_standby_names`:
///
/// | text | a commit needs |
/// |---|---|
/// | `ANY 2 (a, b, c)` | any two of the three |
/// | `FIRST 2 (a, b, c)` or `2 (a, b, c)` | the first two in the list that are streaming |
/// | `a, b` | the same as `FIRST 1 (a, b)` |
/// | the empty string | nothing |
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
/// # Ok::<(), commitwait::PolicyError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Policy {
    method: Method,
    /// How many standbys a commit needs. It is zero only in the empty policy.
    count: usize,
    names: Arc<[String]>,
}

/// How a [`Policy`] chooses among its standbys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// The standbys that are streaming and come first in the list count.
    First,
    /// The standbys that are furthest ahead count.
    Any,
}

impl Policy {
    /// The longest name of a standby, in bytes.
    pub const MAX_NAME_BYTES: usize = 1024;

    /// The longest policy, in bytes, both as it is given and as it prints.
    pub const MAX_TEXT_BYTES: usize = 64 * 1024;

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
        Policy::new(Method::Any, count, names)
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
        Policy::new(Method::First, count, names)
    }

    /// Returns the empty policy: commits wait for no standby, and are not reported as replicated.
    pub fn none() -> Policy {
        Policy { method: Method::First, count: 0, names: Arc::new([]) }
    }

    fn new(
        method: Method,
        count: usize,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Policy, PolicyError> {
        check_count(count)?;
        let names = names
            .into_iter()
            .take(Policy::MAX_TEXT_BYTES)
            .map(|name| check_name(name.as_ref()).map(|()| name.as_ref().to_owned()))
            .collect::<Result<Arc<[String]>, Problem>>()?;
        if names.is_empty() {
            return Err(Problem::NoNames.into());
        }
        let policy = Policy { method, count, names };
        check_length(&policy.to_string())?;
        Ok(policy)
    }

    /// Returns whether this is the empty policy.
    pub fn is_none(&self) -> bool {
        self.count == 0
    }

    /// Returns how many standbys a commit needs. It may be more than are listed.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns the names as they are listed, with any repeats and `*`.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Returns the priority of a standby with this name: 0 if it is not listed, 1 under `ANY`, and
    /// under `FIRST` its place in the list, counting from 1.
    pub fn priority(&self, name: &str) -> usize {
        let place = self.names().position(|entry| entry == "*" || entry.eq_ignore_ascii_case(name));
        match (place, self.method) {
            (None, _) => 0,
            (Some(_), Method::Any) => 1,
            (Some(place), Method::First) => place + 1,
        }
    }

    /// Returns how the policy chooses among the standbys, or `None` if it is empty.
    #[inline]
    pub fn method(&self) -> Option<Method> {
        (!self.is_none()).then_some(self.method)
    }
}

fn check_count(count: usize) -> Result<(), Problem> {
    if (1..=Policy::MAX_COUNT).contains(&count) { Ok(()) } else { Err(Problem::Count) }
}

fn check_name(name: &str) -> Result<(), Problem> {
    if name.len() <= Policy::MAX_NAME_BYTES { Ok(()) } else { Err(Problem::LongName) }
}

fn check_length(text: &str) -> Result<(), Problem> {
    if text.len() <= Policy::MAX_TEXT_BYTES { Ok(()) } else { Err(Problem::LongPolicy) }
}

impl FromStr for Policy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Policy, PolicyError> {
        check_length(text)?;
        if text.is_empty() { Ok(Policy::none()) } else { parse::policy(text) }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_none() {
            return f.pad("");
        }
        let method = match self.method {
            Method::First => "FIRST",
            Method::Any => "ANY",
        };
        let names: Vec<_> = self.names().map(lex::quote_if_needed).collect();
        f.pad(&format!("{method} {} ({})", self.count, names.join(", ")))
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({self})")
    }
}
