//! One model for each race in the watermark.
//!
//! Here a page has two slots and a node two children. So waiters 0 and 1 are on the first page, 2
//! to 5 are under one bound, and those from 6 on are under two.

use std::sync::Arc;

use loom::thread::{JoinHandle, spawn};

use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;
use crate::sync::model::check;
use crate::sync::task::Task;
use crate::watermark::{CloseReason, Wakeups};
use crate::{Lsn, OwnedWait, Publisher, Watermark, watermark};

/// Enough earlier waiters to put the next one first on a page at each level.
const LEVELS: [usize; 3] = [0, 2, 6];

/// Parks waiters that only take up room.
fn crowd(mark: &Watermark, waiters: usize) -> Vec<Task<OwnedWait>> {
    (0..waiters).map(|_| Task::start(mark.wait_owned(1000))).collect()
}

/// Checks `model` after each number of waiters in `crowds`.
fn check_after<const N: usize>(crowds: [usize; N], model: fn(&Publisher, &Watermark)) {
    for waiters in crowds {
        check(move || {
            let (publisher, mark) = watermark(0);
            let _crowd = crowd(&mark, waiters);
            model(&publisher, &mark);
        });
    }
}

fn advance_elsewhere(publisher: &Publisher, lsn: u64) -> JoinHandle<Lsn> {
    let publisher = publisher.clone();
    spawn(move || publisher.advance(lsn))
}

fn park_elsewhere(mark: &Watermark, lsn: u64) -> JoinHandle<Task<OwnedWait>> {
    let wait = mark.wait_owned(lsn);
    spawn(move || Task::start(wait))
}

/// The even crowds also make the waiter grow a page, a node or a tier during the sweep.
#[test]
fn advance_between_check_and_register_still_wakes() {
    check_after([0, 1, 2, 3, 4, 6, 7, 8, 10], |publisher, mark| {
        let advance = advance_elsewhere(publisher, 10);
        let mut wait = Task::start(mark.wait(10));
        advance.join().unwrap();
        assert!(wait.succeeded());
    });
}

#[test]
fn a_waiter_that_arms_during_a_sweep_is_found_by_the_next() {
    // With 7, the two waiters share a node but not a page.
    check_after([0, 2, 6, 7], |publisher, mark| {
        let mut early = Task::start(mark.wait(5));
        let advance = advance_elsewhere(publisher, 5);
        let mut late = Task::start(mark.wait(10));
        advance.join().unwrap();
        assert!(early.succeeded() && late.output().is_none());
        publisher.advance(10);
        assert!(late.succeeded());
    });
}

/// The second waiter finds bounds that the first has lowered, with others above still to come.
#[test]
fn a_waiter_does_not_rely_on_the_climb_of_another() {
    check_after(LEVELS, |publisher, mark| {
        let other = park_elsewhere(mark, 5);
        let mut wait = Task::start(mark.wait(10));
        publisher.advance(10);
        assert!(other.join().unwrap().succeeded() && wait.succeeded());
    });
}

#[test]
fn a_waiter_that_only_reads_its_bounds_is_still_ordered_with_the_sweep() {
    check_after([2], |publisher, mark| {
        let (other, advance) = (park_elsewhere(mark, 5), advance_elsewhere(publisher, 10));
        let mut wait = Task::start(mark.wait(10));
        advance.join().unwrap();
        assert!(other.join().unwrap().succeeded() && wait.succeeded());
    });
}

/// Whichever has the page's turn second is out of order, or goes to another page.
#[test]
fn waiters_that_race_for_a_page_keep_its_order() {
    check_after([0, 2], |publisher, mark| {
        let high = park_elsewhere(mark, 20);
        let mut low = Task::start(mark.wait(10));
        let mut high = high.join().unwrap();
        publisher.advance(10);
        assert!(low.succeeded() && high.output().is_none());
        publisher.advance(20);
        assert!(high.succeeded());
    });
}

#[test]
fn a_waiter_out_of_order_is_not_hidden_by_the_one_before_it() {
    check_after([0, 2], |publisher, mark| {
        let _high = Task::start(mark.wait(20));
        let advance = advance_elsewhere(publisher, 10);
        let mut low = Task::start(mark.wait(10));
        advance.join().unwrap();
        assert!(low.succeeded());
    });
}

/// The sweep finds two slots in order. By the time that it reads the first key, a new pass has put
/// a higher one there.
#[test]
fn a_slot_reused_during_a_sweep_does_not_hide_the_next() {
    check_after([0], |publisher, mark| {
        let [cancelled, mut next] = [5, 10].map(|lsn| Task::start(mark.wait(lsn)));
        let advance = advance_elsewhere(publisher, 10);
        drop(cancelled);
        let _high = Task::start(mark.wait(20));
        advance.join().unwrap();
        assert!(next.succeeded());
    });
}

#[test]
fn two_publishers_wake_all_that_either_covers() {
    check_after(LEVELS, |publisher, mark| {
        let [mut a, mut b, mut c] = [5, 10, 15].map(|lsn| Task::start(mark.wait(lsn)));
        let advance = advance_elsewhere(publisher, 5);
        publisher.advance(10);
        advance.join().unwrap();
        assert!(a.succeeded() && b.succeeded() && c.output().is_none());
        publisher.advance(15);
        assert!(c.succeeded());
    });
}

