//! Commits per second, and the latency of a switch to a new segment.

use std::path::Path;
use std::time::{Duration, Instant};

use commitwait::wal::Options;

use crate::contenders::{self, Sampler};
use crate::{RECORD, quantile};

const ROUNDS: usize = 9;
const SAMPLE: Duration = Duration::from_millis(350);

type Open = fn(&Path) -> Sampler;

const CONTENDERS: [(&str, Open); 8] = [
    ("commitwait, tasks", |dir| contenders::commitwait_tasks(dir, false)),
    ("commitwait, tasks, direct I/O", |dir| contenders::commitwait_tasks(dir, true)),
    ("commitwait, threads", contenders::commitwait_threads),
    ("okaywal", |dir| contenders::okaywal(dir, false)),
    ("okaywal, large files", |dir| contenders::okaywal(dir, true)),
    ("raft-engine", |dir| contenders::raft_engine(dir, false)),
    ("raft-engine, prefilled", |dir| contenders::raft_engine(dir, true)),
    ("bare write and sync", contenders::bare),
];

/// The contenders take turns, and each log stays open from its first sample to its last.
pub fn compare(clients: usize) {
    let is_peer = |name: &str| name.starts_with("okaywal") || name.starts_with("raft");
    let mut runs: Vec<_> = CONTENDERS
        .into_iter()
        .filter(|(name, _)| clients == 1 || !name.starts_with("bare"))
        .map(|(name, open)| {
            let dir = tempfile::tempdir().unwrap();
            (name, Vec::new(), open(dir.path()), dir)
        })
        .collect();
    for _ in 0..ROUNDS {
        fastrand::shuffle(&mut runs);
        runs.iter_mut().for_each(|(_, rates, sample, _)| rates.push(sample(clients, SAMPLE)));
    }
    runs.sort_by_key(|(name, ..)| CONTENDERS.iter().position(|(listed, _)| listed == name));

    let peers = runs.iter().filter(|(name, ..)| is_peer(name));
    let best_peer = peers.map(|(_, rates, ..)| quantile(rates, 0.5)).fold(0.0, f64::max);
    println!(
        "\n{clients} clients: commits a second (median and quartiles), and against the best peer"
    );
    for (name, rates, ..) in &runs {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(rates, share));
        println!(
            "  {name:30} {median:9.0}  ({low:9.0} to {high:9.0})  {:5.2}x",
            median / best_peer
        );
    }
}

/// One client, and small segments so that there are many switches.
pub fn segment_switch() {
    const SEGMENT_BYTES: u64 = 1 << 20;
    let dir = tempfile::tempdir().unwrap();
    let wal = Options::new().segment_bytes(SEGMENT_BYTES).open(&dir).unwrap();
    let (mut switching, mut others) = (Vec::new(), Vec::new());
    while switching.len() < 21 {
        let start = Instant::now();
        let range = wal.commit_blocking(&*RECORD).unwrap();
        let micros = start.elapsed().as_secs_f64() * 1e6;
        let switched =
            (range.start.get() - 1) / SEGMENT_BYTES != (range.end.get() - 1) / SEGMENT_BYTES;
        if switched { &mut switching } else { &mut others }.push(micros);
    }
    let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|share| quantile(&others, share));
    println!("\nlatency of one client, in microseconds");
    println!("  commits within a segment  p50 {p50:.0}, p99 {p99:.0}, p99.9 {p999:.0}");
    println!("  commits that switch       p50 {:.0}", quantile(&switching, 0.5));
}
