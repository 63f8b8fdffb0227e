//! Tests of what a server is credited with, from answers that real servers rarely give.

use super::Topology;
use crate::postgres::StandbyStatus;
use crate::postgres::fixtures::*;
use crate::postgres::probe::{Primary, Recovery, ServerId};
use crate::{Ack, Lsn};

fn id(host: usize) -> ServerId {
    replica(host, None, 0, 0).server.id
}

fn look_at(primary: Primary) -> Recovery {
    Recovery { server: primary_server(primary), startup: None, receiver: None }
}

/// A primary, and two standbys at position 10 that each stream from the host before them.
fn chain() -> Topology {
    let mut topology = Topology::default();
    topology.record(&look_at(primary(10)));
    (1..=2).for_each(|host| topology.record(&replica(host, Some(5), 10, 10)));
    assert!(topology.wants_survey(id(1)) && applied(&topology, 1) == 0);
    topology.add_streams(&[stream(1, &[1], 2), stream(0, &[1], 1)]);
    assert!(!topology.wants_survey(id(1)));
    topology
}

/// Returns the newest of the first primary's tokens that `host` has applied.
fn applied(topology: &Topology, host: usize) -> u64 {
    let has = |&lsn: &u64| topology.has_applied(id(host), primary(lsn).token());
    (1..=100).filter(has).max().unwrap_or(0)
}

#[test]
fn a_replica_has_only_what_it_replayed_from_a_proven_walreceiver() {
    for (what, looks, expected) in [
        ("the same walreceiver", &[(Some(5), 30, 40)][..], 30),
        ("another walreceiver", &[(Some(6), 30, 40)], 10),
        ("one that ended unseen", &[(None, 30, 40)], 10),
        ("replay that was behind", &[(Some(5), 20, 40), (None, 40, 40)], 40),
        ("more WAL from an archive", &[(Some(5), 20, 40), (None, 60, 40)], 40),
        ("more WAL from an unseen one", &[(Some(5), 20, 40), (None, 50, 50)], 20),
        ("replay that went back", &[(Some(5), 5, 40)], 0),
    ] {
        let mut topology = chain();
        for &(receiver, replayed, received) in looks {
            topology.record(&replica(1, receiver, replayed, received));
        }
        assert_eq!(applied(&topology, 1), expected, "{what}");
    }
}

#[test]
fn a_replica_loses_its_credit_when_it_recovers_or_restarts() {
    let mut topology = chain();
    topology.record(&Recovery { startup: Some(process(2)), ..replica(1, Some(5), 30, 30) });
    let mut restarted = replica(2, Some(5), 30, 30);
    restarted.server.id = id(9);
    topology.record(&restarted);
    assert_eq!([1, 2, 9].map(|host| applied(&topology, host)), [0; 3]);
}

#[test]
fn a_look_that_may_be_older_than_the_last_is_ignored() {
    let mut topology = chain();
    let early = replica(1, Some(5), 20, 20);
    let mut late = replica(1, Some(5), 30, 30);
    late.server.answered += std::time::Duration::from_secs(1);
    topology.record(&late);
    topology.record(&early);
    assert_eq!(applied(&topology, 1), 30);
}

#[test]
fn a_cascading_replica_has_at_most_what_its_upstream_has_received() {
    let mut topology = chain();
    topology.record(&replica(2, Some(5), 50, 50));
    assert_eq!(applied(&topology, 2), 10);
    topology.record(&replica(1, Some(5), 20, 60));
    assert_eq!([1, 2].map(|host| applied(&topology, host)), [20, 50]);
}

#[test]
fn a_new_timeline_brings_nothing_until_the_upstream_is_seen_on_it() {
    let mut topology = chain();
    topology.record(&replica(1, Some(5), 20, 60));
    let mut switched = replica(2, Some(5), 70, 70);
    switched.receiver.as_mut().unwrap().timeline = 3;
    topology.record(&switched);
    assert_eq!(applied(&topology, 2), 10);
    topology.record(&look_at(promoted(1, 3, 55)));
    assert_eq!(applied(&topology, 2), 55);
}

