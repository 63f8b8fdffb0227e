//! Kills a node under load, and reads back every write that any group acknowledged.

use std::time::Duration;

use crate::cluster::Cluster;
use crate::processes::Settings;
use crate::protocol::Values;
use crate::{Result, server};

/// A test binary has no `main` of ours, so a node starts through this test.
pub(crate) const NODE_ARGUMENTS: [&str; 3] =
    ["--exact", "tests::no_group_loses_an_acknowledged_write_when_a_node_is_killed", "--nocapture"];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_group_loses_an_acknowledged_write_when_a_node_is_killed() -> Result {
    if let Some(settings) = Settings::of_this_process()? {
        return server::run(settings).await;
    }
    // Clients never give up, so this turns a cluster that is stuck into a failure.
    tokio::time::timeout(Duration::from_secs(300), kill_a_node()).await?
}

async fn kill_a_node() -> Result {
    let mut cluster = Cluster::start().await?;
    let before = cluster.write(10).await?;
    let mut victim = 1;
    while cluster.groups_led_by(victim).await? == 0 {
        victim = victim % 3 + 1;
    }

    let load = tokio::spawn(cluster.write(15));
    let count = |all: &Vec<Values>| all.iter().map(Values::len).sum::<usize>();
    cluster.written.subscribe().wait_for(|all| count(all) > before + 300).await?;
    cluster.processes.kill(victim)?;
    assert_eq!(load.await??, 2500);
    assert_eq!(cluster.groups_led_by(victim).await?, 0);

    cluster.processes.start(victim)?;
    cluster.check(victim).await?;

    // With every node down at once, the writes can come only from the files.
    (1..=3).try_for_each(|id| cluster.processes.kill(id))?;
    (1..=3).try_for_each(|id| cluster.processes.start(id))?;
    for id in 1..=3 {
        cluster.check(id).await?;
    }
    Ok(())
}
