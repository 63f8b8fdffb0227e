//! Compares the watermark and the quorum with the other ways to wait for a position.
//!
//! For profiling, `CONTENDER=commitwait` in the environment runs that one alone.

mod crates;
#[path = "../support/mod.rs"]
mod support;
mod ways;

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use commitwait::Quorum;
use crates::{Events, Queue as WakerQueue};
use support::configurable::Configurable;
use support::contenders::{Commitwait, Map, Ring, Watch, Wmark};
use support::harness::{Base, Samples, Table, interleave};
use support::list::{List, Lock, ParkingLot, Queue, Std};
use support::quorums::Patched;
use support::standbys::Commits;
use support::workloads::Workload::{self, Cancel, Drain, Tasks, Threads};
use support::workloads::set_workers;
use support::{acks, harness};

const MILLION: u64 = 1_000_000;

const WORKLOADS: [(&str, Workload); 17] = [
    ("tasks 1/1", Tasks { waiters: 1, step: 1 }),
    ("tasks 128/2", Tasks { waiters: 128, step: 2 }),
    ("tasks 750/16", Tasks { waiters: 750, step: 16 }),
    ("tasks 10k/64", Tasks { waiters: 10_000, step: 64 }),
    ("tasks 1M/64", Tasks { waiters: MILLION, step: 64 }),
    ("2 threads, 1 wait", Threads { threads: 2, batch: 1 }),
    ("16 threads, 1 wait", Threads { threads: 16, batch: 1 }),
    ("2 threads, 64 waits", Threads { threads: 2, batch: 64 }),
    ("16 threads, 64 waits", Threads { threads: 16, batch: 64 }),
    ("drain 10k, ordered", Drain { waiters: 10_000, shuffled: false }),
    ("drain 10k, shuffled", Drain { waiters: 10_000, shuffled: true }),
    ("drain 1M, ordered", Drain { waiters: MILLION, shuffled: false }),
    ("drain 1M, shuffled", Drain { waiters: MILLION, shuffled: true }),
    ("cancel 10k, oldest", Cancel { waiters: 10_000, random: false }),
    ("cancel 10k, random", Cancel { waiters: 10_000, random: true }),
    ("cancel 1M, oldest", Cancel { waiters: MILLION, random: false }),
    ("cancel 1M, random", Cancel { waiters: MILLION, random: true }),
];

/// Takes one sample, unless the workload is beyond the contender or would take it hours.
type Sampler<W> = fn(W) -> Option<f64>;

const CONTENDERS: [(&str, Sampler<Workload>); 7] = [
    ("commitwait", |workload| Some(workload.run::<Commitwait>())),
    ("list, std", list::<Std<1>>),
    ("list, parking_lot", list::<ParkingLot<1>>),
    ("BTreeMap", |workload| Some(workload.run::<Map>())),
    ("watch", |workload| {
        matches!(workload, Tasks { waiters: ..MILLION, .. } | Threads { .. })
            .then(|| workload.run::<Watch>())
    }),
    ("wmark", |workload| matches!(workload, Tasks { .. }).then(|| workload.run::<Wmark>())),
    ("floor", |workload| {
        matches!(workload, Tasks { .. } | Threads { .. }).then(|| workload.run::<Ring>())
    }),
];

const CRATES: [(&str, Sampler<Workload>); 5] = [
    ("commitwait", |workload| Some(workload.run::<Commitwait>())),
    ("SegQueue", |workload| {
        (!matches!(workload, Cancel { .. })).then(|| workload.run::<WakerQueue<Waker>>())
    }),
    ("SegQueue, AtomicWaker", |workload| Some(workload.run::<WakerQueue<Arc<AtomicWaker>>>())),
    // The other workloads do not poll the waits that it wakes early, which would flatter it.
    ("Event", |workload| {
        matches!(workload, Tasks { .. } | Threads { .. }).then(|| workload.run::<Events<1>>())
    }),
    ("Event wheel", |workload| Some(workload.run::<Events<1024>>())),
];

