//! A service on a PostgreSQL cluster, whose clients share a pool and commit in one of several ways.
//!
//! It changes no setting but those of its own sessions, and makes no table or slot. The bridge's
//! benchmark compiles this module too, so it must use nothing else of the command.

mod cluster;
mod error;
mod script;
mod sessions;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use commitwait::Mode;
use commitwait::load::Target;
use commitwait::postgres::Origin;
use deadpool_postgres::{Client, GenericClient};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::{ErrorPosition, SqlState};

use error::{SETUP_TIMEOUT, within};
use sessions::Sessions;

pub use cluster::Cluster;
pub use error::Error;
pub use script::Script;

/// How long the standbys may take over what the last turn has left them.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A script may write only now and then, so it gets this many tries to show that it does.
const TRIES_TO_WRITE: usize = 20;
/// Gives whether any of the tables whose rows this transaction has changed is logged, or null if there
/// are none. The end of the WAL cannot show that, since other sessions move it too. The counts may
/// include the session's earlier transactions, so the locks say which tables to look at.
const HAS_LOGGED_ROWS: &str = "\
SELECT bool_or(relpersistence = 'p') FROM pg_locks JOIN pg_class ON oid = relation
WHERE pid = pg_backend_pid() AND mode LIKE '%ExclusiveLock'
  AND pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
    + pg_stat_get_xact_tuples_deleted(oid) > 0";

/// How the clients commit, and what they wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// They wait for no standby, so their rate is the most that the others could reach.
    Local,
    /// The server waits for its `synchronous_standby_names`, and the connection is held meanwhile.
    Synchronous,
    /// They commit locally, return the connection, and await `Requirement::wait_direct`.
    Futures,
}

pub struct Service {
    pub cluster: Cluster,
    sessions: Sessions,
    script: Script,
}

impl Service {
    /// Makes a service on the `cluster` that was found at `conninfo`.
    pub async fn new(
        cluster: Cluster,
        conninfo: &str,
        script: Script,
        connections: usize,
    ) -> Result<Arc<Service>, Error> {
        if connections > cluster.room {
            // Trying would lock the server's other users out for a moment.
            return Err(Error::Failed(format!(
                "a pool of {connections} is too large: the server has {} free under max_connections",
                cluster.room
            )));
        }
        let sessions = Sessions::new(conninfo, connections).await?;
        Ok(Arc::new(Service { cluster, sessions, script }))
    }

    /// Commits the script, to check that it works in this way and gives the standbys something to
    /// acknowledge.
    pub async fn check(&self, way: Way) -> Result<(), Error> {
        let level = self.reset(way, None).await?;
        let check = async {
            let client = self.sessions.take().await?;
            for _ in 0..TRIES_TO_WRITE {
                if self.try_script(&client, level).await? {
                    return Ok(());
                }
            }
            let why = "it writes nothing to the WAL, or changes rows only in unlogged or temporary \
                       tables; have it change a table that the standbys receive";
            Err(Error::Usage(why.into()))
        };
        within(SETUP_TIMEOUT, "the transaction", check).await
    }

