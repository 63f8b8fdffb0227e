//! Which primaries' WAL a server is proven to hold, and how far.

use super::Token;
use crate::Lsn;

/// How many runs are remembered. A token from an earlier one can no longer be proven.
const MAX_RUNS: usize = 32;

/// For each run of a primary, the newest token whose WAL the server holds. The oldest run is first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Lineage(Vec<Token>);

impl Lineage {
    pub(super) fn covers(&self, token: Token) -> bool {
        self.0.iter().any(|held| {
            let same_run = token.started.is_none() || token.started == held.started;
            same_run && held.timeline == token.timeline && held.lsn >= token.lsn
        })
    }

    /// Returns `true` if the token is exact, and a run on its timeline started after its own.
    pub(super) fn has_run_after(&self, token: Token) -> bool {
        let is_later =
            |held: &Token| held.timeline == token.timeline && held.started > token.started;
        token.is_exact() && self.0.iter().any(is_later)
    }

    pub(super) fn add(&mut self, token: Token) {
        match self.0.iter_mut().find_map(|held| Some((held.merge(token)?, held))) {
            Some((merged, held)) => *held = merged,
            None => self.0.push(token),
        }
        if self.0.len() > MAX_RUNS {
            self.0.remove(0);
        }
    }

    /// Adds what a server gains by streaming `timeline` up to `lsn` from one that holds `upstream`.
    pub(super) fn inherit(&mut self, upstream: &Lineage, timeline: u32, lsn: Lsn) {
        for held in upstream.0.iter().filter(|held| held.timeline.id <= timeline) {
            self.add(held.at(held.lsn.min(lsn)));
        }
    }
}

/// Returns how much of the WAL that a standby took from timeline `from` it has kept, now that it is
/// the primary of timeline `to`.
///
/// A promotion first replays all that was flushed. But if a timeline was skipped, the standby may
/// have followed that one, and dropped what it had not yet applied.
pub(super) fn kept_by_promotion(from: u32, to: u32, flushed: Lsn, applied: Lsn) -> Lsn {
    if from.checked_add(1) == Some(to) { flushed } else { applied }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_runs_are_remembered() {
        let token = |run: usize| format!("7:00000001:0/10:{run}").parse().unwrap();
        let mut lineage = Lineage::default();
        (0..MAX_RUNS).for_each(|run| lineage.add(token(run)));
        assert!(lineage.covers(token(0)) && !lineage.covers(token(MAX_RUNS)));
        lineage.add(token(MAX_RUNS));
        assert!(!lineage.covers(token(0)) && lineage.covers(token(1)));
    }
}
