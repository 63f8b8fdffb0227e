//! What opening makes of the files that it finds.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::wal::history::EPOCHS_MAX;
use crate::wal::inspect::inspect_in;
use crate::wal::storage::memory::{Fault, Op};
use crate::wal::{EpochKind, View};

/// A log of `count` records whose writer was killed before it stored any synced position.
fn crashed(count: u64) -> (Memory, Vec<Entry>) {
    let (disk, wal) = fresh();
    let entries = commit_many(&wal, count);
    disk.kill();
    (disk, entries)
}

fn closed(count: u64) -> (Memory, Vec<Entry>) {
    let (disk, wal) = fresh();
    (disk, commit_many(&wal, count))
}

/// Opens a damaged log, and checks that this changes no file.
fn refused(disk: &Memory) -> Damage {
    let before = disk.files();
    let damage = damage(tiny().open_in(&disk.dir()).err());
    assert!(disk.files() == before);
    damage
}

#[test]
fn a_torn_tail_is_trimmed() {
    for offset in 0..256 {
        let (disk, entries) = crashed(5);
        flip(&disk, at(3 * 256 + offset));
        let report = inspect_in(&disk.dir()).unwrap();
        assert_eq!((report.torn_tail, report.damage), (Some(at(3 * 256)..at(5 * 256)), vec![]));
        assert_eq!(replay(&open(&disk)), entries[..3]);
    }
}

#[test]
fn records_beyond_a_trimmed_tail_never_come_back() {
    let (disk, entries) = crashed(20);
    flip(&disk, entries[14].0.start);

    // The new record ends just where the old one after it began, in this segment or the next.
    for count in [15, 16, 17] {
        let wal = open(&disk);
        commit_many(&wal, 1);
        disk.cut_power();
        assert_eq!(inspect_in(&disk.dir()).unwrap().records, count);
    }
}

#[test]
fn a_torn_tail_stays_cleared_although_the_sync_of_its_clearing_failed() {
    for seed in 0..20 {
        let disk = Memory::new(seed);
        let wal = open(&disk);
        let entries = commit_many(&wal, 10);
        disk.kill();
        flip(&disk, entries[2].0.start);

        // The second sync of a segment is the one after the zeros.
        let (faulty, syncs) = (disk.clone(), AtomicU32::new(0));
        disk.before_each(move |op, name| {
            if op == Op::Sync && name.ends_with(".wal") && syncs.fetch_add(1, Relaxed) == 1 {
                faulty.inject(0, Fault::Error);
            }
        });
        assert!(tiny().open_in(&disk.dir()).is_err());
        disk.clear_hook();
        let _running = open(&disk);
        disk.cut_power();
        let report = inspect_in(&disk.dir()).unwrap();
        assert_eq!((report.records, report.torn_tail), (2, None));
    }
}

#[test]
fn a_unit_recovers_whole_or_not_at_all() {
    let (disk, wal) = fresh();
    let kept = commit_many(&wal, 1);
    let unit = wal.commit_unit_blocking(&["one", "two", "three"]).unwrap();
    disk.kill();
    flip(&disk, unit.end.checked_sub(8).unwrap());
    assert_eq!(drain(&mut View::open_in(&disk.dir()).unwrap().read_records(0).unwrap()), kept);
    assert_eq!(replay(&open(&disk)), kept);
}

#[test]
fn damage_under_a_clean_close_is_an_error_with_file_and_offset() {
    let (disk, entries) = closed(20);
    flip(&disk, at(19 * 256 + 100));
    let damage = refused(&disk);
    assert_eq!(damage.lsn, Some(entries[19].0.start));
    assert_eq!(
        damage.to_string(),
        "memory/0000000040001000.wal is damaged at offset 768 (position 0/40001300): \
         the record's checksum does not match"
    );
}

