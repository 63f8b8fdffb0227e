//! Files that someone has shortened, deleted or changed, and the tail files that keep what a log
//! gives up.

use super::*;
use crate::wal::format::TAIL_FILES_MAX;
use crate::wal::inspect::inspect_in;
use crate::wal::storage::memory::Fault;
use crate::wal::tail::{Reason, list_automatic};

fn killed(count: u64) -> (Memory, Vec<Entry>) {
    let (disk, wal) = fresh();
    let entries = commit_many(&wal, count);
    disk.kill();
    (disk, entries)
}

/// Checks that opening and inspecting both name the file and offset, and change nothing.
#[track_caller]
fn assert_damaged(disk: &Memory, name: &str, offset: u64) {
    let before = disk.files();
    let damage = damage(tiny().open_in(&disk.dir()).err());
    assert!(damage.path.ends_with(name) && damage.offset == offset, "{damage}");
    assert_eq!(inspect_in(&disk.dir()).unwrap().damage, [damage]);
    assert!(disk.files() == before);
}

#[test]
fn a_last_segment_that_is_short_empty_or_missing_after_a_crash_is_damage() {
    for count in [10, 26] {
        let (name, _) = segment_of(at(count * 256));
        // The cuts fall in a record, between two, at the log's end, and beyond it.
        for size in [0, 300, 512, 2560, 4000] {
            let (disk, _) = killed(count);
            disk.corrupt(&name, |bytes| bytes.truncate(size));
            assert_damaged(&disk, &name, size as u64);
        }
        let (disk, _) = killed(count);
        disk.dir().remove(&name).unwrap();
        assert_damaged(&disk, &name, 0);
    }
}

#[test]
fn deleting_the_segment_that_was_made_ahead_of_need_loses_nothing() {
    let (disk, wal) = fresh();
    let entries = commit_many(&wal, 10);
    while wal.writer().prepare_step() {}
    disk.kill();
    assert!(disk.files().contains_key(&segment_of(at(TINY)).0));
    disk.dir().remove(&segment_of(at(TINY)).0).unwrap();
    assert_eq!(replay(&open(&disk)), entries);
}

#[test]
fn a_rewind_mends_a_short_or_missing_segment() {
    for size in [Some(0), Some(512), None] {
        let (disk, entries) = killed(26);
        let name = segment_of(at(TINY)).0;
        match size {
            Some(size) => disk.corrupt(&name, |bytes| bytes.truncate(size)),
            None => disk.dir().remove(&name).unwrap(),
        }
        let kept = 16 + size.unwrap_or(0) / 256;
        crate::wal::cut::cut(&disk.dir(), entries[kept].0.start, Reason::Rewind).unwrap();
        assert_eq!(replay(&tiny().promote(true).open_in(&disk.dir()).unwrap()), entries[..kept]);
    }
}

#[test]
fn a_segment_that_is_shortened_under_a_writer_confirms_nothing_more() {
    // In a segment of one block, the next write would restore the size.
    for segment_bytes in [TINY, 4 * TINY] {
        let disk = Memory::new(0);
        let wal = tiny().segment_bytes(segment_bytes).open_in(&disk.dir()).unwrap();
        commit_many(&wal, 2);
        disk.corrupt(&segment_of(at(0)).0, Vec::clear);
        let error = wal.commit_blocking("next").unwrap_err().to_string();
        assert!(error.starts_with("outcome unknown") && error.contains("cut short"), "{error}");
    }
}

#[test]
fn the_rotten_header_of_a_record_longer_than_the_window_is_damage() {
    let disk = Memory::new(0);
    let wal = tiny().segment_bytes(8 * TINY).buffer_bytes(8 * TINY).open_in(&disk.dir()).unwrap();
    wal.commit_blocking(payload(0, 3 * TINY as usize)).unwrap();
    disk.kill();
    flip(&disk, at(2));
    assert_damaged(&disk, &segment_of(at(0)).0, 0);
}

#[test]
fn a_missing_older_segment_is_noticed_on_opening() {
    let (disk, wal) = fresh();
    commit_many(&wal, 100);
    drop(wal);
    disk.dir().remove(&segment_of(at(TINY)).0).unwrap();
    let wal = open(&disk);
    assert_eq!(wal.damage().unwrap().lsn, Some(at(TINY)));
    wal.trim_blocking(at(3 * TINY)).unwrap();
    assert_eq!(wal.damage(), None);
}

