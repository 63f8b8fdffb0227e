//! Compares the watermark with the other ways to wait for a position.
//!
//! `cargo bench --bench wait [-- PART_OF_A_NAME...]` prints a table of nanoseconds for each wait:
//! the median of interleaved samples. Ours comes with half its interquartile range, and each of the
//! others with its median ratio to ours. For profiling,
//! `CONTENDER=commitwait` in the environment runs that one alone.

mod contenders;
mod list;
mod workloads;

use contenders::{Commitwait, Map, Ring, Watch};
use list::{List, ParkingLot, Std};
use workloads::Workload::{self, Cancel, Drain, Tasks, Threads};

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
type Sampler = fn(Workload) -> Option<f64>;

const CONTENDERS: [(&str, Sampler); 6] = [
    ("commitwait", |workload| Some(workload.run::<Commitwait>())),
    ("list, std", list::<Std>),
    ("list, parking_lot", list::<ParkingLot>),
    ("BTreeMap", |workload| Some(workload.run::<Map>())),
    ("watch", |workload| {
        matches!(workload, Tasks { waiters: ..MILLION, .. } | Threads { .. })
            .then(|| workload.run::<Watch>())
    }),
    ("floor", |workload| {
        matches!(workload, Tasks { .. } | Threads { .. }).then(|| workload.run::<Ring>())
    }),
];

fn list<L: list::Lock>(workload: Workload) -> Option<f64> {
    let quadratic = matches!(workload, Drain { waiters: MILLION, shuffled: true });
    (!quadratic).then(|| workload.run::<List<L>>())
}

fn main() {
    let filters: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    println!("| workload | {} |", CONTENDERS.map(|contender| contender.0).join(" | "));
    println!("|---|{}", "--:|".repeat(CONTENDERS.len()));
    for (name, workload) in WORKLOADS {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            let rounds = if name.contains("1M") { 3 } else { 15 };
            println!("| {name} | {} |", compare(workload, rounds).join(" | "));
        }
    }
}

fn compare(workload: Workload, rounds: usize) -> Vec<String> {
    let only = std::env::var("CONTENDER").unwrap_or_default();
    let mut samples = CONTENDERS.map(|_| Vec::new());
    for round in 0..rounds {
        for turn in 0..CONTENDERS.len() {
            let contender = (round + turn) % CONTENDERS.len();
            let (name, sample) = CONTENDERS[contender];
            if name.contains(&only) {
                samples[contender].extend(sample(workload));
            }
        }
    }
    let cell = |(contender, times): (usize, &Vec<f64>)| {
        let Some([low, median, high]) = quartiles(times.clone()) else { return String::new() };
        // A machine's speed drifts, so each sample is set against ours from the same round.
        match quartiles(times.iter().zip(&samples[0]).map(|(theirs, ours)| theirs / ours).collect())
        {
            Some([_, ratio, _]) if contender > 0 => format!("{median:.0} ({ratio:.2}x)"),
            _ => format!("{median:.0} ±{:.0}%", 50.0 * (high - low) / median),
        }
    };
    samples.iter().enumerate().map(cell).collect()
}

fn quartiles(mut values: Vec<f64>) -> Option<[f64; 3]> {
    values.sort_by(f64::total_cmp);
    let (last, quarter) = (values.len().checked_sub(1)?, values.len() / 4);
    Some([values[quarter], values[values.len() / 2], values[last - quarter]])
}