#[test]
fn valid_data_more_than_a_window_beyond_a_bad_record_proves_damage() {
    // Record 2 ends at 768, so the last header that a tear could leave is below 768 + 4096.
    let (disk, entries) = crashed(19);
    flip(&disk, at(600));
    assert_eq!(replay(&open(&disk)), entries[..2]);

    let (disk, entries) = crashed(20);
    flip(&disk, at(600));
    assert_eq!(refused(&disk).lsn, Some(entries[2].0.start));
    let view = View::open_in(&disk.dir()).unwrap();
    let (read, error) = read_some(&mut view.read_records(0).unwrap());
    assert_eq!((&read[..], damage(error).lsn), (&entries[..2], Some(entries[2].0.start)));
}

#[test]
fn a_missing_or_short_segment_is_damage() {
    let (disk, _) = closed(40);
    disk.corrupt(&segment_of(at(2 * TINY)).0, |bytes| bytes.truncate(300));
    let damage = refused(&disk);
    assert_eq!((damage.offset, damage.reason), (300, "the file is missing or cut short"));

    let (disk, _) = crashed(60);
    disk.dir().remove(&segment_of(at(TINY)).0).unwrap();
    assert!(refused(&disk).path.ends_with("0000000040001000.wal"));
}

#[test]
fn a_missing_segment_does_not_pass_for_the_zeros_of_a_record() {
    let (disk, wal) = fresh();
    let entries = commit_many(&wal, 15);
    wal.append_blocking([0; 1000]).unwrap();
    disk.inject(2, Fault::Halt);
    assert!(wal.wait_blocking(wal.end()).is_err());
    disk.kill();
    assert_eq!(replay(&open(&disk)), entries);
}

#[test]
fn segments_without_a_control_file_are_not_overwritten() {
    let (disk, _) = closed(3);
    disk.dir().remove("control").unwrap();
    assert!(refused(&disk).path.ends_with("control"));
}

#[test]
fn older_damage_is_reported_by_readers_and_by_inspect() {
    let (disk, entries) = closed(100);
    flip(&disk, at(3 * 256 + 2));
    flip(&disk, at(30 * 256 + 50));
    let wal = open(&disk);

    let mut reader = wal.read_records(0).unwrap();
    let (read, error) = read_some(&mut reader);
    assert_eq!((&read[..], damage(error).lsn), (&entries[..3], Some(at(3 * 256))));
    assert!(reader.read_blocking().is_err(), "the reader stays at the damage");
    // Starting at the damage must not pass for starting in mid-record.
    assert_eq!(damage(wal.read_records(at(3 * 256)).unwrap().read_blocking().err()).offset, 768);
    assert_eq!(drain(&mut wal.read_records(at(31 * 256)).unwrap()), entries[31..]);

    let before = disk.files();
    let report = inspect_in(&disk.dir()).unwrap();
    let places: Vec<_> = report.damage.iter().map(|damage| damage.lsn.unwrap()).collect();
    assert_eq!((places, report.records), (vec![at(3 * 256), at(30 * 256)], 98));
    assert!(report.end == wal.end() && disk.files() == before);
}

#[test]
fn opening_reads_no_more_of_a_log_ten_times_larger() {
    let bytes_read = |segments: u64| {
        let (disk, wal) = fresh();
        for _ in 0..segments {
            commit_many(&wal, 16);
            while wal.writer().prepare_step() {}
        }
        commit_many(&wal, 5);
        disk.cut_power();
        let before = disk.bytes_read();
        assert_eq!(open(&disk).end(), wal.end());
        disk.bytes_read() - before
    };
    assert_eq!(bytes_read(50), bytes_read(5));
}

#[test]
fn opening_makes_durable_what_a_crash_or_a_failed_sync_left_in_the_page_cache() {
    for seed in 0..40 {
        let disk = Memory::new(seed);
        let wal = open(&disk);
        wal.append_blocking(payload(0, 2000)).unwrap();
        disk.inject(1, if seed % 2 == 0 { Fault::Halt } else { Fault::Error });
        assert!(wal.wait_blocking(wal.end()).is_err());
        disk.kill();

        let reopened = open(&disk);
        assert_eq!(reopened.flushed().get(), wal.end());
        disk.cut_power();
        assert_eq!(replay(&open(&disk)).len(), 1);
    }
}

