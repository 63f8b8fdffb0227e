//! A disk that the log fills, or that something else fills.

use super::*;
use crate::wal::format::names::Positioned::Start;
use crate::wal::storage::memory::Fault;

const CAPACITY: u64 = 300 << 10;

#[test]
fn a_log_stops_before_its_disk_is_full_and_goes_on_after_a_trim() {
    for payload_bytes in [240, 1000] {
        let disk = Memory::new(0);
        disk.set_capacity(Some(CAPACITY));
        let (wal, mut committed) = (open(&disk), at(0));
        let error = loop {
            match wal.commit_blocking(payload(0, payload_bytes)) {
                Ok(range) => committed = range.end,
                Err(error) => break error,
            }
            while wal.writer().prepare_step() {}
        };
        assert!(error.to_string().contains("No space left"), "{error}");
        assert!(committed > at(9 * TINY) && wal.writer().lacks_room());
        drop(wal);

        let wal = open(&disk);
        while wal.writer().prepare_step() {}
        assert_eq!(wal.end(), committed);
        assert!(!disk.files().keys().any(|name| name.ends_with(".tail")));
        wal.trim_blocking(at(5 * TINY)).unwrap();
        commit_many(&wal, 40);
        assert!(!wal.writer().lacks_room());
    }
}

#[test]
fn a_trim_needs_no_space_and_a_power_cut_during_it_leaves_a_whole_log() {
    for (op, seed) in (0..).flat_map(|op| (0..4).map(move |seed| (op, seed))) {
        let disk = Memory::new(seed);
        let wal = open(&disk);
        let entries = commit_many(&wal, 100);
        disk.set_capacity(Some(disk.used_bytes()));
        disk.inject(op, Fault::Halt);
        let finished = wal.trim_blocking(at(70 * 256)).is_ok();
        disk.cut_power();

        disk.set_capacity(None);
        let read = replay(&open(&disk));
        assert!(read == entries[70..] || (read == entries && !finished), "at operation {op}");
        if finished {
            return assert!(op > 10);
        }
    }
}

#[test]
fn the_marker_of_a_trim_that_removed_nothing_has_no_effect_now_or_later() {
    let (disk, wal) = fresh();
    let entries = commit_many(&wal, 100);
    drop(wal);
    disk.dir().create(&Start.name(at(1000 * 256).get()), false).unwrap();

    let wal = open(&disk);
    assert!(replay(&wal) == entries);
    assert!(!disk.files().keys().any(|name| Start.parse(name).is_some()));
}
