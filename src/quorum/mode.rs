//! The modes of a wait, and the acknowledgement that holds a position for each.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

use crate::Lsn;

/// How far the standbys must have taken a record.
///
/// It prints as `write`, `flush` or `apply`, and also parses the spellings of PostgreSQL's
/// `synchronous_commit`: `remote_write`, `on` and `remote_apply`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Handed to the standby's operating system: it survives a crash of the process.
    Write,
    /// On the standby's disk: it survives a power cut.
    Flush,
    /// Applied by the standby: reads there see it.
    Apply,
}

impl Mode {
    /// All three modes, in the order in which a record passes them.
    pub const ALL: [Mode; 3] = [Mode::Write, Mode::Flush, Mode::Apply];
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Mode::Write => "write",
            Mode::Flush => "flush",
            Mode::Apply => "apply",
        })
    }
}

impl FromStr for Mode {
    type Err = ParseModeError;

    fn from_str(text: &str) -> Result<Mode, ParseModeError> {
        match text.to_ascii_lowercase().as_str() {
            "write" | "remote_write" => Ok(Mode::Write),
            "flush" | "on" => Ok(Mode::Flush),
            "apply" | "remote_apply" => Ok(Mode::Apply),
            _ => Err(ParseModeError(())),
        }
    }
}

#[cfg(feature = "serde")]
crate::serialize::as_text!(Mode, crate::serialize::trimmed);

/// The text is not a [`Mode`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseModeError(());

impl fmt::Display for ParseModeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mode is write (or remote_write), flush (or on), or apply (or remote_apply)")
    }
}

impl Error for ParseModeError {}

/// A standby's report: it holds the whole log before each position, in that [`Mode`].
///
/// A report replaces the last one, even with lower positions. Zero means "nothing", and a standby
/// whose `flush` is zero counts in no mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Ack {
    /// The end of what is written.
    pub write: Lsn,
    /// The end of what is on disk.
    pub flush: Lsn,
    /// The end of what is applied.
    pub apply: Lsn,
}

impl Ack {
    /// Reports the log as written and flushed up to `lsn`, with nothing applied.
    #[inline]
    pub fn flushed(lsn: impl Into<Lsn>) -> Ack {
        Ack { apply: Lsn::ZERO, ..Ack::applied(lsn) }
    }

    /// Reports the log as written, flushed and applied up to `lsn`.
    #[inline]
    pub fn applied(lsn: impl Into<Lsn>) -> Ack {
        let lsn = lsn.into();
        Ack { write: lsn, flush: lsn, apply: lsn }
    }

    /// Returns the position for `mode`.
    #[inline]
    pub fn get(&self, mode: Mode) -> Lsn {
        match mode {
            Mode::Write => self.write,
            Mode::Flush => self.flush,
            Mode::Apply => self.apply,
        }
    }

    /// Returns the higher position of the two in each mode.
    #[inline]
    pub(crate) fn max(self, other: Ack) -> Ack {
        Ack::from_fn(|mode| self.get(mode).max(other.get(mode)))
    }

    /// Returns the lower position of the two in each mode.
    #[inline]
    pub(super) fn min(self, other: Ack) -> Ack {
        Ack::from_fn(|mode| self.get(mode).min(other.get(mode)))
    }

    /// Returns whether no position is above the one that `other` has in the same mode.
    #[inline]
    pub(super) fn is_within(self, other: Ack) -> bool {
        self.write <= other.write && self.flush <= other.flush && self.apply <= other.apply
    }

    /// Returns the positions in the order of [`Mode::ALL`].
    #[inline]
    pub(super) fn to_array(self) -> [Lsn; 3] {
        [self.write, self.flush, self.apply]
    }

    #[inline]
    pub(super) fn from_array([write, flush, apply]: [Lsn; 3]) -> Ack {
        Ack { write, flush, apply }
    }

    #[inline]
    pub(crate) fn from_fn(mut position: impl FnMut(Mode) -> Lsn) -> Ack {
        Ack {
            write: position(Mode::Write),
            flush: position(Mode::Flush),
            apply: position(Mode::Apply),
        }
    }
}
