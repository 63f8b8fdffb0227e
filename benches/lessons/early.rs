//! Measures sending records to the standby during the primary's flush, and not after it.

use commitwait::replication::Durability;

use crate::support::cluster::{Cluster, Setup};
use crate::support::harness::clients::runtime;
use crate::support::harness::{Base, Table, interleave, sample_time};

pub(crate) fn compare(name: &str) {
    let runtime = runtime();
    let pairs = [false, true]
        .map(|send_early| runtime.block_on(Cluster::start(Setup { send_early, ..Setup::PAIR })));
    let columns = ["sent after the flush", "sent early"];
    let mut table = Table::new(name, "commits/s", Base::FirstColumn, columns);
    for level in [Durability::RemoteWrite, Durability::On] {
        for (row, clients) in [("1 client", 1), ("32 clients", 32), ("750 clients", 750)] {
            let sample = |pair: &Cluster| {
                runtime.block_on(pair.sample(clients, level, sample_time(300))).rate
            };
            table.push(&format!("`{level}`, {row}"), interleave(5, &pairs, sample));
        }
    }
    table.finish();
}
