//! Tokens and direct waits, across restarts, promotions and reused timelines.

use commitwait::Mode::{Apply, Flush};
use commitwait::postgres::ErrorKind::OtherHistory;
use commitwait::postgres::{Monitor, Origin, Reader, Token};
use rustix::process::{Pid, Signal, kill_process};

use crate::command::pg_wait;
use crate::harness::*;
use crate::support::{Link, Server};

/// Writes past `lost` on `primary`, and checks that newcomers, who have seen nothing of the token's
/// server, confirm a new commit on the standby `c` and refuse the lost one.
async fn newcomers_refuse(lost: Token, origin: Origin, primary: &Server) {
    write_wal(primary, 3000);
    let c = primary.standby("c", primary.port());
    let kept = commit(primary, 100).await;
    assert!(kept.timeline() == lost.timeline() && kept.lsn() > lost.lsn());

    let url = url_of(&[primary, &c]);
    let (monitor, reader) =
        (Monitor::connect(&url).await.unwrap(), Reader::connect(&url).await.unwrap());
    succeeds(wait(&monitor, "c", kept, Apply)).await;
    assert_eq!(succeeds(read(&reader, kept)).await, 1);
    assert!(has_row(&c, 100) && !has_row(&c, 1));

    assert_eq!(fails(wait(&monitor, "c", lost, Flush)).await, OtherHistory);
    assert_eq!(fails(read(&reader, lost)).await, OtherHistory);
    assert!(monitor.replicas(["c"]).unwrap().wait(lost).await.is_err());
    let requirement = monitor.require("c".parse().unwrap()).unwrap();
    assert!(requirement.wait_direct(origin, Flush).await.is_err());
    let code = |token: Token| pg_wait(&[&url, "--policy=c", "--token", &token.to_string()]).0;
    assert_eq!([code(kept), code(lost)], [0, 3]);
}

async fn commit_directly(server: &Server, id: i32) -> (Token, Origin) {
    let mut client = connect(&server.url()).await;
    (commit_on(&mut client, id).await, Origin::direct(&client).await.unwrap())
}

#[test]
fn real_postgres_a_token_tells_two_timelines_of_one_number_apart() {
    each_version(async |programs| {
        let Cluster { mut primary, mut a, b, links: _links, .. } = Cluster::start(programs).await;
        primary.crash();
        a.promote();
        let (lost, origin) = commit_directly(&a, 1).await;
        a.crash();
        b.promote();
        newcomers_refuse(lost, origin, &b).await;
    });
}

#[test]
fn real_postgres_a_token_tells_a_restored_copy_from_the_original() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        let mut restored = primary.backup();
        // After a clean stop, the copy starts with no recovery that would give it away.
        restored.start_on_a_free_port();
        restored.stop();
        let mut old = primary.standby("c", primary.port());
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        let requirement = monitor.require("c".parse().unwrap()).unwrap();
        write_wal(&primary, 1500);
        let (lost, origin) = commit_directly(&primary, 1).await;
        requirement.wait(lost, Flush).await.unwrap();
        old.crash();
        primary.crash();
        restored.start_on(primary.port());

        // This commit is at a position that the monitor has seen replicated, and has no standby yet.
        let reused = commit(&restored, 2).await;
        assert!(reused.lsn() < lost.lsn());
        write_wal(&restored, 4000);
        let pending = tokio::spawn(async move { requirement.wait(reused, Flush).await });
        stays_pending(&monitor, &pending).await;
        assert_eq!(fails(wait(&monitor, "c", lost, Flush)).await, OtherHistory);
        let c = restored.standby("c", restored.port());
        succeeds(pending).await;
        assert!(has_row(&c, 2));
        drop(c);
        newcomers_refuse(lost, origin, &restored).await;
    });
}

