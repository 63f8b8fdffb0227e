//! Shows what to expect of many cores: counts of shared cache lines, which hold on any machine, and
//! the scaling curve of the machine that runs this.

mod lines;
#[path = "../support/mod.rs"]
mod support;

use std::{iter, thread};

use commitwait::Quorum;
use support::harness::{Base, Table, interleave, run_chosen};
use support::list::{ParkingLot, Std};
use support::quorums::Patched;
use support::standbys::Commits;
use support::workloads::set_workers;

fn main() {
    if !lines::run_if_traced() {
        run_chosen(&[("cores-lines", lines::measure), ("cores-scaling", scaling)]);
    }
}

fn scaling(name: &str) {
    let contenders = [
        ("commitwait", Commits::run::<Quorum> as fn(Commits) -> f64),
        ("list, std", Commits::run::<Patched<Std<3>>>),
        ("list, parking_lot", Commits::run::<Patched<ParkingLot<3>>>),
    ];
    let mut table = Table::new(name, "ns a commit", Base::FirstColumn, contenders.map(|c| c.0));
    let cores = thread::available_parallelism().unwrap().get();
    let double = |&workers: &usize| (workers < cores).then(|| cores.min(2 * workers));
    for workers in iter::successors(Some(1), double) {
        set_workers(workers);
        for (waiters, step) in [(128, 2), (750, 16)] {
            let samples =
                interleave(15, &contenders, |(_, run)| Some(run(Commits::new(waiters, step))));
            table.push(&format!("{waiters}/{step}, workers: {workers}"), samples);
        }
    }
    table.finish();
}
