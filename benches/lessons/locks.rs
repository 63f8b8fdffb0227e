//! Measures each patch on the way from PostgreSQL's single lock to no lock.

use std::ops::DerefMut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use commitwait::Quorum;

use crate::support::harness::{Base, Table, interleave, interleave_figures};
use crate::support::list::{Lock, ParkingLot, Queue, Std};
use crate::support::quorums::{
    COUNT_OUTSIDE_LOCK, Patched, RELEASE_PER_BATCH, SyncRep, WAKE_AFTER_UNLOCK,
};
use crate::support::standbys::{Commits, Sample};

type Step = (&'static str, fn(Commits) -> Sample);

fn patches<L: Lock<[Queue; 3]>>() -> [Step; 5] {
    [
        ("unpatched", Commits::sample::<SyncRep<L, 0, false>>),
        ("+ wake after the unlock", Commits::sample::<SyncRep<L, WAKE_AFTER_UNLOCK, false>>),
        ("+ quorum outside the lock", Commits::sample::<SyncRep<L, COUNT_OUTSIDE_LOCK, false>>),
        ("+ one release a batch", Commits::sample::<SyncRep<L, RELEASE_PER_BATCH, false>>),
        ("+ fast path", Commits::sample::<Patched<L>>),
    ]
}

fn commits(waiters: u64, step: u64) -> Commits {
    Commits { like_postgres: true, ..Commits::new(waiters, step) }
}

pub(crate) fn time(name: &str) {
    let ours: &[Step] = &[("commitwait", Commits::sample::<Quorum>)];
    let ladders =
        [patches::<Std<3>>(), patches::<ParkingLot<3>>()].map(|steps| [&steps, ours].concat());
    let (mut names, mut columns) = (Vec::new(), Vec::new());
    for (waiters, step) in [(1, 1), (750, 16)] {
        for (mutex, ladder) in ["std", "parking_lot"].iter().zip(&ladders) {
            names.push(format!("{waiters}/{step}, {mutex}"));
            columns.push(interleave(15, ladder, |(_, run)| run(commits(waiters, step)).nanos));
        }
    }
    let mut table = Table::new(name, "ns a commit", Base::FirstRow, names);
    table.push_columns(ladders[0].iter().map(|(name, _)| *name), &columns);
    table.finish();
}

/// Counts how the lock is used. Counting costs time, so these runs are separate from the timed
/// ones.
pub(crate) fn traffic(name: &str) {
    let steps = patches::<Counted>();
    let rows = interleave_figures(7, &steps, |(_, run)| {
        let commits = run(commits(128, 2)).all_commits as f64;
        [&TAKEN, &BLOCKED].map(|count| 100.0 * count.swap(0, Relaxed) as f64 / commits)
    });
    let columns = ["locks taken", "locks found held"];
    let mut table = Table::new(name, "for 100 commits, at 128/2", Base::FirstRow, columns);
    steps.iter().zip(rows).for_each(|((row, _), cells)| table.push(row, cells));
    table.finish();
}

static TAKEN: AtomicU64 = AtomicU64::new(0);
static BLOCKED: AtomicU64 = AtomicU64::new(0);

struct Counted(Std<3>);

impl From<[Queue; 3]> for Counted {
    fn from(queues: [Queue; 3]) -> Counted {
        Counted(queues.into())
    }
}

impl Lock<[Queue; 3]> for Counted {
    fn lock(&self) -> impl DerefMut<Target = [Queue; 3]> {
        TAKEN.fetch_add(1, Relaxed);
        self.0.try_lock().unwrap_or_else(|_| {
            BLOCKED.fetch_add(1, Relaxed);
            self.0.lock().unwrap()
        })
    }
}
