//! Tokens and origins from tokio-postgres, deadpool and both versions of sqlx.

#![allow(clippy::duplicate_mod, reason = "the same tests run on each version of sqlx")]

mod deadpool;

#[path = "."]
mod sqlx_v0_8 {
    #[path = "sqlx.rs"]
    pub(super) mod tests;

    use ::sqlx;

    /// Whether a call of `begin` that is dropped can leave a transaction open.
    const LEAKS_TRANSACTIONS: bool = true;

    fn text(sql: &str) -> &str {
        sql
    }
}

#[path = "."]
mod sqlx_v0_9 {
    #[path = "sqlx.rs"]
    pub(super) mod tests;

    use sqlx_0_9 as sqlx;

    const LEAKS_TRANSACTIONS: bool = false;

    fn text(sql: &str) -> sqlx::AssertSqlSafe<&str> {
        sqlx::AssertSqlSafe(sql)
    }
}

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use commitwait::Mode::Apply;
use commitwait::postgres::{Monitor, Token};

use crate::harness::*;
use crate::support::{Link, Programs, Server};

/// A primary, its standby `a`, and a link to the primary for a role with no privileges.
struct Scene {
    monitor: Monitor,
    link: Link,
    a: Server,
    primary: Server,
}

impl Scene {
    async fn start(programs: &Programs) -> Scene {
        let primary = primary(programs);
        // The WAL writer will not flush an asynchronous commit before the test looks.
        primary.configure("wal_writer_delay = 10s");
        primary.sql("SELECT pg_reload_conf(); CREATE ROLE plain LOGIN; GRANT ALL ON t TO plain");
        let (a, link) = (primary.standby("a", primary.port()), Link::to(primary.port()));
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        prove(&monitor, "a").await;
        Scene { monitor, link, a, primary }
    }

    fn url(&self) -> String {
        format!("postgres://plain@127.0.0.1:{}/postgres", self.link.port())
    }

    async fn assert_covers(&self, token: Token, id: i32) {
        assert_covers(&self.monitor, &self.a, token, id).await;
    }

    /// Polls `future` up to `polls` times, and drops it as soon as the last of them is pending.
    async fn drop_after<T>(&self, mut polls: i32, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|cx| {
            polls -= 1;
            // No answer may come within the poll that asks for it, however long that poll takes.
            self.link.stall_after(0);
            let polled = (polls >= 0).then(|| future.as_mut().poll(cx));
            self.link.resume();
            match polled {
                Some(Poll::Ready(output)) => Poll::Ready(Some(output)),
                Some(Poll::Pending) if polls > 0 => Poll::Pending,
                _ => Poll::Ready(None),
            }
        })
        .await
    }

    /// Waits until no connection of the application's is in a transaction.
    fn wait_until_idle(&self) {
        self.primary
            .wait_for("bool_and(state = 'idle') FROM pg_stat_activity WHERE usename = 'plain'");
    }
}

async fn assert_covers(monitor: &Monitor, a: &Server, token: Token, id: i32) {
    succeeds(wait(monitor, "a", token, Apply)).await;
    assert!(has_row(a, id), "row {id}");
}

fn insert(id: i32) -> String {
    format!("INSERT INTO t VALUES ({id})")
}

/// Commits six rows from `id` on, two with each pool, and checks that none gives an origin.
pub(crate) async fn commit_through_a_pooler(url: &str, monitor: &Monitor, a: &Server, id: i32) {
    let tokens = [
        deadpool::commit_through_a_pooler(url, id).await,
        sqlx_v0_8::tests::commit_through_a_pooler(url, id + 2).await,
        sqlx_v0_9::tests::commit_through_a_pooler(url, id + 4).await,
    ];
    for (id, token) in (id..).zip(tokens.concat()) {
        assert_covers(monitor, a, token, id).await;
    }
}
