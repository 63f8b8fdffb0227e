//! The cost of a unit of work at the usual size and at ten times it.

mod segments;
#[path = "../support/mod.rs"]
mod support;

use commitwait::replication::Durability;
use commitwait::wal::Options;
use commitwait::{Policy, Quorum};
use support::cluster::{Cluster, Setup, names};
use support::contenders::Commitwait;
use support::harness::clients::runtime;
use support::harness::local::Local;
use support::harness::{
    Base, Table, interleave, interleave_figures, is_quick, number, sample_time,
};
use support::standbys::Commits;
use support::workloads::Workload::Tasks;
use support::{acks, cluster, harness};

fn main() {
    cluster::serve_if_child();
    by_clients("scale-clients");
    by_standbys("scale-standbys");
    harness::run_chosen(&[("scale-segments", by_segments)]);
}

fn by_clients(name: &str) {
    const CLIENTS: [usize; 2] = [750, 7500];
    let (runtime, time) = (runtime(), sample_time(400));
    let columns = ["750 clients", "7,500 clients"];
    let mut table = Table::new(name, "ns a commit", Base::FirstColumn, columns);
    table.measure("watermark alone", || {
        interleave(15, &CLIENTS, |&n| Tasks { waiters: n as u64, step: 16 }.run::<Commitwait>())
    });
    table.measure("quorum alone", || {
        interleave(15, &CLIENTS, |&n| Commits::new(n as u64, 16).run::<Quorum>())
    });
    table.measure("local log", || {
        let log = Local::open(Options::new());
        interleave(5, &CLIENTS, |&n| 1e9 / runtime.block_on(log.sample(n, time)).rate)
    });
    table.measure("one standby", || {
        let pair = runtime.block_on(Cluster::start(Setup::PAIR));
        interleave(5, &CLIENTS, |&n| {
            1e9 / runtime.block_on(pair.sample(n, Durability::On, time)).rate
        })
    });
    table.finish();
}

fn by_standbys(name: &str) {
    const STANDBYS: [usize; 2] = [10, 100];
    type ForCount = fn(usize) -> Policy;
    let policies: [(&str, ForCount); 4] = [
        ("ANY majority", |n| Policy::any(n / 2 + 1, names(n)).unwrap()),
        ("ANY 1", |n| Policy::any(1, names(n)).unwrap()),
        ("FIRST majority", |n| Policy::first(n / 2 + 1, names(n)).unwrap()),
        ("FIRST 1", |n| Policy::first(1, names(n)).unwrap()),
    ];
    let columns = ["10 standbys", "100 standbys"];
    let mut table = Table::new(name, "ns for each", Base::FirstColumn, columns);
    for (row, policy) in policies {
        table.measure(&format!("acknowledgement, {row}"), || {
            interleave(11, &STANDBYS, |&n| acks::sample(policy(n), false))
        });
    }

    let runtime = runtime();
    let clusters = std::cell::LazyCell::new(|| {
        // Small files and buffers, so that a hundred standbys fit on one machine.
        let setup = |standbys| Setup { standbys, standby_bytes: 2 << 20, ..Setup::PAIR };
        STANDBYS.map(|standbys| (standbys, runtime.block_on(Cluster::start(setup(standbys)))))
    });
    for (row, clients) in
        [("copy of a commit, 1 client", 1), ("copy of a commit, 750 clients", 750)]
    {
        table.measure(row, || {
            interleave(5, &*clusters, |(standbys, cluster)| {
                let commits = cluster.sample(clients, Durability::On, sample_time(600));
                1e9 / (runtime.block_on(commits).rate * *standbys as f64)
            })
        });
    }
    table.finish();
}

fn by_segments(name: &str) {
    let sizes = if is_quick() { [10, 100] } else { [100, 1000] };
    let columns = sizes.map(|size| format!("{} segments", number(size as f64)));
    let mut table = Table::new(name, "µs for each", Base::FirstColumn, columns);
    let figures = interleave_figures(5, &sizes, |&size| segments::sample(size));
    table.push_columns(segments::FIGURES, &figures);
    table.finish();
}
