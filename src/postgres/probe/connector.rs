//! Connects to the hosts of a connection string.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinSet, spawn_blocking};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::endpoint::{self, Endpoint};
use super::poller::{Poller, Snapshot};
use super::session::Session;
use crate::conninfo::Conninfo;
use crate::postgres::token::Timeline;
use crate::postgres::{Error, ErrorKind};

/// How long a server may take to answer, unless that is configured.
pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects to the primary among the hosts of `text`. Also returns what more connections need for TLS.
#[cfg(all(feature = "load", feature = "deadpool-postgres-0_15"))]
pub(crate) async fn find_primary(text: &str) -> Result<(Session, MakeRustlsConnect), Error> {
    let connector = Connector::new(text, RESPONSE_TIMEOUT).await?;
    let (poller, _) = connector.find_primary(|_| Ok(())).await?;
    Ok((poller.session, connector.load().await?.1))
}

#[derive(Clone)]
pub(crate) struct Connector {
    conninfo: Arc<Conninfo>,
    response_timeout: Duration,
}

impl Connector {
    /// Takes what `text` leaves out from this process's environment.
    pub(crate) async fn new(text: &str, response_timeout: Duration) -> Result<Connector, Error> {
        let conninfo = Conninfo::parse(text)?;
        let env = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let filling = spawn_blocking(move || conninfo.or_environment(env, std::env::home_dir()));
        let conninfo = Arc::new(filling.await.map_err(|_| Error::stopped())??);
        Ok(Connector { conninfo, response_timeout })
    }

    /// Reads the settings' files afresh, since certificates and passwords are rotated.
    pub(crate) async fn load(&self) -> Result<(Vec<Endpoint>, MakeRustlsConnect), Error> {
        let conninfo = Arc::clone(&self.conninfo);
        spawn_blocking(move || endpoint::load(&conninfo)).await.map_err(|_| Error::stopped())?
    }

    /// Tries each host in turn, until one is a primary on a timeline that passes `check`.
    pub(crate) async fn find_primary(
        &self,
        check: impl Fn(Timeline) -> Result<(), Error>,
    ) -> Result<(Poller, Snapshot), Error> {
        let (endpoints, tls) = self.load().await?;
        let mut errors = Vec::new();
        for (host, endpoint) in endpoints.iter().enumerate() {
            let attempt = async {
                let mut poller = Poller::new(self.open(host, endpoint, &tls).await?);
                let snapshot = poller.poll().await?;
                check(snapshot.primary.origin.timeline).map(|()| (poller, snapshot))
            };
            match attempt.await {
                Ok(found) => {
                    tracing::debug!(upstream = endpoint.name, "found the primary");
                    return Ok(found);
                }
                Err(error) => errors.push(error.at(&endpoint.name)),
            }
        }
        Err(errors.into_iter().reduce(Error::and).unwrap_or_else(|| Error::config("no host")))
    }

    /// Connects to every host that answers, unless only one is listed.
    pub(crate) async fn connect_if_several(&self) -> Vec<Arc<Session>> {
        let Some((endpoints, tls)) = self.load().await.ok().filter(|(all, _)| all.len() > 1) else {
            return Vec::new();
        };
        let mut attempts = JoinSet::new();
        for (host, endpoint) in endpoints.into_iter().enumerate() {
            let (connector, tls) = (self.clone(), tls.clone());
            attempts.spawn(async move { connector.open(host, &endpoint, &tls).await });
        }
        let mut sessions = Vec::new();
        while let Some(attempt) = attempts.join_next().await {
            sessions.extend(attempt.ok().and_then(Result::ok).map(Arc::new));
        }
        sessions
    }

    /// Connects to the host with this index.
    pub(crate) async fn connect(&self, host: usize) -> Result<Session, Error> {
        let (endpoints, tls) = self.load().await?;
        let endpoint = endpoints.get(host).ok_or_else(|| Error::config("no host"))?;
        self.open(host, endpoint, &tls).await.map_err(|error| error.at(&endpoint.name))
    }

    async fn open(
        &self,
        host: usize,
        endpoint: &Endpoint,
        tls: &MakeRustlsConnect,
    ) -> Result<Session, Error> {
        let open = |config| Session::open(host, &endpoint.name, config, tls, self.response_timeout);
        match (open(&endpoint.config).await, &endpoint.fallback) {
            (Err(first), Some(fallback)) if first.kind() == ErrorKind::Denied => {
                let second = open(fallback).await;
                if second.is_ok() && fallback.get_ssl_mode() == SslMode::Disable {
                    tracing::warn!(upstream = endpoint.name, error = %first, "connected without TLS");
                }
                second.map_err(|second| first.then(second))
            }
            (opened, _) => opened,
        }
    }
}
