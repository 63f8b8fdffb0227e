//! A running node's certificates and passwords, which can be read again from their files.

use std::sync::{Arc, Mutex};

use rustls::ClientConfig;

use super::handshake::Handshake;
use super::transport::Transport;
use crate::conninfo::tls::{Rules, SslMode};
use crate::replication::config::{Password, Url};
use crate::replication::error::Result;
use crate::sync::lock;

/// The password and the TLS set-up of a [`Url`], as read from its files.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) password: Option<String>,
    pub(crate) tls: Option<Arc<ClientConfig>>,
}

/// A server to connect to, and the last login for it that could be read.
pub(crate) struct Upstream {
    pub(crate) url: Url,
    last_login: Mutex<Option<Login>>,
}

impl Upstream {
    pub(crate) fn new(url: Url) -> Arc<Upstream> {
        Arc::new(Upstream { url, last_login: Mutex::default() })
    }

    /// Fails if the URL names a password file that cannot be used.
    pub(crate) async fn check(&self, transport: &Arc<dyn Transport>) -> Result<()> {
        match self.url.password.clone() {
            Some(file @ Password::File { .. }) => {
                transport.run_blocking(move || file.read()).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Reads the login for a new connection. While one of its files is bad, the last one stands in.
    pub(crate) async fn login(self: &Arc<Self>, transport: &Arc<dyn Transport>) -> Result<Login> {
        if !self.url.tls && !matches!(self.url.password, Some(Password::File { .. })) {
            return self.read_login();
        }
        let upstream = Arc::clone(self);
        let read = transport.run_blocking(move || upstream.read_login()).await;
        let mut last = lock(&self.last_login);
        match (read, last.clone()) {
            (Ok(login), _) => Ok(last.insert(login).clone()),
            (Err(error), None) => Err(error),
            (Err(error), Some(login)) => {
                drop(last);
                tracing::warn!(%error, "connecting with the old credentials");
                Ok(login)
            }
        }
    }

    /// Reads the files that the URL names, if any. This blocks.
    fn read_login(&self) -> Result<Login> {
        let Url { password, conninfo, tls, .. } = &self.url;
        let password = password.as_ref().map(Password::read).transpose()?;
        let config = || conninfo.client_config(SslMode::VerifyFull, Rules::Explicit);
        Ok(Login { password, tls: tls.then(config).transpose()?.map(Arc::new) })
    }
}

/// The parts of a node that hold credentials.
#[derive(Clone)]
pub(crate) struct Credentials {
    listener: Option<Arc<Handshake>>,
    /// The hosts that the node now follows or watches.
    upstream: Arc<Mutex<Option<Arc<Upstream>>>>,
    transport: Arc<dyn Transport>,
    /// Held during a reload, so that the files read last are the ones in force.
    reloading: Arc<Mutex<()>>,
}

impl Credentials {
    pub(crate) fn new(
        listener: Option<Arc<Handshake>>,
        transport: Arc<dyn Transport>,
    ) -> Credentials {
        Credentials { listener, upstream: Arc::default(), transport, reloading: Arc::default() }
    }

    pub(crate) fn set_upstream(&self, upstream: &Arc<Upstream>) {
        *lock(&self.upstream) = Some(Arc::clone(upstream));
    }

    /// The hosts that the node now follows or watches, if it knows any.
    pub(crate) fn hosts(&self) -> Option<Url> {
        lock(&self.upstream).as_ref().map(|upstream| upstream.url.clone())
    }

    /// Reads all the files again, and uses all of them or none.
    pub(crate) async fn reload(&self) -> Result<()> {
        let credentials = self.clone();
        self.transport
            .run_blocking(move || credentials.reload_blocking())
            .await
            .inspect(|()| tracing::info!("the credentials are reloaded"))
            .inspect_err(|error| tracing::error!(%error, "cannot reload the credentials"))
    }

    fn reload_blocking(&self) -> Result<()> {
        let _reloading = lock(&self.reloading);
        let secrets = self.listener.as_deref().map(Handshake::read_secrets).transpose()?;
        let upstream = lock(&self.upstream).clone();
        let login = upstream.as_deref().map(Upstream::read_login).transpose()?;
        if let Some((listener, secrets)) = self.listener.as_ref().zip(secrets) {
            listener.set_secrets(secrets);
        }
        if let Some(upstream) = upstream {
            *lock(&upstream.last_login) = login;
        }
        Ok(())
    }
}
