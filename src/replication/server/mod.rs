//! Serves a node's log. Each connection has one task, and its errors end only that connection.

mod commands;
mod notices;
mod replies;
mod rounds;
mod session;
mod stream;
mod welcome;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tracing::Instrument;

use super::config::Listen;
use super::error::{Error, ErrorKind, Result, TOO_MANY_CONNECTIONS};
use super::net::handshake::Handshake;
use super::net::link::Link;
use super::net::transport::{Accepted, Listener, Transport, adopt};
use super::node::Core;
use super::proto::wire::backend;
use crate::Quorum;

/// The most that one read takes. Replies are small, so that is some four hundred of them.
const READ_BYTES: usize = 16 << 10;
/// The most connections that are being told that there is no room for them.
const REFUSALS_MAX: usize = 16;
/// The pause after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A socket that is bound.
pub(super) struct Server {
    listener: Box<dyn Listener>,
    pub(super) address: SocketAddr,
    pub(super) handshake: Arc<Handshake>,
    listen: Listen,
}

impl Server {
    /// Checks the settings in `listen`, if there are any, and binds their address.
    pub(super) async fn bind(
        listen: Option<Listen>,
        transport: &Arc<dyn Transport>,
    ) -> Result<Option<Server>> {
        let Some(listen) = listen else { return Ok(None) };
        if !(1..=Quorum::MAX_STANDBYS).contains(&listen.max_connections) {
            let range = format!("max_connections must be from 1 to {}", Quorum::MAX_STANDBYS);
            return Err(ErrorKind::Invalid.error(range).about("max_connections"));
        }
        let failed = |kind: ErrorKind| {
            let error = kind.error(format_args!("cannot listen on {}", listen.address));
            |cause: io::Error| {
                error.caused_by(cause).advising("give a HOST:PORT of this machine that is free")
            }
        };
        let addresses = match &listen.socket {
            Some(socket) => socket.local_addr().map(|address| vec![address]),
            None => tokio::net::lookup_host(&listen.address).await.map(Iterator::collect),
        };
        let addresses = addresses.map_err(failed(ErrorKind::Invalid))?;
        let is_loopback = addresses.iter().all(|address| address.ip().to_canonical().is_loopback());
        let settings = listen.clone();
        let handshake =
            transport.run_blocking(move || Handshake::new(&settings, is_loopback)).await?;
        let listener = match &listen.socket {
            Some(socket) => adopt(socket),
            None => transport.bind(&addresses).await,
        };
        let listener = listener.map_err(failed(ErrorKind::Network))?;
        let address = listener.local_addr().map_err(failed(ErrorKind::Network))?;
        handshake.check_listener(&*listener)?;
        Ok(Some(Server { listener, address, handshake: Arc::new(handshake), listen }))
    }

    /// Accepts connections until this is dropped, which ends them all.
    pub(super) async fn run(self, node: Arc<Core>) {
        tracing::info!(address = %self.address, "listening");
        if self.handshake.trusts_everyone() {
            let advice =
                "set an admin password with --admin-password-file, or Listen::admin_password";
            tracing::warn!(advice, "every local user has the admin's rights");
        }
        if self.listen.password.is_some() && self.listen.admin_password.is_none() {
            let advice = "give each node an admin password with --admin-password-file, or \
                          Listen::admin_password";
            tracing::warn!(advice, "no take-over or change of policy can reach this node");
        }
        let (mut sessions, mut refusals) = (JoinSet::new(), JoinSet::new());
        loop {
            let accepted = self.listener.accept(self.handshake.checks_owners()).await;
            let Accepted { stream, peer, leaves_descriptors, is_own_user } = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            while sessions.try_join_next().or_else(|| refusals.try_join_next()).is_some() {}
            let mut link = Link::new(stream, READ_BYTES);
            match self.check_room(sessions.len(), leaves_descriptors) {
                Ok(()) => {
                    let (handshake, timeout) =
                        (Arc::clone(&self.handshake), self.listen.handshake_timeout);
                    let session =
                        session::run(link, is_own_user, handshake, timeout, Arc::clone(&node));
                    sessions.spawn(session.instrument(tracing::info_span!("connection", %peer)));
                }
                Err(error) if refusals.len() < REFUSALS_MAX => {
                    tracing::warn!(%peer, %error, "refused a connection");
                    backend::put_error(&mut link.output, &error, true);
                    refusals.spawn(link.close());
                }
                Err(_) => {}
            }
        }
    }

    /// Fails if the node cannot take another connection beside its `sessions`.
    fn check_room(&self, sessions: usize, leaves_descriptors: bool) -> Result<()> {
        let max = self.listen.max_connections;
        let (problem, setting) = if !leaves_descriptors {
            ("the server is short of file descriptors".to_owned(), "its `ulimit -n`")
        } else if sessions >= max {
            (format!("all {max} connections are in use"), "max_connections")
        } else {
            return Ok(());
        };
        Err(Error::coded(
            TOO_MANY_CONNECTIONS,
            format_args!("{problem}; try again later, or raise {setting}"),
        ))
    }
}
