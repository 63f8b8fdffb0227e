//! A shard's waits and its watermark.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use super::*;
use crate::wal::storage::memory::Fault;

#[derive(Default)]
struct Wakeups(AtomicUsize);

impl Wake for Wakeups {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(waker))
}

#[test]
fn a_flush_wakes_only_the_waits_that_it_covers() {
    let (_disk, shards) = fresh();
    let counts: [Arc<Wakeups>; 3] = Default::default();
    let mut waits =
        [(1, 1), (1, 2), (2, 1)].map(|(id, it)| shards.shard(id).flushed().wait_owned(it));
    for (wait, count) in waits.iter_mut().zip(&counts) {
        assert!(poll(wait, &Arc::clone(count).into()).is_pending());
    }
    shards.shard(1).append_blocking("one").unwrap();
    assert_eq!(counts[0].0.load(Relaxed), 0);
    flush(&shards);
    assert_eq!(counts.map(|count| count.0.load(Relaxed)), [1, 0, 0]);
}

#[test]
fn a_new_watermark_shows_what_is_flushed_and_no_more() {
    let (disk, shards) = fresh();
    let shard = shards.shard(7);
    let flushed = || shard.flushed().get().get();
    shard.commit_blocking("one").unwrap();
    shard.append_blocking("two").unwrap();
    shard.append_blocking("three").unwrap();
    assert_eq!(flushed(), 1);
    shards.append_unit_blocking(Unit::new().trim_through(7, 3)).unwrap();
    assert_eq!(flushed(), 1);
    shard.wait_blocking(3).unwrap();
    assert_eq!(flushed(), 3);
    shards.append_unit_blocking(Unit::new().restart_at(7, 50)).unwrap();
    assert_eq!(flushed(), 3);
    flush(&shards);
    assert_eq!(flushed(), 49);
    disk.cut_power();
    assert_eq!(open(&disk).shard(7).flushed().get().get(), 49);
}

#[test]
fn a_truncation_closes_the_watermark_and_new_records_move_only_the_next() {
    let (_disk, shards) = fresh();
    let shard = shards.shard(7);
    let old = shard.flushed();
    (0..2).for_each(|_| _ = shard.append_blocking("old").unwrap());
    let mut unit = Unit::new();
    unit.truncate_after(7, 1).append(7, "new").append(7, "new");
    shards.append_unit_blocking(&unit).unwrap();
    let new = shard.flushed();
    assert_eq!((old.get().get(), new.get().get()), (0, 0));
    flush(&shards);

    let error = old.wait_blocking(1).unwrap_err();
    assert!(error.to_string().contains("the shard was truncated"), "{error}");
    assert_eq!(new.wait_blocking(3).unwrap().get(), 3);

    // The next watermark goes back, and a wait for the record that takes the index needs its flush.
    shards.append_unit_blocking(&unit).unwrap();
    assert_eq!(shard.flushed().get().get(), 1);
    shard.wait_blocking_timeout(2, std::time::Duration::ZERO).unwrap_err();
    shard.wait_blocking_timeout(1, std::time::Duration::ZERO).unwrap();
}

#[test]
fn a_watermark_that_is_kept_past_a_truncation_covers_no_new_record() {
    let (_disk, shards) = fresh();
    let shard = shards.shard(7);
    let kept = shard.flushed();
    (0..9).for_each(|_| _ = shard.commit_blocking("old").unwrap());
    let (wakeups, mut pending) = (Arc::<Wakeups>::default(), kept.wait_owned(10));
    assert!(poll(&mut pending, &Arc::clone(&wakeups).into()).is_pending());

    for last in [5, 2] {
        let mut unit = Unit::new();
        let indexes = shards.append_unit_blocking(unit.truncate_after(7, last).append(7, "new"));
        let error = kept.wait_blocking(indexes.unwrap()[0]).unwrap_err();
        assert!(error.to_string().contains("get its new watermark"), "{error}");
    }
    assert_eq!(wakeups.0.load(Relaxed), 1);
    assert!(matches!(poll(&mut pending, Waker::noop()), Poll::Ready(Err(_))));
}

