//! Failure detectors, and the conditions that let them fire blindly.

use std::time::Duration;

use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep};

use super::super::{events, is_blocked, listen, settle, soon};
use super::{Cluster, refused};
use crate::replication::Durability::{Off, On};
use crate::replication::{ErrorKind, Node, TakeOver, TakeOverOutcome};

const LIMIT: Duration = Duration::from_millis(500);

fn if_no_primary() -> TakeOver {
    TakeOver::default().if_no_primary(true)
}

fn detectors<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> JoinSet<()> {
    let detect = |node: Node| async move {
        while node.primary_silent(LIMIT).await.is_ok() {
            _ = node.take_over(&if_no_primary()).await;
        }
    };
    nodes.into_iter().cloned().map(detect).collect()
}

fn terms(node: &Node) -> (u64, u64) {
    node.status().map(|status| (status.term, status.promised)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_standby_notices_a_frozen_primary_in_the_time_of_its_choice_and_an_idle_one_never() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    assert!(is_blocked(b.primary_silent(LIMIT)).await && is_blocked(a.primary_silent(LIMIT)).await);
    let freeze = async {
        sleep(Duration::from_millis(1234)).await;
        cluster.freeze("a");
        Instant::now()
    };
    let (frozen, silent) = tokio::join!(freeze, soon(b.primary_silent(LIMIT)));
    assert!(silent.is_ok() && (LIMIT..=LIMIT * 11 / 10).contains(&frozen.elapsed()));
    soon(b.shutdown()).await.unwrap();
    refused(b.primary_silent(LIMIT), ErrorKind::Unavailable).await;
}

#[tokio::test(start_paused = true)]
async fn with_a_detector_on_each_node_the_primary_changes_once_and_soon() {
    for is_frozen in [false, true] {
        let (cluster, [a, b, c]) = Cluster::of_nodes().await;
        let _detectors = detectors([&b, &c]);
        settle().await;
        let began = Instant::now();
        if is_frozen {
            cluster.freeze("a")
        } else {
            cluster.host("a").crash(a)
        }
        let first = async {
            tokio::select! {
                primary = b.wait_until_primary() => primary,
                primary = c.wait_until_primary() => primary,
            }
        };
        let primary = soon(first).await.unwrap();
        soon(primary.commit("second", On)).await.unwrap();
        assert!(began.elapsed() < 3 * LIMIT, "{:?}", began.elapsed());
        assert!(is_blocked(primary.deposed()).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_from_all_or_from_the_primary_alone_deposes_nobody() {
    let (cluster, nodes) = Cluster::of_nodes().await;
    let _detectors = detectors(&nodes);
    for cut in [|it: &Cluster| it.cut_off("b"), |it: &Cluster| it.cut_link("a", "b")] {
        cut(&cluster);
        assert!(is_blocked(nodes[0].primary().unwrap().deposed()).await);
        soon(nodes[0].commit("goes on", On)).await.unwrap();
        cluster.heal();
        soon(nodes[1].wait_for_leader()).await.unwrap();
        assert_eq!(nodes.each_ref().map(terms), [(1, 1); 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_deposes_nobody_even_if_the_primary_cannot_commit_without_it() {
    for (policy, is_alone) in [("ANY 2 (a, b)", true), ("ANY 3 (a, b, c)", false)] {
        let (cluster, nodes) = Cluster::of_nodes().await;
        let primary = nodes[0].primary().unwrap();
        soon(primary.change_policy(policy.parse().unwrap())).await.unwrap();
        settle().await;
        if is_alone {
            cluster.cut_off("b")
        } else {
            cluster.cut_link("a", "b")
        }
        let said = refused(nodes[1].take_over(&if_no_primary()), ErrorKind::TooFewNodes).await;
        assert!(said.contains("for this one to commit"), "{said}");
        cluster.heal();
        soon(primary.commit("goes on", On)).await.unwrap();
        assert_eq!(nodes.each_ref().map(terms), [(1, 1); 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_detector_does_not_keep_the_founder_from_creating_the_log() {
    let cluster = Cluster::new();
    // The founder gives a silent host a second, and the detector fires twice in that time.
    let _silent = cluster.host("c").port.bind();
    let node = |name| cluster.node(name).initial_policy("ANY 2 (a, b)".parse().unwrap());
    let nodes = [cluster.open("a", node("a")).await, cluster.open("b", node("b")).await];
    let _detectors = detectors(&nodes);
    soon(nodes[0].wait_until_primary()).await.unwrap();
    soon(nodes[0].commit("first", On)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_candidate_that_lacks_the_admin_password_promises_nothing() {
    let cluster = Cluster::new();
    let open = async |name| {
        let node = cluster.node(name).listen(listen().password("secret"));
        cluster.open(name, node.peers(super::all().or_password("secret"))).await
    };
    let (a, b, _c) = (open("a").await, open("b").await, open("c").await);
    soon(a.wait_for_leader()).await.unwrap();
    settle().await;
    let plain = TakeOver::default();
    let said = refused(b.plan_take_over(&plain), ErrorKind::Denied).await;
    assert!(said.contains("(the primary) was started with"), "{said}");
    refused(b.take_over(&plain.clone().force(true)), ErrorKind::Denied).await;
    cluster.crash("a", a).await;
    for (request, kind) in [(if_no_primary(), ErrorKind::TooFewNodes), (plain, ErrorKind::Denied)] {
        let said = refused(b.take_over(&request), kind).await;
        assert!(said.contains("only the user admin may take over"), "{said}");
        assert!(!said.contains("may have promised"), "{said}");
    }
    assert_eq!(terms(&b), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn the_second_of_two_detectors_leaves_the_first_one_s_primary_alone() {
    for delay in [0, 1, 20, 400, 2000] {
        let (cluster, [a, b, c]) = Cluster::of_nodes().await;
        cluster.crash("a", a).await;
        let request = if_no_primary();
        let second = async {
            sleep(Duration::from_millis(delay)).await;
            c.take_over(&request).await
        };
        let outcomes = soon(async { tokio::join!(b.take_over(&request), second) }).await;
        match (outcomes.0.unwrap(), outcomes.1.unwrap()) {
            (TakeOverOutcome::TookOver(winner), TakeOverOutcome::Unchanged(seen))
            | (TakeOverOutcome::Unchanged(seen), TakeOverOutcome::TookOver(winner)) => {
                assert_eq!(winner, seen);
            }
            outcomes => panic!("{outcomes:?} after {delay} ms"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_requests_for_one_term_one_wins_and_a_late_one_changes_nothing() {
    let (_cluster, [a, b, c]) = Cluster::of_nodes().await;
    let request = TakeOver::default().if_term(1);
    let (by_b, by_c) =
        soon(async { tokio::join!(b.take_over(&request), c.take_over(&request)) }).await;
    assert!(by_b.is_ok() != by_c.is_ok(), "{by_b:?}, {by_c:?}");
    settle().await;
    let before = terms(&a);
    for node in [&a, &b, &c] {
        refused(node.take_over(&request), ErrorKind::ConditionFailed).await;
        assert_eq!(terms(node), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_cannot_commit_is_not_replaced_by_a_node_that_could_not_either() {
    let (cluster, [a, b, c]) = Cluster::of_nodes().await;
    soon(a.primary().unwrap().change_policy("ANY 3 (a, b, c)".parse().unwrap())).await.unwrap();
    cluster.crash("c", c).await;
    refused(b.take_over(&if_no_primary()), ErrorKind::TooFewNodes).await;
    assert_eq!(terms(&a), (1, 1));
    let weaker = if_no_primary().policy(super::MAJORITY.parse().unwrap());
    assert!(matches!(soon(b.take_over(&weaker)).await, Ok(TakeOverOutcome::TookOver(_))));
}

#[tokio::test(start_paused = true)]
async fn a_candidate_that_takes_a_new_id_during_its_survey_is_not_its_own_twin() {
    let (cluster, [_a, b, _c]) = Cluster::of_nodes().await;
    // A silent host keeps the survey open while the candidate's first answer to itself stands.
    let _silent = cluster.host("c").port.bind();
    let renew = async {
        sleep(Duration::from_millis(495)).await;
        b.core().log().unwrap().renew_id().await.unwrap();
    };
    let request = TakeOver::default().force(true);
    let (planned, ()) = soon(async { tokio::join!(b.plan_take_over(&request), renew) }).await;
    let plan = planned.unwrap().to_string();
    assert!(!plan.contains("promise from b"), "{plan}");
}

#[tokio::test(start_paused = true)]
async fn a_primary_is_replaced_once_its_disk_has_hung_for_ten_seconds_and_no_sooner() {
    for sends_early in [true, false] {
        let (cluster, [a, b, c]) = Cluster::of_nodes().await;
        cluster.crash("a", a).await;
        let a = cluster.open("a", cluster.node("a").send_early(sends_early)).await;
        settle().await;
        let (_detectors, disk) = (detectors([&a, &b, &c]), &cluster.host("a").syncing);
        let hang_for = async |millis| {
            disk.send_replace(false);
            // A client that gives up soon must not keep the disk from being noticed.
            refused(a.commit_timeout("waits", On, LIMIT), ErrorKind::OutcomeUnknown).await;
            sleep(Duration::from_millis(millis) - LIMIT).await;
        };
        hang_for(9_900).await;
        disk.send_replace(true);
        settle().await;
        assert_eq!([&a, &b, &c].map(terms), [(1, 1); 3]);

        hang_for(10_000 + 8_000).await;
        let successor = [&b, &c].into_iter().find(|node| node.primary().is_some()).unwrap();
        soon(successor.commit("second", On)).await.unwrap();
        disk.send_replace(true);
        settle().await;
        assert_eq!(a.leader(), successor.leader());
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_primary_is_heard_again_once_its_disk_has_recovered() {
    for sends_early in [true, false] {
        let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
        cluster.crash("a", a).await;
        let a = cluster.open("a", cluster.node("a").send_early(sends_early)).await;
        settle().await;
        let disk = &cluster.host("a").syncing;
        disk.send_replace(false);
        // A standby would take the record for a sign of life, so it gets that first.
        refused(a.commit_timeout("waits", On, LIMIT), ErrorKind::OutcomeUnknown).await;
        sleep(Duration::from_secs(11)).await;
        soon(b.primary_silent(LIMIT)).await.unwrap();
        disk.send_replace(true);
        settle().await;
        assert!(is_blocked(b.primary_silent(LIMIT)).await, "sends early: {sends_early}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_primary_is_left_alone_during_a_long_flush_whose_syncs_return() {
    let (cluster, [a, b, c]) = Cluster::of_nodes().await;
    let _detectors = detectors([&a, &b, &c]);
    cluster.host("a").syncing.send_replace(false);
    refused(a.commit_timeout("waits", On, LIMIT), ErrorKind::OutcomeUnknown).await;
    let (primary, pause) = (a.primary().unwrap(), Duration::from_secs(8));
    for _ in 0..4 {
        sleep(pause).await;
        // This is what the flush of a large record does after each `max_unsynced_bytes`.
        primary.wal().dir().syncs.record(pause);
    }
    assert_eq!([&a, &b, &c].map(terms), [(1, 1); 3]);
    sleep(Duration::from_secs(20)).await;
    assert!(b.primary().or(c.primary()).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_switchover_under_load_warns_of_no_failed_connection() {
    events::record();
    let (_cluster, [a, b, c]) = Cluster::of_nodes().await;
    for (old, new) in [(&a, &b), (&b, &c), (&c, &a)] {
        let load = async {
            for _ in 0..300 {
                _ = old.commit("load", Off).await;
                yield_now().await;
            }
        };
        let request = TakeOver::default();
        soon(async { tokio::join!(load, new.take_over(&request)) }).await.1.unwrap();
        settle().await;
    }
    assert_eq!(events::matching("a connection has failed"), [""; 0]);
}
