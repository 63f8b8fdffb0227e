//! Which part of the log an acknowledgement is true of, and how far a log may be trimmed.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Ack, Lsn, Mode, Quorum};

/// The most ranges that are remembered for one name and mode. The oldest are forgotten first.
const RANGES_MAX: usize = 8;

/// Where a peer's acknowledgements begin. Its positions say nothing of the commits up to there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Began {
    /// Where its copy of the log began.
    pub(crate) stored: Lsn,
    /// Where its applier began.
    pub(crate) applied: Lsn,
}

impl Began {
    pub(crate) fn get(self, mode: Mode) -> Lsn {
        match mode {
            Mode::Write | Mode::Flush => self.stored,
            Mode::Apply => self.applied,
        }
    }
}

/// The parts of the log that have been acknowledged under each name. A commit is in a part if it
/// ends after the part's start, and not after its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Acknowledged(BTreeMap<String, [Vec<Range<Lsn>>; 3]>);

impl Acknowledged {
    /// Notes that the peer called `name` has acknowledged from where it `began` up to `ack`.
    pub(crate) fn add(&mut self, name: &str, began: Began, ack: Ack) {
        let name = name.to_ascii_lowercase();
        if self.0.len() >= 2 * Quorum::MAX_STANDBYS && !self.0.contains_key(&name) {
            return;
        }
        for (ranges, mode) in self.0.entry(name).or_default().iter_mut().zip(Mode::ALL) {
            let part = began.get(mode)..ack.get(mode);
            match ranges.last_mut() {
                _ if part.is_empty() => {}
                Some(last) if last.start <= part.end && part.start <= last.end => {
                    *last = last.start.min(part.start)..last.end.max(part.end);
                }
                _ => ranges.push(part),
            }
            debug_assert!(ranges.iter().all(|range| !range.is_empty()));
            ranges.drain(..ranges.len().saturating_sub(RANGES_MAX));
        }
    }

    /// Returns the names under which the commit that ends at `lsn` was acknowledged in `mode`.
    pub(crate) fn holders(&self, lsn: Lsn, mode: Mode) -> Vec<&str> {
        let holds = |part: &Range<Lsn>| part.start < lsn && lsn <= part.end;
        let holders = self.0.iter().filter(|(_, ranges)| ranges[mode as usize].iter().any(holds));
        holders.map(|(name, _)| name.as_str()).collect()
    }
}

/// What keeps a log from being trimmed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    /// No node trims above this. So the start of any log is released, whoever has copied it.
    pub(crate) released: Lsn,
    /// The position from which this process has yet to apply the log, or awaits it for a requirement.
    pub(crate) own: Lsn,
    /// The lowest position from which a slot, a member or a connected peer needs the log.
    pub(crate) others: Lsn,
    /// How much more than was asked for is kept for those others.
    pub(crate) max_held_bytes: u64,
}

impl Needs {
    /// Returns how far a trim towards `wanted` may go.
    pub(crate) fn limit(&self, wanted: Lsn) -> Lsn {
        let cut_off = wanted.checked_sub(self.max_held_bytes).unwrap_or_default();
        wanted.min(self.released).min(self.own).min(self.others.max(cut_off))
    }
}
