//! Reads that ask the replicas themselves, and apply waits on a quiet server.

use std::time::Duration;

use commitwait::Mode::{Apply, Flush};
use commitwait::WaitErrorKind::TimedOut;
use commitwait::postgres::{ErrorKind, Monitor, Reader, Token};

use crate::command::pg_wait;
use crate::harness::*;

#[test]
fn real_postgres_reads_are_spread_over_the_replicas_and_outlast_the_primary() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        let a = primary.standby("a", primary.port());
        let mut b = primary.standby("b", primary.port());
        let cascading = a.standby("cascading", a.port());
        let url = url_of(&[&primary, &a, &b, &cascading]);
        let reader = Reader::connect(&url).await.unwrap();
        assert_eq!(Reader::connect(&primary.url()).await.unwrap_err().kind(), ErrorKind::Invalid);
        let first = commit(&primary, 1).await;
        spreads_over(&reader, first, &[1, 2, 3]).await;

        // Without the primary among its hosts, a reader can prove nothing.
        let blind = Reader::connect(&b.url()).await.unwrap();
        assert_eq!(fails(read(&blind, first)).await, ErrorKind::OtherHistory);

        // The primary cannot count a cascading standby, and a wait that needs one says so.
        let monitor = Monitor::connect(&url).await.unwrap();
        let error =
            wait(&monitor, "ANY 2 (b, cascading)", first, Flush).await.unwrap().unwrap_err();
        assert!(error.to_string().contains("needs a cascading standby"), "{error}");
        succeeds(wait(&monitor, "ANY 1 (b, cascading)", first, Flush)).await;
        let (code, _, errors) = pg_wait(&[&primary.url(), "--policy=cascading", "--timeout=2s"]);
        assert!(code == 3 && errors.contains("a cascading standby does not count"), "{errors}");

        // If `a` got WAL between the reader's last look and the crash, the reader could not tell
        // whose WAL it replays afterwards.
        primary.pause_background_writer();
        pause_replay(&a);
        let second = commit(&primary, 3).await;
        spreads_over(&reader, second, &[2, 3]).await;
        assert!(has_row(&b, 3) && has_row(&cascading, 3) && !has_row(&a, 3));

        primary.crash();
        spreads_over(&reader, first, &[1, 2, 3]).await;
        a.sql("SELECT pg_wal_replay_resume()");
        spreads_over(&reader, second, &[1, 2, 3]).await;

        // A replica that has restarted is trusted again only when it streams.
        b.crash();
        b.start();
        spreads_over(&reader, second, &[1, 3]).await;
        primary.start();
        let third = commit(&primary, 4).await;
        spreads_over(&reader, third, &[1, 2, 3]).await;

        let (system, started) = (third.system_identifier(), third.to_string());
        let ahead = format!("{system}:00000001:FF/0:{}", started.rsplit(':').next().unwrap());
        let late = reader.wait_timeout(ahead.parse().unwrap(), Duration::from_millis(50)).await;
        assert_eq!(late.unwrap_err().kind(), TimedOut);
        // No replica will ever get more from a run that has been replaced.
        let lost = format!("{system}:00000001:FF/0:1").parse().unwrap();
        assert_eq!(fails(read(&reader, lost)).await, ErrorKind::OtherHistory);
        drop((reader, blind, monitor));
        b.wait_for("count(*) = 0 FROM pg_stat_activity WHERE application_name = 'commitwait'");
    });
}

#[test]
fn real_postgres_an_apply_wait_ends_although_the_flush_stopped_inside_a_record() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        primary.configure("autovacuum = off\nwal_writer_delay = 10ms\nwal_writer_flush_after = 0");
        primary.sql("SELECT pg_reload_conf()");
        let a = primary.standby("a", primary.port());
        let url = url_of(&[&primary, &a]);
        let (monitor, reader) =
            (Monitor::connect(&url).await.unwrap(), Reader::connect(&url).await.unwrap());
        // This process would end the stall with a record of its own.
        primary.pause_background_writer();
        // So would the markers and the challenges, which may come after `connect` has returned.
        prove(&monitor, "a").await;
        identify(&monitor, "a").await;
        succeeds(read(&reader, commit(&primary, 0).await)).await;

        let (client, other) = (connect(&primary.url()).await, connect(&primary.url()).await);
        other.batch_execute("BEGIN").await.unwrap();
        for (id, way) in (1..).zip(["requirement", "replicas", "reader"]) {
            client.execute("INSERT INTO t VALUES ($1)", &[&id]).await.unwrap();
            let long = "SELECT pg_logical_emit_message(true, '', repeat('x', 20000))";
            other.batch_execute(long).await.unwrap();
            primary.wait_for("(pg_current_wal_flush_lsn() - '0/0') % 8192 = 0");
            let token: Token = primary.sql(Token::SQL).parse().unwrap();
            a.wait_for(&format!("pg_last_wal_receive_lsn() >= '{}'", token.lsn()));
            assert_eq!(a.sql(&format!("SELECT pg_last_wal_replay_lsn() < '{}'", token.lsn())), "t");
            match way {
                "requirement" => drop(succeeds(wait(&monitor, "a", token, Apply)).await),
                "replicas" => drop(monitor.replicas(["a"]).unwrap().wait(token).await.unwrap()),
                _ => assert_eq!(succeeds(read(&reader, token)).await, 1),
            }
            assert!(has_row(&a, id), "{way}");
        }
    });
}
