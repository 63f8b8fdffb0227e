//! A cluster of three: how long commits stand still while its primary changes, how fast it reads,
//! and what its metrics cost.

mod command;
mod detector;
#[path = "../support/harness/mod.rs"]
mod harness;
mod library;
mod nodes;
mod service;

use std::time::{Duration, Instant};

use harness::{Base, Samples, Table, interleave};

const POLICY: &str = "ANY 2 (a, b, c)";
/// How many commits are in flight.
const CLIENTS: usize = 750;
/// How long the load runs before anything is done to a node, and again after that.
const LOAD_TIME: Duration = Duration::from_millis(150);
const ROUNDS: usize = 9;

struct Case {
    name: &'static str,
    measure: fn() -> Duration,
}

const CASES: [Case; 7] = [
    Case { name: "switchover, library", measure: || library::switchover(false) },
    Case { name: "switchover, library, `c` frozen", measure: || library::switchover(true) },
    Case { name: "switchover, command", measure: || command::switchover(false) },
    Case { name: "switchover, command, `c` frozen", measure: || command::switchover(true) },
    Case { name: "take-over after `kill -9`, command", measure: command::take_over_after_kill },
    Case { name: "`kill -9`, detectors at 500 ms", measure: || detector::failure(false) },
    Case { name: "a freeze, detectors at 500 ms", measure: || detector::failure(true) },
];

fn main() {
    service::echo_if_child();
    harness::run_chosen(&[
        ("failover", compare),
        ("reads", service::compare_reads),
        ("metrics", service::compare_timing),
    ]);
}

fn compare(name: &str) {
    let mut table = Table::new(name, "ms", Base::None, ["median", "worst"]);
    let samples = interleave(ROUNDS, &CASES, |case| (case.measure)().as_secs_f64() * 1e3);
    for (case, samples) in CASES.iter().zip(samples) {
        let worst = Samples(vec![samples.quantile(1.0)]);
        table.push(case.name, [samples, worst]);
    }
    table.finish();
}

/// Returns the longest time with no commit, of those that end after the change `started`. `commits`
/// are the times of the old primary's commits, and `resumed` is that of the new primary's first.
fn longest_pause(mut commits: Vec<Instant>, started: Instant, resumed: Instant) -> Duration {
    commits.retain(|&commit| commit < resumed);
    commits.push(resumed);
    commits.sort();
    assert!(commits[0] < started, "nothing was committed before the change");
    let gaps = commits.windows(2).filter(|pair| pair[1] > started);
    gaps.map(|pair| pair[1] - pair[0]).max().unwrap()
}
