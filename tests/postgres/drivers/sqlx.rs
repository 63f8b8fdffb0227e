//! The tests that run on each version of sqlx.

use std::error::Error as _;

use commitwait::Mode::Apply;
use commitwait::postgres::ErrorKind::{Invalid, NotFlushed};
use commitwait::postgres::{Origin, Token};

use super::sqlx::postgres::PgPoolOptions;
use super::sqlx::{self, Acquire, Connection, Executor, PgConnection, PgPool};
use super::{LEAKS_TRANSACTIONS, text};
use crate::drivers::{Scene, insert};
use crate::harness::*;

/// Makes a pool of one connection.
async fn pool(url: &str) -> PgPool {
    PgPoolOptions::new().max_connections(1).connect(url).await.unwrap()
}

async fn run(connection: &mut PgConnection, sql: &str) {
    connection.execute(text(sql)).await.unwrap();
}

async fn commit_with(pool: &PgPool, sql: &str) -> Token {
    let mut transaction = pool.begin().await.unwrap();
    run(&mut transaction, sql).await;
    Token::commit(transaction).await.unwrap()
}

/// Checks that the next user of the pool gets a connection on which an insert commits.
async fn assert_clean(scene: &Scene, pool: &PgPool, id: i32) {
    let mut connection = pool.acquire().await.unwrap();
    Origin::direct(&mut connection).await.unwrap();
    run(&mut connection, &insert(id)).await;
    assert!(has_row(&scene.primary, id), "row {id} was lost");
}

pub(crate) async fn commit_through_a_pooler(url: &str, id: i32) -> [Token; 2] {
    let pool = pool(url).await;
    let refused = Origin::direct(&mut pool.acquire().await.unwrap()).await;
    assert_eq!(refused.unwrap_err().kind(), Invalid);
    let refused = Token::after_commit(&mut pool.acquire().await.unwrap()).await;
    assert_eq!(refused.unwrap_err().kind(), Invalid);
    [commit_with(&pool, &insert(id)).await, commit_with(&pool, &insert(id + 1)).await]
}

#[test]
fn real_postgres_only_work_that_is_committed_gives_a_token_or_an_origin() {
    each_version(async |programs| {
        let scene = Scene::start(programs).await;
        let pool = pool(&scene.url()).await;
        for (id, first) in [(1, ""), (2, "SET LOCAL synchronous_commit = off")] {
            scene
                .assert_covers(commit_with(&pool, &format!("{first}; {}", insert(id))).await, id)
                .await;
        }

        // A connection that no pool takes back is not left in a transaction either.
        let mut bare = PgConnection::connect(&scene.url()).await.unwrap();
        let token = Token::commit(Connection::begin(&mut bare).await.unwrap()).await.unwrap();
        scene.wait_until_idle();
        assert!(Token::after_commit(&mut bare).await.unwrap().merge(token).is_some());

        let mut connection = pool.acquire().await.unwrap();
        let origin = Origin::direct(&mut connection).await.unwrap();
        run(&mut connection, &insert(3)).await;
        let requirement = scene.monitor.require("a".parse().unwrap()).unwrap();
        requirement.wait_direct(origin, Apply).await.unwrap();
        assert!(has_row(&scene.a, 3));
        // The driver knows nothing of a transaction that is begun in plain SQL.
        run(&mut connection, "BEGIN").await;
        assert_eq!(Origin::direct(&mut connection).await.unwrap_err().kind(), NotFlushed);
        run(&mut connection, "ROLLBACK").await;
        assert_eq!(Origin::direct(&mut connection).await.unwrap(), origin);
        drop(connection);

        let mut outer = pool.begin().await.unwrap();
        assert_eq!(Origin::direct(&mut *outer).await.unwrap_err().kind(), NotFlushed);
        run(&mut outer, &insert(4)).await;
        let nested = Token::commit(outer.begin().await.unwrap()).await;
        assert_eq!(nested.unwrap_err().kind(), NotFlushed);
        run(&mut outer, "ROLLBACK").await;
        assert_eq!(Token::commit(outer).await.unwrap_err().kind(), NotFlushed);
        assert_clean(&scene, &pool, 5).await;

        for (id, begins_again) in [(6, false), (7, true)] {
            let mut failed = pool.begin().await.unwrap();
            failed.execute("INSERT INTO t VALUES (4), (1)").await.unwrap_err();
            if begins_again {
                failed.begin().await.unwrap_err();
            }
            let error = Token::commit(failed).await.unwrap_err();
            assert!(begins_again || error.source().unwrap().is::<sqlx::Error>());
            assert_clean(&scene, &pool, id).await;
        }
        assert!(!has_row(&scene.primary, 4));

        drop_a_nested_begin(&scene, &pool).await;
        drop_a_begin(&scene, &pool).await;
        drop_our_own_futures(&scene, &pool).await;
    });
}

