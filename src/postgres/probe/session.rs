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

use crate::postgres::client::sealed::Connection;
use crate::postgres::{Error, ErrorKind};

pub(crate) struct Session {
    /// The server's index among the hosts of the connection string.
    pub(crate) host: usize,
    /// The host and port, as [`Endpoint`](super::endpoint::Endpoint) names them.
    pub(crate) address: String,
    /// The settings that the server accepted.
    #[cfg(all(feature = "load", feature = "deadpool-postgres-0_15"))]
    pub(crate) config: Config,
    client: Client,
    response_timeout: Duration,
    pooled: AtomicBool,
    /// The `EXECUTE` statement for each query that has been prepared.
    prepared: Mutex<HashMap<&'static str, String>>,
    /// Aborts the connection's task when dropped, even if a query is stuck in it.
    _connection: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Session {
    pub(crate) async fn open(
        host: usize,
        address: &str,
        config: &Config,
        tls: &MakeRustlsConnect,
        response_timeout: Duration,
    ) -> Result<Session, Error> {
        let limit = config.get_connect_timeout().unwrap_or(&response_timeout);
        let (client, connection) =
            within(*limit, async { config.connect(tls.clone()).await.map_err(Error::client) })
                .await?;
        let mut task = JoinSet::new();
        task.spawn(connection);

        let direct = match within(response_timeout, (&client).is_direct()).await {
            Ok(direct) => direct,
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(_) => false,
        };
        Ok(Session {
            host,
            address: address.to_owned(),
            #[cfg(all(feature = "load", feature = "deadpool-postgres-0_15"))]
            config: config.clone(),
            client,
            response_timeout,
            pooled: AtomicBool::new(!direct),
            prepared: Mutex::default(),
            _connection: task,
        })
    }

    /// Returns `true` if there is a sign of a pooler, which may send each query to another backend
    /// and may outlive the server.
    pub(crate) fn is_pooled(&self) -> bool {
        self.pooled.load(Relaxed)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub(crate) async fn query(&self, sql: &'static str) -> Result<Vec<Row>, Error> {
        let request = async {
            if !self.is_pooled() {
                match self.execute_prepared(sql).await {
                    Err(error) if is_from_another_backend(&error) => {
                        self.pooled.store(true, Relaxed);
                    }
                    answer => return answer.map_err(Error::client),
                }
            }
            self.client.query_typed(sql, &[]).await.map_err(Error::client)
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

    /// Sends `sql` as one message, which even a pooler gives to one backend, and returns the values
    /// of all its rows.
    pub(crate) async fn texts(&self, sql: &str) -> Result<Vec<String>, Error> {
        within(self.response_timeout, (&self.client).texts(sql)).await
    }
}

fn is_from_another_backend(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|code| {
        [SqlState::UNDEFINED_PSTATEMENT, SqlState::DUPLICATE_PSTATEMENT].contains(code)
    })
}

async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    match tokio::time::timeout(limit, request).await {
        Ok(answer) => answer,
        Err(_) => Err(Error::new(
            ErrorKind::Unavailable,
            format!("no answer in {limit:?}; check the server and the network"),
        )),
    }
}
