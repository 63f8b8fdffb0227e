//! Compares commit futures with PostgreSQL's own synchronous commit, on servers that it starts.
//!
//! It runs the last version that `COMMITWAIT_POSTGRES` lists.

mod service;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use service::{Commit, FIGURES, Load};
use support::harness;
use support::harness::{Base, Table, chosen, interleave_figures, is_quick};
use support::postgres::{Link, Programs, Server};

const POLICY: &str = "ANY 1 (a, b)";
const ROUND_TRIP: Duration = Duration::from_millis(20);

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
    let (tasks, millis) = if is_quick() { (32, 400) } else { (512, 1500) };
    let time = Duration::from_millis(millis);
    let load = Load { tasks, connections: 8, explicit: false, warm_up: time, time };
    let title = format!("{version}, {tasks} tasks, 8 connections, standbys {ROUND_TRIP:?} away");
    compare("bridge-far", &title, &primary, load);

    let now = primary.sql("SELECT now()");
    links.iter().zip(&standbys).for_each(|((name, _), s)| s.follow(name, primary.port()));
    primary.wait_for(&format!(
        "count(*) = 2 FROM pg_stat_replication \
         WHERE sync_state = 'quorum' AND backend_start > '{now}'"
    ));
    let (warm_up, time) = (Duration::from_millis(200), Duration::from_millis(600));
    for (name, what, tasks, connections, explicit) in [
        ("bridge-pool", "32 tasks, 8 connections", 32, 8, false),
        ("bridge-wide", "32 tasks, 32 connections", 32, 32, false),
        ("bridge-near", "one task", 1, 1, false),
        ("bridge-explicit", "32 tasks, 8 connections, `BEGIN` and `COMMIT`", 32, 8, true),
    ] {
        let title = format!("{version}, {what}, standbys on loopback");
        compare(name, &title, &primary, Load { tasks, connections, explicit, warm_up, time });
    }
}

fn compare(name: &str, title: &str, primary: &Server, load: Load) {
    if !chosen(name) {
        return;
    }
    let mut ways = vec![Commit::Synchronous, Commit::Direct];
    ways.extend(load.explicit.then_some(Commit::Pipelined));
    ways.extend([Commit::Separate, Commit::Local]);
    let rounds = if load.time < Duration::from_secs(1) { 9 } else { 3 };
    let rows = interleave_figures(rounds, &ways, |&way| {
        // No sample pays for the one before it.
        primary
            .wait_for("bool_and(flush_lsn >= pg_current_wal_flush_lsn()) FROM pg_stat_replication");
        harness::unless_stalled(|| service::run(&primary.url(), POLICY, way, load))
    });
    let mut table = Table::new(name, title, Base::FirstRow, FIGURES);
    for (way, mut cells) in ways.into_iter().zip(rows) {
        if !way.polls() {
            let [.., polls] = &mut cells;
            polls.0.clear();
        }
        table.push(way.name(), cells);
    }
    table.finish();
}