/// sqlx then rolls back the outer transaction.
async fn drop_a_nested_begin(scene: &Scene, pool: &PgPool) {
    let mut refusals = 0;
    for polls in 0.. {
        let id = 100 + 2 * polls;
        let mut outer = pool.begin().await.unwrap();
        run(&mut outer, &insert(id)).await;
        let has_begun = scene.drop_after(polls, outer.begin()).await.is_some();
        match Token::commit(outer).await {
            Ok(token) => scene.assert_covers(token, id).await,
            Err(error) => {
                assert!(error.kind() == NotFlushed && !has_row(&scene.primary, id), "{error}");
                refusals += 1;
            }
        }
        assert_clean(scene, pool, id + 1).await;
        if has_begun {
            break;
        }
    }
    assert!(refusals > 0);
}

/// sqlx 0.8 then leaves the connection in a transaction, in which the next user commits nothing.
async fn drop_a_begin(scene: &Scene, pool: &PgPool) {
    let requirement = scene.monitor.require("a".parse().unwrap()).unwrap();
    let mut refusals = 0;
    for polls in 0.. {
        let mut connection = pool.acquire().await.unwrap();
        Origin::direct(&mut connection).await.unwrap();
        let has_begun = scene.drop_after(polls, connection.begin()).await.is_some();
        drop(connection);

        let mut connection = pool.acquire().await.unwrap();
        match Origin::direct(&mut connection).await {
            Ok(origin) => {
                run(&mut connection, &insert(200 + polls)).await;
                requirement.wait_direct(origin, Apply).await.unwrap();
                assert!(has_row(&scene.a, 200 + polls));
            }
            Err(error) => {
                assert_eq!(error.kind(), NotFlushed);
                run(&mut connection, &insert(200 + polls)).await;
                assert_eq!(
                    Token::after_commit(&mut connection).await.unwrap_err().kind(),
                    NotFlushed
                );
                connection.close().await.unwrap();
                refusals += 1;
            }
        }
        if has_begun {
            break;
        }
    }
    assert_eq!(refusals > 0, LEAKS_TRANSACTIONS);
}

async fn drop_our_own_futures(scene: &Scene, pool: &PgPool) {
    for polls in 0.. {
        let id = 300 + 2 * polls;
        let mut transaction = pool.begin().await.unwrap();
        run(&mut transaction, &insert(id)).await;
        let token = scene.drop_after(polls, Token::commit(transaction)).await;
        assert_clean(scene, pool, id + 1).await;
        if let Some(token) = token {
            assert!(polls > 1);
            scene.assert_covers(token.unwrap(), id).await;
            break;
        }
    }
    for polls in 0.. {
        pool.acquire().await.unwrap().close().await.unwrap();
        let mut connection = pool.acquire().await.unwrap();
        let work = async {
            Origin::direct(&mut connection).await.unwrap();
            Token::after_commit(&mut connection).await.unwrap()
        };
        let token = scene.drop_after(polls, work).await;
        drop(connection);
        assert_clean(scene, pool, 400 + polls).await;
        if token.is_some() {
            return assert!(polls > 5);
        }
    }
}