    /// Commits the script once, and returns whether it wrote something for the standbys.
    async fn try_script(&self, client: &Client, level: &str) -> Result<bool, Error> {
        let before = client.query_one("SELECT pg_current_wal_insert_lsn()::text", &[]).await?;
        let sql = self.script.ending_with(&format!(
            "SELECT current_setting('synchronous_commit'), \
             txid_current_if_assigned() IS NOT NULL AND pg_current_wal_insert_lsn() > '{}' \
             AND ({HAS_LOGGED_ROWS}) IS NOT FALSE",
            before.try_get::<_, &str>(0)?
        ));
        let answer = client.simple_query(&sql).await.map_err(|error| {
            if error.code() == Some(&SqlState::INVALID_TRANSACTION_TERMINATION) {
                let why =
                    "it must be one commit, but a procedure or a DO block commits or rolls back";
                return Error::Usage(why.into());
            }
            match error.as_db_error().and_then(|refusal| refusal.position()) {
                Some(&ErrorPosition::Original(at)) => {
                    Error::from(error).at(format!("line {}", self.script.line_of(at as usize)))
                }
                _ => error.into(),
            }
        })?;
        let last_row = answer.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some((row.try_get(0).ok()??, row.try_get(1).ok()??)),
            _ => None,
        });
        let Some((_, has_written)) = last_row.filter(|&(found, _)| found == level) else {
            let why = "it must leave synchronous_commit as it is, since each way sets its own";
            return Err(Error::Usage(why.into()));
        };
        Ok(has_written == "t")
    }

    /// Makes the pool ready for a turn of this way. It commits once, so that the turn does not wait
    /// for the standbys to catch up with the one before.
    pub async fn turn(self: &Arc<Self>, way: Way) -> Result<Turn, Error> {
        self.reset(way, self.script.only_statement()).await?;
        let turn = Turn { service: Arc::clone(self), way, retries: AtomicU64::new(0) };
        if let Err(error) =
            within(CATCH_UP_TIMEOUT, "the commit before a turn", turn.commit(0)).await
        {
            return Err(self.cluster.with_standbys(error).await);
        }
        turn.take_retries();
        Ok(turn)
    }

    /// Gives every session the `synchronous_commit` of this way, and returns that. It fails if the
    /// standbys that this way needs are away.
    async fn reset(&self, way: Way, statement: Option<&str>) -> Result<&'static str, Error> {
        let level = match way {
            Way::Local => "local",
            Way::Futures => self.cluster.check_policy().await.map(|()| "local")?,
            Way::Synchronous => {
                self.cluster.synchronous_policy().await.map(|_| match self.cluster.mode {
                    Mode::Write => "remote_write",
                    Mode::Flush => "on",
                    Mode::Apply => "remote_apply",
                })?
            }
        };
        // Distant servers take a while over each login.
        let size = self.sessions.max_size();
        let limit = SETUP_TIMEOUT + Duration::from_millis(100) * size as u32;
        within(limit, format!("a pool of {size}"), self.sessions.reset(level, statement)).await?;
        Ok(level)
    }

    /// Ends the sessions that are still busy after a run that was cut short.
    pub async fn end_busy_sessions(&self) -> Result<(), Error> {
        let terminate = self.sessions.terminate(&self.cluster.spare);
        within(CLOSE_TIMEOUT, "cannot end the sessions that may be left", terminate).await
    }
}

/// The service, while it commits in one way.
pub struct Turn {
    service: Arc<Service>,
    way: Way,
    /// ORDERING: Relaxed, as it is only a count.
    retries: AtomicU64,
}

impl Turn {
    pub async fn take(&self) -> Result<Client, Error> {
        self.service.sessions.take().await
    }

    /// Reads the connection's origin if this way needs one. A service must do that each time that it
    /// takes a connection, so its cost is measured.
    pub async fn origin(&self, client: &Client) -> Result<Option<Origin>, Error> {
        Ok(if self.way == Way::Futures { Some(Origin::direct(client).await?) } else { None })
    }

    pub async fn execute(&self, client: &impl GenericClient) -> Result<(), tokio_postgres::Error> {
        let script = &self.service.script;
        match script.only_statement() {
            Some(sql) => client.execute(&client.prepare_cached(sql).await?, &[]).await.map(drop),
            None => client.batch_execute(script.sql()).await,
        }
    }

    /// Returns the connection to the pool, and then waits for the standbys if there is an origin.
    pub async fn release(&self, client: Client, origin: Option<Origin>) -> Result<(), Error> {
        drop(client);
        if let Some(origin) = origin {
            let cluster = &self.service.cluster;
            cluster.requirement.wait_direct(origin, cluster.mode).await?;
        }
        Ok(())
    }

    /// Returns how often a transaction was run again since the last call.
    pub fn take_retries(&self) -> u64 {
        self.retries.swap(0, Relaxed)
    }

    /// Runs the transaction, and again after a deadlock or a serialization failure, as a service would.
    async fn transact(&self, client: &Client) -> Result<(), Error> {
        const CONFLICTS: [SqlState; 2] =
            [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];

        while let Err(error) = self.execute(client).await {
            if self.service.script.has_commit() {
                // The next user of the connection would otherwise fail too, for a misleading reason.
                let _ = client.batch_execute("ROLLBACK").await;
            }
            if !error.code().is_some_and(|code| CONFLICTS.contains(code)) {
                return Err(error.into());
            }
            self.retries.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}

impl Target for Turn {
    type Error = Error;

    async fn commit(&self, _: usize) -> Result<(), Error> {
        let client = self.take().await?;
        // The two share a round trip, so that no way has more of them than another.
        let (origin, committed) =
            tokio::join!(biased; self.origin(&client), self.transact(&client));
        self.release(client, committed.and(origin)?).await
    }
}
