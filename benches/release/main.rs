//! Compares this tree with the released commit, by running `commitwait load` of both.

mod run;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use run::Run;
use support::harness::clients::RECORD;
use support::harness::local::Local;
use support::harness::{Base, Samples, Table, chosen, interleave_figures, is_quick, sample_time};

const RELEASE: &str = "aeee7f4";

struct Workload {
    name: &'static str,
    flags: &'static str,
    /// More flags, which only this tree is given.
    options: &'static str,
    /// The warm-up writes this much, so that trimming is steady when it ends. It is zero for one
    /// client, which would take minutes to get there.
    warm_up_bytes: u64,
    millis: u64,
}

const WORKLOADS: [Workload; 5] = [
    Workload {
        name: "local log, 1 client",
        flags: "--standbys 0 --clients 1",
        options: "",
        warm_up_bytes: 0,
        millis: 800,
    },
    // The load tester trims a local log after every 256 MiB. Only the second trim keeps enough files
    // for the log to reach a steady state.
    Workload {
        name: "local log, 750 clients",
        flags: "--standbys 0 --clients 750",
        options: "",
        warm_up_bytes: 544 << 20,
        millis: 2500,
    },
    Workload {
        name: "one standby, 1 client",
        flags: "--standbys 1 --clients 1",
        options: "",
        warm_up_bytes: 0,
        millis: 800,
    },
    Workload {
        name: "one standby, 1 client, with options",
        flags: "--standbys 1 --clients 1",
        options: "--block-executor-to-flush",
        warm_up_bytes: 0,
        millis: 800,
    },
    // The primary and the standby each retain 64 MiB, in segments of 16 MiB.
    Workload {
        name: "one standby, 750 clients",
        flags: "--standbys 1 --clients 750",
        options: "",
        warm_up_bytes: 96 << 20,
        millis: 1500,
    },
];

fn main() {
    if !chosen("release") {
        return;
    }
    let programs = [build_release(), env!("CARGO_BIN_EXE_commitwait").into()];
    let record_bytes = stream_bytes_of_record();
    let table = |name, title| Table::new(name, title, Base::FirstColumn, [RELEASE, "this tree"]);

    let mut peak = table("release", "at the peak");
    let mut peak_rates = Vec::new();
    for workload in &WORKLOADS {
        let runs = workload.runs(&programs, workload.estimate_rate(&programs[0]), None);
        let samples = interleave_figures(5, &runs, |run| {
            let report = run.measure();
            // Outside a steady state, the bytes would mostly be those of making the first files.
            let disk_bytes = report.disk_bytes.filter(|_| workload.warm_up_bytes > 0);
            let written = disk_bytes.unwrap_or(f64::NAN) / (report.commits * record_bytes);
            [report.rate, report.p99, report.p999, written]
        });
        peak_rates.push(samples[0][0].median());
        workload.push(&mut peak, ["commits/s", "p99, µs", "p99.9, µs", "disk bytes"], &samples);
    }
    peak.finish();

    let mut half = table("release-half", "at half the release's peak");
    for (workload, peak) in WORKLOADS.iter().zip(peak_rates).filter(|(w, _)| w.options.is_empty()) {
        let rate = (peak / 2.0).ceil();
        let samples = interleave_figures(3, &workload.runs(&programs, rate, Some(rate)), |run| {
            let report = run.measure();
            [report.rate, report.p99, report.p999]
        });
        workload.push(&mut half, ["commits/s", "p99, µs", "p99.9, µs"], &samples);
    }
    half.finish();
}

impl Workload {
    /// Returns the rate of a short run, from which the length of the warm-up follows.
    fn estimate_rate(&self, program: &Path) -> f64 {
        let run = Run {
            program,
            flags: self.flags.to_owned(),
            warm_up: sample_time(100),
            duration: sample_time(500),
        };
        run.measure().rate
    }

    /// Returns the run of the release, and that of this tree.
    fn runs<'a>(
        &self,
        [release, ours]: &'a [PathBuf; 2],
        expected_rate: f64,
        fixed_rate: Option<f64>,
    ) -> [Run<'a>; 2] {
        let bytes = if is_quick() { 0 } else { self.warm_up_bytes };
        let seconds = bytes as f64 / (expected_rate * RECORD.len() as f64);
        let rate = fixed_rate.map(|rate| format!("--rate {rate}")).unwrap_or_default();
        [(release, ""), (ours, self.options)].map(|(program, options)| Run {
            program,
            flags: format!("{} {rate} {options}", self.flags),
            warm_up: Duration::from_secs_f64(seconds).max(Duration::from_millis(200)),
            duration: sample_time(self.millis),
        })
    }

    /// Adds a row for each figure that was measured. One that was not is NaN.
    fn push<const N: usize>(&self, table: &mut Table, figures: [&str; N], runs: &[[Samples; N]]) {
        for (index, figure) in figures.iter().enumerate() {
            let cells: Vec<_> = runs.iter().map(|run| run[index].clone()).collect();
            if cells.iter().flat_map(|cell| &cell.0).all(|sample| sample.is_finite()) {
                table.push(&format!("{}: {figure}", self.name), cells);
            }
        }
    }
}

/// Returns the released command, in the same profile as ours. It is built only the first time.
fn build_release() -> PathBuf {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/build-command"));
    command.arg(RELEASE).args((!cfg!(debug_assertions)).then_some("--release"));
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

/// Returns how far one record, with its header, moves the end of a log.
fn stream_bytes_of_record() -> f64 {
    let log = Local::open(commitwait::wal::Options::new());
    let range = log.wal.commit_blocking(&*RECORD).unwrap();
    (range.end.get() - range.start.get()) as f64
}
