//! Finding the primary, being turned away by it, and losing it.

use std::time::Duration;

use commitwait::Mode::Flush;
use commitwait::postgres::{ErrorKind, Monitor, Reader};

use crate::harness::*;
use crate::support::Link;

#[test]
fn real_postgres_a_wrong_role_or_server_is_an_error_that_says_what_to_do() {
    each_version(async |programs| {
        let primary = primary(programs);
        let mut a = primary.standby("a", primary.port());
        let error = Monitor::connect(&a.url()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotPrimary);
        assert!(error.to_string().contains("connect to the primary"), "{error}");
        Monitor::connect(&url_of(&[&a, &primary])).await.unwrap();

        primary.sql(r#"CREATE ROLE "Watch" LOGIN"#);
        a.wait_for("EXISTS (SELECT FROM pg_roles WHERE rolname = 'Watch')");
        let url = format!("{}?user=Watch", url_of(&[&a, &primary]));
        let error = Monitor::connect(&url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::MissingPrivilege);
        let message = error.to_string();
        let (_, advice) = message.split_once("run: ").unwrap();
        primary.sql(advice);
        let monitor = Monitor::connect(&url).await.unwrap();

        // Losing the privilege ends the waits, and getting it back is enough.
        a.pause();
        let token = commit(&primary, 1).await;
        let pending = wait(&monitor, "a", token, Flush);
        stays_pending(&monitor, &pending).await;
        primary.sql(r#"REVOKE pg_read_all_stats FROM "Watch""#);
        assert_eq!(fails(pending).await, ErrorKind::MissingPrivilege);
        assert_eq!(fails(wait(&monitor, "a", token, Flush)).await, ErrorKind::MissingPrivilege);
        primary.sql(r#"GRANT pg_monitor TO "Watch""#);
        a.resume();
        monitor.current_token().await.unwrap();
        succeeds(wait(&monitor, "a", token, Flush)).await;

        // A managed service may withhold a function or a view, or not have it.
        for (change, hint) in [
            (
                "REVOKE ALL ON pg_stat_replication FROM public",
                "view pg_stat_replication; commitwait needs",
            ),
            ("ALTER FUNCTION pg_control_system RENAME TO gone", "as a managed service does"),
        ] {
            let pending = wait(&monitor, "nobody", token, Flush);
            primary.sql(change);
            assert_eq!(fails(pending).await, ErrorKind::Denied);
            let error = Monitor::connect(&url).await.unwrap_err();
            assert!(error.to_string().contains(hint), "{error}");
        }
        a.wait_for("to_regproc('gone') IS NOT NULL");
        let error = Reader::connect(&url).await.unwrap_err();
        assert!(error.to_string().contains("pg_control_system() does not exist"), "{error}");
    });
}

#[test]
fn real_postgres_waits_outlast_a_closed_or_silent_connection() {
    each_version(async |programs| {
        let primary = primary(programs);
        let mut a = primary.standby("a", primary.port());
        let link = Link::to(primary.port());
        let url = format!("host=127.0.0.1 port={} user=postgres connect_timeout=30", link.port());
        let builder = Monitor::builder().response_timeout(Duration::from_secs(2));
        let monitor = builder.connect(&url).await.unwrap();

        a.pause();
        let token = commit(&primary, 1).await;
        let pending = wait(&monitor, "a", token, Flush);
        stays_pending(&monitor, &pending).await;
        let ended = primary.sql(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity \
             WHERE application_name = 'commitwait'",
        );
        assert_eq!(ended, "t");
        stays_pending(&monitor, &pending).await;
        link.abandon_connections();
        a.resume();
        succeeds(pending).await;
        assert!(has_flushed(&a, token));
    });
}

#[test]
fn real_postgres_waits_end_when_the_monitors_runtime_does() {
    each_version(async |programs| {
        let primary = primary(programs);
        let (runtime, url) = (tokio::runtime::Runtime::new().unwrap(), primary.url());
        let monitor = runtime.spawn(async move { Monitor::connect(&url).await.unwrap() });
        let monitor = monitor.await.unwrap();
        let token = commit(&primary, 1).await;
        let pending = wait(&monitor, "a", token, Flush);
        stays_pending(&monitor, &pending).await;

        runtime.shutdown_background();
        assert_eq!(fails(pending).await, ErrorKind::Stopped);
        assert_eq!(fails(wait(&monitor, "a", token, Flush)).await, ErrorKind::Stopped);
    });
}
