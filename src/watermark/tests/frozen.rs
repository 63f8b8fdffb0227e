//! Tests of lock-freedom. A thread is frozen before each of its atomic accesses in turn.

use crate::sync::freeze;
use crate::sync::task::Task;
use crate::{OwnedWait, Publisher, Watermark, watermark};

/// Enough waiters to fill the first page and the first tier, and to reach into the second.
const CROWD: u64 = 1200;
const PAGE: usize = 64;

/// Freezes `victim` at every point in turn. Meanwhile other waits must go on as if it were not
/// there, except that up to `delayed` of the crowd may be woken only when it thaws.
fn freeze_everywhere<V: FnOnce() + Send>(
    delayed: usize,
    victim: impl Fn(&Publisher, &Watermark) -> V,
) {
    for access in 0.. {
        let (publisher, mark) = watermark(0);
        // One in five is covered by an advance to 10, so that such a sweep has work on every page.
        let mut crowd = park(&mark, (0..CROWD).map(|i| if i % 5 == 0 { 10 } else { 20 }));
        let was_frozen = freeze::at(access, victim(&publisher, &mark), || {
            // This frees slots for reuse while the victim may still be looking at them.
            crowd.drain(..2 * PAGE);
            let mut later = park(&mark, [15, 20].repeat(2 * PAGE));
            publisher.advance(20);
            assert_eq!(unfinished(&mut later), 0, "frozen at access {access}");
            assert!(unfinished(&mut crowd) <= delayed, "frozen at access {access}");
        });
        if !was_frozen {
            return assert!(access > 3, "the victim was hardly ever frozen");
        }
        assert_eq!(unfinished(&mut crowd), 0, "thawed at access {access}");
    }
}

fn park(mark: &Watermark, lsns: impl IntoIterator<Item = u64>) -> Vec<Task<OwnedWait>> {
    let mut waits: Vec<_> = lsns.into_iter().map(|lsn| Task::start(mark.wait_owned(lsn))).collect();
    // A wait that spun on its own waker would never get past this.
    assert_eq!(unfinished(&mut waits), waits.len());
    waits
}

fn unfinished(waits: &mut [Task<OwnedWait>]) -> usize {
    waits.iter_mut().map(Task::succeeded).filter(|done| !done).count()
}

#[test]
fn a_frozen_wait_delays_nobody() {
    freeze_everywhere(0, |_, mark| {
        let wait = mark.wait_owned(5);
        move || drop(Task::start(wait))
    });
}

#[test]
fn a_frozen_cancel_delays_nobody() {
    freeze_everywhere(0, |_, mark| {
        let wait = Task::start(mark.wait_owned(5));
        move || drop(wait)
    });
}

#[test]
fn a_frozen_advance_delays_at_most_one_page_of_earlier_waits() {
    freeze_everywhere(PAGE / 5 + 1, |publisher, _| {
        let publisher = publisher.clone();
        move || _ = publisher.advance(10)
    });
}

/// The wakers of these tasks make an atomic access, so the victim is also frozen inside each of
/// them, before it has had any effect.
#[test]
fn a_frozen_wait_keeps_no_publisher_asleep() {
    for access in 0.. {
        let (publisher, mark) = watermark(0);
        let sleep = || [(); 6].map(|()| Task::start(publisher.demand()));
        let mut demands = sleep();
        let victim = || drop(Task::start(mark.wait(1)));
        let was_frozen = freeze::at(access, victim, || {
            // The later rounds register while the victim may still hold a slot of the first.
            for lsn in [10, 20, 30] {
                let mut later = Task::start(mark.wait(lsn));
                assert!(demands.iter_mut().all(Task::succeeded), "frozen at access {access}");
                publisher.advance(lsn);
                assert!(later.succeeded(), "frozen at access {access}");
                demands = sleep();
            }
        });
        if !was_frozen {
            return assert!(access > 3, "the victim was hardly ever frozen");
        }
        let _last = Task::start(mark.wait(40));
        assert!(demands.iter_mut().all(Task::succeeded), "thawed at access {access}");
    }
}

#[test]
fn a_frozen_demand_waiter_keeps_no_other_asleep() {
    for access in 0.. {
        let (publisher, mark) = watermark(0);
        let victim = || drop(Task::start(publisher.demand()));
        let was_frozen = freeze::at(access, victim, || {
            let mut demand = Task::start(publisher.demand());
            let _wait = Task::start(mark.wait(1));
            assert!(demand.succeeded(), "frozen at access {access}");
        });
        if !was_frozen {
            return assert!(access > 3, "the victim was hardly ever frozen");
        }
    }
}