/// The page is out of order, so each sweep raises its bound.
#[test]
fn a_sweep_that_is_raising_a_bound_hides_nothing_from_another() {
    check_after([2, 6], |publisher, mark| {
        let [mut high, mut low] = [10, 5].map(|lsn| Task::start(mark.wait(lsn)));
        let advance = advance_elsewhere(publisher, 5);
        publisher.advance(10);
        advance.join().unwrap();
        assert!(low.succeeded() && high.succeeded());
    });
}

/// If tokens were alike, the stalled sweep would take the second one's for its own.
#[test]
fn a_stale_sweep_does_not_overwrite_a_newer_one() {
    check_after([2, 6], |publisher, mark| {
        let _early = Task::start(mark.wait(5));
        let (other, late) = (publisher.clone(), mark.wait_owned(10));
        let late = spawn(move || (Task::start(late), other.advance(6)));
        publisher.advance(5);
        let (mut late, _) = late.join().unwrap();
        assert!(late.output().is_none());
        publisher.advance(10);
        assert!(late.succeeded());
    });
}

#[test]
fn a_slot_reused_during_a_sweep_keeps_its_new_waiter() {
    check_after(LEVELS, |publisher, mark| {
        let cancelled = Task::start(mark.wait(5));
        let advance = advance_elsewhere(publisher, 5);
        drop(cancelled);
        let mut wait = Task::start(mark.wait(10));
        assert!(wait.output().is_none());
        advance.join().unwrap();
        assert!(wait.output().is_none());
        publisher.advance(10);
        assert!(wait.succeeded());
    });
}

/// The second advance finds the slot evicted, and raises the bounds above it.
#[test]
fn a_waiter_that_was_woken_early_climbs_again() {
    check_after([2], |publisher, mark| {
        let (cancelled, wait) = (Task::start(mark.wait_owned(5)), mark.wait_owned(10));
        let wait = spawn(move || {
            drop(cancelled);
            Task::start(wait)
        });
        publisher.advance(5);
        let mut wait = wait.join().unwrap();
        publisher.advance(6);
        assert!(wait.output().is_none());
        publisher.advance(10);
        assert!(wait.succeeded());
    });
}

#[test]
fn a_cancel_that_evicts_the_next_waiter_wakes_it() {
    check_after(LEVELS, |publisher, mark| {
        let cancelled = Task::start(mark.wait(5));
        let (other, wait) = (publisher.clone(), mark.wait_owned(10));
        let wait = spawn(move || {
            other.advance(5);
            Task::start(wait)
        });
        drop(cancelled);
        let mut wait = wait.join().unwrap();
        assert!(wait.output().is_none());
        publisher.advance(10);
        assert!(wait.succeeded());
    });
}

#[test]
fn a_slot_that_is_left_to_a_close_is_evicted() {
    check_after(LEVELS, |publisher, mark| {
        let (mut wait, closer) = (Task::start(mark.wait(5)), publisher.clone());
        let close = spawn(move || closer.close("stop"));
        wait.migrate();
        close.join().unwrap();
        assert!(matches!(wait.output(), Some(Err(_))));
        assert_eq!(mark.waiting(), 0);
    });
}

#[test]
fn a_wait_that_moves_during_a_sweep_has_its_new_waker_woken() {
    check_after(LEVELS, |publisher, mark| {
        let crowd = mark.waiting();
        let mut wait = Task::start(mark.wait(5));
        let advance = advance_elsewhere(publisher, 5);
        wait.migrate();
        advance.join().unwrap();
        assert!(wait.succeeded());
        assert_eq!(mark.waiting(), crowd);
    });
}

#[test]
fn close_between_check_and_register_still_wakes() {
    check_after(LEVELS, |publisher, mark| {
        let wait = park_elsewhere(mark, 10);
        publisher.close("stop");
        assert!(matches!(wait.join().unwrap().output(), Some(Err(_))));
    });
}

#[test]
fn an_advance_that_races_a_close_counts_for_all_or_for_none() {
    check_after([0], |publisher, mark| {
        let advance = advance_elsewhere(publisher, 10);
        let wait = park_elsewhere(mark, 10);
        publisher.close("stop");
        let last = mark.get();
        assert_eq!(advance.join().unwrap(), Lsn::ZERO);
        assert_eq!(wait.join().unwrap().output().unwrap().is_ok(), last == Lsn::new(10));
        assert_eq!(mark.get(), last);
    });
}

#[test]
fn a_revocation_ends_every_wait_and_no_racing_advance_outlasts_it() {
    check_after([0], |publisher, mark| {
        let advance = advance_elsewhere(publisher, 10);
        let wait = park_elsewhere(mark, 20);
        mark.shared.mark_revoked(&CloseReason::because(std::fmt::Error));
        mark.shared.wake_all(&mut Wakeups::default());
        advance.join().unwrap();
        assert!(matches!(wait.join().unwrap().output(), Some(Err(_))));
        assert_eq!(mark.get(), Lsn::ZERO);
    });
}

