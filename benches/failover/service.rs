//! What a `Node` gives a service: linearizable reads, and commits that are timed for its metrics. The
//! primary is in this process, and the two standbys are processes of the command.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::Arc;

use commitwait::replication::{ApplyFrom, Durability, Node, Primary};
use commitwait::{Mode, Watermark};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::Mutex;

use crate::harness::clients::{Log, RECORD, runtime, tasks};
use crate::harness::{Base, Table, interleave, sample_time};
use crate::nodes::{Nodes, Process};

const ECHO: &str = "--echo";
const ROUNDS: usize = 7;

#[derive(Clone)]
enum Client {
    /// Commits an empty record, and waits until that is applied.
    ReadsByCommit(Node),
    /// Passes a barrier, and waits until its position is applied.
    ReadsByBarrier(Node),
    /// Sends a byte to another process, and reads it back.
    Pings(Arc<Mutex<TcpStream>>),
    /// Waits on the two watermarks that a commit waits on, so nothing is timed.
    CommitsUntimed(Primary, Watermark),
    CommitsOnPrimary(Primary),
    CommitsOnNode(Node),
}

impl Log for Client {
    async fn commit_record(&self) {
        match self {
            Client::ReadsByCommit(node) => {
                let commit = node.commit([], Durability::On).await.unwrap();
                node.wait_applied(&commit.position()).await.unwrap();
            }
            Client::ReadsByBarrier(node) => {
                node.wait_applied(&node.read_barrier().await.unwrap()).await.unwrap();
            }
            Client::Pings(socket) => {
                let mut socket = socket.lock().await;
                socket.write_u8(0).await.unwrap();
                // A larger buffer shows tokio that the socket is drained, which saves it a read.
                assert_eq!(socket.read(&mut [0; 2]).await.unwrap(), 1);
            }
            Client::CommitsUntimed(primary, released) => {
                let end = primary.wal().append(&*RECORD).await.unwrap().end;
                released.wait(end).await.unwrap();
                primary.wal().wait(end).await.unwrap();
            }
            Client::CommitsOnPrimary(it) => _ = it.commit(&*RECORD, Durability::On).await.unwrap(),
            Client::CommitsOnNode(it) => _ = it.commit(&*RECORD, Durability::On).await.unwrap(),
        }
    }
}

pub(crate) fn compare_reads(name: &str) {
    let columns = ["a commit for each", "`read_barrier`", "bare round trips"];
    let mut table = Table::new(name, "reads/s", Base::FirstColumn, columns);
    with_cluster(|runtime, node| {
        let (_echo, socket) = start_echo(runtime);
        let clients = [
            Client::ReadsByCommit(node.clone()),
            Client::ReadsByBarrier(node),
            Client::Pings(Arc::new(Mutex::new(socket))),
        ];
        for readers in [1, 32, 750] {
            let sample = |client: &Client| {
                let takes_part = readers == 1 || !matches!(client, Client::Pings(_));
                takes_part.then(|| runtime.block_on(tasks(client, readers, sample_time(200))).rate)
            };
            table.push(&format!("{readers} at once"), interleave(ROUNDS, &clients, sample));
        }
    });
    table.finish();
}

pub(crate) fn compare_timing(name: &str) {
    let columns = ["untimed", "`Primary::commit`", "`Node::commit`"];
    let mut table = Table::new(name, "commits/s", Base::FirstColumn, columns);
    with_cluster(|runtime, node| {
        let primary = node.primary().unwrap();
        let clients = [
            Client::CommitsUntimed(primary.clone(), primary.watermark(Mode::Flush)),
            Client::CommitsOnPrimary(primary),
            Client::CommitsOnNode(node),
        ];
        for count in [1, 750] {
            let sample =
                |client: &Client| runtime.block_on(tasks(client, count, sample_time(200))).rate;
            table.push(&format!("{count} at once"), interleave(2 * ROUNDS, &clients, sample));
        }
    });
    table.finish();
}

fn with_cluster(measure: impl FnOnce(&Runtime, Node)) {
    let (nodes, runtime) = (Nodes::new(), runtime());
    let _standbys = ["b", "c"].map(|name| nodes.standby(name));
    let open = nodes.node("a").retain_bytes(64 << 20).open_applying_from(ApplyFrom::Beginning);
    let (node, mut applier) = runtime.block_on(open).unwrap();
    runtime.spawn(async move {
        while let Ok(Some(record)) = applier.next().await {
            let mut end = record.end();
            while let Ok(Some(record)) = applier.try_next() {
                end = record.end();
            }
            applier.mark_applied(end);
        }
    });
    nodes.wait_until_all_count();
    measure(&runtime, node);
}

fn start_echo(runtime: &Runtime) -> (Process, TcpStream) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut echo = Process(command.arg(ECHO).stdout(Stdio::piped()).spawn().unwrap());
    let address = BufReader::new(echo.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let socket = runtime.block_on(TcpStream::connect(address)).unwrap();
    socket.set_nodelay(true).unwrap();
    (echo, socket)
}

/// If this process was started to echo bytes, it does that and exits.
pub(crate) fn echo_if_child() {
    if std::env::args().nth(1).as_deref() == Some(ECHO) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        println!("{}", listener.local_addr().unwrap());
        let (mut socket, _) = listener.accept().unwrap();
        socket.set_nodelay(true).unwrap();
        while socket.read_exact(&mut [0]).and_then(|()| socket.write_all(&[0])).is_ok() {}
        std::process::exit(0);
    }
}
