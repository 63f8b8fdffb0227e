//! Commits with one synchronous standby, against our own local log and a real PostgreSQL pair.
//!
//! Each standby is a process of its own, and every node syncs to the same file system.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use commitwait::replication::Durability;
use commitwait::wal::Options;
use support::cluster::{Cluster, Setup};
use support::harness::clients::Timings;
use support::harness::local::Local;
use support::harness::{Base, Table, chosen_part, interleave_figures, sample_time};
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

const LOG_PREFIX: &str = "pgbench_log";

fn main() {
    cluster::serve_if_child();
    let runtime = harness::clients::runtime();
    let programs = Programs::all().pop().unwrap();
    let postgres = postgres_pair(&programs);
    let pair = runtime.block_on(Cluster::start(Setup::PAIR));
    let local = Local::open(Options::new());

    let time = sample_time(1000);
    let contenders: [&dyn Fn(usize) -> Timings; 3] = [
        &|clients| pgbench(&postgres.0, clients),
        &|clients| runtime.block_on(pair.sample(clients, Durability::On, time)),
        &|clients| runtime.block_on(local.sample(clients, time)),
    ];
    let theirs = format!("{}, one standby", harness::postgres_name(&programs.version()));
    let columns = [&theirs, "commitwait, one standby", "commitwait, local log"];
    let rows = [("1 client", 1, 3), ("32 clients", 32, 3), ("750 clients", 750, 5)];
    let rows = rows.into_iter().filter(|(row, ..)| chosen_part("replication", row));
    let measure = |(row, clients, rounds)| {
        (row, interleave_figures(rounds, &contenders, |sample| sample(clients).figures()))
    };
    let rows: Vec<_> = rows.map(measure).collect();
    for (figure, (suffix, title)) in Timings::TABLES.into_iter().enumerate() {
        let name = format!("replication{suffix}");
        let mut table = Table::new(&name, title, Base::FirstColumn, columns);
        for (row, cells) in &rows {
            table.push(row, cells.iter().map(|cell| cell[figure].clone()));
        }
        table.finish();
    }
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

/// Measures one whole second, once every client has connected and warmed up.
fn pgbench(server: &Server, clients: usize) -> Timings {
    let warm_up_reports = 1 + clients / 500;
    let (clients, threads) = (clients.to_string(), clients.min(2).to_string());
    let (progress, stderr) = io::pipe().unwrap();
    let running = Process::spawn(
        (server.client("pgbench"))
            .args(["-n", "-M", "prepared", "-c", &clients, "-j", &threads, "-T", "60", "-P", "1"])
            .args(["--log", "--log-prefix"])
            .arg(server.data().join(LOG_PREFIX))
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
    let end = SystemTime::now();
    drop(running);
    let latencies = take_latencies(&server.data(), end - Duration::from_secs(1)..end);

    // The next sample does not share the cores with what is left of this one.
    server.wait_for("count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'");
    server.wait_for("replay_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication");
    Timings { rate, latencies }
}

/// Returns the times of the transactions that ended in `period`, and removes pgbench's logs. Those
/// that pgbench had not yet written out when it was stopped are missing.
fn take_latencies(dir: &Path, period: Range<SystemTime>) -> Vec<Vec<Duration>> {
    let latency = |line: &str| {
        let fields = line.strip_suffix('\n')?.split(' ').map(|field| field.parse().unwrap());
        let [_client, _number, micros, _script, end_seconds, end_micros] =
            fields.collect::<Vec<u64>>()[..]
        else {
            panic!("pgbench logged: {line}")
        };
        let end = UNIX_EPOCH + Duration::from_secs(end_seconds) + Duration::from_micros(end_micros);
        period.contains(&end).then_some(Duration::from_micros(micros))
    };
    let take = |log: fs::DirEntry| {
        let text = fs::read_to_string(log.path()).unwrap();
        fs::remove_file(log.path()).unwrap();
        text.split_inclusive('\n').filter_map(latency).collect()
    };
    let files = fs::read_dir(dir).unwrap().map(Result::unwrap);
    files
        .filter(|file| file.file_name().to_string_lossy().starts_with(LOG_PREFIX))
        .map(take)
        .collect()
}
