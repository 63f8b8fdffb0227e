//! A service whose tasks share a pool, and each commit one row at a time.

use std::time::{Duration, Instant};

use commitwait::Mode;
use commitwait::postgres::{Monitor, Origin, Requirement, Token};
use deadpool_postgres::{Manager, Pool};
use tokio_postgres::{Config, NoTls};

use crate::support::harness::Samples;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Commit {
    Synchronous,
    /// The wait needs no token.
    Direct,
    /// The token's query is sent with `COMMIT`, so this needs an explicit transaction.
    Pipelined,
    /// The token's query is sent after the commit has returned.
    Separate,
    /// The commit is not replicated, so its rate is the most that the others could reach.
    Local,
}

impl Commit {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Commit::Synchronous => "`synchronous_commit = on`",
            Commit::Direct => "`wait_direct`",
            Commit::Pipelined => "`Token::commit`, then `wait`",
            Commit::Separate => "`Token::after_commit`, then `wait`",
            Commit::Local => "`local` alone, not replicated",
        }
    }

    pub(crate) fn polls(self) -> bool {
        !matches!(self, Commit::Synchronous | Commit::Local)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) tasks: usize,
    pub(crate) connections: usize,
    /// Whether `BEGIN` and `COMMIT` are sent, each with a round trip of its own.
    pub(crate) explicit: bool,
    /// The time to warm up for, which must be long enough for the queue at the pool to turn over.
    pub(crate) warm_up: Duration,
    pub(crate) time: Duration,
}

pub(crate) const FIGURES: [&str; 4] = ["commits/s", "p50, ms", "p99, ms", "polls/s"];

/// Gives the [`FIGURES`] of the commits that are reported within `load.time`, after a warm-up, or
/// `None` if there were none.
#[tokio::main]
pub(crate) async fn run(url: &str, policy: &str, way: Commit, load: Load) -> Option<[f64; 4]> {
    let mut config: Config = url.parse().unwrap();
    let level = if way == Commit::Synchronous { "on" } else { "local" };
    config.options(format!("-c synchronous_commit={level}"));
    let pool = Pool::builder(Manager::new(config, NoTls)).max_size(load.connections);
    let pool = pool.build().unwrap();
    let monitor = Monitor::connect(url).await.unwrap();
    let requirement = monitor.require(policy.parse().unwrap()).unwrap();

    let start = Instant::now() + load.warm_up;
    let window = start..start + load.time;
    let spawn = |_| {
        let (pool, window) = (pool.clone(), window.clone());
        let requirement = requirement.clone();
        tokio::spawn(async move {
            let mut latencies_ms = Vec::new();
            while Instant::now() < window.end {
                let began = Instant::now();
                commit(&pool, &requirement, way, load.explicit).await;
                if window.contains(&Instant::now()) {
                    latencies_ms.push(began.elapsed().as_secs_f64() * 1e3);
                }
            }
            latencies_ms
        })
    };
    let tasks: Vec<_> = (0..load.tasks).map(spawn).collect();

    tokio::time::sleep_until(window.start.into()).await;
    let polls_before = monitor.status().polls;
    tokio::time::sleep_until(window.end.into()).await;
    let polls = monitor.status().polls - polls_before;
    // Tasks that are still queued for a connection would not be counted.
    pool.close();
    let latencies_ms = Samples(futures::future::try_join_all(tasks).await.unwrap().concat());
    if latencies_ms.is_empty() {
        return None;
    }
    let seconds = load.time.as_secs_f64();
    let [p50, p99] = [0.5, 0.99].map(|share| latencies_ms.quantile(share));
    Some([latencies_ms.0.len() as f64 / seconds, p50, p99, polls as f64 / seconds])
}

async fn commit(pool: &Pool, requirement: &Requirement, way: Commit, explicit: bool) {
    let mut client = match pool.get().await {
        Err(_) if pool.is_closed() => return,
        client => client.unwrap(),
    };
    let insert = "INSERT INTO t (payload) VALUES (repeat('x', 100))";
    let insert = client.prepare_cached(insert).await.unwrap();
    let mut token = None;
    if explicit {
        let transaction = client.transaction().await.unwrap();
        transaction.execute(&insert, &[]).await.unwrap();
        match way {
            Commit::Pipelined => token = Some(Token::commit(transaction).await.unwrap()),
            _ => transaction.commit().await.unwrap(),
        }
    } else {
        client.execute(&insert, &[]).await.unwrap();
    }

    if way == Commit::Direct {
        let origin = Origin::direct(&client).await.unwrap();
        drop(client);
        requirement.wait_direct(origin, Mode::Flush).await.unwrap();
    } else if way.polls() {
        let token = match token {
            Some(token) => token,
            None => Token::after_commit(&client).await.unwrap(),
        };
        drop(client);
        requirement.wait(token, Mode::Flush).await.unwrap();
    }
}
