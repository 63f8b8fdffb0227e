//! What a quorum promises, on one thread.

mod common;

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use commitwait::Mode::{Apply, Flush, Write};
use commitwait::{Ack, AckError, ConnectError, Lsn, Mode, Policy, Quorum, StandbyHandle};
use commitwait::{SyncState, WaitErrorKind};
use common::{Probe, now, park_with};

fn quorum(policy: &str) -> Quorum {
    Quorum::new(policy.parse().unwrap())
}

fn at(quorum: &Quorum, name: &str, lsn: u64) -> StandbyHandle {
    let mut standby = quorum.connect(name).unwrap();
    standby.ack(Ack::flushed(lsn)).unwrap();
    standby
}

#[test]
fn neither_a_stranger_nor_one_node_twice_makes_the_quorum() {
    let quorum = quorum("ANY 2 (a, a, b)");
    let mut wait = Probe::pending(quorum.wait(10, Flush));
    let _standbys = ["a", "A", "stranger"].map(|name| at(&quorum, name, 10));
    wait.assert_asleep();
    let _b = at(&quorum, "B", 10);
    assert!(wait.finish().unwrap().is_replicated());
}

#[test]
fn a_late_ack_from_a_replaced_connection_is_refused() {
    let quorum = quorum("a");
    let mut old = at(&quorum, "a", 1);
    let new = quorum.connect("a").unwrap();
    assert_eq!(old.ack(Ack::flushed(10)), Err(AckError::Replaced));
    drop(new);
    assert_eq!(old.batch().ack(Ack::flushed(10)), Err(AckError::Replaced));
    assert_eq!((quorum.released(Flush).get(), old.state()), (1, SyncState::Async));
}

#[test]
fn unlisted_duplicates_stream_on_until_they_are_listed() {
    let quorum = quorum("b");
    let (mut old, _new) = (at(&quorum, "a", 1), at(&quorum, "a", 2));
    old.ack(Ack::flushed(10)).unwrap();
    assert_eq!(old.watermark(Flush).get().get(), 10);
    quorum.set_policy("a".parse().unwrap());
    assert_eq!(quorum.released(Flush).get(), 2);
    assert_eq!(old.ack(Ack::flushed(11)), Err(AckError::Replaced));
}

#[test]
fn nothing_passes_at_start_up_but_what_was_said_to_be_released() {
    let quorum = Quorum::builder("a".parse().unwrap()).start_at(100).build();
    assert!(now(quorum.wait(100, Apply)).unwrap().is_replicated());
    Probe::pending(quorum.wait(101, Write));
}

#[test]
fn modes_are_separate() {
    let quorum = quorum("a");
    let [write, mut flush, mut apply] =
        [Write, Flush, Apply].map(|m| Probe::pending(quorum.wait(10, m)));
    let mut a = quorum.connect("a").unwrap();
    a.ack(Ack { write: 12.into(), flush: 5.into(), apply: Lsn::ZERO }).unwrap();
    assert_eq!(write.finish().unwrap().lsn().get(), 12);
    flush.assert_asleep();
    a.ack(Ack::flushed(12)).unwrap();
    flush.finish().unwrap();
    apply.assert_asleep();
}

#[test]
fn lowering_the_count_releases_at_once() {
    let quorum = quorum("ANY 2 (a, b)");
    let wait = Probe::pending(quorum.wait(10, Flush));
    let _a = at(&quorum, "a", 10);
    quorum.set_policy("ANY 1 (a, b)".parse().unwrap());
    assert!(wait.finish().unwrap().is_replicated());
}

#[test]
fn a_new_policy_that_is_not_empty_ends_no_uncovered_wait() {
    let quorum = quorum("");
    quorum.set_policy(Policy::none());
    assert!(!now(quorum.wait(10, Flush)).unwrap().is_replicated());
    quorum.set_policy("a".parse().unwrap());
    let mut wait = Probe::pending(quorum.wait(10, Flush));
    quorum.set_policy("b".parse().unwrap());
    wait.assert_asleep();
}

