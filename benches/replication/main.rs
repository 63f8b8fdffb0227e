//! Commits on two nodes, and on a majority of three, against PostgreSQL, Valkey and etcd.
//!
//! Standbys are not in the clients' process, and every node syncs to the same file system.

mod etcd;
mod postgres;
mod rival;
#[path = "../support/mod.rs"]
mod support;
mod valkey;

use commitwait::replication::Durability;
use support::cluster::{self, Cluster, Setup};
use support::harness;
use support::harness::logs::{self, Contender};

fn main() {
    cluster::serve_if_child();
    harness::run_chosen(&[
        ("replication-two", |name| compare(name, 2)),
        ("replication-three", |name| compare(name, 3)),
    ]);
}

fn compare(name: &str, nodes: usize) {
    let runtime = harness::clients::runtime();
    let cluster = runtime.block_on(Cluster::start(Setup { standbys: nodes - 1, ..Setup::PAIR }));
    let sample = |clients, time| runtime.block_on(cluster.sample(clients, Durability::On, time));
    let ours = [Contender::new("commitwait", Box::new(sample))];

    let postgres = postgres::Cluster::start(nodes);
    let valkey = valkey::Cluster::start(nodes);
    let etcd = etcd::Cluster::start(nodes);
    let rivals = [
        rival::contender(&postgres, &runtime),
        rival::contender(&valkey, &runtime),
        rival::contender(&etcd, &runtime),
    ];
    logs::compare(name, &[1, 4, 8, 32, 128, 750], &ours, &rivals);
}
