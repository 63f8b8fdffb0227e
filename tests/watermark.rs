//! What a watermark promises, on one thread.

mod common;

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, task::Poll};

use commitwait::{Lsn, Tracker, WaitErrorKind, watermark};
use common::{Probe, now, park_with};
use futures::StreamExt;
use futures::future::FusedFuture;
use futures::stream::FusedStream;

#[test]
fn an_advance_returns_the_previous_position_and_never_lowers_it() {
    let (publisher, mark) = watermark(5);
    assert_eq!([10, 7, 10].map(|lsn| publisher.advance(lsn).get()), [5, 10, 10]);
    assert_eq!(now(mark.wait(3)).unwrap(), Lsn::new(10));
}

#[test]
fn only_the_covered_waiters_are_woken() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Both ends of the range of positions, and enough waiters for three tiers.
        let base = [0, u64::MAX - 1000][seed as usize % 2];
        let most = [50, 2000, 20_000][seed as usize % 3];
        let (publisher, mark) = watermark(base);
        let mut waits = Vec::new();
        let mut position = base;
        while position < base + 1000 {
            for _ in 0..rng.usize(..=most - waits.len()) {
                let lsn = rng.u64(position + 1..=base + 1000);
                waits.push((lsn, Probe::pending(mark.wait(lsn))));
            }
            waits.retain(|_| rng.u8(..10) > 0);
            assert_eq!(mark.waiting(), waits.len(), "seed {seed}");

            position += rng.u64(1..=150).min(base + 1000 - position);
            publisher.advance(position);
            for (_, wait) in waits.extract_if(.., |(lsn, _)| *lsn <= position) {
                assert_eq!(wait.finish().unwrap().get(), position, "seed {seed}");
            }
            assert!(waits.iter().all(|(_, wait)| wait.wakes() == 0), "seed {seed}");
        }
    }
}

#[test]
fn the_highest_position_can_be_waited_for() {
    let (publisher, mark) = watermark(0);
    let mut waits: Vec<_> = (0..100).map(|_| Probe::pending(mark.wait(Lsn::MAX))).collect();
    publisher.advance(u64::MAX - 1);
    waits.iter_mut().for_each(Probe::assert_asleep);
    publisher.advance(Lsn::MAX);
    assert!(waits.into_iter().all(|wait| wait.finish().unwrap() == Lsn::MAX));
}

#[test]
fn the_waker_of_the_latest_poll_is_woken() {
    let (publisher, mark) = watermark(0);
    let moved = Probe::pending(park_with(mark.wait(1), || panic!("the old waker was woken")));
    publisher.advance(1);
    moved.finish().unwrap();
}

#[test]
fn a_cancelled_wait_lets_go_of_its_waker() {
    let (publisher, mark) = watermark(0);
    let mut wait = Probe::pending(mark.wait(1));
    assert!(wait.is_registered());
    wait.future = mark.wait(1);
    assert!(!wait.is_registered());
    publisher.advance(1);
    assert_eq!(wait.wakes(), 0);

    let (mut closed, mut demand) =
        (Probe::pending(mark.closed()), Probe::pending(publisher.demand()));
    (closed.future, demand.future) = (mark.closed(), publisher.demand());
    assert!(!closed.is_registered() && !demand.is_registered());
}

#[test]
fn dropping_a_woken_wait_leaves_the_next_in_its_slot_alone() {
    let (publisher, mark) = watermark(0);
    let woken = Probe::pending(mark.wait(1));
    publisher.advance(1);
    let next = Probe::pending(mark.wait(2));
    drop(woken);
    assert_eq!((next.wakes(), mark.waiting()), (0, 1));
    publisher.advance(2);
    next.finish().unwrap();
}

#[test]
fn a_waker_may_call_back_in() {
    let (publisher, mark) = watermark(0);
    let second = Probe::pending(mark.wait(2));
    let cancelled = Mutex::new(Some(Probe::pending(mark.wait_owned(9))));
    let started = Arc::new(Mutex::new(None));
    let (inner, started_inside) = (publisher.clone(), Arc::clone(&started));
    let _first = park_with(mark.wait(1), move || {
        cancelled.lock().unwrap().take();
        *started_inside.lock().unwrap() = Some(Probe::pending(inner.watermark().wait_owned(3)));
        inner.advance(2);
    });
    publisher.advance(1);
    second.finish().unwrap();
    assert_eq!(mark.waiting(), 1);
    publisher.advance(3);
    started.lock().unwrap().take().unwrap().finish().unwrap();
}

/// The page looks empty, though the sweep has yet to free all but one of its slots.
#[test]
fn a_waker_finds_room_while_its_own_sweep_holds_the_page() {
    let (publisher, mark) = watermark(0);
    let started = Arc::new(Mutex::new(Vec::new()));
    let (inner, started_inside) = (mark.clone(), Arc::clone(&started));
    let _first = park_with(mark.wait(1), move || {
        started_inside.lock().unwrap().extend((0..3).map(|_| Probe::pending(inner.wait_owned(2))));
    });
    let _others: Vec<_> = (0..63).map(|_| Probe::pending(mark.wait(1))).collect();
    publisher.advance(1);
    assert_eq!(mark.waiting(), 3);
    publisher.advance(2);
    assert!(started.lock().unwrap().drain(..).all(|wait| wait.finish().is_ok()));
}

