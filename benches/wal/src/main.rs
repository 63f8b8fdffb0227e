//! Measures the write-ahead log, beside its rivals, and the log store that is built on it, under
//! openraft.
//!
//! The logs are made in the temporary directory, which must be on the disk that is to be measured.

mod commits;
mod commonware;
mod contenders;
#[path = "../../support/harness/mod.rs"]
mod harness;
mod raft;
mod raft_log;
mod shards;
mod size;
mod tail;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [child, dir] = &args[..]
        && child == size::CHILD
    {
        return size::open_and_replay(dir);
    }
    if let [child, dir] = &args[..]
        && child == shards::size::CHILD
    {
        return shards::size::open_and_commit(dir);
    }
    harness::run_chosen(&[
        ("wal-commits", commits::compare),
        ("wal-tail", tail::follow),
        ("wal-switch", commits::segment_switch),
        ("wal-open", size::compare),
        ("wal-shards-commits", shards::commits::compare),
        ("wal-shards-size", shards::size::compare),
        ("wal-shards-reads", shards::reads::compare),
        ("raft-one", |name| raft::compare(name, 1)),
        ("raft-three", |name| raft::compare(name, 3)),
    ]);
}
