//! The limits of nodes and take-overs in `docs/limits.md`, each from both sides. The clock is simulated.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::super::{commit, records, refusal, settle, soon};
use super::{Cluster, MAJORITY, refused, request};
use crate::replication::Durability::{Local, Off, On};
use crate::replication::proto::configuration::{MemberSet, NodeId};
use crate::replication::{ErrorKind, Node, TakeOver, TakeOverOutcome};
use crate::wal::format::TAIL_FILES_MAX;

/// Checks that `future` ends `millis` from now, or a tenth later at the most.
async fn takes<T>(millis: u64, future: impl Future<Output = T>) -> T {
    let (began, limit) = (Instant::now(), Duration::from_millis(millis));
    let output = soon(future).await;
    assert!((limit..=limit * 11 / 10).contains(&began.elapsed()), "{:?}", began.elapsed());
    output
}

#[tokio::test(start_paused = true)]
async fn a_read_barrier_waits_five_seconds() {
    let (cluster, [a, _b, _c]) = Cluster::of_nodes().await;
    cluster.cut_off("a");
    takes(5_000, refused(a.read_barrier(), ErrorKind::TimedOut)).await;
    // Standbys connect again within a second.
    let heal = async {
        sleep(Duration::from_millis(3_900)).await;
        cluster.heal();
    };
    tokio::join!(a.read_barrier(), heal).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_take_over_waits_ten_seconds_for_enough_nodes_or_two_if_it_is_forced() {
    let (cluster, [_a, b, _c]) = Cluster::of_nodes().await;
    cluster.cut_off("b");
    let request = TakeOver::default();
    takes(10_000, refused(b.take_over(&request), ErrorKind::TooFewNodes)).await;
    takes(2_000, b.plan_take_over(&request.clone().force(true))).await.unwrap();
    let heal = async {
        sleep(Duration::from_millis(9_800)).await;
        cluster.heal();
    };
    tokio::join!(b.take_over(&request), heal).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_take_over_waits_one_second_once_every_host_has_answered() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    soon(a.primary().unwrap().change_policy("ANY 1 (a, b, c)".parse().unwrap())).await.unwrap();
    cluster.crash("a", a).await;
    let request = TakeOver::new("postgres://b,c".parse().unwrap());
    takes(1_000, refused(b.take_over(&request), ErrorKind::TooFewNodes)).await;
}

#[tokio::test(start_paused = true)]
async fn a_take_over_waits_half_a_second_for_a_slow_node_or_50_ms_if_there_is_no_primary() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    cluster.crash("a", a).await;
    let _silent = cluster.host("a").port.bind();
    takes(500, b.plan_take_over(&TakeOver::default())).await.unwrap();
    // The standbys have long had no primary, so the probe adds only their last 25 ms of listening.
    takes(50 + 25, b.plan_take_over(&TakeOver::default().if_no_primary(true))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_standby_asks_its_primary_for_half_a_second_and_a_primary_its_voters_for_two() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    for node in [&a, &b] {
        assert!(soon(node.core().probe()).await.unwrap().is_in_contact);
    }
    cluster.freeze("a");
    for (node, millis) in [(&b, 500), (&a, 2_000)] {
        assert!(!takes(millis, node.core().probe()).await.unwrap().is_in_contact);
    }
}

/// Has `node` promise term 2 to a candidate that never opens it.
async fn promise_to_rival(node: &Node) {
    let cluster = node.core().log().unwrap().state().cluster;
    let proposal = MemberSet::alone(2, NodeId(1), Some("c"), "ANY 1 (c)".parse().unwrap());
    node.core().promise(cluster, proposal).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_deposed_primary_waits_one_second_for_its_commits_and_twenty_for_its_successor() {
    let (cluster, [a, _b, _c]) = Cluster::of_nodes().await;
    cluster.hosts[1..].iter().for_each(|host| _ = host.syncing.send_replace(false));
    let primary = a.primary().unwrap();
    tokio::join!(
        biased;
        takes(1_000, refused(a.commit("waits", On), ErrorKind::OutcomeUnknown)),
        takes(20_000, primary.deposed()),
        promise_to_rival(&a),
    );
}

#[tokio::test(start_paused = true)]
async fn a_candidate_waits_two_seconds_for_a_rival_that_it_has_promised() {
    let (_cluster, [_a, b, _c]) = Cluster::of_nodes().await;
    promise_to_rival(&b).await;
    takes(2_000, b.take_over(&TakeOver::default())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_node_has_three_seconds_to_promise() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    // A primary answers only once its log is flushed.
    cluster.host("a").syncing.send_replace(false);
    soon(a.commit("never flushed", Off)).await.unwrap();
    settle().await;
    takes(3_000, b.take_over(&TakeOver::default())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_waits_a_minute_for_a_take_over() {
    let (cluster, [a, _b, _c]) = Cluster::of_nodes().await;
    let (mut client, request) = (cluster.host("b").client().await.unwrap(), TakeOver::default());
    cluster.freeze("b");
    takes(60_000, refused(client.take_over(&request), ErrorKind::TimedOut)).await;

    // A node that takes longer than any other command may is still heard.
    let (mut client, disk) =
        (cluster.host("c").client().await.unwrap(), &cluster.host("c").syncing);
    disk.send_replace(false);
    soon(a.commit("holds c up", Local)).await.unwrap();
    settle().await;
    let resume = async {
        sleep(Duration::from_secs(58)).await;
        disk.send_replace(true);
    };
    let (outcome, ()) = tokio::join!(takes(58_000, client.take_over(&request)), resume);
    assert!(matches!(outcome, Ok(TakeOverOutcome::TookOver(_))), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_starting_primary_waits_one_second_for_a_silent_host() {
    let (cluster, [a, _b, c]) = Cluster::of_nodes().await;
    cluster.crash("a", a).await;
    cluster.crash("c", c).await;
    let _silent = cluster.host("c").port.bind();
    let a = cluster.open("a", cluster.node("a")).await;
    takes(1_000, a.wait_until_primary()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_old_primary_with_all_the_tail_files_that_it_may_have_sets_no_more_aside() {
    for others in [TAIL_FILES_MAX - 1, TAIL_FILES_MAX] {
        let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
        cluster.cut_off("a");
        commit(&a, "on a alone", Local).await;
        let _b = soon(b.take_over(&request())).await.unwrap();
        cluster.crash("a", a).await;
        cluster.heal();
        let mut files = cluster.host("a").disk.files();
        files.extend((0..others).map(|n| (format!("abandoned-{n}.tail"), Vec::new())));
        cluster.host("a").disk.restore(files);
        let a = cluster.follow("a").await;
        settle().await;
        if others < TAIL_FILES_MAX {
            assert_eq!(records(&a.wal().unwrap()), ["first"]);
        } else {
            assert!(refusal(&a, ErrorKind::Log).await.contains("limit of 1024 tail files"));
            let holds = |file: &Vec<u8>| file.windows(10).any(|bytes| bytes == b"on a alone");
            assert!(cluster.host("a").disk.files().values().any(holds));
        }
    }
}
