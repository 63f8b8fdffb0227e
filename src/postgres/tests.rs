//! Tests of what a poll releases, with polls that a real server rarely gives.

use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;

use super::history::{Primary, Run, Timeline};
use super::publisher::PollPublisher;
use super::senders::exclusion;
use super::server::ServerId;
use super::snapshot::Snapshot;
use super::survey::{Stream, Survey};
use super::{Error, ErrorKind, StandbyStatus, Token};
use crate::{Ack, Lsn, Mode, Policy};

const TIMELINE: Timeline = Timeline { system: 7, id: 2 };

pub(super) fn primary(flushed: u64) -> Primary {
    let run = Run { started: 0, recovered: None, promoted: false };
    Primary { timeline: TIMELINE, host: 0, run, flushed: flushed.into() }
}

fn restarted(recovered: Option<u64>, flushed: u64, promoted: bool) -> Primary {
    Primary {
        run: Run { started: 1, recovered: recovered.map(Lsn::new), promoted },
        ..primary(flushed)
    }
}

pub(super) fn standby(name: &str, pid: i32, lsn: u64) -> StandbyStatus {
    let (name, state) = (name.to_owned(), "streaming".to_owned());
    let id = (SystemTime::UNIX_EPOCH, pid);
    StandbyStatus {
        name,
        id,
        state,
        ack: Ack::applied(lsn),
        excluded: None,
        settled: true,
        presumed: false,
        identified: false,
    }
}

fn publisher_for(policy: &Arc<Policy>, count_duplicate_names: bool) -> PollPublisher {
    let mut publisher =
        PollPublisher::new(Snapshot::new(primary(100), vec![]), count_duplicate_names);
    publisher.add_policies(vec![Arc::downgrade(policy)]);
    publisher
}

/// Returns what one poll covers, computed naively. `standbys` are oldest first.
fn covered(policy: &Policy, standbys: &[StandbyStatus], count_duplicate_names: bool) -> Lsn {
    if !policy.operands().is_empty() {
        let operand = |operand| covered(operand, standbys, count_duplicate_names);
        let mut positions = Vec::from_iter(policy.operands().iter().map(operand));
        positions.sort();
        return positions[positions.len() - policy.count()];
    }
    let mut votes: Vec<(&str, Lsn)> = Vec::new();
    for standby in standbys.iter().filter(|s| s.excluded.is_none() && policy.priority(&s.name) > 0)
    {
        match votes.iter_mut().find(|vote| vote.0 == standby.name && !count_duplicate_names) {
            Some(vote) => vote.1 = vote.1.max(standby.ack.flush),
            None => votes.push((&standby.name, standby.ack.flush)),
        }
    }
    if policy.to_string().starts_with("FIRST") {
        votes.sort_by_key(|vote| policy.priority(vote.0));
        votes.truncate(policy.count());
    }
    let enough = |lsn: &Lsn| votes.iter().filter(|vote| vote.1 >= *lsn).count() >= policy.count();
    votes.iter().map(|vote| vote.1).filter(enough).max().unwrap_or_default()
}

#[test]
fn nothing_is_released_that_no_single_poll_covers() {
    let policies = [
        "a, b, c",
        "2 (a, b, c, d)",
        "2 (c, *)",
        "ANY 2 (a, b, c)",
        "ANY 3 (*)",
        "FIRST 1 (a, b) AND FIRST 1 (b, a)",
        "FIRST 1 (d) AND FIRST 1 (*) OR FIRST 2 (c, b, a)",
        "2 OF (ANY 1 (a, b), FIRST 1 (d, c, a), ANY 3 (*))",
    ];
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let policy = Arc::new(random.choice(policies).unwrap().parse().unwrap());
        let duplicates = random.bool();
        let mut publisher = publisher_for(&policy, duplicates);
        let (mut standbys, mut expected) = (Vec::<StandbyStatus>::new(), Lsn::ZERO);

        for poll in 0..20 {
            standbys.retain(|_| random.u8(..6) > 0);
            for pid in 0..random.i32(0..3) {
                let name = random.choice(["a", "b", "c", "d"]).unwrap();
                standbys.push(standby(name, poll * 10 + pid, random.u64(1..200)));
            }
            for standby in &mut standbys {
                standby.ack = Ack::applied(standby.ack.flush.get() + random.u64(..40));
                standby.excluded = (random.u8(..12) == 0).then_some("it is catching up");
            }
            expected = expected.max(covered(&policy, &standbys, duplicates));
            publisher.update(Snapshot::new(primary(10_000), standbys.clone()));
            let released = publisher.view().quorum(&policy).unwrap().released(Mode::Flush);
            assert_eq!(released, expected, "seed {seed}, poll {poll}");
        }
    }
}

