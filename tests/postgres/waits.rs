//! Waits on a healthy primary, whose standbys are paused, killed and delayed.

use std::time::Duration;

use commitwait::Mode::{Apply, Flush, Write};
use commitwait::Policy;
use commitwait::postgres::{ErrorKind, Monitor, Token};
use futures::future::join_all;

use crate::harness::*;

#[test]
fn real_postgres_each_policy_waits_for_its_own_standbys() {
    each_version(async |programs| {
        let Cluster { monitor, primary, mut a, b, links: _links } = Cluster::start(programs).await;
        assert_eq!(monitor.require(Policy::none()).unwrap_err().kind(), ErrorKind::Invalid);

        a.pause();
        let token = commit(&primary, 1).await;
        let both = wait(&monitor, "ANY 2 (a, b)", token, Flush);
        let first = wait(&monitor, "FIRST 1 (a, b)", token, Write);
        let receipt = succeeds(wait(&monitor, "ANY 1 (a, b)", token, Apply)).await;
        assert!(receipt.is_replicated() && receipt.lsn() >= token.lsn());
        assert!(has_row(&b, 1) && !has_row(&a, 1));
        stays_pending(&monitor, &both).await;
        stays_pending(&monitor, &first).await;
        let each = "ANY 1 (a) AND ANY 1 (b)";
        succeeds(wait(&monitor, "FIRST 1 (a) OR ANY 1 (b)", token, Flush)).await;
        let requirement = monitor.require(each.parse().unwrap()).unwrap();
        let late = requirement.wait_timeout(token, Flush, Duration::from_millis(50)).await;
        assert_eq!(late.unwrap_err().kind(), commitwait::WaitErrorKind::TimedOut);
        #[cfg(feature = "serde")]
        {
            let status = serde_json::to_value(monitor.status()).unwrap();
            assert!(status["error"].is_null() && status["standbys"][1]["state"] == "streaming");
        }

        a.resume();
        succeeds(wait(&monitor, each, token, Flush)).await;
        succeeds(both).await;
        assert!(has_flushed(&a, token));
        succeeds(first).await;

        // A killed standby gives way to the next under FIRST, and is waited for under ANY 2.
        a.crash();
        let token = commit(&primary, 2).await;
        let both = wait(&monitor, "ANY 2 (*)", token, Apply);
        succeeds(wait(&monitor, "FIRST 1 (a, b)", token, Flush)).await;
        assert!(has_flushed(&b, token));
        stays_pending(&monitor, &both).await;
        a.start();
        succeeds(both).await;
        assert!(has_row(&a, 2) && has_row(&b, 2));
    });
}

#[test]
fn real_postgres_readers_are_sent_to_a_replica_that_has_their_write() {
    each_version(async |programs| {
        let Cluster { monitor, primary, mut a, b, links } = Cluster::start(programs).await;
        assert_eq!(monitor.replicas([""; 0]).unwrap_err().kind(), ErrorKind::Invalid);
        let read = |names: &[&str], token| {
            let replicas = monitor.replicas(names).unwrap();
            tokio::spawn(async move { replicas.wait(token).await })
        };

        pause_replay(&a);
        links[1].set_round_trip(Duration::from_millis(50));
        let token = commit(&primary, 1).await;
        let on_a = read(&["A"], token);
        assert_eq!(succeeds(read(&["a", "b"], token)).await, "b");
        assert!(has_row(&b, 1));

        // Flushed is not applied.
        succeeds(wait(&monitor, "a", token, Flush)).await;
        let applied = wait(&monitor, "a", token, Apply);
        stays_pending(&monitor, &on_a).await;
        stays_pending(&monitor, &applied).await;
        a.sql("SELECT pg_wal_replay_resume()");
        assert_eq!(succeeds(on_a).await, "a");
        assert!(has_row(&a, 1));
        succeeds(applied).await;
        assert_eq!(succeeds(read(&["b", "a"], token)).await, "b");
        assert_eq!(succeeds(read(&["a", "b"], token)).await, "a");

        // The last poll showed the write on `a`, which has gone since.
        a.crash();
        primary.wait_for("count(*) = 1 FROM pg_stat_replication");
        assert_eq!(succeeds(read(&["a", "*"], token)).await, "b");
        let on_a = read(&["a"], token);
        stays_pending(&monitor, &on_a).await;
        a.start();
        assert_eq!(succeeds(on_a).await, "a");
    });
}

