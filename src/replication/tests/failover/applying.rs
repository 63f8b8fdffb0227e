//! State that is built on the log, and what a change of primary does to it.

use std::time::Duration;

use super::super::{commit, fill, is_blocked, refusal, settle, soon, stream};
use super::{Cluster, MAJORITY, all, counts, refused, request};
use crate::replication::Durability::{Local, On, RemoteApply};
use crate::replication::ErrorKind::{Diverged, Invalid};
use crate::replication::{Applier, ApplyFrom, Position, Standby, StandbyBuilder, TakeOver};

async fn next(applier: &mut Applier) -> String {
    let record = soon(applier.next()).await.unwrap().unwrap();
    let (text, end) = (String::from_utf8_lossy(record.data()).into_owned(), record.end());
    applier.mark_applied(end);
    text
}

impl Cluster {
    async fn apply(
        &self,
        name: &str,
        builder: StandbyBuilder,
        from: ApplyFrom,
    ) -> (Standby, Applier) {
        let (standby, applier) = builder.open_applying_from(from).await.unwrap();
        (self.host(name).attend(standby), applier)
    }
}

#[tokio::test(start_paused = true)]
async fn a_position_on_an_abandoned_branch_is_refused_however_far_the_log_has_grown() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    let kept = a.position(a.wal().end());
    cluster.cut_off("a");
    let lost = a.position(commit(&a, "on a alone", Local).await.lsn());
    assert!(is_blocked(c.wait_applied(&lost)).await);
    let b = soon(b.take_over(&request())).await.unwrap();
    let new = b.position(commit(&b, "takes its place", On).await.lsn());

    assert_eq!(lost.to_string().parse::<Position>().unwrap(), lost);
    assert!(refused(c.wait_applied(&lost), Diverged).await.contains("abandoned"));
    for position in [kept, new] {
        soon(c.wait_applied(&position)).await.unwrap();
    }
    cluster.crash("c", c).await;
    let (c, mut applier) =
        cluster.apply("c", cluster.standby("c"), ApplyFrom::Position(lost)).await;
    assert!(refusal(&c, Diverged).await.contains("abandoned"));
    assert!(soon(applier.next()).await.unwrap().is_none());
    cluster.crash("b", b).await;
    refused(cluster.primary("b").open_applying_from(ApplyFrom::Position(lost)), Diverged).await;
}

#[test]
fn text_that_is_no_position_is_refused() {
    for text in ["", "0/10", "1:1:1:1", "x:1:1:1:0/10", "1:1:1:1:0/10:2", "1:-1:1:1:0/10"] {
        assert_eq!(text.parse::<Position>().unwrap_err().kind(), Invalid, "{text}");
    }
    assert_eq!(
        " FF:1:2:Ab:0/10\r\n".parse::<Position>().unwrap(),
        "ff:1:2:ab:0/10".parse().unwrap()
    );
}

#[tokio::test(start_paused = true)]
async fn an_applier_stops_at_what_is_released_and_goes_on_through_each_change_of_role() {
    let cluster = Cluster::new();
    let a = cluster.primary("a").policy("ANY 3 (a, b, c)".parse().unwrap());
    let (a, mut on_a) = a.open_applying_from(ApplyFrom::Beginning).await.unwrap();
    cluster.host("a").drive_each_log(&a.tenure().node);
    let b = cluster.standby("b");
    let (b, mut on_b) = cluster.apply("b", b, ApplyFrom::Beginning).await;
    let end = commit(&a, "one", Local).await.lsn();
    assert!(is_blocked(on_a.next()).await && is_blocked(on_b.next()).await);
    assert!(on_b.try_next().unwrap().is_none() && b.status().unwrap().flushed == end);

    let _c = cluster.follow("c").await;
    assert_eq!([next(&mut on_a).await, next(&mut on_b).await], ["one", "one"]);
    settle().await;
    let b = soon(b.take_over(&request())).await.unwrap();
    commit(&b, "two", Local).await;
    assert!(is_blocked(on_b.next()).await);
    let a = soon(a.step_down(all())).await.unwrap();
    assert_eq!([next(&mut on_a).await, next(&mut on_b).await], ["two", "two"]);
    assert_eq!(on_a.position(), Some(b.position(b.wal().end())));

    soon(a.shutdown()).await.unwrap();
    soon(b.shutdown()).await.unwrap();
    assert!(
        soon(on_a.next()).await.unwrap().is_none() && soon(on_b.next()).await.unwrap().is_none()
    );
}

