//! Hands out the commits of a fixed rate, and wakes each one's client when it is due.
//!
//! A watermark counts the commits that are due. A free client takes the next number, and waits
//! for the watermark to pass it. The schedule never waits for a client.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::clock::{Clock, Instant, nanos};
use super::schedule::Schedule;
use crate::{Publisher, Watermark};

/// Starts something that calls [`Ticker::tick`] on time.
pub(crate) type Timer = fn(Ticker) -> io::Result<()>;

/// Runs the ticker on a thread. A thread that sleeps is late by tens of microseconds, whereas
/// tokio's timer has 1 ms steps.
pub(crate) fn on_thread(ticker: Ticker) -> io::Result<()> {
    let keep_time = move || {
        while let Some(pause) = ticker.tick() {
            std::thread::sleep(pause);
        }
    };
    std::thread::Builder::new().name("pacer".into()).spawn(keep_time).map(drop)
}

pub(crate) struct Ticker {
    schedule: Schedule,
    start: Instant,
    due: Publisher,
}

impl Ticker {
    /// Releases the commits that are due. Returns the time until the next is due, or `None` once
    /// the run is over.
    pub(crate) fn tick(&self) -> Option<Duration> {
        let count = self.schedule.count_before(nanos(self.start.elapsed()) + 1);
        self.due.advance(count);
        let next = self.start + Duration::from_nanos(self.schedule.due(count));
        (!self.due.watermark().is_closed()).then(|| next.saturating_duration_since(Instant::now()))
    }
}

pub(crate) struct Pacer {
    schedule: Schedule,
    next: AtomicU64,
    due: Watermark,
    publisher: Publisher,
}

impl Pacer {
    /// Starts the pacer. Each of the `clients` starts with the commit that has its own number.
    pub(crate) fn start(
        schedule: Schedule,
        clients: usize,
        clock: &Clock,
        timer: Timer,
    ) -> io::Result<Pacer> {
        let (publisher, due) = crate::watermark(1);
        timer(Ticker { schedule, start: clock.start, due: publisher.clone() })?;
        Ok(Pacer { schedule, next: AtomicU64::new(clients as u64), due, publisher })
    }

    pub(crate) fn schedule(&self) -> Schedule {
        self.schedule
    }

    /// Takes the number of the next commit that has no client.
    pub(crate) fn take(&self) -> u64 {
        // ORDERING: numbers need only be distinct.
        self.next.fetch_add(1, Relaxed)
    }

    /// Waits until a commit is due. Returns false if the run stops before that.
    pub(crate) async fn wait(&self, number: u64) -> bool {
        self.due.wait(number + 1).await.is_ok()
    }

    /// Waits until one more number is due than at this call.
    pub(crate) fn next_due(&self) -> impl Future<Output = ()> {
        let number = self.due.get().get();
        async move { _ = self.wait(number).await }
    }

    /// Releases the commits that are due before `end`, and tells the other clients to finish.
    pub(crate) fn stop(&self, end: u64) {
        self.publisher.advance(self.schedule.count_before(end));
        self.publisher.close("the run is over");
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        self.stop(0);
    }
}
