//! What holds back trimming, and for how long.

use super::scripted::Scripted;
use super::*;
use crate::Ack;
use crate::replication::StreamKind;
use Durability::{Local, On, RemoteApply};

#[tokio::test(start_paused = true)]
async fn trimming_never_passes_what_is_released() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a").max_held_bytes(0)).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    let released = commit(&primary, "x", On).await.lsn();
    standby.shutdown().await.unwrap();
    let end = fill(&primary, 3).await;
    assert_eq!(primary.wal().trim_blocking(end).unwrap(), FIRST);
    assert_eq!(primary.trim(end).await.unwrap(), released);
}

#[tokio::test(start_paused = true)]
async fn a_slot_keeps_the_log_for_a_standby_across_a_crash() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("")).await;
    let standby = a.follow(a.standby(&p, "a").slot("for_a")).await;
    let stored = fill(&primary, 2).await;
    settle().await;
    standby.shutdown().await.unwrap();
    p.crash(primary);

    let primary = p.lead(p.primary("").retain_bytes(0)).await;
    fill(&primary, 10).await;
    settle().await;
    assert_eq!(primary.wal().start(), stored);

    let _standby = a.follow(a.standby(&p, "a").slot("for_a")).await;
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    assert!(primary.wal().end().get() - primary.wal().start().get() < 2 * SEGMENT_BYTES);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_holds_up_nothing_and_is_cut_off_at_the_limit() {
    const HELD: u64 = 100 * SEGMENT_BYTES;
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a").retain_bytes(0).max_held_bytes(HELD)).await;
    let _standby = a.follow(a.standby(&p, "a")).await;
    let mut slow = Scripted::connect(&p, "slow").await;
    slow.query("CREATE_REPLICATION_SLOT s PHYSICAL").await.unwrap();
    slow.query(&format!("START_REPLICATION SLOT s {FIRST}")).await.unwrap();

    for round in 0..1000 {
        let end = commit(&primary, [0; 1000], RemoteApply).await.lsn();
        let kept = end.get() - primary.wal().start().get();
        assert!(kept <= HELD + 3 * SEGMENT_BYTES);
        assert!(round > 300 || primary.wal().start() == FIRST);
    }
    assert_eq!(slow.error().await.kind(), ErrorKind::Trimmed);
    settle().await;
    assert!(primary.status().slots[0].lost.as_ref().unwrap().contains("too far behind"));
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_too_far_behind_saves_its_log_starts_again_and_tells_its_applier() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("")).await;
    let (standby, mut applier) = a.apply_oldest(a.standby(&p, "a")).await;
    commit(&primary, "before the gap", Local).await;
    assert_eq!(soon(applier.next()).await.unwrap().unwrap().data(), b"before the gap");
    p.crash(primary);
    let primary = p.lead(p.bare_primary()).await;
    primary.trim(fill(&primary, 3).await).await.unwrap();
    commit(&primary, "after it", Local).await;
    primary.shutdown().await.unwrap();

    let _primary = p.lead(p.primary("")).await;
    assert_eq!(soon(applier.next()).await.unwrap_err().kind(), ErrorKind::Trimmed);
    assert_eq!(soon(applier.next()).await.unwrap().unwrap().data(), b"after it");
    assert_eq!(records(&standby.wal().unwrap()), ["after it"]);
    let (_, tail) = a.disk.files().into_iter().find(|it| it.0.starts_with("skipped-")).unwrap();
    assert!(tail.windows(14).any(|bytes| bytes == b"before the gap"));
}

#[tokio::test(start_paused = true)]
async fn a_logical_slot_resumes_after_what_its_client_has_flushed() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    commit(&primary, "before the slot", Local).await;
    let mut client = Scripted::connect(&p, "c").await;
    client
        .query("CREATE_REPLICATION_SLOT s LOGICAL \"test_decoding\" (SNAPSHOT 'nothing')")
        .await
        .unwrap();
    let first = commit(&primary, "1", Local).await.lsn();
    let second = commit(&primary, "2", Local).await.lsn();
    client.query("START_REPLICATION SLOT s LOGICAL 0/0").await.unwrap();
    assert_eq!([client.data().await.0, client.data().await.0], [first, second]);
    client.reply(Ack { write: second, ..Ack::flushed(first) }).await;
    settle().await;
    p.crash(primary);

    let _primary = p.lead(p.primary("")).await;
    assert_eq!(Scripted::stream(&p, "c", "SLOT s LOGICAL 0/0").await.data().await.0, second);
}