#[test]
fn a_standby_that_has_gone_counts_no_longer() {
    let quorum = quorum("ANY 2 (a, b)");
    let (a, mut b) = (at(&quorum, "a", 10), at(&quorum, "b", 1));
    drop(a);
    b.ack(Ack::flushed(10)).unwrap();
    assert_eq!(quorum.released(Flush).get(), 1);
}

#[test]
fn emptying_the_policy_releases_those_who_wait_and_says_so() {
    let quorum = quorum("a");
    let wait = Probe::pending(quorum.wait(10, Apply));
    let unstarted = quorum.wait(10, Apply);
    let mut on_watermark = Probe::pending(quorum.watermark(Apply).wait_owned(10));

    quorum.set_policy(Policy::none());
    assert!(!now(quorum.wait(10, Flush)).unwrap().is_replicated());
    quorum.set_policy("a".parse().unwrap());

    assert_eq!(quorum.counters().wakeups, 2);
    let receipt = wait.finish().unwrap();
    assert_eq!((receipt.is_replicated(), receipt.lsn()), (false, Lsn::ZERO));
    Probe::pending(unstarted);
    assert!(on_watermark.poll().is_pending());
}

#[test]
fn a_close_outranks_the_empty_policy_and_keeps_what_is_covered() {
    let quorum = quorum("a");
    let mut a = at(&quorum, "a", 5);
    let wait = Probe::pending(quorum.wait(10, Flush));
    assert!(!quorum.is_closed());
    quorum.close("stepping down");
    assert!(quorum.is_closed());
    quorum.set_policy(Policy::none());

    assert_eq!(wait.finish().unwrap_err().source().unwrap().to_string(), "stepping down");
    assert!(now(quorum.wait(10, Write)).is_err());
    assert!(now(quorum.wait(5, Flush)).unwrap().is_replicated());
    assert_eq!(a.ack(Ack::flushed(10)), Err(AckError::Closed));
    assert_eq!(quorum.connect("b").unwrap_err(), ConnectError::Closed);
    assert!(a.watermark(Flush).is_closed());
}

#[test]
fn only_a_quorum_keeps_a_quorum_open() {
    let quorum = quorum("a");
    let _a = at(&quorum, "a", 5);
    let mut wait = Probe::pending(quorum.wait_owned(10, Flush));
    drop(quorum.clone());
    wait.assert_asleep();
    drop(quorum);
    assert_eq!(wait.finish().unwrap_err().kind(), WaitErrorKind::Dropped);
}

#[test]
fn a_batch_releases_once_however_it_ends() {
    let quorum = quorum("a");
    let mut a = quorum.connect("a").unwrap();
    let mut wait = Probe::pending(quorum.wait(10, Flush));
    let drain = catch_unwind(AssertUnwindSafe(|| {
        let mut batch = a.batch();
        (1..=20).for_each(|lsn| batch.ack(Ack::flushed(lsn)).unwrap());
        wait.assert_asleep();
        std::panic::resume_unwind(Box::new("torn message"));
    }));
    assert_eq!(drain.unwrap_err().downcast_ref(), Some(&"torn message"));
    assert_eq!(wait.finish().unwrap().lsn().get(), 20);
    assert_eq!(quorum.counters().releases, 1);
}

#[test]
fn a_waker_may_change_the_policy_and_the_standbys() {
    let quorum = quorum("ANY 2 (a, b)");
    let _a = at(&quorum, "a", 10);
    let inner = quorum.clone();
    let _first = park_with(quorum.wait(10, Flush), move || {
        inner.set_policy("c".parse().unwrap());
        at(&inner, "c", 20);
    });
    let second = Probe::pending(quorum.wait(20, Flush));
    quorum.set_policy("a".parse().unwrap());
    second.finish().unwrap();
}

