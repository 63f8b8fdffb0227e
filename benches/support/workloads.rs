//! What the contenders are made to do. Every workload gives nanoseconds for each wait.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::contenders::Contender;
use super::harness::sample_time;

/// Returns how long one sample is measured for, where the workload has no end of its own.
pub(crate) fn sample() -> Duration {
    sample_time(40)
}

/// Makes a runtime with no I/O driver and no timers, which a worker would poll at every yield.
pub(crate) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(WORKERS.get()).build().unwrap()
}

thread_local! {
    static WORKERS: Cell<usize> = const { Cell::new(2) };
}

/// Sets how many workers the runtimes have that this thread makes from now on.
pub(crate) fn set_workers(workers: usize) {
    WORKERS.set(workers);
}

#[derive(Clone, Copy)]
pub(crate) enum Workload {
    /// On two tokio workers, `waiters` tasks each take the next position and await it. A publisher
    /// task advances by `step` whenever all of them are outstanding.
    Tasks { waiters: u64, step: u64 },
    /// Each plain thread registers `batch` waits, advances over them and completes them.
    Threads { threads: u64, batch: u64 },
    /// One thread registers `waiters` waits, then advances by 64 and completes them.
    Drain { waiters: u64, shuffled: bool },
    /// One thread keeps `waiters` waits parked, and replaces the oldest or a random one.
    Cancel { waiters: u64, random: bool },
}

impl Workload {
    pub(crate) fn run<C: Contender>(self) -> f64 {
        check::<C>();
        let (elapsed, waits) = match self {
            Workload::Tasks { waiters, step } => tasks::<C>(waiters, step),
            Workload::Threads { threads: count, batch } => threads::<C>(count, batch),
            Workload::Drain { waiters, shuffled } => drain::<C>(waiters, shuffled),
            Workload::Cancel { waiters, random } => cancel::<C>(waiters, random),
        };
        elapsed.as_nanos() as f64 / waits as f64
    }
}

/// A contender and the counter that hands out positions, on cache lines of their own.
#[repr(C, align(128))]
struct Arena<C> {
    taken: CachePadded<AtomicU64>,
    last: CachePadded<AtomicU64>,
    contender: C,
}

impl<C: Contender> Arena<C> {
    fn new(waiters: u64) -> Arena<C> {
        Arena {
            taken: CachePadded::new(AtomicU64::new(0)),
            last: CachePadded::new(AtomicU64::new(u64::MAX)),
            contender: C::new(waiters as usize),
        }
    }

    /// Takes `count` new positions, and returns the first.
    fn take(&self, count: u64) -> u64 {
        self.taken.fetch_add(count, Relaxed) + 1
    }

    fn is_over(&self, lsn: u64) -> bool {
        lsn > self.last.load(Relaxed)
    }
}

/// Panics unless `C` wakes and completes exactly the waits that an advance covers.
fn check<C: Contender>() {
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    // A contender may have a task of its own, which runs whenever this one yields.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _context = runtime.enter();
    let contender = C::new(8);
    let start = |lsn| (lsn, Box::pin(contender.wait(lsn)), Arc::new(Woken(true.into())));
    let mut waits = Vec::from([3, 1, 8, 2, 5, 7].map(start));
    for position in [0, 1, 4, 6, 8] {
        contender.advance(position);
        runtime.block_on(tokio::task::yield_now());
        waits.retain_mut(|(lsn, wait, woken)| {
            let waker = Waker::from(Arc::clone(woken));
            let is_done = woken.0.swap(false, Relaxed)
                && wait.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
            assert_eq!(is_done, *lsn <= position, "the wait for {lsn} at {position}");
            !is_done
        });
    }
}

fn tasks<C: Contender>(waiters: u64, step: u64) -> (Duration, u64) {
    let runtime = runtime();
    let arena = Arc::new(runtime.block_on(async { Arena::<C>::new(waiters) }));
    for _ in 0..waiters {
        let arena = Arc::clone(&arena);
        runtime.spawn(async move {
            loop {
                arena.contender.wait(arena.take(1)).await;
            }
        });
    }
    let publisher = runtime.spawn(async move {
        let mut position = 0;
        // Each round turns over every waiter at least once. The first one warms up.
        let mut round = async |time: Duration| {
            let (start, from) = (Instant::now(), position);
            while position < from + waiters || start.elapsed() < time {
                for _ in 0..64 {
                    while arena.taken.load(Relaxed) < position + waiters {
                        tokio::task::yield_now().await;
                    }
                    position += step;
                    arena.contender.advance(position);
                }
            }
            (start.elapsed(), position - from)
        };
        round(sample() / 4).await;
        round(sample()).await
    });
    runtime.block_on(publisher).unwrap()
}

