//! The files of trimmed segments, written again.

use super::*;
use crate::wal::View;
use crate::wal::cut::cut;
use crate::wal::format::record::{Framing, Header, is_invalid_when_moved};
use crate::wal::inspect::inspect_in;
use crate::wal::storage::memory::Op;
use crate::wal::tail::Reason;

fn count(disk: &Memory, extension: &str) -> usize {
    disk.files().keys().filter(|name| name.ends_with(extension)).count()
}

fn is_reused(wal: &Wal, lsn: Lsn) -> bool {
    wal.writer().source.segments.is_reused(lsn.get()).unwrap()
}

/// Commits records of 256 bytes, and prepares segments as the thread would.
fn commit_prepared(wal: &Wal, count: u64) -> Vec<Entry> {
    let commit = |_| {
        while wal.writer().prepare_step() {}
        commit_many(wal, 1)
    };
    (0..count).flat_map(commit).collect()
}

/// Makes a log of four windows to a segment, which ends at the start of a reused one.
fn at_a_reused_segment() -> (Memory, Wal) {
    let disk = Memory::new(0);
    let wal = tiny().segment_bytes(4 * TINY).buffer_bytes(8 * TINY).open_in(&disk.dir()).unwrap();
    commit_many(&wal, 65);
    wal.trim_blocking(wal.end()).unwrap();
    commit_prepared(&wal, 63);
    assert!(wal.end() == at(8 * TINY) && is_reused(&wal, wal.end()));
    (disk, wal)
}

fn flip_in_reused(disk: &Memory, lsn: Lsn) {
    let offset = lsn.get() - at(8 * TINY).get();
    disk.corrupt(&segment_of(at(8 * TINY)).0, |bytes| bytes[offset as usize] ^= 0x10);
}

#[test]
fn a_log_that_is_trimmed_as_it_grows_creates_no_segment() {
    let (disk, wal) = fresh();
    commit_prepared(&wal, 40);
    wal.trim_blocking(wal.end()).unwrap();
    disk.before_each(|op, name| assert!(op != Op::Create || !name.ends_with(".wal"), "{name}"));
    for _ in 0..20 {
        let entries = commit_prepared(&wal, 16);
        assert!(replay(&wal) == entries);
        wal.trim_blocking(wal.end()).unwrap();
    }
    disk.clear_hook();
}

#[test]
fn old_records_are_neither_a_torn_tail_nor_damage_wherever_the_log_ends() {
    for records in [0, 1, 2, 16, 17, 63] {
        let (disk, wal) = at_a_reused_segment();
        commit_many(&wal, records);
        let entries = replay(&wal);
        disk.cut_power();

        let report = inspect_in(&disk.dir()).unwrap();
        assert_eq!((report.end, report.torn_tail, report.damage), (wal.end(), None, vec![]));
        assert!(replay(&open(&disk)) == entries);
        assert_eq!(count(&disk, ".tail"), 0);
    }
}

#[test]
fn rot_is_damage_a_window_from_the_end_and_a_saved_tail_nearer() {
    // The control file knows none of these records, and only one header follows the rot.
    for (payload_bytes, is_damage) in [(3 * TINY, true), (TINY / 2, false)] {
        for offset in [0, 20] {
            let (disk, wal) = at_a_reused_segment();
            let start = wal.commit_blocking("rots").unwrap().start;
            let record = payload(1, payload_bytes as usize);
            wal.commit_blocking(&record).unwrap();
            disk.cut_power();
            flip_in_reused(&disk, Lsn::new(start.get() + offset));

            let opened = tiny().open_in(&disk.dir());
            if is_damage {
                assert_eq!(damage(opened.err()).lsn, Some(start));
            } else {
                assert_eq!(opened.unwrap().end(), start);
                let saved = |(name, bytes): (&String, &Vec<u8>)| {
                    name.ends_with(".tail") && bytes.ends_with(&record)
                };
                assert!(disk.files().iter().any(saved));
            }
        }
    }
}

#[test]
fn a_saved_tail_has_all_of_a_record_that_equals_the_bytes_it_replaced() {
    let (disk, wal) = at_a_reused_segment();
    let old = disk.files()[&segment_of(wal.end()).0][..2048].to_vec();
    let start = wal.commit_blocking("rots").unwrap().start;
    wal.commit_blocking(&old[40..]).unwrap();
    disk.cut_power();
    flip_in_reused(&disk, start);

    assert_eq!(open(&disk).end(), start);
    let (_, tail) = disk.files().into_iter().find(|(name, _)| name.ends_with(".tail")).unwrap();
    assert!(tail[40..] == old[40..]);
}

#[test]
fn a_segment_that_loses_its_trailer_loses_no_record() {
    let (disk, wal) = at_a_reused_segment();
    commit_many(&wal, 3);
    let entries = replay(&wal);
    disk.cut_power();
    disk.corrupt(&segment_of(at(8 * TINY)).0, |bytes| bytes.truncate(4 * TINY as usize));
    assert!(replay(&open(&disk)) == entries);
}

#[test]
fn a_reader_that_has_a_reused_file_open_is_told_of_the_trim() {
    let (disk, wal) = fresh();
    commit_many(&wal, 20);
    let mut reader = View::open_in(&disk.dir()).unwrap().read_bytes(0).unwrap();
    reader.read_blocking(&mut [0; 8]).unwrap();

    wal.trim_blocking(wal.end()).unwrap();
    commit_prepared(&wal, 20);
    assert!(is_reused(&wal, wal.end()));
    assert!(matches!(reader.read_blocking(&mut [0; 8]), Err(Error::Trimmed { .. })));
}

