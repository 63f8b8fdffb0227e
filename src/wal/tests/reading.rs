//! The read path.

use futures::FutureExt;

use super::*;
use crate::sync::freeze;
use crate::wal::{ReadCounters, TryRead, View};

fn in_files(disk: &Memory) -> Vec<u8> {
    let segments = disk.files().into_iter().filter(|(name, _)| name.ends_with(".wal"));
    segments.flat_map(|(_, bytes)| bytes).collect()
}

#[test]
fn a_reader_that_keeps_up_reads_no_files() {
    let (disk, wal) = fresh();
    let mut reader = wal.read_records(0).unwrap();
    let before = disk.bytes_read();
    for _ in 0..20 {
        assert_eq!(reader.try_read().unwrap(), TryRead::CaughtUp);
        assert_eq!(commit_many(&wal, 16), drain(&mut reader), "flushed bytes stay until reused");
    }
    assert_eq!(reader.counters(), ReadCounters { buffer_bytes: 20 * TINY, file_bytes: 0 });
    assert_eq!(disk.bytes_read(), before);
}

#[test]
fn only_the_missing_range_comes_from_files_and_each_byte_is_counted() {
    let (disk, wal) = fresh();
    commit_many(&wal, 40);
    let mut reader = wal.read_bytes(at(3)).unwrap();
    let (mut buf, ops) = (vec![0; 20_000], disk.ops());
    assert_eq!((reader.try_read(&mut buf).unwrap(), disk.ops()), (TryRead::NeedsFiles, ops));

    let chunk = reader.read_blocking(&mut buf).unwrap().unwrap();
    assert_eq!(chunk.range(), at(3)..wal.end());
    assert!(buf[..chunk.len()] == in_files(&disk)[3..40 * 256]);
    assert_eq!(
        reader.counters(),
        ReadCounters { buffer_bytes: TINY, file_bytes: 40 * 256 - TINY - 3 }
    );

    replay(&wal);
    let total = ReadCounters { buffer_bytes: 2 * TINY, file_bytes: 2 * (40 * 256 - TINY) - 3 };
    assert_eq!(wal.counters().reads, total);
}

#[test]
fn reads_that_move_between_buffers_and_files_equal_the_files() {
    for seed in 0..30 {
        let (mut rng, (disk, wal)) = (fastrand::Rng::with_seed(seed), fresh());
        let (mut reader, mut read) = (wal.read_bytes(0).unwrap(), Vec::<u8>::new());
        for _ in 0..60 {
            commit_many(&wal, [0, 0, 1, 3, 25][rng.usize(..5)]);
            let mut buf = vec![0; [rng.usize(..20), rng.usize(..8000)][rng.usize(..2)]];
            let count = reader.read_blocking(&mut buf).unwrap().map_or(0, |chunk| chunk.len());
            read.extend(&buf[..count]);
        }
        assert!(read == in_files(&disk)[..read.len()], "seed {seed}");
        assert_eq!(reader.position(), at(read.len() as u64));
    }
}

#[test]
fn a_file_is_not_mistaken_for_the_next_after_the_buffers_crossed_a_segment() {
    let (disk, wal) = fresh();
    let mut entries = commit_many(&wal, 20);
    let mut reader = wal.read_records(0).unwrap();
    let mut read = drain(&mut reader);
    for count in [14, 14, 40] {
        entries.extend(commit_many(&wal, count));
        read.extend(drain(&mut reader));
    }
    assert!(read == entries && disk.files().len() > 5);
}

#[test]
fn a_frozen_reader_delays_no_writer_and_gets_the_right_bytes() {
    for access in 0.. {
        let (_, wal) = fresh();
        let entries = commit_many(&wal, 1);
        let mut reader = wal.read_records(0).unwrap();
        let victim = || assert_eq!(reader.read_blocking().unwrap().unwrap().data(), entries[0].1);
        if !freeze::at(access, victim, || _ = commit_many(&wal, 17)) {
            return assert!(access > 32);
        }
    }
}

