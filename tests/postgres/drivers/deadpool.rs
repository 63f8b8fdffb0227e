//! deadpool, and the connections of tokio-postgres that it holds.

use std::error::Error as _;

use commitwait::Mode::Apply;
use commitwait::postgres::ErrorKind::{Invalid, NotFlushed, NotPrimary};
use commitwait::postgres::{Origin, Token};
use deadpool_postgres::{Manager, Pool};
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;

use super::{Scene, insert};
use crate::harness::*;

/// Makes a pool of one connection.
fn pool(url: &str) -> Pool {
    Pool::builder(Manager::new(url.parse().unwrap(), NoTls)).max_size(1).build().unwrap()
}

async fn commit_with(pool: &Pool, sql: &str) -> Token {
    let mut client = pool.get().await.unwrap();
    let transaction = client.transaction().await.unwrap();
    transaction.batch_execute(sql).await.unwrap();
    Token::commit(transaction).await.unwrap()
}

pub(super) async fn commit_through_a_pooler(url: &str, id: i32) -> [Token; 2] {
    let pool = pool(url);
    assert_eq!(Origin::direct(&pool.get().await.unwrap()).await.unwrap_err().kind(), Invalid);
    [commit_with(&pool, &insert(id)).await, commit_with(&pool, &insert(id + 1)).await]
}

#[test]
fn real_postgres_an_origin_can_be_read_in_one_round_trip_with_a_statement() {
    each_version(async |programs| {
        let scene = Scene::start(programs).await;
        let requirement = scene.monitor.require("a".parse().unwrap()).unwrap();
        let client = pool(&scene.url()).get().await.unwrap();
        let commit = async |id| {
            let sql = insert(id);
            let (origin, inserted) =
                tokio::join!(Origin::direct(&client), client.batch_execute(&sql));
            inserted.unwrap();
            origin
        };
        // The first call reads the origin after the statement, and the second remembers it.
        for id in [1, 2] {
            requirement.wait_direct(commit(id).await.unwrap(), Apply).await.unwrap();
            assert!(has_row(&scene.a, id));
        }
        client.batch_execute("BEGIN").await.unwrap();
        assert_eq!(commit(3).await.unwrap_err().kind(), NotFlushed);
    });
}

#[test]
fn real_postgres_only_work_that_is_committed_gives_a_token_or_an_origin() {
    each_version(async |programs| {
        let scene = Scene::start(programs).await;
        let pool = pool(&scene.url());
        for (id, first) in [(1, ""), (2, "SET LOCAL synchronous_commit = off")] {
            scene
                .assert_covers(commit_with(&pool, &format!("{first}; {}", insert(id))).await, id)
                .await;
        }

        let mut client = pool.get().await.unwrap();
        let origin = Origin::direct(&client).await.unwrap();
        // A connection that remembers its origin is checked all the same.
        for (before, after) in
            [("BEGIN", "ROLLBACK"), ("SET synchronous_commit = off", "RESET ALL")]
        {
            client.batch_execute(before).await.unwrap();
            assert_eq!(Origin::direct(&client).await.unwrap_err().kind(), NotFlushed);
            client.batch_execute(after).await.unwrap();
        }
        client.batch_execute(&insert(3)).await.unwrap();
        let requirement = scene.monitor.require("a".parse().unwrap()).unwrap();
        let token = requirement.wait_direct(origin, Apply).await.unwrap();
        assert!(has_row(&scene.a, 3));
        assert!(Token::after_commit(&client).await.unwrap().merge(token).is_some());
        assert_eq!(Origin::direct(&client).await.unwrap(), origin);

        let transaction = client.transaction().await.unwrap();
        transaction.batch_execute("INSERT INTO t VALUES (4), (1)").await.unwrap_err();
        let error = Token::commit(transaction).await.unwrap_err();
        let source = error.source().unwrap().downcast_ref::<tokio_postgres::Error>().unwrap();
        assert_eq!(source.code(), Some(&SqlState::IN_FAILED_SQL_TRANSACTION));

        let transaction = client.transaction().await.unwrap();
        transaction.batch_execute(&format!("{}; ROLLBACK", insert(4))).await.unwrap();
        let error = Token::commit(transaction).await.unwrap_err();
        assert!(error.kind() == NotFlushed && error.to_string().contains("had ended"), "{error}");
        scene.wait_until_idle();
        assert!(!has_row(&scene.primary, 4));

        let mut on_standby = connect(&scene.a.url()).await;
        let refused = Token::commit(on_standby.transaction().await.unwrap()).await;
        assert_eq!(refused.unwrap_err().kind(), NotPrimary);

        nested_transactions_are_refused(&scene, &mut client).await;
        drop(client);
        dropped_futures_leave_the_pool_clean(&scene, &pool).await;
    });
}

async fn nested_transactions_are_refused(scene: &Scene, client: &mut tokio_postgres::Client) {
    let refuse = async |nested: tokio_postgres::Transaction<'_>| {
        nested.batch_execute(&insert(10)).await.unwrap();
        let error = Token::commit(nested).await.unwrap_err();
        assert!(error.kind() == NotFlushed && error.to_string().contains("nested"), "{error}");
    };
    for (id, commits) in [(11, false), (12, true)] {
        let mut outer = client.transaction().await.unwrap();
        outer.batch_execute(&insert(id)).await.unwrap();
        refuse(outer.transaction().await.unwrap()).await;
        refuse(outer.savepoint("mine").await.unwrap()).await;
        let mut middle = outer.transaction().await.unwrap();
        middle.batch_execute(&insert(id + 10)).await.unwrap();
        refuse(middle.transaction().await.unwrap()).await;
        middle.commit().await.unwrap();
        assert!(!has_row(&scene.primary, id));

        // The savepoints that were rolled back to are still there, and make no difference.
        if commits {
            scene.assert_covers(Token::commit(outer).await.unwrap(), id).await;
        } else {
            outer.rollback().await.unwrap();
        }
        let rows = [10, id, id + 10].map(|id| has_row(&scene.primary, id));
        assert_eq!(rows, [false, commits, commits]);
    }
}

async fn dropped_futures_leave_the_pool_clean(scene: &Scene, pool: &Pool) {
    for polls in 0.. {
        let id = 100 + 2 * polls;
        drop(deadpool_postgres::Object::take(pool.get().await.unwrap()));
        let work = async {
            let mut client = pool.get().await.unwrap();
            Origin::direct(&client).await.unwrap();
            let transaction = client.transaction().await.unwrap();
            transaction.batch_execute(&insert(id)).await.unwrap();
            Token::commit(transaction).await.unwrap()
        };
        let token = scene.drop_after(polls, work).await;

        let client = pool.get().await.unwrap();
        Origin::direct(&client).await.unwrap();
        client.batch_execute(&insert(id + 1)).await.unwrap();
        assert!(has_row(&scene.primary, id + 1), "an insert was lost after {polls} polls");
        if let Some(token) = token {
            assert!(polls > 5);
            return scene.assert_covers(token, id).await;
        }
    }
}
