//! Waits for records that a standby's positions pass, but that it never stored or never applied.

use super::*;
use crate::replication::Trim;
use crate::wal::replica::{Reason, cut};
use crate::{Mode, Policy, WaitError, WaitErrorKind};
use Durability::{Local, On, RemoteApply};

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
    primary.set_policy(Policy::none()).await.unwrap();
    assert_eq!(wait_applied(&primary, skipped).await, Ok(Local));
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_has_left_still_counts_for_what_it_applied() {
    let [p, a, new] = [1, 2, 3].map(Host::new);
    let primary = p.lead(p.primary("a")).await;
    let (standby, mut applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    let end = commit(&primary, "trimmed", On).await.lsn();
    assert_eq!(primary.trim(end).await.unwrap(), end);
    let _new = new.follow(new.standby(&p, "unlisted")).await;
    settle().await;

    apply_to(&mut applier, end).await;
    a.crash((standby, applier));
    settle().await;
    assert_eq!(wait_applied(&primary, end).await, Ok(RemoteApply));
}

#[tokio::test(start_paused = true)]
async fn two_copies_under_one_name_do_not_cover_the_gap_between_them() {
    let [p, old, new] = [1, 2, 3].map(Host::new);
    let primary = p.lead(p.primary("a")).await;
    let (standby, mut applier) = old.apply(old.standby(&p, "a"), Lsn::ZERO).await;
    let applied = commit(&primary, "applied", On).await.lsn();
    apply_to(&mut applier, applied).await;
    let skipped = commit(&primary, "skipped", On).await.lsn();
    assert_eq!(primary.trim(skipped).await.unwrap(), skipped);
    old.crash((standby, applier));

    let standby = new.follow(new.standby(&p, "a")).await;
    let later = commit(&primary, "later", RemoteApply).await.lsn();
    new.crash(standby);
    settle().await;
    assert_eq!(wait_applied(&primary, skipped).await, Err(WaitErrorKind::Unverified));
    for lsn in [applied, later] {
        assert_eq!(wait_applied(&primary, lsn).await, Ok(RemoteApply));
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_with_no_applier_has_not_applied_what_it_did_not_trim_itself() {
    let [p, a] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("a")).await;
    let (standby, applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    let skipped = commit(&primary, "skipped", On).await.lsn();
    soon(standby.shutdown()).await.unwrap();
    drop(applier);
    assert_eq!(Trim::to(skipped).run_in(&a.disk.dir()).unwrap().start, skipped);

    let _standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "later", RemoteApply).await;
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

    let (_standby, mut applier) = a.apply_oldest(a.standby(&p, "a")).await;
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
async fn a_standby_has_not_applied_what_was_trimmed_from_the_log_that_it_was_given() {
    for source in ["another standby", "itself, restored", "the primary", "the primary, rewound"] {
        let [p, a, other, copy, nobody] = [1, 2, 3, 4, 5].map(Host::new);
        let primary = p.lead(p.primary("a")).await;
        let running = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
        let name = if source == "itself, restored" { "a" } else { "other" };
        let skipped = commit(&primary, "skipped", On).await.lsn();
        a.crash(running);
        if source.starts_with("the primary") {
            assert_eq!(primary.trim(skipped).await.unwrap(), skipped);
            copy.disk.restore(p.disk.files());
        } else {
            // The primary never hears that this standby has applied the record.
            let (standby, _applier) = other.apply(other.standby(&p, name), Lsn::ZERO).await;
            settle().await;
            soon(standby.shutdown()).await.unwrap();
            let standby = other.follow(other.standby(&nobody, name)).await;
            assert_eq!(standby.trim(skipped).await.unwrap(), skipped, "{source}");
            soon(standby.shutdown()).await.unwrap();
            copy.disk.restore(other.disk.files());
        }
        if source.ends_with("rewound") {
            cut(&copy.disk.dir(), skipped, Reason::Rewind).unwrap();
        }

        // The second run no longer finds the earlier role, name or flag.
        let first = copy.standby(&p, "a").restored(name == "a");
        let (standby, _applier) = copy.apply_oldest(first).await;
        settle().await;
        soon(standby.shutdown()).await.unwrap();
        let (_standby, mut applier) = copy.apply_oldest(copy.standby(&p, "a")).await;
        apply_to(&mut applier, commit(&primary, "later", On).await.lsn()).await;
        let outcome = wait_applied(&primary, skipped).await;
        assert_eq!(outcome, Err(WaitErrorKind::Unverified), "{source}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_trims_nothing_unreleased_so_a_copy_of_it_holds_all_that_is_awaited() {
    let [p, b, copy] = [1, 2, 3].map(Host::new);
    let primary = p.lead(p.primary("ANY 2 (a, b)")).await;
    let standby = b.follow(b.standby(&p, "b").apply_unreleased(true)).await;
    let end = commit(&primary, "only on b", Local).await.lsn();
    soon(standby.applied().wait(end)).await.unwrap();
    assert_eq!(standby.trim(end).await.unwrap(), FIRST);
    soon(standby.shutdown()).await.unwrap();
    assert_eq!(Trim::to(end).run_in(&b.disk.dir()).unwrap().start, FIRST);
    copy.disk.restore(b.disk.files());

    let (_b, a) = (b.follow(b.standby(&p, "b")).await, copy.follow(copy.standby(&p, "a")).await);
    assert_eq!(soon(primary.wait(end, On)).await.unwrap(), On);
    assert_eq!(records(&a.wal().unwrap()), ["only on b"]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_primary_votes_but_has_not_stored_what_was_trimmed_from_it() {
    for has_name in [true, false] {
        let [p, b, copy] = [1, 2, 3].map(Host::new);
        let builder = p.primary("ANY 1 (a, b)");
        let primary = p.lead(if has_name { builder.name("p") } else { builder }).await;
        let required = primary.require("a".parse().unwrap()).unwrap();
        let standby = b.follow(b.standby(&p, "b")).await;
        let trimmed = commit(&primary, "trimmed", On).await.lsn();
        assert_eq!(primary.trim(trimmed).await.unwrap(), trimmed);
        b.crash(standby);
        copy.disk.restore(p.disk.files());

        let _a = copy.follow(copy.standby(&p, "a")).await;
        let later = commit(&primary, "later", On).await.lsn();
        soon(required.wait(later, Mode::Flush)).await.unwrap();
        let error = soon(required.wait(trimmed, Mode::Flush)).await.unwrap_err();
        assert_eq!(error.kind(), WaitErrorKind::Unverified, "{has_name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_applier_that_resumes_from_a_position_has_applied_what_was_trimmed_before_it() {
    let [p, a] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("a")).await;
    let (standby, _applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    let end = commit(&primary, "in a snapshot", On).await.lsn();
    soon(standby.shutdown()).await.unwrap();
    assert_eq!(Trim::to(end).run_in(&a.disk.dir()).unwrap().start, end);

    let _resumed = a.apply(a.standby(&p, "a"), end).await;
    assert_eq!(wait_applied(&primary, end).await, Ok(RemoteApply));
}
