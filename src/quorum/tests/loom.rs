//! One model for each race in the quorum.

use std::cell::Cell;

use loom::thread::{JoinHandle, spawn};

use crate::sync::model::check;
use crate::sync::task::Task;
use crate::{Ack, Lsn, Mode, Policy, Quorum, StandbyHandle, SyncState};

fn quorum(policy: &str) -> Quorum {
    Quorum::new(policy.parse().unwrap())
}

/// Makes an acknowledgement of a flush alone. One mode shows every race, and keeps the models
/// small.
fn flush(lsn: u64) -> Ack {
    Ack { flush: Lsn::new(lsn), ..Ack::default() }
}

fn streaming(quorum: &Quorum, name: &str) -> StandbyHandle {
    let mut standby = quorum.connect(name).unwrap();
    standby.ack(flush(1)).unwrap();
    standby
}

/// Acknowledges on another thread. The thread returns the standby, since its disconnect would count
/// the votes again and hide a miss.
fn ack_elsewhere(mut standby: StandbyHandle, lsn: u64) -> JoinHandle<StandbyHandle> {
    spawn(move || {
        let _ = standby.ack(flush(lsn));
        standby
    })
}

fn released(quorum: &Quorum) -> u64 {
    quorum.released(Mode::Flush).get()
}

#[test]
fn two_acks_cannot_each_miss_the_other() {
    for first_report in [false, true] {
        check(move || {
            let quorum = quorum("ANY 2 (a, b)");
            let [a, mut b] = ["a", "b"].map(|name| match first_report {
                true => quorum.connect(name).unwrap(),
                false => streaming(&quorum, name),
            });
            let a = ack_elsewhere(a, 10);
            b.ack(flush(20)).unwrap();
            let _a = a.join().unwrap();
            assert_eq!(released(&quorum), 10);
        });
    }
}

#[test]
fn a_release_between_check_and_register_still_wakes() {
    check(|| {
        let quorum = quorum("a");
        let a = ack_elsewhere(streaming(&quorum, "a"), 10);
        let mut wait = Task::start(quorum.wait(10, Mode::Flush));
        let _a = a.join().unwrap();
        assert!(wait.succeeded());
    });
}

#[test]
fn a_sweep_does_not_stand_for_a_position_that_was_released_after_it_began() {
    check(|| {
        let quorum = quorum("ANY 1 (a, b)");
        let [a, mut b] = ["a", "b"].map(|name| streaming(&quorum, name));
        let mut wait = Task::start(quorum.wait(20, Mode::Flush));
        let a = ack_elsewhere(a, 20);
        b.ack(flush(10)).unwrap();
        let _a = a.join().unwrap();
        assert!(wait.succeeded());
    });
}

/// The other acknowledgement may be anywhere in its own sweep when this one returns.
#[test]
fn an_ack_does_not_rely_on_a_sweep_that_has_only_begun() {
    check(|| {
        let quorum = quorum("ANY 1 (a, b)");
        let [a, mut b] = ["a", "b"].map(|name| streaming(&quorum, name));
        let _wait = Task::start(quorum.wait(10, Mode::Flush));
        let a = ack_elsewhere(a, 10);
        b.ack(flush(10)).unwrap();
        assert_eq!(quorum.watermark(Mode::Flush).waiting(), 0);
        a.join().unwrap();
    });
}

#[test]
fn an_ack_and_a_new_policy_cannot_each_miss_the_other() {
    for old in ["ANY 2 (a, b)", "b"] {
        check(move || {
            let quorum = quorum(old);
            let a = ack_elsewhere(streaming(&quorum, "a"), 10);
            quorum.set_policy("a".parse().unwrap());
            let _a = a.join().unwrap();
            assert_eq!(released(&quorum), 10);
        });
    }
}

#[test]
fn new_positions_are_not_counted_under_an_old_policy() {
    check(|| {
        let quorum = quorum("ANY 1 (a, b)");
        let mut b = streaming(&quorum, "b");
        let a = ack_elsewhere(streaming(&quorum, "a"), 10);
        quorum.set_policy("ANY 2 (a, b)".parse().unwrap());
        b.ack(flush(100)).unwrap();
        let _a = a.join().unwrap();
        assert_eq!(released(&quorum), 10);
    });
}

