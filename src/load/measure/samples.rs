//! Gathers the clients' timings, a batch at a time, so that they seldom contend for the lock.
//!
//! A batch lies in shared memory, where it can still be read if its client blocks a thread for ever.
//! Each commit has one word there, which says both what has become of it and how long it took.
//!
//! ORDERING: the words are Relaxed. A client writes only its own, and they are drained only under
//! the lock: by that client, or once at the end. If a blocked client wakes just then, its commit is
//! seen as either started or done, and so counts once.

use std::iter::repeat_with;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::clock::Clock;
use super::measured::Measured;
use super::schedule::Schedule;
use super::timeline::Timeline;

/// The bits of a word that hold a time. A commit's word is zero until it starts.
const TIME: u64 = (1 << 62) - 1;
/// In a commit's word: it is in flight, and its latency counts from the time.
const STARTED: u64 = 1 << 62;
/// In a commit's word: it has succeeded, and the time is its latency.
const DONE: u64 = 1 << 63;
/// In the word for a commit's lag: it found no free client.
const QUEUED: u64 = 1 << 63;

/// Returns how many commits a batch holds. Very many clients each commit seldom, and need less.
fn batch_len(clients: usize) -> usize {
    ((4 << 20) / clients).clamp(8, 128)
}

/// Returns the most that the batch of one of these `clients` takes: two words for each commit.
pub(crate) fn batch_bytes(clients: usize) -> usize {
    2 * batch_len(clients) * size_of::<u64>()
}

pub(crate) struct Samples {
    /// The timeline's slots may grow, but stay multiples of this.
    pub(super) slot: u64,
    batch_len: usize,
    /// The batches of all clients, one after another.
    commits: Box<[AtomicU64]>,
    /// At a fixed rate, the lag of each of `commits`. Otherwise it is empty.
    lags: Box<[AtomicU64]>,
    submitted: Mutex<Submitted>,
}

struct Submitted {
    measured: Measured,
    /// When each client last submitted. What its batch holds was done in the same slot of the timeline.
    times: Vec<u64>,
}

impl Samples {
    pub(crate) fn new(duration: Duration, clients: usize, is_paced: bool) -> Samples {
        let (timeline, batch_len) = (Timeline::new(duration), batch_len(clients));
        let words = |clients| repeat_with(AtomicU64::default).take(clients * batch_len).collect();
        Samples {
            slot: timeline.slot(),
            batch_len,
            commits: words(clients),
            lags: words(if is_paced { clients } else { 0 }),
            submitted: Mutex::new(Submitted {
                measured: Measured { timeline, ..Measured::nothing() },
                times: vec![0; clients],
            }),
        }
    }

    /// Returns how many commits have been submitted.
    pub(crate) fn commits(&self) -> u64 {
        self.lock().measured.commits
    }

    /// Returns the result, once each client has ended or is blocking its thread.
    pub(crate) fn total(&self, clock: &Clock, schedule: Option<Schedule>) -> Measured {
        let (mut submitted, now) = (self.lock(), clock.now());
        for client in 0..submitted.times.len() {
            self.drain(&mut submitted, client, now);
        }
        let window = Duration::from_nanos(clock.end());
        let mut total = Measured { window, ..submitted.measured.clone() };
        total.elapsed = total.elapsed.max(window);
        if let Some(schedule) = schedule {
            total.add_backlog(schedule, clock.end(), now);
        }
        total
    }

    /// Returns a client's words for its commits, and those for their lags.
    fn batch(&self, client: usize) -> (&[AtomicU64], &[AtomicU64]) {
        let range = client * self.batch_len..(client + 1) * self.batch_len;
        (&self.commits[range.clone()], self.lags.get(range).unwrap_or_default())
    }

    /// Empties a client's batch. A commit that is in flight at `now` counts as unfinished.
    fn drain(&self, submitted: &mut Submitted, client: usize, now: u64) {
        let (measured, (commits, lags)) = (&mut submitted.measured, self.batch(client));
        let mut done = 0;
        for (index, word) in commits.iter().enumerate() {
            let commit = word.load(Relaxed);
            if commit == 0 {
                break;
            }
            word.store(0, Relaxed);
            let (is_done, time) = (commit & DONE != 0, commit & TIME);
            let latency = if is_done { time } else { now.saturating_sub(time) };
            measured.latency_ns.saturating_record(latency);
            done += u64::from(is_done);
            measured.unfinished += u64::from(!is_done);
            if let Some(lag) = lags.get(index).map(|lag| lag.load(Relaxed)) {
                measured.queued += u64::from(lag & QUEUED != 0);
                measured.lag_ns.saturating_record(lag & TIME);
                if is_done {
                    measured.service_ns.saturating_record(latency.saturating_sub(lag & TIME));
                }
            }
        }
        measured.commits += done;
        measured.timeline.add(submitted.times[client], done);
    }

    fn lock(&self) -> MutexGuard<'_, Submitted> {
        self.submitted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Fills one client's batch. It submits the rest when it is dropped.
pub(crate) struct Recorder<'a> {
    samples: &'a Samples,
    clock: &'a Clock,
    client: usize,
    /// The batch. A commit then reads nothing of `samples`, whose lock other cores write to.
    commits: &'a [AtomicU64],
    lags: &'a [AtomicU64],
    /// The current commit's place in the batch.
    index: usize,
    last_done: u64,
    slot_end: u64,
}

impl<'a> Recorder<'a> {
    pub(crate) fn new(samples: &'a Samples, clock: &'a Clock, client: usize) -> Recorder<'a> {
        let (commits, lags) = samples.batch(client);
        Recorder { samples, clock, client, commits, lags, index: 0, last_done: 0, slot_end: 0 }
    }

    /// At a fixed rate, notes how late the next commit starts.
    #[inline]
    pub(crate) fn lag(&self, lag: u64, is_queued: bool) {
        self.lags[self.index].store(if is_queued { QUEUED | lag } else { lag }, Relaxed);
    }

    /// Notes a commit whose latency counts from `since`.
    #[inline]
    pub(crate) fn start(&self, since: u64) {
        self.commits[self.index].store(STARTED | since, Relaxed);
    }

    /// Notes that the commit is done, and returns the time.
    #[inline]
    pub(crate) fn finish(&mut self) -> u64 {
        let (now, word) = (self.clock.now(), &self.commits[self.index]);
        word.store(DONE | now.saturating_sub(word.load(Relaxed) & TIME), Relaxed);
        self.index += 1;
        self.last_done = now;
        if self.index == self.commits.len() || now >= self.slot_end {
            self.submit();
        }
        now
    }

    #[cold]
    fn submit(&mut self) {
        let (samples, now) = (self.samples, self.last_done);
        self.index = 0;
        self.slot_end = (now + 1).next_multiple_of(samples.slot);
        let mut submitted = samples.lock();
        samples.drain(&mut submitted, self.client, now);
        // The last commit may be in a later slot than the others.
        let before = std::mem::replace(&mut submitted.times[self.client], now);
        submitted.measured.timeline.postpone(before, now);
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        let mut submitted = self.samples.lock();
        self.samples.drain(&mut submitted, self.client, self.clock.now());
        let elapsed = &mut submitted.measured.elapsed;
        *elapsed = Duration::from_nanos(self.last_done).max(*elapsed);
    }
}
