//! The error that says what is wrong with a policy, where, and how to fix it.

use std::error::Error;
use std::fmt;

use super::Policy;

/// A [`Policy`] is not valid.
///
/// ```
/// let error = "ANY 1 (node-1, b)".parse::<commitwait::Policy>().unwrap_err();
/// assert_eq!(error.offset(), Some(11));
/// assert_eq!(
///     error.to_string(),
///     "invalid policy at character 12: found \"-\", expected a comma or a closing parenthesis; \
///      if this is one name, it needs double quotes: \"node-1\""
/// );
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    problem: Problem,
    place: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    offset: usize,
    character: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Problem {
    Syntax { found: String, expected: &'static str, quoted: Option<String> },
    Unterminated,
    Count,
    OperandCount { operands: usize },
    Empty,
    TooDeep,
    TooManyLists,
    NoNames,
    LongName,
    LongPolicy,
}

impl PolicyError {
    pub(super) fn at(problem: Problem, text: &str, offset: usize) -> PolicyError {
        let character = text[..offset].chars().count() + 1;
        PolicyError { problem, place: Some(Place { offset, character }) }
    }

    /// Returns the byte offset of the fault in the text that was parsed, if it lies in one place.
    pub fn offset(&self) -> Option<usize> {
        self.place.map(|place| place.offset)
    }
}

impl From<Problem> for PolicyError {
    fn from(problem: Problem) -> PolicyError {
        PolicyError { problem, place: None }
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Some(place) => write!(f, "invalid policy at character {}: ", place.character)?,
            None => f.write_str("invalid policy: ")?,
        }
        match &self.problem {
            Problem::Syntax { found, expected, quoted } => {
                match found.as_str() {
                    "" => write!(f, "the text ends, expected {expected}")?,
                    found => write!(f, "found {found:?}, expected {expected}")?,
                }
                quoted.iter().try_for_each(|quoted| {
                    write!(f, "; if this is one name, it needs double quotes: {quoted}")
                })
            }
            Problem::Unterminated => {
                f.write_str("this quote is never closed; write \"\" for a quote inside a name")
            }
            Problem::Count => write!(
                f,
                "the number of standbys must be from 1 to {}; to need none, use the empty policy",
                Policy::MAX_COUNT
            ),
            Problem::OperandCount { operands } => write!(
                f,
                "the number before OF must be at least 1, and at most the number of operands, which \
                 is {operands}"
            ),
            Problem::Empty => {
                f.write_str("the empty policy waits for no standby; give one such as ANY 1 (*)")
            }
            Problem::TooDeep => {
                write!(f, "its parentheses are nested over {} deep", Policy::MAX_DEPTH)
            }
            Problem::TooManyLists => write!(f, "it has over {} lists of names", Policy::MAX_LISTS),
            Problem::NoNames => f.write_str("it lists no standby; \"*\" matches them all"),
            Problem::LongName => write!(f, "a name is over {} bytes", Policy::MAX_NAME_BYTES),
            Problem::LongPolicy => write!(
                f,
                "it is over {} bytes; \"*\" matches every standby",
                Policy::MAX_TEXT_BYTES
            ),
        }
    }
}

impl Error for PolicyError {}