#[test]
fn a_waker_that_panics_does_not_keep_the_others_asleep() {
    let (publisher, mark) = watermark(0);
    let (mut bad, mut good) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        bad.push(park_with(mark.wait(1), || std::panic::resume_unwind(Box::new("bad waker"))));
        good.extend((0..100).map(|_| Probe::pending(mark.wait(1))));
    }
    let later = Probe::pending(mark.wait(2));

    let panic = catch_unwind(AssertUnwindSafe(|| publisher.advance(1))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"bad waker"));
    assert!(good.into_iter().all(|wait| wait.finish().is_ok()));
    publisher.advance(2);
    later.finish().unwrap();
}

#[test]
fn shutdown_is_outcome_unknown_with_the_first_cause() {
    let (publisher, mark) = watermark(10);
    let wait = Probe::pending(mark.wait(20));
    publisher.close(io::Error::other("disk on fire"));
    publisher.close("too late");
    drop(publisher);

    for error in [wait.finish().unwrap_err(), now(mark.wait(20)).unwrap_err()] {
        assert_eq!(error.kind(), WaitErrorKind::Closed);
        assert_eq!((error.reached().get(), error.target().get()), (10, 20));
        assert!(error.source().unwrap().is::<io::Error>());
        assert_eq!(
            error.to_string(),
            "outcome unknown: waited for 0/14, but the wait was ended at 0/A: disk on fire"
        );
    }
}

#[test]
fn dropping_the_last_publisher_closes() {
    let (publisher, mark) = watermark(0);
    let (mut wait, mut closed) = (Probe::pending(mark.wait(1)), Probe::pending(mark.closed()));
    let last = publisher.clone();
    drop(publisher);
    wait.assert_asleep();
    closed.assert_asleep();
    assert!(!mark.is_closed());

    drop(last);
    assert_eq!(wait.finish().unwrap_err().kind(), WaitErrorKind::Dropped);
    closed.finish();
    assert!(mark.is_closed());
}

#[test]
fn after_a_rewind_an_old_wait_does_not_succeed_on_new_data() {
    let (publisher, mark) = watermark(0);
    let (covered, lost) = (Probe::pending(mark.wait(10)), Probe::pending(mark.wait(20)));
    publisher.advance(10);
    publisher.close("rewound");
    assert_eq!(publisher.advance(30), Lsn::new(10));

    assert_eq!(mark.get(), Lsn::new(10));
    assert!(covered.finish().is_ok() && lost.finish().is_err());
}

#[test]
fn a_finished_wait_is_fused() {
    let (publisher, mark) = watermark(0);
    let mut wait = Probe::pending(mark.wait(1));
    assert!(!wait.future.is_terminated());
    publisher.advance(1);
    assert!(wait.poll().is_ready());
    assert!(wait.future.is_terminated() && wait.poll().is_pending());
}

#[test]
fn a_wait_that_times_out_is_outcome_unknown() {
    let (_publisher, mark) = watermark(3);
    let error = mark.wait_blocking_timeout(4, Duration::from_millis(1)).unwrap_err();
    assert_eq!((error.kind(), error.reached().get()), (WaitErrorKind::TimedOut, 3));
    assert_eq!(mark.waiting(), 0);
    assert!(mark.wait_blocking_timeout(3, Duration::ZERO).is_ok());
}

#[test]
fn demand_is_a_live_wait_above_the_position() {
    let (publisher, mark) = watermark(5);
    let mut demand = Probe::pending(publisher.demand());
    let _closed = Probe::pending(mark.closed());
    now(mark.wait(5)).unwrap();
    demand.assert_asleep();

    let mut waits: Vec<_> = (6..200).map(|lsn| Probe::pending(mark.wait(lsn))).collect();
    demand.finish().unwrap();
    publisher.advance(198);
    now(publisher.demand()).unwrap();

    waits.pop();
    let demand = Probe::pending(publisher.demand());
    publisher.close("stop");
    assert_eq!(demand.finish().unwrap_err().kind(), WaitErrorKind::Closed);
}

#[test]
fn each_demander_is_woken_once_however_many_wait() {
    let (publisher, mark) = watermark(0);
    let mut demands: Vec<_> = (0..100).map(|_| Probe::pending(publisher.demand())).collect();
    demands.drain(10..20);
    let _waits: Vec<_> = (1..200).map(|lsn| Probe::pending(mark.wait(lsn))).collect();
    assert!(demands.into_iter().all(|demand| demand.finish().is_ok()));
}

#[test]
fn the_wakers_of_demanders_may_start_waits() {
    let (publisher, mark) = watermark(0);
    let started = Arc::new(Mutex::new(Vec::new()));
    let _demands = [(); 2].map(|()| {
        let (mark, started) = (mark.clone(), Arc::clone(&started));
        park_with(publisher.demand(), move || {
            let wait = Probe::pending(mark.wait_owned(2));
            started.lock().unwrap().push(wait);
        })
    });
    let _wait = Probe::pending(mark.wait(1));
    assert_eq!(started.lock().unwrap().len(), 2);
}