fn list<L: Lock<[Queue; 1]>>(workload: Workload) -> Option<f64> {
    let quadratic = matches!(workload, Drain { waiters: MILLION, shuffled: true });
    (!quadratic).then(|| workload.run::<List<L, 1>>())
}

const QUORUM_WORKLOADS: [(&str, Commits); 4] = [
    ("ANY 2, 1/1", Commits::new(1, 1)),
    ("ANY 2, 128/2", Commits::new(128, 2)),
    ("ANY 2, 750/16", Commits::new(750, 16)),
    ("ANY 2, 10k/64", Commits::new(10_000, 64)),
];

const QUORUMS: [(&str, Sampler<Commits>); 4] = [
    ("commitwait", |commits| Some(commits.run::<Quorum>())),
    ("list, std", |commits| Some(commits.run::<Patched<Std<3>>>())),
    ("list, parking_lot", |commits| Some(commits.run::<Patched<ParkingLot<3>>>())),
    ("configurable list", |commits| Some(commits.run::<Configurable>())),
];

const ZONES: [(&str, &str); 2] = [
    ("ANY 3 of six", "ANY 3 (a1, a2, b1, b2, c1, c2)"),
    ("two zones of three", "2 OF (ANY 1 (a1, a2), ANY 1 (b1, b2), ANY 1 (c1, c2))"),
];

fn main() {
    let names = CONTENDERS.map(|(name, _)| name);
    let mut table = Table::new("watermark", "ns a wait", Base::FirstColumn, names);
    for (name, workload) in WORKLOADS {
        match name.contains("1M") {
            true if harness::is_quick() => {}
            true => table.measure(name, || compare(3, &CONTENDERS, workload)),
            false => table.measure(name, || compare(11, &CONTENDERS, workload)),
        }
    }
    table.finish();

    let names = CRATES.map(|(name, _)| name);
    let mut table = Table::new("watermark-crates", "ns a wait", Base::FirstColumn, names);
    for (name, workload) in WORKLOADS.into_iter().filter(|(name, _)| !name.contains("1M")) {
        table.measure(name, || compare(11, &CRATES, workload));
    }
    table.finish();

    ways::measure("watermark-ways");
    ways::measure_blocking("watermark-blocking");

    let names = QUORUMS.map(|(name, _)| name);
    let mut table = Table::new("quorum", "ns a commit", Base::FirstColumn, names);
    for (workers, suffix) in [(2, ""), (1, ", one worker")] {
        set_workers(workers);
        for (name, commits) in QUORUM_WORKLOADS {
            table.measure(&format!("{name}{suffix}"), || compare(15, &QUORUMS, commits));
        }
    }
    table.finish();

    let names = ZONES.map(|(name, _)| name);
    let mut table = Table::new("quorum-zones", "ns an acknowledgement", Base::FirstColumn, names);
    for (name, has_waiter) in [("no waiter", false), ("one waiter", true)] {
        let sample = |(_, policy): &(&str, &str)| acks::sample(policy.parse().unwrap(), has_waiter);
        table.measure(name, || interleave(21, &ZONES, sample));
    }
    table.finish();
}

/// Samples every contender. One that is very slow at the workload is skipped after three rounds.
fn compare<W: Copy>(rounds: usize, contenders: &[(&str, Sampler<W>)], workload: W) -> Vec<Samples> {
    let only = std::env::var("CONTENDER").unwrap_or_default();
    let mut spent = HashMap::<&str, (u32, Duration)>::new();
    interleave(rounds, contenders, |&(name, sample)| {
        let (turns, time) = spent.entry(name).or_default();
        if !name.contains(&only) || *turns >= 3 && *time > Duration::from_secs(2) {
            return None;
        }
        let start = Instant::now();
        let nanos = sample(workload);
        (*turns, *time) = (*turns + 1, *time + start.elapsed());
        nanos
    })
}
