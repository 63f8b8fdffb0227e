//! What an open log of shards costs, at several sizes. Each sample is a process of its own.

use std::fs;
use std::process::Command;
use std::time::Instant;

use commitwait::wal::Shards;
use tempfile::TempDir;

use crate::harness::clients::RECORD;
use crate::harness::{Base, Samples, Table, interleave_figures, is_quick, number};

pub const CHILD: &str = "--shards-child";

/// How many shards there are, and how many records they have in all.
const SIZES: [(u64, u64); 5] =
    [(1, 1), (10_000, 100_000), (100_000, 100_000), (10_000, 1_000_000), (100_000, 1_000_000)];

pub fn compare(name: &str) {
    let sizes = SIZES.map(|(shards, records)| {
        let scale = if is_quick() { 100 } else { 1 };
        (shards.div_ceil(scale), records.div_ceil(scale))
    });
    let logs = sizes.map(|(count, records)| {
        let dir = tempfile::tempdir().unwrap();
        let shards = Shards::open(&dir).unwrap();
        (0..records)
            .for_each(|nth| _ = shards.shard(nth % count).append_blocking(&*RECORD).unwrap());
        dir
    });
    let figures = ["open, ms", "a lone commit, µs", "memory, MB", "threads", "descriptors"];
    let mut table = Table::new(name, "shards, and records in all", Base::None, figures);
    for ((shards, records), cells) in sizes.into_iter().zip(interleave_figures(5, &logs, sample)) {
        table.push(&format!("{} and {}", count(shards), count(records)), cells);
    }
    table.finish();
}

fn count(value: u64) -> String {
    if value < 100 { value.to_string() } else { number(value as f64) }
}

fn sample(dir: &TempDir) -> [f64; 5] {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.arg(CHILD).arg(dir.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Runs in a child process, and prints its figures. Those from `/proc` are zero where there is none.
pub fn open_and_commit(dir: &str) {
    let (before, start) = (status("RssAnon:"), Instant::now());
    let shards = Shards::open(dir).unwrap();
    let open_ms = start.elapsed().as_secs_f64() * 1e3;
    let megabytes = (status("RssAnon:") - before) * 1024.0 / 1e6;

    // This also waits for the compactor's first pass.
    shards.compact_blocking().unwrap();
    let ids = shards.ids();
    let commit = |_| {
        let start = Instant::now();
        let shard = shards.shard(ids[fastrand::usize(..ids.len())]);
        futures::executor::block_on(shard.commit(&*RECORD)).unwrap();
        start.elapsed().as_secs_f64() * 1e6
    };
    let commit_micros = (0..300).map(commit).collect::<Samples>().median();
    let descriptors = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as f64;
    println!("{:?}", [open_ms, commit_micros, megabytes, status("Threads:"), descriptors]);
}

fn status(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0.0)
}