#[test]
fn a_first_standby_that_becomes_a_candidate_in_mid_count_is_not_passed_over() {
    check(|| {
        let quorum = quorum("FIRST 2 (a, b, c)");
        let (mut a, mut c) = (quorum.connect("a").unwrap(), streaming(&quorum, "c"));
        let b = ack_elsewhere(streaming(&quorum, "b"), 100);
        a.ack(flush(10)).unwrap();
        c.ack(flush(100)).unwrap();
        let _b = b.join().unwrap();
        assert_eq!(released(&quorum), 10);
    });
}

/// `a` stalls in its first acknowledgement, between storing its vote and noting the revision. Only
/// the store is made here, since a third thread would make the model too large.
#[test]
fn a_standby_that_was_seen_to_be_potential_releases_nothing_more() {
    check(|| {
        let quorum = quorum("FIRST 1 (a, b, c)");
        let _a = quorum.connect("a").unwrap();
        let [mut b, c] = ["b", "c"].map(|name| streaming(&quorum, name));
        let c = ack_elsewhere(c, 2);
        quorum.state.membership().members[0].connection.set_vote(flush(10));
        assert_eq!(b.state(), SyncState::Potential);
        b.ack(flush(100)).unwrap();
        let _c = c.join().unwrap();
        assert_eq!(released(&quorum), 10);
    });
}

#[test]
fn a_potential_standby_that_acks_as_the_sync_one_goes_is_counted() {
    for disconnects in [false, true] {
        check(move || {
            let quorum = quorum("a, b");
            let mut a = Some(streaming(&quorum, "a"));
            let b = ack_elsewhere(streaming(&quorum, "b"), 10);
            a.take_if(|_| disconnects);
            a.iter_mut().for_each(|a| a.ack(flush(0)).unwrap());
            let _b = b.join().unwrap();
            assert_eq!(released(&quorum), 10);
        });
    }
}

#[test]
fn a_name_does_not_vote_twice_while_it_reconnects() {
    check(|| {
        let quorum = quorum("ANY 2 (a, b)");
        let old = ack_elsewhere(streaming(&quorum, "a"), 10);
        let mut new = quorum.connect("a").unwrap();
        new.ack(flush(10)).unwrap();
        let _old = old.join().unwrap();
        assert_eq!(released(&quorum), 0);
    });
}

#[test]
fn a_replaced_connection_does_not_pair_with_a_later_ack() {
    check(|| {
        let quorum = quorum("ANY 2 (a, b)");
        let mut b = streaming(&quorum, "b");
        let old = ack_elsewhere(streaming(&quorum, "a"), 10);
        let _new = quorum.connect("a").unwrap();
        b.ack(flush(10)).unwrap();
        let _old = old.join().unwrap();
        assert_eq!(released(&quorum), 1);
    });
}

#[test]
fn emptying_the_policy_between_check_and_register_still_releases() {
    check(|| {
        let quorum = quorum("a");
        let wait = quorum.wait_owned(10, Mode::Flush);
        let wait = spawn(move || Task::start(wait));
        quorum.set_policy(Policy::none());
        assert!(!wait.join().unwrap().output().unwrap().as_ref().unwrap().is_replicated());
    });
}

#[test]
fn a_policy_set_again_at_once_does_not_take_the_release_back() {
    check(|| {
        let quorum = quorum("a");
        let mut wait = Task::start(quorum.wait_owned(10, Mode::Flush));
        let moving = spawn(move || {
            wait.migrate();
            wait
        });
        quorum.set_policy(Policy::none());
        quorum.set_policy("a".parse().unwrap());
        assert!(moving.join().unwrap().succeeded());
    });
}

#[test]
fn whoever_has_seen_a_policy_does_not_commit_without_it() {
    check(|| {
        let quorum = quorum("");
        let operator = quorum.clone();
        let operator = spawn(move || operator.set_policy("a".parse().unwrap()));
        if !quorum.policy().is_none() {
            assert!(Task::start(quorum.wait(10, Mode::Flush)).output().is_none());
        }
        operator.join().unwrap();
    });
}

