//! Tokens and origins from tokio-postgres, deadpool and sqlx.

use std::error::Error as _;

use commitwait::Mode::Apply;
use commitwait::postgres::{ErrorKind, Monitor, Origin, Token};
use deadpool_postgres::{Manager, Pool};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Acquire, Connection, Executor, PgConnection, PgPool};
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;

use crate::harness::*;
use crate::support::{Link, Server};

/// Makes a pool of one connection with each driver.
async fn pools(url: &str) -> (Pool, PgPool) {
    let deadpool = Pool::builder(Manager::new(url.parse().unwrap(), NoTls)).max_size(1);
    let sqlx = PgPoolOptions::new().max_connections(1).connect(url).await.unwrap();
    (deadpool.build().unwrap(), sqlx)
}

/// Commits the rows `id` and `id + 1`, one with each pool, after running `first`.
async fn commit_with_each((deadpool, sqlx): &(Pool, PgPool), first: &str, id: i32) -> [Token; 2] {
    let insert = |id| format!("{first}; INSERT INTO t VALUES ({id})");
    let mut client = deadpool.get().await.unwrap();
    let transaction = client.transaction().await.unwrap();
    transaction.batch_execute(&insert(id)).await.unwrap();
    let token = Token::commit(transaction).await.unwrap();

    let mut transaction = sqlx.begin().await.unwrap();
    transaction.execute(&*insert(id + 1)).await.unwrap();
    [token, Token::commit(transaction).await.unwrap()]
}

pub(crate) async fn commit_through_a_pooler(url: &str, monitor: &Monitor, a: &Server, id: i32) {
    let pools = pools(url).await;
    for id in [id, id + 2] {
        for (id, token) in (id..).zip(commit_with_each(&pools, "", id).await) {
            succeeds(wait(monitor, "a", token, Apply)).await;
            assert!(has_row(a, id));
        }
    }
    let deadpool = Origin::direct(&pools.0.get().await.unwrap()).await;
    let sqlx = Origin::direct(&mut pools.1.acquire().await.unwrap()).await;
    assert_eq!([deadpool, sqlx].map(|origin| origin.unwrap_err().kind()), [ErrorKind::Invalid; 2]);
}

#[test]
fn real_postgres_each_driver_gives_tokens_and_origins() {
    each_version(async |programs| {
        let primary = primary(programs);
        // The WAL writer will not flush an asynchronous commit before the test looks.
        primary.configure("wal_writer_delay = 10s");
        primary.sql("SELECT pg_reload_conf(); CREATE ROLE plain LOGIN; GRANT ALL ON t TO plain");
        let a = primary.standby("a", primary.port());
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        let requirement = monitor.require("a".parse().unwrap()).unwrap();
        let link = Link::to(primary.port());
        let url = format!("postgres://plain@127.0.0.1:{}/postgres", link.port());
        let pools = pools(&url).await;

        for (id, first) in [(1, ""), (3, "SET LOCAL synchronous_commit = off")] {
            for (id, token) in (id..).zip(commit_with_each(&pools, first, id).await) {
                requirement.wait(token, Apply).await.unwrap();
                assert!(token.is_exact() && has_row(&a, id), "{id}");
            }
        }

        // A connection that no pool takes back is not left in a transaction either.
        let mut bare = PgConnection::connect(&url).await.unwrap();
        let token = Token::commit(Connection::begin(&mut bare).await.unwrap()).await.unwrap();
        primary.wait_for("bool_and(state = 'idle') FROM pg_stat_activity WHERE usename = 'plain'");
        assert!(Token::exact(&mut bare).await.unwrap().merge(token).is_some());

        let (mut deadpool, mut sqlx) =
            (pools.0.get().await.unwrap(), pools.1.acquire().await.unwrap());
        let origins =
            [Origin::direct(&deadpool).await.unwrap(), Origin::direct(&mut sqlx).await.unwrap()];
        deadpool.batch_execute("INSERT INTO t VALUES (5)").await.unwrap();
        sqlx.execute("INSERT INTO t VALUES (6)").await.unwrap();
        for (id, origin) in (5..).zip(origins) {
            assert!(requirement.wait_direct(origin, Apply).await.unwrap().merge(token).is_some());
            assert!(has_row(&a, id));
        }
        // Only the first call on a connection hears from the server.
        link.stall_after(0);
        let again =
            [Origin::direct(&deadpool).await.unwrap(), Origin::direct(&mut sqlx).await.unwrap()];
        assert_eq!(again, origins);
        link.resume();

        // A transaction that has failed gives no token, and leaves its connection usable.
        let transaction = deadpool.transaction().await.unwrap();
        transaction.batch_execute("INSERT INTO t VALUES (7), (1)").await.unwrap_err();
        let error = Token::commit(transaction).await.unwrap_err();
        let source = error.source().unwrap().downcast_ref::<tokio_postgres::Error>().unwrap();
        assert_eq!(source.code(), Some(&SqlState::IN_FAILED_SQL_TRANSACTION));
        let mut transaction = sqlx.begin().await.unwrap();
        transaction.execute("INSERT INTO t VALUES (7), (1)").await.unwrap_err();
        assert!(
            Token::commit(transaction).await.unwrap_err().source().unwrap().is::<sqlx::Error>()
        );

        let mut outer = sqlx.begin().await.unwrap();
        outer.execute("INSERT INTO t VALUES (7)").await.unwrap();
        let nested = Token::commit(outer.begin().await.unwrap()).await;
        assert_eq!(nested.unwrap_err().kind(), ErrorKind::NotFlushed);
        drop(outer);
        drop((deadpool, sqlx));
        commit_with_each(&pools, "", 8).await;
        assert!(!has_row(&primary, 7) && has_row(&primary, 9));

        let mut on_standby = connect(&a.url()).await;
        let refused = Token::commit(on_standby.transaction().await.unwrap()).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::NotPrimary);
    });
}
