//! A switchover between two nodes of this process, with `Standby::take_over`. The third node is a
//! process of the command, so that it can be frozen.

use std::sync::Arc;
use std::time::{Duration, Instant};

use commitwait::replication::{Durability, Listen, Primary, Standby, TakeOver, Url};
use tokio::sync::SetOnce;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, timeout};

use crate::harness::clients::{RECORD, runtime};
use crate::nodes::{Nodes, TIMEOUT};
use crate::{CLIENTS, LOAD_TIME, POLICY, longest_pause};

/// Returns the longest pause, from the moment that `b` is asked to take over.
pub(crate) fn switchover(freezes: bool) -> Duration {
    let nodes = Nodes::new();
    let run = async { timeout(TIMEOUT, run(&nodes, freezes)).await };
    runtime().block_on(run).expect("the switchover has stalled")
}

async fn run(nodes: &Nodes, freezes: bool) -> Duration {
    let url: Url = nodes.url().parse().unwrap();
    let listen = |name| Listen::on(nodes.address(name));
    let a = Primary::builder(nodes.dir("a")).name("a").policy(POLICY.parse().unwrap());
    let a = a.listen(listen("a")).open().await.unwrap();
    let b = Standby::builder(nodes.dir("b"), url.clone(), "b").listen(listen("b"));
    let b = b.open().await.unwrap();
    let c = nodes.standby("c");
    block_in_place(|| nodes.wait_until_all_count());

    let next = Arc::new(SetOnce::new());
    let clients: JoinSet<_> = (0..CLIENTS).map(|_| client(a.clone(), Arc::clone(&next))).collect();
    sleep(LOAD_TIME).await;
    if freezes {
        c.freeze();
    }
    sleep(LOAD_TIME).await;

    let started = Instant::now();
    let request = TakeOver::new(url.clone());
    let take_over = async { next.set(b.take_over(&request).await.unwrap()).unwrap() };
    let step_down = async {
        a.deposed().await;
        a.step_down(url).await.unwrap()
    };
    let ((), _a) = tokio::join!(take_over, step_down);
    let (commits, firsts): (Vec<_>, Vec<_>) = clients.join_all().await.into_iter().unzip();
    longest_pause(commits.concat(), started, firsts.into_iter().min().unwrap())
}

/// Commits at `old` until that fails, and then once at the new primary. Returns the times of the
/// former commits, and that of the last.
async fn client(old: Primary, new: Arc<SetOnce<Primary>>) -> (Vec<Instant>, Instant) {
    let (mut times, mut last) = (Vec::new(), None);
    while let Ok(commit) = old.commit(&*RECORD, Durability::On).await {
        times.push(Instant::now());
        last = Some(commit.lsn());
    }
    let first = new.wait().await.commit(&*RECORD, Durability::On).await.unwrap();
    assert!(last <= Some(first.range().start), "the commit at {last:?} was lost");
    (times, Instant::now())
}
