//! A full disk is mended with the product alone: by a restart that trims, or by a trim of the
//! stopped log.

use super::*;
use crate::replication::store::Stored;
use crate::replication::{AlertKind, StreamKind, Trim};
use crate::wal::replica::Summary;
use Durability::{Local, On};

/// Room for about fifty segments, beside what a log leaves free.
const CAPACITY: u64 = 456 << 10;

fn epoch(host: &Host) -> u64 {
    host.disk.dir().require_control().unwrap().epochs.last().unwrap().counter
}

/// Commits until the primary's log stops, and returns the end of the last commit.
async fn fill_disk(primary: &Primary, durability: Durability) -> Lsn {
    let mut end = FIRST;
    while let Ok(commit) = soon(primary.commit([7; 1000], durability)).await {
        end = commit.lsn();
    }
    assert!(primary.status().alerts.iter().any(|alert| alert.kind == AlertKind::DiskFull));
    end
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_filled_its_disk_goes_on_when_it_is_restarted_with_retention() {
    // In half of the runs, something else has taken the space that the log had left free.
    for (policy, is_packed) in [("", false), ("", true), ("a", false), ("a", true)] {
        let (p, a) = (Host::new(1), Host::new(2));
        p.disk.set_capacity(Some(CAPACITY));
        let primary = p.lead(p.primary(policy)).await;
        let _standby = a.follow(a.standby(&p, "a")).await;
        let end = fill_disk(&primary, On).await;
        p.crash(primary);
        if is_packed {
            p.disk.set_capacity(Some(p.disk.used_bytes() + 100));
            p.primary(policy).open().await.unwrap_err();
            assert_eq!(epoch(&p), 1);
            // The trim frees less than the spare space that a log needs in order to grow.
            let primary = p.lead(p.primary(policy).retain_bytes(SEGMENT_BYTES)).await;
            assert!(primary.wal().start() > FIRST && primary.wal().end() == end);
            continue;
        }
        let primary = p.lead(p.primary(policy).retain_bytes(4 * SEGMENT_BYTES)).await;
        assert_eq!((primary.wal().end(), epoch(&p)), (end, 2));
        settle().await;
        for _ in 0..400 {
            commit(&primary, [7; 1000], On).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_filled_its_disk_applies_and_trims_before_it_takes_more() {
    let (p, a) = (Host::new(1), Host::new(2));
    a.disk.set_capacity(Some(CAPACITY));
    let primary = p.lead(p.primary("")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    let end = fill(&primary, 70).await;
    assert!(refusal(&standby, ErrorKind::Log).await.contains("No space left"));
    drop(standby);

    let builder = a.standby(&p, "a").retain_bytes(SEGMENT_BYTES);
    let (standby, mut applier) = a.apply(builder, Lsn::ZERO).await;
    settle().await;
    assert_eq!(standby.wal().unwrap().start(), FIRST, "it trimmed what was not applied");
    while standby.applied().get() < end {
        let record = soon(applier.next()).await.unwrap().unwrap().end();
        applier.mark_applied(record);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_log_is_trimmed_only_as_far_as_is_safe_unless_that_is_forced() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    fill(&primary, 2).await;
    commit(&primary, "before the slot", On).await;
    let held = primary.create_slot("s", StreamKind::Logical).await.unwrap();
    fill(&primary, 2).await;
    let released = commit(&primary, "released", On).await.lsn();
    standby.shutdown().await.unwrap();
    let end = fill(&primary, 2).await;
    let trim = |trim: Trim| trim.run_in(&p.disk.dir());
    assert!(trim(Trim::to(end)).unwrap_err().to_string().contains("open in another writer"));
    primary.shutdown().await.unwrap();

    assert!(trim(Trim::to(end.get() + 8)).unwrap_err().to_string().contains("the log ends at"));
    p.disk.set_capacity(Some(p.disk.used_bytes()));
    let trimmed = trim(Trim::to(end)).unwrap();
    assert!(trimmed.start == held && trimmed.held_back.unwrap().contains("slot s"));
    p.disk.set_capacity(None);
    let mut stored =
        Stored::load(&p.disk.dir(), &Summary::load(&p.disk.dir()).unwrap().unwrap()).unwrap();
    stored.progress.holds = Default::default();
    stored.store(&p.disk.dir(), &p.disk.dir()).unwrap();
    let trimmed = trim(Trim::retaining(0)).unwrap();
    assert!(
        trimmed.start == released
            && trimmed.held_back.unwrap().contains("not known to be released")
    );
    p.disk.set_capacity(Some(p.disk.used_bytes()));
    let trimmed = trim(Trim::to(Lsn::MAX).force(true)).unwrap();
    assert_eq!((trimmed.start, trimmed.held_back, epoch(&p)), (end, None, 1));
    assert!(trimmed.overridden.unwrap().contains("not known to be released"));

    p.disk.set_capacity(None);
    let (primary, b) = (p.lead(p.primary("a")).await, Host::new(3));
    let _standby = b.follow(b.standby(&p, "a")).await;
    assert!(commit(&primary, "next", On).await.is_replicated());
    assert_eq!(
        soon(primary.wait(end, On)).await.unwrap_err().kind(),
        crate::WaitErrorKind::Unverified
    );
}

#[tokio::test(start_paused = true)]
async fn retention_keeps_a_log_going_on_a_disk_that_holds_only_two_segments() {
    let (p, segment_bytes) = (Host::new(1), 64 << 10);
    p.disk.set_capacity(Some((256 << 10) + 5 * segment_bytes / 2));
    let options = tiny().segment_bytes(segment_bytes);
    let primary = p.lead(p.bare_primary().log_options(options).retain_bytes(4096)).await;
    for _ in 0..400 {
        commit(&primary, [7; 1000], Local).await;
        settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_promotion_on_a_full_disk_keeps_what_is_not_released() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("ANY 2 (a, b)")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    fill(&primary, 4).await;
    settle().await;
    standby.shutdown().await.unwrap();

    // Opening frees the segment that was made ahead of need.
    a.disk.set_capacity(Some(a.disk.used_bytes() - SEGMENT_BYTES));
    let error = a.primary("b").promote(true).retain_bytes(0).open().await.unwrap_err();
    assert!(error.to_string().contains("trim the log"), "{error}");
    assert_eq!(a.disk.dir().require_control().unwrap().start, FIRST.get());
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_filled_its_disk_comes_back_as_a_standby_with_retention() {
    let (p, a) = (Host::new(1), Host::new(2));
    p.disk.set_capacity(Some(CAPACITY));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    fill_disk(&primary, On).await;
    standby.shutdown().await.unwrap();
    p.crash(primary);

    let primary = a.lead(a.primary("p").promote(true)).await;
    fill(&primary, 3).await;
    let _standby = p.follow(p.standby(&a, "p").retain_bytes(SEGMENT_BYTES)).await;
    commit(&primary, "next", On).await;
}

#[tokio::test(start_paused = true)]
async fn a_trim_of_a_running_primary_is_not_taken_for_a_forced_one_after_a_crash() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let _standby = a.follow(a.standby(&p, "a")).await;
    let end = commit(&primary, "released", On).await.lsn();
    assert_eq!(primary.trim(end).await.unwrap(), end);
    p.crash(primary);
    let primary = p.lead(p.primary("a")).await;
    assert_eq!(soon(primary.wait(end, On)).await.unwrap(), On);
}

#[tokio::test(start_paused = true)]
async fn the_alert_ends_when_something_else_frees_space() {
    let p = Host::new(1);
    p.disk.set_capacity(Some(256 << 10));
    let builder = p.primary("").retain_bytes(1 << 20);
    let _primary = p.lead(builder).await;
    let mut client = p.client().await.unwrap();
    assert_eq!(client.status().await.unwrap().alerts[0].kind, AlertKind::DiskFull);
    p.disk.set_capacity(None);
    assert_eq!(client.status().await.unwrap().alerts, []);
}

#[tokio::test(start_paused = true)]
async fn a_disk_with_no_room_for_the_progress_stops_no_commit() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a").send_early(false)).await;
    let _standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "first", On).await;
    settle().await;
    let stored = p.disk.files()["progress.meta"].clone();
    p.disk.set_capacity(Some(p.disk.used_bytes()));
    for _ in 0..2 {
        commit(&primary, "more", On).await;
        settle().await;
    }
    assert_eq!(p.disk.files()["progress.meta"], stored);
}