#[test]
fn inspect_takes_a_writer_that_overtakes_it_for_no_damage() {
    let (disk, wal) = fresh();
    commit_many(&wal, 2);
    // The second listing is the search beyond what looked like the end.
    let (writer, listings) = (wal.clone(), AtomicU32::new(0));
    disk.before_each(move |op, _| {
        if op == Op::List && listings.fetch_add(1, Relaxed) == 1 {
            commit_many(&writer, 40);
        }
    });
    let report = inspect_in(&disk.dir()).unwrap();
    disk.clear_hook();
    assert_eq!(wal.end(), at(42 * 256));
    assert_eq!((report.records, report.damage, report.torn_tail), (2, vec![], None));
}

#[test]
fn every_opening_durably_starts_an_epoch_and_the_history_is_bounded() {
    let (disk, _) = closed(2);
    let _running = open(&disk);
    disk.cut_power();
    let mut epochs = inspect_in(&disk.dir()).unwrap().epochs;
    let seen: Vec<_> =
        epochs.iter().map(|epoch| (epoch.counter, epoch.start, epoch.kind)).collect();
    assert_eq!(seen, [(1, at(0), EpochKind::Restart), (2, at(512), EpochKind::Restart)]);
    assert_ne!(epochs[0].id, epochs[1].id);

    (0..2000).for_each(|id| {
        crate::wal::history::begin_epoch(&mut epochs, id, at(512), EpochKind::Restart, 0)
    });
    assert_eq!((epochs.len(), epochs.last().unwrap().counter), (EPOCHS_MAX, 2002));
}

#[test]
fn the_stored_segment_size_wins_and_larger_records_stay_readable() {
    let disk = Memory::new(0);
    let wal = tiny().buffer_bytes(1 << 20).open_in(&disk.dir()).unwrap();
    let data = payload(0, 300_000);
    let record = wal.commit_blocking(&data).unwrap();
    disk.cut_power();

    let wal = tiny().segment_bytes(1 << 16).open_in(&disk.dir()).unwrap();
    assert_eq!((wal.segment_bytes(), wal.max_record_bytes()), (TINY, TINY / 2));
    assert!(replay(&wal) == [(record, data)]);
}

#[test]
fn a_long_record_that_goes_on_beyond_the_window_proves_damage_before_it() {
    let disk = Memory::new(0);
    let wal = tiny().buffer_bytes(8 * TINY).open_in(&disk.dir()).unwrap();
    let short = wal.commit_blocking("short").unwrap();
    wal.commit_blocking(payload(0, 3 * TINY as usize)).unwrap();
    disk.kill();
    flip(&disk, at(17));
    assert_eq!(refused(&disk).lsn, Some(short.start));
}

#[test]
fn a_long_record_that_was_written_only_within_the_window_proves_nothing() {
    let disk = Memory::new(0);
    let wal = tiny().buffer_bytes(8 * TINY).open_in(&disk.dir()).unwrap();
    wal.append_blocking("short").unwrap();
    let mut long = payload(0, 4000);
    long.resize(3 * TINY as usize, 0);
    wal.commit_blocking(long).unwrap();
    disk.kill();
    flip(&disk, at(17));
    assert_eq!(open(&disk).end(), at(0));
}

#[test]
fn bytes_that_leave_the_page_cache_during_recovery_are_not_stored_as_synced() {
    for nth in 0.. {
        let (disk, entries) = crashed(3);
        // After a failed sync the kernel may drop the pages, and then reads give the old bytes.
        let (cache, reads) = (disk.clone(), std::sync::Mutex::new(0..));
        disk.before_each(move |op, _| match op {
            Op::Read if reads.lock().unwrap().next() == Some(nth) => {
                cache.corrupt(&segment_of(at(0)).0, |bytes| bytes[512..].fill(0));
            }
            Op::Write => cache.clear_hook(),
            _ => {}
        });
        let _dies_unclosed = tiny().open_in(&disk.dir());
        disk.clear_hook();
        disk.kill();
        let recovered = replay(&open(&disk));
        if recovered == entries {
            break;
        }
        assert!(recovered == entries[..2]);
    }
}
