//! Counts the instructions that a commit takes, with valgrind's callgrind. Unlike times, these
//! counts are the same in every run, so they are what to tune by.
//!
//! The benchmark runs itself twice for each cell, the second time with more commits, and takes the
//! difference. One thread waits, acknowledges and polls, and no executor runs.

#[path = "../support/mod.rs"]
mod support;

use std::env;
use std::process::Command;

use commitwait::{Ack, Mode, Policy, Quorum, StandbyHandle};
use support::configurable::Configurable;
use support::contenders::{Commitwait, Contender};
use support::cycle::{Cycle, GoOn};
use support::harness::{Base, Samples, Table, is_quick};
use support::list::{List, Std};
use support::quorums::{AnyTwo, Patched};

/// The commits that warm up, and the further ones that are counted.
const WARM_UP: u64 = 16_384;
const COUNTED: u64 = 16_384;

/// This variable tells the counted process which run, cycle and number of commits to make.
const CHILD: &str = "COMMITWAIT_COUNTED";

const CYCLES: [(&str, Cycle); 5] = [
    ("1/1", Cycle::new(1, 1)),
    ("128/2", Cycle::new(128, 2)),
    ("750/16", Cycle::new(750, 16)),
    ("10k/64", Cycle::new(10_000, 64)),
    ("128/2, scrambled", Cycle { scrambled: true, ..Cycle::new(128, 2) }),
];

type Run = fn(Cycle, GoOn<'_>);

const RUNS: [(&str, Run); 10] = [
    ("`Watermark`", watermark::<Commitwait>),
    ("list", watermark::<List<Std<1>, 1>>),
    ("`Quorum`, `ANY 2` of three", any_two::<Quorum>),
    ("list, `ANY 2` of three", any_two::<Patched<Std<3>>>),
    ("configurable list, `ANY 2` of three", any_two::<Configurable>),
    ("`Quorum`, `FIRST 2` of three", |cycle, go_on| under("FIRST 2 (a, b, c)", cycle, go_on)),
    ("`Quorum`, `ANY 3` of five", |cycle, go_on| under("ANY 3 (a, b, c, d, e)", cycle, go_on)),
    ("`Quorum`, `ANY 5` of nine", |cycle, go_on| {
        under("ANY 5 (a, b, c, d, e, f, g, h, i)", cycle, go_on)
    }),
    ("`Quorum`, one of two in each of two zones", |cycle, go_on| {
        under("ANY 1 (a, b) AND ANY 1 (c, d)", cycle, go_on)
    }),
    ("`QuorumRequirement`, `ANY 2` of three", requirement),
];

fn main() {
    if let Ok(arguments) = env::var(CHILD) {
        let numbers: Vec<usize> = arguments.split(' ').map(|word| word.parse().unwrap()).collect();
        let (run, cycle, commits) = (RUNS[numbers[0]].1, CYCLES[numbers[1]].1, numbers[2] as u64);
        return run(cycle, &mut |completed| completed < commits);
    }
    let cycles = &CYCLES[..if is_quick() { 1 } else { CYCLES.len() }];
    let columns = cycles.iter().map(|(name, _)| name);
    let mut table = Table::new("instructions", "instructions a commit", Base::None, columns);
    for (run, (name, _)) in RUNS.iter().enumerate() {
        let cell = |cycle| {
            let more = count(run, cycle, WARM_UP + COUNTED) - count(run, cycle, WARM_UP);
            Samples(vec![more as f64 / COUNTED as f64])
        };
        table.measure(name, || (0..cycles.len()).map(cell).collect());
    }
    table.finish();
}

/// Returns the instructions of a whole process that makes `commits` commits.
fn count(run: usize, cycle: usize, commits: u64) -> u64 {
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
        .arg(env::current_exe().unwrap())
        .env(CHILD, format!("{run} {cycle} {commits}"))
        .output()
        .expect("counting instructions needs valgrind");
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{report}");
    let total = report.lines().find_map(|line| line.split_once("Collected :"));
    total.expect("callgrind reports a total").1.trim().parse().unwrap()
}

fn watermark<C: Contender>(cycle: Cycle, go_on: GoOn<'_>) {
    let mark = C::new(cycle.waiters as usize);
    cycle.run(go_on, |lsn| mark.wait(lsn), |lsn| mark.advance(lsn));
}

fn any_two<Q: AnyTwo>(cycle: Cycle, go_on: GoOn<'_>) {
    let quorum = Q::new();
    let mut standbys = [0, 1, 2].map(|index| quorum.connect(index));
    let ack = |lsn| standbys.iter_mut().for_each(|each| quorum.drain(each, &[Ack::applied(lsn)]));
    cycle.run(go_on, |lsn| quorum.wait(lsn), ack);
}

fn under(policy: &str, cycle: Cycle, go_on: GoOn<'_>) {
    let quorum = Quorum::new(policy.parse().unwrap());
    cycle.run(go_on, |lsn| quorum.wait(lsn, Mode::Flush), acks(&quorum, &quorum.policy()));
}

fn requirement(cycle: Cycle, go_on: GoOn<'_>) {
    let quorum = Quorum::new(Policy::none());
    let required = quorum.require("ANY 2 (a, b, c)".parse().unwrap()).unwrap();
    cycle.run(go_on, |lsn| required.wait(lsn, Mode::Flush), acks(&quorum, required.policy()));
}

/// Connects the standbys that `policy` names, and returns a way to acknowledge with each in turn.
fn acks(quorum: &Quorum, policy: &Policy) -> impl FnMut(u64) + use<> {
    let mut standbys: Vec<StandbyHandle> =
        policy.names().map(|name| quorum.connect(name).unwrap()).collect();
    move |lsn| standbys.iter_mut().for_each(|standby| standby.ack(Ack::applied(lsn)).unwrap())
}