#[test]
fn a_position_that_was_read_is_never_above_the_final_one() {
    check_after([0], |publisher, mark| {
        let (advance, closer) = (advance_elsewhere(publisher, 10), publisher.clone());
        let close = spawn(move || closer.close("stop"));
        let seen = mark.get();
        advance.join().unwrap();
        close.join().unwrap();
        assert!(seen <= mark.get());
    });
}

#[test]
fn a_waiter_that_parks_as_demand_is_awaited_is_noticed() {
    check_after([0, 3, 7], |publisher, mark| {
        // The crowd goes, and leaves the cursor on a page at each level.
        publisher.advance(1000);
        let wait = park_elsewhere(mark, 2000);
        let mut demand = Task::start(publisher.demand());
        let _wait = wait.join().unwrap();
        assert!(demand.succeeded());
    });
}

/// The first demand waiter keeps the count above zero, and the second has to add a block.
#[test]
fn a_waiter_that_parks_as_a_second_demand_waiter_registers_wakes_both() {
    check_after([0], |publisher, mark| {
        let mut first = Task::start(publisher.demand());
        let wait = park_elsewhere(mark, 10);
        let mut second = Task::start(publisher.demand());
        let _wait = wait.join().unwrap();
        assert!(first.succeeded() && second.succeeded());
    });
}

/// The other waiter may be anywhere in its own wake-up when this one's poll returns.
#[test]
fn a_waiter_does_not_rely_on_another_to_wake_a_demand_waiter() {
    check_after([0], |publisher, mark| {
        let mut demand = Task::start(publisher.demand());
        let other = park_elsewhere(mark, 5);
        let _wait = Task::start(mark.wait(10));
        assert!(demand.succeeded());
        other.join().unwrap();
    });
}

/// Loom also checks that the waker is neither dropped nor replaced while the waiter reads it.
#[test]
fn a_demand_waiter_that_moves_while_it_is_woken_has_its_new_waker_woken() {
    check_after([0], |publisher, mark| {
        let mut demand = Task::start(publisher.demand());
        let wait = mark.wait_owned(5);
        let cancelled = spawn(move || drop(Task::start(wait)));
        demand.migrate();
        demand.output();
        cancelled.join().unwrap();
        let _wait = Task::start(mark.wait(10));
        assert!(demand.succeeded());
    });
}

#[test]
fn a_late_waiter_does_not_mark_the_next_demand_waiter_as_woken() {
    check_after([0], |publisher, mark| {
        let cancelled = Task::start(publisher.demand());
        let wait = park_elsewhere(mark, 5);
        publisher.advance(5);
        drop(cancelled);
        let mut demand = Task::start(publisher.demand());
        assert!(demand.output().is_none());
        let _early = wait.join().unwrap();
        let _wait = Task::start(mark.wait(10));
        assert!(demand.succeeded());
    });
}

#[test]
fn a_close_as_it_is_awaited_is_noticed() {
    check_after([0], |publisher, mark| {
        let closer = publisher.clone();
        let close = spawn(move || closer.close("stop"));
        let (mut closed, mut demand) =
            (Task::start(mark.closed()), Task::start(publisher.demand()));
        close.join().unwrap();
        assert!(closed.output().is_some() && matches!(demand.output(), Some(Err(_))));
    });
}

#[test]
fn a_wait_sees_what_was_done_before_the_advance() {
    check_after([0], |publisher, mark| {
        let record = Arc::new(AtomicU64::new(0));
        let (publisher, written) = (publisher.clone(), Arc::clone(&record));
        let advance = spawn(move || {
            written.store(7, Relaxed);
            publisher.advance(1);
        });
        if Task::start(mark.wait(1)).succeeded() {
            assert_eq!(record.load(Relaxed), 7);
        }
        advance.join().unwrap();
    });
}

/// Returns a callback, and the number of times that it has run.
fn counting<T>() -> (impl FnOnce(T) + Send, Arc<AtomicU64>) {
    let calls = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&calls);
    (move |_| _ = counter.fetch_add(1, Relaxed), calls)
}

#[test]
fn a_callback_that_is_woken_while_it_parks_runs_once() {
    check(|| {
        let ((publisher, mark), (callback, calls)) = (watermark(0), counting());
        let advancer = publisher.clone();
        let advancer = spawn(move || advancer.advance(10));
        mark.wait_callback(10, callback);
        advancer.join().unwrap();
        assert_eq!(calls.load(Relaxed), 1);
    });
}

#[test]
fn a_callback_is_either_called_or_cancelled() {
    check(|| {
        let ((publisher, mark), (callback, calls)) = (watermark(0), counting());
        let (wait, advancer) = (mark.wait_callback(10, callback), publisher.clone());
        let advancer = spawn(move || advancer.advance(10));
        let is_cancelled = wait.cancel();
        advancer.join().unwrap();
        assert_eq!((calls.load(Relaxed), Arc::strong_count(&calls)), (u64::from(!is_cancelled), 1));
    });
}
