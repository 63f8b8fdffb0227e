//! Tests of the work that each operation does. A bound that is too low loses no wake-up, so only
//! these tests can catch it.

use std::collections::VecDeque;

use crate::sync::freeze::count_accesses;
use crate::sync::task::Task;
use crate::watermark;

/// Enough waiters to need three tiers.
const CROWD: u64 = 20_000;

#[test]
fn an_advance_costs_what_it_wakes_however_many_wait() {
    let (publisher, mark) = watermark(0);
    let _crowd: Vec<_> = (1..=CROWD).map(|i| Task::start(mark.wait(10 * i))).collect();
    let idle = count_accesses(|| _ = publisher.advance(1));
    assert!(idle < 64 + 4 * 16, "{idle} accesses: more than page 0 and the top of each tier");

    for lsn in (10_000..10 * CROWD).step_by(10_000) {
        publisher.advance(lsn);
        let one = count_accesses(|| _ = publisher.advance(lsn + 10));
        let none = count_accesses(|| _ = publisher.advance(lsn + 15));
        assert!(one < 64 + 7 * 16 && none < 4 * 16, "{one} and {none} accesses at {lsn}");
    }
    publisher.advance(10 * CROWD);
    assert!(count_accesses(|| assert_eq!(mark.waiting(), 0)) < 4 * 16);
}

#[test]
fn an_advance_reads_few_keys_where_waits_came_in_order() {
    for waiters in [20, 128, 750] {
        let (publisher, mark) = watermark(0);
        let mut waits: VecDeque<_> = (1..=waiters).map(|lsn| Task::start(mark.wait(lsn))).collect();
        let mut accesses = 0;
        for lsn in 1..=5000 {
            accesses += count_accesses(|| _ = publisher.advance(lsn));
            assert!(waits.pop_front().unwrap().succeeded());
            waits.push_back(Task::start(mark.wait(lsn + waiters)));
        }
        // It reads the bound of each page in use, but not the 32 keys that a page has on average.
        let bounds = waiters.div_ceil(64) as usize + 3;
        assert!(accesses / 5000 < 20 + bounds, "{} accesses among {waiters}", accesses / 5000);
    }
}

#[test]
fn a_free_slot_is_near_however_waiters_leave() {
    let (_publisher, mark) = watermark(0);
    let mut crowd: Vec<_> = (0..CROWD).map(|_| Task::start(mark.wait(1))).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let accesses = count_accesses(|| {
        for _ in 0..2 * CROWD {
            crowd[rng.usize(..CROWD as usize)] = Task::start(mark.wait(1));
        }
    });
    assert!(accesses < 32 * 2 * CROWD as usize, "{accesses} accesses");
}

#[test]
fn a_wait_that_was_woken_does_not_touch_the_list_again() {
    let (publisher, mark) = watermark(0);
    let mut wait = Task::start(mark.wait(1));
    publisher.advance(1);
    // The three accesses are to the task's flag, the position, and `closed`.
    assert_eq!(count_accesses(move || assert!(wait.succeeded())), 3);
}

#[test]
fn a_wait_pays_for_demand_only_while_someone_sleeps_on_it() {
    let (publisher, mark) = watermark(0);
    let wait = || count_accesses(|| drop(Task::start(mark.wait(1))));
    wait();
    let alone = wait();

    let demand = Task::start(publisher.demand());
    assert!(wait() > alone);
    assert_eq!(wait(), alone, "after the demand waiter was woken");
    drop((demand, Task::start(publisher.demand())));
    assert_eq!(wait(), alone, "after a demand waiter was cancelled");
}
