//! The log with its background threads.

use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use futures::FutureExt;
use futures::executor::block_on;

use super::*;
use crate::wal::AppendError;
use crate::wal::follower::Follower;
use crate::wal::storage::memory::{Fault, Op};

/// A log that would hang a test if a commit depended on the timer.
fn untimed(disk: &Memory) -> Wal {
    threaded().flush_delay(Duration::from_secs(3600)).open_in(&disk.dir()).unwrap()
}

/// Tells of each operation of one kind on a file whose name has `suffix`.
fn watch(disk: &Memory, op: Op, suffix: &'static str) -> mpsc::Receiver<()> {
    let (sender, receiver) = mpsc::channel();
    disk.before_each(move |seen, name| {
        _ = (seen == op && name.ends_with(suffix)).then(|| sender.send(()))
    });
    receiver
}

#[test]
fn no_commit_waits_for_a_timer() {
    let wal = untimed(&Memory::new(0));
    for _ in 0..3000 {
        block_on(wal.commit("x")).unwrap();
    }
    assert_eq!(wal.counters().flushes, 3000);
}

#[test]
fn no_writer_waits_for_a_timer_to_get_room() {
    let wal = untimed(&Memory::new(0));
    (0..500).for_each(|seed| _ = block_on(wal.append(vec![1; seed * 37 % 2049])).unwrap());
    block_on(wal.close()).unwrap();
    assert_eq!(replay(&wal).len(), 500);
}

#[test]
fn a_record_that_nobody_waits_for_is_flushed_after_the_delay() {
    for delay in [0, 1, 5].map(Duration::from_millis) {
        let wal = threaded().flush_delay(delay).open_in(&Memory::new(0).dir()).unwrap();
        for _ in 0..20 {
            // A wait on `written` asks for no flush.
            wal.writer().written().wait_blocking(wal.append_blocking("x").unwrap().end).unwrap();
        }
    }
}

#[test]
fn a_blocking_commit_flushes_on_its_own_thread_and_an_async_one_does_not() {
    let disk = Memory::new(0);
    let wal = untimed(&disk);
    let (sender, syncers) = mpsc::channel();
    disk.before_each(move |op, _| {
        _ = (op == Op::Sync).then(|| sender.send(thread::current().id()))
    });
    wal.commit_blocking("x").unwrap();
    assert_eq!(syncers.recv().unwrap(), thread::current().id());
    block_on(wal.commit("x")).unwrap();
    assert_ne!(syncers.recv().unwrap(), thread::current().id());
}

#[test]
fn the_next_segment_is_prepared_in_the_background() {
    let disk = Memory::new(0);
    let wal = untimed(&disk);
    let zeroing = watch(&disk, Op::Write, "0000000040001000.wal");
    commit_many(&wal, 4);
    zeroing.recv().unwrap();
}

#[test]
fn a_confirmed_position_is_stored_in_the_background() {
    let ((_, primary), disk) = (fresh(), Memory::new(1));
    commit_many(&primary, 2);
    let mut follower =
        Follower::create(&disk.dir(), &threaded(), primary.id(), at(0), &[]).unwrap();
    follower.adopt(&primary.writer().control(|control| control.epochs.clone()), true).unwrap();
    block_on(follower.append(at(0), &stream(&primary, at(0)..at(512)))).unwrap();
    let stores = watch(&disk, Op::SyncDir, "");
    for lsn in [at(256), at(512)] {
        follower.confirm(lsn);
        stores.recv().unwrap();
        assert_eq!(disk.dir().require_control().unwrap().confirmed, Some(lsn.get()));
    }
}

#[test]
fn shutdown_refuses_writers_who_wait_for_room_behind_a_stuck_disk() {
    let disk = Memory::new(0);
    let wal = untimed(&disk);
    let (unstick, stuck) = mpsc::channel::<()>();
    let stuck = Mutex::new(stuck);
    disk.before_each(move |_, _| _ = stuck.lock().unwrap().recv());
    (0..2).for_each(|_| _ = block_on(wal.append([1; 2032])).unwrap());
    let mut waiting = Box::pin(wal.append("late"));
    assert!((&mut waiting).now_or_never().is_none());

    assert!(wal.close().now_or_never().is_none());
    assert!(matches!(block_on(waiting), Err(AppendError::Closed)));
    drop(unstick);
    block_on(wal.close()).unwrap();
    assert_eq!(replay(&open(&disk)).len(), 2);
}

