//! The rate and latency of commits, and the latency of a switch to a new segment.

use std::time::Instant;

use commitwait::wal::Options;

use crate::harness::clients::RECORD;
use crate::harness::logs::{self, Contender};
use crate::harness::{Base, Samples, Table, is_quick};
use crate::{commonware, contenders, raft_log};

pub fn compare(name: &str) {
    let dir = tempfile::tempdir().unwrap();
    let dir = || tempfile::tempdir_in(&dir).unwrap().keep();
    let flushing = Options::new().block_executor_to_flush(true);
    let ours = [
        Contender::new("commitwait", contenders::commitwait_tasks(Options::new())),
        Contender::new("on a new log", contenders::commitwait_new_logs()),
        Contender::new("tasks that flush", contenders::commitwait_tasks(flushing)),
        Contender::new("from threads", contenders::commitwait_threads()),
    ];
    let rivals = [
        raft_log::contender(dir),
        commonware::contender(dir),
        contenders::raft_engine(&dir()),
        contenders::okaywal(&dir()),
    ];
    logs::compare(name, &[1, 4, 8, 32, 128, 750], &ours, &rivals);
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
