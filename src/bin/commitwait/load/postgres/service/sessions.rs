//! A pool of connections that all have the same `synchronous_commit`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use commitwait::load::postgres_manager;
use commitwait::postgres::Origin;
use deadpool_postgres::{Client, Hook, HookError, Pool};
use tokio::task::JoinSet;

use super::Error;

/// More logins at once could overflow the queue of the server's socket.
const OPENING_MAX: usize = 16;
/// Names a row of `pg_stat_activity`. A process ID alone could be reused.
const KEY: &str = "pid || ' ' || extract(epoch FROM backend_start)";
/// Without this, a statement that waits for a lock would outlive a load that is killed.
const WATCH_CLIENT: &str = "SELECT set_config(name, '1000', false) FROM pg_settings \
    WHERE name = 'client_connection_check_interval' AND version() LIKE '%linux%'";

pub struct Sessions {
    pool: Pool,
    state: Arc<Mutex<State>>,
}

struct State {
    /// The `synchronous_commit` of every session.
    level: &'static str,
    /// The [`KEY`] of every session that has been opened.
    keys: Vec<String>,
}

impl Sessions {
    /// Makes a pool whose sessions commit locally. They are opened when they are first needed.
    pub async fn new(conninfo: &str, size: usize) -> Result<Sessions, Error> {
        let state = Arc::new(Mutex::new(State { level: "local", keys: Vec::new() }));
        let shared = Arc::clone(&state);
        let hook = Hook::async_fn(move |client, _| {
            let state = Arc::clone(&shared);
            Box::pin(async move { set_up(client, &state).await.map_err(HookError::Backend) })
        });
        let pool = Pool::builder(postgres_manager(conninfo).await?).max_size(size);
        let pool = pool.post_create(hook).build();
        Ok(Sessions { pool: pool.map_err(|error| Error::Failed(error.to_string()))?, state })
    }

    pub fn max_size(&self) -> usize {
        self.pool.status().max_size
    }

    pub async fn take(&self) -> Result<Client, Error> {
        Ok(self.pool.get().await?)
    }

    /// Opens every session, and gives it this `level` of `synchronous_commit`. It also does on each
    /// what is done only once: it reads the origin, and prepares the `statement`.
    pub async fn reset(&self, level: &'static str, statement: Option<&str>) -> Result<(), Error> {
        lock(&self.state).level = level;
        let reset = |pool: Pool, statement: Option<String>| async move {
            let client = pool.get().await?;
            client.batch_execute(&set_level(level)).await?;
            Origin::direct(&client).await?;
            if let Some(statement) = statement {
                client.prepare_cached(&statement).await?;
            }
            Ok::<_, Error>(client)
        };
        // Each is held until the end, so that the pool does not give it out again.
        let (mut running, mut held) = (JoinSet::new(), Vec::new());
        loop {
            while running.len() < OPENING_MAX && running.len() + held.len() < self.max_size() {
                running.spawn(reset(self.pool.clone(), statement.map(str::to_owned)));
            }
            let Some(ended) = running.join_next().await else { return Ok(()) };
            held.push(ended.map_err(|error| Error::Failed(error.to_string()))??);
        }
    }

    /// Has a session of `other` end those of this pool that are still busy. One that waits for a
    /// synchronous standby does not notice when its connection is closed.
    pub async fn terminate(&self, other: &Sessions) -> Result<(), Error> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
             WHERE {KEY} = ANY ($1) AND state IS DISTINCT FROM 'idle'"
        );
        let keys = lock(&self.state).keys.clone();
        other.take().await?.execute(&sql, &[&keys]).await?;
        Ok(())
    }
}

/// Sets up a new session, which may replace a lost one in the middle of a turn.
async fn set_up(
    client: &tokio_postgres::Client,
    state: &Mutex<State>,
) -> Result<(), tokio_postgres::Error> {
    let level = set_level(lock(state).level);
    client.batch_execute(&format!("{level}; {WATCH_CLIENT}")).await?;
    let own_key = format!("SELECT {KEY} FROM pg_stat_activity WHERE pid = pg_backend_pid()");
    let key: Option<String> = client.query_one(&own_key, &[]).await?.try_get(0)?;
    lock(state).keys.extend(key);
    Ok(())
}

fn set_level(level: &str) -> String {
    format!("SET synchronous_commit = '{level}'")
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
