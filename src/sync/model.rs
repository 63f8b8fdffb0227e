//! Helpers that loom needs in order to check this crate faithfully.

use std::cell::Cell;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, SeqCst};

use loom::sync::atomic::{AtomicU8, fence};

/// Explores every run of `model` with at most two preemptions, or `LOOM_MAX_PREEMPTIONS`. Two are
/// enough to catch each recheck that `scripts/mutate` removes, and a third takes ten times as long.
pub(crate) fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.max_branches = 20_000;
    builder.check(model);
}

loom::thread_local! {
    static AFTER_WEAKENED_WRITE: Cell<bool> = Cell::new(false);
}

/// Runs before each access to one atomic, and makes up for two weaknesses of loom.
///
/// - Loom remembers only the last access to an atomic when it looks for races, and so skips some
///   orders. A relaxed write to a dummy makes every pair of accesses a race, and orders nothing.
/// - Loom treats `SeqCst` accesses as acquire and release, but models `SeqCst` fences. So each
///   `SeqCst` load gets a fence before it, unless it or the write before it is being weakened.
#[derive(Debug)]
pub(super) struct Probe(AtomicU8);

impl Probe {
    pub(super) fn new() -> Probe {
        Probe(AtomicU8::new(0))
    }

    #[track_caller]
    pub(super) fn before_load(&self, order: Ordering) -> Ordering {
        let order = if order == SeqCst && is_weakened() { Acquire } else { order };
        self.0.fetch_add(0, Relaxed);
        if order == SeqCst && !AFTER_WEAKENED_WRITE.with(Cell::get) {
            fence(SeqCst);
        }
        order
    }

    #[track_caller]
    pub(super) fn before_write(&self, order: Ordering) -> Ordering {
        self.0.fetch_add(0, Relaxed);
        if order == SeqCst {
            let weakened = is_weakened();
            AFTER_WEAKENED_WRITE.with(|after| after.set(weakened));
        }
        order
    }
}

/// Returns whether `COMMITWAIT_WEAKEN` names the caller's `file:line`; see `scripts/mutate`.
#[track_caller]
fn is_weakened() -> bool {
    static SITE: LazyLock<Option<(String, u32)>> = LazyLock::new(|| {
        let site = std::env::var("COMMITWAIT_WEAKEN").ok()?;
        let (file, line) = site.split_once(':')?;
        Some((file.to_owned(), line.parse().ok()?))
    });
    let caller = Location::caller();
    SITE.as_ref().is_some_and(|(file, line)| caller.line() == *line && caller.file() == file)
}
