//! Compares commit futures with PostgreSQL's own synchronous commit, on servers that it starts.
//!
//! It runs the last version that `COMMITWAIT_POSTGRES` lists.

#[path = "../../src/bin/commitwait/load/postgres/service/mod.rs"]
#[allow(dead_code, unreachable_pub, reason = "it is a part of the command")]
mod service;
#[path = "../support/mod.rs"]
mod support;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use commitwait::Mode;
use commitwait::load::{EarlyEnd, Load, Phase, Target};
use commitwait::postgres::Token;
use service::{Cluster, Error, Script, Service, Turn, Way};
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

/// How the commits of a row are made.
#[derive(Clone, Copy, PartialEq)]
enum Row {
    /// As by `commitwait load --postgres`.
    Command(Way),
    /// Locally, with a wait for the token from [`Token::commit`].
    TokenCommit,
    /// Locally, with a wait for the token from [`Token::after_commit`].
    TokenAfterCommit,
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
    let mut ways = vec![
        ("`synchronous_commit = on`", Row::Command(Way::Synchronous)),
        ("`wait_direct`", Row::Command(Way::Futures)),
    ];
    ways.extend(case.explicit.then_some(("`Token::commit`, then `wait`", Row::TokenCommit)));
    ways.push(("`Token::after_commit`, then `wait`", Row::TokenAfterCommit));
    ways.push(("`local` alone, not replicated", Row::Command(Way::Local)));
    let rounds = if case.time < Duration::from_secs(1) { 9 } else { 3 };
    let rows = interleave_figures(rounds, &ways, |&(row, way)| {
        // No sample pays for the one before it.
        primary
            .wait_for("bool_and(flush_lsn >= pg_current_wal_flush_lsn()) FROM pg_stat_replication");
        sample(&primary.url(), way, case).unwrap_or_else(|why| panic!("{name}, {row}: {why}"))
    });
    let mut table = Table::new(name, title, Base::FirstRow, FIGURES);
    for ((row, way), mut cells) in ways.into_iter().zip(rows) {
        if matches!(way, Row::Command(Way::Synchronous | Way::Local)) {
            let [.., polls] = &mut cells;
            polls.0.clear();
        }
        table.push(row, cells);
    }
    table.finish();
}

/// Gives the [`FIGURES`] of one run of the service of `commitwait load --postgres`.
#[tokio::main]
async fn sample(url: &str, row: Row, case: Case) -> Result<[f64; 4], Error> {
    let cluster = Cluster::connect(url, Some(POLICY.parse().unwrap()), Mode::Flush).await?;
    let script = Script::parse(INSERT).unwrap();
    let service = Service::new(cluster, url, script, case.connections).await?;
    let turn = service.turn(if let Row::Command(way) = row { way } else { Way::Local }).await?;
    let clients = Arc::new(Clients { service, turn, row, explicit: case.explicit });
    let cluster = &clients.service.cluster;
    let load = Load::new().clients(case.tasks).warmup(case.warm_up).duration(case.time);
    let run = async |phase| {
        let report = load.run_phase(phase, &clients, pending()).await;
        match report.early_end() {
            None => Ok((report, cluster.monitor.status().polls)),
            Some(stall @ EarlyEnd::Stalled { .. }) => {
                let what =
                    format!("the disk or a standby has stalled, so run this again ({stall})");
                Err(cluster.with_standbys(what).await)
            }
            Some(reason) => Err(Error::Failed(reason.to_string())),
        }
    };
    let (_, polls_before) = run(Phase::WarmUp).await?;
    let (report, polls) = run(Phase::Measure).await?;
    let [p50, p99] = [0.5, 0.99].map(|share| report.latency(share).as_secs_f64() * 1e3);
    let polls = (polls - polls_before) as f64 / report.elapsed().as_secs_f64();
    Ok([report.throughput(), p50, p99, polls])
}

/// Adds to the command's ways what only this benchmark measures: tokens, and `BEGIN` and `COMMIT`.
struct Clients {
    service: Arc<Service>,
    turn: Turn,
    row: Row,
    explicit: bool,
}

impl Target for Clients {
    type Error = Error;

    async fn commit(&self, number: usize) -> Result<(), Error> {
        if matches!(self.row, Row::Command(_)) && !self.explicit {
            return self.turn.commit(number).await;
        }
        let mut client = self.turn.take().await?;
        let (origin, mut token) = (self.turn.origin(&client).await?, None);
        if self.explicit {
            let transaction = client.transaction().await?;
            self.turn.execute(&transaction).await?;
            if self.row == Row::TokenCommit {
                token = Some(Token::commit(transaction).await?);
            } else {
                transaction.commit().await?;
            }
        } else {
            self.turn.execute(&client).await?;
        }
        if self.row == Row::TokenAfterCommit {
            token = Some(Token::after_commit(&client).await?);
        }
        self.turn.release(client, origin).await?;
        if let Some(token) = token {
            self.service.cluster.requirement.wait(token, Mode::Flush).await?;
        }
        Ok(())
    }
}
