//! Measures the write-ahead log, beside okaywal and raft-engine.
//!
//! `cargo run --release --manifest-path benches/wal/Cargo.toml [-- PART...]` runs the parts that
//! are named, or all: `1`, `32`, `128`, `750`, `tail`, `switch` and `size`. The logs are made in
//! the temporary directory, which must be on the disk that is to be measured.

mod commits;
mod contenders;
mod size;
mod tail;

use std::sync::LazyLock;

/// Random bytes, so that nobody gains by compressing them.
static RECORD: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::iter::repeat_with(|| fastrand::u8(..)).take(400).collect());

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [child, dir] = &args[..]
        && child == size::CHILD
    {
        return size::open_and_replay(dir);
    }
    let parts: [(&str, fn()); 7] = [
        ("1", || commits::compare(1)),
        ("32", || commits::compare(32)),
        ("128", || commits::compare(128)),
        ("750", || commits::compare(750)),
        ("tail", tail::follow),
        ("switch", commits::segment_switch),
        ("size", size::compare),
    ];
    for (name, run) in parts {
        if args.is_empty() || args.iter().any(|arg| arg == name) {
            run();
        }
    }
}

fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}
