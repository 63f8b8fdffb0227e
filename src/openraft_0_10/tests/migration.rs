//! Logs of the first format. `tests/openraft` opens the samples that a release wrote.

use serde::Serialize;

use super::*;
use crate::wal::storage::memory::Fault;

fn record(kind: u8, numbers: &[u64], value: &[u8]) -> Vec<u8> {
    let numbers = numbers.iter().flat_map(|number| number.to_le_bytes());
    [0xC1, 1, kind].into_iter().chain(numbers).chain(value.iter().copied()).collect()
}

fn encoded(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).unwrap()
}

fn entry_records(entries: Vec<Entry>) -> Vec<Vec<u8>> {
    entries.iter().map(|entry| record(1, &[entry.log_id.index], &encoded(entry))).collect()
}

fn write_old(seed: u64, records: &[Vec<u8>]) -> Memory {
    let disk = Memory::new(seed);
    let wal = tiny().open_in(&disk.dir()).unwrap();
    records.iter().for_each(|record| _ = wal.append_blocking(record).unwrap());
    disk
}

/// Returns a history with every kind of record, and what it adds up to.
fn history() -> (Vec<Vec<u8>>, Contents) {
    let large = entry(2, 12, 3000);
    let bytes = encoded(&large);
    let (vote, committed, purged) = (Vote::new(2, 1), log_id(1, 8), log_id(1, 3));
    let records = [
        entry_records(entries(1, 0..20)),
        vec![
            record(2, &[], &encoded(&vote)),
            record(3, &[], &encoded(&committed)),
            record(4, &[12], &[]),
            record(6, &[0], b"the part of an entry that a crash cut short"),
            record(6, &[0], &bytes[..2000]),
            record(7, &[12], &bytes[2000..]),
            record(5, &[3, crate::wal::format::FIRST_LSN], &encoded(&purged)),
        ],
        entry_records(entries(2, 13..15)),
    ];
    let entries = [entries(1, 4..12), vec![large], entries(2, 13..15)].concat();
    let (vote, committed, purged) = (Some(vote), Some(committed), Some(purged));
    (records.concat(), Contents { vote, committed, purged, entries })
}

#[test]
fn a_power_cut_at_any_operation_of_the_migration_loses_nothing() {
    let (records, expected) = history();
    for op in 0.. {
        let disk = write_old(op, &records);
        disk.inject(op, Fault::Halt);
        let opened = Driver::open_with(&disk, &tiny());
        disk.cut_power();
        assert_eq!(Driver::open(&disk).contents().unwrap(), expected, "at operation {op}");
        assert_eq!(Shards::replay(tiny().open_in(&disk.dir()).unwrap()).unwrap().ids(), [0]);
        if opened.is_ok() {
            return assert!(op > 40);
        }
    }
}

#[test]
fn a_log_whose_entries_are_all_purged_goes_on_after_the_purge() {
    let purge = record(5, &[9, crate::wal::format::FIRST_LSN], &encoded(&log_id(1, 9)));
    let mut driver = Driver::open(&write_old(0, &[purge]));
    driver.append(entries(1, 0..1)).unwrap_err();
    driver.append(entries(1, 10..11)).unwrap();
    assert_eq!(driver.read(..).unwrap(), entries(1, 10..11));
}

#[test]
fn a_gap_between_entries_is_refused() {
    let disk = write_old(0, &[record(1, &[7], &[]), record(1, &[9], &[])]);
    let error = Driver::open_with(&disk, &tiny()).err().unwrap();
    assert!(error.to_string().contains("entry 9 cannot follow entry 7"), "{error}");
}

#[test]
fn a_log_that_someone_else_has_trimmed_is_refused() {
    let disk = write_old(0, &entry_records(entries(1, 0..20)));
    let wal = tiny().open_in(&disk.dir()).unwrap();
    wal.trim_blocking(wal.start().get() + 1000).unwrap();
    drop(wal);
    let error = Driver::open_with(&disk, &tiny()).err().unwrap();
    assert!(error.to_string().contains("another program trimmed it"), "{error}");
}
