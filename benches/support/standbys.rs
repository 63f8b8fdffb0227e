//! The workload for a quorum: commits that three standby tasks acknowledge.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use commitwait::{Ack, Lsn};
use crossbeam_utils::CachePadded;

use super::quorums::AnyTwo;
use super::workloads::{runtime, sample};

/// On two tokio workers, `waiters` tasks each take the next position and await its flush. Each
/// standby acknowledges `step` more, in all three modes, whenever it is `waiters` behind. None
/// skips a step, so every contender gets the same replies for each commit.
#[derive(Clone, Copy)]
pub(crate) struct Commits {
    pub(crate) waiters: u64,
    pub(crate) step: u64,
    /// As in PostgreSQL's measurements: a standby's reply for the write is still in the socket when
    /// that for the flush comes, and one wait in 50 is for a position that is released already.
    pub(crate) like_postgres: bool,
}

pub(crate) struct Sample {
    /// The nanoseconds for each commit.
    pub(crate) nanos: f64,
    /// The number of commits, including those of the warm-up.
    pub(crate) all_commits: u64,
}

struct Arena<Q> {
    taken: CachePadded<AtomicU64>,
    quorum: Q,
}

impl Commits {
    pub(crate) const fn new(waiters: u64, step: u64) -> Commits {
        Commits { waiters, step, like_postgres: false }
    }

    /// Returns the nanoseconds for each commit.
    pub(crate) fn run<Q: AnyTwo>(self) -> f64 {
        self.sample::<Q>().nanos
    }

    pub(crate) fn sample<Q: AnyTwo>(self) -> Sample {
        let runtime = runtime();
        let arena =
            Arc::new(Arena { taken: CachePadded::new(AtomicU64::new(0)), quorum: Q::new() });
        for _ in 0..self.waiters {
            let arena = Arc::clone(&arena);
            runtime.spawn(async move {
                loop {
                    let lsn = arena.taken.fetch_add(1, Relaxed) + 1;
                    arena.quorum.wait(lsn).await;
                    if self.like_postgres && lsn.is_multiple_of(50) {
                        arena.quorum.wait(lsn).await;
                    }
                }
            });
        }
        let [mut timed, others @ ..] = [0, 1, 2].map(|index| Standby {
            connection: arena.quorum.connect(index),
            arena: Arc::clone(&arena),
            commits: self,
            position: 0,
        });
        for mut standby in others {
            runtime.spawn(async move { standby.follow(Duration::MAX).await });
        }
        let timed = runtime.spawn(async move {
            timed.follow(sample() / 4).await;
            timed.follow(sample()).await
        });
        let nanos = runtime.block_on(timed).unwrap();
        drop(runtime);
        Sample { nanos, all_commits: arena.taken.load(Relaxed) }
    }
}

struct Standby<Q: AnyTwo> {
    arena: Arc<Arena<Q>>,
    connection: Q::Standby,
    commits: Commits,
    position: u64,
}

impl<Q: AnyTwo> Standby<Q> {
    /// Acknowledges for `time`, and for every waiter at least once. Gives the time for each commit.
    async fn follow(&mut self, time: Duration) -> f64 {
        let Commits { waiters, step, like_postgres } = self.commits;
        let Arena { taken, quorum } = &*self.arena;
        let (start, from) = (Instant::now(), taken.load(Relaxed));
        while taken.load(Relaxed) < from + waiters || start.elapsed() < time {
            for _ in 0..64 {
                while taken.load(Relaxed) < self.position + waiters {
                    tokio::task::yield_now().await;
                }
                let (old, new) = (self.position, self.position + step);
                let replies =
                    [Ack { write: Lsn::new(new), ..Ack::applied(old) }, Ack::applied(new)];
                quorum.drain(&mut self.connection, &replies[usize::from(!like_postgres)..]);
                self.position = new;
            }
        }
        start.elapsed().as_nanos() as f64 / (taken.load(Relaxed) - from) as f64
    }
}
