//! The bound on the disk, the cost of keeping it, and what may happen during a move.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::*;
use crate::wal::inspect::inspect_in;
use crate::wal::storage::memory::{Fault, Op};

/// What a record of 200 bytes takes, and what a trim does.
const RECORD_BYTES: u64 = 240;
const TRIM_BYTES: u64 = 40;

const FIRST_SEGMENT: &str = "0000000040000000.wal";

/// Runs `action` once, just before the next read of the first segment.
fn before_the_first_segment_is_read(disk: &Memory, action: impl FnOnce() + Send + 'static) {
    let action = Mutex::new(Some(action));
    disk.before_each(move |op, name| {
        let is_due = (op, name) == (Op::Read, FIRST_SEGMENT);
        let due = action.lock().unwrap().take_if(|_| is_due);
        due.into_iter().for_each(|action| action());
    });
}

/// Appends 12,000 records to the shards that `choose` names. Shard 0 never trims, and the others
/// keep their last `kept` records. Checks the bound before every operation on the disk, and returns
/// the write amplification.
fn run_workload(kept: u64, choose: impl Fn(u64) -> u64) -> f64 {
    let disk = Memory::new(0);
    let shards = try_open(&disk, &tiny().max_spare_segments(0)).unwrap();
    let live = Arc::new(AtomicU64::new(0));
    let (machine, bytes) = (disk.clone(), Arc::clone(&live));
    disk.before_each(move |_, _| {
        let (used, live) = (machine.used_bytes(), bytes.load(Relaxed));
        assert!(used <= live * 5 / 2 + 10 * TINY, "{used} bytes hold {live} live ones");
    });
    let (mut written, record) = (0, payload(0, 200));
    for step in 0..12_000 {
        let shard = shards.shard(choose(step));
        live.fetch_add(RECORD_BYTES, Relaxed);
        let last = shard.append_blocking(&record).unwrap();
        written += RECORD_BYTES;
        let count = last + 1 - shard.first_index();
        if shard.id() > 0 && count >= kept + 10 {
            shard.trim_through_blocking(last - kept).unwrap();
            live.fetch_sub((count - kept) * RECORD_BYTES, Relaxed);
            written += TRIM_BYTES;
        }
        shards.compact_step().unwrap();
    }
    disk.clear_hook();
    flush(&shards);
    assert_eq!(shards.shard(0).first_index(), 1);
    shards.counters().flushed_bytes as f64 / written as f64
}

#[test]
fn the_disk_holds_two_and_a_half_times_what_is_live_and_the_log_writes_at_most_twice() {
    let amplification = [
        // One slow record, a few, many, and most.
        run_workload(5, |step| u64::from(step > 0)),
        run_workload(5, |step| (step % 100).min(3)),
        run_workload(20, |step| step % 4),
        run_workload(0, |step| u64::from(step % 5 < 3)),
        // A cold shard that fills segments by itself.
        run_workload(5, |step| u64::from(step >= 1000)),
    ];
    assert!(amplification.iter().all(|&it| it <= 2.0), "{amplification:?}");
    assert!(amplification[4] > 1.5, "no workload comes near the bound: {amplification:?}");
}

#[test]
fn shards_that_trim_in_step_are_never_moved() {
    let amplification = run_workload(50, |step| 1 + step % 8);
    assert!(amplification < 1.01, "{amplification}");
}

#[test]
fn a_move_takes_small_steps_unless_it_must_keep_up_with_the_writers() {
    // Returns how many flushes it takes to move 480,000 bytes, if users add so many records to each.
    let flushes = |records: u64| {
        let (disk, bytes) = (Memory::new(0), 256 << 10);
        let options = tiny().segment_bytes(bytes).buffer_bytes(bytes).max_unsynced_bytes(bytes);
        let shards = try_open(&disk, &options).unwrap();
        (0..2000).for_each(|_| _ = shards.shard(0).append_blocking([0; 200]).unwrap());
        churn(&shards, 1, 7000);
        let (busy, before) = (shards.shard(2), shards.counters().flushes);
        disk.before_each(move |op, name| {
            if op == Op::Sync && name.ends_with(".wal") {
                (0..records).for_each(|_| _ = busy.append_blocking([0; 200]).unwrap());
            }
        });
        shards.compact_blocking().unwrap();
        disk.clear_hook();
        assert!(shards.wal().start() >= at(2000 * RECORD_BYTES));
        shards.counters().flushes - before
    };
    assert!(flushes(1) >= 480_000 / 4096);
    assert!(flushes(100) <= 2000 / 100 + 5, "{}", flushes(100));
}

