//! A sharded key-value service: 100 Raft groups on three nodes. Each node is a process that keeps all
//! its groups in one `Shards`, so they share each sync.
//!
//! ```sh
//! cargo run --features openraft-0_10 --example multi_raft
//! ```
//!
//! This writes to every group, kills a node, writes again, and reads all of it on each node. The part
//! to copy is `server.rs`. What one group does is the same as in the example `raft`, whose files this
//! one uses. Nothing here is authenticated, so the nodes listen on loopback.

#[path = "../raft/client.rs"]
mod client;
mod cluster;
mod connection;
#[path = "../raft/machine.rs"]
mod machine;
#[path = "../raft/network.rs"]
mod network;
#[path = "../raft/node.rs"]
mod node;
#[path = "../raft/processes.rs"]
mod processes;
#[path = "../raft/protocol.rs"]
mod protocol;
mod server;
#[cfg(test)]
mod tests;

use self::cluster::Cluster;
use self::processes::Settings;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const GROUPS: u64 = 100;

#[tokio::main]
async fn main() -> Result {
    if let Some(settings) = Settings::of_this_process()? {
        return server::run(settings).await;
    }
    let mut cluster = Cluster::start().await?;
    let written = cluster.write(10).await?;
    let led = cluster.groups_led_by(1).await?;
    println!("{GROUPS} groups have committed {written} writes, and node 1 leads {led} of them");

    cluster.processes.kill(1)?;
    let written = cluster.write(10).await?;
    println!("node 1 was killed, and the groups have now committed {written} writes");

    cluster.processes.start(1)?;
    for id in 1..=3 {
        cluster.check(id).await?;
        println!("node {id} has all {written} writes");
    }
    Ok(())
}
