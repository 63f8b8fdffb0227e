//! Clients that each commit, wait and repeat. Each reads the clock once for every commit.

use std::sync::{Barrier, LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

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

/// Runs each client as a task, and returns commits a second.
pub(crate) async fn tasks<L: Log>(log: &L, clients: usize, time: Duration) -> f64 {
    let start = Instant::now();
    let client = |log: L| async move {
        let mut commits = 0;
        while commits == 0 || start.elapsed() < time {
            log.commit_record().await;
            commits += 1;
        }
        commits
    };
    let running: JoinSet<u64> = (0..clients).map(|_| client(log.clone())).collect();
    running.join_all().await.iter().sum::<u64>() as f64 / start.elapsed().as_secs_f64()
}

/// Runs each client as a thread, and returns commits a second. Starting and ending them is not
/// measured.
pub(crate) fn threads(clients: usize, time: Duration, commit: impl Fn(usize) + Sync) -> f64 {
    let (barrier, start) = (Barrier::new(clients), OnceLock::new());
    let client = |index| {
        barrier.wait();
        let (start, mut commits) = (start.get_or_init(Instant::now), 0_u64);
        while start.elapsed() < time {
            commit(index);
            commits += 1;
        }
        let elapsed = start.elapsed();
        barrier.wait();
        (commits, elapsed)
    };
    let (commits, elapsed) = thread::scope(|scope| {
        let running: Vec<_> = (0..clients).map(|i| scope.spawn(move || client(i))).collect();
        let ended = running.into_iter().map(|thread| thread.join().unwrap());
        ended.fold((0, time), |all, one| (all.0 + one.0, all.1.max(one.1)))
    });
    commits as f64 / elapsed.as_secs_f64()
}
