//! Tests of what a poll releases, with polls that a real server rarely gives.

use std::sync::Arc;

use futures::FutureExt;

use super::publisher::PollPublisher;
use crate::postgres::fixtures::{primary, promoted, snapshot, standby};
use crate::postgres::probe::{Primary, check_names};
use crate::postgres::{Error, ErrorKind, StandbyStatus};
use crate::{Ack, Lsn, Mode, Policy};

/// A publisher that counts for one policy.
struct Counting {
    publisher: PollPublisher,
    policy: Arc<Policy>,
}

impl Counting {
    fn new(policy: &str, count_duplicate_names: bool) -> Counting {
        let policy = Arc::new(policy.parse().unwrap());
        let mut publisher =
            PollPublisher::new(snapshot(primary(100), vec![]), count_duplicate_names);
        publisher.add_policies(vec![Arc::downgrade(&policy)]);
        publisher.update(snapshot(primary(100), vec![]));
        Counting { publisher, policy }
    }

    fn poll(&mut self, standbys: Vec<StandbyStatus>) {
        self.publisher.update(snapshot(primary(10_000), standbys));
    }

    /// Polls until `standbys` are proven, at their present positions.
    fn prove(&mut self, standbys: &[StandbyStatus]) {
        for behind in [2, 1, 0] {
            let earlier = |s: &StandbyStatus| {
                let apply = Lsn::new(s.ack.apply.get().saturating_sub(behind));
                StandbyStatus { ack: Ack { apply, ..s.ack }, ..s.clone() }
            };
            self.poll(standbys.iter().map(earlier).collect());
        }
    }

    fn quorum(&self, lsn: u64) -> crate::Quorum {
        self.publisher.view().quorum(&self.policy, Lsn::new(lsn)).unwrap().clone()
    }

    /// Returns how far a wait for a token at `lsn` would find the flush position released.
    fn released(&self, lsn: u64) -> u64 {
        self.quorum(lsn).released(Mode::Flush).get()
    }
}

fn archive(name: &str, pid: i32, lsn: u64) -> StandbyStatus {
    StandbyStatus { ack: Ack::flushed(lsn), ..standby(name, pid, 0) }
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
            Some(vote) => vote.1 = vote.1.max(standby.counted().flush),
            None => votes.push((&standby.name, standby.counted().flush)),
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
    let mut releasing = 0;
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (policy, duplicates) = (random.choice(policies).unwrap(), random.bool());
        let mut counting = Counting::new(policy, duplicates);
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
            counting.poll(standbys.clone());
            expected =
                expected.max(covered(&counting.policy, counting.publisher.standbys(), duplicates));
            assert_eq!(counting.released(0), expected.get(), "seed {seed}, poll {poll}");
        }
        releasing += u32::from(expected > Lsn::new(1));
    }
    assert!(releasing > 1000, "only {releasing} runs released anything");
}

#[test]
fn a_client_that_applies_nothing_counts_only_in_the_operands_that_name_it() {
    let mut counting = Counting::new("ANY 1 (archive) AND ANY 1 (*)", false);
    counting.poll(vec![archive("archive", 1, 190)]);
    assert_eq!(counting.released(150), 0);
    counting.prove(&[archive("archive", 1, 190), standby("a", 2, 150)]);
    assert_eq!(counting.released(150), 150);
}

#[test]
fn an_archive_counts_only_from_the_segment_in_which_it_was_first_seen() {
    let mut counting = Counting::new("ANY 1 (old, new)", false);
    counting.poll(vec![archive("old", 1, 250)]);
    counting.poll(vec![archive("old", 1, 320), archive("new", 2, 500)]);
    counting.poll(vec![archive("old", 1, 320), archive("new", 2, 640)]);
    let holds = |lsn| counting.released(lsn) >= lsn;
    let held = [1, 200, 201, 320, 321, 500, 501, 640, 641].into_iter().filter(|&lsn| holds(lsn));
    assert_eq!(Vec::from_iter(held), [201, 320, 501, 640]);
    assert_eq!(counting.released(0), 0);
}

#[test]
fn a_quorum_never_counts_the_standbys_of_another_run() {
    for (what, next, goes_on) in [
        ("the same run", primary(200), true),
        ("a backend's crash", Primary { recovered: Some(Lsn::new(100)), ..primary(200) }, false),
        ("a restart", Primary { recovered: None, ..promoted(1, 2, 0) }, false),
        ("an older memory image", primary(99), false),
        ("a failover", promoted(1, 3, 100), false),
    ] {
        let mut counting = Counting::new("a", false);
        let wait = counting.quorum(100).wait_owned(100, Mode::Flush);
        for lsn in [198, 199, 200] {
            counting.publisher.update(snapshot(next, vec![standby("a", 1, lsn)]));
        }
        assert_eq!(wait.now_or_never().unwrap().is_ok(), goes_on, "{what}");
    }
}

#[test]
fn a_new_connection_keeps_its_priority_and_covers_nothing_until_it_is_proven() {
    let mut counting = Counting::new("FIRST 1 (a, b)", false);
    for (b, apply, flush, released) in
        [(90, 50, 60, 1), (95, 55, 70, 1), (99, 55, 75, 1), (99, 60, 80, 80)]
    {
        let ack = Ack { apply: Lsn::new(apply), ..Ack::flushed(flush) };
        counting.poll(vec![StandbyStatus { ack, ..standby("a", 1, 0) }, standby("b", 2, b)]);
        assert_eq!(counting.released(0), released);
    }
}

#[test]
fn only_a_standby_with_nothing_to_replay_gets_a_marker() {
    let mut counting = Counting::new("a", false);
    let mut needs_marker = |lsn, end| {
        counting.publisher.update(snapshot(primary(end), vec![standby("a", 1, lsn)]));
        counting.publisher.needs_new_wal()
    };
    let needs = [(100, 100), (100, 110), (110, 110), (120, 120)].map(|(l, e)| needs_marker(l, e));
    assert_eq!(needs, [true, false, true, false]);
}

#[test]
fn only_lasting_trouble_ends_a_wait() {
    let mut counting = Counting::new("a", false);
    let mut wait = counting.quorum(100).wait_owned(100, Mode::Flush);
    counting.publisher.fail(Error::new(ErrorKind::Unavailable, "down"));
    assert!((&mut wait).now_or_never().is_none());
    counting.publisher.fail(Error::new(ErrorKind::Denied, "no entry"));
    assert!(wait.now_or_never().unwrap().is_err());
}

#[test]
fn a_dropped_requirement_is_counted_no_longer() {
    let Counting { mut publisher, policy } = Counting::new("a", false);
    assert_eq!(publisher.view().quorums.len(), 1);
    drop(policy);
    publisher.add_policies(Vec::new());
    assert!(publisher.view().quorums.is_empty());
}

#[test]
fn a_name_that_postgresql_would_change_is_refused() {
    let check = |name: &str| check_names(&Policy::any(1, ["*", name]).unwrap());
    check(&"n".repeat(63)).unwrap();
    for name in [&"n".repeat(64), "é"] {
        assert!(check(name).unwrap_err().to_string().contains("63 bytes of printable ASCII"));
    }
}

#[test]
fn only_the_first_1024_standbys_count() {
    let standbys: Vec<_> = (0..1025).map(|pid| standby("a", pid, 50)).collect();
    for (count, released) in [(1024, 50), (1025, 0)] {
        let mut counting = Counting::new(&format!("ANY {count} (a)"), true);
        counting.prove(&standbys);
        assert_eq!(counting.released(0), released);
    }
}