#[test]
fn a_close_outranks_a_policy_emptied_after_it() {
    check(|| {
        let quorum = quorum("a");
        let wait = quorum.wait_owned(10, Mode::Flush);
        let wait = spawn(move || Task::start(wait));
        quorum.close("stop");
        quorum.set_policy(Policy::none());
        assert!(matches!(wait.join().unwrap().output(), Some(Err(_))));
    });
}

#[test]
fn a_change_is_in_the_status_or_later_than_it() {
    check(|| {
        let quorum = quorum("a");
        let a = ack_elsewhere(quorum.connect("a").unwrap(), 10);
        let status = quorum.status();
        let mut changed = Task::start(quorum.changed(&status));
        let _a = a.join().unwrap();
        let latest = changed.output().map_or(&status, |later| later.as_ref().unwrap());
        assert_eq!(latest.standbys[0].state, SyncState::Sync);
    });
}

#[test]
fn whoever_has_seen_a_policy_does_not_commit_under_the_one_before() {
    check(|| {
        let quorum = quorum("ANY 1 (a, b)");
        let mut a = streaming(&quorum, "a");
        let operator = quorum.clone();
        let operator = spawn(move || operator.set_policy("ANY 2 (a, b)".parse().unwrap()));
        if quorum.policy().count() == 2 {
            a.ack(flush(10)).unwrap();
        }
        operator.join().unwrap();
        assert_eq!(released(&quorum), 1);
    });
}

#[test]
fn a_position_that_was_taken_back_does_not_pair_with_a_later_ack() {
    check(|| {
        let quorum = quorum("ANY 2 (a, b, c)");
        let [mut a, mut b, c] = ["a", "b", "c"].map(|name| streaming(&quorum, name));
        a.ack(flush(100)).unwrap();
        let c = ack_elsewhere(c, 2);
        a.ack(flush(10)).unwrap();
        b.ack(flush(100)).unwrap();
        let _c = c.join().unwrap();
        assert_eq!(released(&quorum), 10);
    });
}

#[test]
fn whoever_has_seen_the_close_is_not_released_by_the_empty_policy_in_any_mode() {
    check(|| {
        let quorum = quorum("");
        let operator = quorum.clone();
        let operator = spawn(move || operator.close("stop"));
        if quorum.is_closed() {
            assert!(matches!(Task::start(quorum.wait(10, Mode::Apply)).output(), Some(Err(_))));
        }
        operator.join().unwrap();
    });
}

#[test]
fn acks_in_operands_that_share_a_standby_cannot_each_miss_the_other() {
    check(|| {
        let quorum = quorum("ANY 1 (a, b) AND ANY 2 (a, c)");
        let [a, mut c] = ["a", "c"].map(|name| streaming(&quorum, name));
        let a = ack_elsewhere(a, 10);
        c.ack(flush(20)).unwrap();
        let _a = a.join().unwrap();
        assert_eq!(released(&quorum), 10);
    });
}

/// The first operand is at 100 only while `a` is away, and the second only once `c` has followed it.
#[test]
fn a_first_standby_that_becomes_a_candidate_between_two_operands_is_not_passed_over() {
    check(|| {
        let quorum = quorum("FIRST 1 (a, b) AND ANY 1 (a, c)");
        let (mut a, mut c) = (quorum.connect("a").unwrap(), streaming(&quorum, "c"));
        let b = ack_elsewhere(streaming(&quorum, "b"), 100);
        a.ack(flush(10)).unwrap();
        c.ack(flush(100)).unwrap();
        let _b = b.join().unwrap();
        assert_eq!(released(&quorum), 10);
    });
}

#[test]
fn an_ack_and_a_new_requirement_cannot_each_miss_the_other() {
    for own in ["a", "b"] {
        check(move || {
            let quorum = quorum(own);
            let a = ack_elsewhere(streaming(&quorum, "a"), 10);
            let requirement = quorum.require("a".parse().unwrap()).unwrap();
            let _a = a.join().unwrap();
            assert_eq!(requirement.released(Mode::Flush).get(), 10);
        });
    }
}

