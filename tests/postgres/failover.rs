//! Promotions, crashes, and other ways for a position to change its meaning.

use std::time::Duration;

use commitwait::Mode::{Apply, Flush};
use commitwait::postgres::ErrorKind::{NotPrimary, OtherHistory, Unavailable};
use commitwait::postgres::{Monitor, Token};

use crate::harness::*;
use crate::support::{Link, Server};

async fn until_unreachable(monitor: &Monitor) {
    until(|| monitor.status().error.is_some_and(|error| error.kind() == Unavailable)).await;
}

/// Stalls a standby's `link`, and waits until `successor` has all that the standby can have got.
/// PostgreSQL does not let a standby follow a promoted server that had less WAL than it.
fn stall_behind(link: &Link, primary: &Server, successor: &Server) {
    link.stall_after(0);
    let end = primary.sql("SELECT pg_current_wal_flush_lsn()");
    successor.wait_for(&format!("pg_last_wal_receive_lsn() >= '{end}'"));
}

/// Has `monitor`'s standby `name` apply new WAL at and beyond the position of `lost`.
async fn overwrite(primary: &Server, monitor: &Monitor, name: &str, lost: Token) {
    write_wal(primary, 6000);
    let token = commit(primary, 100).await;
    assert!(token.lsn() > lost.lsn());
    succeeds(wait(monitor, name, token, Apply)).await;
}

#[test]
fn real_postgres_a_promotion_leaves_unreplicated_commits_unknown() {
    each_version(async |programs| {
        let Cluster { monitor, mut primary, a, b, links } = Cluster::start(programs).await;
        stall_behind(&links[1], &primary, &a);
        links[0].stall_after(0);
        let lost = commit(&primary, 1).await;
        let pending = wait(&monitor, "ANY 1 (*)", lost, Flush);
        let replicas = monitor.replicas(["*"]).unwrap();
        let reading = tokio::spawn(async move { replicas.wait(lost).await });
        stays_pending(&monitor, &pending).await;

        primary.crash();
        until_unreachable(&monitor).await;
        assert!(!pending.is_finished(), "the primary may yet come back");
        a.promote();
        b.follow("b", a.port());
        overwrite(&a, &monitor, "b", lost).await;

        assert!(has_row(&b, 100) && !has_row(&b, 1));
        assert_eq!(fails(pending).await, OtherHistory);
        assert_eq!(fails(reading).await, OtherHistory);
        assert_eq!(fails(wait(&monitor, "b", lost, Flush)).await, OtherHistory);
        let newcomer = Monitor::connect(&a.url()).await.unwrap();
        assert_eq!(fails(wait(&newcomer, "b", lost, Flush)).await, OtherHistory);
    });
}

#[test]
fn real_postgres_a_newer_token_leads_away_from_a_primary_that_still_answers() {
    each_version(async |programs| {
        let Cluster { monitor, primary, mut a, b, links } = Cluster::start(programs).await;
        let only_old = Monitor::connect(&primary.url()).await.unwrap();
        let old_and_a = Monitor::connect(&url_of(&[&primary, &a])).await.unwrap();
        stall_behind(&links[1], &primary, &a);
        a.promote();
        let newer = commit(&a, 1).await;
        assert_eq!(newer.timeline(), 2);

        assert_eq!(fails(wait(&only_old, "b", newer, Flush)).await, OtherHistory);
        let pending = wait(&monitor, "b", newer, Apply);
        stays_pending(&monitor, &pending).await;
        b.follow("b", a.port());
        succeeds(pending).await;
        assert!(has_row(&b, 1));

        // Having seen the new timeline, a monitor does not go back.
        succeeds(wait(&old_and_a, "b", newer, Flush)).await;
        let stale = commit(&primary, 2).await;
        assert_eq!(fails(wait(&old_and_a, "*", stale, Flush)).await, OtherHistory);
        a.crash();
        let asking = tokio::spawn({
            let monitor = old_and_a.clone();
            async move { monitor.current_token().await }
        });
        until_unreachable(&old_and_a).await;
        assert!(old_and_a.status().error.unwrap().to_string().contains("former primary"));
        a.start();
        assert_eq!(asking.await.unwrap().unwrap().timeline(), 2);
    });
}