fn threads<C: Contender>(threads: u64, batch: u64) -> (Duration, u64) {
    let arena = Arena::<C>::new(threads * batch);
    let ready = Barrier::new(threads as usize + 1);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let mut waits = Waits::new(batch);
                ready.wait();
                while let first = arena.take(batch)
                    && !arena.is_over(first)
                {
                    (0..batch).for_each(|i| waits.start(i, arena.contender.wait(first + i)));
                    arena.contender.advance(first + batch - 1);
                    (0..batch).for_each(|i| waits.finish(i));
                }
            });
        }
        ready.wait();
        thread::sleep(sample() / 4);
        let (start, from) = (Instant::now(), arena.taken.load(Relaxed));
        while arena.taken.load(Relaxed) == from || start.elapsed() < sample() {
            thread::sleep(sample());
        }
        let (elapsed, to) = (start.elapsed(), arena.taken.load(Relaxed));
        arena.last.store(to, Relaxed);
        (elapsed, to - from)
    })
}

fn drain<C: Contender>(waiters: u64, shuffled: bool) -> (Duration, u64) {
    let contender = C::new(waiters as usize);
    let mut waits = Waits::new(waiters);
    let mut order: Vec<_> = (0..waiters).collect();
    if shuffled {
        fastrand::Rng::with_seed(1).shuffle(&mut order);
    }
    let mut base = 0;
    repeat(waiters, || {
        order.iter().for_each(|&i| waits.start(i, contender.wait(base + i + 1)));
        for first in (0..waiters).step_by(64) {
            let end = waiters.min(first + 64);
            contender.advance(base + end);
            (first..end).for_each(|i| waits.finish(i));
        }
        base += waiters;
    })
}

fn cancel<C: Contender>(waiters: u64, random: bool) -> (Duration, u64) {
    let contender = C::new(waiters as usize);
    let mut waits = Waits::new(waiters);
    (0..waiters).for_each(|i| waits.start(i, contender.wait(i + 1)));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut lsn = waiters;
    repeat(waiters, || {
        for oldest in 0..waiters {
            lsn += 1;
            waits.start(if random { rng.u64(..waiters) } else { oldest }, contender.wait(lsn));
        }
    })
}

/// Runs `round`, which makes `waits` waits, once to warm up and then for a sample's time.
fn repeat(waits: u64, mut round: impl FnMut()) -> (Duration, u64) {
    round();
    let (start, mut total) = (Instant::now(), 0);
    while start.elapsed() < sample() {
        round();
        total += waits;
    }
    (start.elapsed(), total)
}

/// Futures that are polled by hand, with a waker that is counted like a task's and does nothing.
pub(crate) struct Waits<F> {
    futures: Vec<Pin<Box<Option<F>>>>,
    waker: Waker,
}

#[repr(align(128))]
struct Idle;

/// `Waker::noop` would be free to clone, which no real waker is.
impl Wake for Idle {
    fn wake(self: Arc<Self>) {}
}

pub(crate) fn idle_waker() -> Waker {
    Arc::new(Idle).into()
}

impl<F: Future> Waits<F> {
    pub(crate) fn new(count: u64) -> Waits<F> {
        Waits { futures: (0..count).map(|_| Box::pin(None)).collect(), waker: idle_waker() }
    }

    /// Cancels whatever is at `index`, and polls `future` once in its place.
    pub(crate) fn start(&mut self, index: u64, future: F) {
        self.futures[index as usize].set(Some(future));
        self.poll(index);
    }

    pub(crate) fn finish(&mut self, index: u64) {
        while !self.poll(index) {
            thread::yield_now();
        }
    }

    fn poll(&mut self, index: u64) -> bool {
        let slot = &mut self.futures[index as usize];
        let mut cx = Context::from_waker(&self.waker);
        let done = slot.as_mut().as_pin_mut().is_none_or(|future| future.poll(&mut cx).is_ready());
        if done {
            slot.set(None);
        }
        done
    }
}
