//! A primary that fails, while the other two nodes are in this process and each has a failure detector.

use std::time::{Duration, Instant};

use commitwait::replication::{Durability, Node, TakeOver, TakeOverOutcome};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, timeout};

use crate::LOAD_TIME;
use crate::command::{load, times_before};
use crate::harness::clients::{RECORD, runtime};
use crate::nodes::{Nodes, TIMEOUT};

const LIMIT: Duration = Duration::from_millis(500);

/// Returns the time from the kill or the freeze to the next commit.
pub(crate) fn failure(freezes: bool) -> Duration {
    let nodes = Nodes::new();
    let run = async { timeout(TIMEOUT, run(&nodes, freezes)).await };
    runtime().block_on(run).expect("no node has taken over")
}

async fn run(nodes: &Nodes, freezes: bool) -> Duration {
    let mut a = nodes.first_primary();
    let others = [nodes.node("b").open().await.unwrap(), nodes.node("c").open().await.unwrap()];
    block_in_place(|| nodes.wait_until_all_count());
    let (sender, mut winners) = unbounded_channel();
    let _detectors: JoinSet<_> =
        others.map(|node| detect(node, sender.clone())).into_iter().collect();
    let commits = load(&mut a);
    sleep(LOAD_TIME).await;

    let failed = Instant::now();
    if freezes {
        a.freeze()
    } else {
        a.0.kill().unwrap()
    }
    let winner = winners.recv().await.unwrap();
    let first = winner.commit(&*RECORD, Durability::On).await.unwrap();
    let resumed = Instant::now();
    // The other detector has fired too, or is about to.
    assert!(timeout(LIMIT, winners.recv()).await.is_err(), "the primary has changed twice");
    drop(a);
    assert!(
        !times_before((resumed, first.lsn()), commits).is_empty(),
        "nothing was committed before"
    );
    resumed - failed
}

async fn detect(node: Node, winners: UnboundedSender<Node>) {
    while node.primary_silent(LIMIT).await.is_ok() {
        let outcome = node.take_over(&TakeOver::default().if_no_primary(true)).await;
        if let Ok(TakeOverOutcome::TookOver(_)) = outcome {
            let _ = winners.send(node.clone());
        }
    }
}
