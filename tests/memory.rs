//! What waiting costs in memory.

mod common;

use std::task::Waker;
use std::time::Duration;

use allocation_counter::measure;
use commitwait::{Ack, Mode, Quorum, Wait, Watermark, watermark};
use common::{now, poll_with};

fn parked<F: Future + Unpin>(mut wait: F) -> F {
    assert!(poll_with(&mut wait, Waker::noop()).is_pending());
    wait
}

/// The most bytes that `run` has allocated at once, besides the futures in its vector.
fn peak_bytes<'a>(waiters: usize, run: impl FnOnce(&mut Vec<Wait<'a>>)) -> usize {
    let mut waits = Vec::with_capacity(waiters);
    measure(|| run(&mut waits)).bytes_max as usize
}

fn fill<'a>(waits: &mut Vec<Wait<'a>>, mark: &'a Watermark, waiters: usize) {
    waits.extend((0..waiters).map(|_| parked(mark.wait(1))));
}

#[test]
fn an_idle_watermark_is_small() {
    let bytes = measure(|| {
        let (publisher, mark) = watermark(0);
        publisher.advance(5);
        now(mark.wait(5)).unwrap();
    })
    .bytes_max;
    assert!(bytes <= 1024, "{bytes} bytes");
}

#[test]
fn memory_follows_the_waiters_alive_and_not_those_cancelled() {
    // The last two have just needed a new tier, which is the worst case.
    for (waiters, bytes_each) in [(200, 45), (10_000, 39), (16_000, 45), (250_000, 45)] {
        let (_publisher, mark) = watermark(0);
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes = peak_bytes(waiters, |waits| {
            fill(waits, &mark, waiters);
            for _ in 0..500_000 {
                waits[rng.usize(..waiters)] = parked(mark.wait(1));
            }
        });
        assert!(bytes <= 8192 + bytes_each * waiters, "{bytes} bytes for {waiters} waiters");
    }
}

#[test]
fn a_few_waiters_that_come_and_go_need_only_a_few_pages() {
    for waiters in [1, 8, 9, 65, 129] {
        let (_publisher, mark) = watermark(0);
        let bytes = peak_bytes(waiters, |waits| {
            fill(waits, &mark, waiters);
            (0..5000).for_each(|turn| waits[turn % waiters] = parked(mark.wait(1)));
        });
        assert!(bytes <= 10_240 + 45 * waiters, "{bytes} bytes for {waiters} waiters");
    }
}

#[test]
fn short_waits_among_stuck_ones_do_not_grow_it() {
    let (_publisher, mark) = watermark(0);
    let bytes = peak_bytes(10_000, |waits| {
        fill(waits, &mark, 9_900);
        for _ in 0..5000 {
            fill(waits, &mark, 100);
            waits.truncate(9_900);
        }
    });
    assert!(bytes <= 40 * 10_000, "{bytes} bytes");
}

#[test]
fn once_warm_nothing_allocates() {
    let quorum = Quorum::new("ANY 20 (*)".parse().unwrap());
    let mut standbys: Vec<_> = (0..40).map(|i| quorum.connect(i.to_string()).unwrap()).collect();
    let mut waits = Vec::with_capacity(2000);
    let mut round = |lsn: u64| {
        waits.extend((0..2000).map(|_| parked(quorum.wait_owned(lsn, Mode::Flush))));
        for standby in &mut standbys {
            standby.ack(Ack::flushed(lsn)).unwrap();
            standby.batch().ack(Ack::applied(lsn)).unwrap();
        }
        assert!(waits.drain(..).all(|wait| now(wait).is_ok()));
        quorum.wait_blocking_timeout(lsn, Mode::Apply, Duration::MAX).unwrap();
    };
    (1..10).for_each(&mut round);
    assert_eq!(measure(|| (10..60).for_each(round)).count_total, 0);
}

#[test]
fn once_warm_awaiting_demand_allocates_nothing() {
    let (publisher, mark) = watermark(0);
    let round = |lsn: u64| {
        drop(parked(publisher.demand()));
        let demands = [(); 10].map(|()| parked(parked(publisher.demand())));
        let wait = parked(mark.wait(lsn));
        assert!(demands.into_iter().all(|demand| now(demand).is_ok()));
        publisher.advance(lsn);
        now(wait).unwrap();
    };
    round(1);
    assert_eq!(measure(|| (2..1000).for_each(round)).count_total, 0);
}

#[test]
fn acknowledging_allocates_nothing_under_expressions_and_requirements() {
    let zones = "2 OF (ANY 2 (0, 1, 2), FIRST 1 (3, 4), ANY 1 (5) OR ANY 20 (*))";
    let quorum = Quorum::new(zones.parse().unwrap());
    let requirement = quorum.require(format!("{zones} AND ANY 40 (*)").parse().unwrap()).unwrap();
    let named = quorum.standby_watermark("7", Mode::Apply).unwrap();
    let mut standbys: Vec<_> = (0..40).map(|i| quorum.connect(i.to_string()).unwrap()).collect();
    let mut round = |lsn: u64| {
        let waits =
            (parked(quorum.wait(lsn, Mode::Flush)), parked(requirement.wait(lsn, Mode::Flush)));
        standbys.iter_mut().for_each(|standby| standby.ack(Ack::applied(lsn)).unwrap());
        assert!(now(waits.0).is_ok() && now(waits.1).is_ok() && named.get().get() == lsn);
    };
    round(1);
    assert_eq!(measure(|| (2..60).for_each(round)).count_total, 0);
}

#[test]
fn requirements_and_standbys_watermarks_that_were_dropped_keep_no_memory() {
    let quorum = Quorum::new("a".parse().unwrap());
    let mut a = quorum.connect("a").unwrap();
    let kept = measure(|| {
        for lsn in 1..1000 {
            let _requirement = quorum.require("a".parse().unwrap()).unwrap();
            let _mark = quorum.standby_watermark(lsn.to_string(), Mode::Flush).unwrap();
            a.ack(Ack::flushed(lsn)).unwrap();
        }
    });
    assert!(kept.bytes_current < 16 << 10, "{kept:?}");
}
