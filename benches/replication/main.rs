//! Commits with one synchronous standby, against our own local log and a real PostgreSQL pair.
//!
//! Each standby is a process of its own, and every node syncs to the same file system.

#[path = "../support/mod.rs"]
mod support;

use std::io::{self, BufRead, BufReader};
use std::process::Stdio;

use commitwait::replication::Durability;
use commitwait::wal::Options;
use support::cluster::{Cluster, Setup};
use support::harness::local::Local;
use support::harness::{Base, Table, interleave, sample_time};
use support::postgres::{Process, Programs, Server};
use support::{cluster, harness};

/// Settings that leave room for the clients, and cause no checkpoint during the run.
const POSTGRES: &str = "
max_connections = 800
shared_buffers = 256MB
wal_buffers = 16MB
min_wal_size = 1GB
max_wal_size = 4GB
fsync = on
";

fn main() {
    cluster::serve_if_child();
    let runtime = harness::clients::runtime();
    let programs = Programs::all().pop().unwrap();
    let postgres = postgres_pair(&programs);
    let pair = runtime.block_on(Cluster::start(Setup::PAIR));
    let local = Local::open(Options::new());

    let time = sample_time(1000);
    let contenders: [&dyn Fn(usize) -> f64; 3] = [
        &|clients| pgbench(&postgres.0, clients),
        &|clients| runtime.block_on(pair.sample(clients, Durability::On, time)),
        &|clients| runtime.block_on(local.sample(clients, time)),
    ];
    let theirs = format!("{}, one standby", harness::postgres_name(&programs.version()));
    let columns = [&theirs, "commitwait, one standby", "commitwait, local log"];
    let mut table = Table::new("replication", "commits/s", Base::FirstColumn, columns);
    for (row, clients, rounds) in
        [("1 client", 1, 3), ("32 clients", 32, 3), ("750 clients", 750, 5)]
    {
        table.measure(row, || interleave(rounds, &contenders, |sample| sample(clients)));
    }
    table.finish();
}

fn postgres_pair(programs: &Programs) -> (Server, Server) {
    let primary = Server::primary_with_segments(programs, POSTGRES, 16);
    let standby = primary.standby("a", primary.port());
    primary.configure("synchronous_standby_names = 'a'");
    primary.sql("SELECT pg_reload_conf()");
    primary.wait_for("sync_state = 'sync' FROM pg_stat_replication");
    primary.write("commit.sql", "SELECT pg_logical_emit_message(true, '', repeat('x', 400));");
    (primary, standby)
}

/// Returns the rate of one whole second, once every client has connected and warmed up.
fn pgbench(server: &Server, clients: usize) -> f64 {
    let warm_up_reports = 1 + clients / 500;
    let (clients, threads) = (clients.to_string(), clients.min(2).to_string());
    let (progress, stderr) = io::pipe().unwrap();
    let running = Process::spawn(
        (server.client("pgbench"))
            .args(["-n", "-M", "prepared", "-c", &clients, "-j", &threads, "-T", "60", "-P", "1"])
            .arg("-f")
            .arg(server.data().join("commit.sql"))
            .arg("postgres")
            .stdout(Stdio::null())
            .stderr(stderr),
    );
    let mut rates = BufReader::new(progress).lines().map(|line| {
        // A line looks like "progress: 2.0 s, 1140.0 tps, lat 0.877 ms stddev 0.115, 0 failed".
        let line = line.unwrap();
        let rate = line.split(", ").find_map(|field| field.strip_suffix(" tps")?.parse().ok());
        rate.unwrap_or_else(|| panic!("pgbench said: {line}"))
    });
    let rate = rates.nth(warm_up_reports).expect("pgbench ended early");
    drop(running);

    // The next sample does not share the cores with what is left of this one.
    server.wait_for("count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'");
    server.wait_for("replay_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication");
    rate
}