#[test]
fn as_many_files_are_kept_as_the_previous_trim_removed_until_the_log_closes() {
    for (max, kept) in [(16, [2, 10, 10]), (4, [2, 4, 4]), (0, [0, 0, 0])] {
        let disk = Memory::new(0);
        let wal = tiny().max_spare_segments(max).open_in(&disk.dir()).unwrap();
        for kept in kept {
            commit_many(&wal, 160);
            wal.trim_blocking(wal.end()).unwrap();
            assert_eq!(count(&disk, ".spare"), kept);
        }
        wal.close_blocking().unwrap();
        assert_eq!(count(&disk, ".spare"), 0);
    }
}

#[test]
fn kept_files_give_way_to_a_disk_that_runs_short_and_to_the_next_writer() {
    for is_killed in [false, true] {
        let (disk, wal) = fresh();
        commit_many(&wal, 40);
        wal.trim_blocking(wal.end()).unwrap();
        assert_eq!(count(&disk, ".spare"), 2);
        if is_killed {
            disk.kill();
            let _wal = open(&disk);
            assert_eq!(count(&disk, ".spare"), 0);
        } else {
            disk.set_capacity(Some(disk.used_bytes() + (256 << 10)));
            commit_many(&wal, 10);
            assert_eq!(count(&disk, ".spare"), 0);
        }
    }
}

#[test]
fn a_kept_file_that_is_deleted_or_shortened_is_passed_over() {
    for (steps, is_deleted) in [(0, true), (1, true), (0, false), (1, false)] {
        let (disk, wal) = fresh();
        commit_many(&wal, 22);
        wal.trim_blocking(wal.end()).unwrap();
        assert!(wal.writer().prepare_step(), "the first step is a checkpoint");
        (0..steps).for_each(|_| assert!(wal.writer().prepare_step()));
        let name = "0000000040000000.spare";
        if is_deleted {
            disk.dir().remove(name).unwrap()
        } else {
            disk.corrupt(name, Vec::clear)
        }

        let entries = commit_prepared(&wal, 20);
        assert!(!is_reused(&wal, wal.end()));
        disk.cut_power();
        assert!(replay(&open(&disk)) == entries);
    }
}

#[test]
fn a_file_is_not_reused_where_its_old_headers_would_be_valid() {
    // These bits are the polynomial of CRC-32C, so changing them leaves every checksum as it was.
    let (from, to) = (0, 0x1_05EC_76F1 << 12);
    let framing = Framing::new(crate::wal::LogId(1), 100);
    let header = Header { len: 5, begins_unit: true, ends_unit: true, payload_crc: 7 };
    assert_eq!(framing.decode(to, &framing.encode(from, header)), Some(header));
    assert!(!is_invalid_when_moved(from, to));
    assert!(is_invalid_when_moved(from, 0xFFFF_FFFF << 12));
}

/// Runs `action` just before the first operation that `picks` chooses.
fn before_first(
    disk: &Memory,
    picks: impl Fn(Op, &str) -> bool + Send + Sync + 'static,
    action: impl Fn(&Memory) + Send + Sync + 'static,
) {
    let own = disk.clone();
    disk.before_each(move |op, name| {
        if picks(op, name) {
            own.clear_hook();
            action(&own);
        }
    });
}

#[test]
fn a_kept_file_that_is_emptied_while_its_trailer_is_synced_is_passed_over() {
    let (disk, wal) = fresh();
    commit_many(&wal, 22);
    wal.trim_blocking(wal.end()).unwrap();
    let spare = "0000000040000000.spare";
    let is_last_step = move |op, name: &str| op == Op::Sync && name == spare;
    before_first(&disk, is_last_step, move |disk| disk.corrupt(spare, Vec::clear));

    let entries = commit_prepared(&wal, 20);
    assert!(!is_reused(&wal, wal.end()));
    disk.cut_power();
    assert!(replay(&open(&disk)) == entries);
}

#[test]
fn a_flush_that_needs_room_deletes_the_files_that_a_trim_is_still_setting_aside() {
    let (disk, wal) = fresh();
    commit_many(&wal, 40);
    let (own_disk, own_wal) = (disk.clone(), wal.clone());
    let are_renamed = move |op, _: &str| op == Op::SyncDir && count(&own_disk, ".spare") == 2;
    before_first(&disk, are_renamed, move |disk| {
        disk.set_capacity(Some(disk.used_bytes() + (256 << 10)));
        commit_many(&own_wal, 10);
    });
    wal.trim_blocking(wal.end()).unwrap();
    assert_eq!((replay(&wal).len(), count(&disk, ".spare")), (10, 0));
}

#[test]
fn kept_files_make_room_for_the_tail_file_of_a_rewind() {
    let (disk, wal) = fresh();
    commit_many(&wal, 40);
    let start = wal.trim_blocking(wal.end()).unwrap();
    commit_many(&wal, 1);
    disk.kill();
    disk.set_capacity(Some(disk.used_bytes()));
    assert_eq!(cut(&disk.dir(), start, Reason::Rewind).unwrap().bytes, 256);
}
