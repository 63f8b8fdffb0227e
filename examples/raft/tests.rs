//! The clock is tokio's paused one, so elections take no time.

use std::cell::Cell;
use std::pin::pin;
use std::sync::mpsc;
use std::time::Duration;

use commitwait::watermark;
use futures::FutureExt;
use futures::future::join_all;
use raft::prelude::MessageType;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::driver::TICK;
use crate::node::Node;
use crate::progress::Progress;

/// A time that is long enough for many elections.
const LONG_TIME: Duration = Duration::from_secs(5);

/// Returns a cluster in which `"first"` is applied everywhere.
async fn settled(cluster: &Cluster) -> &Node {
    let (leader, first) = cluster.propose("first").await;
    let index = first.applied().await.unwrap();
    join_all(cluster.nodes.iter().map(|node| node.applied.wait(index))).await;
    leader
}

#[tokio::test(start_paused = true)]
async fn the_example_runs() {
    crate::cut_off_a_leader().await.unwrap();
}

#[test]
fn a_message_that_deposes_and_commits_at_once_reports_nothing() {
    for next in [None, Some(3)] {
        let (publisher, committed) = watermark(0);
        let mut progress = Progress::new(publisher);
        progress.update(Some(1), 4);
        let [kept, replaced] = [5, 6].map(|i| progress.proposal(i, committed.clone()).unwrap());
        progress.update(Some(1), 5);
        progress.update(next, 9);

        assert_eq!(committed.get().get(), 9);
        assert_eq!(kept.applied().now_or_never().unwrap().unwrap(), 5);
        assert!(replaced.applied().now_or_never().unwrap().is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_is_behind_reads_only_once_it_has_caught_up() {
    let cluster = Cluster::start().unwrap();
    let leader = settled(&cluster).await;
    let follower = cluster.nodes.iter().find(|node| node.id() != leader.id()).unwrap();
    assert!(follower.propose("refused").await.is_err());

    let id = follower.id();
    cluster.network.lose(move |m| m.to == id && m.msg_type == MessageType::MsgAppend);
    leader.propose("second").await.unwrap().committed().await.unwrap();
    let mut read = pin!(follower.read());
    assert!(timeout(LONG_TIME, &mut read).await.is_err());
    assert_eq!(follower.applied.waiting(), 1);

    cluster.network.heal();
    assert_eq!(read.await.unwrap(), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn overwritten_proposals_are_not_reported_committed() {
    let cluster = Cluster::start().unwrap();
    let old = settled(&cluster).await;
    cluster.network.isolate(old.id());
    let doomed = join_all((0..5).map(|_| old.propose("doomed"))).await;
    assert!(timeout(LONG_TIME, old.read()).await.is_err(), "a lone node served a read");

    for _ in 0..10 {
        cluster.propose("kept").await.1.committed().await.unwrap();
    }
    cluster.network.heal();
    assert_eq!(old.read().await.unwrap(), [&["first"][..], &["kept"; 10]].concat());
    for proposal in doomed.into_iter().map(Result::unwrap) {
        assert!(old.applied.get().get() >= proposal.index(), "the index alone would say yes");
        assert!(proposal.committed().await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_may_be_a_commit() {
    let cluster = Cluster::start().unwrap();
    let old = settled(&cluster).await;
    let id = old.id();
    cluster.network.lose(move |message| message.to == id);
    assert!(old.propose("unheard").await.unwrap().committed().await.is_err());

    cluster.network.heal();
    assert_eq!(old.read().await.unwrap(), ["first", "unheard"]);
}

#[tokio::test(start_paused = true)]
async fn every_reported_commit_survives_leaders_cut_off_in_mid_flight() {
    let cluster = Cluster::start().unwrap();
    let mut random = fastrand::Rng::with_seed(5);
    let mut proposals = Vec::new();
    for round in 0..30 {
        cluster.network.heal();
        sleep(LONG_TIME).await;
        let cut = random.u32(..20);
        for n in 0..20 {
            let item = format!("{round}.{n}");
            let (leader, proposal) = cluster.propose(&item).await;
            proposals.push((item, proposal));
            if n == cut {
                cluster.network.isolate(leader.id());
            }
        }
        // Sometimes the node is back before it is missed, and sometimes it is replaced.
        sleep(TICK * random.u32(..100)).await;
    }
    cluster.network.heal();
    sleep(LONG_TIME).await;

    let lists = join_all(cluster.nodes.iter().map(|node| node.read().map(Result::unwrap))).await;
    assert!(lists.iter().all(|list| *list == lists[0]));
    let (mut reported, mut overwritten) = (0, 0);
    for (item, proposal) in proposals {
        let (committed, kept) = (proposal.committed().await.is_ok(), lists[0].contains(&item));
        assert!(kept || !committed, "{item} was reported committed, and is lost");
        reported += usize::from(committed);
        overwritten += usize::from(!kept);
    }
    assert!(reported > 0 && overwritten > 0, "{reported} reported, {overwritten} overwritten");
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_to_a_retried_read_confirms_no_other_read() {
    let cluster = Cluster::start().unwrap();
    let old = settled(&cluster).await;
    let others: Vec<_> = cluster.nodes.iter().filter(|node| node.id() != old.id()).collect();
    let (reader, slow) = (others[0], others[1].id());

    // The leader confirms a read, but its answer is lost. The retries are delayed on their way to
    // it, and so are the heartbeat responses of the third node.
    let (delay, delayed) = mpsc::channel();
    let asked = Cell::new(false);
    cluster.network.lose(move |m| match m.msg_type {
        MessageType::MsgReadIndex if asked.replace(true) => delay.send(m.clone()).is_ok(),
        MessageType::MsgHeartbeatResponse if m.from == slow => delay.send(m.clone()).is_ok(),
        kind => kind == MessageType::MsgReadIndexResp,
    });
    assert!(timeout(LONG_TIME, reader.read()).await.is_err());
    let (retries, responses): (Vec<_>, Vec<_>) =
        delayed.try_iter().partition(|m| m.msg_type == MessageType::MsgReadIndex);
    let (mut plain, confirming): (Vec<_>, Vec<_>) =
        responses.into_iter().partition(|m| m.context.is_empty());
    let id = old.id();
    let arrive = |messages| {
        cluster.network.heal();
        cluster.network.send(messages);
        cluster.network.isolate(id);
    };

    // The messages that still arrive keep the old leader from noticing that it has been replaced.
    let second = loop {
        arrive(vec![plain.pop().unwrap()]);
        sleep(TICK).await;
        if let Ok(proposal) = others[0].propose("second").await {
            break proposal;
        } else if let Ok(proposal) = others[1].propose("second").await {
            break proposal;
        }
    };
    second.committed().await.unwrap();

    let mut read = pin!(old.read());
    assert!((&mut read).now_or_never().is_none());
    arrive([retries, confirming].concat());
    sleep(TICK).await;
    cluster.network.heal();
    assert_eq!(read.await.unwrap(), ["first", "second"]);
}
