//! What each write waits for, what it refuses, and what a purge frees.

use super::*;
use crate::wal::storage::memory::Fault;

#[test]
fn an_entry_can_be_read_at_once_and_is_confirmed_only_by_its_flush() {
    let (_disk, mut driver) = fresh();
    let mut flushed = driver.append(entries(1, 0..3)).unwrap();
    assert_eq!(driver.read(..).unwrap(), entries(1, 0..3));
    assert!(flushed.try_recv().is_err());
    driver.flush();
    flushed.try_recv().unwrap().unwrap();
}

#[test]
fn a_vote_is_on_disk_when_it_returns_and_so_are_the_entries_before_it() {
    let (disk, mut driver) = fresh();
    driver.append(entries(1, 0..3)).unwrap();
    driver.save_vote(2).unwrap();
    driver.append(entries(2, 3..5)).unwrap();
    disk.cut_power();

    let found = Driver::open(&disk).contents().unwrap();
    assert_eq!((found.vote, found.entries), (Some(Vote::new(2, 1)), entries(1, 0..3)));
}

#[test]
fn an_append_flushes_for_itself_if_it_may_block_the_executor() {
    let options = tiny().block_executor_to_flush(true);
    let mut driver = Driver::open_with(&Memory::new(0), &options).unwrap();
    driver.append(entries(1, 0..3)).unwrap().try_recv().unwrap().unwrap();
}

#[test]
fn a_failed_flush_reaches_the_callback_and_every_later_write() {
    let (disk, mut driver) = fresh();
    let mut flushed = driver.append(entries(1, 0..3)).unwrap();
    disk.inject(0, Fault::Error);
    driver.save_vote(2).unwrap_err();
    flushed.try_recv().unwrap().unwrap_err();
    driver.append(entries(2, 3..4)).unwrap_err();
}

#[test]
fn a_batch_with_a_gap_or_a_repeat_is_refused_whole() {
    let (_disk, mut driver) = fresh();
    driver.append(entries(1, 0..3)).unwrap();
    driver.purge(log_id(1, 2)).unwrap();
    for (indexes, text) in [
        (&[4][..], "entry 4 cannot follow entry 2"),
        (&[2], "entry 2 cannot follow entry 2"),
        (&[3, 5], "entry 5 cannot follow entry 3"),
    ] {
        let batch = indexes.iter().map(|&index| entry(1, index, 0)).collect();
        assert_eq!(driver.append(batch).unwrap_err().to_string(), text);
    }
    driver.append(entries(1, 3..4)).unwrap();
    assert_eq!(driver.read(..).unwrap(), entries(1, 3..4));
}

#[test]
fn the_greatest_index_is_refused_and_the_one_before_it_is_not() {
    let (_disk, mut driver) = fresh();
    let last = entries(1, u64::MAX - 1..u64::MAX);
    driver.append(last.clone()).unwrap();
    let error = driver.append(vec![entry(1, u64::MAX, 0)]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
    assert_eq!(driver.read(..).unwrap(), last);
}

#[test]
fn an_entry_may_fill_a_record_and_no_more_but_a_batch_has_no_limit() {
    let (_disk, mut driver) = fresh();
    let fixed_bytes = 11 + rmp_serde::to_vec_named(&entry(1, 0, 1000)).unwrap().len() - 1000;
    let len_max = driver.wal.max_record_bytes() as usize - fixed_bytes;

    let error = driver.append(vec![entry(1, 0, 0), entry(1, 1, len_max + 1)]).unwrap_err();
    assert!(error.to_string().contains("2049 bytes is over the limit of 2048"), "{error}");
    assert_eq!(driver.read(..).unwrap(), []);

    let batch: Vec<_> = (0..10).map(|index| entry(1, index, len_max)).collect();
    driver.append(batch.clone()).unwrap();
    assert_eq!(driver.read(..).unwrap(), batch);
}

#[test]
fn purging_frees_the_disk_and_keeps_the_vote_and_the_committed_log_id() {
    let (disk, mut driver) = fresh();
    driver.save_vote(1).unwrap();
    driver.call(async |store| store.save_committed(Some(log_id(1, 0))).await).unwrap();
    driver.append(entries(1, 0..400)).unwrap();
    assert!(disk.used_bytes() > 25 * TINY);
    driver.purge(log_id(1, 394)).unwrap();
    assert!(disk.used_bytes() < 6 * TINY, "{} bytes are left", disk.used_bytes());
    disk.cut_power();

    let expected = Contents {
        vote: Some(Vote::new(1, 1)),
        committed: Some(log_id(1, 0)),
        purged: Some(log_id(1, 394)),
        entries: entries(1, 395..400),
    };
    assert_eq!(Driver::open(&disk).contents().unwrap(), expected);
}

#[test]
fn a_purge_below_the_last_one_changes_nothing() {
    let (_disk, mut driver) = fresh();
    driver.append(entries(1, 0..9)).unwrap();
    driver.purge(log_id(1, 5)).unwrap();
    driver.purge(log_id(1, 2)).unwrap();
    let found = driver.contents().unwrap();
    assert_eq!((found.purged, found.entries), (Some(log_id(1, 5)), entries(1, 6..9)));
}
