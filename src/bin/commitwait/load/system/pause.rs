//! Measures how long commits stand still while the primary changes.

use std::time::{Duration, Instant};

/// Finds the longest time with no commit, from the start of a take-over to the new primary's first
/// commit. The time that is running when the take-over starts counts in full.
pub struct PauseTimer {
    last_commit: Instant,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Before,
    /// The take-over has started, and this is the longest time so far.
    During(Duration),
    After(Duration),
}

impl PauseTimer {
    /// Returns a timer for a load that starts `now`.
    pub fn new(now: Instant) -> PauseTimer {
        PauseTimer { last_commit: now, state: State::Before }
    }

    pub fn start(&mut self) {
        self.state = State::During(Duration::ZERO);
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.state, State::Before)
    }

    pub fn note_commit(&mut self, now: Instant, is_by_new_primary: bool) {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_commit, now));
        if let State::During(longest) = self.state {
            let state = if is_by_new_primary { State::After } else { State::During };
            self.state = state(longest.max(gap));
        }
    }

    /// Returns the pause, once the new primary has committed.
    pub fn pause(&self) -> Option<Duration> {
        match self.state {
            State::After(pause) => Some(pause),
            State::Before | State::During(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the times of the commits before the start, of the old primary's after it, and of the new
    /// primary's.
    fn pause(before: &[u64], old: &[u64], new: &[u64]) -> Option<u64> {
        let zero = Instant::now();
        let at = |seconds: &u64| zero + Duration::from_secs(*seconds);
        let mut timer = PauseTimer::new(zero);
        before.iter().for_each(|time| timer.note_commit(at(time), false));
        timer.start();
        old.iter().for_each(|time| timer.note_commit(at(time), false));
        new.iter().for_each(|time| timer.note_commit(at(time), true));
        timer.pause().map(|pause| pause.as_secs())
    }

    #[test]
    fn the_pause_is_the_longest_gap_that_the_take_over_touches() {
        assert_eq!(pause(&[50, 51], &[52], &[59, 99]), Some(7));
        assert_eq!(pause(&[50, 51], &[60], &[62]), Some(9));
        assert_eq!(pause(&[], &[], &[3]), Some(3));
        assert_eq!(pause(&[1], &[2], &[]), None);
    }
}