#[test]
fn a_failure_in_the_background_reaches_waiters_and_the_close() {
    let disk = Memory::new(0);
    let wal = untimed(&disk);
    disk.inject(1, Fault::Error);
    assert!(block_on(wal.commit("x")).is_err());
    assert!(matches!(block_on(wal.close()), Err(Error::Io { action: "sync", .. })));
    commit_many(&untimed(&disk), 1);
}

struct OnWake(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Wake for OnWake {
    fn wake(self: Arc<Self>) {
        let action = self.0.lock().unwrap().take();
        action.into_iter().for_each(|action| action());
    }
}

/// Waits for the log's next byte with a waker that runs `action`.
fn on_next_flush(wal: &Wal, action: impl FnOnce() + Send + 'static) -> crate::OwnedWait {
    let mut wait = wal.flushed().wait_owned(wal.end().get() + 1);
    let waker = Waker::from(Arc::new(OnWake(Mutex::new(Some(Box::new(action))))));
    assert!(wait.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
    wait
}

#[test]
fn a_waker_that_panics_does_not_stop_the_log() {
    let wal = untimed(&Memory::new(0));
    let _wait = on_next_flush(&wal, || panic!("a bad waker"));
    (0..2).for_each(|_| _ = block_on(wal.commit("x")).unwrap());
}

#[test]
fn a_waker_may_drop_the_last_handle_on_the_flusher_thread() {
    let wal = untimed(&Memory::new(0));
    let (last, flushed) = (wal.clone(), wal.flushed().clone());
    let (other_is_dropped, wait_for_other) = mpsc::channel::<()>();
    let _wait = on_next_flush(&wal, move || drop((wait_for_other.recv(), last)));
    wal.append_blocking("x").unwrap();
    drop((wal, other_is_dropped));
    block_on(flushed.closed());
}

#[test]
fn writers_readers_and_a_trimmer_race_until_the_close_and_every_record_is_accounted_for() {
    for seed in 0..6 {
        let disk = Memory::new(seed);
        let wal = untimed(&disk);
        let write = |writer: u64| {
            let (mut rng, mut entries) = (fastrand::Rng::with_seed(seed * 8 + writer), Vec::new());
            loop {
                let data =
                    payload(rng.u64(..), [rng.usize(..50), rng.usize(..2049)][rng.usize(..2)]);
                let range = match rng.u8(..4) {
                    0 => wal.commit_blocking(&data).ok(),
                    1 => block_on(wal.commit(&data)).ok(),
                    2 => wal.append_blocking(&data).ok(),
                    _ => match wal.append(&data).now_or_never() {
                        Some(result) => result.ok(),
                        None => continue,
                    },
                };
                let Some(range) = range else { return entries };
                entries.push((range, data));
            }
        };
        let follow = |mut reader: RecordReader| {
            let (mut pin, mut entries) = (wal.writer().pin(at(0)).unwrap(), Vec::new());
            move || {
                while reader.wait_blocking().is_ok() {
                    entries.extend(drain(&mut reader));
                    pin.advance(reader.position());
                }
                entries
            }
        };
        let (written, read) = thread::scope(|scope| {
            let reader = || wal.read_records(0).unwrap();
            let readers = [reader(), reader().include_unflushed()].map(|r| scope.spawn(follow(r)));
            let writers = [0, 1, 2, 3, 4].map(|writer| scope.spawn(move || write(writer)));
            for step in 1..30 {
                wal.trim_blocking(wal.wait_blocking(at(step * 30_000)).unwrap()).unwrap();
            }
            wal.close_blocking().unwrap();
            (writers.map(|t| t.join().unwrap()), readers.map(|t| t.join().unwrap()))
        });

        let mut written = written.concat();
        written.sort_by_key(|(range, _)| range.start);
        assert!(read[0] == written && read[1] == written);
        disk.cut_power();
        let reopened = open(&disk);
        assert!(reopened.end() == wal.end() && written.ends_with(&replay(&reopened)));
    }
}
