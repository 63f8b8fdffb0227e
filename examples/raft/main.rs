//! A replicated list on three raft-rs nodes, whose clients wait on watermarks.
//!
//! Run it with `cargo run --example raft`. `progress.rs` is the part to copy; `docs/raft.md`
//! explains it.

mod cluster;
mod driver;
mod network;
mod node;
mod progress;
#[cfg(test)]
mod tests;

use cluster::Cluster;

type Error = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Error> {
    cut_off_a_leader().await
}

async fn cut_off_a_leader() -> Result<(), Error> {
    let cluster = Cluster::start()?;
    let (old, first) = cluster.propose("first").await;
    println!("node {} applied \"first\" at index {}", old.id(), first.applied().await?);

    cluster.network.isolate(old.id());
    let doomed = old.propose("doomed").await?;
    println!("node {} is cut off, and has taken \"doomed\" at index {}", old.id(), doomed.index());
    match doomed.committed().await {
        Ok(_) => return Err("a lone node committed".into()),
        Err(error) => println!("{error}"),
    }

    let (new, second) = cluster.propose("second").await;
    println!("node {} committed \"second\" at index {}", new.id(), second.committed().await?);

    cluster.network.heal();
    println!("node {}, now a follower, reads {:?}", old.id(), old.read().await?);
    Ok(())
}
