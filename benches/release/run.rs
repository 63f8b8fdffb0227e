//! One run of `commitwait load`, and the figures that it gives.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::fs::{major, minor, stat};
use serde_json::Value;

use crate::support::harness::clients::RECORD;

pub(crate) struct Run<'a> {
    pub(crate) program: &'a Path,
    pub(crate) flags: String,
    pub(crate) warm_up: Duration,
    pub(crate) duration: Duration,
}

/// The figures of a run, without its warm-up. Latencies are in microseconds.
pub(crate) struct Report {
    pub(crate) commits: f64,
    pub(crate) rate: f64,
    pub(crate) p99: f64,
    pub(crate) p999: f64,
    /// The bytes that were sent to the disk, if the system counts them.
    pub(crate) disk_bytes: Option<f64>,
}

impl Run<'_> {
    pub(crate) fn measure(&self) -> Report {
        let mut command = Command::new(self.program);
        command.args(["load", "--json"]).args(self.flags.split_whitespace());
        command.args(["--record-bytes", &RECORD.len().to_string()]);
        command.args(["--warmup", &format!("{}ms", self.warm_up.as_millis())]);
        command.args(["--duration", &format!("{}ms", self.duration.as_millis())]);

        // The child's warm-up ends later than this sleep, by as long as the child takes to start, so
        // the count of bytes errs on the high side.
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        thread::sleep(self.warm_up);
        let before = bytes_sent_to_disk();
        let output = child.wait_with_output().unwrap();
        let disk_bytes = bytes_sent_to_disk().zip(before).map(|(after, before)| after - before);
        assert!(output.status.success(), "{command:?} failed");

        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let figure = |field| report.pointer(field).and_then(Value::as_f64).expect(field);
        Report {
            commits: figure("/commits"),
            rate: figure("/commits_per_second"),
            p99: figure("/latency_us/p99"),
            p999: figure("/latency_us/p999"),
            disk_bytes,
        }
    }
}

/// Returns the bytes that all processes have written to the disk of the temporary directory.
///
/// The count in `/proc/PID/io` would be too high. It grows by a whole folio of the page cache when
/// any block in it is changed, although only that block is written.
fn bytes_sent_to_disk() -> Option<f64> {
    let device = stat(env::temp_dir()).ok()?.st_dev;
    let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    // The seventh field counts the sectors written, each of 512 bytes on any disk.
    let sectors: f64 = fs::read_to_string(path).ok()?.split_whitespace().nth(6)?.parse().ok()?;
    Some(sectors * 512.0)
}
