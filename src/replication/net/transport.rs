//! What a node needs from the operating system beside its log: sockets, and threads that may block.
//!
//! Nodes use [`Tcp`]. The simulation has a [`Transport`] of its own, so it runs the code that ships.

use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use super::owner;
use crate::conninfo::Host;
use crate::replication::error::{ErrorKind, Result};

/// How many file descriptors no admitted connection may take.
#[cfg(unix)]
const SPARE_DESCRIPTORS: u64 = 48;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub(crate) trait Transport: fmt::Debug + Send + Sync {
    fn connect<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;

    /// Returns the addresses of a host's name.
    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Vec<IpAddr>>>;

    /// Listens on the first of `addresses` that can be bound.
    fn bind<'a>(
        &'a self,
        addresses: &'a [SocketAddr],
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;

    /// Starts `work` where it may block. It runs to its end, even if the future is dropped.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;

    /// Hears of each log that the node opens, so that a test can do the work of its threads.
    #[cfg(test)]
    fn log_opened(&self, _: &crate::wal::Wal) {}
}

impl dyn Transport {
    /// Runs file I/O off the executor. It runs to its end even if this is dropped.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, mut result) = oneshot::channel();
        self.spawn_blocking(Box::new(move || _ = sender.send(work()))).await;
        let interrupted = "file work was interrupted by a panic or a shutdown; open the node again";
        result.try_recv().unwrap_or_else(|_| Err(ErrorKind::Unavailable.error(interrupted)))
    }
}

pub(crate) trait Listener: Send + Sync {
    fn local_addr(&self) -> io::Result<SocketAddr>;

    /// Fails unless this listener can tell which user a connection comes from.
    fn check_finds_owners(&self) -> io::Result<()>;

    /// Waits for a connection, and finds out whose it is if `finds_owner`.
    fn accept(&self, finds_owner: bool) -> BoxFuture<'_, io::Result<Accepted>>;
}

pub(crate) struct Accepted {
    pub(crate) stream: Box<dyn Stream>,
    pub(crate) peer: SocketAddr,
    /// Whether the process has enough file descriptors left to serve the connection.
    pub(crate) leaves_descriptors: bool,
    /// Whether the peer was found to be this process's user, or root.
    pub(crate) is_own_user: io::Result<bool>,
}

/// The real network, and tokio's pool of blocking threads.
#[derive(Debug)]
pub(crate) struct Tcp;

impl Transport for Tcp {
    fn connect<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        let name = host.address.map_or_else(|| host.name.clone(), |address| address.to_string());
        Box::pin(async move { configure(TcpStream::connect((name, host.port)).await?) })
    }

    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        let found = tokio::net::lookup_host((host.name.as_str(), host.port));
        Box::pin(async { Ok(found.await?.map(|address| address.ip()).collect()) })
    }

    fn bind<'a>(
        &'a self,
        addresses: &'a [SocketAddr],
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move { Ok(Box::new(TcpListener::bind(addresses).await?) as _) })
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let task = tokio::task::spawn_blocking(work);
        Box::pin(async { _ = task.await })
    }
}

/// Returns a listener that accepts on a duplicate of `socket`.
pub(crate) fn adopt(socket: &std::net::TcpListener) -> io::Result<Box<dyn Listener>> {
    let socket = socket.try_clone()?;
    socket.set_nonblocking(true)?;
    Ok(Box::new(TcpListener::from_std(socket)?))
}

impl Listener for TcpListener {
    fn local_addr(&self) -> io::Result<SocketAddr> {
        TcpListener::local_addr(self)
    }

    fn check_finds_owners(&self) -> io::Result<()> {
        owner::check_available(TcpListener::local_addr(self)?)
    }

    fn accept(&self, finds_owner: bool) -> BoxFuture<'_, io::Result<Accepted>> {
        Box::pin(async move {
            let (socket, peer) = TcpListener::accept(self).await?;
            let leaves_descriptors = leaves_descriptors(&socket);
            let is_own_user = if finds_owner { owner::is_own_user(&socket) } else { Ok(false) };
            Ok(Accepted { stream: configure(socket)?, peer, leaves_descriptors, is_own_user })
        })
    }
}

fn configure(socket: TcpStream) -> io::Result<Box<dyn Stream>> {
    socket.set_nodelay(true)?;
    // Otherwise the kernel takes megabytes at once, and on a slow link no write shows progress for
    // seconds. A kernel that lacks the option works without it.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(256 << 10);
    Ok(Box::new(socket))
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
