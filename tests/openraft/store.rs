//! The store, as openraft and its users see it.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::Path;

use commitwait::openraft_0_10::LogStore;
use commitwait::wal::{Error, Options};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::testing::{blank_ent, log_id, membership_ent};
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, RaftLogReader, StorageError, Vote};
use tempfile::TempDir;

use crate::cluster::{Counter, Types};

pub(crate) fn open(dir: impl AsRef<Path>) -> LogStore<Types> {
    LogStore::open_with(dir, &Options::new().segment_bytes(4096).buffer_bytes(4096)).unwrap()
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

#[tokio::test]
async fn the_sample_of_format_1_opens_and_takes_more() {
    let dir = tempfile::tempdir().unwrap();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/openraft-v1");
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    open(&dir).blocking_append(requests(2, 85..86)).await.unwrap();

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
