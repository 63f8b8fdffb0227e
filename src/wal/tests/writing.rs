//! Appending, flushing, failing and closing, one step at a time.

use std::error::Error as _;
use std::io::ErrorKind;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;

use super::*;
use crate::sync::freeze;
use crate::wal::storage::memory::{Fault, Op};
use crate::wal::write::space::Space;
use crate::wal::{AppendError, CommitError};

/// A log whose ring has `free` bytes of room.
fn nearly_full(free: usize) -> (Memory, Wal) {
    let (disk, wal) = fresh();
    wal.append_blocking([1; 2032]).unwrap();
    wal.append_blocking(vec![2; 2032 - free]).unwrap();
    (disk, wal)
}

#[test]
fn an_append_gives_its_positions_at_once_and_the_async_forms_do_no_io() {
    let (disk, wal) = fresh();
    let ops = disk.ops();
    assert_eq!(wal.append("hello").now_or_never().unwrap().unwrap(), at(0)..at(24));
    assert_eq!(wal.append_unit(&["", "x"]).now_or_never().unwrap().unwrap(), at(24)..at(64));
    assert_eq!(wal.append_unit(&[""; 0]).now_or_never().unwrap().unwrap(), at(64)..at(64));
    let mut commit = Box::pin(wal.commit(""));
    assert!((&mut commit).now_or_never().is_none());
    assert_eq!((disk.ops(), wal.end(), wal.flushed().get()), (ops, at(80), at(0)));

    wal.writer().flush_step();
    assert_eq!(commit.now_or_never().unwrap().unwrap(), at(64)..at(80));
    assert_eq!(
        (disk.ops() - ops, wal.counters().flushes),
        (2, 1),
        "one write and one sync for all"
    );
}

#[test]
fn an_append_allocates_nothing() {
    let disk = Memory::new(0);
    let wal = open(&disk);
    let appends = allocation_counter::measure(|| _ = wal.append_blocking([0; 400]).unwrap());
    assert_eq!(appends.count_total, 0);
}

#[test]
fn a_record_or_unit_over_the_limit_is_refused_and_the_log_goes_on() {
    let (_, wal) = fresh();
    let refused =
        |result| matches!(result, Err(AppendError::TooLarge { bytes: 2049, limit: 2048 }));
    assert!(refused(wal.append_blocking([0; 2049])));
    assert!(refused(wal.append_unit_blocking(&[&[0; 1000][..], &[0; 1033]])));
    assert_eq!(wal.commit_blocking([0; 2048]).unwrap(), at(0)..at(2064));
}

#[test]
fn a_record_appended_during_a_sync_is_not_acknowledged_by_it() {
    let (disk, wal) = fresh();
    let first = wal.append_blocking("first").unwrap();
    let during = wal.clone();
    disk.before_each(move |op, _| {
        if op == Op::Sync {
            assert_eq!((during.writer().written().get(), during.flushed().get()), (at(24), at(0)));
            during.append_blocking("second").unwrap();
        }
    });
    wal.writer().flush_step();
    disk.clear_hook();
    assert_eq!((wal.flushed().get(), wal.end()), (first.end, at(48)));
}

#[test]
fn a_failed_write_or_sync_or_a_full_disk_stops_the_log_for_good() {
    for (skip, fault) in [(0, Fault::Error), (1, Fault::Error), (0, Fault::DiskFull)] {
        let (disk, wal) = fresh();
        let kept = commit_many(&wal, 1);
        disk.inject(skip, fault);

        let Err(CommitError::Unknown(unknown)) = wal.commit_blocking("lost?") else { panic!() };
        let Some(Error::Io { error, .. }) = unknown.source().unwrap().downcast_ref() else {
            panic!()
        };
        assert_eq!(error.kind() == ErrorKind::StorageFull, fault == Fault::DiskFull);

        let ops = disk.ops();
        assert!(matches!(wal.append_blocking("later"), Err(AppendError::Failed(Error::Io { .. }))));
        assert!(wal.wait_blocking(wal.end()).is_err() && wal.wait_blocking(kept[0].0.end).is_ok());
        assert_eq!(drain(&mut wal.read_records(0).unwrap().include_unflushed()), kept);
        assert!(matches!(wal.close_blocking(), Err(Error::Io { .. })));
        assert_eq!((disk.ops(), wal.flushed().get()), (ops, at(256)), "nothing is retried");

        disk.kill();
        assert_eq!(replay(&open(&disk))[0], kept[0]);
    }
}

