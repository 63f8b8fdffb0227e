//! The rate and latency of commits, and the latency of a switch to a new segment.

use std::path::Path;
use std::time::Instant;

use commitwait::wal::Options;

use crate::contenders::{self, Sampler};
use crate::harness::clients::{RECORD, Timings};
use crate::harness::{
    Base, Samples, Table, chosen_part, interleave_figures, is_quick, sample_time,
};
use crate::raft_log;

const CLIENTS: [(&str, usize); 4] =
    [("1 client", 1), ("32 clients", 32), ("128 clients", 128), ("750 clients", 750)];

type Open = fn(&Path) -> Sampler;

const CONTENDERS: [(&str, Open); 11] = [
    ("commitwait, tasks", |dir| contenders::commitwait_tasks(dir, Options::new())),
    ("commitwait, tasks, direct I/O", |dir| {
        contenders::commitwait_tasks(dir, Options::new().direct_io(true))
    }),
    ("commitwait, tasks that flush", |dir| {
        contenders::commitwait_tasks(dir, Options::new().block_executor_to_flush(true))
    }),
    ("commitwait, threads", contenders::commitwait_threads),
    ("raft-log", |dir| raft_log::open(dir, false)),
    ("raft-log, tuned", |dir| raft_log::open(dir, true)),
    ("okaywal", |dir| contenders::okaywal(dir, false)),
    ("okaywal, large files", |dir| contenders::okaywal(dir, true)),
    ("raft-engine", |dir| contenders::raft_engine(dir, false)),
    ("raft-engine, prefilled", |dir| contenders::raft_engine(dir, true)),
    ("bare write and sync", contenders::bare),
];

pub fn compare(name: &str) {
    let chosen = CLIENTS.into_iter().filter(|(column, _)| chosen_part(name, column));
    let (names, columns): (Vec<_>, Vec<_>) =
        chosen.map(|(column, clients)| (column, measure(clients))).unzip();
    if columns.is_empty() {
        return;
    }
    for (figure, (suffix, title)) in Timings::TABLES.into_iter().enumerate() {
        let mut table = Table::new(&format!("{name}{suffix}"), title, Base::FirstRow, &names);
        for (index, (row, _)) in CONTENDERS.iter().enumerate() {
            table.push(row, columns.iter().map(|column| column[index][figure].clone()));
        }
        table.finish();
    }
}

/// Samples the figures of every log. Each stays open from its first sample to its last.
fn measure(clients: usize) -> Vec<[Samples; 3]> {
    let logs = CONTENDERS.map(|(name, open)| {
        let dir = tempfile::tempdir().unwrap();
        (clients == 1 || !name.starts_with("bare")).then(|| (open(dir.path()), dir))
    });
    interleave_figures(7, &logs, |log| {
        log.as_ref().map(|(sample, _)| sample(clients, sample_time(250)).figures())
    })
}

/// Measures the latency of a switch, with one client, and with small segments so that there are
/// many switches.
pub fn segment_switch(name: &str) {
    const SEGMENT_BYTES: u64 = 1 << 20;
    let dir = tempfile::tempdir().unwrap();
    let wal = Options::new().segment_bytes(SEGMENT_BYTES).open(&dir).unwrap();
    let (mut switching, mut others) = (Vec::new(), Vec::new());
    while switching.len() < if is_quick() { 2 } else { 21 } {
        let start = Instant::now();
        let range = wal.commit_blocking(&*RECORD).unwrap();
        let micros = start.elapsed().as_secs_f64() * 1e6;
        let switched =
            (range.start.get() - 1) / SEGMENT_BYTES != (range.end.get() - 1) / SEGMENT_BYTES;
        if switched { &mut switching } else { &mut others }.push(micros);
    }
    let mut table = Table::new(name, "latency, µs", Base::None, ["p50", "p99", "p99.9"]);
    let at = |micros: &[f64], share| Samples(vec![Samples(micros.to_vec()).quantile(share)]);
    table.push("within a segment", [0.5, 0.99, 0.999].map(|share| at(&others, share)));
    table.push("into the next", [at(&switching, 0.5), Samples::default(), Samples::default()]);
    table.finish();
}
