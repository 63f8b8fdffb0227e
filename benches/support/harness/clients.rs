//! Clients that each commit, wait and repeat. Each reads the clock once for every commit.

use std::sync::{Barrier, LazyLock, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, thread};

use tokio::task::JoinSet;

use super::Samples;

/// Random bytes, so that nobody gains by compressing them.
pub(crate) static RECORD: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::iter::repeat_with(|| fastrand::u8(..)).take(400).collect());

/// What a task commits to.
pub(crate) trait Log: Clone + Send + 'static {
    fn commit_record(&self) -> impl Future<Output = ()> + Send;
}

pub(crate) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// What the clients measured.
pub(crate) struct Timings {
    /// Commits a second.
    pub(crate) rate: f64,
    /// The time of every commit, for each client.
    pub(crate) latencies: Vec<Vec<Duration>>,
}

impl Timings {
    /// The suffixes of the names of the tables for [`Timings::figures`], and their titles.
    pub(crate) const TABLES: [(&str, &str); 3] =
        [("", "commits/s"), ("-p99", "p99, µs"), ("-p999", "p99.9, µs")];

    fn new(latencies: Vec<Vec<Duration>>, elapsed: Duration) -> Timings {
        let commits: usize = latencies.iter().map(Vec::len).sum();
        Timings { rate: commits as f64 / elapsed.as_secs_f64(), latencies }
    }

    /// Returns the rate, and the p99 and p99.9 of the latency in microseconds.
    pub(crate) fn figures(&self) -> [f64; 3] {
        let latencies = self.latencies.iter().flatten();
        let micros: Samples = latencies.map(|time| time.as_secs_f64() * 1e6).collect();
        [self.rate, micros.quantile(0.99), micros.quantile(0.999)]
    }
}

/// Runs each client as a task.
pub(crate) async fn tasks<L: Log>(log: &L, clients: usize, time: Duration) -> Timings {
    let start = Instant::now();
    let client = |log: L| async move {
        let (mut latencies, mut now) = (Vec::new(), start.elapsed());
        while latencies.is_empty() || now < time {
            log.commit_record().await;
            let began = mem::replace(&mut now, start.elapsed());
            latencies.push(now - began);
        }
        latencies
    };
    let running: JoinSet<_> = (0..clients).map(|_| client(log.clone())).collect();
    Timings::new(running.join_all().await, start.elapsed())
}

/// Runs each client as a thread. Starting and ending them is not measured.
pub(crate) fn threads(clients: usize, time: Duration, commit: impl Fn(usize) + Sync) -> Timings {
    let (barrier, start) = (Barrier::new(clients), OnceLock::new());
    let client = |index| {
        barrier.wait();
        let start = start.get_or_init(Instant::now);
        let (mut latencies, mut now) = (Vec::new(), start.elapsed());
        while now < time {
            commit(index);
            let began = mem::replace(&mut now, start.elapsed());
            latencies.push(now - began);
        }
        barrier.wait();
        (latencies, now)
    };
    let (latencies, ends): (_, Vec<_>) = thread::scope(|scope| {
        let running: Vec<_> = (0..clients).map(|i| scope.spawn(move || client(i))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).unzip()
    });
    Timings::new(latencies, ends.into_iter().fold(time, Duration::max))
}
