//! Asks the servers themselves whether they have a row.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use commitwait::Mode;
use commitwait::postgres::Token;
use tokio::time::{Instant, sleep};
use tokio_postgres::NoTls;

use super::cluster::Cluster;

/// How long a standby may take to replay what it has flushed. One that is stuck lacks the row.
const REPLAY_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub(super) struct Commit {
    pub(super) id: i32,
    pub(super) token: Token,
    /// The primary that made it.
    pub(super) server: usize,
}

/// What has happened to a server.
#[derive(Clone, Default)]
pub(super) struct Record {
    pub(super) restarts: u32,
    /// The rows that it had, if it was a primary and has been killed.
    pub(super) rows_at_death: Option<Vec<i32>>,
}

/// Judges one wait. It must be made before the wait begins.
pub(super) struct Judge {
    urls: Vec<String>,
    at_start: [Record; 4],
    records: Arc<Mutex<[Record; 4]>>,
}

impl Judge {
    pub(super) fn new(cluster: &Cluster) -> Judge {
        let urls = cluster.servers.iter().map(|server| server.url()).collect();
        let at_start = cluster.records.lock().unwrap().clone();
        Judge { urls, at_start, records: Arc::clone(&cluster.records) }
    }

    /// Returns those of `servers` that got the commit as standbys.
    pub(super) async fn holders(
        &self,
        commit: Commit,
        servers: &[usize],
        mode: Mode,
    ) -> Vec<usize> {
        let asked = servers.iter().map(|&server| self.holds(server, commit, mode));
        let answers = futures::future::join_all(asked).await;
        servers.iter().zip(answers).filter_map(|(&server, holds)| holds.then_some(server)).collect()
    }

    async fn holds(&self, server: usize, commit: Commit, mode: Mode) -> bool {
        let deadline = Instant::now() + REPLAY_TIME;
        while Instant::now() < deadline {
            let answer = ask(&self.urls[server], commit).await;
            let (before, now) =
                (&self.at_start[server], self.records.lock().unwrap()[server].clone());
            if let Some(rows) = now.rows_at_death {
                return before.rows_at_death.is_none()
                    && server != commit.server
                    && rows.contains(&commit.id);
            }
            // Replay goes back when a standby restarts.
            let may_lag = mode != Mode::Apply || now.restarts != before.restarts;
            match answer {
                Some(Answer { has_row: true, is_primary, .. }) => {
                    return !(is_primary && server == commit.server);
                }
                Some(Answer { is_replaying, .. }) if !(may_lag && is_replaying) => return false,
                _ => sleep(Duration::from_millis(5)).await,
            }
        }
        false
    }
}

struct Answer {
    has_row: bool,
    is_primary: bool,
    /// Whether the server has yet to replay the token's position, and may have it on disk.
    is_replaying: bool,
}

/// Returns `None` while the server is away.
async fn ask(url: &str, Commit { id, token, .. }: Commit) -> Option<Answer> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.ok()?;
    tokio::spawn(connection);
    let lsn = token.lsn();
    // The position is read first, so a row that is replayed in between is not missed.
    let position = format!(
        "SELECT NOT pg_is_in_recovery(), pg_is_in_recovery() AND pg_last_wal_replay_lsn() < '{lsn}'
           AND coalesce(pg_last_wal_receive_lsn() >= '{lsn}', true)"
    );
    let position = client.query_one(&position, &[]).await.ok()?;
    let row = client.query_opt("SELECT FROM t WHERE id = $1", &[&id]).await.ok()?;
    Some(Answer {
        has_row: row.is_some(),
        is_primary: position.get(0),
        is_replaying: position.get(1),
    })
}