#[test]
fn no_more_than_the_window_is_ever_unsynced() {
    let disk = Memory::new(0);
    let wal = tiny().segment_bytes(1 << 16).buffer_bytes(1 << 16).open_in(&disk.dir()).unwrap();
    let ops = Arc::new(Mutex::new(Vec::new()));
    let seen = ops.clone();
    disk.before_each(move |op, _| seen.lock().unwrap().push(op));
    wal.commit_blocking([7; 3 * 4096]).unwrap();
    assert_eq!(*ops.lock().unwrap(), [Op::Write, Op::Sync].repeat(4));
}

#[test]
fn a_switch_to_a_prepared_segment_only_writes_and_syncs() {
    let (disk, wal) = fresh();
    let others = Arc::new(AtomicU64::new(0));
    for _ in 0..40 {
        let others = others.clone();
        disk.before_each(move |op, _| {
            _ = others.fetch_add((op != Op::Write && op != Op::Sync).into(), Relaxed)
        });
        wal.commit_blocking([1; 900]).unwrap();
        disk.clear_hook();
        while wal.writer().prepare_step() {}
    }
    assert!(disk.files().len() > 8 && others.load(Relaxed) == 0);
}

#[test]
fn a_full_ring_admits_writers_in_the_order_that_they_came() {
    let (_, wal) = nearly_full(64);
    let mut large = Box::pin(wal.append([3; 2000]));
    let mut small = Box::pin(wal.append("would fit"));
    assert!((&mut large).now_or_never().is_none() && (&mut small).now_or_never().is_none());
    assert!(wal.writer().flush_wanted().now_or_never().is_some());

    wal.writer().flush_step();
    assert!(
        large.now_or_never().unwrap().unwrap().end <= small.now_or_never().unwrap().unwrap().start
    );
}

#[test]
fn a_cancelled_writer_leaves_no_hole_and_takes_no_room() {
    let (_, wal) = nearly_full(64);
    let mut cancelled = Box::pin(wal.append([3; 2000]));
    let mut behind = Box::pin(wal.append([4; 48]));
    assert!((&mut cancelled).now_or_never().is_none() && (&mut behind).now_or_never().is_none());
    drop(cancelled);

    assert_eq!(behind.now_or_never().unwrap().unwrap().end, at(TINY));
    assert_eq!(wal.wait_blocking(wal.end()).unwrap(), at(TINY));
    assert_eq!(replay(&wal).len(), 3);
}

#[test]
fn cancelled_claims_neither_overfill_the_ring_nor_pile_up() {
    let (mut rng, space) = (fastrand::Rng::with_seed(0), Space::new(1000));
    let (mut waiting, mut held) = (Vec::new(), 0);
    for _ in 0..20_000 {
        let bytes = rng.u64(1..700);
        match rng.u8(..10) {
            0..=3 => waiting.push((space.claim(bytes), bytes)),
            4..=8 if !waiting.is_empty() => drop(waiting.remove(rng.usize(..waiting.len()))),
            _ => space.release(std::mem::take(&mut held)),
        }
        while waiting.first().is_some_and(|(claim, _)| claim.is_admitted()) {
            let (mut claim, bytes) = waiting.remove(0);
            claim.keep();
            held += bytes;
        }
        assert!(held <= 1000 && waiting.first().is_none_or(|(_, bytes)| held + bytes > 1000));
        assert!(space.abandoned() <= waiting.len());
    }
}

