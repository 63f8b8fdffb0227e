//! Waits that start in order, nearly in order and in none, and that are cancelled at random. A
//! sweep skips what it takes to be in order, so these look for a wait that it should not have
//! skipped.

mod common;

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use commitwait::{Wait, Watermark, watermark};
use common::Probe;
use fastrand::Rng;

/// How far a wait's position may be ahead of that of the next one.
const DISORDER: [u64; 4] = [0, 3, 100, 5000];

#[test]
fn each_wait_is_woken_by_the_advance_that_covers_it_and_by_no_other() {
    // The crowds fit page 0, need the first row, and need the tree.
    for (disorder, crowd) in DISORDER.into_iter().flat_map(|d| [5, 40, 1300].map(|c| (d, c))) {
        let mut rng = Rng::with_seed(disorder + crowd as u64);
        let (publisher, mark) = watermark(0);
        let (mut waits, mut next, mut position) = (Vec::new(), 0, 0);
        for _ in 0..1500 {
            while waits.len() < crowd {
                next = position.max(next) + rng.u64(1..3);
                let lsn = next + rng.u64(..=disorder);
                waits.push((lsn, Probe::pending(mark.wait(lsn))));
            }
            if rng.bool() {
                waits.swap_remove(rng.usize(..crowd));
            }
            position += rng.u64(..8);
            publisher.advance(position);
            waits.retain(|(lsn, wait)| {
                let expected = usize::from(*lsn <= position);
                assert_eq!(wait.wakes(), expected, "{lsn} at {position}: {disorder}, {crowd}");
                *lsn > position
            });
            let lowest = waits.iter().map(|(lsn, _)| *lsn).min();
            assert_eq!(mark.lowest_awaited().map(u64::from), lowest);
        }
    }
}

/// A wait that is polled again only if it has been woken.
struct Sleeper<'a> {
    lsn: u64,
    wait: Probe<Wait<'a>>,
    wakes_seen: usize,
}

impl Sleeper<'_> {
    fn start(mark: &Watermark, lsn: u64) -> Option<Sleeper<'_>> {
        let mut wait = Probe::new(mark.wait(lsn));
        wait.poll().is_pending().then_some(Sleeper { lsn, wait, wakes_seen: 0 })
    }

    fn sleeps_on(&mut self) -> bool {
        let wakes = self.wait.wakes();
        std::mem::replace(&mut self.wakes_seen, wakes) == wakes || self.wait.poll().is_pending()
    }
}

#[test]
fn threads_that_wait_cancel_and_advance_at_once_lose_no_wake_up() {
    const THREADS: usize = 3;
    for (disorder, crowd) in DISORDER.into_iter().flat_map(|d| [2, 30, 500].map(|c| (d, c))) {
        let (publisher, mark) = watermark(0);
        let (next, at_rest) = (AtomicU64::new(1), Barrier::new(THREADS));
        // A thread that panicked would leave the others at the barrier, so each returns its count.
        let run = |seed| {
            let (mut rng, mut waits, mut lost) = (Rng::with_seed(seed), Vec::new(), 0);
            for step in 1..=2000 {
                for _ in waits.len()..crowd {
                    let lsn = next.fetch_add(1, SeqCst) + rng.u64(..=disorder);
                    waits.extend(Sleeper::start(&mark, lsn));
                }
                if !waits.is_empty() && rng.bool() {
                    waits.swap_remove(rng.usize(..waits.len()));
                }
                let lag = (THREADS * crowd - rng.usize(..=crowd.min(10))) as u64;
                publisher.advance(next.load(SeqCst).saturating_sub(lag));
                waits.retain_mut(Sleeper::sleeps_on);
                if step % 50 == 0 {
                    at_rest.wait();
                    waits.retain_mut(Sleeper::sleeps_on);
                    lost += waits.iter().filter(|wait| wait.lsn <= mark.get().get()).count();
                    at_rest.wait();
                }
            }
            lost
        };
        thread::scope(|scope| {
            let threads: [_; THREADS] = std::array::from_fn(|i| scope.spawn(move || run(i as u64)));
            assert_eq!(
                threads.map(|each| each.join().unwrap()),
                [0; THREADS],
                "{disorder}, {crowd}"
            );
        });
    }
}
