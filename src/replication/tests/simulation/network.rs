//! Connections that are slow, that stall, and that break without both ends finding out.
//!
//! As with TCP, what arrives is in order and unchanged.

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::cluster::{CASCADING, MEMBERS, SPARE};
use super::world::{dawdle, digest, millis, note, number, one_in, pick};
use crate::replication::net::transport::{Stream, Transport};
use crate::replication::tests::net::{self, Port};
use crate::sync::lock;

pub(super) type Name = &'static str;

#[derive(Clone)]
pub(super) struct Network {
    state: Arc<Mutex<State>>,
    /// The usual delay, in milliseconds.
    latency: u64,
    socket_bytes: usize,
}

#[derive(Default)]
struct State {
    ports: BTreeMap<Name, Port>,
    /// How many processes each machine has lost.
    deaths: BTreeMap<Name, u64>,
    /// Until when nothing gets from one machine to another.
    partitions: BTreeMap<(Name, Name), Instant>,
    connections: Vec<Connection>,
    is_stormy: bool,
}

struct Connection {
    client: Name,
    server: Name,
    sever: oneshot::Sender<Break>,
}

/// How long each end takes to find out that its connection is gone.
#[derive(Clone, Copy, Debug, Default)]
struct Break {
    /// A client that never found out would not reconnect without a keepalive.
    client: Duration,
    /// `None` is never.
    server: Option<Duration>,
}

impl Break {
    const RESET: Break = Break { client: Duration::ZERO, server: Some(Duration::ZERO) };

    fn half_open() -> Break {
        let client = if one_in(3) { millis(0..=1000) } else { Duration::ZERO };
        Break { client, server: one_in(2).then(|| millis(0..=1000)) }
    }
}

impl Network {
    pub(super) fn new() -> Network {
        let (latency, socket_bytes) = (pick(&[0, 1, 3, 10]), pick(&[512, 4096, 65536]));
        Network { state: Arc::default(), latency, socket_bytes }
    }

    pub(super) fn port(&self, server: Name) -> Port {
        lock(&self.state).ports.entry(server).or_default().clone()
    }

    /// The transport of the process that is about to start on `client`.
    pub(super) fn transport(&self, client: Name) -> Arc<dyn Transport> {
        let (network, life) = (self.clone(), self.life(client));
        net::transport(&self.port(client), move |host| {
            let server = MEMBERS.into_iter().chain([CASCADING, SPARE]).find(|&it| it == host);
            let server = server.filter(|_| network.life(client) == life);
            Ok(network.connect(client, server.ok_or(io::ErrorKind::HostUnreachable)?))
        })
    }

    pub(super) fn set_stormy(&self, is_stormy: bool) {
        lock(&self.state).is_stormy = is_stormy;
    }

    /// Holds up all that goes one way between two machines, or both ways, for a while.
    pub(super) fn partition(&self, a: Name, b: Name) {
        let (time, is_mutual) = (millis(10..=800), one_in(2));
        note(a, "partition", format_args!("from {b} for {time:?}, mutual: {is_mutual}"));
        let routes = [Some((a, b)), is_mutual.then_some((b, a))].into_iter().flatten();
        lock(&self.state).partitions.extend(routes.map(|route| (route, Instant::now() + time)));
    }

    /// Breaks the connections that `client` has made.
    pub(super) fn disconnect(&self, client: Name) {
        let (what, how) =
            if one_in(3) { ("reset", Break::RESET) } else { ("half-open", Break::half_open()) };
        note(client, what, format_args!("{how:?}"));
        self.sever(|connection| connection.client == client, || how);
    }

    /// Ends all that a machine's process had. Its peers are told, unless the power has gone.
    pub(super) fn bury(&self, name: Name, has_power: bool) {
        let mut state = lock(&self.state);
        *state.deaths.entry(name).or_default() += 1;
        state.ports.remove(name);
        drop(state);
        self.sever(
            |connection| connection.client == name || connection.server == name,
            || if has_power { Break::RESET } else { Break::half_open() },
        );
    }

    fn life(&self, name: Name) -> u64 {
        lock(&self.state).deaths.get(name).copied().unwrap_or(0)
    }

    fn sever(&self, is_hit: impl Fn(&Connection) -> bool, how: impl Fn() -> Break) {
        let mut state = lock(&self.state);
        state.connections.retain(|connection| !connection.sever.is_closed());
        for connection in state.connections.extract_if(.., |connection| is_hit(connection)) {
            _ = connection.sever.send(how());
        }
    }

    fn connect(&self, client: Name, server: Name) -> Box<dyn Stream> {
        let ((socket, near), (sever, severed)) = (duplex(self.socket_bytes), oneshot::channel());
        lock(&self.state).connections.push(Connection { client, server, sever });
        tokio::spawn(self.clone().carry(client, server, near, severed));
        Box::new(socket)
    }

    /// The life of one connection.
    async fn carry(
        self,
        client: Name,
        server: Name,
        mut near: DuplexStream,
        severed: oneshot::Receiver<Break>,
    ) {
        self.travel(client, server).await;
        let (socket, mut far) = duplex(self.socket_bytes);
        let port = lock(&self.state).ports.get(server).cloned();
        if port.is_none_or(|port| port.offer(Box::new(socket)).is_err()) {
            return;
        }

        let flowing = async {
            let ((from_client, to_client), (from_server, to_server)) =
                (split(&mut near), split(&mut far));
            let requests = self.forward(client, server, from_client, to_server);
            let answers = self.forward(server, client, from_server, to_client);
            tokio::try_join!(biased; requests, answers)
        };
        let how = tokio::select! {
            biased;
            Ok(how) = severed => how,
            flowed = flowing => {
                let Err(request) = flowed else { return };
                // The client gives up and tries again, and its request arrives after all.
                drop(near);
                sleep(millis(0..=400)).await;
                note(client, "late request", format_args!("reaches {server}"));
                _ = far.write_all(&request).await;
                return sleep(millis(0..=100)).await;
            }
        };
        let client = async {
            sleep(how.client).await;
            drop(near);
        };
        let server = async {
            match how.server {
                Some(time) => sleep(time).await,
                None => pending().await,
            }
            drop(far);
        };
        tokio::join!(biased; client, server);
    }

    /// Carries one direction to its end, or until it holds back a request to stream.
    async fn forward(
        &self,
        from: Name,
        to: Name,
        mut source: impl AsyncRead + Unpin,
        mut sink: impl AsyncWrite + Unpin,
    ) -> Result<(), Vec<u8>> {
        let mut packet = Vec::with_capacity(self.socket_bytes.min(8192));
        while let Ok(1..) = source.read_buf(&mut packet).await {
            let asks_to_stream = packet.get(5..).is_some_and(|text| text.starts_with(b"START_"));
            if asks_to_stream && lock(&self.state).is_stormy && one_in(6) {
                return Err(packet);
            }
            let tear = if one_in(8) { number(0..=packet.len() as u64) as usize } else { 0 };
            for part in [&packet[..tear], &packet[tear..]].into_iter().filter(|p| !p.is_empty()) {
                self.travel(from, to).await;
                digest((from, to, part.len()));
                _ = sink.write_all(part).await;
            }
            packet.clear();
        }
        self.travel(from, to).await;
        _ = sink.shutdown().await;
        Ok(())
    }

    async fn travel(&self, from: Name, to: Name) {
        dawdle(self.latency).await;
        let healed = lock(&self.state).partitions.get(&(from, to)).copied();
        if let Some(healed) = healed.filter(|&healed| healed > Instant::now()) {
            sleep_until(healed).await;
        }
    }
}
