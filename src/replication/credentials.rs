//! Reads a running node's certificates and passwords again, all of them or none.

use std::sync::{Arc, Mutex};

use super::Url;
use super::error::Result;
use super::runtime::offload;
use super::server::{Handshake, Server};
use crate::sync::lock;

/// The parts of a node that hold credentials. The lock puts reloads in order.
pub(super) struct Credentials(Arc<Mutex<Holders>>);

struct Holders {
    handshake: Option<Arc<Handshake>>,
    upstream: Option<Url>,
}

impl Credentials {
    pub(super) fn new(server: Option<&Server>, upstream: Option<Url>) -> Credentials {
        let handshake = server.map(|server| Arc::clone(&server.handshake));
        Credentials(Arc::new(Mutex::new(Holders { handshake, upstream })))
    }

    pub(super) async fn reload(&self) -> Result<()> {
        let holders = Arc::clone(&self.0);
        offload(move || lock(&holders).reload())
            .await
            .inspect(|()| tracing::info!("the credentials are reloaded"))
            .inspect_err(|error| tracing::error!(%error, "cannot reload the credentials"))
    }
}

impl Holders {
    fn reload(&self) -> Result<()> {
        let secrets = self.handshake.as_deref().map(Handshake::read_secrets).transpose()?;
        let login = self.upstream.as_ref().map(Url::read_login).transpose()?;
        if let Some((handshake, secrets)) = self.handshake.as_ref().zip(secrets) {
            handshake.set_secrets(secrets);
        }
        if let Some((upstream, login)) = self.upstream.as_ref().zip(login) {
            upstream.remember(login);
        }
        Ok(())
    }
}
