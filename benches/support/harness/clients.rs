//! Clients that each commit, wait and repeat. Each reads the clock once for every commit.

use std::sync::{Barrier, LazyLock, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, thread};

use tokio::task::JoinSet;

use super::Samples;
use super::machine::idle_time;

/// Random bytes, so that nobody gains by compressing them.
pub(crate) static RECORD: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::iter::repeat_with(|| fastrand::u8(..)).take(400).collect());

/// If every client waits this long for a commit, the run says that the disk has stalled.
const STALL: Duration = Duration::from_secs(1);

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
    /// How many of the machine's cores were busy, on average. This takes in servers, and the kernel.
    pub(crate) busy_cores: f64,
}

impl Timings {
    /// The suffixes of the names of the tables for [`Timings::figures`], and their titles.
    pub(crate) const TABLES: [(&str, &str); 3] =
        [("", "commits/s"), ("-cpu", "CPU for a commit, µs"), ("-p99", "p99, µs")];

    fn new(latencies: Vec<Vec<Duration>>, elapsed: Duration, idle: Duration) -> Timings {
        let longest = latencies.iter().filter_map(|client| client.iter().max());
        if let Some(wait) = longest.min().filter(|wait| **wait >= STALL) {
            eprintln!("the disk seems to have stalled: every client waited {wait:.1?} or more");
        }
        let commits: usize = latencies.iter().map(Vec::len).sum();
        let cores = thread::available_parallelism().unwrap().get() as f64;
        let busy_cores = (cores - idle.div_duration_f64(elapsed)).max(0.0);
        Timings { rate: commits as f64 / elapsed.as_secs_f64(), latencies, busy_cores }
    }

    /// Returns the rate, and in microseconds the CPU time for a commit and the p99 of the latency.
    pub(crate) fn figures(&self) -> [f64; 3] {
        let latencies = self.latencies.iter().flatten();
        let micros: Samples = latencies.map(|time| time.as_secs_f64() * 1e6).collect();
        [self.rate, self.busy_cores * 1e6 / self.rate, micros.quantile(0.99)]
    }
}

/// Runs each client as a task.
pub(crate) async fn tasks<L: Log>(log: &L, clients: usize, time: Duration) -> Timings {
    tasks_on(std::iter::repeat_n(log.clone(), clients), time).await
}

/// Runs a task for each of `logs`.
pub(crate) async fn tasks_on<L: Log>(logs: impl Iterator<Item = L>, time: Duration) -> Timings {
    let (idle, start) = (idle_time(), Instant::now());
    let client = |log: L| async move {
        let (mut latencies, mut now) = (Vec::new(), start.elapsed());
        while latencies.is_empty() || now < time {
            log.commit_record().await;
            let began = mem::replace(&mut now, start.elapsed());
            latencies.push(now - began);
        }
        latencies
    };
    let running: JoinSet<_> = logs.map(client).collect();
    Timings::new(running.join_all().await, start.elapsed(), idle_time() - idle)
}

/// Runs each client as a thread. Starting and ending them is not measured.
pub(crate) fn threads(clients: usize, time: Duration, commit: impl Fn(usize) + Sync) -> Timings {
    let (barrier, start, idle) = (Barrier::new(clients), OnceLock::new(), OnceLock::new());
    let client = |index| {
        barrier.wait();
        let (idle_before, start) = start.get_or_init(|| (idle_time(), Instant::now()));
        let (mut latencies, mut now) = (Vec::new(), start.elapsed());
        while latencies.is_empty() || now < time {
            commit(index);
            let began = mem::replace(&mut now, start.elapsed());
            latencies.push(now - began);
        }
        barrier.wait();
        idle.get_or_init(|| idle_time() - *idle_before);
        (latencies, now)
    };
    let (latencies, ends): (_, Vec<_>) = thread::scope(|scope| {
        let running: Vec<_> = (0..clients).map(|i| scope.spawn(move || client(i))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).unzip()
    });
    Timings::new(latencies, ends.into_iter().fold(time, Duration::max), idle.into_inner().unwrap())
}
