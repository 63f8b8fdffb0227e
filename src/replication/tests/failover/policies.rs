//! Changes of policy that a take-over must know of.

use super::super::{commit, is_blocked, records, settle, soon};
use super::{Cluster, MAJORITY, refused, request};
use crate::Policy;
use crate::replication::Durability::On;
use crate::replication::ErrorKind::{Invalid, Pending, Replaced, TooFewNodes};
use crate::replication::{AlertKind, Status};

fn policy(text: &str) -> Policy {
    text.parse().unwrap()
}

fn in_force(status: Status) -> Vec<String> {
    status.in_force.iter().map(|it| it.policy.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_both_policies_through_a_restart_until_it_has_settled() {
    let (cluster, a, b, c) = Cluster::start("ANY 1 (b)").await;
    cluster.cut_off("b");
    assert!(is_blocked(a.change_policy(policy("ANY 1 (c)"))).await);
    assert_eq!(in_force(c.status().unwrap()), ["ANY 1 (b)", "ANY 1 (c)"]);
    cluster.crash("a", a).await;
    let a = cluster.lead(cluster.primary("a")).await;
    // `b` knows only the old policy, under which it could take over alone.
    assert!(is_blocked(a.commit("not on c alone", On)).await);

    cluster.heal();
    let mut client = cluster.host("a").client().await.unwrap();
    soon(client.change_policy(&policy("ANY 1 (c)"))).await.unwrap();
    settle().await;
    assert_eq!(
        (a.policy(), in_force(b.status().unwrap())),
        (policy("ANY 1 (c)"), vec!["ANY 1 (c)".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_is_lowered_and_raised_stays_in_force_until_its_commits_are_copied() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    for name in ["b", "c"] {
        cluster.host(name).flushing.send_replace(false);
    }
    a.set_policy(policy("ANY 1 (a, b, c)")).await.unwrap();
    commit(&a, "on a alone", On).await;
    a.set_policy(policy(MAJORITY)).await.unwrap();
    settle().await;
    assert_eq!(in_force(b.status().unwrap()), ["ANY 1 (a, b, c)"]);

    cluster.crash("a", a).await;
    cluster.crash("b", b).await;
    cluster.crash("c", c).await;
    let (b, _c) = (cluster.follow("b").await, cluster.follow("c").await);
    assert!(
        refused(b.take_over(&request()), TooFewNodes)
            .await
            .contains("only the primary of term 1, a,")
    );
    let _a = cluster.follow("a").await;
    assert_eq!(
        records(soon(b.take_over(&request())).await.unwrap().wal()),
        ["first", "on a alone"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_forced_change_unblocks_commits_and_ends_the_wait_for_a_pending_one() {
    let (cluster, a, _b, _c) = Cluster::start("ANY 1 (b)").await;
    cluster.cut_off("b");
    let lower = async {
        settle().await;
        a.force_policy(policy("")).await.unwrap();
    };
    tokio::join!(refused(a.change_policy(policy("ANY 1 (c)")), Replaced), lower);
    commit(&a, "passes", On).await;
}

#[tokio::test(start_paused = true)]
async fn a_plain_change_that_a_take_over_could_miss_is_pending_and_says_who_is_needed() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.crash("b", b).await;
    cluster.crash("c", c).await;
    let message = refused(a.set_policy(policy("ANY 1 (a, b, c)")), Pending).await;
    assert!(message.contains("more of b, c") && message.contains("--force"), "{message}");
    assert!(a.status().alerts.iter().any(|it| it.kind == AlertKind::ChangePending));
    assert!(is_blocked(a.commit("not on a alone", On)).await);

    let _b = cluster.follow("b").await;
    settle().await;
    assert_eq!(a.policy(), policy("ANY 1 (a, b, c)"));
}

#[tokio::test(start_paused = true)]
async fn a_policy_with_a_slip_in_its_names_changes_nothing() {
    let (cluster, a, _b, _c) = Cluster::start(MAJORITY).await;
    let before = cluster.files();
    let message = refused(a.change_policy(policy("ANY 2 (a, node_b, node_c)")), Invalid).await;
    assert!(message.contains("node_b, node_c") && cluster.files() == before, "{message}");
    commit(&a, "passes", On).await;
}
