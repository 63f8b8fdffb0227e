//! Read barriers.

use futures::future::join_all;

use super::super::{commit, settle, soon};
use super::{Cluster, MAJORITY, refused, request};
use crate::replication::Durability::On;
use crate::replication::{ErrorKind, TakeOver};

#[tokio::test(start_paused = true)]
async fn barriers_cover_the_last_commit_and_need_no_disk() {
    let (cluster, a, _b, _c) = Cluster::start(MAJORITY).await;
    let last = commit(&a, "second", On).await;
    settle().await;
    let before = cluster.files();
    cluster.hosts.iter().for_each(|host| _ = host.flushing.send_replace(false));
    for passed in soon(join_all((0..32).map(|_| a.read_barrier()))).await {
        assert_eq!(passed.unwrap(), last.position());
    }
    assert!(before == cluster.files());
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_is_replaced_and_has_not_heard_of_it_fails_its_barrier() {
    let (cluster, [a, b, _c]) = Cluster::of_nodes().await;
    soon(a.read_barrier()).await.unwrap();
    cluster.cut_off("a");
    soon(b.take_over(&TakeOver::default())).await.unwrap();
    soon(b.commit("second", On)).await.unwrap();
    assert!(a.status().unwrap().is_leading());
    refused(a.read_barrier(), ErrorKind::TimedOut).await;

    cluster.heal();
    settle().await;
    refused(a.read_barrier(), ErrorKind::NotPrimary).await;
}

#[tokio::test(start_paused = true)]
async fn the_first_barrier_of_a_new_primary_covers_what_the_old_one_released() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("b");
    let last = commit(&a, "only a and c have this", On).await;
    cluster.crash("a", a).await;
    cluster.heal();
    let b = soon(b.take_over(&request())).await.unwrap();
    assert_eq!(soon(b.read_barrier()).await.unwrap(), last.position());
}

#[tokio::test(start_paused = true)]
async fn a_barrier_waits_for_the_policy_that_commits_wait_for() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    soon(a.change_policy("ANY 3 (a, b, c)".parse().unwrap())).await.unwrap();
    cluster.crash("b", b).await;
    let said = refused(a.read_barrier(), ErrorKind::TimedOut).await;
    assert!(said.contains("\"b\" is not connected"), "{said}");

    // Under the empty policy only the primary's own promise can replace it.
    a.force_policy("".parse().unwrap()).await.unwrap();
    let last = commit(&a, "local", On).await;
    assert_eq!(soon(a.read_barrier()).await.unwrap(), last.position());
    soon(cluster.follow("b").await.take_over(&request())).await.unwrap();
    refused(a.read_barrier(), ErrorKind::Deposed).await;
}

#[tokio::test(start_paused = true)]
async fn a_stricter_policy_forgets_no_local_commit_and_believes_no_earlier_round() {
    for weak in ["", "ANY 1 (a)"] {
        let cluster = Cluster::new();
        let a = cluster.lead(cluster.primary("a").policy(weak.parse().unwrap())).await;
        soon(a.read_barrier()).await.unwrap();
        let last = commit(&a, "alone", On).await;
        a.set_policy(MAJORITY.parse().unwrap()).await.unwrap();
        refused(a.read_barrier(), ErrorKind::TimedOut).await;
        let _b = cluster.follow("b").await;
        assert_eq!(soon(a.read_barrier()).await.unwrap(), last.position());
    }
}
