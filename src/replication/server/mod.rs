//! Serves a node's log: one task for each connection, whose troubles end with it.

mod commands;
mod feed;
mod handshake;
mod listen;
mod sender;
mod session;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::error::{Error, ErrorKind, Result, TOO_MANY_CONNECTIONS};
use super::link::{self, Link, Stream};
use super::node::Node;
use super::runtime::offload;
use super::wire::backend;
use crate::Quorum;

pub(super) use handshake::Handshake;
pub use listen::Listen;

/// Replies are small, so this bounds one drain to some four hundred of them.
const READ_BYTES: usize = 16 << 10;
/// The most connections that are being told that there is no room for them.
const REFUSALS_MAX: usize = 16;
/// How many descriptors no admitted connection may take.
#[cfg(unix)]
const SPARE_DESCRIPTORS: u64 = 32 + REFUSALS_MAX as u64;
/// The pause after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The node to serve, once there is one.
pub(super) type Current = watch::Receiver<Option<Arc<Node>>>;

/// A bound socket, which is not yet accepting.
pub(super) struct Server {
    source: Source,
    pub(super) address: SocketAddr,
    pub(super) handshake: Arc<Handshake>,
    listen: Listen,
}

enum Source {
    Tcp(TcpListener),
    #[cfg(any(test, commitwait_fuzz))]
    Simulated(super::tests::Incoming),
}

impl Server {
    pub(super) async fn bind(listen: Listen) -> Result<Server> {
        if !(1..=Quorum::MAX_STANDBYS).contains(&listen.max_connections) {
            let range = format!("max_connections must be from 1 to {}", Quorum::MAX_STANDBYS);
            return Err(ErrorKind::Invalid.error(range));
        }
        #[cfg(any(test, commitwait_fuzz))]
        if let Some(incoming) = listen.incoming.clone() {
            let (handshake, address) =
                (Arc::new(Handshake::new(&listen, true)?), ([127, 0, 0, 1], 0).into());
            return Ok(Server { source: Source::Simulated(incoming), address, handshake, listen });
        }

        let failed = |kind: ErrorKind| {
            let error = kind.error(format_args!("cannot listen on {}", listen.address));
            |cause: io::Error| {
                error.caused_by(cause).advising("give a HOST:PORT of this machine that is free")
            }
        };
        let addresses = tokio::net::lookup_host(&listen.address).await;
        let addresses: Vec<_> = addresses.map_err(failed(ErrorKind::Invalid))?.collect();
        let is_loopback = addresses.iter().all(|address| address.ip().to_canonical().is_loopback());
        let settings = listen.clone();
        let handshake = Arc::new(offload(move || Handshake::new(&settings, is_loopback)).await?);
        let listener = TcpListener::bind(&*addresses).await.map_err(failed(ErrorKind::Network))?;
        let address = listener.local_addr().map_err(failed(ErrorKind::Network))?;
        Ok(Server { source: Source::Tcp(listener), address, handshake, listen })
    }

    /// Accepts connections until this is dropped, which ends them all.
    pub(super) async fn run(self, current: Current) {
        tracing::info!(address = %self.address, "listening");
        if self.handshake.trusts_everyone {
            let advice =
                "set an admin password with --admin-password-file, or Listen::admin_password";
            tracing::warn!(advice, "every local user has the admin's rights");
        }
        let Listen { max_connections, handshake_timeout, .. } = self.listen;
        let (mut sessions, mut refusals) = (JoinSet::new(), JoinSet::new());
        loop {
            let (mut link, from, has_descriptors) = match self.accept().await {
                Ok((stream, from, spare)) => (Link::new(stream, READ_BYTES), from, spare),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            while sessions.try_join_next().or_else(|| refusals.try_join_next()).is_some() {}
            if sessions.len() < max_connections && has_descriptors {
                let handshake = Arc::clone(&self.handshake);
                let session = session::run(link, handshake, handshake_timeout, current.clone());
                sessions.spawn(session.instrument(tracing::info_span!("connection", peer = %from)));
            } else if refusals.len() < REFUSALS_MAX {
                let full = match has_descriptors {
                    true => format!(
                        "all {max_connections} connections are in use; try again later, or raise \
                         max_connections"
                    ),
                    false => "the server is short of file descriptors; try again later, or raise \
                              its `ulimit -n`"
                        .to_owned(),
                };
                let error = Error::coded(TOO_MANY_CONNECTIONS, full);
                tracing::warn!(peer = %from, %error, "refused a connection");
                backend::put_error(&mut link.output, &error, true);
                refusals.spawn(link.close());
            }
        }
    }

    /// The next connection, its address, and whether the process has descriptors to spare for it.
    async fn accept(&self) -> io::Result<(Box<dyn Stream>, SocketAddr, bool)> {
        match &self.source {
            Source::Tcp(listener) => {
                let (socket, from) = listener.accept().await?;
                let has_descriptors = leaves_descriptors(&socket);
                Ok((link::tcp(socket)?, from, has_descriptors))
            }
            #[cfg(any(test, commitwait_fuzz))]
            Source::Simulated(incoming) => Ok((incoming.accept().await, self.address, true)),
        }
    }
}

/// Returns `true` unless `socket` has one of the last descriptors that the process may open. Those
/// are left to the log, its readers and the rest of the program.
///
/// The system hands out the lowest free number, so a high one means that all below it are in use.
#[cfg(unix)]
fn leaves_descriptors(socket: &TcpStream) -> bool {
    use std::os::fd::AsRawFd;

    use rustix::process::{Resource, getrlimit};

    let number = u64::from(socket.as_raw_fd().unsigned_abs());
    let limit = getrlimit(Resource::Nofile).current;
    limit.is_none_or(|limit| number < limit - SPARE_DESCRIPTORS.min(limit / 4))
}

#[cfg(not(unix))]
fn leaves_descriptors(_: &TcpStream) -> bool {
    true
}
