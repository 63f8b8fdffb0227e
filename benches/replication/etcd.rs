//! etcd, with each commit a `Put` to its leader, over gRPC.

use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::Request;
use h2::client::SendRequest;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::rival::{Connection, Rival, free_ports, version};
use crate::support::postgres::{Process, wait_until};

pub(crate) struct Cluster {
    port: u16,
    _nodes: Vec<(Process, TempDir)>,
}

impl Cluster {
    pub(crate) fn start(nodes: usize) -> Cluster {
        let ports = free_ports(2 * nodes);
        let url = |index: usize| format!("http://127.0.0.1:{}", ports[index]);
        let peers: Vec<_> =
            (0..nodes).map(|node| format!("{node}={}", url(nodes + node))).collect();
        let start = |node: usize| {
            let (dir, client, peer) = (tempfile::tempdir().unwrap(), url(node), url(nodes + node));
            // The first node's election timer is the first to expire, so that node leads.
            let election = if node == 0 { 1000 } else { 50_000 };
            let flags = format!(
                "--name {node} --initial-cluster {} --quota-backend-bytes 8000000000 \
                 --listen-client-urls {client} --advertise-client-urls {client} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
                 --election-timeout {election} --initial-election-tick-advance=false",
                peers.join(",")
            );
            let mut command = Command::new("etcd");
            command.args(flags.split(' ')).current_dir(&dir).stderr(Stdio::null());
            (Process::spawn(&mut command), dir)
        };
        let cluster = Cluster { port: ports[0], _nodes: (0..nodes).map(start).collect() };
        wait_until("etcd", || std::net::TcpStream::connect(("127.0.0.1", cluster.port)).is_ok());
        cluster
    }
}

impl Rival for Cluster {
    type Connection = SendRequest<Bytes>;

    fn name(&self) -> String {
        format!("etcd {}", version("etcd", "Version:"))
    }

    async fn connect(&self) -> Self::Connection {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (mut sender, driver) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(driver);
        // This waits for the election.
        sender.commit(b"").await;
        sender
    }

    /// etcd writes its database ten times a second, and has no call that waits for that.
    fn settle(&self) {
        thread::sleep(Duration::from_millis(150));
    }
}

impl Connection for SendRequest<Bytes> {
    async fn commit(&mut self, value: &[u8]) {
        let request = Request::post("http://127.0.0.1/etcdserverpb.KV/Put")
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        std::future::poll_fn(|context| self.poll_ready(context)).await.unwrap();
        let (response, mut body) = self.send_request(request.body(()).unwrap(), false).unwrap();
        body.send_data(put(value), true).unwrap();

        let mut response = response.await.unwrap().into_body();
        while let Some(data) = response.data().await {
            response.flow_control().release_capacity(data.unwrap().len()).unwrap();
        }
        let trailers = response.trailers().await.unwrap().expect("etcd refused a `Put`");
        assert_eq!(trailers["grpc-status"], "0", "{trailers:?}");
    }
}

/// Encodes a `PutRequest` for the key `k`, in gRPC's frame.
fn put(value: &[u8]) -> Bytes {
    let (mut fields, mut length) = (b"\x0a\x01k\x12".to_vec(), value.len());
    while length >= 0x80 {
        fields.push(length as u8 | 0x80);
        length >>= 7;
    }
    fields.push(length as u8);
    let size = u32::try_from(fields.len() + value.len()).unwrap().to_be_bytes();
    [&[0][..], &size, &fields, value].concat().into()
}
