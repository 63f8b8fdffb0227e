//! The write-ahead log.

use std::fs;
use std::time::Duration;

use commitwait::wal::{self, Error, Options};
use tempfile::tempdir;

use crate::assert_says;
use crate::files::{open_at, small};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

#[test]
fn each_option_is_accepted_to_the_end_of_its_range() {
    let dir = tempdir().unwrap();
    // A promotion checks the options and then misses the log, so no gibibyte is allocated.
    let open = |options: Options| options.promote(true).open(&dir).unwrap_err();
    let check = |set: fn(Options, u64) -> Options, inside: [u64; 2], outside: &[u64], limit| {
        for value in inside {
            assert_says(open(set(Options::new(), value)), "there is no log");
        }
        outside.iter().for_each(|&value| assert_says(open(set(Options::new(), value)), limit));
    };
    check(Options::segment_bytes, [4 * KIB, GIB], &[2 * KIB, 2 * GIB], "from 4 KiB to 1 GiB");
    check(Options::buffer_bytes, [4 * KIB, 2 * GIB], &[2 * KIB, 4 * GIB], "from 4 KiB to 2 GiB");
    check(Options::max_record_bytes, [0, GIB], &[GIB + 1], "at most 1 GiB");
    check(Options::max_unsynced_bytes, [4 * KIB, GIB], &[4095, GIB + 1], "from 4 KiB to 1 GiB");
    let flush_delay = |options: Options, nanos| options.flush_delay(Duration::from_nanos(nanos));
    check(flush_delay, [0, 3_600_000_000_000], &[3_600_000_000_001], "at most an hour");
}

#[test]
fn a_record_may_have_8_mib_by_default() {
    let dir = tempdir().unwrap();
    let wal = Options::new().open(&dir).unwrap();
    let record = vec![1; 8 * MIB as usize + 1];
    assert_says(wal.commit_blocking(&record).unwrap_err(), "over the limit of 8388608");
    wal.commit_blocking(&record[1..]).unwrap();
}

#[test]
fn a_log_may_reach_position_2_to_the_62() {
    const LAST: u64 = 1 << 62;
    let dir = tempdir().unwrap();
    let wal = open_at(dir.path(), LAST - 24).unwrap();
    assert_eq!(wal.commit_blocking("the last").unwrap().end.get(), LAST);
    assert_says(wal.commit_blocking("").unwrap_err(), "cannot pass position 2^62");
    wal.close_blocking().unwrap_err();

    let mut records = small().open(&dir).unwrap().read_records(LAST - 24).unwrap();
    assert_eq!(records.read_blocking().unwrap().unwrap().data(), b"the last");
    assert!(matches!(open_at(tempdir().unwrap().path(), LAST + 8), Err(Error::Damaged(_))));
}

#[test]
fn an_inspection_lists_the_first_100_damaged_places() {
    let dir = tempdir().unwrap();
    let wal = small().segment_bytes(8 * KIB).open(&dir).unwrap();
    let records: Vec<_> = (0..202).map(|_| wal.append_blocking("a record").unwrap()).collect();
    wal.close_blocking().unwrap();

    let segment = wal::inspect(&dir).unwrap().segments.remove(0);
    let mut bytes = fs::read(&segment.path).unwrap();
    let damaged: Vec<_> = records.iter().step_by(2).map(|record| record.start).collect();
    damaged.iter().for_each(|lsn| bytes[(lsn.get() - segment.start.get()) as usize + 16] ^= 1);
    fs::write(&segment.path, bytes).unwrap();

    let report = wal::inspect(&dir).unwrap();
    let listed: Vec<_> = report.damage.iter().filter_map(|damage| damage.lsn).collect();
    assert_eq!((&listed[..], report.complete), (&damaged[..100], false));
}
