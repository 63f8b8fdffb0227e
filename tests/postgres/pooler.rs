//! PgBouncer between a server and the application, the monitor and the reader.

use commitwait::Mode::Apply;
use commitwait::postgres::{ErrorKind, Monitor, Origin, Reader, Token};
use futures::future::join_all;

use crate::harness::*;
use crate::support::Pooler;

#[test]
fn real_postgres_behind_pgbouncer_only_what_needs_a_direct_connection_is_refused() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        let mut a = primary.standby("a", primary.port());
        for (base, mode) in [(0, "session"), (100, "transaction")] {
            let [front, replica] = [&primary, &a].map(|s| Pooler::start(programs, s.port(), mode));
            let url = front.url();
            let monitors =
                [Monitor::connect(&url).await.unwrap(), Monitor::connect(&url).await.unwrap()];
            let hosts =
                format!("host=127.0.0.1,127.0.0.1 port={},{}", front.port(), replica.port());
            let reader = Reader::connect(&format!("{hosts} user=postgres")).await.unwrap();

            let write_and_read = async |task: i32| {
                let mut client = connect(&url).await;
                for id in (0..5).map(|step| base + 5 * task + step) {
                    let token = commit_on(&mut client, id).await;
                    succeeds(wait(&monitors[id as usize % 2], "a", token, Apply)).await;
                    assert_eq!(succeeds(read(&reader, token)).await, 1);
                }
                assert_eq!(Origin::direct(&client).await.unwrap_err().kind(), ErrorKind::Invalid);
                let refused = Token::after_commit(&client).await;
                assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
            };
            join_all((0..4).map(write_and_read)).await;
            assert_eq!(
                a.sql(&format!("SELECT count(*) FROM t WHERE id >= {base}")),
                "20",
                "{mode}"
            );
            #[cfg(all(
                feature = "deadpool-postgres-0_15",
                feature = "sqlx-0_8",
                feature = "sqlx-0_9"
            ))]
            crate::drivers::commit_through_a_pooler(&url, &monitors[0], &a, base + 50).await;

            let error = Monitor::connect(&format!("{url}?dbname=other")).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Denied);
            assert!(error.to_string().contains("pooler's configuration"), "{error}");

            // The pooler outlives its server, and must not hide that the server has restarted.
            a.stop();
            let pending = wait(&monitors[0], "a", commit(&primary, base + 60).await, Apply);
            stays_pending(&monitors[0], &pending).await;
            primary.stop();
            primary.start();
            assert_eq!(fails(pending).await, ErrorKind::OtherHistory, "{mode}");
            a.start();
            assert_eq!(succeeds(read(&reader, commit(&primary, base + 62).await)).await, 1);
        }
    });
}

#[test]
fn real_postgres_behind_pgbouncer_no_login_setting_passes_for_a_direct_connection() {
    each_version(async |programs| {
        let primary = primary(programs);
        let a = primary.standby("a", primary.port());
        // With these, the pooler's startup packet has what a driver's has.
        let all = "client_encoding=UTF8 datestyle='ISO, MDY' timezone=UTC application_name=shop";
        for (base, mode, options) in
            [(0, "session", "client_encoding=UTF8"), (100, "transaction", all)]
        {
            let pooler = Pooler::start_with(programs, primary.port(), mode, options);
            let refused = Origin::direct(&connect(&pooler.url()).await).await;
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
            let monitor = Monitor::connect(&pooler.url()).await.unwrap();
            succeeds(wait(&monitor, "a", commit(&primary, base).await, Apply)).await;
            assert!(has_row(&a, base));
            #[cfg(all(
                feature = "deadpool-postgres-0_15",
                feature = "sqlx-0_8",
                feature = "sqlx-0_9"
            ))]
            crate::drivers::commit_through_a_pooler(&pooler.url(), &monitor, &a, base + 50).await;
        }
    });
}
