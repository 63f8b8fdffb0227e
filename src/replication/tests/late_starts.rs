//! Waits at `remote_apply`, when a standby's apply position passes records that it never applied.

use super::*;
use crate::replication::Trim;
use crate::{Mode, WaitError, WaitErrorKind};
use Durability::{On, RemoteApply};

async fn wait_applied(primary: &Primary, lsn: Lsn) -> Result<Durability, WaitErrorKind> {
    soon(primary.wait(lsn, RemoteApply)).await.map_err(|error: WaitError| error.kind())
}

/// Applies the records up to `end`, and lets the primary hear of it.
async fn apply_to(applier: &mut Applier, end: Lsn) {
    while soon(applier.next()).await.unwrap().unwrap().end() < end {}
    applier.mark_applied(end);
    settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_begins_after_a_commit_is_not_taken_to_have_applied_it() {
    let [p, slow, new] = [1, 2, 3].map(Host::new);
    let primary = p.lead(p.primary("ANY 1 (slow, new)")).await;
    let (_slow, mut applier) = slow.apply(slow.standby(&p, "slow"), Lsn::ZERO).await;
    let end = commit(&primary, "trimmed", On).await.lsn();
    let mut applied = std::pin::pin!(primary.wait(end, RemoteApply));
    assert!(is_blocked(&mut applied).await);
    assert_eq!(primary.trim(end).await.unwrap(), end);

    let _new = new.follow(new.standby(&p, "new")).await;
    commit(&primary, "later", RemoteApply).await;
    let error = soon(applied).await.unwrap_err();
    assert!(error.to_string().contains("begins after this position"), "{error}");
    assert_eq!(error.kind(), WaitErrorKind::Unverified);

    apply_to(&mut applier, end).await;
    assert_eq!(wait_applied(&primary, end).await, Ok(RemoteApply));
}

#[tokio::test(start_paused = true)]
async fn a_late_standby_puts_in_doubt_only_what_had_not_been_applied() {
    let [p, old, new] = [1, 2, 3].map(Host::new);
    let primary = p.lead(p.primary("ANY 1 (old, new)")).await;
    let (standby, mut applier) = old.apply(old.standby(&p, "old"), Lsn::ZERO).await;
    let applied = commit(&primary, "applied", On).await.lsn();
    apply_to(&mut applier, applied).await;
    let skipped = commit(&primary, "skipped", On).await.lsn();
    assert_eq!(primary.trim(skipped).await.unwrap(), skipped);
    old.crash((standby, applier));

    let _new = new.follow(new.standby(&p, "new")).await;
    commit(&primary, "later", RemoteApply).await;
    assert_eq!(wait_applied(&primary, applied).await, Ok(RemoteApply));
    assert_eq!(wait_applied(&primary, skipped).await, Err(WaitErrorKind::Unverified));
}

#[tokio::test(start_paused = true)]
async fn records_that_a_stopped_standby_lost_to_a_trim_are_not_taken_to_be_applied() {
    let [p, a] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("a")).await;
    let required = primary.require("a".parse().unwrap()).unwrap();
    let (standby, applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    let skipped = commit(&primary, "skipped", On).await.lsn();
    soon(standby.shutdown()).await.unwrap();
    drop(applier);
    assert_eq!(Trim::to(skipped).run_in(&a.disk.dir()).unwrap().start, skipped);

    let (_standby, mut applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    let later = commit(&primary, "later", On).await.lsn();
    apply_to(&mut applier, later).await;
    for _ in 0..2 {
        assert_eq!(wait_applied(&primary, skipped).await, Err(WaitErrorKind::Unverified));
        assert_eq!(wait_applied(&primary, later).await, Ok(RemoteApply));
        let error = soon(required.wait(skipped, Mode::Apply)).await.unwrap_err();
        assert_eq!(error.kind(), WaitErrorKind::Unverified);
        soon(required.wait(skipped, Mode::Flush)).await.unwrap();
        // A new connection changes none of this.
        p.port.reset();
        settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_trimmed_what_it_had_applied_still_counts_for_it_after_a_restart() {
    let [p, fast, slow] = [1, 2, 3].map(Host::new);
    let primary = p.lead(p.primary("ANY 2 (fast, slow)")).await;
    let (_slow, mut slow_applier) = slow.apply(slow.standby(&p, "slow"), Lsn::ZERO).await;
    let (mut standby, mut applier) = fast.apply(fast.standby(&p, "fast"), Lsn::ZERO).await;
    let end = commit(&primary, "trimmed", On).await.lsn();
    apply_to(&mut applier, end).await;
    assert_eq!(standby.trim(end).await.unwrap(), end);
    // In its second run it applies nothing, and so reports nothing that the third could build on.
    for _ in 0..2 {
        soon(standby.shutdown()).await.unwrap();
        (standby, applier) = fast.apply(fast.standby(&p, "fast"), Lsn::ZERO).await;
        settle().await;
    }

    let later = commit(&primary, "later", On).await.lsn();
    apply_to(&mut applier, later).await;
    apply_to(&mut slow_applier, later).await;
    assert_eq!(wait_applied(&primary, end).await, Ok(RemoteApply));
}
