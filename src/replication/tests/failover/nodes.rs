//! `Node`: one handle, opened the same way everywhere, through each change of role.

use std::time::Duration;

use super::super::{is_blocked, settle, soon};
use super::{Cluster, MAJORITY, refused};
use crate::replication::Durability::On;
use crate::replication::{ApplyFrom, ErrorKind, Lag, Node, Status, TakeOver, TakeOverOutcome};

fn status(node: &Node) -> Status {
    node.status().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_node_commits_when_it_leads_and_otherwise_says_who_does_and_where() {
    let (_cluster, [a, b, c]) = Cluster::of_nodes().await;
    for error in [b.commit("no", On).await.unwrap_err(), c.read_barrier().await.unwrap_err()] {
        let leader = error.leader().unwrap();
        assert_eq!(
            (error.kind(), leader.address.as_deref()),
            (ErrorKind::NotPrimary, Some("https://a"))
        );
        assert_eq!(error.to_string(), "this node is not the primary; a leads term 1 at https://a");
    }

    let old = a.primary().unwrap();
    let outcome = soon(b.take_over(&TakeOver::default())).await.unwrap();
    assert_eq!(outcome.to_string(), "took over: b leads term 2 at https://b");
    soon(b.commit("second", On)).await.unwrap();
    settle().await;
    let refusal = a.commit("no", On).await.unwrap_err();
    assert_eq!(refusal.leader(), b.leader().as_ref());
    assert!(a.primary().is_none() && old.commit("no", On).await.is_err());

    // Dropping a view stops nothing, and asking the primary again changes nothing.
    drop((old, a.standby(), b.primary()));
    let again = soon(b.take_over(&TakeOver::default())).await.unwrap();
    assert!(matches!(again, TakeOverOutcome::Unchanged(leader) if leader.term == 2));
    // A view changes the role of the node that it belongs to.
    drop(soon(a.standby().unwrap().take_over(&TakeOver::default())).await.unwrap());
    soon(a.commit("third", On)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_applier_and_its_watermark_go_on_through_each_change_of_role_and_a_restart_keeps_the_role()
 {
    let (cluster, [a, b, c]) = Cluster::of_nodes().await;
    cluster.crash("b", b).await;
    let (b, mut applier) =
        cluster.node("b").open_applying_from(ApplyFrom::Beginning).await.unwrap();
    cluster.host("b").drive_each_log(b.core());
    let applying = tokio::spawn(async move {
        let mut records = Vec::new();
        while let Some(record) = applier.next().await.unwrap() {
            let end = record.end();
            records.push(String::from_utf8_lossy(record.data()).into_owned());
            applier.mark_applied(end);
        }
        records
    });
    for (leader, record) in [(&b, "by b"), (&c, "by c"), (&b, "by b again")] {
        soon(leader.take_over(&TakeOver::default())).await.unwrap();
        let commit = soon(leader.commit(record, On)).await.unwrap();
        soon(b.wait_applied(&commit.position())).await.unwrap();
        assert_eq!(b.applied().get(), commit.lsn());
        settle().await;
    }
    refused(a.wait_applied(&b.read_barrier().await.unwrap()), ErrorKind::Invalid).await;
    soon(b.shutdown()).await.unwrap();
    assert_eq!(applying.await.unwrap(), ["first", "by b", "by c", "by b again"]);
    refused(b.commit("no", On), ErrorKind::Unavailable).await;

    let b = cluster.open("b", cluster.node("b")).await;
    soon(b.commit("after a restart", On)).await.unwrap();
    assert_eq!(status(&b).term, 4);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_runs_out_of_time_says_whether_it_was_appended() {
    let cluster = Cluster::new();
    let a = cluster.open("a", cluster.node("a").founder(true).max_unreleased_bytes(1)).await;
    let _b = cluster.open("b", cluster.node("b")).await;
    soon(a.commit("first", On)).await.unwrap();
    cluster.cut_off("a");
    let commit = || a.commit_timeout("alone", On, Duration::from_secs(1));
    refused(commit(), ErrorKind::OutcomeUnknown).await;
    let end = status(&a).flushed;
    refused(commit(), ErrorKind::TimedOut).await;
    refused(a.commit([0; 8192], On), ErrorKind::Invalid).await;
    assert_eq!(a.primary().unwrap().wal().end(), end);
}

#[tokio::test(start_paused = true)]
async fn the_founder_creates_the_log_only_once_each_other_node_has_said_that_it_has_none() {
    let cluster = Cluster::new();
    let a = cluster.open("a", cluster.node("a")).await;
    let b = cluster.open("b", cluster.node("b")).await;
    assert!(is_blocked(a.wait_for_leader()).await);
    assert!(a.metrics().contains("commitwait_alert{kind=\"not_streaming\"} 1\n"));
    let c = cluster.open("c", cluster.node("c")).await;
    assert_eq!(soon(c.wait_for_leader()).await.unwrap().name.as_deref(), Some("a"));
    soon(a.commit("first", On)).await.unwrap();
    settle().await;

    // Emptied while the others are down, it makes no second log.
    let log = status(&a).log_id;
    cluster.crash("a", a).await;
    cluster.crash("b", b).await;
    cluster.cut_off("c");
    cluster.host("a").disk.restore(Default::default());
    let a = cluster.open("a", cluster.node("a")).await;
    assert!(is_blocked(a.wait_for_leader()).await && a.status().is_none());
    cluster.heal();
    let b = cluster.open("b", cluster.node("b")).await;
    soon(b.take_over(&TakeOver::default())).await.unwrap();
    soon(a.wait_for_leader()).await.unwrap();
    assert_eq!(status(&a).log_id, log);
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_has_been_replaced_is_given_no_work_as_it_starts_or_once_it_is_deposed() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    cluster.crash("a", a).await;
    soon(b.take_over(&TakeOver::default())).await.unwrap();
    let a = cluster.open("a", cluster.node("a")).await;
    assert!(a.primary().is_some() && is_blocked(a.wait_until_primary()).await);

    let old = soon(b.wait_until_primary()).await.unwrap();
    let request = TakeOver::default();
    let (taken, is_idle) = tokio::join!(soon(a.take_over(&request)), async {
        old.deposed().await;
        is_blocked(b.wait_until_primary()).await
    });
    assert!(taken.is_ok() && is_idle);
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_work_are_refused_at_once() {
    let cluster = Cluster::new();
    let mut nameless = Node::builder("").peers(super::all());
    nameless.settings.dir = cluster.host("a").disk.dir();
    for (builder, setting) in [
        (nameless, "name"),
        (cluster.node("a").initial_policy("ANY 1 (*)".parse().unwrap()), "founder"),
        (cluster.node("a").initial_policy("ANY 1 (a, *)".parse().unwrap()), "founder"),
        (cluster.node("a").advertise("x".repeat(1025)), "advertise"),
        (cluster.node("a").advertise(""), "advertise"),
        (cluster.node("a").advertise("two\nlines"), "advertise"),
    ] {
        assert_eq!(builder.open().await.unwrap_err().setting(), Some(setting));
    }
    let alone = cluster.node("a").initial_policy("ANY 1 (a)".parse().unwrap());
    let a = cluster.open("a", alone.advertise("x".repeat(1024))).await;
    soon(a.commit("at once", On)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_node_that_starts_as_a_standby_does_so_once() {
    let (cluster, [a, _b, _c]) = Cluster::of_nodes().await;
    let line = async || cluster.open("a", cluster.node("a").start_as_standby()).await;
    cluster.crash("a", a).await;
    let a = line().await;
    assert!(a.primary().is_none());
    soon(a.take_over(&TakeOver::default())).await.unwrap();
    cluster.crash("a", a).await;
    soon(line().await.commit("still the primary", On)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_can_have_a_node_take_over_but_not_a_standby_that_its_program_owns() {
    let (cluster, [_a, b, c]) = Cluster::of_nodes().await;
    let mut client = cluster.host("b").client().await.unwrap();
    let before = cluster.files();
    let plan = soon(client.plan_take_over(&TakeOver::default())).await.unwrap().to_string();
    assert!(plan.starts_with(&format!("b would open term 2 under '{MAJORITY}'")), "{plan}");
    refused(client.take_over(&super::request()), ErrorKind::Invalid).await;
    refused(client.take_over(&TakeOver::default().if_term(2)), ErrorKind::ConditionFailed).await;
    assert!(before == cluster.files());
    soon(client.take_over(&TakeOver::default().if_term(1))).await.unwrap();
    soon(b.commit("second", On)).await.unwrap();

    cluster.crash("c", c).await;
    let _c = cluster.follow("c").await;
    let mut client = cluster.host("c").client().await.unwrap();
    let said = refused(client.take_over(&TakeOver::default()), ErrorKind::Invalid).await;
    assert!(said.contains("open it as a Node"), "{said}");
}

#[tokio::test(start_paused = true)]
async fn an_applier_that_is_stuck_shows_as_lag_on_both_nodes() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    cluster.crash("b", b).await;
    let (b, _stuck) = cluster.node("b").open_applying_from(ApplyFrom::Beginning).await.unwrap();
    cluster.host("b").drive_each_log(b.core());
    let behind = soon(a.commit([0; 1000], On)).await.unwrap().lsn().get() - status(&a).start.get();
    settle().await;

    let Status { streams, commit_latency, sync_latency, counters, .. } = status(&a);
    let of = |name| streams.iter().rfind(|stream| stream.name == name).unwrap().lags;
    for (lags, apply) in [(of("b"), behind), (status(&b).lags, behind), (of("c"), 0)] {
        let bytes = [lags.write, lags.flush, lags.apply].map(|lag| lag.unwrap().bytes);
        assert_eq!(bytes, [0, 0, apply]);
        assert_eq!(lags.apply.is_some_and(|Lag { time, .. }| time.as_secs() >= 4), apply > 0);
    }
    let line = format!(
        "commitwait_standby_ack_lag_bytes{{name=\"b\",kind=\"physical\",mode=\"apply\"}} {behind}\n"
    );
    assert!(a.metrics().contains(&line), "{}", a.metrics());
    assert!(b.metrics().contains(&format!("commitwait_lag_bytes{{mode=\"apply\"}} {behind}\n")));
    assert_eq!((commit_latency.count, sync_latency.count), (2, counters["log_flushes"]));
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_primary_that_is_restored_on_another_node_follows() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    cluster.crash("b", b).await;
    cluster.host("b").disk.restore(cluster.host("a").disk.files());
    let b = cluster.open("b", cluster.node("b")).await;
    assert_eq!(soon(b.wait_for_leader()).await.ok(), a.leader());
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_applier_is_dropped_stops_and_neither_takes_over_nor_stays_the_primary() {
    let (cluster, [a, b, c]) = Cluster::of_nodes().await;
    cluster.crash("b", b).await;
    let open = async || {
        let (b, applier) =
            cluster.node("b").open_applying_from(ApplyFrom::Beginning).await.unwrap();
        cluster.host("b").drive_each_log(b.core());
        settle().await;
        (b, applier)
    };
    let (b, applier) = open().await;
    drop(applier);
    refused(b.take_over(&TakeOver::default()), ErrorKind::Unavailable).await;
    assert!(refused(b.stopped(), ErrorKind::Unavailable).await.contains("applier was dropped"));
    soon(b.shutdown()).await.unwrap();
    assert_eq!([&a, &b, &c].map(|node| status(node).promised), [1; 3]);

    let (b, applier) = open().await;
    soon(b.take_over(&TakeOver::default())).await.unwrap();
    drop(applier);
    soon(c.primary_silent(Duration::from_secs(5))).await.unwrap();
    soon(c.take_over(&TakeOver::default().if_no_primary(true))).await.unwrap();
    soon(c.commit("second", On)).await.unwrap();

    // An applier that ends because of a shutdown is no failure.
    let (b, applier) = open().await;
    soon(b.shutdown()).await.unwrap();
    drop(applier);
    soon(b.stopped()).await.unwrap();
}
