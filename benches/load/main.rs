//! The load tester's two default runs, and its own cost.

#[path = "../support/mod.rs"]
mod support;

use std::convert::Infallible;
use std::process::{Command, Stdio};

use commitwait::load::Load;
use serde_json::Value;
use support::harness;
use support::harness::{Base, Table, interleave_figures, is_quick, sample_time};

const RUNS: [&str; 2] = ["load", "load --in-memory"];

fn main() {
    harness::run_chosen(&[("load", compare), ("load-cost", cost)]);
}

/// Measures the library on one thread, with a commit that does nothing.
fn cost(name: &str) {
    let loads = [
        ("1 client", Load::new().clients(1)),
        ("750 clients", Load::new()),
        ("10,000 clients", Load::new().clients(10_000)),
        // No client ever sleeps at this rate, and they go on for a second past the end.
        ("750 clients, behind a fixed rate", Load::new().rate(Load::MAX_RATE)),
    ];
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let rows = interleave_figures(5, &loads, |(_, load)| {
        let load = load.clone().duration(sample_time(400));
        let report = runtime.block_on(load.run(|_| async { Ok::<_, Infallible>(()) }));
        [1e9 / report.unwrap().throughput()]
    });
    let mut table = Table::new(name, "a commit that does nothing", Base::None, ["ns a commit"]);
    loads.iter().zip(rows).for_each(|((row, _), cells)| table.push(row, cells));
    table.finish();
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
