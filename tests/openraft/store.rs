//! The store, as openraft and its users see it.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use commitwait::openraft_0_10::{Commits, LogStore};
use commitwait::wal::{Error, Options, Shards};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::testing::{blank_ent, log_id, membership_ent};
use openraft::type_config::alias::EntryOf;
use openraft::{Config, EntryPayload, RaftLogReader, StorageError, Vote};
use tempfile::TempDir;

use crate::cluster::{Cluster, Counter, Types};

fn open(dir: impl AsRef<Path>) -> LogStore<Types> {
    LogStore::open_with(dir, &tiny()).unwrap()
}

fn tiny() -> Options {
    Options::new().segment_bytes(4096).buffer_bytes(4096)
}

struct Builder;

impl StoreBuilder<Types, LogStore<Types>, Counter, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore<Types>, Counter), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let store = open(&dir);
        Ok((dir, store, Counter::default()))
    }
}

#[tokio::test]
async fn the_store_passes_the_suite_of_openraft() {
    Suite::test_all(Builder).await.unwrap();
}

/// Gives each case of the suite a new group on the same shards.
struct Groups(Shards, AtomicU64);

impl StoreBuilder<Types, LogStore<Types>, Counter> for &Groups {
    async fn build(&self) -> Result<((), LogStore<Types>, Counter), StorageError<Types>> {
        let store = LogStore::for_group(&self.0, self.1.fetch_add(1, Relaxed)).unwrap();
        Ok(((), store, Counter::default()))
    }
}

#[tokio::test]
async fn groups_that_share_a_log_pass_the_suite_at_the_same_time() {
    let dir = tempfile::tempdir().unwrap();
    let groups = Groups(Shards::open_with_async(&dir, &tiny()).await.unwrap(), AtomicU64::new(0));
    futures::future::try_join_all([&groups; 4].map(Suite::test_all)).await.unwrap();
    assert!(groups.0.ids().len() > 50);
}

#[tokio::test]
async fn a_handle_closes_the_log_and_frees_its_directory() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = open(&dir);
    store.save_committed(Some(log_id::<Types>(1, 0, 7))).await.unwrap();
    assert!(matches!(LogStore::<Types>::open(&dir), Err(Error::Locked { .. })));

    store.handle().close().await.unwrap();
    let error = store.save_vote(&Vote::new(1, 0)).await.unwrap_err();
    assert!(error.to_string().contains("the log is closed"), "{error}");
    assert_eq!(open(&dir).read_committed().await.unwrap(), Some(log_id::<Types>(1, 0, 7)));
}

fn requests(term: u64, indexes: Range<u64>) -> impl Iterator<Item = EntryOf<Types>> {
    indexes.map(move |index| EntryOf::<Types> {
        log_id: log_id::<Types>(term, 0, index),
        payload: EntryPayload::Normal(format!("request {index} of term {term}")),
    })
}

fn copy_of_sample(name: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name);
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    dir
}

#[tokio::test]
async fn the_sample_of_an_entry_in_parts_opens() {
    let dir = copy_of_sample("openraft-v1-parts");
    let mut store = open(&dir);
    let mut expected: Vec<_> = requests(1, 0..3).collect();
    expected[1].payload = EntryPayload::Normal((0..1500).map(|n| n.to_string()).collect());
    assert_eq!(store.get_log_reader().await.try_get_log_entries(..).await.unwrap(), expected);
}

#[tokio::test]
async fn a_request_larger_than_the_buffers_stops_no_node() {
    let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
    // No lease runs out on a slow machine.
    let config = Config { election_timeout_max: 600_000, ..Config::default() };
    let cluster = Cluster::start(dirs.iter().map(open).collect(), config).await;
    let response = cluster.nodes[0].client_write("x".repeat(50_000)).await.unwrap();
    assert_eq!(response.data, 50_000);
    for node in &cluster.nodes {
        Commits::new(node).applied().wait(response.log_id.index).await.unwrap();
    }
    cluster.stop().await;
}

#[tokio::test]
async fn the_sample_of_format_1_opens_and_takes_more() {
    let dir = copy_of_sample("openraft-v1");
    let mut migrated = LogStore::<Types>::open_async(&dir).await.unwrap();
    migrated.blocking_append(requests(2, 85..86)).await.unwrap();
    drop(migrated);

    let mut store = open(&dir);
    let state = store.get_log_state().await.unwrap();
    assert_eq!(state.last_purged_log_id, Some(log_id::<Types>(1, 0, 59)));
    assert_eq!(store.read_committed().await.unwrap(), Some(log_id::<Types>(1, 0, 70)));
    let mut reader = store.get_log_reader().await;
    assert_eq!(reader.read_vote().await.unwrap(), Some(Vote::new_committed(2, 0)));

    let members = vec![BTreeSet::from([0, 1, 2])];
    let others = [blank_ent::<Types>(2, 0, 80), membership_ent::<Types>(2, 0, 81, members)];
    let expected: Vec<_> = requests(1, 60..80).chain(others).chain(requests(2, 82..86)).collect();
    assert_eq!(reader.try_get_log_entries(..).await.unwrap(), expected);
}
