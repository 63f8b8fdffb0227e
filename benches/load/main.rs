//! The load tester's two default runs.

#[path = "../support/mod.rs"]
mod support;

use std::process::{Command, Stdio};

use serde_json::Value;
use support::harness;
use support::harness::{Base, Table, interleave_figures, is_quick};

const RUNS: [&str; 2] = ["load", "load --in-memory"];

fn main() {
    harness::run_chosen(&[("load", compare)]);
}

fn compare(name: &str) {
    let mut table = Table::new(name, "command", Base::None, ["commits/s", "p50, µs", "p99, µs"]);
    for (run, cells) in RUNS.iter().zip(interleave_figures(3, &RUNS, |run| sample(run))) {
        table.push(&format!("`commitwait {run}`"), cells);
    }
    table.finish();
}

fn sample(run: &str) -> [f64; 3] {
    let mut command = Command::new(env!("CARGO_BIN_EXE_commitwait"));
    command.args(run.split(' ')).arg("--json").stderr(Stdio::inherit());
    if is_quick() {
        command.args(["--duration", "300ms"]);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    ["/commits_per_second", "/latency_us/p50", "/latency_us/p99"]
        .map(|field| report.pointer(field).and_then(Value::as_f64).expect(field))
}
