//! Valkey with replicas, each of which syncs its append-only file before it answers.

use std::process::{Command, Stdio};

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::rival::{Connection, Rival, free_ports, version};
use crate::support::postgres::{Process, wait_until};

const SETTINGS: &str = "--bind 127.0.0.1 --appendonly yes --appendfsync always \
                        --auto-aof-rewrite-percentage 0 --repl-diskless-sync-delay 0";

pub(crate) struct Cluster {
    port: u16,
    nodes: Vec<(Process, TempDir)>,
}

impl Cluster {
    pub(crate) fn start(nodes: usize) -> Cluster {
        let ports = free_ports(nodes);
        let start = |&port: &u16| {
            let (dir, mut command) = (tempfile::tempdir().unwrap(), Command::new("valkey-server"));
            command.args(SETTINGS.split(' ')).args(["--save", "", "--port", &port.to_string()]);
            if port != ports[0] {
                command.args(["--replicaof", "127.0.0.1", &ports[0].to_string()]);
            }
            (Process::spawn(command.current_dir(&dir).stdout(Stdio::null())), dir)
        };
        let cluster = Cluster { port: ports[0], nodes: ports.iter().map(start).collect() };
        cluster.settle();
        #[cfg(target_os = "linux")]
        cluster.nodes[1..].iter().for_each(|(replica, _)| set_nodelay(replica));
        cluster
    }
}

/// A replica leaves Nagle's algorithm on for its link, and has no setting for that. Its replies would
/// then often wait 40 ms, so this turns it off on each of the process's TCP sockets.
#[cfg(target_os = "linux")]
fn set_nodelay(replica: &Process) {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

    let process = pidfd_open(replica.pid(), PidfdFlags::empty()).unwrap();
    let files = (0..64).flat_map(|fd| pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()));
    let links = files.map(std::net::TcpStream::from).filter(|it| it.peer_addr().is_ok());
    assert_ne!(links.flat_map(|link| link.set_nodelay(true)).count(), 0, "found no link");
}

impl Rival for Cluster {
    type Connection = BufReader<TcpStream>;

    fn name(&self) -> String {
        format!("Valkey {}", version("valkey-server", "v="))
    }

    async fn connect(&self) -> Self::Connection {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        BufReader::new(socket)
    }

    fn settle(&self) {
        let replicas = (self.nodes.len() - 1).to_string();
        let mut wait = Command::new("valkey-cli");
        wait.args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "WAITAOF",
            "1",
            &replicas,
            "5",
        ]);
        let synced = format!("1\n{replicas}\n");
        wait_until("Valkey's replicas", || wait.output().unwrap().stdout == synced.as_bytes());
    }
}

impl Connection for BufReader<TcpStream> {
    async fn commit(&mut self, value: &[u8]) {
        // A replica reports its sync only when it is next asked, or after a second. `WAITAOF` alone
        // asks too early. After `WAIT`, it asks once the replica has synced.
        let set = format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${}\r\n", value.len());
        let request = [set.as_bytes(), value, b"\r\nWAIT 1 0\r\nWAITAOF 1 1 0\r\n"].concat();
        self.write_all(&request).await.unwrap();
        let mut replies = String::new();
        for _ in 0..5 {
            self.read_line(&mut replies).await.unwrap();
        }
        let replies: Vec<_> = replies.lines().collect();
        assert!(matches!(replies[..], ["+OK", _, "*2", ":1", ":1" | ":2"]), "{replies:?}");
    }
}
