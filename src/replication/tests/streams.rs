//! Our own standbys, while nobody changes history.

use std::time::Duration;

use super::scripted::{Scripted, put_reply};
use super::*;
use crate::replication::proto::wire::backend::Message;
use crate::wal::storage::memory::Fault;
use crate::wal::{AppendError, CommitError};
use crate::{Ack, Mode};
use Durability::{Local, Off, On, RemoteApply, RemoteWrite};

#[tokio::test(start_paused = true)]
async fn each_level_waits_for_its_own_step() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    p.flushing.send_replace(false);
    let end = commit(&primary, "x", Off).await.lsn();
    assert!(is_blocked(primary.wait(end, Local)).await);
    p.flushing.send_replace(true);
    assert_eq!(soon(primary.wait(end, Local)).await.unwrap(), Local);

    a.flushing.send_replace(false);
    let (standby, mut applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    assert!(is_blocked(primary.wait(end, RemoteWrite)).await);
    standby.wal().unwrap().steps().write_step();
    assert_eq!(soon(primary.wait(end, RemoteWrite)).await.unwrap(), RemoteWrite);
    assert!(is_blocked(primary.wait(end, On)).await);
    a.flushing.send_replace(true);
    assert_eq!(soon(primary.wait(end, On)).await.unwrap(), On);

    assert_eq!(soon(applier.next()).await.unwrap().unwrap().data(), b"x");
    assert!(is_blocked(primary.wait(end, RemoteApply)).await);
    applier.mark_applied(Lsn::MAX);
    assert_eq!(soon(primary.wait(end, RemoteApply)).await.unwrap(), RemoteApply);
    assert_eq!(standby.applied().get(), end);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_stored_a_commit_reports_it_as_soon_as_it_is_back() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    a.flushing.send_replace(false);
    let end = commit(&primary, "x", Local).await.lsn();
    settle().await;
    p.port.silence();
    a.flushing.send_replace(true);
    assert!(is_blocked(primary.wait(end, On)).await);

    a.crash(standby);
    let _standby = a.follow(a.standby(&p, "a")).await;
    assert_eq!(soon(primary.wait(end, On)).await.unwrap(), On);
    assert_eq!(stream(&primary, "a").unwrap().reads, Default::default(), "it was sent nothing");
}

#[tokio::test(start_paused = true)]
async fn a_standby_gives_up_on_a_silent_server_and_connects_again() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let builder = a.standby(&p, "a").slot("a").peer_timeout(Some(Duration::from_secs(20)));
    let _standby = a.follow(builder).await;
    commit(&primary, "before", On).await;
    tokio::time::sleep(Duration::from_secs(600)).await;
    assert_eq!(primary.status().streams.len(), 1, "an idle connection was dropped");
    p.port.silence();
    assert!(commit(&primary, "after", On).await.is_replicated());
}

#[tokio::test(start_paused = true)]
async fn a_standby_catches_up_from_files_and_then_reads_from_the_buffers() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    fill(&primary, 50).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "caught up", RemoteApply).await;
    let from_files = stream(&primary, "a").unwrap().reads.file_bytes;
    assert!(from_files > 40 * SEGMENT_BYTES);
    for _ in 0..100 {
        commit(&primary, [1; 300], RemoteApply).await;
    }
    assert_eq!(stream(&primary, "a").unwrap().reads.file_bytes, from_files);
    assert_eq!(records(&standby.wal().unwrap()), records(primary.wal()));
}

#[tokio::test(start_paused = true)]
async fn a_new_standby_joins_a_trimmed_log_and_serves_it_on() {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let primary = p.lead(p.primary("")).await;
    let start = primary.trim(fill(&primary, 3).await).await.unwrap();
    assert_ne!(start.get() % SEGMENT_BYTES, 0);
    primary.set_policy("a".parse().unwrap()).await.unwrap();

    let (_a, last) = (a.follow(a.standby(&p, "a")).await, b.follow(b.standby(&a, "b")).await);
    let end = commit(&primary, "kept", On).await.lsn();
    soon(last.applied().wait(end)).await.unwrap();
    assert_eq!(records(&last.wal().unwrap()), ["kept"]);

    // PostgreSQL's clients start at a segment's boundary.
    let gap = start.get() % SEGMENT_BYTES;
    let bytes = Scripted::stream(&b, "pg", Lsn::new(start.get() - gap)).await.read_to(end).await;
    assert!(bytes[..gap as usize].iter().all(|&byte| byte == 0));
    assert_eq!(bytes[gap as usize..], Scripted::stream(&p, "pg", start).await.read_to(end).await);
}