#[test]
fn real_postgres_a_standby_that_is_ahead_on_a_lost_history_covers_nothing() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        let old = primary.standby("old", primary.port());
        let mut restored = primary.backup();
        write_wal(&primary, 200);
        let end = commit(&primary, 1).await.lsn();
        old.wait_for(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
        primary.crash();
        restored.start_on_a_free_port();
        let token = commit(&restored, 2).await;
        assert!(token.lsn() < end);

        // The standby is ahead within one segment, so it stays connected and has nothing to replay.
        let link = Link::to(restored.port());
        old.follow("old", link.port());
        let sender = |condition: &str| format!("bool_or({condition}) FROM pg_stat_replication");
        restored.wait_for(&sender("write_lsn = sent_lsn AND now() - backend_start > '1s'"));
        let url = url_of(&[&restored, &old]);
        let monitor = Monitor::connect(&url).await.unwrap();
        let early = wait(&monitor, "old", token, Apply);
        stays_pending(&monitor, &early).await;

        // The primary passes the standby's position, which the standby has yet to find out.
        link.stall_after(0);
        write_wal(&restored, 250);
        restored.wait_for(&sender("sent_lsn > flush_lsn"));
        let reader = Reader::connect(&url).await.unwrap();
        assert_eq!(fails(read(&reader, token)).await, OtherHistory);
        let newcomer = Monitor::connect(&url).await.unwrap();
        let late = wait(&newcomer, "old", token, Flush);
        stays_pending(&monitor, &early).await;
        stays_pending(&newcomer, &late).await;

        let pid = restored.sql("SELECT pid FROM pg_stat_replication");
        link.resume();
        restored.wait_for(&format!("count(*) = 0 FROM pg_stat_replication WHERE pid = {pid}"));
        stays_pending(&monitor, &early).await;
        stays_pending(&newcomer, &late).await;
        assert!(!has_row(&old, 2));
    });
}

#[test]
fn real_postgres_a_wait_outlasts_a_backends_crash_but_not_a_restart() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        let mut a = primary.standby("a", primary.port());
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        let requirement = monitor.require("a".parse().unwrap()).unwrap();

        for (id, how) in (1..).zip(["killed backend", "crash", "restart"]) {
            a.stop();
            let (token, origin) = commit_directly(&primary, id).await;
            let requirement = requirement.clone();
            let direct = tokio::spawn(async move { requirement.wait_direct(origin, Apply).await });
            let pending = wait(&monitor, "a", token, Apply);
            stays_pending(&monitor, &direct).await;

            if how == "killed backend" {
                let pid = "SELECT pid FROM pg_stat_activity WHERE application_name = 'commitwait'";
                let pid = Pid::from_raw(primary.sql(pid).parse().unwrap()).unwrap();
                kill_process(pid, Signal::KILL).unwrap();
                stays_pending(&monitor, &pending).await;
                a.start();
                succeeds(pending).await;
                let covering = succeeds(direct).await;
                assert_eq!(covering.merge(token), Some(covering));
                assert!(has_row(&a, id));
            } else {
                if how == "crash" {
                    primary.crash()
                } else {
                    primary.stop()
                }
                primary.start();
                assert_eq!([fails(pending).await, fails(direct).await], [OtherHistory; 2], "{how}");
            }
        }
        a.start();
        succeeds(wait(&monitor, "a", commit(&primary, 9).await, Apply)).await;
    });
}

#[test]
fn real_postgres_a_wait_goes_on_across_the_promotion_of_a_standby_that_has_the_commit() {
    each_version(async |programs| {
        let Cluster { monitor, mut primary, a, b, links } = Cluster::start(programs).await;
        let url = url_of(&[&primary, &a, &b]);
        let reader = Reader::connect(&url).await.unwrap();
        spreads_over(&reader, commit(&primary, 0).await, &[1, 2]).await;
        links[1].stall_after(0);
        let kept = commit(&primary, 1).await;
        let pending = wait(&monitor, "b", kept, Apply);
        succeeds(wait(&monitor, "a", kept, Flush)).await;
        assert_eq!(succeeds(read(&reader, kept)).await, 1);
        identify(&monitor, "a").await;

        links[0].stall_after(0);
        let lost = commit(&primary, 2).await;
        let doomed = wait(&monitor, "*", lost, Flush);
        stays_pending(&monitor, &doomed).await;
        primary.crash();
        a.promote();
        write_wal(&a, 100);
        assert_eq!(fails(doomed).await, OtherHistory);
        stays_pending(&monitor, &pending).await;

        b.follow("b", a.port());
        succeeds(pending).await;
        assert!(has_row(&b, 1));
        let newer = commit(&a, 3).await;
        assert_eq!(newer.merge(kept), None);
        for token in [newer, kept] {
            succeeds(wait(&monitor, "b", token, Apply)).await;
            assert_eq!(succeeds(read(&reader, token)).await, 2);
        }
        assert!(!has_row(&b, 2));
        assert_eq!(fails(wait(&monitor, "b", lost, Flush)).await, OtherHistory);
        assert_eq!(fails(read(&reader, lost)).await, OtherHistory);

        // The timeline's history alone proves nothing to a monitor that saw none of this.
        let newcomer = Monitor::connect(&url).await.unwrap();
        assert_eq!(fails(wait(&newcomer, "b", kept, Flush)).await, OtherHistory);
    });
}
