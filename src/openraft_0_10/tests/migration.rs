//! Logs of the first format. `tests/openraft` opens the samples that a release wrote.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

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
    let wal = tiny().open_as(&disk.dir(), LogKind::OldRaft).unwrap();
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
        assert_eq!(Shards::open_in(&tiny(), &disk.dir()).unwrap().ids(), [0]);
        if opened.is_ok() {
            return assert!(op > 40);
        }
    }
}

#[test]
fn a_migration_that_fills_the_disk_frees_its_copy() {
    let disk = write_old(0, &entry_records(entries(1, 0..200)));
    let old_bytes = disk.used_bytes();
    // The log keeps 256 KiB free.
    let capacity = |copy_bytes| Some(old_bytes + (256 << 10) + copy_bytes);
    disk.set_capacity(capacity(old_bytes / 2));
    for _ in 0..3 {
        let error = Driver::open_with(&disk, &tiny()).err().unwrap();
        assert_eq!(error.io_kind(), Some(io::ErrorKind::StorageFull), "{error}");
        assert!(disk.used_bytes() <= old_bytes + TINY, "{} of {old_bytes}", disk.used_bytes());
    }
    disk.set_capacity(capacity(old_bytes * 3 / 2));
    assert_eq!(Driver::open(&disk).read(..).unwrap(), entries(1, 0..200));
}

#[test]
fn interrupted_copies_do_not_add_up_and_a_power_cut_while_one_is_discarded_loses_nothing() {
    let (records, expected) = history();
    // This cuts the power once the copy is whole and on disk, and before the old records are trimmed.
    let interrupt = |disk: &Memory| {
        let (machine, has_begun) = (disk.clone(), AtomicBool::new(false));
        disk.before_each(move |_, name| {
            let has_checkpoint =
                |bytes: &Vec<u8>| bytes.windows(8).any(|it| it == b"\xC0shard\x01\x0B");
            if name == "control.tmp"
                && has_begun.load(Relaxed)
                && machine.files().values().any(has_checkpoint)
            {
                machine.cut_power();
            }
            has_begun.fetch_or(name.ends_with(".created"), Relaxed);
        });
        assert!(Driver::open_with(disk, &tiny()).is_err());
        disk.clear_hook();
    };
    let disk = write_old(0, &records);
    let old_bytes = disk.used_bytes();
    interrupt(&disk);
    let one_copy = disk.used_bytes();
    assert!(one_copy > old_bytes + TINY);
    (0..3).for_each(|_| interrupt(&disk));
    assert!(disk.used_bytes() <= one_copy + TINY, "{} of {one_copy}", disk.used_bytes());

    let files = disk.files();
    for op in 0.. {
        disk.restore(files.clone());
        disk.inject(op, Fault::Halt);
        let is_done = Driver::open_with(&disk, &tiny()).is_ok();
        disk.cut_power();
        assert_eq!(Driver::open(&disk).contents().unwrap(), expected, "at operation {op}");
        if is_done {
            return;
        }
    }
}

#[test]
fn a_control_file_from_before_the_migration_loses_no_later_entry() {
    let disk = write_old(0, &entry_records(entries(1, 0..3)));
    let control = disk.files().remove("control").unwrap();
    Driver::open(&disk).append(entries(1, 3..5)).unwrap();
    disk.corrupt("control", |bytes| *bytes = control);
    for _ in 0..2 {
        assert_eq!(Driver::open(&disk).read(..).unwrap(), entries(1, 0..5));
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
    let before = disk.files();
    let error = Driver::open_with(&disk, &tiny()).err().unwrap();
    assert!(disk.files() == before);
    assert!(error.to_string().contains("entry 9 cannot follow entry 7"), "{error}");
}

#[test]
fn a_log_that_someone_else_has_trimmed_is_refused() {
    let disk = write_old(0, &entry_records(entries(1, 0..20)));
    let wal = tiny().open_as(&disk.dir(), LogKind::OldRaft).unwrap();
    wal.trim_blocking(wal.start().get() + 1000).unwrap();
    drop(wal);
    let error = Driver::open_with(&disk, &tiny()).err().unwrap();
    assert!(error.to_string().contains("another program trimmed it"), "{error}");
}