#[tokio::test(start_paused = true)]
async fn records_are_applied_again_from_the_position_given() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    let first = commit(&primary, "1", On).await.lsn();
    soon(primary.commit_unit(&["2", "3"], On)).await.unwrap();
    primary.shutdown().await.unwrap();
    settle().await;
    standby.shutdown().await.unwrap();

    let (standby, mut applier) = a.apply(a.standby(&p, "a"), first).await;
    for (data, ends_unit) in [(b"2", false), (b"3", true)] {
        let record = soon(applier.next()).await.unwrap().unwrap();
        assert_eq!((record.data(), record.ends_unit()), (&data[..], ends_unit));
        assert_eq!(record.begins_unit(), !ends_unit);
    }
    assert_eq!(standby.trim(Lsn::MAX).await.unwrap(), first, "what is not applied is kept");
    standby.shutdown().await.unwrap();
    assert!(soon(applier.next()).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_logical_stream_has_a_message_for_each_record() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    let mut ends = Vec::new();
    for record in ["a", "", "", "", "b"] {
        ends.push((commit(&primary, record, Local).await.lsn(), record.as_bytes().to_vec()));
    }
    let mut client = Scripted::stream(&p, "mine", "LOGICAL 0/0").await;
    for expected in &ends {
        assert_eq!(&client.data().await, expected);
    }

    let mut client = Scripted::stream(&p, "pg_recvlogical", format!("LOGICAL {}", ends[0].0)).await;
    assert_eq!(client.data().await, (ends[2].0, b"\n".to_vec()));
    assert_eq!(client.data().await, (ends[4].0, b"\nb".to_vec()));
}

#[tokio::test(start_paused = true)]
async fn a_logical_keepalive_never_passes_what_was_sent() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    let end = fill(&primary, 100).await;
    let mut client = Scripted::stream(&p, "mine", "LOGICAL 0/0").await;
    let (mut received, mut keepalives) = (FIRST, 0);
    while received < end {
        put_reply(&mut client.0.output, Ack::default(), true);
        match client.message().await.unwrap() {
            Message::Data { start, .. } => received = start,
            Message::Keepalive { flushed, .. } => {
                assert_eq!(flushed, received);
                keepalives += 1;
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(keepalives > 2);
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_waiting_commits_finish() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let (_standby, mut applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    let slow_standby = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let late = primary.commit("late", Off).await;
        assert!(matches!(late, Err(CommitError::Refused(AppendError::Closed))));
        let end = applier.next().await.unwrap().unwrap().end();
        applier.mark_applied(end);
    };
    let start = tokio::time::Instant::now();
    let (commit, shutdown, ()) =
        tokio::join!(biased; primary.commit("x", RemoteApply), primary.shutdown(), slow_standby);
    assert!(commit.unwrap().is_replicated() && shutdown.is_ok());
    assert_eq!(start.elapsed().as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn commits_that_outlast_the_shutdown_or_the_log_have_an_unknown_outcome() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("a")).await;
    let (commit, shutdown) =
        soon(async { tokio::join!(biased; primary.commit("x", On), primary.shutdown()) }).await;
    assert!(matches!(commit, Err(CommitError::Unknown(_))) && shutdown.is_ok());

    let primary = p.lead(p.primary("a")).await;
    let _sender = Scripted::stream(&p, "a", FIRST).await;
    settle().await;
    p.disk.inject(0, Fault::DiskFull);
    let error = soon(primary.commit("y", On)).await.unwrap_err().to_string();
    assert!(error.starts_with("outcome unknown") && error.contains("cannot write"), "{error}");
    let stop = primary.shutdown().await.unwrap_err();
    let cause = std::error::Error::source(&stop).unwrap().downcast_ref::<crate::wal::Error>();
    assert_eq!(cause.unwrap().io_kind(), Some(std::io::ErrorKind::StorageFull));
}

#[tokio::test(start_paused = true)]
async fn a_standby_whose_disk_fails_acknowledges_nothing_and_stops() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    let before = commit(&primary, "x", On).await.lsn();
    a.disk.inject(0, Fault::DiskFull);
    assert!(is_blocked(primary.commit("y", RemoteWrite)).await);
    refusal(&standby, ErrorKind::Log).await;
    assert_eq!(primary.released(Mode::Flush), before);
}

#[tokio::test(start_paused = true)]
async fn what_a_standby_flushes_after_losing_its_primary_counts_as_applied() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    a.flushing.send_replace(false);
    let standby = a.follow(a.standby(&p, "a").apply_unreleased(true)).await;
    let end = commit(&primary, "x", Durability::Local).await.lsn();
    settle().await;
    p.crash(primary);
    settle().await;
    a.flushing.send_replace(true);
    soon(standby.wal().unwrap().wait(end)).await.unwrap();
    soon(standby.applied().wait(end)).await.unwrap();
}
