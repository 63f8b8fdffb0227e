//! How many commits completed in each slot of time.

use std::time::Duration;

use super::clock::nanos;

/// Past this, slots are joined in pairs, so that a run of any length takes little memory.
const SLOTS_MAX: u64 = 512;

#[derive(Clone)]
pub(crate) struct Timeline {
    slot: u64,
    counts: Vec<u64>,
    /// The time that is left out, in the partial slots at the ends of appended runs.
    skipped: u64,
}

impl Timeline {
    /// Makes an empty timeline. Even a long run starts with short slots, since it may be
    /// interrupted early.
    pub(crate) fn new(duration: Duration) -> Timeline {
        let slot = (duration / 50).clamp(Duration::from_millis(10), Duration::from_millis(100));
        Timeline { slot: nanos(slot), counts: Vec::new(), skipped: 0 }
    }

    pub(crate) fn slot(&self) -> u64 {
        self.slot
    }

    pub(crate) fn add(&mut self, time: u64, commits: u64) {
        while time / self.slot >= SLOTS_MAX {
            self.widen();
        }
        let index = (time / self.slot) as usize;
        if index >= self.counts.len() {
            self.counts.resize(index + 1, 0);
        }
        self.counts[index] += commits;
    }

    /// Moves one commit that was added at the time `from` to the time `to`.
    pub(crate) fn postpone(&mut self, from: u64, to: u64) {
        let count = &mut self.counts[(from / self.slot) as usize];
        *count = count.saturating_sub(1);
        self.add(to, 1);
    }

    /// Adds a `later` run after the last slot that is over by `end`.
    pub(crate) fn append(&mut self, end: Duration, later: &Timeline) {
        while self.slot < later.slot {
            self.widen();
        }
        let slots = (nanos(end) - self.skipped) / self.slot;
        let start = slots * self.slot;
        self.counts.truncate(slots as usize);
        self.skipped = nanos(end) - start + later.skipped;
        for (index, &count) in (0..).zip(&later.counts) {
            self.add(start + index * later.slot, count);
        }
    }

    fn widen(&mut self) {
        self.counts = self.counts.chunks(2).map(|pair| pair.iter().sum()).collect();
        self.slot *= 2;
    }

    /// Returns the middle of each slot that is over by `end`, in seconds, and its commits a second.
    pub(crate) fn rates(&self, end: Duration) -> Vec<(f64, f64)> {
        let seconds = Duration::from_nanos(self.slot).as_secs_f64();
        let counts = self.counts.iter().chain(std::iter::repeat(&0));
        let slots = (0..(nanos(end) - self.skipped) / self.slot).zip(counts);
        slots.map(|(i, &count)| ((i as f64 + 0.5) * seconds, count as f64 / seconds)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_has_wider_slots_and_the_same_rate() {
        let end = Duration::from_secs(1000);
        let mut timeline = Timeline::new(end);
        (0..10_000).for_each(|tenth| timeline.add(tenth * 100_000_000, 7));
        let rates = timeline.rates(end);
        assert!((256..=512).contains(&rates.len()));
        assert!(rates.iter().all(|(_, rate)| (rate - 70.0).abs() < 1e-9), "{rates:?}");
    }
}