#[test]
fn a_replica_may_get_a_commit_only_while_it_follows_its_history() {
    let topology = chain();
    for (token, may_get) in [
        ("7:00000002:0/FF:0", true),
        ("7:00000003:0/FF:4", true),
        ("7:00000002:0/1:4", false),
        ("7:00000001:0/FF:4", false),
        ("8:00000002:0/FF:0", false),
    ] {
        assert_eq!(topology.may_get(id(1), token.parse().unwrap()), may_get, "{token}");
    }
}

#[test]
fn a_promoted_standby_inherits_what_it_was_seen_to_keep() {
    // Walsender 1 has flushed 80 and applied 60, and walsender 2 has 40.
    for (what, senders, host, timeline, recovered, kept) in [
        ("a promotion", &[1][..], 1, 3, 90, 80),
        ("an incomplete last record", &[1], 1, 3, 70, 70),
        ("a timeline in between", &[1], 1, 4, 90, 60),
        ("one of two with the same name", &[1, 2], 1, 3, 90, 40),
        ("a standby that restarted", &[1], 9, 3, 90, 0),
    ] {
        let mut topology = chain();
        topology.add_streams(&[stream(0, senders, 1)]);
        let ack = Ack { apply: Lsn::new(60), ..Ack::flushed(80) };
        let standbys = vec![StandbyStatus { ack, ..standby("a", 1, 0) }, standby("a", 2, 40)];
        topology.record_poll(&mut snapshot(primary(100), standbys));
        topology.record_poll(&mut snapshot(promoted(host, timeline, recovered), vec![]));
        assert_eq!(applied(&topology, host), kept, "{what}");
    }
}

#[test]
fn positions_that_a_primary_has_used_twice_are_held_by_nobody() {
    let mut topology = chain();
    for flushed in [50, 49, 90] {
        topology.record(&look_at(primary(flushed)));
    }
    let has = |lsn| topology.has_applied(id(0), primary(lsn).token());
    assert_eq!([has(50), has(51)], [false, true]);
    topology.record(&replica(1, Some(5), 90, 90));
    assert_eq!(applied(&topology, 1), 0);
}

#[test]
fn a_report_is_believed_once_replay_has_advanced_twice_on_its_connection() {
    let excluded = |lsn| StandbyStatus { excluded: Some("it is ahead"), ..standby("a", 1, lsn) };
    let a = |lsn| standby("a", 1, lsn);
    for (what, reports, is_proven) in [
        ("a standstill at the primary's position", vec![a(100), a(100), a(100)], false),
        ("one advance", vec![a(90), a(95), a(95)], false),
        ("two advances", vec![a(90), a(95), a(95), a(100)], true),
        ("an unsound report between", vec![a(80), a(85), excluded(90), a(95), a(100)], false),
        ("a new connection", vec![a(80), a(85), a(90), standby("a", 2, 100)], false),
    ] {
        let mut topology = Topology::default();
        let mut polls =
            Vec::from_iter(reports.into_iter().map(|s| snapshot(primary(100), vec![s])));
        polls.iter_mut().for_each(|poll| topology.record_poll(poll));
        assert_eq!(polls.pop().unwrap().standbys[0].holds_from.is_some(), is_proven, "{what}");
    }
}

#[test]
fn a_standby_that_was_seen_on_a_lost_history_is_never_believed() {
    for (fork, has_diverged) in [(30, false), (29, true)] {
        let mut topology = chain();
        topology.record(&replica(1, Some(5), 30, 30));
        let rival = promoted(3, 2, fork);
        let mut poll = snapshot(rival, vec![standby("a", 7, 90), standby("b", 8, 90)]);
        topology.record_poll(&mut poll);
        assert_eq!(poll.standbys[0].excluded.is_some(), has_diverged);
        assert_eq!(poll.standbys[1].excluded, None);

        topology.record(&replica(1, Some(6), 90, 90));
        let mut stream = stream(3, &[7], 1);
        (stream.origin, stream.receiver) = (rival.origin, process(6));
        topology.add_streams(&[stream]);
        assert_eq!(topology.has_applied(id(1), rival.origin.at(Lsn::new(40))), !has_diverged);
    }
}