#[test]
fn the_compactor_frees_the_disk_by_itself() {
    let disk = Memory::new(0);
    let shards = try_open(&disk, &threaded()).unwrap();
    shards.shard(0).commit_blocking("slow").unwrap();
    let (sender, removals) = std::sync::mpsc::channel();
    disk.before_each(move |op, _| _ = (op == Op::SyncDir).then(|| sender.send(())));
    churn(&shards, 1, 1000);
    while shards.wal().end().get() - shards.wal().start().get() > 4 * TINY {
        removals.recv_timeout(std::time::Duration::from_secs(300)).unwrap();
    }
    assert_eq!(shards.shard(0).read_blocking(1).unwrap(), b"slow");
}

#[test]
fn a_shard_with_only_a_start_or_a_value_keeps_it_through_moves() {
    let (disk, shards) = fresh();
    shards.shard(1).restart_at_blocking(50).unwrap();
    shards.shard(2).set_value_blocking("vote").unwrap();
    churn(&shards, 3, 100);
    shards.compact_blocking().unwrap();
    assert!(shards.wal().start() > at(5 * TINY));
    disk.cut_power();
    let shards = open(&disk);
    assert_eq!((shards.shard(1).first_index(), shards.shard(2).value()), (50, Some("vote".into())));
}

#[test]
fn a_shard_that_was_trimmed_through_0_opens_after_a_crash_in_a_move() {
    for skip in 0.. {
        let (disk, shards) = fresh();
        let shard = shards.shard(0);
        shard.append_blocking("one").unwrap();
        churn(&shards, 1, 60);
        shards.compact_blocking().unwrap();
        // The log no longer has the append of the first record, so a replay meets the second first.
        shard.append_blocking("two").unwrap();
        shard.trim_through_blocking(0).unwrap();
        churn(&shards, 1, 60);
        disk.inject(skip, Fault::Halt);
        if shards.compact_blocking().is_ok() {
            return assert!(skip > 0);
        }
        disk.cut_power();
        let records = open(&disk).shard(0).read_range_blocking(.., u64::MAX).unwrap();
        assert_eq!(Vec::from_iter(records.iter()), [(1, &b"one"[..]), (2, b"two")]);
    }
}

#[test]
fn a_record_that_is_replaced_while_it_is_moved_does_not_come_back() {
    // The first change comes before the copy is appended, and the second before it is flushed.
    for (op, name) in [(Op::Read, FIRST_SEGMENT), (Op::Sync, "")] {
        let (disk, shards) = fresh();
        shards.shard(0).append_blocking("old").unwrap();
        churn(&shards, 1, 100);
        let (other, once) = (shards.clone(), std::sync::Once::new());
        disk.before_each(move |this_op, this_name| {
            if this_op == op && this_name.starts_with(name) {
                let mut unit = Unit::new();
                unit.truncate_after(0, 0).append(0, "new");
                once.call_once(|| _ = other.append_unit_blocking(&unit).unwrap());
            }
        });
        shards.compact_blocking().unwrap();
        disk.clear_hook();
        assert_eq!(shards.shard(0).read_blocking(1).unwrap(), b"new");
        disk.cut_power();
        assert_eq!(open(&disk).shard(0).read_blocking(1).unwrap(), b"new");
    }
}

#[test]
fn a_commit_does_not_wait_for_a_move() {
    let (disk, shards) = fresh();
    shards.shard(0).append_blocking("slow").unwrap();
    churn(&shards, 1, 100);
    // This runs on the compactor's thread, so any lock that the move held would be a deadlock.
    let shard = shards.shard(0);
    before_the_first_segment_is_read(&disk, move || _ = shard.commit_blocking("fast").unwrap());
    shards.compact_blocking().unwrap();
    assert_eq!(shards.shard(0).flushed().get().get(), 2);
}

