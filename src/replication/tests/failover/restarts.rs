//! Nodes that are started with the line that they last had, and how they find each other.

use super::super::{commit, fill, is_blocked, net, records, settle, soon};
use super::{Cluster, MAJORITY, all, request};
use crate::replication::Durability::On;
use crate::replication::{Node, StreamKind, TakeOver};

impl Cluster {
    /// Starts `name` with the line that has it take over.
    async fn start_by_take_over(&self, name: &str) -> Node {
        self.open(name, self.node(name).start_by_take_over(request())).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_take_over_in_a_line_is_carried_out_once_and_the_node_comes_back_in_its_last_role() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.crash("a", a).await;
    cluster.crash("b", b).await;
    for _ in 0..2 {
        let b = cluster.start_by_take_over("b").await;
        soon(b.commit("by b", On)).await.unwrap();
        assert_eq!(b.status().unwrap().term, 2);
        cluster.crash("b", b).await;
    }

    let _a = cluster.follow("a").await;
    let c = soon(c.take_over(&request())).await.unwrap();
    let b = cluster.start_by_take_over("b").await;
    soon(b.commit("two primaries", On)).await.unwrap_err();
    cluster.crash("b", b).await;
    let node = cluster.start_by_take_over("b").await;
    let b = node.standby().unwrap();
    soon(b.applied().wait(commit(&c, "by c", On).await.lsn())).await.unwrap();
    assert_eq!(records(&b.wal().unwrap()), ["first", "by b", "by b", "by c"]);
}

#[tokio::test(start_paused = true)]
async fn an_old_line_with_a_weaker_policy_commits_nothing_after_a_take_over() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    cluster.crash("a", a).await;
    let _b = soon(b.take_over(&request())).await.unwrap();
    cluster.cut_off("a");
    let a = cluster.lead(cluster.primary("a").policy("".parse().unwrap())).await;
    assert!(is_blocked(a.commit("two primaries", On)).await);
}

#[tokio::test(start_paused = true)]
async fn a_policy_in_a_line_is_forced_once() {
    let (cluster, a, ..) = Cluster::start(MAJORITY).await;
    let line = || cluster.primary("a").force_policy("".parse().unwrap());
    cluster.crash("a", a).await;
    let a = cluster.lead(line()).await;
    commit(&a, "alone", On).await;
    a.set_policy(MAJORITY.parse().unwrap()).await.unwrap();
    cluster.crash("a", a).await;
    assert!(is_blocked(cluster.lead(line()).await.commit("not alone", On)).await);
}

#[tokio::test(start_paused = true)]
async fn an_emptied_primary_makes_no_second_log_and_follows_its_peers() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    cluster.crash("a", a).await;
    cluster.host("a").disk.restore(Default::default());
    let node = cluster.open("a", cluster.node("a").founder(true)).await;
    let a = node.standby().unwrap();
    let b = soon(b.take_over(&request())).await.unwrap();
    soon(a.applied().wait(commit(&b, "second", On).await.lsn())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_name_with_the_addresses_of_all_the_nodes_is_like_a_list_of_them() {
    let cluster = Cluster::new();
    let url = || format!("postgres://{}", net::ALL_THREE).parse().unwrap();
    let c = cluster.lead(cluster.primary("c").policy(MAJORITY.parse().unwrap())).await;
    let a = cluster.host("a").follow(cluster.standby_of("a", url())).await;
    let b = cluster.host("b").follow(cluster.standby_of("b", url())).await;
    commit(&c, "first", On).await;
    settle().await;
    cluster.crash("c", c).await;
    let b = soon(b.take_over(&TakeOver::new(url()))).await.unwrap();
    soon(a.applied().wait(commit(&b, "second", On).await.lsn())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_slots_and_the_members_of_a_primary_hold_the_log_after_a_take_over() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    let held = a.wal().end();
    cluster.crash("c", c).await;
    fill(&a, 2).await;
    let slot = a.create_slot("s", StreamKind::Logical).await.unwrap();
    fill(&a, 2).await;
    settle().await;
    assert_eq!(b.trim(a.wal().end()).await.unwrap(), held);

    let b = soon(b.take_over(&request())).await.unwrap();
    let _c = cluster.follow("c").await;
    let _a = soon(a.step_down(all())).await.unwrap();
    settle().await;
    assert_eq!(b.trim(b.wal().end()).await.unwrap(), slot);
}

#[tokio::test(start_paused = true)]
async fn a_candidate_that_was_away_when_a_slot_was_made_gets_it_from_the_others() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("b");
    let slot = a.create_slot("s", StreamKind::Logical).await.unwrap();
    commit(&a, "unread", On).await;
    cluster.crash("a", a).await;
    cluster.heal();
    assert_eq!(soon(b.take_over(&request())).await.unwrap().status().slots[0].restart, slot);
}
