//! Gathers the clients' timings, a batch at a time, so that they seldom contend for the lock.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hdrhistogram::Histogram;

use super::clock::{Clock, nanos};
use super::schedule::Schedule;
use super::timeline::Timeline;
use crate::load::EarlyEnd;

const SAMPLES_PER_BATCH: usize = 128;
/// The most that a batch allocates: a latency and a lag for each sample.
pub(crate) const BATCH_BYTES_MAX: usize = 2 * SAMPLES_PER_BATCH * size_of::<u64>();
/// A backlog is recorded in at most this many parts, since it may hold billions of commits.
const BACKLOG_PARTS: u64 = 100_000;

/// The result of a run.
#[derive(Clone)]
pub(crate) struct Measured {
    /// How long the run was meant to last, or how long it lasted if it ended early.
    pub(crate) window: Duration,
    /// The longer of `window` and the time until the last commit was done.
    pub(crate) elapsed: Duration,
    /// How many runs these figures are the sum of.
    pub(crate) runs: u32,
    pub(crate) cut: Option<EarlyEnd>,
    /// Commits that completed.
    pub(crate) commits: u64,
    /// Commits that started, and failed or were given up on.
    pub(crate) unfinished: u64,
    /// Commits that were due, and never started.
    pub(crate) unstarted: u64,
    /// Commits that started late because no client was free when they were due.
    pub(crate) queued: u64,
    /// The latency of every commit that was due. One that did not complete counts with its age at
    /// the end.
    pub(crate) latency_ns: Histogram<u64>,
    /// At a fixed rate, the time from when a commit was due until it started.
    pub(crate) lag_ns: Histogram<u64>,
    /// At a fixed rate, the time from when a commit started until it completed.
    pub(crate) service_ns: Histogram<u64>,
    pub(crate) timeline: Timeline,
}

impl Measured {
    pub(crate) fn nothing() -> Measured {
        // The histograms keep three digits, for times of up to 36 years.
        let empty = Histogram::new_with_max(1 << 60, 3).expect("these bounds are valid");
        Measured {
            window: Duration::ZERO,
            elapsed: Duration::ZERO,
            runs: 1,
            cut: None,
            commits: 0,
            unfinished: 0,
            unstarted: 0,
            queued: 0,
            latency_ns: empty.clone(),
            lag_ns: empty.clone(),
            service_ns: empty,
            timeline: Timeline::new(Duration::ZERO),
        }
    }

    pub(crate) fn append(&mut self, later: &Measured) {
        self.timeline.append(self.elapsed, &later.timeline);
        self.window += later.window;
        self.elapsed += later.elapsed;
        self.runs += later.runs;
        self.cut = self.cut.take().or(later.cut.clone());
        self.commits += later.commits;
        self.unfinished += later.unfinished;
        self.unstarted += later.unstarted;
        self.queued += later.queued;
        self.latency_ns += &later.latency_ns;
        self.lag_ns += &later.lag_ns;
        self.service_ns += &later.service_ns;
    }

    fn add(&mut self, batch: &mut Batch) {
        self.commits += batch.latencies.len() as u64;
        self.queued += std::mem::take(&mut batch.queued);
        self.elapsed = self.elapsed.max(Duration::from_nanos(batch.last_done));
        for (latency, lag) in batch.latencies.iter().zip(&batch.lags) {
            self.service_ns.saturating_record(latency.saturating_sub(*lag));
        }
        batch.lags.drain(..).for_each(|lag| self.lag_ns.saturating_record(lag));
        batch.latencies.drain(..).for_each(|latency| self.latency_ns.saturating_record(latency));
    }

    /// Counts the commits that were due before `end` and have not started.
    fn add_backlog(&mut self, schedule: Schedule, end: u64, now: u64) {
        let (started, due) = (self.commits + self.unfinished, schedule.count_before(end));
        self.unstarted = due.saturating_sub(started);
        let part = self.unstarted.div_ceil(BACKLOG_PARTS).max(1);
        let mut first = started;
        while first < due {
            let count = part.min(due - first);
            let age = now.saturating_sub(schedule.due(first + count / 2));
            self.latency_ns.saturating_record_n(age, count);
            first += count;
        }
    }
}

/// The samples that one client has yet to submit. Its commits all completed in one slot of the
/// timeline.
#[derive(Default)]
pub(crate) struct Batch {
    latencies: Vec<u64>,
    /// At a fixed rate, the lag of each commit that has started.
    pub(crate) lags: Vec<u64>,
    pub(crate) queued: u64,
    last_done: u64,
    slot_end: u64,
}

pub(crate) struct Samples {
    /// The timeline's slots may grow, but stay multiples of this.
    slot: u64,
    so_far: Mutex<Measured>,
}

impl Samples {
    pub(crate) fn new(duration: Duration) -> Samples {
        let timeline = Timeline::new(duration);
        let slot = timeline.slot();
        Samples { slot, so_far: Mutex::new(Measured { timeline, ..Measured::nothing() }) }
    }

    /// Notes a commit that completed at `now`.
    #[inline]
    pub(crate) fn record(&self, batch: &mut Batch, latency: u64, now: u64) {
        batch.latencies.push(latency);
        let before = std::mem::replace(&mut batch.last_done, now);
        if batch.latencies.len() == SAMPLES_PER_BATCH || now >= batch.slot_end {
            self.submit(batch, before);
        }
    }

    /// The last commit may be in a later slot than the others, which were done by `before`.
    #[cold]
    fn submit(&self, batch: &mut Batch, before: u64) {
        batch.slot_end = (batch.last_done + 1).next_multiple_of(self.slot);
        let mut so_far = self.lock();
        so_far.timeline.add(before, batch.latencies.len() as u64 - 1);
        so_far.timeline.add(batch.last_done, 1);
        so_far.add(batch);
    }

    /// Submits what is left of a client's batch, and the age of its `unfinished` commit.
    pub(crate) fn submit_last(&self, batch: &mut Batch, unfinished: Option<u64>) {
        let mut so_far = self.lock();
        so_far.timeline.add(batch.last_done, batch.latencies.len() as u64);
        so_far.add(batch);
        if let Some(age) = unfinished {
            so_far.unfinished += 1;
            so_far.latency_ns.saturating_record(age);
        }
    }

    /// Returns how many commits have been submitted.
    pub(crate) fn commits(&self) -> u64 {
        self.lock().commits
    }

    /// Returns the result, once every client has ended but those that are `stuck`, blocking their
    /// threads. Their last batches are out of reach, so each counts as one unfinished commit, as
    /// old as the last one that was done.
    pub(crate) fn total(
        &self,
        clock: &Clock,
        schedule: Option<Schedule>,
        stuck: usize,
        cut: Option<EarlyEnd>,
    ) -> Measured {
        let window = Duration::from_nanos(clock.end());
        let mut total = Measured { window, cut, ..self.lock().clone() };
        if stuck > 0 {
            let age = clock.now().saturating_sub(nanos(total.elapsed));
            total.latency_ns.saturating_record_n(age, stuck as u64);
            total.unfinished += stuck as u64;
        }
        total.elapsed = total.elapsed.max(window);
        if let Some(schedule) = schedule {
            total.add_backlog(schedule, clock.end(), clock.now());
        }
        total
    }

    fn lock(&self) -> MutexGuard<'_, Measured> {
        self.so_far.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
