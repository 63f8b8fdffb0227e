//! What a commit returns.

use std::ops::Range;

use crate::Lsn;
use crate::replication::Durability;

/// A record, or a unit of records, that is committed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Commit {
    pub(super) range: Range<Lsn>,
    pub(super) durability: Durability,
}

impl Commit {
    /// The commit's end: the position to wait for on a standby, in order to read it there.
    pub fn lsn(&self) -> Lsn {
        self.range.end
    }

    /// The part of the log that the commit took.
    pub fn range(&self) -> Range<Lsn> {
        self.range.clone()
    }

    /// The level that was asked for, or [`Durability::Local`] if that needs standbys and the policy
    /// was empty.
    pub fn durability(&self) -> Durability {
        self.durability
    }

    /// Whether standbys have acknowledged the commit. If not, none was asked for, or the policy was empty.
    pub fn is_replicated(&self) -> bool {
        self.durability.mode().is_some()
    }
}