#[test]
fn a_waker_that_panics_does_not_keep_other_modes_asleep() {
    let quorum = quorum("a");
    let mut a = quorum.connect("a").unwrap();
    let _bad = park_with(quorum.wait(1, Write), || std::panic::resume_unwind(Box::new(())));
    let good = Probe::pending(quorum.wait(1, Apply));
    assert!(catch_unwind(AssertUnwindSafe(|| a.ack(Ack::applied(1)))).is_err());
    good.finish().unwrap();
}

#[test]
fn a_standby_has_watermarks_of_its_own_until_it_disconnects() {
    let quorum = quorum("a");
    let mut replica = quorum.connect("replica").unwrap();
    let applied = replica.watermark(Apply);
    let (near, far) = (Probe::pending(applied.wait(5)), Probe::pending(applied.wait(50)));
    let mut batch = replica.batch();
    batch.ack(Ack::applied(7)).unwrap();
    batch.ack(Ack::applied(3)).unwrap();
    drop(batch);
    assert_eq!(near.finish().unwrap().get(), 7);
    drop(replica);
    assert!(far.finish().unwrap_err().to_string().ends_with("standby \"replica\" disconnected"));
}

#[test]
fn a_standbys_watermark_has_all_that_it_acknowledged_before_anyone_asked() {
    let quorum = quorum("a");
    let mut a = at(&quorum, "a", 9);
    a.ack(Ack { write: 4.into(), ..Ack::default() }).unwrap();
    assert_eq!(quorum.status().standbys[0].ack, Ack { write: 9.into(), ..Ack::default() });
    let wait = Probe::pending(a.watermark(Flush).wait_owned(10));
    quorum.close("stop");
    assert_eq!(wait.finish().unwrap_err().reached().get(), 9);
    let late = now(a.watermark(Write).wait_owned(10)).unwrap_err();
    assert_eq!((late.reached().get(), late.source().unwrap().to_string()), (9, "stop".into()));
}

#[test]
fn whoever_an_ack_wakes_finds_both_the_quorum_and_the_standby_up_to_date() {
    let quorum = quorum("a");
    let mut a = quorum.connect("a").unwrap();
    let (own, released) = (a.watermark(Flush), quorum.watermark(Flush));
    let _waits = [(&own, &released), (&released, &own)].map(|(awaited, other)| {
        let other = other.clone();
        park_with(awaited.wait(10), move || assert_eq!(other.get().get(), 10))
    });
    a.ack(Ack::flushed(10)).unwrap();
    assert_eq!((own.waiting(), released.waiting()), (0, 0));
}

#[test]
fn status_shows_the_standbys_and_its_changes_can_be_awaited() {
    let quorum = quorum("FIRST 1 (a, b)");
    let changed = Probe::pending(quorum.changed(&quorum.status()));
    let mut b = quorum.connect("b").unwrap();
    let status = changed.finish().unwrap();
    assert_eq!(status.standbys[0].state, SyncState::Async);

    let written = Ack { write: 4.into(), ..Ack::default() };
    b.ack(written).unwrap();
    assert_eq!(quorum.status().standbys[0].ack, written);

    let changed = Probe::pending(quorum.changed(&status));
    b.ack(Ack::flushed(5)).unwrap();
    let status = changed.finish().unwrap();
    let row = &status.standbys[0];
    assert_eq!((&*row.name, row.priority, row.state), ("b", 2, SyncState::Sync));
    assert_eq!((row.ack, status.released), (Ack::flushed(5), Ack::flushed(5)));

    let mut changed = Probe::pending(quorum.changed(&status));
    b.ack(Ack::flushed(6)).unwrap();
    changed.assert_asleep();
    quorum.close("stop");
    assert!(changed.finish().is_none());
}

#[test]
fn demand_is_by_mode() {
    let quorum = quorum("a");
    let [mut write, flush] = [Write, Flush].map(|mode| Probe::pending(quorum.demand(mode)));
    let _wait = Probe::pending(quorum.wait(1, Flush));
    flush.finish().unwrap();
    write.assert_asleep();
}

