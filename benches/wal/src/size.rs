//! Measures opening and replaying a log, and one ten times larger. Each sample is a process of its
//! own.

use std::process::Command;
use std::time::Instant;

use commitwait::wal::Wal;

use crate::harness::clients::RECORD;
use crate::harness::{Base, Table, interleave_figures, is_quick};

pub const CHILD: &str = "--child";

pub fn compare(name: &str) {
    // Both logs end at the same place in a segment, since opening reads the rest of the last one.
    let sizes = if is_quick() { [1, 2] } else { [8, 80] };
    let logs = sizes.map(|segments| {
        let dir = tempfile::tempdir().unwrap();
        let wal = Wal::open(&dir).unwrap();
        append(&wal, segments * wal.segment_bytes());
        wal.close_blocking().unwrap();
        sample(&dir);
        dir
    });
    let figures = ["size, MB", "open, ms", "peak memory, MB", "replay, GB/s"];
    let mut table = Table::new(name, "log", Base::None, figures);
    for (segments, cells) in sizes.iter().zip(interleave_figures(5, &logs, sample)) {
        table.push(&format!("{segments} segments"), cells);
    }
    table.finish();
}

fn sample(dir: &tempfile::TempDir) -> [f64; 4] {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.arg(CHILD).arg(dir.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Runs in a child process. It prints its figures, appends a little and exits without closing the
/// log, so that the next child has to recover it.
pub fn open_and_replay(dir: &str) {
    let start = Instant::now();
    let wal = Wal::open(dir).unwrap();
    let open = start.elapsed();

    let mut reader = wal.read_records(wal.start()).unwrap();
    while let Some(record) = reader.read_blocking().unwrap() {
        assert_eq!(record.data().len(), RECORD.len());
    }
    let (bytes, replay) = (reader.counters().file_bytes as f64, start.elapsed() - open);
    let [open_ms, replay_gb] = [open.as_secs_f64() * 1e3, bytes / 1e9 / replay.as_secs_f64()];
    println!("{:?}", [bytes / 1e6, open_ms, peak_megabytes(), replay_gb]);

    append(&wal, 2 << 20);
    std::process::exit(0);
}

fn append(wal: &Wal, bytes: u64) {
    let end = wal.end().get() + bytes;
    while wal.append_blocking(&*RECORD).unwrap().end.get() < end {}
    wal.wait_blocking(end).unwrap();
}

/// Returns the peak memory of this process, or zero where there is no `/proc`.
fn peak_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<f64>().ok());
    kibibytes.map_or(0.0, |kibibytes| kibibytes * 1024.0 / 1e6)
}
