//! Who may take over, and what becomes of the other nodes.

use std::time::Duration;

use tokio::time::Instant;

use super::super::{commit, is_blocked, listen, records, refusal, settle, soon, tiny};
use super::{Cluster, MAJORITY, all, counts, refused, request};
use crate::replication::Durability::{Local, On};
use crate::replication::ErrorKind::{Denied, Deposed, Diverged, Invalid, TooFewNodes};
use crate::replication::offline::rewind_in;
use crate::replication::proto::configuration::{MemberSet, NodeId};
use crate::replication::proto::wire::command::Internal;
use crate::replication::{AlertKind, TakeOver, Url};
use crate::wal::CommitError;
use crate::wal::storage::memory::Fault;

fn proposal(term: u64, id: u64) -> MemberSet {
    MemberSet::alone(term, NodeId(id), Some("b"), "ANY 1 (*)".parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_candidate_fetches_what_it_lacks_and_the_others_follow_by_themselves() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("b");
    commit(&a, "only on a and c", On).await;
    cluster.crash("a", a).await;
    cluster.heal();

    let plan = soon(b.plan_take_over(&request())).await.unwrap().to_string();
    assert!(
        plan.contains("term 2 under 'ANY 2 (a, b, c)'") && plan.contains("from c at"),
        "{plan}"
    );
    let b = soon(b.take_over(&request())).await.unwrap();
    commit(&b, "second", On).await;
    assert_eq!(records(&c.wal().unwrap()), ["first", "only on a and c", "second"]);
    assert_eq!((b.status().term, c.status().unwrap().promised), (2, 2));

    let a = cluster.follow("a").await;
    settle().await;
    assert_eq!(records(&a.wal().unwrap()), records(b.wal()));
    assert!(counts(&a) && b.status().in_force.len() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_who_is_needed_within_twenty_seconds_and_changes_nothing() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.crash("a", a).await;
    cluster.crash("c", c).await;
    // This host takes connections and never answers.
    let _frozen = cluster.host("c").port.bind();
    let (before, began) = (cluster.files(), Instant::now());
    let message = refused(b.take_over(&request()), TooFewNodes).await;
    assert!(
        message.contains("needs more of a, c") && message.contains("no answer from c"),
        "{message}"
    );
    assert!(began.elapsed() < Duration::from_secs(20) && cluster.files() == before);

    let forced = request().force(true).policy("".parse().unwrap());
    let plan = soon(b.plan_take_over(&forced)).await.unwrap();
    assert!(plan.at_risk.unwrap().contains("needs more of a, c") && cluster.files() == before);
    commit(&soon(b.take_over(&forced)).await.unwrap(), "alone", On).await;
}

#[tokio::test(start_paused = true)]
async fn a_switchover_lets_waiting_commits_finish_and_waits_for_no_frozen_standby() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.crash("c", c).await;
    let _frozen = cluster.host("c").port.bind();
    let committing = async {
        let mut last = Instant::now();
        loop {
            match a.commit("load", On).await {
                Ok(_) => last = Instant::now(),
                Err(error) => return (error, last),
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let switching = async {
        let b = b.take_over(&request()).await.unwrap();
        a.deposed().await;
        assert!(a.status().alerts.iter().any(|alert| alert.kind == AlertKind::Deposed));
        let a = a.step_down(all()).await.unwrap();
        commit(&b, "after", On).await;
        (a, b, Instant::now())
    };
    let ((error, last), (a, b, resumed)) =
        soon(async { tokio::join!(committing, switching) }).await;
    assert!(matches!(error, CommitError::Refused(_)), "{error}");
    // The clock is simulated, so this measures the timers on the way, and nothing else.
    assert!(resumed - last < Duration::from_millis(30), "{:?}", resumed - last);
    assert_eq!(records(&a.wal().unwrap()), records(b.wal()));
}

#[tokio::test(start_paused = true)]
async fn standbys_that_restart_with_their_old_url_do_not_help_the_old_primary() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("a");
    let b = soon(b.take_over(&request())).await.unwrap();
    cluster.crash("b", b).await;
    cluster.crash("c", c).await;
    cluster.heal();

    let old_url = || "postgres://a".parse().unwrap();
    let _b = cluster.host("b").follow(cluster.standby_of("b", old_url())).await;
    let _c = cluster.host("c").follow(cluster.standby_of("c", old_url())).await;
    soon(a.commit("two primaries", On)).await.unwrap_err();
    assert!(a.status().streams.is_empty() && a.has_successor());
}

#[tokio::test(start_paused = true)]
async fn a_deposed_primary_does_not_open_again_and_sets_its_tail_aside_as_a_standby() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("a");
    commit(&a, "on a alone", Local).await;
    let b = soon(b.take_over(&request())).await.unwrap();
    commit(&b, "second", On).await;
    cluster.heal();
    soon(a.deposed()).await;
    refused(a.set_policy("".parse().unwrap()), Deposed).await;
    cluster.crash("a", a).await;
    assert!(refused(cluster.primary("a").open(), Deposed).await.contains("start it as a standby"));

    let a = cluster.follow("a").await;
    settle().await;
    assert_eq!(records(&a.wal().unwrap()), ["first", "second"]);
    let [alert] = &a.status().unwrap().alerts[..] else { panic!("{a:?}") };
    assert!(
        alert.kind == AlertKind::TailSaved && alert.message.contains("abandoned-"),
        "{alert:?}"
    );
    assert!(counts(&a) && cluster.host("a").disk.files().keys().any(|it| it.ends_with(".tail")));
}

#[tokio::test(start_paused = true)]
async fn records_that_were_released_are_not_set_aside_without_the_operator() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("b");
    commit(&a, "released", On).await;
    soon(a.shutdown()).await.unwrap();
    cluster.crash("c", c).await;
    cluster.heal();
    let b = soon(b.take_over(&request().force(true))).await.unwrap();
    let a = cluster.host("a").follow(cluster.standby("a")).await;
    assert!(refusal(&a, Diverged).await.contains("released or applied"));

    let (dir, fork) =
        (cluster.host("a").disk.dir(), a.stopped().await.unwrap_err().fork().unwrap());
    assert_eq!(rewind_in(&dir, fork, false).unwrap_err().setting(), Some("force"));
    assert!(rewind_in(&dir, fork, true).unwrap().saved.is_some());
    let _a = cluster.follow("a").await;
    settle().await;
    b.force_policy(b.policy()).await.unwrap();
    commit(&b, "second", On).await;
}

#[tokio::test(start_paused = true)]
async fn a_candidate_that_is_bound_to_fail_deposes_nobody() {
    let (cluster, a, b, _c) = Cluster::start(MAJORITY).await;
    let mistyped = request().policy("ANY 2 (x, y, z)".parse().unwrap());
    assert!(refused(b.take_over(&mistyped), Invalid).await.contains("check the names"));
    cluster.crash("b", b).await;
    commit(&a, [0; 1000], On).await;
    let b = cluster.standby("b").log_options(tiny().max_record_bytes(64));
    let b = cluster.host("b").follow(b).await;
    assert!(refused(b.take_over(&request()), Invalid).await.contains("limit of 64 bytes"));
    assert!(a.status().is_leading());
}

#[tokio::test(start_paused = true)]
async fn a_primary_cannot_come_back_under_another_name() {
    let (cluster, a, _b, _c) = Cluster::start("ANY 1 (b, c)").await;
    cluster.crash("a", a).await;
    assert!(refused(cluster.primary("a").name("b").open(), Invalid).await.contains("is called a"));
    cluster.primary("a").name("A").open().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_standby_stays_with_its_own_primary_if_a_forced_one_has_the_same_term() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.cut_off("b");
    let _b = soon(b.take_over(&request().force(true))).await.unwrap();
    let c = soon(c.take_over(&request())).await.unwrap();
    soon(a.deposed()).await;
    assert!(a.has_successor());
    let a = soon(a.step_down(all())).await.unwrap();
    commit(&c, "second", On).await;
    cluster.crash("a", a).await;
    cluster.heal();
    let _a = cluster.follow("a").await;
    commit(&c, "third", On).await;
}

#[tokio::test(start_paused = true)]
async fn of_two_candidates_at_once_one_ends_as_the_primary() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.crash("a", a).await;
    let request = request();
    let (b, c) = soon(async { tokio::join!(b.take_over(&request), c.take_over(&request)) }).await;
    settle().await;
    let leaders: Vec<_> =
        [b, c].into_iter().flatten().filter(|it| it.status().is_leading()).collect();
    assert_eq!(leaders.len(), 1);
    assert_eq!(records(leaders[0].wal()), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_take_over_that_loses_power_at_any_step_can_be_run_again_from_either_node() {
    for (step, again) in (0..).flat_map(|step| [(step, "b"), (step, "c")]) {
        let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
        cluster.cut_off("b");
        commit(&a, "only on a and c", On).await;
        cluster.crash("a", a).await;
        cluster.heal();
        cluster.host("b").disk.inject(step, Fault::Halt);
        let first = soon(b.take_over(&request())).await;
        let has_won = first.is_ok();
        cluster.crash("b", (first, b)).await;

        let b = cluster.follow("b").await;
        let primary = soon(if again == "b" { &b } else { &c }.take_over(&request())).await.unwrap();
        commit(&primary, "second", On).await;
        assert_eq!(records(primary.wal()), ["first", "only on a and c", "second"], "step {step}");
        if has_won {
            return assert!(step > 10, "a take-over took only {step} operations");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_nodes_can_fail_over_and_a_star_needs_the_primary() {
    let (cluster, a, b, _c) = Cluster::start("ANY 2 (a, b)").await;
    cluster.crash("a", a).await;
    assert_eq!(records(soon(b.take_over(&request())).await.unwrap().wal()), ["first"]);

    let (cluster, a, b, _c) = Cluster::start("ANY 1 (*)").await;
    cluster.cut_off("a");
    assert!(
        refused(b.take_over(&request()), TooFewNodes).await.contains("only the primary of term 1")
    );
    cluster.heal();
    let _b = soon(b.take_over(&request())).await.unwrap();
    assert!(!a.status().is_leading());
}

#[tokio::test(start_paused = true)]
async fn a_primary_votes_for_itself_only_where_it_is_named() {
    let cluster = Cluster::new();
    let a = cluster.lead(cluster.primary("a").policy("ANY 1 (*)".parse().unwrap())).await;
    assert!(is_blocked(a.commit("x", On)).await);
    a.set_policy("ANY 1 (A, b)".parse().unwrap()).await.unwrap();
    commit(&a, "y", On).await;

    let twin = cluster.host("b").standby(cluster.host("a"), "A");
    assert!(
        refusal(&cluster.host("b").follow(twin).await, Invalid)
            .await
            .contains("itself is called a")
    );
}

#[tokio::test(start_paused = true)]
async fn promising_needs_the_admin_password() {
    let cluster = Cluster::new();
    let guarded = || listen().password("standby").admin_password("admin");
    let a = cluster
        .lead(cluster.primary("a").policy("ANY 2 (a, b)".parse().unwrap()).listen(guarded()))
        .await;
    let url = || "postgres://a".parse::<Url>().unwrap();
    let b = cluster.standby_of("b", url().or_password("standby")).listen(guarded());
    let b = cluster.host("b").follow(b).await;
    commit(&a, "first", On).await;
    settle().await;

    let mut client = cluster.host("a").port.client(url().or_password("standby")).await.unwrap();
    let own = client.identify("IDENTIFY_NODE").await.unwrap().state.cluster;
    for command in [Internal::Promise(own, proposal(9, 1)), Internal::AnnounceTerm(own, 9)] {
        refused(client.identify(&command.to_string()), Denied).await;
    }
    assert!(a.status().is_leading());
    // The candidate logs in with its own admin password.
    let _b = soon(b.take_over(&TakeOver::new(url()))).await.unwrap();
    assert!(!a.status().is_leading());
}

#[tokio::test(start_paused = true)]
async fn an_unnamed_primary_whose_successor_never_opened_takes_over_again() {
    let cluster = Cluster::new();
    let a = cluster.host("a").lead(cluster.host("a").primary("ANY 1 (*)")).await;
    let _b = cluster.follow("b").await;
    commit(&a, "first", On).await;
    let mut client = cluster.host("a").client().await.unwrap();
    let own = client.identify("IDENTIFY_NODE").await.unwrap().state.cluster;
    let [promise, rival] = [1, 2].map(|id| Internal::Promise(own, proposal(2, id)).to_string());
    client.identify(&promise).await.unwrap();
    assert!(refused(client.identify(&rival), Deposed).await.contains("term 2 is too old"));
    soon(a.deposed()).await;
    assert!(!a.has_successor());
    refused(a.step_down(all()), Invalid).await;
    cluster.crash("a", a).await;

    let a = cluster.follow("a").await;
    let a = soon(a.take_over(&request())).await.unwrap();
    commit(&a, "second", On).await;
    assert_eq!(a.status().term, 3);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_candidate_follows_the_primary_while_it_waits_for_a_frozen_standby() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.crash("c", c).await;
    let _frozen = cluster.host("c").port.bind();
    cluster.crash("b", b).await;
    let request = request();
    let meanwhile = async {
        // The clock is simulated, and the frozen standby has half a second to answer.
        tokio::time::sleep(Duration::from_millis(250)).await;
        a.status()
    };
    let (status, b) =
        soon(async { tokio::join!(meanwhile, cluster.primary("b").take_over(&request)) }).await;
    assert!(status.is_leading() && status.streams.iter().any(|it| it.name == "b"), "{status:?}");
    assert_eq!(records(b.unwrap().wal()), ["first"]);
}