#[test]
fn a_truncation_that_removes_nothing_and_a_trim_keep_the_watermark_and_a_removal_does_not() {
    let (_disk, shards) = fresh();
    let shard = shards.shard(7);
    let watermark = shard.flushed();
    shard.commit_blocking("one").unwrap();
    shard.truncate_after_blocking(5).unwrap();
    shard.trim_through_blocking(1).unwrap();
    assert!(!watermark.is_closed());
    shard.remove_blocking().unwrap();
    assert!(watermark.is_closed());
    assert_eq!((shard.flushed().get().get(), shard.commit_blocking("anew").unwrap()), (0, 1));
}

#[test]
fn a_wait_needs_no_handle_to_its_shard_and_starts_a_flush() {
    let options = threaded().flush_delay(std::time::Duration::from_secs(3600));
    let shards = try_open(&Memory::new(0), &options).unwrap();
    let (sender, results) = std::sync::mpsc::channel();
    shards.shard(7).flushed().wait_callback(1, move |result| sender.send(result).unwrap());
    shards.compact_blocking().unwrap();
    shards.shard(7).append_blocking("one").unwrap();
    assert_eq!(results.recv().unwrap().unwrap().get(), 1);
}

#[test]
fn a_failure_ends_the_waits_of_every_shard_with_its_cause() {
    let disk = Memory::new(0);
    let shards = try_open(&disk, &threaded()).unwrap();
    let (idle, busy) = (shards.shard(1).flushed(), shards.shard(2));
    busy.commit_blocking("one").unwrap();
    disk.inject(0, Fault::DiskFull);
    busy.commit_blocking("two").unwrap_err();
    for watermark in [idle, busy.flushed(), shards.shard(3).flushed()] {
        assert!(Error::of_wait(&watermark.wait_blocking(2).unwrap_err()).is_disk_full());
    }
    assert_eq!(busy.flushed().get().get(), 1);
    assert!(busy.read_blocking(1).is_ok() && busy.read_blocking(2).unwrap_err().is_disk_full());
}

#[test]
fn closing_flushes_and_then_closes_each_watermark() {
    let (_disk, shards) = fresh();
    let watermark = shards.shard(7).flushed();
    shards.shard(7).append_blocking("one").unwrap();
    drop(shards);
    assert!(watermark.is_closed() && watermark.get().get() == 1);
}

#[test]
fn a_callback_may_drop_the_last_handle() {
    let disk = Memory::new(0);
    let shard = try_open(&disk, &threaded()).unwrap().shard(7);
    let (watermark, (sender, handles)) = (shard.flushed(), std::sync::mpsc::channel());
    // The flusher runs this, and waits in it until this thread has given its handle up.
    watermark.wait_callback(1, move |_| drop(handles.recv()));
    let (gate, opened) = std::sync::mpsc::channel::<()>();
    let opened = std::sync::Mutex::new(opened);
    disk.before_each(move |_, _| _ = opened.lock().unwrap().recv());
    shard.append_blocking("one").unwrap();
    sender.send(shard).unwrap();
    drop(gate);
    watermark.wait_blocking(2).unwrap_err();
}

#[test]
fn the_error_of_a_wait_or_a_commit_has_indexes_and_not_positions() {
    let (disk, shards) = fresh();
    let shard = shards.shard(7);
    let indexes = |error: &crate::WaitError| (error.target().get(), error.reached().get());
    shard.commit_blocking("one").unwrap();
    (0..2).for_each(|_| _ = shard.append_blocking("more").unwrap());
    for index in [3, 4] {
        let error = shard.wait_blocking_timeout(index, std::time::Duration::ZERO).unwrap_err();
        assert_eq!((error.kind(), indexes(&error)), (crate::WaitErrorKind::TimedOut, (index, 1)));
    }

    disk.inject(0, Fault::DiskFull);
    let Err(crate::wal::CommitError::Unknown(error)) = shard.commit_blocking("four") else {
        panic!("the outcome should be unknown");
    };
    for (error, index) in [(error, 4), (shard.wait_blocking(2).unwrap_err(), 2)] {
        assert_eq!(indexes(&error), (index, 1));
        assert!(Error::of_wait(&error).is_disk_full());
    }
}
