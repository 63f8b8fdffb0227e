//! Compares commit futures with PostgreSQL's own synchronous commit, on servers that it starts.
//!
//! `cargo bench --features postgres --bench postgres` prints two tables for each version that
//! `COMMITWAIT_POSTGRES` lists. Every figure is the median of interleaved rounds.

mod service;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Duration;

use service::{Commit, Load, Sample};
use support::{Link, Programs, Server};

const POLICY: &str = "ANY 1 (a, b)";
const ROUNDS: usize = 3;
const ROUND_TRIP: Duration = Duration::from_millis(20);

const MANY: Load = Load {
    tasks: 512,
    connections: 8,
    warm_up: Duration::from_millis(1500),
    time: Duration::from_millis(1500),
};
const ONE: Load = Load {
    tasks: 1,
    connections: 1,
    warm_up: Duration::from_millis(100),
    time: Duration::from_millis(600),
};

fn main() {
    for programs in Programs::all() {
        println!("{}, {POLICY}", programs.version());
        let primary = Server::primary(&programs, "shared_buffers = 128MB");
        primary.sql("CREATE TABLE t (id bigserial PRIMARY KEY, payload text)");
        let links = ["a", "b"].map(|name| (name, Link::to(primary.port())));
        let standbys = links.each_ref().map(|(name, link)| primary.standby(name, link.port()));
        primary.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{POLICY}'"));
        primary.sql("SELECT pg_reload_conf()");
        primary.wait_for("count(*) = 2 FROM pg_stat_replication WHERE sync_state = 'quorum'");

        links.iter().for_each(|(_, link)| link.set_round_trip(ROUND_TRIP));
        let [on, futures, _] = compare(&primary, MANY, &format!("{ROUND_TRIP:?} away"));
        let ratio = futures.commits_per_second / on.commits_per_second;
        println!("\ncommit futures make {ratio:.1} times the commits of synchronous commit");

        let now = primary.sql("SELECT now()");
        links.iter().zip(&standbys).for_each(|((name, _), s)| s.follow(name, primary.port()));
        primary.wait_for(&format!(
            "count(*) = 2 FROM pg_stat_replication \
             WHERE sync_state = 'quorum' AND backend_start > '{now}'"
        ));
        let [on, futures, _] = compare(&primary, ONE, "on loopback");
        println!("\ncommit futures add {:.2} ms to the median\n", futures.p50_ms - on.p50_ms);
    }
}

fn compare(primary: &Server, load: Load, distance: &str) -> [Sample; 3] {
    let ways = [Commit::Synchronous, Commit::Future, Commit::Local];
    let mut samples = ways.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for turn in 0..ways.len() {
            let way = (round + turn) % ways.len();
            // No round pays for the one before it.
            primary.wait_for(
                "bool_and(flush_lsn >= pg_current_wal_flush_lsn()) FROM pg_stat_replication",
            );
            samples[way].push(service::run(&primary.url(), POLICY, ways[way], load));
        }
    }

    println!("\n{} tasks, {} connections, standbys {distance}\n", load.tasks, load.connections);
    println!("| commit | commits/s | p50, ms | p99, ms | polls/s |\n|---|--:|--:|--:|--:|");
    let medians = samples.map(|samples| Sample::median(&samples));
    for (way, Sample { commits_per_second, p50_ms, p99_ms, polls_per_second }) in
        ways.iter().zip(medians)
    {
        println!(
            "| {} | {commits_per_second:.0} | {p50_ms:.2} | {p99_ms:.2} | {polls_per_second:.0} |",
            way.name()
        );
    }
    medians
}
