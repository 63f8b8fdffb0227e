//! A log's identity, its role, and its history of epochs.

use std::fmt;

use crate::Lsn;

/// The random identity that a log gets when it is created, and shares with its standbys.
///
/// It prints as 32 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LogId(pub(crate) u128);

impl LogId {
    /// Returns the low 64 bits, which PostgreSQL's clients see as the system identifier.
    pub fn system_identifier(self) -> u64 {
        self.0 as u64
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[cfg(feature = "serde")]
crate::serialize::as_text!(LogId, |text| u128::from_str_radix(text, 16).map(LogId));

impl fmt::Debug for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LogId({self})")
    }
}

/// Who writes a log's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Role {
    /// The node appends its own records.
    Primary,
    /// The node stores a primary's records.
    Standby,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Primary => "primary",
            Self::Standby => "standby",
        })
    }
}

/// The stretch of a log written by one opening as a primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Epoch {
    /// Counts the openings, from 1.
    pub counter: u64,
    /// A random number, which tells apart epochs that got one counter on different nodes.
    pub id: u64,
    /// Where the log ended when the epoch began.
    pub start: Lsn,
    /// How the epoch began.
    pub kind: EpochKind,
    /// The term that the epoch belongs to, from 1. A promotion raises it, and a restart keeps it.
    pub term: u64,
}

/// How an [`Epoch`] began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum EpochKind {
    /// The log was created, or its primary opened it again.
    Restart,
    /// A standby became the primary.
    Promotion,
}

impl fmt::Display for EpochKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Restart => "restart",
            Self::Promotion => "promotion",
        })
    }
}

/// How many epochs a log remembers. The oldest are forgotten first.
pub(crate) const EPOCHS_MAX: usize = 1024;

/// Returns the latest epoch that a log which ends at `end` has reached. A standby may know of later
/// ones.
pub(crate) fn reached(epochs: &[Epoch], end: Lsn) -> Option<&Epoch> {
    epochs.iter().rfind(|epoch| epoch.start <= end)
}

/// Returns whether `epochs` can be a history: counters rise, and starts and terms never fall.
pub(crate) fn is_ordered(epochs: &[Epoch]) -> bool {
    epochs.is_sorted_by(|a, b| a.counter < b.counter && a.start <= b.start && a.term <= b.term)
}

/// Gives terms to `epochs` from format 1, which has none. Each promotion raises the term by one.
pub(crate) fn infer_terms(epochs: &mut [Epoch]) {
    let mut term = 1;
    for epoch in epochs {
        term += u64::from(epoch.kind == EpochKind::Promotion);
        epoch.term = term;
    }
}

/// Ends `epochs` with a new one that begins at `start`. A promotion opens the term after the
/// latest, or `min_term` if that is higher.
pub(crate) fn begin_epoch(
    epochs: &mut Vec<Epoch>,
    id: u64,
    start: Lsn,
    kind: EpochKind,
    min_term: u64,
) {
    let (counter, term) = epochs.last().map_or((1, 1), |last| {
        (last.counter + 1, last.term + u64::from(kind == EpochKind::Promotion))
    });
    // A standby may know of epochs that it never reached. They are not part of this history.
    epochs.retain(|epoch| epoch.start <= start);
    epochs.push(Epoch { counter, id, start, kind, term: term.max(min_term) });
    epochs.drain(..epochs.len().saturating_sub(EPOCHS_MAX));
}
