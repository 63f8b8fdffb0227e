//! A node's process: it opens the shards, starts a member of each group, and answers requests.

use std::io;
use std::sync::Arc;

use commitwait::openraft_0_10::LogStore;
use commitwait::wal::{Options, Shards};
use futures::future::try_join_all;
use openraft::{Config, SnapshotPolicy};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

use crate::connection::Peers;
use crate::machine::Machine;
use crate::node::Node;
use crate::processes::{Settings, end_of_input};
use crate::protocol::{Answer, Failure, Request, encode, receive};
use crate::{GROUPS, Result};

/// Runs the groups until the input ends or one of them fails.
pub(crate) async fn run(settings: Settings) -> Result {
    // Segments are small and snapshots frequent, so that a short run purges and frees some log.
    let options = Options::new().segment_bytes(64 << 10);
    let config = Config {
        snapshot_policy: SnapshotPolicy::LogsSinceLast(15),
        max_in_snapshot_log_to_keep: 5,
        heartbeat_interval: 500,
        election_timeout_min: 2000,
        election_timeout_max: 4000,
        enable_pre_vote: Some(true),
        ..Config::default()
    };
    let shards = Shards::open_with_async(settings.dir.join("log"), &options).await?;
    let peers = Peers::default();
    let start = async |group| {
        let store = LogStore::for_group(&shards, group)?;
        let machine = Machine::new(settings.dir.join(format!("snapshot-{group}")));
        Node::start(settings.id, config.clone(), peers.network(group), store, machine).await
    };
    let groups: Arc<[Node]> = try_join_all((0..GROUPS).map(start)).await?.into();

    tokio::select! {
        result = accept(settings.listen().await?, &groups) => result?,
        result = futures::future::select_all(groups.iter().map(|it| Box::pin(it.failed()))) => result.0?,
        () = end_of_input() => {}
    }
    try_join_all(groups.iter().map(Node::shut_down)).await?;
    Ok(shards.close().await?)
}

async fn accept(listener: TcpListener, groups: &Arc<[Node]>) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(serve(stream, Arc::clone(groups)));
    }
}

/// Answers each request in a task of its own, so that the groups' appends share a flush.
async fn serve(stream: TcpStream, groups: Arc<[Node]>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (input, output) = stream.into_split();
    let (mut input, output) = (BufReader::new(input), Arc::new(Mutex::new(output)));
    loop {
        let number = input.read_u64().await?;
        let (group, request): (usize, Request) = receive(&mut input).await?;
        let (node, output) = (groups.get(group).cloned(), Arc::clone(&output));
        tokio::spawn(async move {
            let answer = match node {
                Some(node) => node.answer(request).await?,
                None => encode(&Answer::<()>::Err(Failure::Invalid("no such group".into())))?,
            };
            output.lock().await.write_all(&[&number.to_be_bytes()[..], &answer].concat()).await
        });
    }
}
