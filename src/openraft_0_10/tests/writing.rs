//! What each write waits for, what it refuses, and what a purge frees.

use futures_lite::future::poll_once;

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
fn an_append_yields_to_other_tasks_only_while_the_one_before_it_is_unflushed() {
    let (_disk, mut driver) = fresh();
    let returns_at_once = |driver: &mut Driver, index| {
        let append = driver.store.append(vec![entry(1, index, 0)], IOFlushed::noop());
        driver.runtime.block_on(poll_once(append)).transpose().unwrap().is_some()
    };
    assert!(returns_at_once(&mut driver, 0));
    assert!(!returns_at_once(&mut driver, 1));
    driver.flush();
    assert!(returns_at_once(&mut driver, 2));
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
    let (disk, mut driver) = fresh();
    let last = entries(1, u64::MAX - 1..u64::MAX);
    driver.append(last.clone()).unwrap();
    let error = driver.append(vec![entry(1, u64::MAX, 0)]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
    assert_eq!(driver.read(..).unwrap(), last);

    driver.purge(last[0].log_id).unwrap();
    drop(driver);
    let expected = Contents { purged: Some(last[0].log_id), ..Contents::default() };
    assert_eq!(Driver::open(&disk).contents().unwrap(), expected);
}

#[test]
fn an_entry_of_any_size_is_stored_whatever_the_limit_on_a_record() {
    let (disk, mut driver) = fresh();
    let fixed_bytes = rmp_serde::to_vec_named(&entry(1, 0, 1000)).unwrap().len() - 1000;
    let one = driver.shards.max_record_bytes() as usize - fixed_bytes;
    let two = one + driver.shards.max_record_bytes() as usize;
    let sizes = [0, one, one + 1, 0, two, two + 1, 10 * TINY as usize, 0];
    let batch: Vec<_> = (0..).zip(sizes).map(|(index, len)| entry(1, index, len)).collect();
    driver.append(batch.clone()).unwrap();
    for start in 0..batch.len() {
        assert_eq!(driver.read(start as u64..).unwrap(), batch[start..]);
    }
    drop(driver);
    let driver = Driver::open_with(&disk, &tiny().max_record_bytes(100)).unwrap();
    assert_eq!(driver.read(..).unwrap(), batch);
}

#[test]
fn a_limit_that_leaves_no_room_for_a_part_is_refused_on_opening() {
    let open = |limit| Driver::open_with(&Memory::new(0), &tiny().max_record_bytes(limit));
    let error = open(63).err().unwrap();
    assert!(error.to_string().contains("must be at least 64"), "{error}");
    let mut driver = open(64).unwrap();
    driver.append(entries(1, 0..1)).unwrap();
    assert_eq!(driver.read(..).unwrap(), entries(1, 0..1));
}

#[test]
fn the_first_entry_may_have_any_index_until_there_is_a_purge() {
    let (disk, mut driver) = fresh();
    for first in [7, 0, 3] {
        driver.call(async |store| store.truncate_after(None).await).unwrap();
        driver.append(entries(1, first..9)).unwrap();
        assert_eq!(driver.read(..).unwrap(), entries(1, first..9));
    }
    drop(driver);
    assert_eq!(Driver::open(&disk).read(..).unwrap(), entries(1, 3..9));
}

#[test]
fn purging_frees_the_disk_and_keeps_the_vote_and_the_committed_log_id() {
    let (disk, mut driver) = fresh();
    driver.save_vote(1).unwrap();
    driver.save_committed(Some(log_id(1, 0))).unwrap();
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
