//! What a commit waits for.

use std::fmt;
use std::str::FromStr;

use super::{Error, ErrorKind};
use crate::Mode;

/// What a commit waits for: the levels of PostgreSQL's `synchronous_commit`.
///
/// It prints and parses as `off`, `local`, `remote_write`, `on` and `remote_apply`. The last three
/// also parse from `write`, `flush` and `apply`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Durability {
    /// Nothing. A crash may lose the record.
    Off,
    /// The primary's disk. A failover may lose the record.
    Local,
    /// The primary's disk, and the operating systems of the standbys that the policy asks for.
    RemoteWrite,
    /// The disks of the primary and of those standbys.
    #[default]
    On,
    /// As `On`, and those standbys have applied the record.
    RemoteApply,
}

impl Durability {
    /// What the standbys must have done, if anything.
    pub fn mode(self) -> Option<Mode> {
        match self {
            Durability::Off | Durability::Local => None,
            Durability::RemoteWrite => Some(Mode::Write),
            Durability::On => Some(Mode::Flush),
            Durability::RemoteApply => Some(Mode::Apply),
        }
    }
}

impl From<Mode> for Durability {
    fn from(mode: Mode) -> Durability {
        match mode {
            Mode::Write => Durability::RemoteWrite,
            Mode::Flush => Durability::On,
            Mode::Apply => Durability::RemoteApply,
        }
    }
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Durability::Off => "off",
            Durability::Local => "local",
            Durability::RemoteWrite => "remote_write",
            Durability::On => "on",
            Durability::RemoteApply => "remote_apply",
        })
    }
}

#[cfg(feature = "serde")]
crate::serialize::as_text!(Durability, crate::serialize::trimmed);

impl FromStr for Durability {
    type Err = Error;

    fn from_str(text: &str) -> Result<Durability, Error> {
        match text.to_ascii_lowercase().as_str() {
            "off" => Ok(Durability::Off),
            "local" => Ok(Durability::Local),
            mode => mode.parse::<Mode>().map(Durability::from).map_err(|_| {
                ErrorKind::Invalid.error(
                    "a durability is off, local, remote_write (or write), on (or flush), or \
                     remote_apply (or apply)",
                )
            }),
        }
    }
}
