//! Each way to wait, at sizes and in orders that the other tables do not have.

use std::future::ready;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::task::Context;
use std::thread;
use std::time::{Duration, Instant};

use commitwait::{Ack, Mode, Quorum, Tracker, watermark};
use futures::StreamExt;

use crate::support::contenders::Contender;
use crate::support::cycle::{Cycle, GoOn};
use crate::support::harness::{Base, Table, interleave, sample_time};
use crate::support::list::{List, Std};
use crate::support::workloads::idle_waker;

const CYCLES: [(&str, Cycle); 5] = [
    ("3/1", Cycle::new(3, 1)),
    ("40/3", Cycle::new(40, 3)),
    ("3,000/7", Cycle::new(3000, 7)),
    ("40/3, scrambled", Cycle { scrambled: true, ..Cycle::new(40, 3) }),
    ("3,000/7, scrambled", Cycle { scrambled: true, ..Cycle::new(3000, 7) }),
];

const TIMEOUT: Duration = Duration::from_secs(60);

type Way = fn(Cycle, GoOn<'_>);

const WAYS: [(&str, Way); 10] = [
    ("`wait`", |cycle, go_on| {
        let (publisher, mark) = watermark(0);
        cycle.run(go_on, |lsn| mark.wait(lsn), |lsn| _ = publisher.advance(lsn));
    }),
    ("list, std", |cycle, go_on| {
        let list = List::<Std<1>, 1>::new();
        cycle.run(go_on, |lsn| list.wait(lsn), |lsn| list.advance(lsn));
    }),
    ("`wait_owned`", |cycle, go_on| {
        let (publisher, mark) = watermark(0);
        cycle.run(go_on, |lsn| mark.wait_owned(lsn), |lsn| _ = publisher.advance(lsn));
    }),
    ("`wait_timeout`", |cycle, go_on| {
        let (publisher, mark) = watermark(0);
        cycle.run(go_on, |lsn| mark.wait_timeout(lsn, TIMEOUT), |lsn| _ = publisher.advance(lsn));
    }),
    ("list, std, in tokio's `timeout`", |cycle, go_on| {
        let list = List::<Std<1>, 1>::new();
        let wait = |lsn| tokio::time::timeout(TIMEOUT, list.wait(lsn));
        cycle.run(go_on, wait, |lsn| list.advance(lsn));
    }),
    ("`wait_callback`", |cycle, go_on| {
        let (publisher, mark) = watermark(0);
        let wait = |lsn| ready(mark.wait_callback(lsn, |result| drop(black_box(result))));
        cycle.run(go_on, wait, |lsn| _ = publisher.advance(lsn));
    }),
    ("`positions`, for each item", positions),
    ("`Tracker`, a range for each wait", tracker),
    ("`Quorum::wait`, one standby", |cycle, go_on| {
        let quorum = Quorum::new("a".parse().unwrap());
        cycle.run(go_on, |lsn| quorum.wait(lsn, Mode::Flush), acks(&quorum));
    }),
    ("`QuorumRequirement::wait`, one standby", |cycle, go_on| {
        let quorum = Quorum::new("b".parse().unwrap());
        let required = quorum.require("a".parse().unwrap()).unwrap();
        cycle.run(go_on, |lsn| required.wait(lsn, Mode::Flush), acks(&quorum));
    }),
];

/// Measures the ways that need no thread of their own. The runtime is there only for its timers.
pub(crate) fn measure(name: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    if crate::harness::chosen(name) {
        let mut table = Table::new(name, "ns a wait", Base::FirstRow, CYCLES.map(|(name, _)| name));
        let columns = CYCLES.map(|(_, cycle)| interleave(7, &WAYS, |&(_, way)| time(way, cycle)));
        table.push_columns(WAYS.map(|(name, _)| name), &columns);
        table.finish();
    }
}

/// Returns the nanoseconds for each wait, once every waiter has been replaced a few times.
fn time(way: Way, cycle: Cycle) -> f64 {
    let (warm_up, mut start, mut nanos) = (4 * cycle.waiters, None, 0.0);
    let mut next_look = warm_up;
    way(cycle, &mut |completed| {
        if completed < next_look {
            return true;
        }
        next_look = completed + 1024;
        let (began, before) = *start.get_or_insert_with(|| (Instant::now(), completed));
        nanos = began.elapsed().as_nanos() as f64 / (completed - before) as f64;
        completed == before || began.elapsed() < sample_time(10)
    });
    nanos
}

fn acks(quorum: &Quorum) -> impl FnMut(u64) {
    let mut standby = quorum.connect("a").unwrap();
    move |lsn| standby.ack(Ack::flushed(lsn)).unwrap()
}

/// Each waiter is a stream, which takes an item after each advance and then goes back to sleep.
fn positions(cycle: Cycle, go_on: GoOn<'_>) {
    let ((publisher, mark), waker) = (watermark(0), idle_waker());
    let context = &mut Context::from_waker(&waker);
    let mut streams: Vec<_> = (0..cycle.waiters).map(|_| mark.positions()).collect();
    let mut advances = 0;
    while go_on(advances * cycle.waiters) {
        for stream in &mut streams {
            assert!(stream.poll_next_unpin(context).is_ready());
            assert!(stream.poll_next_unpin(context).is_pending());
        }
        advances += 1;
        publisher.advance(advances * cycle.step);
    }
}

/// The ranges of one step finish in order, or backwards if the cycle is scrambled.
fn tracker(cycle: Cycle, go_on: GoOn<'_>) {
    let tracker = Tracker::new(watermark(0).0);
    let mark = tracker.watermark();
    let finish = |end: u64| {
        for done in 0..cycle.step {
            let start = if cycle.scrambled { end - 1 - done } else { end - cycle.step + done };
            tracker.finish(start..start + 1).unwrap();
        }
    };
    cycle.run(go_on, |lsn| mark.wait(lsn), finish);
}

/// Measures `wait_blocking` against a position under a mutex, with a condition variable.
pub(crate) fn measure_blocking(name: &str) {
    type Sample = fn(u64) -> f64;
    let contenders: [(&str, Sample); 2] = [
        ("`wait_blocking`", |threads| {
            let (publisher, mark) = watermark(0);
            block(threads, |lsn| _ = mark.wait_blocking(lsn), |lsn| _ = publisher.advance(lsn))
        }),
        ("`Condvar`", |threads| {
            let (position, moved) = (Mutex::new(0), Condvar::new());
            let wait = |lsn| drop(moved.wait_while(position.lock().unwrap(), |now| *now < lsn));
            block(threads, wait, |lsn| {
                *position.lock().unwrap() = lsn;
                moved.notify_all();
            })
        }),
    ];
    let mut table = Table::new(name, "ns a wait", Base::FirstColumn, contenders.map(|c| c.0));
    for threads in [3, 40] {
        let row = format!("{threads} blocked threads");
        table.measure(&row, || interleave(7, &contenders, |(_, sample)| sample(threads)));
    }
    table.finish();
}

/// Each thread takes the next position and waits for it. This one advances by one whenever all have
/// taken theirs. Returns the nanoseconds for each wait.
fn block(threads: u64, wait: impl Fn(u64) + Sync, advance: impl Fn(u64)) -> f64 {
    let (taken, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    wait(taken.fetch_add(1, Relaxed) + 1);
                }
            });
        }
        let (mut start, mut position) = (None, 0);
        let elapsed = loop {
            while taken.load(Relaxed) < position + threads {
                thread::yield_now();
            }
            let elapsed = start.get_or_insert_with(Instant::now).elapsed();
            if position > 0 && elapsed > sample_time(30) {
                break elapsed;
            }
            position += 1;
            advance(position);
        };
        is_over.store(true, Relaxed);
        advance(u64::MAX);
        elapsed.as_nanos() as f64 / position as f64
    })
}
