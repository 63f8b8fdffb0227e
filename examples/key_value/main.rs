//! A key-value service on three processes, with snapshots, trimming, requests that are safe to
//! retry, linearizable reads and a failure detector. `docs/key-value.md` describes its requests and its limits.
//!
//! ```sh
//! cargo run --features replication --example key_value
//! ```
//!
//! This starts three nodes, kills the primary, waits for another to take over, and then serves
//! until you press Enter. `cluster.rs` and this file are only for that; the rest is the service.

mod client;
mod cluster;
mod http;
mod machine;
mod node;
mod settings;
mod snapshot;
mod store;
#[cfg(all(test, unix))]
mod tests;

use std::io;
use std::time::Instant;

use tokio::sync::oneshot;

use self::cluster::Cluster;
use self::machine::Change;
use self::settings::Settings;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T = (), E = Error> = std::result::Result<T, E>;

#[tokio::main]
async fn main() -> Result {
    if let Some(settings) = Settings::from_environment()? {
        return run_node(settings).await;
    }
    let mut cluster = Cluster::start().await?;
    demonstrate(&mut cluster).await?;

    let primary = cluster.wait_until_healthy().await?;
    let [primary, standby] = [primary, (primary + 1) % 3].map(|node| cluster.members()[node].http);
    println!("\nTry these, and press Enter to stop the nodes:");
    println!("curl -i -X PUT -H 'Request-Id: me:1' -d red http://{primary}/keys/colour");
    println!("curl http://{primary}/keys/colour");
    println!("curl http://{standby}/keys/colour?after=POSITION");
    println!("curl http://{standby}/metrics");
    end_of_line().await;
    Ok(())
}

/// Runs a node. Its input ends with the process that started it, so that none is left behind. A
/// real service would wait for a signal instead.
async fn run_node(settings: Settings) -> Result {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    node::run(settings, end_of_line()).await
}

async fn end_of_line() {
    let (ended, end) = oneshot::channel();
    std::thread::spawn(|| ended.send(io::stdin().read_line(&mut String::new())));
    _ = end.await;
}

/// Replaces the primary between a write and its repeat. Returns the value that results.
async fn demonstrate(cluster: &mut Cluster) -> Result<Option<String>> {
    let mut client = cluster.client("demo");
    let hello = client.prepare("greeting", Change::Append("hello".into()));
    println!("a has committed a write at {}", client.write(&hello).await?.position);

    cluster.kill(0)?;
    let killed = Instant::now();
    client.write(&hello).await?;
    println!(
        "a was killed, and {:.1?} later another node has answered that write",
        killed.elapsed()
    );

    let world = client.prepare("greeting", Change::Append(", world".into()));
    let position = client.write(&world).await?.position;
    println!("it has committed another at {position}");

    cluster.start_node(0)?;
    cluster.wait_until_healthy().await?;
    client.prefer(0);
    let value = client.read("greeting", Some(position)).await?;
    println!("a is back as a standby, and reads {:?}", value.as_deref().unwrap_or_default());
    Ok(value)
}
