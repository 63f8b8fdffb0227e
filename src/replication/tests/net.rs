//! A network in memory.

use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::{fmt, io};

use tokio::io::{AsyncRead, ReadBuf, copy_bidirectional, duplex};
use tokio::sync::{mpsc, watch};

use super::world;
use crate::conninfo::Host;
use crate::replication::net::credentials::Upstream;
use crate::replication::net::transport::{Accepted, BoxFuture, Listener, Stream, Transport};
use crate::replication::{Client, Error, Listen, Url};

/// Small, so that writes block often.
const SOCKET_BYTES: usize = 4096;
const ADDRESS: &str = "127.0.0.1:0";

/// Connects to the host of that name.
type Dial = dyn Fn(&str) -> io::Result<Box<dyn Stream>> + Send + Sync;
type Hook = Arc<Mutex<Option<Box<dyn FnMut() + Send>>>>;

/// The settings of a listener. The transport decides which port it gets.
pub(super) fn listen() -> Listen {
    Listen::on(ADDRESS)
}

/// The address of a server. The transport decides where it leads.
pub(super) fn url() -> Url {
    "postgres://simulated".parse().unwrap()
}

/// The transport of a node that listens on `port`, and whose connections `dial` makes.
pub(super) fn transport(
    port: &Port,
    dial: impl Fn(&str) -> io::Result<Box<dyn Stream>> + Send + Sync + 'static,
) -> Arc<dyn Transport> {
    Arc::new(InMemory { port: port.clone(), dial: Box::new(dial) })
}

/// The one name that has addresses, which are those of three nodes.
pub(super) const ALL_THREE: &str = "cluster";

pub(super) fn address(node: usize) -> IpAddr {
    IpAddr::from([127, 0, 1, node as u8])
}

struct InMemory {
    port: Port,
    dial: Box<Dial>,
}

impl Transport for InMemory {
    fn connect<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async {
            (self.dial)(&host.address.map_or_else(|| host.name.clone(), |it| it.to_string()))
        })
    }

    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async { Ok((0..3).map(address).filter(|_| host.name == ALL_THREE).collect()) })
    }

    fn bind<'a>(&'a self, _: &'a [SocketAddr]) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async { Ok(Box::new(self.port.bind()) as _) })
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        Box::pin(world::run_blocking(work))
    }
}

impl fmt::Debug for InMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("InMemory")
    }
}

pub(super) struct Incoming(tokio::sync::Mutex<mpsc::UnboundedReceiver<Box<dyn Stream>>>);

impl Incoming {
    pub(super) async fn next(&self) -> Box<dyn Stream> {
        match self.0.lock().await.recv().await {
            Some(stream) => stream,
            None => std::future::pending().await,
        }
    }
}

impl Listener for Incoming {
    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(ADDRESS.parse().unwrap())
    }

    fn check_finds_owners(&self) -> io::Result<()> {
        Ok(())
    }

    fn accept(&self, _: bool) -> BoxFuture<'_, io::Result<Accepted>> {
        Box::pin(async {
            Ok(Accepted {
                stream: self.next().await,
                peer: self.local_addr()?,
                leaves_descriptors: true,
                is_own_user: Ok(true),
            })
        })
    }
}

/// Runs a hook whenever a read finds nothing.
struct HookedReader<R>(R, Hook);

impl<R: AsyncRead + Unpin> AsyncRead for HookedReader<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(cx, buf);
        if let (Poll::Pending, Some(hook)) = (&read, &mut *self.1.lock().unwrap()) {
            hook();
        }
        read
    }
}

/// What becomes of the connections that exist.
#[derive(Clone, Copy)]
enum Disruption {
    /// Both ends find out.
    Reset,
    /// Nothing more gets through, and neither end is told.
    Silence,
}

/// Where connections wait to be accepted.
type Backlog = mpsc::UnboundedSender<Box<dyn Stream>>;

#[derive(Clone)]
pub(super) struct Port {
    listener: Arc<Mutex<Option<Backlog>>>,
    before_sleep: Hook,
    disruption: watch::Sender<Disruption>,
}

impl Default for Port {
    fn default() -> Port {
        Port {
            listener: Arc::default(),
            before_sleep: Arc::default(),
            disruption: watch::Sender::new(Disruption::Reset),
        }
    }
}

impl Port {
    pub(super) fn bind(&self) -> Incoming {
        let (sender, receiver) = mpsc::unbounded_channel();
        *self.listener.lock().unwrap() = Some(sender);
        Incoming(receiver.into())
    }

    /// The transport of a node that listens here, and connects to `upstream`.
    pub(super) fn transport(&self, upstream: &Port) -> Arc<dyn Transport> {
        let upstream = upstream.clone();
        transport(self, move |_| upstream.connect())
    }

    /// Logs in here, with the user and the password in `url`.
    pub(super) async fn client(&self, url: Url) -> Result<Client, Error> {
        Client::connect_over(&Port::default().transport(self), &Upstream::new(url), "client").await
    }

    /// Runs `hook` whenever the server finds nothing to read. A walsender has then looked for
    /// records to send, and has not yet begun to wait for more.
    pub(super) fn before_sleep(&self, hook: impl FnMut() + Send + 'static) {
        *self.before_sleep.lock().unwrap() = Some(Box::new(hook));
    }

    pub(super) fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let ((client, mut near), (server, mut far)) = (duplex(SOCKET_BYTES), duplex(SOCKET_BYTES));
        self.offer(Box::new(server))?;
        let mut disruption = self.disruption.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = disruption.changed() => {}
                _ = copy_bidirectional(&mut near, &mut far) => return,
            }
            if matches!(*disruption.borrow(), Disruption::Silence) {
                std::future::pending().await
            }
        });
        Ok(Box::new(client))
    }

    /// Gives the listener its end of a new connection.
    pub(super) fn offer(&self, socket: Box<dyn Stream>) -> io::Result<()> {
        let (reader, writer) = tokio::io::split(socket);
        let socket =
            Box::new(tokio::io::join(HookedReader(reader, self.before_sleep.clone()), writer));
        let listener = self.listener.lock().unwrap().clone();
        listener.and_then(|l| l.send(socket).ok()).ok_or(io::ErrorKind::ConnectionRefused.into())
    }

    pub(super) fn reset(&self) {
        self.disruption.send_replace(Disruption::Reset);
    }

    pub(super) fn silence(&self) {
        self.disruption.send_replace(Disruption::Silence);
    }
}
