//! What each lesson from PostgreSQL is worth, with one turned on at a time.

#![allow(dead_code, reason = "it uses a part of the other benchmarks' modules")]

mod buffers;
#[path = "../replication/cluster.rs"]
mod cluster;
#[path = "../wait/contenders.rs"]
mod contenders;
mod early;
#[path = "../harness/mod.rs"]
mod harness;
#[path = "../wait/list.rs"]
mod list;
mod locks;
#[path = "../wait/quorums.rs"]
mod quorums;
mod recheck;
#[path = "../wait/standbys.rs"]
mod standbys;
#[path = "../wait/workloads.rs"]
mod workloads;

fn main() {
    cluster::serve_if_child();
    harness::run_chosen(&[
        ("lessons-locks", locks::time),
        ("lessons-traffic", locks::traffic),
        ("lessons-recheck", recheck::compare),
        ("lessons-buffers", buffers::compare),
        ("lessons-early", early::compare),
    ]);
}
