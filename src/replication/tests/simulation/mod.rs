//! A whole cluster under random faults, on one thread. One seed gives one run.
//!
//! A run is a few storms, in which the [`operator`] commits and breaks things, each followed by a
//! calm, in which every wait must end. The [`ledger`] holds the cluster to its promises throughout.
//! Some runs end with a [`mishap`], in which the operator harms a node's files.
//!
//! | variable | meaning |
//! |---|---|
//! | `COMMITWAIT_SEED=7` | runs that seed alone, and prints all that happens |
//! | `COMMITWAIT_SEEDS=0..100000` | runs that range in place of the usual one |

mod client;
mod failover;
mod ledger;
mod machine;
mod mishap;
mod network;
mod operator;
mod process;

use std::collections::BTreeMap;
use std::ops::Range;

use super::world::{self, Run};

const SEEDS: Range<u64> = 0..150;
/// A range stops once this many of its seeds have failed.
const FAILURES_MAX: usize = 10;

/// What the usual seeds must come across, or they would pass without showing much.
const MUST_HAPPEN: [&str; 39] = [
    "acknowledged at on",
    "acknowledged at remote_apply",
    "acknowledged under an expression",
    "acknowledged under a requirement",
    "cancelled",
    "outcome unknown",
    "applied",
    "applied by a cascading standby",
    "power cut",
    "killed",
    "crashed with a reused segment",
    "shut down",
    "stopped by a failed sync",
    "stopped by a full disk",
    "partition",
    "reset",
    "half-open",
    "late request",
    "policy",
    "trimmed",
    "settled",
    "took over",
    "take-over refused",
    "kept through a take-over",
    "refused to lead again",
    "rewound by itself",
    "rewound",
    "wiped",
    "discarded early bytes",
    "restored from a copy",
    "emptied",
    "file shortened",
    "file deleted",
    "rot in the tail",
    "old settings",
    "refused to open",
    "came through a mishap",
    "a standby refused a primary that lost commits",
    "a lost commit is in a tail file",
];

fn run(seed: u64) -> Run {
    world::run(seed, operator::run)
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("COMMITWAIT_SEEDS").ok()?;
    let bounds = range.split_once("..").map(|(start, end)| (start.parse(), end.parse()));
    let Some((Ok(start), Ok(end))) = bounds else { panic!("write COMMITWAIT_SEEDS as 0..1000") };
    Some(start..end)
}

#[test]
fn no_seed_breaks_a_promise() {
    if let Ok(seed) = std::env::var("COMMITWAIT_SEED") {
        let run = run(seed.parse().expect("COMMITWAIT_SEED is a number"));
        run.trace.iter().for_each(|line| println!("{line}"));
        return assert_eq!(run.failure, None);
    }

    let (mut counts, mut failures, mut ran) = (BTreeMap::new(), Vec::new(), 0);
    for seed in chosen_seeds().unwrap_or(SEEDS) {
        let run = run(seed);
        run.counts.iter().for_each(|(&what, count)| *counts.entry(what).or_insert(0) += count);
        failures.extend(run.failure.map(|failure| format!("COMMITWAIT_SEED={seed}: {failure}")));
        ran += 1;
        if failures.len() == FAILURES_MAX {
            break;
        }
    }
    println!("{ran} seeds: {counts:#?}");
    assert!(failures.is_empty(), "these seeds fail:\n{}", failures.join("\n"));
    if chosen_seeds().is_none() {
        let missed: Vec<_> =
            MUST_HAPPEN.iter().filter(|&what| !counts.contains_key(what)).collect();
        assert!(missed.is_empty(), "no seed came across {missed:?}");
    }
}

#[test]
fn a_seed_replays_its_run_exactly() {
    let mut last = Vec::new();
    for seed in chosen_seeds().unwrap_or(0..30) {
        // Another thread has other addresses and other hidden random numbers.
        let (first, second) = (run(seed), std::thread::spawn(move || run(seed)).join().unwrap());
        let difference = first.trace.iter().zip(&second.trace).find(|(a, b)| a != b);
        assert_eq!(difference, None, "seed {seed}");
        assert_eq!(first.trace.len(), second.trace.len(), "seed {seed}");
        assert_ne!(first.trace, last, "seed {seed} ran as the one before");
        last = first.trace;
    }
}
