//! How long commits stand still while the primary changes from `a` to `b`, in a cluster of three.

mod command;
#[path = "../support/harness/mod.rs"]
mod harness;
mod library;
mod nodes;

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
    goal_millis: f64,
    measure: fn() -> Duration,
}

const CASES: [Case; 5] = [
    Case {
        name: "switchover, library",
        goal_millis: 100.0,
        measure: || library::switchover(false),
    },
    Case {
        name: "switchover, library, `c` frozen",
        goal_millis: 100.0,
        measure: || library::switchover(true),
    },
    Case {
        name: "switchover, command",
        goal_millis: 100.0,
        measure: || command::switchover(false),
    },
    Case {
        name: "switchover, command, `c` frozen",
        goal_millis: 100.0,
        measure: || command::switchover(true),
    },
    Case {
        name: "take-over after `kill -9`, command",
        goal_millis: 1000.0,
        measure: command::take_over_after_kill,
    },
];

fn main() {
    harness::run_chosen(&[("failover", compare)]);
}

fn compare(name: &str) {
    let mut table = Table::new(name, "ms", Base::None, ["median", "worst", "goal"]);
    let samples = interleave(ROUNDS, &CASES, |case| (case.measure)().as_secs_f64() * 1e3);
    for (case, samples) in CASES.iter().zip(samples) {
        let [worst, goal] = [samples.quantile(1.0), case.goal_millis].map(|it| Samples(vec![it]));
        table.push(case.name, [samples, worst, goal]);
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
