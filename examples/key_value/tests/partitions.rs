//! Real partitions, both ways and one way, while the clients can still reach every node.

use std::time::Duration;

use axum::http::StatusCode;
use tokio::time::{sleep, timeout};

use super::load::Load;
use super::network::{Network, has_passed_in_a_namespace};
use super::{STUCK, watch};
use crate::Result;
use crate::client::Call;
use crate::cluster::Cluster;
use crate::machine::Change;

/// A node by its role when the partition begins.
const PRIMARY: usize = 0;
const ONE: usize = 1;
const OTHER: usize = 2;

/// What is cut, as the directions in which packets are lost.
type Partition = (&'static str, &'static [(usize, usize)]);

/// The primary can still commit through these.
const HARMLESS: [Partition; 4] = [
    ("a standby is alone", &[(ONE, PRIMARY), (PRIMARY, ONE), (ONE, OTHER), (OTHER, ONE)]),
    ("a standby has lost only the primary", &[(ONE, PRIMARY), (PRIMARY, ONE)]),
    ("a standby cannot send to the primary", &[(ONE, PRIMARY)]),
    ("a standby cannot receive", &[(PRIMARY, ONE), (OTHER, ONE)]),
];
const FATAL: [Partition; 3] = [
    ("the primary is alone", &[(PRIMARY, ONE), (ONE, PRIMARY), (PRIMARY, OTHER), (OTHER, PRIMARY)]),
    ("the primary cannot send", &[(PRIMARY, ONE), (PRIMARY, OTHER)]),
    ("the primary cannot receive", &[(ONE, PRIMARY), (OTHER, PRIMARY)]),
];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn as_root_in_namespaces_the_primary_changes_only_if_it_is_cut_off_and_the_history_is_linearizable()
-> Result {
    if has_passed_in_a_namespace(std::thread::current().name().ok_or("the test has no name")?)? {
        return Ok(());
    }
    let network = Network::new()?;
    let prefixes = [0, 1, 2].map(|node| network.prefix(node));
    let cluster = timeout(STUCK, Cluster::start_at(&network.addresses(), prefixes)).await??;
    watch(cluster, async |cluster| {
        let mut load = Load::start(cluster);
        let partitions =
            HARMLESS.map(|it| (it, false)).into_iter().chain(FATAL.map(|it| (it, true)));
        for ((name, cuts), is_fatal) in partitions {
            let primary = cluster.wait_until_healthy().await?;
            println!("{name}, with primary {primary}");
            let nodes = [primary, (primary + 1) % 3, (primary + 2) % 3];
            let (before, alarms) = (take_overs(cluster), count(cluster, nodes[ONE], ALARM));
            let attempts = attempts_of(cluster, nodes[ONE]);
            cuts.iter().try_for_each(|&(from, to)| network.cut(nodes[from], nodes[to]))?;
            if is_fatal {
                outlive_the_primary(cluster, &mut load, nodes).await?;
            } else {
                until(|| count(cluster, nodes[ONE], ALARM) > alarms).await;
                // One that reaches the other standby is told there that the primary is well.
                if !cuts.contains(&(OTHER, ONE)) {
                    until(|| attempts_of(cluster, nodes[ONE]) > attempts).await;
                }
            }
            load.progress().await?;
            cuts.iter().try_for_each(|&(from, to)| network.heal(nodes[from], nodes[to]))?;

            cluster.wait_until_healthy().await?;
            assert_eq!(take_overs(cluster) - before, usize::from(is_fatal), "{name}");
        }
        load.stop().await?;
        load.history().check()
    })
    .await
}

/// Has a write pass on the other two nodes. The old primary, which has not heard of that, must then
/// give no answer to a read.
async fn outlive_the_primary(cluster: &mut Cluster, load: &mut Load, nodes: [usize; 3]) -> Result {
    cluster.wait_for(&nodes[ONE..], |all| all.iter().any(|it| it.leading)).await?;
    let mut client = load.client(cluster);
    client.client.prefer(nodes[ONE]);
    client.write("partition", Change::Append("x".into())).await?;
    assert!(cluster.wait_for(&[nodes[PRIMARY]], |_| true).await?[0].leading);
    let (old, call) = (&cluster.members()[nodes[PRIMARY]], Call::read("partition", None));
    if let Ok(answer) = timeout(Duration::from_millis(200), cluster.http().send(old, &call)).await {
        assert_eq!(answer?.status(), StatusCode::SERVICE_UNAVAILABLE);
    }
    Ok(())
}

/// What a node's detector logs when it fires.
const ALARM: &str = "no primary has been heard";

fn count(cluster: &Cluster, node: usize, text: &str) -> usize {
    cluster.output(node).matches(text).count()
}

/// Counts the attempts that a node's detector has finished.
fn attempts_of(cluster: &Cluster, node: usize) -> usize {
    ["took over:", "nothing to do:", "cannot take over"]
        .map(|it| count(cluster, node, it))
        .iter()
        .sum()
}

fn take_overs(cluster: &Cluster) -> usize {
    (0..3).map(|node| count(cluster, node, "took over:")).sum()
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(10)).await;
    }
}
