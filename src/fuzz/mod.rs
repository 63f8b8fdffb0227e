//! What the fuzz harnesses share, and their way out of the crate. Only `--cfg commitwait_fuzz`
//! makes it public.
//!
//! A harness reads its choices from an [`Input`], and panics if a promise is broken. `scripts/fuzz`
//! gives it libFuzzer's inputs, and a unit test gives it seeded ones, so that it cannot rot.

#![cfg_attr(
    not(feature = "replication"),
    allow(dead_code, reason = "which parts are used depends on the features")
)]

#[cfg(any(feature = "postgres", feature = "replication"))]
mod conninfo;
mod input;
mod text;

use std::cell::RefCell;
use std::collections::BTreeSet;

pub(crate) use input::Input;

type Harness = fn(&mut Input<'_>);

/// Runs the harness called `target` on `data`.
///
/// Inlined, so that a target links only its own harness: libFuzzer reads the counters of all that
/// is linked after every input.
#[inline(always)]
#[cfg(commitwait_fuzz)]
pub fn run(target: &str, data: &[u8]) {
    use crate::{replication::tests::fuzz as replication, wal::tests::fuzz as wal};

    let harness: Harness = match target {
        "lsn" => text::lsn,
        "policy" => text::policy,
        "token" => text::token,
        "conninfo" => conninfo::conninfo,
        "recovery" => wal::recovery,
        "control" => wal::small_files::control,
        "shards" => crate::wal::tests::shards::fuzz::shards,
        "side_files" => replication::side_files::side_files,
        "command" => replication::text::command,
        "url" => replication::text::url,
        "server" => replication::server::server,
        "standby" => replication::standby::standby,
        "client" => replication::standby::client,
        _ => panic!("there is no harness called {target}"),
    };
    harness(&mut Input::new(data));
}

thread_local! {
    static REACHED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
}

/// Notes that an input has got this far. One that fails the first checksum shows little.
pub(crate) fn reach(milestone: &'static str) {
    if REACHED.with_borrow_mut(|reached| reached.insert(milestone)) {
        eprintln!("reached: {milestone}");
    }
}

/// Runs `harness` on `count` random inputs, which must between them [`reach`] all `milestones`.
#[cfg(test)]
#[track_caller]
pub(crate) fn run_seeded(harness: Harness, count: u64, milestones: &[&str]) {
    REACHED.take();
    for seed in 0..count {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut data = vec![0; rng.usize(..400)];
        rng.fill(&mut data);
        let passed = std::panic::catch_unwind(|| harness(&mut Input::new(&data))).is_ok();
        assert!(passed, "seed {seed} failed");
    }
    let reached = REACHED.take();
    let missed: Vec<_> = milestones.iter().filter(|&name| !reached.contains(name)).collect();
    assert!(missed.is_empty(), "no input reached {missed:?}");
}
