//! Nodes that were emptied, copied or rolled back.

use super::super::{Host, commit, is_blocked, records, settle, soon, stream};
use super::{Cluster, MAJORITY, all, counts, refused, request};
use crate::replication::Durability::On;
use crate::replication::ErrorKind::{Invalid, TooFewNodes};
use crate::replication::{AlertKind, NoVoteKind, Primary, Standby};
use crate::wal::replica::Summary;
use crate::wal::storage::memory::Fault;

#[tokio::test(start_paused = true)]
async fn a_rebuilt_node_does_not_count_until_it_has_caught_up_with_a_confirmed_primary() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("c");
    commit(&a, "on a and b", On).await;
    cluster.crash("b", b).await;
    cluster.host("b").disk.restore(Default::default());
    let b = cluster.follow("b").await;
    settle().await;
    // For all that `a` can tell, `b` and `c` have chosen another primary, and `b` has forgotten.
    assert!(!counts(&b));

    cluster.crash("a", a).await;
    cluster.heal();
    assert!(refused(c.take_over(&request()), TooFewNodes).await.contains("b does not count"));
    let _a = cluster.lead(cluster.primary("a")).await;
    settle().await;
    assert!(counts(&b));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_says_it_was_restored_does_not_vote_until_it_is_confirmed() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("c");
    cluster.crash("b", b).await;
    let b = cluster.host("b").follow(cluster.standby("b").restored(true)).await;
    assert!(is_blocked(a.commit("waits", On)).await);
    assert_eq!(
        (stream(&a, "b").unwrap().no_vote_kind, counts(&b)),
        (Some(NoVoteKind::Unconfirmed), false)
    );
    cluster.heal();
    settle().await;
    cluster.cut_off("c");
    commit(&a, "passes", On).await;
    assert!(counts(&b));
}

/// Returns `a`, which is cut off and has not heard that `b` replaced it, and `c`, which has since been
/// emptied. `b` is down.
async fn replaced_primary_and_emptied_standby() -> (Cluster, Primary, Standby) {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("a");
    let b = soon(b.take_over(&request())).await.unwrap();
    commit(&b, "second", On).await;
    cluster.crash("b", b).await;
    cluster.crash("c", c).await;
    cluster.host("c").disk.restore(Default::default());
    let c = cluster.follow("c").await;
    (cluster, a, c)
}

#[tokio::test(start_paused = true)]
async fn an_emptied_node_does_not_help_a_deposed_primary() {
    let (cluster, a, c) = replaced_primary_and_emptied_standby().await;
    cluster.crash("c", c).await;
    cluster.heal();
    let _c = cluster.follow("c").await;
    assert!(is_blocked(a.commit("two primaries", On)).await);
    assert_eq!(stream(&a, "c").unwrap().no_vote_kind, Some(NoVoteKind::Unconfirmed));
}

