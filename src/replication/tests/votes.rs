//! Who gets a vote.

use super::scripted::Scripted;
use super::*;
use crate::{Ack, Mode, SyncState};
use Durability::{Local, On};

#[tokio::test(start_paused = true)]
async fn a_client_that_starts_late_votes_only_once_all_before_it_is_released() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("ANY 1 (late, a)")).await;
    let skipped = commit(&primary, "skipped", Local).await.lsn();
    let mut late = Scripted::stream(&p, "late", skipped).await;
    late.reply(Ack::flushed(skipped)).await;
    assert!(is_blocked(primary.wait(skipped, On)).await);
    let explained = primary.status().explain_wait(skipped, Mode::Flush);
    assert!(
        explained
            .contains(&format!("\"late\" does not vote: it holds the log only from {skipped}"))
    );

    // Its reply to a later record is put by, and counts with no word from it when the time comes.
    let end = commit(&primary, "held", Local).await.lsn();
    late.read_to(end).await;
    late.reply(Ack::flushed(end)).await;
    let mut early = Scripted::stream(&p, "a", FIRST).await;
    early.read_to(end).await;
    early.reply(Ack::flushed(skipped)).await;
    assert_eq!(soon(primary.wait(end, On)).await.unwrap(), On);
}

#[tokio::test(start_paused = true)]
async fn a_late_starter_votes_in_every_mode_with_no_further_word() {
    for mode in Mode::ALL {
        let p = Host::new(1);
        let primary = p.lead(p.primary("ANY 1 (late, a)")).await;
        let skipped = commit(&primary, "skipped", Local).await.lsn();
        let end = commit(&primary, "held", Local).await.lsn();
        let mut voters = Vec::new();
        for (name, from, ack) in [("late", skipped, end), ("a", FIRST, skipped)] {
            let mut voter = Scripted::stream(&p, name, from).await;
            voter.read_to(end).await;
            voter.reply(Ack::applied(ack)).await;
            voters.push(voter);
            settle().await;
        }
        assert_eq!(soon(primary.wait(end, mode.into())).await.unwrap(), mode.into(), "{mode}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fresh_client_is_given_a_start_from_which_it_may_vote() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("ANY 2 (x, y)")).await;
    let mut x = Scripted::connect(&p, "x").await;
    x.query("CREATE_REPLICATION_SLOT s PHYSICAL").await.unwrap();
    let end = fill(&primary, 3).await;
    x.query(&format!("START_REPLICATION SLOT s {FIRST}")).await.unwrap();
    x.read_to(end).await;
    x.reply(Ack::flushed(end)).await;
    settle().await;

    let mut fresh = Scripted::connect(&p, "y").await;
    assert_eq!(fresh.query("IDENTIFY_SYSTEM").await.unwrap()[2], FIRST.to_string());
    assert_eq!(fresh.query("READ_REPLICATION_SLOT s").await.unwrap()[1], FIRST.to_string());
    fresh.query(&format!("START_REPLICATION {FIRST}")).await.unwrap();
    fresh.read_to(end).await;
    fresh.reply(Ack::flushed(end)).await;
    soon(primary.wait(end, On)).await.unwrap();
    assert_eq!(
        Scripted::connect(&p, "z").await.query("IDENTIFY_SYSTEM").await.unwrap()[2],
        end.to_string()
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_only_a_slot_proves_that_another_client_holds_what_is_not_released() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("ANY 2 (x, y)")).await;
    let mut x = Scripted::connect(&p, "x").await;
    x.query("CREATE_REPLICATION_SLOT s PHYSICAL").await.unwrap();
    x.query(&format!("START_REPLICATION SLOT s {FIRST}")).await.unwrap();
    let stored = commit(&primary, "stored", Local).await.lsn();
    x.read_to(stored).await;
    x.reply(Ack::flushed(stored)).await;
    let end = commit(&primary, "not stored", Local).await.lsn();
    settle().await;
    p.crash(primary);

    let primary = p.lead(p.primary("ANY 2 (x, y)")).await;
    for (arguments, from, votes) in
        [("", stored, false), ("SLOT s", stored, true), ("SLOT s", end, false)]
    {
        let mut x = Scripted::stream(&p, "x", format!("{arguments} {from}")).await;
        x.reply(Ack::flushed(from)).await;
        settle().await;
        assert_eq!(stream(&primary, "x").unwrap().no_vote.is_none(), votes, "{arguments} {from}");
        drop(x);
        settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_logical_stream_does_not_vote_or_take_a_name() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let _standby = a.follow(a.standby(&p, "a")).await;
    settle().await;
    a.flushing.send_replace(false);
    let mut logical = Scripted::stream(&p, "a", "LOGICAL 0/0 (unreleased)").await;
    let end = commit(&primary, "x", Local).await.lsn();
    logical.data().await;
    logical.reply(Ack::applied(end)).await;
    assert!(is_blocked(primary.wait(end, On)).await);
    assert_eq!(stream(&primary, "a").unwrap().no_vote.unwrap(), "it is logical");
    a.flushing.send_replace(true);
    assert_eq!(soon(primary.wait(end, On)).await.unwrap(), On);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_loses_its_name_stops() {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let primary = p.lead(p.primary("ANY 2 (*)")).await;
    let old = a.follow(a.standby(&p, "twin")).await;
    settle().await;
    let new = b.follow(b.standby(&p, "TWIN")).await;
    settle().await;
    assert!(is_blocked(primary.commit("x", On)).await);
    refusal(&old, ErrorKind::Replaced).await;
    assert!(is_blocked(new.stopped()).await);
}

#[tokio::test(start_paused = true)]
async fn a_standby_loses_neither_name_nor_vote_nor_slot_to_a_request_that_it_gave_up_on() {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let primary = p.lead(p.primary("ANY 2 (a, b)")).await;
    let mut abandoned = Scripted::connect(&p, "a").await;
    let standby = a.follow(a.standby(&p, "a").slot("s")).await;
    let end = commit(&primary, "x", Local).await.lsn();
    settle().await;

    let start = format!("START_REPLICATION SLOT s {}", scripted::as_standby(primary.wal()));
    assert!(abandoned.query(&start).await.unwrap_err().is_transient());
    drop(abandoned);

    let _b = b.follow(b.standby(&p, "b")).await;
    assert_eq!(soon(primary.wait(end, On)).await.unwrap(), On);
    assert_eq!(primary.status().slots[0].restart, end);
    commit(&primary, "y", On).await;
    assert!(is_blocked(standby.stopped()).await);
}

#[tokio::test(start_paused = true)]
async fn a_first_standby_that_is_catching_up_holds_up_no_commit() {
    let (p, b) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("FIRST 1 (a, b)")).await;
    let _b = b.follow(b.standby(&p, "b")).await;
    fill(&primary, 60).await;
    let mut a = Scripted::stream(&p, "a", FIRST).await;
    a.reply(Ack::flushed(FIRST)).await;
    settle().await;
    let end = commit(&primary, "x", On).await.lsn();
    assert_eq!(stream(&primary, "a").unwrap().no_vote.unwrap(), "it is catching up");

    a.read_to(end).await;
    a.reply(Ack::flushed(end)).await;
    settle().await;
    let states = ["a", "b"].map(|name| stream(&primary, name).unwrap().state);
    assert_eq!(states, [SyncState::Sync, SyncState::Potential]);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_commit_can_be_explained() {
    let (p, b) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("ANY 2 (a, b)")).await;
    b.flushing.send_replace(false);
    let _b = b.follow(b.standby(&p, "b")).await;
    let end = commit(&primary, "x", Local).await.lsn();
    settle().await;
    assert_eq!(
        primary.status().explain_wait(end, Mode::Flush),
        format!(
            "the policy is ANY 2 (a, b); \"a\" is not connected; \"b\" is behind, with flush at \
             {FIRST}; 1 of the 2 needed are voting"
        )
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_refused_does_not_show_as_having_taken_a_name() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let _standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "x", On).await;
    let start = format!("START_REPLICATION SLOT missing {FIRST}");
    Scripted::connect(&p, "a").await.query(&start).await.unwrap_err();
    assert_eq!(stream(&primary, "a").unwrap().no_vote, None);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_starts_late_is_not_taken_for_a_waiting_commit() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    let end = commit(&primary, "x", On).await.lsn();
    let mut late = Scripted::stream(&p, "archive", end).await;
    late.reply(Ack::flushed(end)).await;
    settle().await;
    assert_eq!(primary.watermark(Mode::Flush).waiting(), 0);

    let began = tokio::time::Instant::now();
    primary.shutdown().await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_commit_under_the_empty_policy_says_that_it_is_only_local() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    let commit = commit(&primary, "x", On).await;
    assert_eq!((commit.durability(), commit.is_replicated()), (Local, false));
    assert_eq!(primary.wait_blocking(commit.lsn(), On).unwrap(), Local);
}

#[tokio::test(start_paused = true)]
async fn a_standby_says_why_it_is_not_streaming_until_it_is() {
    let (p, a) = (Host::new(1), Host::new(2));
    let standby = a.follow(a.standby(&p, "a")).await;
    while standby.connection_error().is_none() {
        settle().await;
    }
    assert!(format!("{standby:?}").contains("connection_error: Some("));

    let primary = p.lead(p.primary("a")).await;
    commit(&primary, "x", On).await;
    assert!(standby.connection_error().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_passes_on_the_primarys_own_vote_is_not_replicated() {
    let (host, other) = (Host::new(1), Host::new(2));
    let primary = host.lead(host.primary("ANY 1 (a, b)").name("a")).await;
    let alone = commit(&primary, "x", On).await;
    assert_eq!((alone.durability(), alone.is_replicated()), (Local, false));

    let _b = other.follow(other.standby(&host, "b")).await;
    settle().await;
    soon(primary.change_policy("ANY 2 (a, b)".parse().unwrap())).await.unwrap();
    assert_eq!(commit(&primary, "y", On).await.durability(), On);
    assert_eq!(soon(primary.wait(alone.lsn(), On)).await.unwrap(), Local);

    soon(primary.change_policy("ANY 1 (a)".parse().unwrap())).await.unwrap();
    assert_eq!(commit(&primary, "z", On).await.durability(), Local);
}
