//! Trimming, pins, and the readers that are left behind.

use super::*;
use crate::wal::View;

fn segments(disk: &Memory) -> usize {
    disk.files().keys().filter(|name| name.ends_with(".wal")).count()
}

#[test]
fn a_trim_keeps_the_unit_that_it_lands_in_and_deletes_whole_segments() {
    let (disk, wal) = fresh();
    commit_many(&wal, 35);
    let unit = wal.commit_unit_blocking(&["a", "b", "c"]).unwrap();
    assert_eq!(wal.trim_blocking(unit.end.checked_sub(1).unwrap()).unwrap(), unit.start);
    assert_eq!(wal.trim_blocking(0).unwrap(), unit.start);
    assert_eq!((segments(&disk), replay(&wal).len()), (1, 3));

    disk.cut_power();
    assert_eq!(open(&disk).start(), unit.start);
}

#[test]
fn a_trim_never_passes_the_flush_and_an_emptied_log_goes_on() {
    let (disk, wal) = fresh();
    commit_many(&wal, 32);
    let unflushed = wal.append_blocking("kept").unwrap();
    assert_eq!(wal.trim_blocking(Lsn::MAX).unwrap(), unflushed.start);
    assert_eq!(segments(&disk), 0);
    wal.wait_blocking(unflushed.end).unwrap();
    disk.cut_power();
    assert_eq!(replay(&open(&disk)), [(unflushed, b"kept".into())]);
}

#[test]
fn reading_what_was_trimmed_is_a_clear_error() {
    let (disk, wal) = fresh();
    commit_many(&wal, 60);
    let view = View::open_in(&disk.dir()).unwrap();
    let readers = [wal.read_bytes(0).unwrap(), view.read_bytes(0).unwrap()];
    wal.trim_blocking(at(40 * 256)).unwrap();

    let expected = "position 0/40000000 has been trimmed; the log now starts at 0/40002800";
    for mut reader in readers {
        assert_eq!(reader.read_blocking(&mut [0; 9]).unwrap_err().to_string(), expected);
    }
    assert_eq!(wal.read_records(at(0)).unwrap_err().to_string(), expected);
    assert_eq!(replay(&wal).len(), 20, "position 0 stands for the start");
}

#[test]
fn the_trimmed_bytes_of_the_first_segment_stay_readable_for_replication() {
    let (_, wal) = fresh();
    commit_many(&wal, 60);
    let (expected, mut buf) = (stream(&wal, at(2 * TINY)..at(3 * TINY)), [0; TINY as usize]);
    wal.trim_blocking(at(40 * 256)).unwrap();
    wal.read_stored_bytes(at(2 * TINY)).unwrap().read_blocking(&mut buf).unwrap();
    assert!(buf[..] == expected && wal.writer().pin(at(2 * TINY)).is_ok());
    assert!(wal.read_stored_bytes(at(2 * TINY - 1)).is_err());
}

#[test]
fn pins_hold_back_trimming() {
    let (_, wal) = fresh();
    commit_many(&wal, 60);
    let (mut moved, twin) =
        (wal.writer().pin(at(300)).unwrap(), wal.writer().pin(at(300)).unwrap());
    moved.advance(at(20 * 256));
    moved.advance(at(0));
    assert_eq!(wal.trim_blocking(Lsn::MAX).unwrap(), at(256));
    drop(twin);
    assert_eq!(wal.trim_blocking(Lsn::MAX).unwrap(), moved.lsn());
    assert!(matches!(wal.writer().pin(at(300)), Err(Error::Trimmed { .. })));
    drop(moved);
    assert_eq!(wal.trim_blocking(Lsn::MAX).unwrap(), wal.end());
}

#[test]
fn a_pin_that_comes_during_a_trim_is_honoured() {
    let (disk, wal) = fresh();
    commit_many(&wal, 60);
    let (pinner, pin) = (wal.clone(), std::sync::OnceLock::new());
    disk.before_each(move |_, _| _ = pin.get_or_init(|| pinner.writer().pin(at(512)).unwrap()));
    assert_eq!(wal.trim_blocking(at(50 * 256)).unwrap(), at(512));
    disk.clear_hook();
}
