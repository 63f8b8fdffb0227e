//! Policies that a primary's commits choose.

use std::pin::pin;

use super::scripted::Scripted;
use super::*;
use crate::replication::{AlertKind, PrimaryRequirement};
use crate::{Ack, Mode, WaitErrorKind};
use Durability::{Local, Off, On};

fn require(primary: &Primary, policy: &str) -> PrimaryRequirement {
    primary.require(policy.parse().unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_waiting_requirement_holds_the_log_and_is_reported() {
    for own in ["a", ""] {
        events::record();
        let [p, a, far] = [1, 2, 3].map(Host::new);
        let primary = p.lead(p.primary(own).max_held_bytes(0)).await;
        let _a = a.follow(a.standby(&p, "a")).await;
        let payments = require(&primary, "ANY 1 (a) AND ANY 1 (far)");
        let mut payment = pin!(payments.commit("pay", Mode::Flush));
        assert!(tokio::time::timeout(Duration::from_secs(5), &mut payment).await.is_err());
        let reason = events::only("commits are blocked");
        assert!(reason.contains("for a requirement") && reason.contains("ANY 1 (far) is short"));
        assert!(!reason.contains("does not vote"), "{reason}");
        assert_eq!(primary.status().alerts[0].kind, AlertKind::CommitsBlocked);

        fill(&primary, 3).await;
        let end = commit(&primary, "click", On).await.lsn();
        assert_eq!(primary.trim(end).await.unwrap(), FIRST);
        let standby = far.follow(far.standby(&p, "far")).await;
        assert_eq!(soon(payment).await.unwrap().durability(), On);
        settle().await;
        assert_eq!(records(&standby.wal().unwrap())[0], "pay");
        assert_eq!((primary.trim(end).await.unwrap(), primary.status().alerts), (end, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_was_trimmed_before_its_wait_began_has_an_unknown_outcome() {
    let [p, a, far] = [1, 2, 3].map(Host::new);
    let primary = p.lead(p.primary("a")).await;
    let _a = a.follow(a.standby(&p, "a")).await;
    let [payments, either] = ["far", "ANY 1 (a, far)"].map(|policy| require(&primary, policy));
    let trimmed = commit(&primary, "trimmed", On).await.lsn();
    assert_eq!(primary.trim(trimmed).await.unwrap(), trimmed);

    let _far = far.follow(far.standby(&p, "far")).await;
    soon(payments.commit("later", Mode::Flush)).await.unwrap();
    let error = soon(payments.wait(trimmed, Mode::Flush)).await.unwrap_err();
    assert!(error.to_string().contains("begins after this position"), "{error}");
    assert!(payments.wait_blocking_timeout(trimmed, Mode::Flush, Duration::ZERO).is_err());
    assert!(soon(either.wait(trimmed, Mode::Flush)).await.unwrap().is_replicated());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_lacks_part_of_an_awaited_commit_does_not_confirm_it() {
    let [p, a] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("ANY 1 (a, late)")).await;
    let _a = a.follow(a.standby(&p, "a")).await;
    let payments = require(&primary, "late");
    let paid = commit(&primary, [1; 100], On).await.range();
    let end = commit(&primary, "click", On).await.lsn();
    let mut payment = Box::pin(payments.wait(paid.end, Mode::Flush));
    assert!(is_blocked(&mut payment).await);

    let mut late = Scripted::connect(&p, "late").await;
    assert_eq!(late.query("IDENTIFY_SYSTEM").await.unwrap()[2], FIRST.to_string());
    late.query(&format!("START_REPLICATION {}", Lsn::new(paid.start.get() + 64))).await.unwrap();
    late.read_to(end).await;
    late.reply(Ack::flushed(end)).await;
    assert_eq!(soon(payment).await.unwrap_err().kind(), WaitErrorKind::Unverified);
    soon(payments.wait(end, Mode::Flush)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_blocked_requirement_takes_no_vote_that_the_primarys_own_policy_needs() {
    for own in ["a", "ANY 1 (a, down)"] {
        let p = Host::new(1);
        let primary = p.lead(p.primary(own)).await;
        let payments = require(&primary, "ANY 1 (a) AND ANY 1 (far)");
        let paid = commit(&primary, "pay", Local).await.lsn();
        let mut payment = pin!(payments.wait(paid, Mode::Flush));
        assert!(is_blocked(&mut payment).await);

        // A client without a slot starts each stream where its last one ended.
        let mut end = FIRST;
        for _ in 0..2 {
            let mut a = Scripted::stream(&p, "a", end).await;
            end = commit(&primary, "click", Local).await.lsn();
            a.read_to(end).await;
            a.reply(Ack::flushed(end)).await;
            assert_eq!(soon(primary.wait(end, On)).await.unwrap(), On);
        }
        assert!(is_blocked(&mut payment).await);

        // The first stream's client has acknowledged the payment.
        let mut a = Scripted::stream(&p, "a", end).await;
        let mut far = Scripted::stream(&p, "far", FIRST).await;
        end = commit(&primary, "click", Local).await.lsn();
        for client in [&mut a, &mut far] {
            client.read_to(end).await;
            client.reply(Ack::flushed(end)).await;
        }
        soon(payment).await.unwrap();
        soon(payments.wait(end, Mode::Flush)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_requirement_waits_for_the_local_disk() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("").send_early(true)).await;
    let requirement = require(&primary, "a");
    // This peer acknowledges what the primary has not flushed.
    let mut a = Scripted::stream(&p, "a", scripted::as_standby(primary.wal())).await;
    p.flushing.send_replace(false);
    let end = commit(&primary, "x", Off).await.lsn();
    primary.wal().steps().write_step();
    a.read_to(end).await;
    a.reply(Ack::flushed(end)).await;
    let error =
        requirement.wait_timeout(end, Mode::Flush, Duration::from_secs(5)).await.unwrap_err();
    assert_eq!((error.kind(), requirement.released(Mode::Flush)), (WaitErrorKind::TimedOut, end));
    p.flushing.send_replace(true);
    soon(requirement.wait(end, Mode::Flush)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_requirement_asks_standbys_for_their_writes() {
    let [p, a] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    let requirement = require(&primary, "a");
    settle().await;

    // Until a commit waits for a write, a standby reports one only with its flush.
    a.flushing.send_replace(false);
    let end = commit(&primary, "y", Local).await.lsn();
    settle().await;
    standby.wal().unwrap().steps().write_step();
    soon(requirement.wait(end, Mode::Write)).await.unwrap();
    assert!(requirement.released(Mode::Flush) < end);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_gives_a_requirement_time_and_then_ends_its_waits() {
    let [p, a] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("")).await;
    let [soon_there, never_there] = ["a", "b"].map(|name| require(&primary, name));
    let end = commit(&primary, "x", Local).await.lsn();
    let late_standby = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        a.follow(a.standby(&p, "a")).await
    };
    let (kept, ended, closed, _a) = tokio::join!(
        biased;
        soon_there.wait(end, Mode::Flush),
        never_there.wait(end, Mode::Flush),
        primary.shutdown(),
        late_standby
    );
    assert!(kept.is_ok() && closed.is_ok());
    assert_eq!(ended.unwrap_err().kind(), WaitErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_new_member_is_awaited_by_name_across_its_restart() {
    let [p, new] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("")).await;
    let mark = primary.standby_watermark("new", Mode::Flush).unwrap();
    for _ in 0..2 {
        let end = fill(&primary, 1).await;
        assert!(is_blocked(mark.wait(end)).await);
        let standby = new.follow(new.standby(&p, "new")).await;
        soon(mark.wait(end)).await.unwrap();
        standby.shutdown().await.unwrap();
    }
}