#[test]
fn counters_account_for_every_wait() {
    let quorum = quorum("a");
    let [first, second, cancelled] = [1, 2, 9].map(|lsn| Probe::pending(quorum.wait(lsn, Flush)));
    let mut a = at(&quorum, "a", 2);
    a.ack(Ack::flushed(2)).unwrap();
    at(&quorum, "moves nothing", 2);
    assert!(first.finish().is_ok() && second.finish().is_ok());
    drop((cancelled, quorum.wait(9, Flush)));
    quorum.wait_blocking(1, Flush).unwrap();
    let timed_out = quorum.wait_blocking_timeout(9, Flush, Duration::ZERO).unwrap_err();
    assert_eq!(timed_out.kind(), WaitErrorKind::TimedOut);

    let c = quorum.counters();
    let counts = [c.waits, c.fast_path_hits, c.releases, c.wakeups, c.cancellations];
    assert_eq!(counts, [5, 1, 1, 2, 2]);
    let names = ["waits", "fast_path_hits", "releases", "wakeups", "cancellations"];
    assert!(c.named().eq(names.into_iter().zip(counts)));
}

/// There are more threads than can have counters of their own, and later ones inherit those.
#[test]
fn counters_lose_nothing_among_many_threads() {
    const THREADS: u64 = 48;
    const WAITS: u64 = 2000;
    let quorum = quorum("");
    for round in 1..=3 {
        let all_started = std::sync::Barrier::new(THREADS as usize);
        let commit = || _ = quorum.wait_blocking(1, Mode::Flush).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    commit();
                    all_started.wait();
                    (1..WAITS).for_each(|_| commit());
                });
            }
        });
        assert_eq!(quorum.counters().waits, round * THREADS * WAITS);
    }
}

#[test]
fn limits_are_refused_only_once_passed() {
    let quorum = quorum("ANY 1024 (*)");
    let name = "n".repeat(1024);
    assert_eq!(quorum.connect(name.clone() + "n").unwrap_err(), ConnectError::NameTooLong);
    let mut standbys = vec![at(&quorum, &name, 7)];
    standbys.extend((1..Quorum::MAX_STANDBYS).map(|i| at(&quorum, &i.to_string(), 9)));
    assert_eq!(quorum.released(Flush).get(), 7);
    assert_eq!(quorum.connect("extra").unwrap_err(), ConnectError::TooManyStandbys);
    standbys.pop();
    quorum.connect("extra").unwrap();
}

#[test]
fn a_stuck_wait_shows_the_policy_and_who_is_behind() {
    let quorum = quorum("ANY 2 (a, b)");
    let a = at(&quorum, "a", 0x77);
    let wait = Probe::pending(quorum.wait(0x99, Flush));
    for shown in [format!("{quorum:?}"), format!("{:?}", wait.future)] {
        assert!(
            ["ANY 2 (a, b)", "0/99", "flush: 0/77"].iter().all(|part| shown.contains(part)),
            "{shown}"
        );
    }
    assert!(format!("{a:?}").contains("flush: 0/77") && a.name() == "a");
}

#[test]
fn a_refusal_says_what_to_do() {
    assert!(AckError::Replaced.to_string().ends_with("give each standby a name of its own"));
    assert!(ConnectError::TooManyStandbys.to_string().ends_with("disconnect one first"));
}

#[test]
fn modes_print_and_parse_in_both_spellings() {
    for (mode, ours, theirs) in
        [(Write, "write", "remote_write"), (Flush, "flush", "ON"), (Apply, "apply", "remote_apply")]
    {
        assert_eq!(
            (mode.to_string(), ours.parse(), theirs.parse()),
            (ours.into(), Ok(mode), Ok(mode))
        );
    }
    assert!("off".parse::<Mode>().unwrap_err().to_string().starts_with("a mode is write"));
}
