//! The result of a run.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::schedule::Schedule;
use super::timeline::Timeline;
use crate::load::EarlyEnd;

/// A backlog is recorded in at most this many parts, since it may hold billions of commits.
const BACKLOG_PARTS: u64 = 100_000;

#[derive(Clone)]
pub(crate) struct Measured {
    /// How long the run was meant to last, or how long it lasted if it ended early.
    pub(crate) window: Duration,
    /// The longer of `window` and the time until the last commit was done.
    pub(crate) elapsed: Duration,
    /// At a fixed rate, the time that went into working off a backlog after the end.
    pub(crate) overrun: Duration,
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
            overrun: Duration::ZERO,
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
        self.overrun += later.overrun;
        self.cut = self.cut.take().or(later.cut.clone());
        self.commits += later.commits;
        self.unfinished += later.unfinished;
        self.unstarted += later.unstarted;
        self.queued += later.queued;
        self.latency_ns += &later.latency_ns;
        self.lag_ns += &later.lag_ns;
        self.service_ns += &later.service_ns;
    }

    /// Counts the commits that were due before `end` and have not started, and finds the overrun.
    pub(super) fn add_backlog(&mut self, schedule: Schedule, end: u64, now: u64) {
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
        // With no backlog, the last commit still takes as long as the fastest one.
        let least = self.latency_ns.highest_equivalent(self.latency_ns.min());
        let earliest_end = end.max(schedule.due(due.saturating_sub(1)) + least);
        self.overrun = self.elapsed.saturating_sub(Duration::from_nanos(earliest_end));
    }
}
