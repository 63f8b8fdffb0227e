//! Restarts, bytes sent early, promotions and rewinds.

use super::scripted::Scripted;
use super::*;
use crate::wal::View;
use crate::wal::replica::{Follower, Reason, cut};
use Durability::{Local, Off, On, RemoteApply};

/// Leaves `a` with the record "early", which `p` has sent but not flushed.
async fn sent_early(p: &Host, a: &Host) -> (Primary, Standby, Lsn) {
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(p, "a")).await;
    commit(&primary, "safe", RemoteApply).await;
    p.syncing.send_replace(false);
    let end = commit(&primary, "early", Off).await.lsn();
    soon(standby.wal().unwrap().wait(end)).await.unwrap();
    (primary, standby, end)
}

#[tokio::test(start_paused = true)]
async fn early_bytes_are_neither_committed_nor_shown_until_the_primary_has_flushed() {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let (primary, standby, end) = sent_early(&p, &a).await;
    let cascading = b.follow(b.standby(&a, "b")).await;
    let mut postgres = Scripted::stream(&p, "pg_receivewal", FIRST).await;
    assert!(is_blocked(primary.wait(end, On)).await);
    assert!(is_blocked(postgres.read_to(end)).await);

    standby.shutdown().await.unwrap();
    let standby = a.follow(a.standby(&p, "a")).await;
    settle().await;
    assert_eq!(records(&standby.wal().unwrap()), ["safe"]);
    assert!(View::open_in(&a.disk.dir()).unwrap().end() < end);
    assert!(standby.applied().get() < end && cascading.wal().unwrap().end() < end);

    p.syncing.send_replace(true);
    assert_eq!(soon(primary.wait(end, RemoteApply)).await.unwrap(), RemoteApply);
    soon(cascading.applied().wait(end)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_standby_acknowledges_only_what_another_process_could_read_after_a_kill() {
    let (p, a) = (Host::new(1), Host::new(2));
    let (primary, standby, end) = sent_early(&p, &a).await;
    settle().await;
    assert!(is_blocked(primary.watermark(crate::Mode::Write).wait(end)).await);
    assert!(stream(&primary, "a").unwrap().ack.flush < end);

    p.syncing.send_replace(true);
    soon(primary.wait(end, On)).await.unwrap();
    a.disk.kill();
    assert_eq!(records(&standby.wal().unwrap()), ["safe", "early"]);
    assert_eq!(View::open_in(&a.disk.dir()).unwrap().end(), end);
}

#[tokio::test(start_paused = true)]
async fn a_standby_is_sent_bytes_early_unless_that_is_turned_off() {
    for (setting, is_early) in [(None, true), (Some(false), false)] {
        let (p, a) = (Host::new(1), Host::new(2));
        let primary =
            p.lead(setting.into_iter().fold(p.primary("a"), |p, on| p.send_early(on))).await;
        let standby = a.follow(a.standby(&p, "a")).await;
        settle().await;

        p.syncing.send_replace(false);
        let end = commit(&primary, "early", Off).await.lsn();
        assert_eq!(!is_blocked(standby.wal().unwrap().wait(end)).await, is_early);
    }
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_is_only_killed_keeps_what_it_sent_early() {
    let (p, a) = (Host::new(1), Host::new(2));
    let (primary, standby, _) = sent_early(&p, &a).await;
    p.disk.kill();
    p.port.reset();
    drop(primary);
    p.syncing.send_replace(true);

    let primary = p.lead(p.primary("a")).await;
    commit(&primary, "later", On).await;
    assert_eq!(records(&standby.wal().unwrap()), ["safe", "early", "later"]);
}

#[tokio::test(start_paused = true)]
async fn early_bytes_that_the_primary_lost_are_discarded_and_never_applied() {
    let (p, a) = (Host::new(1), Host::new(2));
    let (primary, standby, lost) = sent_early(&p, &a).await;
    p.crash(primary);
    // A power cut may keep a write that was not synced. This one does not.
    let early = (lost.get() - FIRST.get()) as usize - 24;
    p.disk.corrupt("0000000040000000.wal", |bytes| bytes[early..].fill(0));
    standby.shutdown().await.unwrap();
    let (_standby, mut applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    assert_eq!(soon(applier.next()).await.unwrap().unwrap().data(), b"safe");

    let primary = p.lead(p.primary("a")).await;
    assert_eq!(commit(&primary, "other", On).await.lsn(), lost);
    assert_eq!(soon(applier.next()).await.unwrap().unwrap().data(), b"other");
}

#[tokio::test(start_paused = true)]
async fn a_promotion_keeps_early_bytes() {
    let (p, a) = (Host::new(1), Host::new(2));
    let (primary, standby, _) = sent_early(&p, &a).await;
    p.crash(primary);
    a.crash(standby);
    assert_eq!(records(a.lead(a.primary("").promote(true)).await.wal()), ["safe", "early"]);
}

#[tokio::test(start_paused = true)]
async fn failover_loses_no_commit_and_the_old_primary_rejoins_after_a_rewind() {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let old = p.lead(p.primary("ANY 1 (a, b)")).await;
    let (first, second) = (a.follow(a.standby(&p, "a")).await, b.follow(b.standby(&p, "b")).await);
    settle().await;
    second.shutdown().await.unwrap();
    let fork = commit(&old, "acknowledged", On).await.lsn();
    first.shutdown().await.unwrap();
    let end = commit(&old, "local only", Local).await.lsn();
    p.crash(old);

    let new = a.lead(a.primary("ANY 2 (p, b)").promote(true)).await;
    let _b = b.follow(b.standby(&a, "b")).await;
    let (rejoining, mut applier) = p.apply(p.standby(&a, "p"), Lsn::ZERO).await;
    let message = refusal(&rejoining, ErrorKind::Diverged).await;
    assert!(
        message.contains(&format!("ends at {end}")) && message.contains(&format!("ours at {fork}"))
    );
    assert!(soon(applier.next()).await.unwrap().is_none(), "it applied its own history");

    assert!(cut(&p.disk.dir(), fork, Reason::Rewind).unwrap().saved.is_some());
    let rejoined = p.follow(p.standby(&a, "p")).await;
    commit(&new, "after", RemoteApply).await;
    assert_eq!(records(&rejoined.wal().unwrap()), ["acknowledged", "after"]);
}

/// The log's records and epochs, which a refusal must leave alone.
fn contents(host: &Host) -> impl PartialEq + std::fmt::Debug + use<> {
    let dir = host.disk.dir();
    (View::open_in(&dir).unwrap().end(), dir.require_control().unwrap().epochs)
}

#[tokio::test(start_paused = true)]
async fn a_standby_of_another_log_is_refused_and_keeps_its_own() {
    let (p, q, a) = (Host::new(1), Host::new(2), Host::new(3));
    let (primary, other) = (p.lead(p.primary("a")).await, q.lead(q.primary("a")).await);
    let standby = a.follow(a.standby(&p, "a")).await;
    let end = commit(&primary, "x", On).await.lsn();
    standby.shutdown().await.unwrap();
    let before = contents(&a);

    assert_eq!(commit(&other, "y", Local).await.lsn(), end);
    let standby = a.follow(a.standby(&q, "a")).await;
    assert!(refusal(&standby, ErrorKind::Diverged).await.contains("the server has log"));
    assert!(is_blocked(other.wait(end, On)).await);
    assert_eq!(contents(&a), before);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_knows_of_a_promotion_does_not_go_back_to_the_old_primary() {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let old = p.lead(p.primary("ANY 2 (a, b)")).await;
    let (first, second) = (a.follow(a.standby(&p, "a")).await, b.follow(b.standby(&p, "b")).await);
    commit(&old, "x", On).await;
    p.crash(old);
    first.shutdown().await.unwrap();
    second.shutdown().await.unwrap();
    let _new = a.lead(a.primary("b").promote(true)).await;
    let second = b.follow(b.standby(&a, "b")).await;
    settle().await;
    second.shutdown().await.unwrap();
    let before = contents(&b);

    let _old = p.lead(p.primary("b")).await;
    let second = b.follow(b.standby(&p, "b")).await;
    settle().await;
    assert!(second.connection_error().unwrap().to_string().contains("older history"));
    assert_eq!(contents(&b), before);
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_was_rolled_back_gives_way_and_takes_nothing_from_its_standby() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "in the copy", On).await;
    let snapshot = p.disk.snapshot();
    commit(&primary, "after the copy", RemoteApply).await;
    p.crash(primary);
    p.disk.roll_back(&snapshot);

    let primary = p.lead(p.primary("a")).await;
    soon(primary.deposed()).await;
    assert!(!primary.has_successor() && is_blocked(standby.stopped()).await);
    assert_eq!(records(&standby.wal().unwrap()), ["in the copy", "after the copy"]);
}

#[tokio::test(start_paused = true)]
async fn a_cascading_standby_stores_a_new_epoch_before_its_bytes() {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let primary = p.lead(p.primary("a")).await;
    let (_a, cascading) = (a.follow(a.standby(&p, "a")).await, b.follow(b.standby(&a, "b")).await);
    soon(cascading.applied().wait(commit(&primary, "1", On).await.lsn())).await.unwrap();
    p.crash(primary);
    let primary = p.lead(p.primary("a")).await;
    soon(cascading.applied().wait(commit(&primary, "2", On).await.lsn())).await.unwrap();
    assert_eq!(cascading.status().unwrap().epoch, 2);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_behind_does_not_show_an_epoch_that_it_has_only_heard_of() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    commit(&primary, "x", Local).await;
    p.crash(primary);
    let _primary = p.lead(p.primary("a")).await;
    a.flushing.send_replace(false);
    let standby = a.follow(a.standby(&p, "a")).await;
    settle().await;
    assert_eq!(a.disk.dir().require_control().unwrap().epochs.len(), 2);
    assert_eq!(standby.status().unwrap().epoch, 1);
}

#[tokio::test(start_paused = true)]
async fn the_policy_is_kept_and_neither_listening_nor_promoting_goes_without_one() {
    let (p, a) = (Host::new(1), Host::new(2));
    let error = p.bare_primary().listen(listen()).open().await.unwrap_err();
    assert!(error.to_string().contains("needs a policy") && p.disk.files().is_empty());

    let primary = p.lead(p.primary("b")).await;
    primary.set_policy("a".parse().unwrap()).await.unwrap();
    p.crash(primary);
    let primary = p.lead(p.bare_primary().listen(listen())).await;
    assert_eq!(primary.policy().to_string(), "FIRST 1 (a)");

    let standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "x", On).await;
    standby.shutdown().await.unwrap();
    assert_eq!(a.primary("").open().await.unwrap_err().kind(), ErrorKind::Deposed);
    assert_eq!(a.bare_primary().promote(true).open().await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(a.disk.dir().require_control().unwrap().role, crate::wal::Role::Standby);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_standby_frees_a_log_that_has_not_been_checked_yet() {
    let (p, unreachable) = (Host::new(1), Host::new(2));
    drop(p.lead(p.primary("")).await);
    drop(p.follow(p.standby(&unreachable, "p")).await);
    p.primary("").open().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_claims_to_have_applied_more_than_there_is_stops() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("")).await;
    let beyond = commit(&primary, "x", On).await.lsn().checked_add(8).unwrap();
    let (standby, _applier) = a.apply(a.standby(&p, "a"), beyond).await;
    assert!(refusal(&standby, ErrorKind::Invalid).await.contains("build the state again"));
}

#[tokio::test(start_paused = true)]
async fn a_log_that_was_left_with_no_history_is_made_again() {
    let [p, new] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("")).await;
    let start = commit(&primary, "one", Local).await.lsn();

    // In format 1, a crash could leave this while a standby created its log.
    drop(Follower::create(&new.disk.dir(), &tiny(), primary.wal().id(), start, &[]).unwrap());
    let standby = new.follow(new.standby(&p, "new")).await;
    soon(standby.applied().wait(commit(&primary, "two", Local).await.lsn())).await.unwrap();
    assert_eq!(records(&standby.wal().unwrap()), ["one", "two"]);
}