#[test]
fn a_client_that_applies_nothing_counts_only_in_the_operands_that_name_it() {
    let policy = Arc::new("ANY 1 (archive) AND ANY 1 (*)".parse().unwrap());
    let mut publisher = publisher_for(&policy, false);
    let archive = StandbyStatus { ack: Ack::flushed(90), ..standby("archive", 1, 0) };
    for (standbys, released) in
        [(vec![archive.clone()], 0), (vec![archive, standby("a", 2, 50)], 50)]
    {
        publisher.update(Snapshot::new(primary(100), standbys));
        assert_eq!(publisher.view().quorum(&policy).unwrap().released(Mode::Flush).get(), released);
    }
}

#[test]
fn a_wait_goes_on_only_if_the_primary_has_kept_its_wal() {
    let on = |system, id| Primary { timeline: Timeline { system, id }, ..primary(200) };
    for (what, next, goes_on) in [
        ("the same run", primary(200), true),
        ("a clean restart", restarted(None, 200, false), true),
        ("a crash", restarted(Some(100), 200, false), true),
        ("a crash that lost WAL, since overwritten", restarted(Some(99), 200, false), false),
        ("an older cold copy", restarted(None, 99, false), false),
        ("an older memory image", primary(99), false),
        ("a second promotion", restarted(Some(150), 200, true), false),
        ("another way to the same run", Primary { host: 1, ..primary(200) }, true),
        ("another server", Primary { host: 1, ..restarted(None, 200, false) }, false),
        ("a failover", on(7, 3), false),
        ("another cluster", on(8, 2), false),
    ] {
        let policy = Arc::new("a".parse().unwrap());
        let mut publisher = publisher_for(&policy, false);
        let (view, token) =
            (publisher.view(), Token { timeline: TIMELINE, lsn: Lsn::new(100), started: None });
        let wait = view.quorum(&policy).unwrap().wait(token.lsn, Mode::Flush);
        publisher.update(Snapshot::new(next, vec![standby("a", 1, 200)]));
        assert_eq!(wait.now_or_never().unwrap().is_ok(), goes_on, "{what}");

        publisher.update(Snapshot::new(Primary { flushed: Lsn::new(300), ..next }, vec![]));
        assert_eq!(publisher.view().check_holds(token).is_ok(), goes_on, "{what}");
        let later = Token { timeline: next.timeline, lsn: Lsn::new(101), started: None };
        assert!(publisher.view().check_holds(later).is_ok(), "{what}");
    }
}

#[test]
fn an_exact_token_is_held_only_by_its_own_run() {
    for (what, next, holds) in [
        ("the same run", primary(200), true),
        (
            "a backend's crash",
            Primary {
                run: Run { started: 0, ..restarted(Some(100), 0, false).run },
                ..primary(200)
            },
            true,
        ),
        ("a clean restart", restarted(None, 200, false), false),
        ("an older memory image", primary(99), false),
    ] {
        let mut publisher = PollPublisher::new(Snapshot::new(primary(100), vec![]), false);
        publisher.update(Snapshot::new(next, vec![]));
        publisher.update(Snapshot::new(Primary { flushed: Lsn::new(300), ..next }, vec![]));
        assert_eq!(publisher.view().check_holds(primary(100).token()).is_ok(), holds, "{what}");
        assert!(publisher.view().check_holds(next.token().at(Lsn::new(101))).is_ok(), "{what}");
    }
}

#[test]
fn a_promoted_standby_inherits_what_it_was_seen_to_keep() {
    // The standby started at 1. Walsender 1 has flushed 80 and applied 60, and walsender 2 has 40.
    for (what, pids, started, timeline, recovered, kept) in [
        ("a promotion", &[1][..], 1, 3, 90, 80),
        ("an incomplete last record", &[1], 1, 3, 70, 70),
        ("a timeline in between", &[1], 1, 4, 90, 60),
        ("one of two with the same name", &[1, 2], 1, 3, 90, 40),
        ("a standby that restarted", &[1], 2, 3, 90, 0),
        ("a standby that was never identified", &[], 1, 3, 90, 0),
    ] {
        let ack = Ack { apply: Lsn::new(60), ..Ack::flushed(80) };
        let standbys = vec![StandbyStatus { ack, ..standby("a", 1, 0) }, standby("a", 2, 40)];
        let mut publisher = PollPublisher::new(Snapshot::new(primary(100), standbys), false);
        let stream = Stream {
            upstream: ServerId { host: 0, started: 0 },
            senders: pids.iter().map(|&pid| (SystemTime::UNIX_EPOCH, pid)).collect(),
            standby: ServerId { host: 1, started: 1 },
            receiver: (SystemTime::UNIX_EPOCH, 9),
            timeline: TIMELINE.id,
        };
        publisher.add_survey(Survey { streams: vec![stream], cascading: vec![] });

        let run = Run { started, recovered: Some(Lsn::new(recovered)), promoted: true };
        let timeline = Timeline { id: timeline, ..TIMELINE };
        publisher.update(Snapshot::new(Primary { timeline, run, ..primary(200) }, vec![]));
        let holds = |&lsn: &u64| publisher.view().check_holds(primary(lsn).token()).is_ok();
        assert_eq!((1..=100).filter(holds).max().unwrap_or(0), kept, "{what}");
    }
}