#[tokio::test(start_paused = true)]
async fn under_the_empty_policy_each_flush_is_released_and_a_trim_waits_for_the_applier() {
    let cluster = Cluster::new();
    let a = cluster.primary("a").policy("".parse().unwrap()).max_unreleased_bytes(64);
    let (a, mut applier) = a.open_applying_from(ApplyFrom::Beginning).await.unwrap();
    cluster.host("a").drive_each_log(&a.tenure().node);
    let first = soon(a.wal().append("one")).await.unwrap();
    assert_eq!(next(&mut applier).await, "one");
    let end = fill(&a, 3).await;
    assert_eq!(a.trim(end).await.unwrap(), first.end);
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_too_old_starts_again_from_a_snapshot() {
    let (cluster, a, _b, c) = Cluster::start_holding(MAJORITY, 0).await;
    cluster.crash("c", c).await;
    fill(&a, 4).await;
    let snapshot = a.position(commit(&a, "in the snapshot", On).await.lsn());
    assert_eq!(a.trim(snapshot.lsn()).await.unwrap(), snapshot.lsn());
    commit(&a, "after it", On).await;

    let (c, mut applier) =
        cluster.apply("c", cluster.standby("c"), ApplyFrom::Position(snapshot)).await;
    assert_eq!(next(&mut applier).await, "after it");
    settle().await;
    cluster.cut_off("b");
    commit(&a, "with the vote of c", On).await;
    assert!(counts(&c));
}

#[tokio::test(start_paused = true)]
async fn a_switchover_is_not_delayed_by_what_is_applied_or_trimmed_while_it_waits_for_answers() {
    for trims in [false, true] {
        let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
        cluster.crash("b", b).await;
        cluster.crash("c", c).await;
        // One of two addresses is silent. The other fails between the primary's answers.
        let incoming = cluster.host("c").port.bind();
        tokio::spawn(async move {
            let _silent = incoming.next().await;
            loop {
                let _failing = incoming.next().await;
                tokio::time::sleep(Duration::from_millis(30)).await;
            }
        });
        let b = cluster.standby_of("b", "postgres://a".parse().unwrap());
        let (b, mut applier) = cluster.apply("b", b, ApplyFrom::Beginning).await;
        tokio::spawn(async move {
            while let Some(end) = applier.next().await.unwrap().map(|record| record.end()) {
                applier.mark_applied(end);
            }
        });
        commit(&a, "with the vote of b", On).await;

        let began = tokio::time::Instant::now();
        let committing = async {
            while let Ok(commit) = a.commit("load", RemoteApply).await {
                if trims {
                    a.trim(commit.lsn()).await.unwrap();
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let request = TakeOver::new("postgres://a,c:1,c:2".parse().unwrap());
        soon(async { tokio::join!(committing, b.take_over(&request)) }).await.1.unwrap();
        // The clock is simulated, so this measures the timers on the way, and nothing else.
        assert!(began.elapsed() < Duration::from_secs(1), "{trims}: {:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_switchover_is_not_delayed_by_a_candidate_that_rejoins_while_it_waits_for_answers() {
    let (cluster, a, b, c) = Cluster::start(MAJORITY).await;
    cluster.crash("a", a).await;
    let b = soon(b.take_over(&request())).await.unwrap();
    commit(&b, "second", On).await;
    cluster.crash("c", c).await;
    let _frozen = cluster.host("c").port.bind();

    let began = tokio::time::Instant::now();
    let a = cluster.host("a").attend(cluster.standby("a").open().await.unwrap());
    soon(a.take_over(&request())).await.unwrap();
    assert!(began.elapsed() < Duration::from_secs(2), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn an_old_primary_sets_its_tail_aside_and_starts_from_a_snapshot_in_one_opening() {
    let (cluster, a, b, _c) = Cluster::start_holding(MAJORITY, 0).await;
    cluster.cut_off("a");
    let tail_end = fill(&a, 6).await;
    cluster.crash("a", a).await;
    let b = soon(b.take_over(&request())).await.unwrap();
    fill(&b, 4).await;
    let snapshot = b.position(commit(&b, "in the snapshot", On).await.lsn());
    assert!(b.trim(snapshot.lsn()).await.unwrap() == snapshot.lsn() && snapshot.lsn() < tail_end);
    commit(&b, "after it", On).await;

    cluster.heal();
    let a = cluster.standby("a");
    let (_a, mut applier) = cluster.apply("a", a, ApplyFrom::Position(snapshot)).await;
    assert_eq!(next(&mut applier).await, "after it");
}

#[tokio::test(start_paused = true)]
async fn appends_wait_while_too_much_is_unreleased_and_the_status_gives_ages() {
    let cluster = Cluster::new();
    let a = cluster.primary("a").policy(MAJORITY.parse().unwrap()).max_unreleased_bytes(100);
    let (a, _b) = (cluster.lead(a).await, cluster.follow("b").await);
    commit(&a, "first", On).await;
    settle().await;
    cluster.host("b").flushing.send_replace(false);
    let waiting = tokio::spawn({
        let a = a.clone();
        async move { a.commit([0; 100], On).await }
    });
    tokio::task::yield_now().await;
    assert!(is_blocked(a.wal().append("over the bound")).await);
    let (status, minute) = (a.status(), Duration::from_secs(60));
    assert_eq!((status.waiting_commits, status.oldest_commit_age), (1, Some(minute)));
    assert_eq!(stream(&a, "b").unwrap().lag, minute);
    let told = cluster.host("a").client().await.unwrap().status().await.unwrap();
    assert_eq!((told.oldest_commit_age, told.streams[0].lag), (Some(minute), minute));

    cluster.host("b").flushing.send_replace(true);
    commit(&a, "passes", On).await;
    waiting.await.unwrap().unwrap();
    assert_eq!(
        (a.status().oldest_commit_age, stream(&a, "b").unwrap().lag),
        (None, Duration::ZERO)
    );
}