#[test]
fn real_postgres_a_second_promotion_to_the_same_timeline_is_another_history() {
    each_version(async |programs| {
        let Cluster { mut primary, mut a, b, links: _links, .. } = Cluster::start(programs).await;
        primary.crash();
        a.promote();
        let monitor = Monitor::connect(&url_of(&[&a, &b])).await.unwrap();
        let lost = commit(&a, 1).await;
        let pending = wait(&monitor, "*", lost, Flush);
        stays_pending(&monitor, &pending).await;

        // The monitor finds `b` only when its WAL is longer, and replicated.
        b.promote();
        write_wal(&b, 3000);
        let _c = b.standby("c", b.port());
        assert_eq!(commit(&b, 2).await.timeline(), lost.timeline());
        a.crash();
        assert_eq!(fails(pending).await, OtherHistory);
        overwrite(&b, &monitor, "c", lost).await;
        assert_eq!(fails(wait(&monitor, "c", lost, Flush)).await, OtherHistory);
    });
}

#[test]
fn real_postgres_a_primary_restored_from_an_older_image_is_another_history() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        let mut restored = primary.backup();
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        let mut old = primary.standby("old", primary.port());
        write_wal(&primary, 1500);
        let lost = commit(&primary, 1).await;
        let pending = wait(&monitor, "a", lost, Flush);
        stays_pending(&monitor, &pending).await;
        let idle_monitor = Monitor::connect(&primary.url()).await.unwrap();
        let idle = idle_monitor.require("old".parse().unwrap()).unwrap();
        idle.wait(lost, Flush).await.unwrap();

        old.crash();
        primary.crash();
        restored.start_on(primary.port());
        assert_eq!(fails(pending).await, OtherHistory);
        // A new commit is at a position that the idle monitor last saw replicated.
        let reused = commit(&restored, 2).await;
        assert!(reused.lsn() < lost.lsn());
        let reused = tokio::spawn(async move { idle.wait(reused, Flush).await });
        stays_pending(&idle_monitor, &reused).await;
        let newcomer = Monitor::connect(&restored.url()).await.unwrap();
        assert_eq!(fails(wait(&newcomer, "a", lost, Flush)).await, OtherHistory);

        let _a = restored.standby("a", restored.port());
        overwrite(&restored, &monitor, "a", lost).await;
        assert_eq!(fails(wait(&monitor, "a", lost, Flush)).await, OtherHistory);
    });
}

#[test]
fn real_postgres_a_primary_that_comes_back_as_a_standby_ends_the_waits() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        let pending = wait(&monitor, "a", commit(&primary, 1).await, Flush);
        stays_pending(&monitor, &pending).await;

        primary.stop();
        primary.write("standby.signal", "");
        primary.start();
        assert_eq!(fails(pending).await, NotPrimary);
        primary.promote();
        assert_eq!(monitor.current_token().await.unwrap().timeline(), 2);
    });
}

#[test]
fn real_postgres_another_host_on_the_same_timeline_is_another_history() {
    each_version(async |programs| {
        let Cluster { mut primary, mut a, mut b, links: _links, .. } =
            Cluster::start(programs).await;
        primary.crash();
        a.promote();
        let monitor = Monitor::connect(&url_of(&[&a, &b])).await.unwrap();
        let lost = commit(&a, 1).await;
        let pending = wait(&monitor, "*", lost, Flush);
        stays_pending(&monitor, &pending).await;

        // After a restart, nothing on `b` shows that it was promoted.
        b.promote();
        b.stop();
        b.start();
        write_wal(&b, 3000);
        let c = b.standby("c", b.port());
        a.crash();
        assert!(!has_row(&c, 1));
        assert_eq!(fails(pending).await, OtherHistory);
        overwrite(&b, &monitor, "c", lost).await;
    });
}

#[test]
fn real_postgres_commits_made_during_a_search_are_found_on_the_new_primary() {
    each_version(async |programs| {
        let Cluster { primary, a, b, links, .. } = Cluster::start(programs).await;
        stall_behind(&links[1], &primary, &a);
        let far = Link::to(a.port());
        let hosts = format!("host=127.0.0.1,127.0.0.1 port={},{}", primary.port(), far.port());
        let monitor = Monitor::connect(&format!("{hosts} user=postgres")).await.unwrap();
        a.promote();
        b.follow("b", a.port());
        let first = commit(&a, 0).await;
        a.wait_for(&format!("bool_or(flush_lsn >= '{}') FROM pg_stat_replication", first.lsn()));

        // Some of these commit while the answer that ends the search is on its way.
        far.set_round_trip(Duration::from_millis(300));
        let mut waits = vec![wait(&monitor, "b", first, Flush)];
        for id in 1.. {
            let token = commit(&a, id).await;
            if waits[0].is_finished() {
                break;
            }
            waits.push(wait(&monitor, "b", token, Flush));
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        far.set_round_trip(Duration::ZERO);
        for wait in waits {
            succeeds(wait).await;
        }
    });
}
