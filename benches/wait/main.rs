//! Compares the watermark with the other ways to wait for a position.
//!
//! `cargo bench --bench wait [-- PART_OF_A_NAME...]` prints a table of nanoseconds for each wait:
//! the median of interleaved samples, and half their interquartile range as a share of it. For
//! profiling, `CONTENDER=commitwait` in the environment runs that one alone.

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
    println!("| workload | {} | best list ÷ commitwait |", CONTENDERS.map(|c| c.0).join(" | "));
    println!("|---|{}", "--:|".repeat(CONTENDERS.len() + 1));
    for (name, workload) in WORKLOADS {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            let rounds = if name.contains("1M") { 3 } else { 11 };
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
    let summaries = samples.map(summarise);
    let mut cells = Vec::from(summaries.map(|summary| match summary {
        Some((median, spread)) => format!("{median:.0} ±{:.0}%", 100.0 * spread),
        None => String::new(),
    }));
    cells.push(match summaries {
        [Some((ours, _)), Some((a, _)), Some((b, _)), ..] => format!("{:.2}", a.min(b) / ours),
        _ => String::new(),
    });
    cells
}

/// The median, and the spread around it.
fn summarise(mut samples: Vec<f64>) -> Option<(f64, f64)> {
    samples.sort_by(f64::total_cmp);
    let median = *samples.get(samples.len() / 2)?;
    let quarter = samples.len() / 4;
    Some((median, (samples[samples.len() - 1 - quarter] - samples[quarter]) / 2.0 / median))
}
