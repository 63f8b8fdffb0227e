//! Tests of what a replica is credited with, from looks that real servers rarely give.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::cluster::{Cluster, Host, LONGEST_GAP, Outlook};
use crate::Lsn;
use crate::postgres::Token;
use crate::postgres::receiver::{Receiver, Recovery};
use crate::postgres::server::{Server, ServerId};
use crate::postgres::survey::{Stream, Survey};
use crate::postgres::tests::primary;

const EPOCH: SystemTime = SystemTime::UNIX_EPOCH;

fn id(host: usize) -> ServerId {
    ServerId { host, started: host as u64 }
}

/// A standby on timeline 2, whose walreceiver has the process ID `receiver`.
fn standby(host: usize, receiver: Option<i32>, replayed: u64, received: u64) -> Recovery {
    let (replayed, received) = (Lsn::new(replayed), Lsn::new(received));
    Recovery {
        server: Server { id: id(host), system: 7, replayed, received, primary: None },
        startup: Some((EPOCH, 1)),
        receiver: receiver.map(|pid| Receiver {
            id: Some((EPOCH, pid)),
            age: 0.0,
            timeline: 2,
            flushed: received,
            sender: String::new(),
            conninfo: String::new(),
        }),
    }
}

/// A primary, and two standbys at position 10 that each stream from the host before them.
fn chain(now: Instant) -> Cluster {
    let mut cluster = Cluster(vec![Host::default(); 3]);
    let mut first = standby(0, None, 0, 0);
    first.server.primary = Some(primary(10));
    for (host, found) in
        [first, standby(1, Some(5), 10, 10), standby(2, Some(5), 10, 10)].iter().enumerate()
    {
        cluster.record(host, found, now, now);
    }
    assert!(cluster.wants_survey());
    assert!(matches!(cluster.outlook(primary(10).token()), Outlook::Unidentified(_)));
    let stream = |host| Stream {
        upstream: id(host - 1),
        senders: vec![],
        standby: id(host),
        receiver: (EPOCH, 5),
        timeline: 2,
    };
    cluster.add_survey(&Survey { streams: vec![stream(2), stream(1)], cascading: vec![] });
    assert!(!cluster.wants_survey());
    cluster
}

/// Returns the newest of the primary's tokens that `host` can serve.
fn served(cluster: &Cluster, host: usize) -> u64 {
    let serves = |&lsn: &u64| cluster.0[host].confirmed(primary(lsn).token()).is_some();
    (1..=100).filter(serves).max().unwrap_or(0)
}

#[test]
fn a_replica_serves_only_what_it_replayed_from_the_known_upstream() {
    let (soon, late) = (LONGEST_GAP, LONGEST_GAP + Duration::from_millis(1));
    let look = |receiver, replayed, received| standby(1, receiver, replayed, received);
    let crashed = Recovery { startup: Some((EPOCH, 2)), ..look(None, 30, 0) };
    let mut restarted = look(Some(5), 30, 30);
    restarted.server.id.started = 9;
    for (what, after, looks, expected) in [
        ("the same walreceiver", late, vec![look(Some(5), 30, 40)], 30),
        ("another walreceiver", soon, vec![look(Some(6), 30, 40)], 10),
        ("one that has just ended", soon, vec![look(None, 30, 40)], 30),
        ("one that ended unseen", late, vec![look(None, 30, 40)], 10),
        ("replay that was behind", soon, vec![look(None, 30, 40), look(None, 40, 40)], 40),
        ("more WAL from an archive", soon, vec![look(None, 60, 40)], 40),
        ("more WAL from an unseen one", soon, vec![look(None, 30, 40), look(None, 50, 50)], 30),
        ("a backend's crash", soon, vec![crashed], 0),
        ("a restart", soon, vec![restarted], 0),
    ] {
        let now = Instant::now();
        let mut cluster = chain(now);
        looks.iter().for_each(|found| cluster.record(1, found, now + after, now + after));
        assert_eq!(served(&cluster, 1), expected, "{what}");
    }
}

#[test]
fn a_cascading_replica_serves_what_its_upstream_has_received() {
    let now = Instant::now();
    let mut cluster = chain(now);
    cluster.record(2, &standby(2, Some(5), 50, 50), now, now);
    assert_eq!(served(&cluster, 2), 10);
    cluster.record(1, &standby(1, Some(5), 20, 60), now, now);
    assert_eq!([0, 1, 2].map(|host| served(&cluster, host)), [0, 20, 50]);
}

#[test]
fn a_wait_goes_on_only_while_a_replica_may_get_the_commit() {
    let cluster = chain(Instant::now());
    for (token, goes_on) in [
        ("7:00000002:0/FF:0", true),
        ("7:00000003:0/FF:4", true),
        ("7:00000002:0/1:4", false),
        ("7:00000001:0/FF:4", false),
        ("8:00000002:0/FF:0", false),
    ] {
        let outlook = cluster.outlook(token.parse::<Token>().unwrap());
        assert_eq!(matches!(outlook, Outlook::Coming), goes_on, "{token}: {outlook:?}");
    }
}
