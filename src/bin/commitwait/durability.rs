//! The `--durability` flag.

use std::fmt;

use clap::ValueEnum;
use commitwait::Mode;

/// The levels of PostgreSQL's `synchronous_commit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Durability {
    /// Wait for nothing
    Off,
    /// Wait for the local disk
    Local,
    /// Also wait until the standbys have written it [alias: write]
    #[value(alias = "write")]
    RemoteWrite,
    /// Also wait until the standbys have flushed it [alias: flush]
    #[value(alias = "flush")]
    On,
    /// Also wait until the standbys have applied it [alias: apply]
    #[value(alias = "apply")]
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

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.pad(value.get_name()))
    }
}