#[test]
fn a_demander_whose_waker_panics_keeps_no_other_asleep() {
    let (publisher, mark) = watermark(0);
    let faulty = park_with(publisher.demand(), || panic!("a faulty waker"));
    let other = Probe::pending(publisher.demand());
    assert!(catch_unwind(AssertUnwindSafe(|| Probe::pending(mark.wait(1)))).is_err());
    assert_eq!(other.wakes(), 1);

    // The next demander takes the same slot, which this thread must not think it is still waking.
    drop(faulty);
    let next = Probe::pending(publisher.demand());
    let _wait = Probe::pending(mark.wait(1));
    next.finish().unwrap();
}

#[test]
fn positions_skip_ahead_and_end_with_the_last() {
    let (publisher, mark) = watermark(0);
    let mut positions = mark.positions().map(Lsn::get);
    assert_eq!(now(positions.next()), Some(0));
    let next = Probe::pending(positions.next());
    publisher.advance(1);
    publisher.advance(2);
    assert_eq!(next.finish(), Some(2));

    assert!(!positions.is_terminated());
    publisher.advance(Lsn::MAX);
    assert_eq!([(); 3].map(|()| now(positions.next())), [Some(u64::MAX), None, None]);
    assert!(positions.is_terminated());
}

#[test]
fn only_the_contiguous_prefix_is_published_and_the_gap_can_be_seen() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (publisher, mark) = watermark(3);
        let tracker = Tracker::new(publisher);
        let mut done = [false; 80];
        done[..3].fill(true);
        for _ in 0..60 {
            let start = rng.usize(..70);
            let end = start + rng.usize(..8);
            done[start..end].fill(true);
            let prefix = done.iter().position(|done| !done).unwrap() as u64;
            let gap = (prefix..80).find(|&i| done[i as usize]).map(|end| prefix.into()..end.into());

            assert_eq!(tracker.finish(start as u64..end as u64), Ok(prefix.into()), "seed {seed}");
            assert_eq!((mark.get().get(), tracker.gap()), (prefix, gap), "seed {seed}");
        }
    }
}

#[test]
fn a_closed_tracker_reports_no_progress() {
    let tracker = Tracker::new(watermark(0).0);
    tracker.close("a range was lost");
    assert_eq!(tracker.finish(0..10), Ok(Lsn::ZERO));
}

#[test]
fn a_reversed_range_is_refused() {
    let tracker = Tracker::new(watermark(5).0);
    let error = tracker.finish(Lsn::new(9)..Lsn::new(5)).unwrap_err();
    assert_eq!(error.to_string(), "the range 0/9..0/5 ends before it starts");
    assert_eq!(Probe::pending(tracker.watermark().wait(6)).poll().map(|_| ()), Poll::Pending);
}

#[test]
fn a_stuck_wait_shows_what_it_is_waiting_for() {
    let (publisher, mark) = watermark(5);
    let waits: Vec<_> = (10..210).rev().map(|lsn| Probe::pending(mark.wait(lsn))).collect();
    let shown = "Watermark { position: 0/5, waiting: 200, lowest_target: Some(0/A), closed: None }";
    assert_eq!(format!("{mark:?}"), shown);
    assert_eq!(format!("{publisher:?}"), format!("Publisher({shown})"));
    assert!(
        format!("{:?}", waits[0].future).contains(&format!("target: 0/D1, watermark: {shown}"))
    );
    assert!(format!("{:?}", mark.closed()).contains(shown));
    drop(waits);
    assert!(format!("{mark:?}").contains("waiting: 0, lowest_target: None"));
}

#[test]
fn the_lowest_awaited_position_follows_the_waits() {
    let (publisher, mark) = watermark(0);
    assert_eq!(mark.lowest_awaited(), None);
    let mut waits: Vec<_> = (10..500).rev().map(|lsn| Probe::pending(mark.wait(lsn))).collect();
    assert_eq!(mark.lowest_awaited(), Some(Lsn::new(10)));
    waits.pop();
    assert_eq!(mark.lowest_awaited(), Some(Lsn::new(11)));
    publisher.advance(300);
    assert_eq!(mark.lowest_awaited(), Some(Lsn::new(301)));
    drop(publisher);
    assert_eq!(mark.lowest_awaited(), None);
}

#[test]
fn the_cause_of_a_close_can_be_read_and_awaited_without_the_watermark() {
    let (publisher, mark) = watermark(0);
    let closed = Probe::pending(mark.clone().closed_owned());
    assert!(mark.close_cause().is_none());
    publisher.close(io::Error::from(io::ErrorKind::StorageFull));
    closed.finish();
    let cause = mark.close_cause().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::StorageFull);

    let (_, orphan) = watermark(0);
    assert_eq!(orphan.close_cause().unwrap().to_string(), "the publisher was dropped");
}