#[test]
fn a_replaced_connection_does_not_pair_with_a_later_ack_in_a_requirement() {
    check(|| {
        let quorum = quorum("");
        let requirement = quorum.require("ANY 1 (a) AND ANY 1 (b)".parse().unwrap()).unwrap();
        let mut b = streaming(&quorum, "b");
        let old = ack_elsewhere(streaming(&quorum, "a"), 10);
        let _new = quorum.connect("a").unwrap();
        b.ack(flush(10)).unwrap();
        let _old = old.join().unwrap();
        assert_eq!(requirement.released(Mode::Flush).get(), 1);
    });
}

#[test]
fn a_requirement_that_is_made_during_the_close_is_closed() {
    check(|| {
        let quorum = quorum("a");
        let operator = quorum.clone();
        let operator = spawn(move || operator.close("stop"));
        let mut wait =
            Task::start(quorum.require("a".parse().unwrap()).unwrap().wait(1, Mode::Flush));
        operator.join().unwrap();
        assert!(matches!(wait.output(), Some(Err(_))));
    });
}

#[test]
fn demand_does_not_miss_a_wait_on_a_new_requirement() {
    check(|| {
        let quorum = quorum("a");
        let committer = quorum.clone();
        let committer = spawn(move || {
            Task::start(committer.require("a".parse().unwrap()).unwrap().wait(1, Mode::Flush))
        });
        let mut demand = Task::start(quorum.demand(Mode::Flush));
        let _wait = committer.join().unwrap();
        assert!(demand.succeeded());
    });
}

thread_local! {
    /// Added to the number of voters, so that a model's small membership gets a `RecountThreshold`.
    /// Loom runs all of a model's threads on the test's thread, so they share this value.
    pub(in crate::quorum) static EXTRA_VOTERS: Cell<usize> = const { Cell::new(0) };
}

/// Returns a quorum whose next acknowledgement will skip its count.
fn with_a_threshold() -> (Quorum, [StandbyHandle; 2]) {
    EXTRA_VOTERS.set(10);
    let quorum = quorum("ANY 2 (a, b)");
    let standbys = ["a", "b"].map(|name| streaming(&quorum, name));
    (quorum, standbys)
}

#[test]
fn the_ack_that_reaches_the_threshold_sees_those_that_skipped_their_count() {
    check(|| {
        let (quorum, [a, mut b]) = with_a_threshold();
        let a = ack_elsewhere(a, 10);
        b.ack(flush(20)).unwrap();
        let _a = a.join().unwrap();
        assert_eq!(released(&quorum), 10);
    });
}

#[test]
fn an_ack_that_a_count_missed_counts_towards_the_next_threshold() {
    check(|| {
        let (quorum, [mut a, b]) = with_a_threshold();
        a.ack(flush(10)).unwrap();
        let b = ack_elsewhere(b, 10);
        a.ack(flush(20)).unwrap();
        let mut b = b.join().unwrap();
        b.ack(flush(20)).unwrap();
        assert_eq!(released(&quorum), 20);
    });
}

#[test]
fn an_ack_under_the_old_membership_counts_towards_the_threshold_of_the_new() {
    check(|| {
        let written = |flushed| Ack { write: Lsn::new(5), ..flush(flushed) };
        let (quorum, [mut a, mut b]) = with_a_threshold();
        // Neither standby is listed, so that the model stays short.
        quorum.set_policy("c".parse().unwrap());
        a.ack(written(1)).unwrap();
        let a = spawn(move || a.ack(written(10)).map(|()| a));
        let operator = quorum.clone();
        let operator = spawn(move || operator.set_policy("ANY 2 (*)".parse().unwrap()));
        // If this count misses `a`, it finds that both must move again.
        b.ack(written(1)).unwrap();
        let _a = (a.join().unwrap(), operator.join().unwrap());
        b.ack(written(10)).unwrap();
        assert_eq!(released(&quorum), 10);
    });
}