#[test]
fn a_frozen_writer_blocks_no_other_and_is_never_seen_half_done() {
    for access in 0.. {
        let (_, wal) = fresh();
        let victim = || _ = wal.append_unit_blocking(&[[1; 300], [2; 300]]).unwrap();
        let meanwhile = || {
            wal.append("other").now_or_never().unwrap().unwrap();
            wal.writer().flush_step();
            let seen = drain(&mut wal.read_records(0).unwrap().include_unflushed());
            assert!(matches!(seen.iter().filter(|(_, data)| data.len() == 300).count(), 0 | 2));
        };
        if !freeze::at(access, victim, meanwhile) {
            return assert!(access > 80);
        }
        assert_eq!(wal.end(), at(2 * 320 + 24));
    }
}

#[test]
fn closing_flushes_refuses_those_who_wait_for_room_and_unlocks() {
    let (disk, wal) = nearly_full(0);
    let mut waiting = Box::pin(wal.append("late"));
    assert!((&mut waiting).now_or_never().is_none());
    assert!(matches!(tiny().open_in(&disk.dir()), Err(Error::Locked { .. })));

    wal.close_blocking().unwrap();
    assert!(matches!(waiting.now_or_never(), Some(Err(AppendError::Closed))));
    assert!(matches!(wal.commit_blocking(""), Err(CommitError::Refused(AppendError::Closed))));
    assert!(matches!(wal.trim_blocking(wal.end()), Err(Error::Closed)));
    assert!(wal.wait_blocking(at(TINY + 1)).is_err() && wal.close_blocking().is_ok());
    assert_eq!(replay(&open(&disk)), replay(&wal));
    assert_eq!(replay(&wal).len(), 2);
}

#[test]
fn bad_options_are_refused_before_anything_is_created() {
    let disk = Memory::new(0);
    for (options, named) in [
        (tiny().segment_bytes(5000), "segment_bytes"),
        (tiny().segment_bytes(0), "segment_bytes"),
        (tiny().buffer_bytes(u64::MAX), "buffer_bytes"),
        (tiny().max_record_bytes(2049), "max_record_bytes"),
        (Options::new().max_record_bytes(u64::MAX), "max_record_bytes"),
        (tiny().max_unsynced_bytes(1), "max_unsynced_bytes"),
        (tiny().flush_delay(Duration::MAX), "flush_delay"),
        (tiny().promote(true), "there is no log"),
    ] {
        assert!(options.open_in(&disk.dir()).unwrap_err().to_string().starts_with(named));
    }
    disk.refuse_direct_io();
    assert!(matches!(
        tiny().direct_io(true).open_in(&disk.dir()),
        Err(Error::DirectIoRefused { .. })
    ));
    assert!(disk.files().is_empty());
}

#[test]
fn a_failed_sync_in_a_trim_or_of_a_side_file_stops_the_log() {
    let changes: [fn(&Wal) -> bool; 2] = [
        |wal| wal.trim_blocking(wal.end()).is_ok(),
        |wal| wal.writer().store_side("side.meta", b"body", false).is_ok(),
    ];
    for change in changes {
        for nth in 0.. {
            let (disk, wal) = fresh();
            commit_many(&wal, 40);
            let (failing, syncs) = (disk.clone(), std::sync::Mutex::new(0..));
            disk.before_each(move |op, _| {
                if matches!(op, Op::Sync | Op::SyncDir) && syncs.lock().unwrap().next() == Some(nth)
                {
                    failing.inject(0, Fault::Error);
                }
            });
            let succeeded = change(&wal);
            disk.clear_hook();
            if succeeded {
                break;
            }
            assert!(matches!(wal.append_blocking("more"), Err(AppendError::Failed(_))), "{nth}");
        }
    }
}

#[test]
fn an_empty_path_is_not_taken_for_the_working_directory() {
    assert!(matches!(Wal::open(""), Err(Error::Invalid(_))));
    assert!(matches!(crate::wal::View::open(""), Err(Error::Invalid(_))));
}
