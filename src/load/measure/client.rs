//! The loops that a client runs, which are what is measured.
//!
//! Each loop is one flat future, since a task's state moves between the cores with every commit.

use std::fmt::Display;
use std::sync::Arc;

use tokio::task::coop;

use super::Run;
use super::clock::GRACE;
use super::pacer::Pacer;
use super::samples::Batch;
use crate::load::{EarlyEnd, Target};

/// Starts each commit as soon as the last is done.
pub(super) async fn closed_loop<T: Target>(
    target: Arc<T>,
    run: Arc<Run>,
    client: usize,
) -> Result<(), EarlyEnd> {
    let mut recorder = Recorder::new(&run);
    recorder.start(run.clock.now());
    loop {
        target.commit(client).await.map_err(|error| failed(client, &error))?;
        let mut now = recorder.finish();
        // A commit that never sleeps must not keep the thread. The other tasks' turn is no latency.
        let will_yield = !coop::has_budget_remaining();
        coop::consume_budget().await;
        if will_yield {
            now = run.clock.now();
        }
        if now >= run.clock.end() {
            return Ok(());
        }
        recorder.start(now);
    }
}

/// Makes the commit with the client's own number when it is due, and then the next that has no client.
pub(super) async fn paced(
    target: Arc<impl Target>,
    run: Arc<Run>,
    pacer: Arc<Pacer>,
    client: usize,
) -> Result<(), EarlyEnd> {
    let (clock, mut recorder) = (&run.clock, Recorder::new(&run));
    let (mut number, mut free_since) = (client as u64, 0);
    loop {
        let due = pacer.schedule().due(number);
        let is_queued = due < free_since;
        if due >= clock.end() || !is_queued && !pacer.wait(number).await {
            return Ok(());
        }
        let now = clock.now();
        if now >= clock.end() + GRACE {
            return Ok(());
        }
        recorder.batch.lags.push(now.saturating_sub(due));
        recorder.batch.queued += u64::from(is_queued);
        recorder.start(due);
        target.commit(client).await.map_err(|error| failed(client, &error))?;
        free_since = recorder.finish();
        coop::consume_budget().await;
        number = pacer.take();
    }
}

#[cold]
fn failed(client: usize, error: &dyn Display) -> EarlyEnd {
    EarlyEnd::Failed { client, error: error.to_string() }
}

/// Submits a client's last samples when it is dropped, with any commit that is still unfinished.
struct Recorder<'a> {
    run: &'a Run,
    batch: Batch,
    in_flight: Option<u64>,
}

impl<'a> Recorder<'a> {
    fn new(run: &'a Run) -> Recorder<'a> {
        Recorder { run, batch: Batch::default(), in_flight: None }
    }

    /// Notes a commit whose latency counts from `since`.
    #[inline]
    fn start(&mut self, since: u64) {
        self.in_flight = Some(since);
    }

    /// Notes that the commit is done, and returns the time.
    #[inline]
    fn finish(&mut self) -> u64 {
        let now = self.run.clock.now();
        if let Some(since) = self.in_flight.take() {
            self.run.samples.record(&mut self.batch, now.saturating_sub(since), now);
        }
        now
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        let age = self.in_flight.map(|since| self.run.clock.now().saturating_sub(since));
        self.run.samples.submit_last(&mut self.batch, age);
    }
}
