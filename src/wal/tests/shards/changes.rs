//! What a shard accepts, what it refuses, and what reads return.

use std::ops::Bound::{Excluded, Included, Unbounded};

use futures_lite::future::poll_once;

use super::*;
use crate::wal::{AppendError, Shard};

/// Returns shard 7 with the records 4 to 9, each of which is 8 bytes of its index.
fn shard_of_six(shards: &Shards) -> Shard {
    let shard = shards.shard(7);
    (1..=9).for_each(|index| _ = shard.append_blocking([index; 8]).unwrap());
    shard.trim_through_blocking(3).unwrap();
    shard
}

#[test]
fn a_range_gives_the_records_that_there_are_and_that_fit() {
    let (_disk, shards) = fresh();
    let shard = shard_of_six(&shards);
    for (range, max_bytes, expected) in [
        ((Unbounded, Unbounded), u64::MAX, 4..10),
        ((Included(0), Included(5)), u64::MAX, 4..6),
        ((Included(5), Included(u64::MAX)), 24, 5..8),
        ((Included(5), Unbounded), 23, 5..7),
        ((Excluded(4), Excluded(9)), 0, 5..6),
        ((Included(10), Unbounded), 100, 0..0),
        ((Included(7), Excluded(5)), 100, 0..0),
    ] {
        let records = shard.read_range_blocking(range, max_bytes).unwrap();
        let found: Vec<_> = records.iter().map(|(index, it)| (index, it.to_vec())).collect();
        assert_eq!(found, Vec::from_iter(expected.map(|it| (it, vec![it as u8; 8]))), "{range:?}");
    }
}

#[test]
fn a_bad_index_is_refused_with_the_range_and_the_log_goes_on() {
    let (_disk, shards) = fresh();
    let shard = shard_of_six(&shards);
    let end = shards.wal().end();
    for (index, error) in [
        (0, shard.read_blocking(0).unwrap_err().to_string()),
        (3, shard.read_blocking(3).unwrap_err().to_string()),
        (10, shard.read_blocking(10).unwrap_err().to_string()),
        (3, shard.read_range_blocking(3.., 100).unwrap_err().to_string()),
        (11, shard.read_range_blocking(11.., 100).unwrap_err().to_string()),
        (2, shard.truncate_after_blocking(2).unwrap_err().to_string()),
        (10, shard.trim_through_blocking(10).unwrap_err().to_string()),
        (0, shard.restart_at_blocking(0).unwrap_err().to_string()),
    ] {
        let rest = "is out of range for shard 7, which has the records 4 to 9";
        assert_eq!(error, format!("index {index} {rest}"));
    }
    let error = shards.shard(8).read_blocking(1).unwrap_err().to_string();
    assert!(error.ends_with("which has no records, and whose next index is 1"), "{error}");
    assert_eq!((shards.wal().end(), shard.commit_blocking("more").unwrap()), (end, 10));
}

#[test]
fn the_greatest_index_and_the_greatest_id_can_be_used() {
    let (disk, shards) = fresh();
    let shard = shards.shard(u64::MAX);
    shard.restart_at_blocking(u64::MAX).unwrap();
    assert_eq!(shard.commit_blocking("last").unwrap(), u64::MAX);
    let error = shard.append_blocking("more").unwrap_err();
    assert!(error.to_string().contains("has used the greatest index"), "{error}");
    let error = shard.trim_through_blocking(u64::MAX).unwrap_err();
    assert!(error.to_string().contains("has used the greatest index"), "{error}");
    shard.trim_through_blocking(u64::MAX - 1).unwrap();
    assert_eq!((shard.first_index(), shard.is_empty()), (u64::MAX, false));
    churn(&shards, 1, 100);
    shards.compact_blocking().unwrap();
    disk.cut_power();
    assert_eq!(open(&disk).shard(u64::MAX).read_blocking(u64::MAX).unwrap(), b"last");
}

#[test]
fn a_record_a_unit_or_a_value_over_its_limit_is_refused() {
    let options = Options::new().segment_bytes(TINY).max_record_bytes(100_000).without_threads();
    let shards = try_open(&Memory::new(0), &options.buffer_bytes(256 << 10)).unwrap();
    let (shard, limit) = (shards.shard(7), shards.max_record_bytes() as usize);
    assert_eq!(limit, 100_000 - 24);
    for excess in [1, 0] {
        let (mut unit, mut value) = (Unit::new(), Unit::new());
        unit.append(7, [0; 8]).append(8, vec![0; limit - 48 + excess]);
        value.set_value(7, vec![0; (64 << 10) + excess]);
        for result in [
            shard.append_blocking(vec![0; limit + excess]).map(drop),
            shards.append_unit_blocking(&unit).map(drop),
            shards.append_unit_blocking(&value).map(drop),
        ] {
            match result {
                Err(
                    AppendError::TooLarge { bytes, limit }
                    | AppendError::ValueTooLarge { bytes, limit },
                ) => assert_eq!(bytes - limit, 1),
                other => assert!(other.is_ok() && excess == 0),
            }
        }
        assert_eq!(shards.ids().len(), 2 * (1 - excess));
    }
}

#[test]
fn a_limit_too_low_for_a_stored_value_is_refused_on_opening() {
    let (disk, shards) = fresh();
    shards.shard(7).set_value_blocking([0; 500]).unwrap();
    drop(shards);
    let error = try_open(&disk, &tiny().max_record_bytes(523)).unwrap_err();
    assert!(error.to_string().contains("must be at least 524"), "{error}");
    try_open(&disk, &tiny().max_record_bytes(524)).unwrap();
}

#[test]
fn an_append_that_is_dropped_while_it_waits_for_room_takes_no_index() {
    let (_disk, shards) = fresh();
    let shard = shards.shard(7);
    (0..2).for_each(|_| _ = shard.append_blocking([0; 2000]).unwrap());
    assert!(futures::executor::block_on(poll_once(shard.append([1; 2000]))).is_none());
    assert_eq!(shard.commit_blocking("next").unwrap(), 3);
}

#[test]
fn recent_records_come_from_the_buffers_and_older_ones_from_the_files() {
    let (disk, shards) = fresh();
    let shard = shards.shard(7);
    for index in 1..=50 {
        shard.append_blocking(payload(index, 200)).unwrap();
        shards.shard(8).append_blocking("between").unwrap();
    }
    let ops = disk.ops();
    assert_eq!(futures::executor::block_on(shard.read(50)).unwrap(), payload(50, 200));
    assert_eq!(disk.ops(), ops);
    let records = futures::executor::block_on(shard.read_range(.., u64::MAX)).unwrap();
    assert!(records.len() == 50 && records.iter().all(|(index, it)| it == payload(index, 200)));
    assert!(shards.counters().reads.file_bytes > 0);
}

#[test]
fn a_log_that_another_program_wrote_or_trimmed_is_refused() {
    let disk = Memory::new(0);
    open_bare(&disk).commit_blocking("set x = 1").unwrap();
    let error = try_open(&disk, &tiny()).unwrap_err();
    assert!(error.to_string().contains("another program wrote the record"), "{error}");

    let (disk, shards) = fresh();
    shards.shard(7).set_value_blocking("vote").unwrap();
    shards.wal().trim_blocking(shards.wal().end()).unwrap();
    drop(shards);
    let error = try_open(&disk, &tiny()).unwrap_err();
    assert!(error.to_string().contains("another program trimmed the log"), "{error}");
}