#[test]
fn a_new_connection_covers_nothing_until_its_standby_has_replayed_from_it() {
    let policy = Arc::new("FIRST 1 (a, b)".parse().unwrap());
    let mut publisher = publisher_for(&policy, false);
    for (apply, flush, released) in [(50, 60, 1), (50, 70, 1), (55, 70, 70), (55, 80, 80)] {
        let ack = Ack { apply: Lsn::new(apply), ..Ack::flushed(flush) };
        let a = StandbyStatus { ack, settled: false, ..standby("a", 1, 0) };
        publisher.update(Snapshot::new(primary(100), vec![a, standby("b", 2, 100)]));
        assert_eq!(publisher.view().quorum(&policy).unwrap().released(Mode::Flush).get(), released);
    }
}

#[test]
fn only_lasting_trouble_ends_a_wait() {
    let policy = Arc::new("a".parse().unwrap());
    let mut publisher = publisher_for(&policy, false);
    let mut wait = publisher.view().quorum(&policy).unwrap().wait_owned(100, Mode::Flush);
    publisher.fail(Error::new(ErrorKind::Unavailable, "down"));
    assert!((&mut wait).now_or_never().is_none());
    publisher.fail(Error::new(ErrorKind::Denied, "no entry"));
    assert!(wait.now_or_never().unwrap().is_err());
}

#[test]
fn a_replica_that_reconnects_must_apply_again() {
    let mut publisher = PollPublisher::new(Snapshot::new(primary(100), vec![]), false);
    let mut applied = |pid, lsn| {
        publisher.update(Snapshot::new(primary(100), vec![standby("a", pid, lsn)]));
        publisher
            .view()
            .positions
            .first_to_apply(&"a".parse().unwrap(), Lsn::new(100))
            .now_or_never()
            .is_some()
    };
    assert_eq!([applied(1, 100), applied(2, 60), applied(2, 100)], [true, false, true]);
}

#[test]
fn a_standby_that_claims_more_than_was_sent_has_no_vote() {
    let sent = Lsn::new(100);
    assert_eq!(exclusion("streaming", Ack::applied(100), sent), None);
    assert!(exclusion("streaming", Ack::applied(101), sent).is_some());
    let resent = Ack { write: Lsn::new(50), ..Ack::applied(90) };
    assert!(exclusion("streaming", resent, sent).is_some());
}

#[test]
fn a_dropped_requirement_is_counted_no_longer() {
    let mut publisher = publisher_for(&Arc::new("a".parse().unwrap()), false);
    assert_eq!(publisher.view().quorums.len(), 1);
    publisher.add_policies(Vec::new());
    assert!(publisher.view().quorums.is_empty());
}

#[test]
fn a_name_that_postgresql_would_change_is_refused() {
    let check = |name: &str| super::standby::check_names(&Policy::any(1, ["*", name]).unwrap());
    check(&"n".repeat(63)).unwrap();
    for name in [&"n".repeat(64), "é"] {
        assert!(check(name).unwrap_err().to_string().contains("63 bytes of printable ASCII"));
    }
}

#[test]
fn only_the_first_1024_standbys_count() {
    let standbys: Vec<_> = (0..1025).map(|pid| standby("a", pid, 50)).collect();
    for (count, released) in [(1024, 50), (1025, 0)] {
        let policy = Arc::new(Policy::any(count, ["a"]).unwrap());
        let mut publisher = publisher_for(&policy, true);
        publisher.update(Snapshot::new(primary(100), standbys.clone()));
        assert_eq!(publisher.view().quorum(&policy).unwrap().released(Mode::Flush).get(), released);
    }
}
