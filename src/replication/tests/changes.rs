//! Waiting for a change in a primary's status, and the kinds that programs read in it.

use tokio::time::Instant;

use super::scripted::Scripted;
use super::*;
use crate::Ack;
use crate::replication::{AlertKind, NoVoteKind, SlotLossKind, Status, StreamKind};
use Durability::{Local, On};

/// Runs `cause` while a wait for a change is asleep, and returns the status after both. The wait
/// must end before the clock moves.
async fn after(primary: &Primary, cause: impl Future) -> Status {
    let (before, start) = (primary.status(), Instant::now());
    soon(async { tokio::join!(biased; primary.changed(&before), cause) }).await.0.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
    settle().await;
    primary.status()
}

#[tokio::test(start_paused = true)]
async fn each_change_wakes_a_waiter_at_once_and_positions_do_not() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("").max_held_bytes(0)).await;
    let status = after(&primary, primary.create_slot("s", StreamKind::Physical)).await;
    let end = fill(&primary, 3).await;
    assert!(is_blocked(primary.changed(&status)).await);

    let status = after(&primary, primary.trim(end)).await;
    assert_eq!(status.slots[0].lost_kind, Some(SlotLossKind::Trimmed));
    assert_eq!(p.client().await.unwrap().status().await.unwrap().slots, status.slots);
    after(&primary, primary.drop_slot("s")).await;

    let kind = |status: Status| status.streams[0].no_vote_kind;
    let (mut a, start) = (Scripted::connect(&p, "a").await, format!("START_REPLICATION {end}"));
    assert_eq!(kind(after(&primary, a.query(&start)).await), Some(NoVoteKind::NotListed));
    let status = after(&primary, primary.set_policy("a".parse().unwrap())).await;
    assert_eq!(p.client().await.unwrap().status().await.unwrap().streams, status.streams);
    assert_eq!(kind(status), Some(NoVoteKind::NoFlush));
    assert_eq!(kind(after(&primary, a.reply(Ack::flushed(end))).await), None);
    assert!(after(&primary, async { drop(a) }).await.streams.is_empty());

    let mut feed = Scripted::connect(&p, "feed").await;
    after(&primary, feed.query("CREATE_REPLICATION_SLOT t TEMPORARY LOGICAL text")).await;
    assert!(after(&primary, async { drop(feed) }).await.slots.is_empty());
    let mut feed = Scripted::connect(&p, "feed").await;
    let status = after(&primary, feed.query("START_REPLICATION LOGICAL 0/0")).await;
    assert_eq!(kind(status), Some(NoVoteKind::Logical));
    assert!(after(&primary, async { drop(feed) }).await.streams.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_alert_is_a_change_and_a_stopped_primary_has_no_more() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("a")).await;
    let (end, status) = (commit(&primary, "x", Local).await.lsn(), primary.status());
    let blocked = tokio::select! {
        _ = primary.wait(end, On) => panic!("no standby has the commit"),
        status = soon(primary.changed(&status)) => status.unwrap(),
    };
    assert_eq!(blocked.alerts.last().unwrap().kind, AlertKind::CommitsBlocked);

    let status = soon(primary.changed(&blocked)).await.unwrap();
    let (changed, closed) =
        tokio::join!(biased; soon(primary.changed(&status)), primary.shutdown());
    assert!(changed.is_none() && closed.is_ok());
}
