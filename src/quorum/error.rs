//! The errors that refuse a standby's connection or acknowledgement.

use std::error::Error;
use std::fmt;

use super::{Policy, Quorum};

/// [`Quorum::connect`] refused a standby.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectError {
    /// The name is longer than 1,024 bytes.
    NameTooLong,
    /// [`Quorum::MAX_STANDBYS`] are connected already.
    TooManyStandbys,
    /// The quorum is closed.
    Closed,
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ConnectError::NameTooLong => {
                write!(f, "the standby's name is over {} bytes; shorten it", Policy::MAX_NAME_BYTES)
            }
            ConnectError::TooManyStandbys => write!(
                f,
                "{} standbys are connected, which is the limit; disconnect one first",
                Quorum::MAX_STANDBYS
            ),
            ConnectError::Closed => f.write_str("the quorum is closed; connect to its successor"),
        }
    }
}

impl Error for ConnectError {}

/// An acknowledgement was refused, and does not count.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AckError {
    /// A newer connection has taken this one's name, and with it the vote.
    Replaced,
    /// The quorum is closed.
    Closed,
}

impl fmt::Display for AckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            AckError::Replaced => {
                "a newer connection has this standby's name; give each standby a name of its own"
            }
            AckError::Closed => "the quorum is closed; end this connection",
        })
    }
}

impl Error for AckError {}
