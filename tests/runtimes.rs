//! Waits on real executors and threads. A lost wake-up hangs these tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use commitwait::{Ack, Mode, Publisher, Quorum, Watermark, watermark};
use futures::executor::block_on;
use futures::future::{FutureExt, join_all};

const CLIENTS: usize = 300;
const COMMITS: usize = 200;

/// A log whose publishers advance only on demand, so that nothing hides a lost wake-up.
#[derive(Clone)]
struct Log {
    end: Arc<AtomicU64>,
    flushed: Watermark,
}

impl Log {
    fn run(clients: impl FnOnce(&Log)) {
        let (publisher, flushed) = watermark(0);
        let log = Log { end: Arc::default(), flushed };
        thread::scope(|scope| {
            scope.spawn(|| log.flush_on_demand(&publisher));
            scope.spawn(|| log.flush_on_demand(&publisher));
            let _stop = Stop(&publisher);
            clients(&log);
            assert_eq!(log.flushed.waiting(), 0);
        });
    }

    fn flush_on_demand(&self, publisher: &Publisher) {
        while block_on(publisher.demand()).is_ok() {
            let end = self.end.load(SeqCst);
            publisher.advance(fastrand::u64(end.saturating_sub(50)..=end));
            thread::yield_now();
        }
    }

    fn append(&self) -> u64 {
        self.end.fetch_add(1, SeqCst) + 1
    }

    async fn client(self) {
        for _ in 0..COMMITS {
            // A cancelled wait, so that slots change hands under the sweeps.
            self.flushed.wait(self.append()).now_or_never();
            let lsn = self.append();
            assert!(self.flushed.wait(lsn).await.unwrap().get() >= lsn);
        }
    }
}

/// Ends the publishers even if a client fails.
struct Stop<'a>(&'a Publisher);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.close("done");
    }
}