#[tokio::test(start_paused = true)]
async fn a_promotion_invalidates_the_slots_of_clients_that_check_no_history() {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    let _cascading = b.follow(b.standby(&a, "b").slot("ours")).await;
    commit(&primary, "x", On).await;
    Scripted::connect(&a, "pg")
        .await
        .query("CREATE_REPLICATION_SLOT theirs PHYSICAL")
        .await
        .unwrap();
    settle().await;
    standby.shutdown().await.unwrap();

    let promoted = a.lead(a.primary("b").promote(true)).await;
    let mut client = Scripted::connect(&a, "pg").await;
    let error = client.query(&format!("START_REPLICATION SLOT theirs {FIRST}")).await.unwrap_err();
    assert!(error.to_string().contains("there has been a promotion"));
    assert!(commit(&promoted, "y", On).await.is_replicated());
}

#[tokio::test(start_paused = true)]
async fn slot_commands_fail_with_the_codes_of_postgresql() {
    let p = Host::new(1);
    let _primary = p.lead(p.primary("")).await;
    let mut client = Scripted::connect(&p, "c").await;
    client.query("CREATE_REPLICATION_SLOT s PHYSICAL").await.unwrap();
    let user = Scripted::stream(&p, "other", format!("SLOT s {FIRST}")).await;
    for (command, code) in [
        ("CREATE_REPLICATION_SLOT s LOGICAL p", "42710"),
        ("CREATE_REPLICATION_SLOT \"../x\" PHYSICAL", "22023"),
        ("DROP_REPLICATION_SLOT s", "55006"),
        ("DROP_REPLICATION_SLOT t", "42704"),
        ("START_REPLICATION SLOT s 0/40000000", "55006"),
        ("START_REPLICATION 0/1000", "58P01"),
    ] {
        assert_eq!(client.query(command).await.unwrap_err().code(), code, "{command}");
    }
    drop(user);
    settle().await;
    client.query("DROP_REPLICATION_SLOT s").await.unwrap();
    assert_eq!(client.query("READ_REPLICATION_SLOT s").await.unwrap(), ["-"; 3]);
}

#[tokio::test(start_paused = true)]
async fn retention_goes_on_after_a_file_could_not_be_removed() {
    use crate::wal::storage::memory::{Fault, Op};
    let p = Host::new(1);
    let primary = p.lead(p.primary("").retain_bytes(SEGMENT_BYTES)).await;
    let disk = p.disk.clone();
    p.disk.before_each(move |op, name| {
        if op == Op::Remove && name.ends_with(".wal") {
            disk.inject(0, Fault::Error);
            disk.clear_hook();
        }
    });
    for _ in 0..10 {
        fill(&primary, 1).await;
        settle().await;
    }
    assert!(primary.wal().end().get() - primary.wal().start().get() < 4 * SEGMENT_BYTES);
    assert!(!p.disk.files().contains_key(&format!("{:016X}.wal", FIRST.get())));
}

#[tokio::test(start_paused = true)]
async fn a_new_log_has_none_of_the_slots_that_a_deleted_one_left_behind() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    fill(&primary, 1).await;
    primary.create_slot("s", StreamKind::Logical).await.unwrap();
    primary.shutdown().await.unwrap();
    let files = p.disk.files().into_keys();
    files.filter(|name| !name.ends_with(".meta")).for_each(|name| p.disk.delete(&name));

    assert_eq!(p.lead(p.primary("")).await.status().slots, []);
}

#[tokio::test(start_paused = true)]
async fn retention_catches_up_with_one_large_commit_though_nothing_follows() {
    let p = Host::new(1);
    let builder = p.primary("").log_options(tiny().buffer_bytes(128 * SEGMENT_BYTES));
    let primary = p.lead(builder.retain_bytes(2 * SEGMENT_BYTES)).await;
    for _ in 0..200 {
        primary.wal().append([7; 1000]).await.unwrap();
    }
    commit(&primary, "last", Local).await;
    settle().await;
    assert!(p.disk.files().keys().filter(|name| name.ends_with(".wal")).count() <= 5);
}
