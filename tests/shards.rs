//! Shards on a real disk, as users see them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use allocation_counter::measure;
use commitwait::wal::{Error, Options, Shards, Unit};
use futures::StreamExt;
use tokio::task::JoinSet;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_committers_share_syncs_and_find_their_records_after_a_reopen() {
    let dir = tempfile::tempdir().unwrap();
    let shards = Shards::open_async(&dir).await.unwrap();
    assert!(matches!(Shards::open_async(&dir).await, Err(Error::Locked { .. })));
    let commit = |id| {
        let shard = shards.shard(id);
        async move {
            for index in 1..=5 {
                assert_eq!(shard.commit(format!("{id}:{index}")).await.unwrap(), index);
                assert_eq!(shard.read(index).await.unwrap(), format!("{id}:{index}").as_bytes());
            }
        }
    };
    (0..1000).map(commit).collect::<JoinSet<_>>().join_all().await;
    assert!(shards.counters().flushes < 5000);
    shards.close().await.unwrap();

    let shards = Shards::open_async(&dir).await.unwrap();
    assert_eq!(shards.ids(), Vec::from_iter(0..1000));
    let read = |id| {
        let shard = shards.shard(id);
        async move { assert_eq!(shard.read(3).await.unwrap(), format!("{id}:3").as_bytes()) }
    };
    (0..1000).map(read).collect::<JoinSet<_>>().join_all().await;
}

#[tokio::test]
async fn a_shard_has_every_kind_of_wait() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::new().segment_bytes(4096).flush_delay(Duration::from_secs(3600));
    let shard = Shards::open_with_async(&dir, &options).await.unwrap().shard(7);
    let (append, long) = (async || shard.append("x").await.unwrap(), Duration::from_secs(300));

    shard.wait(append().await).await.unwrap();
    shard.flushed().wait(append().await).await.unwrap();
    tokio::spawn(shard.flushed().wait_owned(append().await)).await.unwrap().unwrap();
    shard.flushed().wait_blocking_timeout(append().await, long).unwrap();
    let (sender, result) = tokio::sync::oneshot::channel();
    shard.flushed().wait_callback(append().await, |result| _ = sender.send(result));
    assert_eq!(result.await.unwrap().unwrap().get(), 5);
    let mut positions = shard.flushed().positions().map(u64::from);
    assert_eq!(positions.next().await, Some(5));
    assert_eq!(Some(append().await), positions.next().await);
    #[cfg(feature = "tokio")]
    {
        shard.wait_timeout(6, long).await.unwrap();
        let error = shard.wait_timeout(7, Duration::from_millis(1)).await.unwrap_err();
        assert_eq!(error.kind(), commitwait::WaitErrorKind::TimedOut);
    }
    let (waited, committed) = tokio::join!(shard.wait(7), shard.commit("x"));
    assert_eq!((waited.unwrap(), committed.unwrap()), ((), 7));
}

#[tokio::test]
async fn blocking_calls_work_in_a_task_that_has_spent_its_budget() {
    let dir = tempfile::tempdir().unwrap();
    let shard = Shards::open_with(&dir, &Options::new().segment_bytes(4096)).unwrap().shard(7);
    (1..=1000).for_each(|index| assert_eq!(shard.append_blocking("x").unwrap(), index));
    shard.wait_blocking(1000).unwrap();
}

#[test]
fn an_idle_shard_takes_under_a_kibibyte_and_a_record_at_most_24_bytes() {
    let dir = tempfile::tempdir().unwrap();
    let shards = Shards::open(&dir).unwrap();
    let idle = measure(|| {
        for shard in (0..200).map(|id| shards.shard(id)) {
            let index = shard.commit_blocking([0; 400]).unwrap();
            // The wait parks, which gives the watermark its page of waiters.
            shard.flushed().wait_blocking_timeout(index + 1, Duration::ZERO).unwrap_err();
        }
    });
    assert!(idle.bytes_current < 200 * 1024, "{idle:?}");
    let unused = measure(|| (200..10_000).for_each(|id| drop(shards.shard(id))));
    assert!(unused.bytes_current < 1024, "{unused:?}");

    let shard = shards.shard(10_000);
    let mut bytes = 0;
    let mut check = |change: &dyn Fn()| {
        bytes += measure(change).bytes_current;
        let records = (shard.last_index() + 1 - shard.first_index()) as i64;
        assert!(bytes <= 24 * records + 16_384, "{bytes} bytes for {records} records");
    };
    for _ in 0..100 {
        check(&|| (0..1000).for_each(|_| _ = shard.append_blocking([]).unwrap()));
    }
    check(&|| shard.truncate_after_blocking(40_000).unwrap());
    check(&|| shard.trim_through_blocking(30_000).unwrap());
    check(&|| shard.remove_blocking().unwrap());
}

#[test]
fn the_sample_of_format_1_opens_and_takes_more() {
    let dir = tempfile::tempdir().unwrap();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/shards-v1");
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    Shards::open(&dir).unwrap().commit_unit_blocking(Unit::new().append(3, "more")).unwrap();

    let shards = Shards::open(&dir).unwrap();
    assert_eq!(shards.ids(), [1, 2, 3]);
    let read = |id| {
        let records = shards.shard(id).read_range_blocking(.., u64::MAX).unwrap();
        Vec::from_iter(records.iter().map(|(index, record)| (index, record.to_vec())))
    };
    assert_eq!(read(1), [(2, b"moved".into()), (3, vec![b'p'; 1000])]);
    assert_eq!(read(2), [(1, b"kept".into()), (2, b"new".into())]);
    assert_eq!(read(3), [(100, b"more".into())]);
    assert_eq!(shards.shard(1).value().unwrap(), b"vote");
}
