//! A node's process: it opens the store, starts the node, and answers requests.

use std::io;

use commitwait::openraft_0_10::LogStore;
use commitwait::wal::Options;
use openraft::{Config, SnapshotPolicy};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::Result;
use crate::connection::Network;
use crate::machine::Machine;
use crate::node::Node;
use crate::processes::{Settings, end_of_input};
use crate::protocol::receive;

/// Runs a node until its input ends or it fails.
pub(crate) async fn run(settings: Settings) -> Result {
    // Segments are small and snapshots frequent, so that a short run purges and frees some log.
    let options = Options::new().segment_bytes(64 << 10);
    let config = Config {
        snapshot_policy: SnapshotPolicy::LogsSinceLast(500),
        max_in_snapshot_log_to_keep: 100,
        heartbeat_interval: 100,
        election_timeout_min: 300,
        election_timeout_max: 600,
        enable_pre_vote: Some(true),
        ..Config::default()
    };
    let store = LogStore::open_with_async(settings.dir.join("log"), &options).await?;
    let (log, machine) = (store.handle(), Machine::new(settings.dir.join("snapshot")));
    let node = Node::start(settings.id, config, Network, store, machine).await?;

    tokio::select! {
        result = accept(settings.listen().await?, &node) => result?,
        result = node.failed() => result?,
        () = end_of_input() => {}
    }
    node.shut_down().await?;
    Ok(log.close().await?)
}

async fn accept(listener: TcpListener, node: &Node) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(serve(stream, node.clone()));
    }
}

/// Answers requests until the peer leaves, or sends something else.
async fn serve(mut stream: TcpStream, node: Node) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let answer = node.answer(receive(&mut stream).await?).await?;
        stream.write_all(&answer).await?;
    }
}