#[tokio::test(start_paused = true)]
async fn an_emptied_node_does_not_vote_after_a_crash_while_it_creates_its_log() {
    for operations in 0.. {
        let (cluster, a, c) = replaced_primary_and_emptied_standby().await;
        let disk = &cluster.host("c").disk;
        disk.inject(operations, Fault::Halt);
        cluster.heal();
        settle().await;
        let has_joined = stream(&a, "c").is_some();
        cluster.crash("c", c).await;

        // No log may be left without the history that its start belongs to.
        let log = Summary::load(&disk.dir()).unwrap();
        assert!(log.is_none_or(|log| log.term > 0), "{operations}");
        let _c = cluster.follow("c").await;
        assert!(is_blocked(a.commit("two primaries", On)).await, "{operations}");
        assert_eq!(stream(&a, "c").unwrap().no_vote_kind, Some(NoVoteKind::Unconfirmed));
        if has_joined {
            return assert!(operations > 10, "{operations}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_standby_does_not_count_in_a_take_over() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    let copy = cluster.host("b").disk.files();
    cluster.cut_off("c");
    commit(&a, "on a and b", On).await;
    cluster.crash("a", a).await;
    cluster.crash("b", b).await;
    cluster.host("b").disk.restore(copy);
    cluster.heal();

    let _b = cluster.follow("b").await;
    assert!(refused(c.take_over(&request()), TooFewNodes).await.contains("b does not count"));
    let _a = cluster.follow("a").await;
    assert_eq!(
        records(soon(c.take_over(&request())).await.unwrap().wal()),
        ["first", "on a and b"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_primary_waits_for_the_others_and_gives_way_if_it_lacks_a_commit() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    let copy = cluster.host("a").disk.files();
    cluster.cut_off("c");
    commit(&a, "on a and b", On).await;
    cluster.crash("a", a).await;
    cluster.host("a").disk.restore(copy);
    cluster.heal();
    cluster.cut_off("b");

    let a = cluster.lead(cluster.primary("a")).await;
    assert!(is_blocked(a.wal().append("over the commit")).await);
    let alerts = a.status().alerts;
    assert!(
        alerts[0].kind == AlertKind::Copied && alerts[0].message.contains("more of b"),
        "{alerts:?}"
    );
    cluster.heal();
    soon(a.deposed()).await;
    let b = soon(b.take_over(&request())).await.unwrap();
    commit(&b, "second", On).await;
    assert_eq!(records(b.wal()), ["first", "on a and b", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_was_moved_whole_comes_back() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.crash("a", a).await;
    cluster.crash("b", b).await;
    cluster.crash("c", c).await;
    cluster.hosts.iter().for_each(|host| host.disk.restore(host.disk.files()));

    let (a, b) = (cluster.lead(cluster.primary("a")).await, cluster.follow("b").await);
    assert!(is_blocked(a.wal().append("too soon")).await);
    let c = cluster.follow("c").await;
    commit(&a, "second", On).await;
    settle().await;
    assert!(counts(&b) && counts(&c) && a.status().alerts.is_empty());
    assert_eq!(records(&c.wal().unwrap()), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_primary_whose_standbys_are_gone_goes_on_only_by_force() {
    let (cluster, ..) = Cluster::start(MAJORITY).await;
    let host = Host::new(9);
    host.disk.restore(cluster.host("a").disk.files());
    refused(host.bare_primary().open(), Invalid).await;
    let copy = host.lead(host.primary(MAJORITY)).await;
    assert!(is_blocked(copy.wal().append("too soon")).await);
    copy.force_policy("".parse().unwrap()).await.unwrap();
    commit(&copy, "alone", On).await;
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_was_rolled_back_is_found_out_by_its_primary() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    let snapshot = cluster.host("b").disk.snapshot();
    cluster.cut_off("c");
    commit(&a, "on a and b", On).await;
    cluster.crash("b", b).await;
    cluster.host("b").disk.roll_back(&snapshot);
    let b = cluster.follow("b").await;
    assert!(is_blocked(a.commit("waits", On)).await && !counts(&b));
}

#[tokio::test(start_paused = true)]
async fn a_copy_from_when_the_primary_was_alone_hears_of_the_others_before_it_commits() {
    for knows_hosts in [false, true] {
        let cluster = Cluster::new();
        let a = cluster.lead(cluster.primary("a").policy("".parse().unwrap())).await;
        let copy = cluster.host("a").disk.files();
        let _standbys = (cluster.follow("b").await, cluster.follow("c").await);
        soon(a.change_policy(MAJORITY.parse().unwrap())).await.unwrap();
        commit(&a, "first", On).await;
        cluster.crash("a", a).await;
        cluster.host("a").disk.restore(copy);

        let line = cluster.primary("a");
        let a = cluster.lead(if knows_hosts { line.peers(all()) } else { line }).await;
        soon(a.wal().append("over the commit")).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn a_primary_whose_state_was_removed_leads_again_only_in_a_new_term() {
    let (cluster, a, _b, _c) = Cluster::start(MAJORITY).await;
    cluster.crash("a", a).await;
    cluster.host("a").disk.delete("node.meta");
    cluster.cut_off("c");
    let a = cluster.lead(cluster.primary("a").policy(MAJORITY.parse().unwrap())).await;
    assert!(is_blocked(a.wal().append("too soon")).await);
    cluster.heal();
    commit(&a, "second", On).await;
    assert_eq!(a.status().term, 2);
}

#[tokio::test(start_paused = true)]
async fn a_take_over_goes_ahead_once_an_emptied_node_is_the_last_to_answer() {
    let (cluster, a, b, c) = Cluster::start("").await;
    cluster.crash("a", a).await;
    refused(b.take_over(&request()), TooFewNodes).await;

    cluster.host("a").disk.restore(Default::default());
    let a = cluster.follow("a").await;
    let _b = soon(b.take_over(&request())).await.unwrap();
    settle().await;
    assert_eq!([a, c].map(|node| records(&node.wal().unwrap())), [["first"]; 2]);
}
