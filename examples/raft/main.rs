//! A key-value service that fails over by itself: openraft on commitwait's log store, with a process
//! for each node, over TCP.
//!
//! ```sh
//! cargo run --features openraft-0_10 --example raft
//! ```
//!
//! This starts three nodes, kills their leader, adds a fourth, and reads on each. The parts to copy
//! are `server.rs`, `node.rs` and `machine.rs`. Nothing here is authenticated, so the nodes listen on
//! loopback.

mod client;
mod cluster;
mod connection;
mod machine;
mod network;
mod node;
mod processes;
mod protocol;
mod server;
#[cfg(test)]
mod tests;

use futures::future::try_join_all;

use self::cluster::Cluster;
use self::processes::Settings;
use self::protocol::{Answer, Values};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result {
    if let Some(settings) = Settings::of_this_process()? {
        return server::run(settings).await;
    }
    let mut cluster = Cluster::start().await?;
    let mut written = write(&cluster, "before").await?;
    let first = cluster.client().leader().await?;
    println!(
        "node {} leads term {}, and has committed {} writes",
        first.id,
        first.term,
        written.len()
    );

    cluster.processes.kill(first.id)?;
    written.extend(write(&cluster, "after").await?);
    let next = cluster.client().leader().await?;
    println!("node {} was killed, and node {} leads term {}", first.id, next.id, next.term);

    cluster.processes.start(first.id)?;
    let added = cluster.add_member().await?;
    println!("node {} is back, and node {added} has joined", first.id);

    for id in cluster.ids() {
        cluster.check(id, &written).await?;
        println!("node {id} has all {} writes", written.len());
    }
    Ok(())
}

/// Sets 1,000 keys from ten clients, and returns them with their values.
async fn write(cluster: &Cluster, prefix: &str) -> Result<Values> {
    let pairs: Vec<_> = (0..1000).map(|n| (format!("{prefix}-{n}"), n.to_string())).collect();
    let clients = pairs.chunks(100).map(async |pairs| {
        let mut client = cluster.client();
        for (key, value) in pairs {
            client.set(key, value).await?;
        }
        Answer::Ok(())
    });
    try_join_all(clients).await?;
    Ok(pairs.into_iter().collect())
}
