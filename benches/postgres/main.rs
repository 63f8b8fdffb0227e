//! Compares commit futures with PostgreSQL's own synchronous commit, on servers that it starts.
//!
//! It runs the last version that `COMMITWAIT_POSTGRES` lists.

#[path = "../support/mod.rs"]
mod support;

use std::future::pending;
use std::time::Duration;

use commitwait::Mode;
use commitwait::load::postgres::{Cluster, Transaction, Way};
use commitwait::load::{Load, Phase};
use support::harness;
use support::harness::{Base, Table, chosen, interleave_figures, is_quick};
use support::postgres::{Link, Programs, Server};

const POLICY: &str = "ANY 1 (a, b)";
const ROUND_TRIP: Duration = Duration::from_millis(20);
const INSERT: &str = "INSERT INTO t (payload) VALUES (repeat('x', 100))";
const FIGURES: [&str; 4] = ["commits/s", "p50, ms", "p99, ms", "polls/s"];

#[derive(Clone, Copy)]
struct Case {
    tasks: usize,
    connections: usize,
    /// Whether `BEGIN` and `COMMIT` are sent, each with a round trip of its own.
    explicit: bool,
    warm_up: Duration,
    time: Duration,
}

fn main() {
    let programs = Programs::all().pop().unwrap();
    let version = harness::postgres_name(&programs.version());
    let primary = Server::primary(&programs, "shared_buffers = 128MB");
    primary.sql("CREATE TABLE t (id bigserial PRIMARY KEY, payload text)");
    let links = ["a", "b"].map(|name| (name, Link::to(primary.port())));
    let standbys = links.each_ref().map(|(name, link)| primary.standby(name, link.port()));
    primary.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{POLICY}'"));
    primary.sql("SELECT pg_reload_conf()");
    primary.wait_for("count(*) = 2 FROM pg_stat_replication WHERE sync_state = 'quorum'");

    links.iter().for_each(|(_, link)| link.set_round_trip(ROUND_TRIP));
    let (tasks, millis) = if is_quick() { (32, 400) } else { (512, 2200) };
    let time = Duration::from_millis(millis);
    // A warm-up would spend over a second on draining the queue at the pool. The time is long enough
    // for most synchronous commits to find that queue full.
    let case = Case { tasks, connections: 8, explicit: false, warm_up: Duration::ZERO, time };
    let title = format!("{version}, {tasks} tasks, 8 connections, standbys {ROUND_TRIP:?} away");
    compare("bridge-far", &title, &primary, case);

    let now = primary.sql("SELECT now()");
    links.iter().zip(&standbys).for_each(|((name, _), s)| s.follow(name, primary.port()));
    primary.wait_for(&format!(
        "count(*) = 2 FROM pg_stat_replication \
         WHERE sync_state = 'quorum' AND backend_start > '{now}'"
    ));
    let (warm_up, time) = (Duration::from_millis(100), Duration::from_millis(600));
    for (name, what, tasks, connections, explicit) in [
        ("bridge-pool", "32 tasks, 8 connections", 32, 8, false),
        ("bridge-wide", "32 tasks, 32 connections", 32, 32, false),
        ("bridge-near", "one task", 1, 1, false),
        ("bridge-explicit", "32 tasks, 8 connections, `BEGIN` and `COMMIT`", 32, 8, true),
    ] {
        let title = format!("{version}, {what}, standbys on loopback");
        compare(name, &title, &primary, Case { tasks, connections, explicit, warm_up, time });
    }
}

fn compare(name: &str, title: &str, primary: &Server, case: Case) {
    if !chosen(name) {
        return;
    }
    let mut ways =
        vec![("`synchronous_commit = on`", Way::Synchronous), ("`wait_direct`", Way::Direct)];
    ways.extend(case.explicit.then_some(("`Token::commit`, then `wait`", Way::TokenCommit)));
    ways.push(("`Token::after_commit`, then `wait`", Way::TokenAfterCommit));
    ways.push(("`local` alone, not replicated", Way::Local));
    let rounds = if case.time < Duration::from_secs(1) { 9 } else { 3 };
    let rows = interleave_figures(rounds, &ways, |&(_, way)| {
        // No sample pays for the one before it.
        primary
            .wait_for("bool_and(flush_lsn >= pg_current_wal_flush_lsn()) FROM pg_stat_replication");
        sample(&primary.url(), way, case)
    });
    let mut table = Table::new(name, title, Base::FirstRow, FIGURES);
    for ((row, way), mut cells) in ways.into_iter().zip(rows) {
        if matches!(way, Way::Synchronous | Way::Local) {
            let [.., polls] = &mut cells;
            polls.0.clear();
        }
        table.push(row, cells);
    }
    table.finish();
}

/// Gives the [`FIGURES`] of one run of the service of `commitwait load --postgres`.
#[tokio::main]
async fn sample(url: &str, way: Way, case: Case) -> [f64; 4] {
    let cluster = Cluster::connect(url, Some(POLICY.parse().unwrap()), Mode::Flush).await.unwrap();
    let transaction = Transaction::sql(INSERT).explicit(case.explicit);
    let service = cluster.service(way, &transaction, case.connections).await.unwrap();
    let load = Load::new().clients(case.tasks).warmup(case.warm_up).duration(case.time);
    let run = async |phase| {
        let report = load.run_phase(phase, &service, pending()).await;
        assert_eq!(report.early_end(), None);
        (report, cluster.monitor().status().polls)
    };
    let (_, polls_before) = run(Phase::WarmUp).await;
    let (report, polls) = run(Phase::Measure).await;
    let [p50, p99] = [0.5, 0.99].map(|share| report.latency(share).as_secs_f64() * 1e3);
    [report.throughput(), p50, p99, (polls - polls_before) as f64 / report.elapsed().as_secs_f64()]
}
