//! The loops that a client runs, which are what is measured.
//!
//! Each loop is one flat future, since a task's state moves between the cores with every commit.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;

use tokio::task::{coop, yield_now};

use super::Run;
use super::clock::GRACE;
use super::pacer::Pacer;
use super::samples::Recorder;
use crate::load::{EarlyEnd, Target};

/// Starts each commit as soon as the last is done.
pub(super) async fn closed_loop<T: Target>(
    target: Arc<T>,
    run: Arc<Run>,
    client: usize,
) -> Result<(), EarlyEnd> {
    let (clock, mut recorder) = (&run.clock, Recorder::new(&run.samples, &run.clock, client));
    let mut now = clock.now();
    // Each client gets one commit even in a very short run, unless others kept it from a thread.
    if now >= clock.end() + GRACE {
        return Ok(());
    }
    let mut streak = Streak::new(now);
    loop {
        recorder.start(now);
        streak.watch(pin!(target.commit(client))).await.map_err(|error| failed(client, &error))?;
        now = recorder.finish();
        if streak.is_too_long(now) {
            yield_now().await;
            // The other tasks' turn is no latency.
            now = clock.now();
            streak = Streak::new(now);
        }
        if now >= clock.end() {
            return Ok(());
        }
    }
}

/// Makes the commit with the client's own number when it is due, and then the next that has no client.
pub(super) async fn paced(
    target: Arc<impl Target>,
    run: Arc<Run>,
    pacer: Arc<Pacer>,
    client: usize,
) -> Result<(), EarlyEnd> {
    let (clock, mut recorder) = (&run.clock, Recorder::new(&run.samples, &run.clock, client));
    let (mut number, mut free_since, mut streak) = (client as u64, 0, Streak::new(0));
    loop {
        let due = pacer.schedule().due(number);
        let is_queued = due < free_since;
        if due >= clock.end() || !is_queued && !pacer.wait(number).await {
            return Ok(());
        }
        let now = clock.now();
        if now >= clock.end() + GRACE {
            return Ok(());
        } else if !is_queued {
            streak = Streak::new(now);
        }
        recorder.lag(now.saturating_sub(due), is_queued);
        recorder.start(due);
        streak.watch(pin!(target.commit(client))).await.map_err(|error| failed(client, &error))?;
        free_since = recorder.finish();
        if streak.is_too_long(free_since) {
            yield_now().await;
            streak = Streak::new(clock.now());
        }
        number = pacer.take();
    }
}

#[cold]
fn failed(client: usize, error: &dyn Display) -> EarlyEnd {
    EarlyEnd::Failed { client, error: error.to_string() }
}

/// The commits that a client has made since it last gave up its thread. Those that never sleep must
/// not keep it from the other clients, or from the task that ends the run.
struct Streak {
    since: u64,
    commits: u32,
    has_slept: bool,
}

impl Streak {
    const COMMITS_MAX: u32 = 128;
    const NANOS_MAX: u64 = 1_000_000;

    #[inline]
    fn new(now: u64) -> Streak {
        Streak { since: now, commits: 0, has_slept: false }
    }

    /// Awaits a commit, and notes whether it slept.
    #[inline]
    fn watch<F: Future>(&mut self, mut commit: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            let poll = commit.as_mut().poll(cx);
            self.has_slept |= poll.is_pending();
            poll
        })
    }

    /// Counts a commit that was done at `now`, and says whether the client must yield.
    #[inline]
    fn is_too_long(&mut self, now: u64) -> bool {
        if self.has_slept {
            *self = Streak::new(now);
        }
        self.commits += 1;
        // With tokio's budget spent, the next commit would yield, and that would count as latency.
        self.commits == Streak::COMMITS_MAX
            || now > self.since + Streak::NANOS_MAX
            || !coop::has_budget_remaining()
    }
}
