//! The monitor's connection, and how it finds the primary.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinSet, spawn_blocking};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::endpoint::{self, Endpoint};
use super::history::Timeline;
use super::snapshot::{QUERY, Snapshot};
use super::{Error, ErrorKind};
use crate::conninfo::Conninfo;

/// Connects to the hosts on which the primary may be.
#[derive(Clone)]
pub(super) struct Connector {
    conninfo: Arc<Conninfo>,
    response_timeout: Duration,
}

impl Connector {
    /// Takes what `text` leaves out from this process's environment.
    pub(super) async fn new(text: &str, response_timeout: Duration) -> Result<Connector, Error> {
        let conninfo = Conninfo::parse(text)?;
        let env = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let filling = spawn_blocking(move || conninfo.or_environment(env, std::env::home_dir()));
        let conninfo = Arc::new(filling.await.map_err(|_| Error::stopped())??);
        Ok(Connector { conninfo, response_timeout })
    }

    /// Tries each host in turn, until one is a primary on a timeline that passes `check`.
    pub(super) async fn find_primary(
        &self,
        check: impl Fn(Timeline) -> Result<(), Error>,
    ) -> Result<(Session, Snapshot), Error> {
        // The files are read afresh, since certificates and passwords are rotated.
        let conninfo = Arc::clone(&self.conninfo);
        let loading = spawn_blocking(move || endpoint::load(&conninfo));
        let (endpoints, tls) = loading.await.map_err(|_| Error::stopped())??;

        let mut errors = Vec::new();
        for (host, endpoint) in endpoints.iter().enumerate() {
            let found = self.try_host(host, endpoint, &tls).await;
            match found.and_then(|found| check(found.1.primary.timeline).map(|()| found)) {
                Ok(found) => {
                    tracing::debug!(upstream = endpoint.name, "found the primary");
                    return Ok(found);
                }
                Err(error) => errors.push(error.at(&endpoint.name)),
            }
        }
        Err(errors.into_iter().reduce(Error::and).unwrap_or_else(|| Error::config("no host")))
    }

    async fn try_host(
        &self,
        host: usize,
        endpoint: &Endpoint,
        tls: &MakeRustlsConnect,
    ) -> Result<(Session, Snapshot), Error> {
        let limit = endpoint.config.get_connect_timeout().unwrap_or(&self.response_timeout);
        let open = |config| within(*limit, Session::open(host, config, tls, self.response_timeout));
        let session = match (open(&endpoint.config).await, &endpoint.fallback) {
            (Err(first), Some(fallback)) if first.kind() == ErrorKind::Denied => {
                let second = open(fallback).await;
                if second.is_ok() && fallback.get_ssl_mode() == SslMode::Disable {
                    tracing::warn!(upstream = endpoint.name, error = %first, "connected without TLS");
                }
                second.map_err(|second| first.then(second))
            }
            (opened, _) => opened,
        }?;
        let snapshot = session.poll().await?;
        Ok((session, snapshot))
    }
}

pub(super) struct Session {
    /// The server's index among the hosts of the connection string.
    host: usize,
    client: Client,
    query: Statement,
    response_timeout: Duration,
    /// Aborts the connection's task when dropped, even if a query is stuck in it.
    _connection: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Session {
    async fn open(
        host: usize,
        config: &Config,
        tls: &MakeRustlsConnect,
        response_timeout: Duration,
    ) -> Result<Session, tokio_postgres::Error> {
        let (client, connection) = config.connect(tls.clone()).await?;
        let mut task = JoinSet::new();
        task.spawn(connection);
        let query = client.prepare(QUERY).await?;
        Ok(Session { host, client, query, response_timeout, _connection: task })
    }

    pub(super) async fn poll(&self) -> Result<Snapshot, Error> {
        let rows = within(self.response_timeout, self.client.query(&self.query, &[])).await?;
        Snapshot::from_rows(&rows, self.host)
    }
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
