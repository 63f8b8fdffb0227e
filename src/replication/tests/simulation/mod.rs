//! A whole cluster under random faults, on one thread. One seed gives one run.
//!
//! A run is a few [storms](storm), in which clients commit and things break, each followed by a
//! [`calm`], in which the cluster must commit again. The [`operator`] restarts each node with the
//! [`line`] that it last had, does what messages advise, and makes [`mistakes`]. The [`ledger`] holds
//! the cluster to its promises throughout. Some runs end with [`damage`] to a node's files.
//!
//! | variable | meaning |
//! |---|---|
//! | `COMMITWAIT_SEED=7` | runs that seed alone, and prints all that happens |
//! | `COMMITWAIT_SEEDS=0..100000` | runs that range in place of the usual one |

mod calm;
mod client;
mod cluster;
mod damage;
mod directory;
mod ledger;
mod line;
mod machine;
mod mistakes;
mod network;
mod operator;
mod policies;
mod process;
mod program;
mod storm;
mod threads;

use std::collections::BTreeMap;
use std::ops::Range;

use super::world::{self, Run};

/// Any range will do that comes across all of [`MUST_HAPPEN`].
const SEEDS: Range<u64> = 150..300;
/// A range stops once this many of its seeds have failed.
const FAILURES_MAX: usize = 10;

/// What the usual seeds must come across, or they would pass without showing much.
const MUST_HAPPEN: &[&str] = &[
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
    "policy in force",
    "policy pending",
    "took over",
    "take-over refused",
    "kept through a take-over",
    "restarted with a take-over in its line",
    "deposed",
    "left a primary alone",
    "barrier passed",
    "barrier failed",
    "barrier on a deposed primary",
    "a bare majority committed",
    "set records aside",
    "started its log again",
    "told of a gap",
    "discarded early bytes",
    "restored with a primary's line",
    "restored with a standby's line",
    "rolled back",
    "emptied",
    "emptied with a primary's line",
    "an old machine boots",
    "moved whole",
    "clone",
    "promoted copy",
    "file shortened",
    "file deleted",
    "rot in the tail",
    "old settings",
    "refused to open",
    "came through damage",
];

fn run(seed: u64) -> Run {
    world::run(seed, cluster::run)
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
        if let Some(failure) = run.failure {
            println!("COMMITWAIT_SEED={seed}: {failure}");
            failures.push(seed);
        }
        ran += 1;
        if failures.len() == FAILURES_MAX {
            break;
        }
    }
    println!("{ran} seeds: {counts:#?}");
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");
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