#[test]
fn real_postgres_one_connection_polls_for_all_and_only_on_demand() {
    each_version(async |programs| {
        let primary = primary(programs);
        let mut a = primary.standby("a", primary.port());
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        let requirement = monitor.require("a".parse().unwrap()).unwrap();
        let ours = "FROM pg_stat_activity WHERE application_name = 'commitwait'";

        let token = commit(&primary, 1).await;
        primary.wait_for(&format!("flush_lsn >= '{}' FROM pg_stat_replication", token.lsn()));
        assert_eq!(monitor.status().polls, 0);
        let waits = (0..1000).map(|_| requirement.wait(token, Flush));
        assert!(join_all(waits).await.iter().all(Result::is_ok));
        assert!(monitor.status().polls < 100, "{monitor:?}");
        assert_eq!(primary.sql(&format!("SELECT count(*) {ours}")), "1");

        // An abandoned wait is no demand. The server sees a gap far above the longest pause.
        a.pause();
        let abandoned = wait(&monitor, "a", commit(&primary, 2).await, Flush);
        stays_pending(&monitor, &abandoned).await;
        abandoned.abort();
        primary.wait_for(&format!("state = 'idle' AND now() - state_change > '500ms' {ours}"));

        drop((monitor, requirement));
        primary.wait_for(&format!("count(*) = 0 {ours}"));
    });
}

#[test]
fn real_postgres_every_reported_commit_outlives_the_primary() {
    each_version(async |programs| {
        let Cluster { monitor, mut primary, a, b, links } = Cluster::start(programs).await;
        let policies = ["ANY 1 (a, b)", "ANY 2 (a, b)", "FIRST 1 (a, b)"];
        let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
        for task in 0..12 {
            let policy = policies[task as usize % 3];
            let requirement = monitor.require(policy.parse().unwrap()).unwrap();
            let (client, report) = (connect(&primary.url()).await, report.clone());
            tokio::spawn(async move {
                for id in (task..i32::MAX).step_by(12) {
                    client.execute("INSERT INTO t VALUES ($1)", &[&id]).await.ok()?;
                    let token = Token::after_commit(&client).await.ok()?;
                    requirement.wait(token, Flush).await.ok()?;
                    report.send((id, policy)).ok()?;
                }
                Some(())
            });
        }

        let mut reported = Vec::new();
        let mut report_more = async |count| {
            for _ in 0..count {
                reported.push(reports.recv().await.unwrap());
            }
        };
        for round in 0..8 {
            links[round % 2].set_round_trip(Duration::from_millis(30));
            links[1 - round % 2].set_round_trip(Duration::ZERO);
            report_more(60).await;
        }
        // What is committed from here on reaches `b` alone, and then neither.
        links[0].stall_after(0);
        succeeds(wait(&monitor, "b", commit(&primary, -2).await, Flush)).await;
        report_more(100).await;
        links[1].stall_after(0);
        let token = commit(&primary, -1).await;
        stays_pending(&monitor, &wait(&monitor, policies[0], token, Flush)).await;
        primary.crash();
        reported.extend(std::iter::from_fn(|| reports.try_recv().ok()));

        let [on_a, on_b] = [a, b].map(|standby| {
            standby.promote();
            let rows = standby.sql("SELECT id FROM t");
            rows.lines().map(|id| id.parse().unwrap()).collect::<Vec<i32>>()
        });
        for (id, policy) in reported {
            let (a, b) = (on_a.contains(&id), on_b.contains(&id));
            let verdicts = policies.into_iter().zip([a || b, a && b, a]);
            assert!(verdicts.into_iter().any(|v| v == (policy, true)), "{id} under {policy}");
        }
        assert!(on_b.contains(&-2) && !on_a.contains(&-2) && !on_b.contains(&-1));
    });
}
