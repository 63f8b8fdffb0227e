//! Decides how long a flush waits for more committers.
//!
//! A committer that a flush wakes usually comes straight back with its next record. If the next
//! flush began at once, it would just miss it. The committers would split into two groups that take
//! turns, and each commit would wait for two syncs. So a flush first waits until as many appends are
//! queued as were outstanding when the last one ended.
//!
//! That is a loss where nobody is coming back: when commits arrive at a fixed rate, when clients think
//! between them, or when they take longer to come back than a flush does. So a balance is kept, in
//! units of one flush's time. A wait costs its batch the time that it took. It saves each commit that
//! joined half a flush, which is how long a commit waits for the next flush on average. Once the
//! balance is spent, flushes do not wait for a while.
//!
//! Spinning for the first of them is the same bet, so it stops then too, and after a spin in vain.
//!
//! Nothing here reads a clock, and nothing that it decides affects what is durable.

use std::time::{Duration, Instant};

/// The longest wait, in flushes. Committers that wait for a standby as well come back well after the
/// local flush has ended.
const WAIT_MAX: f32 = 4.0;

/// The balance at the start and after a pause. It pays for the long wait that joins two groups.
const BALANCE_START: f32 = 3.0;

/// The most that past gains can pay for, once the load has changed.
const BALANCE_MAX: f32 = 16.0;

/// How many flushes a pause lasts. Where waiting never pays, it thus takes about 1% of the time.
const PAUSE_FLUSHES: u32 = 400;

/// The estimate of a flush's time starts at the least of this many, since the first is often slow.
const WARM_UP_FLUSHES: u32 = 2;

/// How long the flusher watches for an expected commit before it sleeps. Waking a thread costs a
/// good part of a fast sync, and a lone client would pay that on every commit.
pub(super) const SPIN: Duration = Duration::from_micros(100);

/// For how many flushes the flusher does not spin, after a spin that nobody ended.
const UNSPUN_FLUSHES: u32 = 8;

/// A moment, and how many appends were queued then.
#[derive(Clone, Copy, Debug)]
pub(super) struct Queue {
    pub(super) time: Instant,
    pub(super) appends: u64,
}

/// What the flusher saw of one flush.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flush {
    /// When the flush was first wanted.
    pub(super) wanted: Queue,
    /// When the wait ended, and the flush took the queue.
    pub(super) began: Queue,
    /// When it was synced, and before it woke anyone.
    pub(super) ended: Queue,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Waiting { balance: f32 },
    Paused { flushes: u32 },
}

/// The wait before each flush. It is like PostgreSQL's `commit_delay`, but sets itself.
#[derive(Debug)]
pub(super) struct CommitDelay {
    state: State,
    /// How many appends the next flush waits for.
    expected: u64,
    /// This follows the median time of a flush, so that one stall does not lengthen the waits.
    flush_time: Duration,
    /// How many more flushes must be timed before one may wait.
    warm_up: u32,
    last_end: Option<Instant>,
    /// How many more flushes must follow closely on the last before the flusher spins.
    unspun: u32,
}

impl CommitDelay {
    pub(super) fn new() -> Self {
        let state = State::Waiting { balance: BALANCE_START };
        let (flush_time, warm_up) = (Duration::ZERO, WARM_UP_FLUSHES);
        Self { state, expected: 0, flush_time, warm_up, last_end: None, unspun: 1 }
    }

    fn is_paused(&self) -> bool {
        matches!(self.state, State::Paused { .. })
    }

    /// Returns `true` if the next commit is expected so soon that the flusher should spin for it.
    pub(super) fn spins(&self) -> bool {
        self.unspun == 0 && !self.is_paused()
    }

    /// Returns `true` if the next flush would not start for a single append.
    pub(super) fn expects_several(&self) -> bool {
        self.expected > 1
    }

    /// Returns until when a flush that was first wanted at `wanted` should wait for one more append,
    /// or `None` if it should start.
    pub(super) fn deadline(&self, wanted: Instant, now: Queue) -> Option<Instant> {
        let flushes = |count: f32| self.flush_time.mul_f32(count);
        let has_been_idle = wanted > self.last_end? + flushes(WAIT_MAX);
        if now.appends >= self.expected || has_been_idle {
            return None;
        }
        // The fewer are missing, the less they are worth waiting for.
        let missing = (self.expected - now.appends) as f32 / self.expected as f32;
        let for_next = now.time + flushes(WAIT_MAX * missing);
        let for_all = wanted + flushes(WAIT_MAX);
        (now.time < for_all).then_some(for_next.min(for_all))
    }

    /// Learns from a flush.
    pub(super) fn record(&mut self, Flush { wanted, began, ended }: Flush) {
        let idle = self.last_end.map_or(Duration::MAX, |end| wanted.time - end);
        self.unspun = if self.spins() && idle > SPIN {
            UNSPUN_FLUSHES
        } else {
            // A flusher that slept has also spent some of the time on waking up.
            self.unspun.saturating_sub(1).max(u32::from(idle > 2 * SPIN))
        };

        let took = (ended.time - began.time).max(Duration::from_micros(1));
        self.flush_time = match self.last_end.replace(ended.time) {
            None => took,
            Some(_) if self.warm_up > 0 => took.min(self.flush_time),
            Some(_) => took.clamp(self.flush_time * 7 / 8, self.flush_time * 9 / 8),
        };
        self.warm_up = self.warm_up.saturating_sub(1);

        let joined = began.appends.saturating_sub(wanted.appends);
        let saved = joined as f32 / began.appends.max(1) as f32 / 2.0;
        let cost = (began.time - wanted.time).div_duration_f32(self.flush_time);
        self.state = match self.state {
            State::Waiting { balance } if balance + saved > cost => {
                State::Waiting { balance: BALANCE_MAX.min(balance + saved - cost) }
            }
            State::Waiting { .. } => State::Paused { flushes: PAUSE_FLUSHES },
            State::Paused { flushes: 1 } => State::Waiting { balance: BALANCE_START },
            State::Paused { flushes } => State::Paused { flushes: flushes - 1 },
        };

        // A lone committer may append any number of times, but not while it waits for a flush.
        let others_came = joined + ended.appends > 0;
        let all_came_back = self.expects_several() && began.appends >= self.expected;
        let waits = (others_came || all_came_back) && !self.is_paused() && self.warm_up == 0;
        self.expected = if waits { began.appends + ended.appends } else { 0 };
    }
}

#[cfg(test)]
mod tests;