#[test]
fn unflushed_bytes_are_read_on_request_and_marked() {
    let (_, wal) = fresh();
    wal.commit_blocking("flushed").unwrap();
    wal.append_unit_blocking(&["not", "yet"]).unwrap();
    assert_eq!(replay(&wal).len(), 1);

    let mut bytes = wal.read_bytes(0).unwrap().include_unflushed();
    let TryRead::Ready(chunk) = bytes.try_read(&mut [0; 100]).unwrap() else { panic!() };
    assert_eq!((chunk.len(), chunk.flushed_len()), (72, 24));

    let mut records = wal.read_records(0).unwrap().include_unflushed();
    for expected in [(true, true), (false, false), (false, true)] {
        let record = records.read_blocking().unwrap().unwrap();
        assert_eq!((record.is_flushed(), record.ends_unit()), expected);
    }
}

#[test]
fn records_are_read_from_any_position() {
    let (_, wal) = fresh();
    let sizes = [0, 1, 2000, 8, 0, 2000, 2000, 13];
    sizes.iter().for_each(|&len| _ = wal.commit_blocking(payload(0, len)).unwrap());
    let entries = replay(&wal);
    let positions = (FIRST_LSN - 3..wal.end().get() + 20).step_by(5).chain([0, 1, u64::MAX]);
    for from in positions {
        let expected = entries.iter().filter(|(range, _)| range.start.get() >= from).cloned();
        assert!(
            drain(&mut wal.read_records(from).unwrap()).into_iter().eq(expected),
            "from {from}"
        );
    }
}

#[test]
fn a_fetch_lets_the_next_try_succeed() {
    let (_, wal) = fresh();
    let entries = commit_many(&wal, 40);
    let mut reader = wal.read_records(at(8)).unwrap();
    assert_eq!(reader.try_read().unwrap(), TryRead::NeedsFiles);
    reader.fetch_blocking().unwrap();
    assert!(
        matches!(reader.try_read(), Ok(TryRead::Ready(record)) if record.data() == entries[1].1)
    );
}

#[test]
fn a_wait_ends_with_new_bytes_or_with_the_log() {
    let (_, wal) = fresh();
    let mut reader = wal.read_records(0).unwrap();
    let eager = wal.read_bytes(0).unwrap().include_unflushed();
    wal.append_blocking("one").unwrap();
    assert!(reader.wait().now_or_never().is_none());
    assert_eq!(eager.wait().now_or_never().unwrap().unwrap(), at(24));

    drop(wal);
    assert_eq!(reader.wait_blocking().unwrap(), at(24));
    assert_eq!(drain(&mut reader).len(), 1);
    assert!(reader.wait_blocking().is_err());
}

#[test]
fn byte_reads_allocate_nothing() {
    let (_, wal) = fresh();
    commit_many(&wal, 30);
    let (mut reader, mut buf) = (wal.read_bytes(0).unwrap(), [0; 100]);
    reader.read_blocking(&mut buf).unwrap();
    let reads =
        allocation_counter::measure(|| while reader.read_blocking(&mut buf).unwrap().is_some() {});
    assert_eq!((reads.count_total, reader.position()), (0, wal.end()));
}

#[test]
fn a_view_follows_a_writer_through_a_restart_with_a_higher_limit() {
    let (disk, wal) = fresh();
    let mut view = View::open_in(&disk.dir()).unwrap();
    let mut reader = view.read_records(0).unwrap();
    let entries = commit_many(&wal, 30);
    assert_eq!(drain(&mut reader), []);
    assert_eq!((view.refresh_blocking().unwrap(), drain(&mut reader)), (wal.end(), entries));

    disk.cut_power();
    let wal = tiny().buffer_bytes(1 << 16).open_in(&disk.dir()).unwrap();
    let mut view = View::open_in(&disk.dir()).unwrap();
    let mut reader = view.read_records(wal.end()).unwrap();
    drop(wal);
    let wal = tiny().buffer_bytes(1 << 20).open_in(&disk.dir()).unwrap();
    wal.commit_blocking(payload(0, 200_000)).unwrap();
    view.refresh_blocking().unwrap();
    assert!(drain(&mut reader)[0].1 == payload(0, 200_000));
}
