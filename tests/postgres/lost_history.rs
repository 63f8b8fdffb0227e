//! Standbys that followed a primary whose WAL was lost, and stand where the new primary's ends.

use commitwait::Lsn;
use commitwait::Mode::{Apply, Flush};
use commitwait::postgres::ErrorKind::OtherHistory;
use commitwait::postgres::{Monitor, Reader, Token};

use crate::command::pg_wait;
use crate::harness::*;
use crate::support::{Programs, Server};

/// Returns `a` and `b`, both promoted to timeline 2, and `c`, which follows `a`.
fn rivals(programs: &Programs) -> [Server; 3] {
    let mut first = primary(programs);
    first.configure("autovacuum = off");
    let [a, b, c] = ["a", "b", "c"].map(|name| first.standby(name, first.port()));
    first.stop();
    for rival in [&a, &b] {
        rival.promote();
        // This ends the checkpoint that a promotion starts, which would write WAL later.
        rival.sql("CHECKPOINT");
    }
    c.follow("c", a.port());
    [a, b, c]
}

fn switch_segments(primary: &Server) -> Lsn {
    primary.sql("SELECT pg_switch_wal()");
    let end = primary.sql("SELECT pg_current_wal_flush_lsn()").parse::<Lsn>().unwrap().get();
    Lsn::new(end - end % (1 << 20))
}

fn wait_until_replayed(standby: &Server, lsn: Lsn) {
    standby.wait_for(&format!("pg_last_wal_replay_lsn() >= '{lsn}'"));
}

/// Checks that no way of waiting takes `c`, the second host, to have the token's commit.
async fn assert_unknown(monitor: &Monitor, reader: &Reader, token: Token) {
    let replicas = monitor.replicas(["c"]).unwrap();
    let reading = tokio::spawn(async move { replicas.wait(token).await });
    let waits = [Flush, Apply].map(|mode| wait(monitor, "c", token, mode));
    assert_eq!(fails(read(reader, token)).await, OtherHistory);
    stays_pending(monitor, &reading).await;
    for wait in &waits {
        stays_pending(monitor, wait).await;
    }
}

#[test]
fn real_postgres_a_standby_at_the_primarys_position_may_lack_its_commits() {
    each_version(async |programs| {
        let [mut a, mut b, c] = rivals(programs);
        [&mut a, &mut b].into_iter().for_each(Server::pause_background_writer);
        let boundary = switch_segments(&a);
        wait_until_replayed(&c, boundary);
        a.crash();
        // The two switch records are then at different positions, whatever else the servers write.
        write_wal(&b, 20);
        let token = commit(&b, 1).await;
        assert_eq!(switch_segments(&b), boundary);
        c.follow("c", b.port());
        b.wait_for(&format!("bool_or(replay_lsn = '{boundary}') FROM pg_stat_replication"));

        // The first call sees only the equal positions. The WAL that it writes makes `c` hang up.
        let url = url_of(&[&b, &c]);
        for (url, mode) in [(&b.url(), "--mode=flush"), (&url, "--mode=apply")] {
            let args = [url, "--policy=c", mode, "--timeout=2s", "--token", &token.to_string()];
            assert_eq!(pg_wait(&args).0, 3, "{mode}");
        }
        let (monitor, reader) = (Monitor::connect(&url).await, Reader::connect(&url).await);
        assert_unknown(&monitor.unwrap(), &reader.unwrap(), token).await;
        assert!(!has_row(&c, 1));
    });
}

#[test]
fn real_postgres_a_standby_whose_lost_history_lines_up_is_not_believed() {
    each_version(async |programs| {
        let [mut a, mut b, c] = rivals(programs);
        [&mut a, &mut b].into_iter().for_each(Server::pause_background_writer);
        let url = url_of(&[&a, &c, &b]);
        let (monitor, reader) = (Monitor::connect(&url).await, Reader::connect(&url).await);
        let (monitor, reader) = (monitor.unwrap(), reader.unwrap());
        let lost = commit(&a, 1).await;
        succeeds(wait(&monitor, "c", lost, Apply)).await;
        assert_eq!(succeeds(read(&reader, lost)).await, 1);
        identify(&monitor, "c").await;
        let token = commit(&b, 2).await;

        // Each primary ends a segment that holds nothing but its switch record and one commit.
        let line_up = |primary: &Server| {
            primary.sql("CHECKPOINT; SELECT pg_switch_wal()");
            write_wal(primary, 1);
            primary.sql("SELECT pg_switch_wal()")
        };
        assert_eq!(line_up(&a), line_up(&b));
        a.wait_for("bool_and(replay_lsn = pg_current_wal_flush_lsn()) FROM pg_stat_replication");
        c.follow("c", b.port());
        c.wait_for(&format!("bool_or(sender_port = {}) FROM pg_stat_wal_receiver", b.port()));
        a.crash();

        // PostgreSQL lets `c` stream on, without the row.
        write_wal(&b, 1);
        wait_until_replayed(&c, b.sql("SELECT pg_current_wal_flush_lsn()").parse().unwrap());
        assert!(has_row(&c, 1) && !has_row(&c, 2));
        assert_unknown(&monitor, &reader, token).await;
        let status = monitor.status().standbys[0].to_string();
        assert!(status.contains("must be rebuilt"), "{status}");
    });
}

#[test]
fn real_postgres_a_replica_of_a_rival_is_not_taken_for_its_namesake() {
    each_version(async |programs| {
        let [mut a, mut b, c] = rivals(programs);
        [&mut a, &mut b].into_iter().for_each(Server::pause_background_writer);
        let namesake = b.standby("c", b.port());
        let token = commit(&b, 1).await;
        write_wal(&a, 20);
        // Both primaries and both standbys then stand at one position.
        let (mut ours, mut theirs) = (switch_segments(&a), switch_segments(&b));
        while ours != theirs {
            let (behind, end) = if ours < theirs { (&a, &mut ours) } else { (&b, &mut theirs) };
            write_wal(behind, 1);
            *end = switch_segments(behind);
        }
        [&c, &namesake].into_iter().for_each(|standby| wait_until_replayed(standby, ours));

        let reader = Reader::connect(&url_of(&[&b, &c])).await.unwrap();
        assert_eq!(fails(read(&reader, token)).await, OtherHistory);
        let reader = Reader::connect(&url_of(&[&a, &b, &c, &namesake])).await.unwrap();
        spreads_over(&reader, token, &[3]).await;
    });
}
