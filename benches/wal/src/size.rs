//! Opening and replaying a log, and one ten times larger. Each sample is a process of its own.

use std::process::Command;
use std::time::Instant;

use commitwait::wal::Wal;

use crate::{RECORD, quantile};

pub const CHILD: &str = "--child";

pub fn compare() {
    println!("\nopening after a crash and replaying from the page cache (medians of 7)");
    // Both end at the same place in a segment, since opening reads the rest of the last one.
    let logs = [8, 80].map(|segments| {
        let dir = tempfile::tempdir().unwrap();
        let wal = Wal::open(&dir).unwrap();
        append(&wal, segments * wal.segment_bytes());
        wal.close_blocking().unwrap();
        sample(&dir);
        dir
    });
    let samples: Vec<_> = (0..7).map(|_| logs.each_ref().map(sample)).collect();
    for log in 0..2 {
        let [megabytes, open_ms, peak_mb, replay_gb] = std::array::from_fn(|figure| {
            quantile(&samples.iter().map(|round| round[log][figure]).collect::<Vec<_>>(), 0.5)
        });
        println!(
            "  {megabytes:5.0} MB: open {open_ms:.1} ms, peak memory {peak_mb:.1} MB, replay \
             {replay_gb:.2} GB/s"
        );
    }
}

fn sample(dir: &tempfile::TempDir) -> Vec<f64> {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.arg(CHILD).arg(dir.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)
        .unwrap()
        .split_whitespace()
        .map(|n| n.parse().unwrap())
        .collect()
}

/// Prints its figures, appends a little and exits without closing, for the next one to recover.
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
    println!("{} {open_ms} {} {replay_gb}", bytes / 1e6, peak_megabytes());

    append(&wal, 2 << 20);
    std::process::exit(0);
}

fn append(wal: &Wal, bytes: u64) {
    let end = wal.end().get() + bytes;
    while wal.append_blocking(&*RECORD).unwrap().end.get() < end {}
    wal.wait_blocking(end).unwrap();
}

/// Not a number where there is no `/proc`.
fn peak_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<f64>().ok());
    kibibytes.map_or(f64::NAN, |kibibytes| kibibytes * 1024.0 / 1e6)
}
