//! Which primaries' WAL a server is proven to hold, and how far.

use crate::Lsn;
use crate::postgres::Token;

/// How many runs are remembered. A token from an earlier one can no longer be proven.
const MAX_RUNS: usize = 32;

/// For each run of a primary, the newest token whose WAL the server holds. The oldest run is first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Lineage(Vec<Token>);

impl Lineage {
    pub(super) fn covers(&self, token: Token) -> bool {
        self.0.iter().any(|&held| held.merge(token) == Some(held))
    }

    /// Returns what is held of the runs that are on the token's timeline, but are not the token's.
    pub(super) fn rivals(&self, token: Token) -> impl Iterator<Item = &Token> {
        let ours = token.origin;
        self.0
            .iter()
            .filter(move |held| held.origin.timeline == ours.timeline && held.origin != ours)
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
        for held in upstream.0.iter().filter(|held| held.timeline() <= timeline) {
            self.add(held.origin.at(held.lsn.min(lsn)));
        }
    }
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
