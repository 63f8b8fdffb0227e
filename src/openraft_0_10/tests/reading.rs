//! Reads by index: their bounds, their sources, and their races.

use std::ops::Bound::{Excluded, Included};
use std::sync::{Arc, Barrier};

use super::*;
use crate::wal::storage::memory::Op;

#[test]
fn a_range_is_cut_to_the_entries_that_are_stored() {
    let (_disk, mut driver) = fresh();
    driver.append(entries(1, 0..10)).unwrap();
    driver.purge(log_id(1, 2)).unwrap();
    for (range, expected) in [
        ((Included(0), Included(u64::MAX)), 3..10),
        ((Excluded(4), Included(6)), 5..7),
        ((Included(9), Excluded(20)), 9..10),
        ((Included(0), Excluded(3)), 0..0),
        ((Included(7), Excluded(5)), 0..0),
        ((Excluded(u64::MAX), Included(u64::MAX)), 0..0),
    ] {
        assert_eq!(driver.read(range).unwrap(), entries(1, expected), "{range:?}");
    }
}

#[test]
fn recent_entries_come_from_the_buffers_and_older_ones_from_the_files() {
    let (disk, mut driver) = fresh();
    driver.append(entries(1, 0..50)).unwrap();
    driver.save_vote(2).unwrap();
    driver.append(entries(2, 50..52)).unwrap();

    let ops = disk.ops();
    assert_eq!(driver.read(48..).unwrap(), [entries(1, 48..50), entries(2, 50..52)].concat());
    assert_eq!(disk.ops(), ops);
    assert_eq!(driver.read(..).unwrap(), [entries(1, 0..50), entries(2, 50..52)].concat());
    assert!(driver.store.handle().counters().reads.file_bytes > 0);
}

#[test]
fn a_read_for_a_follower_takes_four_mebibytes_or_one_entry() {
    let options = Options::new().segment_bytes(1 << 20).without_threads();
    let mut driver = Driver::open_with(&Memory::new(0), &options).unwrap();
    let sizes = [(2 << 20) - 200, (2 << 20) - 200, 400, 5 << 20, 0];
    driver.append((0..).zip(sizes).map(|(index, len)| entry(1, index, len)).collect()).unwrap();
    for (start, count) in [(0, 2), (1, 2), (3, 1)] {
        let read = driver.runtime.block_on(driver.reader().limited_get_log_entries(start, 5));
        assert_eq!(read.unwrap().len(), count, "from {start}");
    }
}

#[test]
fn damage_in_a_file_is_an_error_and_not_a_wrong_entry() {
    let (disk, mut driver) = fresh();
    driver.append(entries(1, 0..50)).unwrap();
    disk.corrupt("0000000040000000.wal", |bytes| bytes[200] ^= 1);
    assert_eq!(driver.read(..).unwrap_err().kind(), io::ErrorKind::InvalidData);
}

#[test]
fn a_read_that_a_purge_overtakes_returns_the_entries_that_are_left() {
    let (disk, mut driver) = fresh();
    driver.append(entries(1, 0..100)).unwrap();

    // Only the reader opens the first segment, since the trim looks for its new start further on.
    let pause = Arc::new(Barrier::new(2));
    let (in_hook, is_first) = (Arc::clone(&pause), std::sync::Once::new());
    disk.before_each(move |op, name| {
        if (op, name) == (Op::Open, "0000000040000000.wal") {
            is_first.call_once(|| _ = (in_hook.wait(), in_hook.wait()));
        }
    });
    let (mut reader, runtime) = (driver.reader(), driver.runtime.handle().clone());
    let read = std::thread::spawn(move || runtime.block_on(reader.try_get_log_entries(..)));
    pause.wait();
    driver.purge(log_id(1, 79)).unwrap();
    pause.wait();
    assert_eq!(read.join().unwrap().unwrap(), entries(1, 80..100));
}