#[test]
fn on_tokio() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    Log::run(|log| {
        let clients = (0..CLIENTS).map(|_| runtime.spawn(log.clone().client()));
        runtime.block_on(join_all(clients)).into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn on_smol() {
    Log::run(|log| {
        smol::block_on(join_all((0..CLIENTS).map(|_| smol::spawn(log.clone().client()))));
    });
}

#[test]
fn on_the_futures_executor() {
    Log::run(|log| _ = block_on(join_all((0..CLIENTS).map(|_| log.clone().client()))));
}

#[test]
fn on_blocked_threads() {
    Log::run(|log| {
        let commit = |_| {
            let lsn = log.append();
            assert!(log.flushed.wait_blocking(lsn).unwrap().get() >= lsn);
        };
        thread::scope(|scope| {
            (0..16).for_each(|_| _ = scope.spawn(|| (0..COMMITS).for_each(commit)))
        });
    });
}

#[test]
fn a_blocked_thread_is_woken_with_or_without_a_timeout() {
    let (publisher, mark) = watermark(0);
    let flusher = thread::spawn(move || {
        for lsn in [10, 20] {
            block_on(publisher.demand()).unwrap();
            publisher.advance(lsn);
        }
    });
    assert_eq!(mark.wait_blocking(1).unwrap().get(), 10);
    assert_eq!(mark.wait_blocking_timeout(11, Duration::MAX).unwrap().get(), 20);
    flusher.join().unwrap();
}

/// Each commit needs two acknowledgements that race each other, a policy change and a reconnect.
#[test]
fn a_quorum_under_churn_neither_stalls_nor_releases_early() {
    let quorum = Quorum::new("ANY 2 (a, b, c)".parse().unwrap());
    let (written, log) = watermark(0);
    let stored = [const { AtomicU64::new(0) }; 2];
    thread::scope(|scope| {
        let _stop = Stop(&written);
        for (name, stored) in ["a", "b"].into_iter().zip(&stored) {
            let (quorum, log) = (&quorum, &log);
            scope.spawn(move || {
                let mut standby = quorum.connect(name).unwrap();
                while let Ok(lsn) = log.wait_blocking(stored.load(SeqCst) + 1) {
                    if fastrand::u8(..10) == 0 {
                        standby = quorum.connect(name).unwrap();
                    }
                    if fastrand::u8(..10) == 0 {
                        let policy = fastrand::choice(["ANY 2 (*)", "FIRST 2 (b, c, a)"]).unwrap();
                        quorum.set_policy(policy.parse().unwrap());
                    }
                    stored.store(lsn.get(), SeqCst);
                    standby.ack(Ack::flushed(lsn)).unwrap();
                }
            });
        }
        for lsn in 1..=20_000 {
            written.advance(lsn);
            assert!(quorum.wait_blocking(lsn, Mode::Flush).unwrap().is_replicated());
            assert!(stored.iter().all(|stored| stored.load(SeqCst) >= lsn));
        }
    });
}

/// A large quorum skips most counts. Here every acknowledgement is needed, or one commit stalls.
#[test]
fn a_large_quorum_neither_stalls_nor_releases_early() {
    for policy in ["ANY 6 (*)", "FIRST 6 (*)"] {
        let quorum = Quorum::new(policy.parse().unwrap());
        let mut standbys: Vec<_> = (0..8).map(|i| quorum.connect(i.to_string()).unwrap()).collect();
        let (written, log) = watermark(0);
        let stored = [const { AtomicU64::new(0) }; 6];
        thread::scope(|scope| {
            let _stop = Stop(&written);
            for (standbys, stored) in standbys.chunks_mut(3).zip(stored.chunks(3)) {
                let log = &log;
                scope.spawn(move || {
                    while let Ok(lsn) = log.wait_blocking(stored[0].load(SeqCst) + 1) {
                        for (standby, stored) in standbys.iter_mut().zip(stored) {
                            if fastrand::u8(..10) == 0 {
                                standby.ack(Ack::flushed(fastrand::u64(..lsn.get()))).unwrap();
                            }
                            stored.store(lsn.get(), SeqCst);
                            standby.ack(Ack::flushed(lsn)).unwrap();
                        }
                    }
                });
            }
            for lsn in 1..=5000 {
                written.advance(lsn);
                quorum.wait_blocking(lsn, Mode::Flush).unwrap();
                assert!(stored.iter().all(|stored| stored.load(SeqCst) >= lsn));
            }
        });
    }
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_loop_over_covered_waits_yields_but_a_blocking_one_never_needs_to() {
    let (_publisher, mark) = watermark(1);
    let quorum = Quorum::new(commitwait::Policy::none());
    for on_quorum in [false, true] {
        let other = tokio::spawn(async {});
        for _ in 0..1000 {
            match on_quorum {
                true => assert!(quorum.wait(1, Mode::Flush).await.is_ok()),
                false => assert!(mark.wait(1).await.is_ok()),
            }
        }
        assert!(other.is_finished());
    }
    assert!((0..1000).all(|_| mark.wait_blocking(1).is_ok()));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn with_the_budget_spent_only_a_wait_that_has_slept_may_end() {
    use tokio::task::coop::{consume_budget, has_budget_remaining};

    let quorum = Quorum::new("a".parse().unwrap());
    let mark = quorum.watermark(Mode::Flush);
    let (mut plain, mut commit) = (mark.wait(1), quorum.wait(1, Mode::Flush));
    assert!((&mut plain).now_or_never().is_none() && (&mut commit).now_or_never().is_none());
    quorum.connect("a").unwrap().ack(Ack::flushed(1)).unwrap();
    quorum.close("done");

    while has_budget_remaining() {
        consume_budget().await;
    }
    assert!(plain.now_or_never().is_some() && commit.now_or_never().is_some());
    assert!(mark.closed().now_or_never().is_none());
}

/// Checked by the compiler.
fn _handles_and_futures_cross_threads() {
    use commitwait::*;

    fn future<F: futures::future::FusedFuture + Unpin + Send + Sync>() {}
    fn shared<T: Clone + Send + Sync + std::fmt::Debug + 'static>() {}
    fn owned<T: Send + Sync + 'static>() {}

    future::<Wait>();
    future::<OwnedWait>();
    future::<Closed>();
    future::<Demand>();
    future::<QuorumWait>();
    future::<OwnedQuorumWait>();
    future::<Changed>();
    shared::<Watermark>();
    shared::<Publisher>();
    shared::<Tracker>();
    shared::<Quorum>();
    shared::<WaitError>();
    shared::<Policy>();
    shared::<QuorumStatus>();
    owned::<StandbyHandle>();
    owned::<OwnedWait>();
    owned::<OwnedQuorumWait>();
    owned::<Positions>();
}
