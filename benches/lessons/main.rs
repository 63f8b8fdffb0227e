//! What each lesson from PostgreSQL is worth, with one turned on at a time.

mod buffers;
mod early;
mod locks;
mod recheck;
#[path = "../support/mod.rs"]
mod support;

use support::{cluster, harness};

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