#[test]
fn a_sender_gets_the_bytes_before_damage_from_any_start_and_then_the_error() {
    let (disk, wal) = fresh();
    commit_many(&wal, 100);
    let bad = at(20 * 256);
    for offset in [3, 100] {
        flip(&disk, at(20 * 256 + offset));
        for (from, size) in [(0, 1000), (24, 4096), (19 * 256 + 7, 64), (20 * 256, 512)] {
            let (mut reader, mut buf) = (wal.read_stored_bytes(at(from)).unwrap(), vec![0; size]);
            let error = std::iter::repeat_with(|| reader.read_blocking(&mut buf))
                .take(100)
                .find_map(Result::err);
            assert_eq!(damage(error).lsn, Some(bad));
            assert!((bad..at(21 * 256)).contains(&reader.position()));
        }
        assert_eq!(wal.damage().unwrap().lsn, Some(bad));

        flip(&disk, at(20 * 256 + offset));
        let mut reader = wal.read_stored_bytes(at(0)).unwrap();
        while reader.read_blocking(&mut [0; 1000]).unwrap().is_some() {}
        assert_eq!(wal.damage(), None);
    }
}

#[test]
fn a_torn_tail_is_in_a_file_before_it_is_cleared_and_only_once() {
    for op in 0.. {
        let (disk, _) = killed(20);
        flip(&disk, at(12 * 256 + 30));
        let files = disk.files();
        let stream = [0, TINY].map(|base| &files[&segment_of(at(base)).0][..]).concat();

        disk.inject(op, Fault::Halt);
        let finished = tiny().open_in(&disk.dir()).is_ok();
        disk.cut_power();
        assert_eq!(open(&disk).end(), at(12 * 256));
        let [name] = &list_automatic(&disk.dir()).unwrap()[..] else { panic!("at operation {op}") };
        assert!(name.starts_with("torn-0000000040000C00-"));
        assert!(disk.files()[name] == stream[12 * 256..20 * 256]);
        if finished {
            break;
        }
    }
}

#[test]
fn a_log_with_all_the_tail_files_that_it_may_have_refuses_to_give_up_more() {
    for others in [TAIL_FILES_MAX - 1, TAIL_FILES_MAX] {
        let (disk, _) = killed(3);
        flip(&disk, at(600));
        (0..others).for_each(|n| _ = disk.dir().create(&format!("torn-{n}.tail"), false).unwrap());
        let before = disk.files();
        match tiny().open_in(&disk.dir()) {
            Ok(_) => assert!(others < TAIL_FILES_MAX),
            Err(error) => {
                assert!(matches!(error, Error::TooManyTails { .. }) && others == TAIL_FILES_MAX);
                assert!(disk.files() == before);
            }
        }
    }
}

#[test]
fn a_rewind_does_not_overwrite_the_tail_of_an_earlier_one() {
    let (disk, _) = killed(3);
    let name = "rewound-1-0000000040000100.tail";
    disk.dir().replace(name, |file| file.write_at(0, b"earlier")).unwrap();
    let saved = crate::wal::cut::cut(&disk.dir(), at(256), Reason::Rewind).unwrap().saved.unwrap();
    assert!(saved.ends_with("rewound-2-0000000040000100.tail"));
    assert_eq!(disk.files()[name], b"earlier");
}

#[test]
fn a_segment_that_a_killed_writer_never_synced_is_not_taken_for_a_lost_one() {
    for seed in 0..16 {
        for op in 0..8 {
            let disk = Memory::new(seed);
            let wal = open(&disk);
            let entries = commit_many(&wal, TINY / 256);
            // The log ends where its segment does, and the writer dies while it makes the next.
            disk.inject(op, Fault::Halt);
            assert!(wal.commit_blocking("lost").is_err());
            disk.kill();
            let _dies_unclosed = open(&disk);
            disk.cut_power();
            assert!(replay(&open(&disk)).starts_with(&entries), "seed {seed}, operation {op}");
        }
    }
}

#[test]
fn the_loss_of_a_segment_is_noticed_even_if_the_power_was_cut_after_its_first_commit() {
    for seed in 0..16 {
        let disk = Memory::new(seed);
        let wal = open(&disk);
        // No record crosses into the second segment, so only its marker shows that it existed.
        commit_many(&wal, 17);
        disk.cut_power();
        disk.dir().remove(&segment_of(at(TINY)).0).unwrap();
        assert_eq!(damage(tiny().open_in(&disk.dir()).err()).lsn, Some(at(TINY)));
    }
}
