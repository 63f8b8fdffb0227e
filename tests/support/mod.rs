//! Real PostgreSQL servers, for tests and benchmarks to include with `#[path]`.

#![allow(dead_code, unused_imports, reason = "each includer uses a part")]

mod certificates;
mod link;
mod pooler;
mod programs;
mod server;

use std::thread;
use std::time::{Duration, Instant};

pub(crate) use certificates::Certificates;
pub(crate) use link::Link;
pub(crate) use pooler::Pooler;
pub(crate) use programs::{Process, Programs};
pub(crate) use server::Server;

/// Long enough that only a hang runs into it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Blocks until `happened`, for events in other processes that send no word.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