#[test]
fn a_read_that_a_move_overtakes_finds_the_record_at_its_new_place() {
    let (disk, shards) = fresh();
    shards.shard(0).append_blocking("slow").unwrap();
    churn(&shards, 1, 100);
    let other = shards.clone();
    before_the_first_segment_is_read(&disk, move || other.compact_blocking().unwrap());
    assert_eq!(futures::executor::block_on(shards.shard(0).read(1)).unwrap(), b"slow");
    assert!(!disk.files().contains_key(FIRST_SEGMENT));
}

#[test]
fn a_trim_below_a_record_never_fails_its_read() {
    let (_disk, shards) = fresh();
    churn(&shards, 1, 1000);
    let (shard, source) = (shards.shard(0), &shards.wal().writer().source);
    let starts = shards.wal().start().get()..shards.wal().end().get();
    shard.commit_blocking("kept").unwrap();
    std::thread::scope(|scope| {
        // This is all that a reader sees of a trim. Waking from the sleep interrupts the reader at
        // some point, even if the two share a core.
        let trim = |start| {
            std::thread::sleep(std::time::Duration::from_micros(1));
            source.set_start(start);
        };
        let trims = scope.spawn(move || starts.step_by(RECORD_BYTES as usize).for_each(trim));
        while !trims.is_finished() {
            assert_eq!(shard.read_blocking(1).unwrap(), b"kept");
        }
    });
}

#[test]
fn a_damaged_record_is_neither_moved_nor_trimmed_and_the_log_goes_on() {
    let (disk, shards) = fresh();
    shards.shard(0).append_blocking("slow").unwrap();
    churn(&shards, 1, 100);
    flip(&disk, at(41));
    assert_eq!(damage(shards.shard(0).read_blocking(1).err()).lsn, Some(at(0)));
    assert_eq!(damage(shards.compact_blocking().err()).lsn, Some(at(0)));
    assert_eq!(shards.shard(0).commit_blocking("more").unwrap(), 2);

    // Once the shard gives the record up, its space is freed.
    shards.shard(0).trim_through_blocking(1).unwrap();
    shards.compact_blocking().unwrap();
    assert!(!disk.files().contains_key(FIRST_SEGMENT));
}

#[cfg(feature = "replication")]
#[test]
fn a_backup_has_a_record_that_is_moved_at_any_of_its_operations() {
    for op in 0.. {
        let (disk, shards) = fresh();
        shards.shard(0).commit_blocking("old").unwrap();
        churn(&shards, 1, 100);
        let (own, count) = (shards.clone(), AtomicU64::new(0));
        disk.before_each(move |_, _| {
            if count.fetch_add(1, Relaxed) == op {
                own.compact_blocking().unwrap();
            }
        });
        let copy = Memory::new(0);
        let destination = crate::wal::copy::Destination::create(&copy.dir()).unwrap();
        let copied = destination.copy(&disk.dir(), &shards.wal().writer().control(Clone::clone));
        disk.clear_hook();
        if let Some(control) = copied.unwrap() {
            destination.finish(&control).unwrap();
            assert_eq!(open(&copy).shard(0).read_blocking(1).unwrap(), b"old", "at operation {op}");
        }
        if shards.wal().start() == at(0) {
            return assert!(op > 10);
        }
    }
}

#[test]
fn inspect_lists_each_shard_and_what_it_holds_back() {
    let (disk, shards) = fresh();
    let mut unit = Unit::new();
    unit.append(9, [0; 8]).append(9, [0; 8]).append(5, []).trim_through(9, 1).set_value(5, "ab");
    shards.commit_unit_blocking(&unit).unwrap();
    let listed = inspect_in(&disk.dir()).unwrap().shards.into_iter().map(|it| {
        let indexes = (it.first_index, it.last_index, it.records);
        (it.id, indexes, it.value_bytes, it.live_bytes, it.oldest, it.held_bytes)
    });
    let expected =
        [(5, (1, 1, 1), Some(2), 88, at(96), 128), (9, (2, 2, 1), None, 88, at(48), 176)];
    assert_eq!(Vec::from_iter(listed), expected);

    drop(shards);
    open_bare(&disk).commit_blocking("foreign").unwrap();
    let error = inspect_in(&disk.dir()).unwrap().shards_error.unwrap();
    assert!(
        error.to_string().contains("another program wrote the record at 0/400000E0"),
        "{error}"
    );
}
