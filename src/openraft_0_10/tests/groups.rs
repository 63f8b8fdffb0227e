//! Several groups on one log, and when the committed log id gets there.

use futures_lite::future::poll_once;

use super::*;

fn group(shards: &Shards, id: u64) -> Driver {
    Driver::new(LogStore::for_group(shards, id).unwrap())
}

#[test]
fn one_flush_confirms_the_appends_of_every_group() {
    let (_disk, first) = fresh();
    let mut groups: Vec<_> = (1..=5).map(|id| group(&first.shards, id)).collect();
    let appends = groups.iter_mut().zip(1..).map(|(it, term)| it.append(entries(term, 0..2)));
    let callbacks: Vec<_> = appends.collect();
    first.flush();
    assert_eq!(first.shards.counters().flushes, 1);
    for ((group, flushed), term) in groups.iter().zip(callbacks).zip(1..) {
        flushed.unwrap().try_recv().unwrap().unwrap();
        assert_eq!(group.read(..).unwrap(), entries(term, 0..2));
    }
}

#[test]
fn a_group_has_one_store_at_a_time() {
    let (_disk, driver) = fresh();
    let mut first = group(&driver.shards, 7);
    first.save_committed(Some(log_id(1, 0))).unwrap();
    let error = LogStore::<Types>::for_group(&driver.shards, 7).unwrap_err();
    assert!(error.to_string().contains("group 7 in memory: it has a store already"), "{error}");
    drop(first);
    assert_eq!(group(&driver.shards, 7).contents().unwrap().committed, Some(log_id(1, 0)));
}

#[test]
fn a_shard_with_another_kind_of_value_is_refused() {
    let (_disk, driver) = fresh();
    driver.shards.shard(7).set_value_blocking("balance 10").unwrap();
    let error = LogStore::<Types>::for_group(&driver.shards, 7).unwrap_err();
    assert!(error.to_string().contains("cannot decode the vote"), "{error}");
}

#[test]
fn the_committed_log_id_is_written_only_with_the_next_change_to_any_group() {
    let (disk, mut driver) = fresh();
    driver.append(entries(1, 0..3)).unwrap();
    driver.flush();
    let end = driver.wal.end();
    (0..3).for_each(|index| driver.save_committed(Some(log_id(1, index))).unwrap());
    assert_eq!(driver.wal.end(), end);

    group(&driver.shards, 7).save_vote(1).unwrap();
    assert_eq!(driver.shards.counters().flushes, 2);
    disk.cut_power();
    assert_eq!(Driver::open(&disk).contents().unwrap().committed, Some(log_id(1, 2)));
}

#[test]
fn dropping_the_store_writes_the_committed_log_id() {
    let (disk, mut driver) = fresh();
    driver.save_committed(Some(log_id(1, 0))).unwrap();
    drop(driver);
    disk.cut_power();
    assert_eq!(Driver::open(&disk).contents().unwrap().committed, Some(log_id(1, 0)));
}

#[test]
fn a_removed_group_starts_anew() {
    let (disk, driver) = fresh();
    let mut old = group(&driver.shards, 7);
    old.append(entries(1, 0..3)).unwrap();
    old.save_committed(Some(log_id(1, 2))).unwrap();
    drop(old);
    driver.shards.shard(7).remove_blocking().unwrap();
    drop(driver);
    assert_eq!(group(&Driver::open(&disk).shards, 7).contents().unwrap(), Contents::default());
}

#[test]
fn a_group_that_never_purges_keeps_its_entries_and_not_the_disk() {
    let (disk, mut busy) = fresh();
    let mut slow = group(&busy.shards, 7);
    let kept = vec![entry(1, 0, 10), entry(1, 1, 5000), entry(1, 2, 10)];
    slow.save_vote(1).unwrap();
    slow.append(kept.clone()).unwrap();
    for start in (0..400).step_by(20) {
        busy.append(entries(1, start..start + 20)).unwrap();
        busy.purge(log_id(1, start + 19)).unwrap();
        assert!(disk.used_bytes() < 12 * TINY, "{} bytes are used", disk.used_bytes());
    }
    disk.cut_power();
    let found = group(&Driver::open(&disk).shards, 7).contents().unwrap();
    assert_eq!((found.vote, found.entries), (Some(Vote::new(1, 1)), kept));
}

#[test]
fn the_first_parts_of_an_entry_are_not_trimmed_while_the_rest_is_written() {
    let (disk, mut driver) = fresh();
    let (shards, large) = (driver.shards.clone(), vec![entry(1, 0, 10 * TINY as usize)]);
    {
        let mut append = std::pin::pin!(driver.store.append(large.clone(), IOFlushed::noop()));
        while driver.runtime.block_on(poll_once(&mut append)).transpose().unwrap().is_none() {
            driver.wal.wait_blocking(driver.wal.end()).unwrap();
            shards.compact_blocking().unwrap();
        }
    }
    driver.flush();
    disk.cut_power();
    assert_eq!(Driver::open(&disk).read(..).unwrap(), large);
}
