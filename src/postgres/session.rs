//! One connection of ours to one host, which may be behind a pooler.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Error, ErrorKind};

/// Gives `false` if the server did not get its startup packet from the client. Drivers put the
/// encoding in that packet, whereas a pooler logs in by itself and sets the encoding afterwards.
pub(super) const SEEMS_DIRECT: &str =
    "SELECT (source = 'client')::text FROM pg_settings WHERE name = 'client_encoding'";

/// The size of a WAL page. A flush that stops inside a record stops at a multiple of this.
pub(super) const WAL_PAGE: u64 = 8192;

/// The least time between two calls of [`Session::flush_wal`]. A busy primary often stops flushing
/// inside a record, and soon goes on by itself.
pub(super) const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

/// A commit flushes only if its transaction has written WAL. The message is rolled back, so that
/// logical decoding does not deliver it.
const FLUSH_WAL: &str = "\
BEGIN; SET LOCAL synchronous_commit = local;
SAVEPOINT s; SELECT pg_logical_emit_message(true, 'commitwait', ''); ROLLBACK TO s;
COMMIT";

/// An empty commit, which the WAL writer flushes within a few `wal_writer_delay`s.
const FLUSH_WAL_SOON: &str = "ROLLBACK; SELECT txid_current()";

pub(super) struct Session {
    /// The server's index among the hosts of the connection string.
    pub(super) host: usize,
    /// The host and port, as [`Endpoint`](super::endpoint::Endpoint) names them.
    pub(super) address: String,
    client: Client,
    response_timeout: Duration,
    pooled: AtomicBool,
    /// The `EXECUTE` statement for each query that has been prepared.
    prepared: Mutex<HashMap<&'static str, String>>,
    /// Aborts the connection's task when dropped, even if a query is stuck in it.
    _connection: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Session {
    pub(super) async fn open(
        host: usize,
        address: &str,
        config: &Config,
        tls: &MakeRustlsConnect,
        response_timeout: Duration,
    ) -> Result<Session, Error> {
        let limit = config.get_connect_timeout().unwrap_or(&response_timeout);
        let (client, connection) = within(*limit, config.connect(tls.clone())).await?;
        let mut task = JoinSet::new();
        task.spawn(connection);

        let direct = match within(response_timeout, client.query_typed(SEEMS_DIRECT, &[])).await {
            Ok(rows) => rows.iter().any(|row| row.try_get::<_, &str>(0).ok() == Some("true")),
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(_) => false,
        };
        Ok(Session {
            host,
            address: address.to_owned(),
            client,
            response_timeout,
            pooled: AtomicBool::new(!direct),
            prepared: Mutex::default(),
            _connection: task,
        })
    }

    /// Returns `true` if there is a sign of a pooler, which may send each query to another backend
    /// and may outlive the server.
    pub(super) fn is_pooled(&self) -> bool {
        self.pooled.load(Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub(super) async fn query(&self, sql: &'static str) -> Result<Vec<Row>, Error> {
        let request = async {
            if !self.is_pooled() {
                match self.execute_prepared(sql).await {
                    Err(error) if is_from_another_backend(&error) => {
                        self.pooled.store(true, Relaxed);
                    }
                    answer => return answer,
                }
            }
            self.client.query_typed(sql, &[]).await
        };
        within(self.response_timeout, request).await
    }

    /// Runs `sql` as a prepared statement that is named for its text. The driver's own names are
    /// counters, so behind an unnoticed pooler one of them could run another client's statement.
    async fn execute_prepared(&self, sql: &'static str) -> Result<Vec<Row>, tokio_postgres::Error> {
        let mut prepared = self.prepared.lock().await;
        let execute = match prepared.entry(sql) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut hasher = DefaultHasher::new();
                sql.hash(&mut hasher);
                let name = format!("commitwait_{:x}", hasher.finish());
                self.client.batch_execute(&format!("PREPARE {name} AS {sql}")).await?;
                entry.insert(format!("EXECUTE {name}"))
            }
        };
        self.client.query_typed(execute, &[]).await
    }

    /// Has a primary flush the rest of a record of which it has flushed a part. Standbys apply only
    /// whole records, and a quiet server would not send the rest for many seconds.
    pub(super) async fn flush_wal(&self) {
        let request = async {
            match self.client.batch_execute(FLUSH_WAL).await {
                Ok(()) => Ok(()),
                Err(_) => self.client.batch_execute(FLUSH_WAL_SOON).await,
            }
        };
        if let Err(error) = within(self.response_timeout, request).await {
            tracing::warn!(%error, "cannot have the primary flush its WAL; apply waits may lag");
        }
    }
}

fn is_from_another_backend(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|code| {
        [SqlState::UNDEFINED_PSTATEMENT, SqlState::DUPLICATE_PSTATEMENT].contains(code)
    })
}

async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Error> {
    match tokio::time::timeout(limit, request).await {
        Ok(answer) => answer.map_err(Error::client),
        Err(_) => Err(Error::new(
            ErrorKind::Unavailable,
            format!("no answer in {limit:?}; check the server and the network"),
        )),
    }
}
