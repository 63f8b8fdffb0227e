//! One committer. This is the loop that is measured.

use std::sync::Arc;

use super::clock::GRACE;
use super::pacer::Pacer;
use super::samples::Batch;
use super::{Run, Target};
use crate::failure::Failure;

pub struct Client<T> {
    target: Arc<T>,
    run: Arc<Run>,
}

impl<T: Target> Client<T> {
    pub fn new(target: Arc<T>, run: Arc<Run>) -> Client<T> {
        Client { target, run }
    }

    pub async fn work(self, number: u64) -> Result<(), Failure> {
        let mut recorder = Recorder { run: &self.run, batch: Batch::default(), in_flight: None };
        match &self.run.pacer {
            None => self.flat_out(&mut recorder).await,
            Some(pacer) => self.paced(pacer, number, &mut recorder).await,
        }
    }

    async fn flat_out(&self, recorder: &mut Recorder<'_>) -> Result<(), Failure> {
        let clock = &self.run.clock;
        let mut now = clock.now();
        loop {
            now = self.commit(now, recorder).await?;
            if now >= clock.end() {
                return Ok(());
            }
        }
    }

    async fn paced(
        &self,
        pacer: &Pacer,
        mut number: u64,
        recorder: &mut Recorder<'_>,
    ) -> Result<(), Failure> {
        let clock = &self.run.clock;
        let mut free_since = 0;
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
            free_since = self.commit(due, recorder).await?;
            number = pacer.take();
        }
    }

    /// Makes one commit, whose latency counts from `since`. Returns the time at which it was done.
    async fn commit(&self, since: u64, recorder: &mut Recorder<'_>) -> Result<u64, Failure> {
        recorder.in_flight = Some(since);
        self.target.commit().await?;
        let now = self.run.clock.now();
        recorder.in_flight = None;
        self.run.samples.record(&mut recorder.batch, now.saturating_sub(since), now);
        Ok(now)
    }
}

/// Hands in a client's last samples however it ends, with the commit that it was given up on.
struct Recorder<'a> {
    run: &'a Run,
    batch: Batch,
    in_flight: Option<u64>,
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        let age = self.in_flight.map(|since| self.run.clock.now().saturating_sub(since));
        self.run.samples.hand_in_last(&mut self.batch, age);
    }
}
