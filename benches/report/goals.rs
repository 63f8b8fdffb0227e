//! The project's goals for speed, and whether the samples meet them.

use crate::support::harness::{Samples, Table, number};

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

use Target::{AtLeast, AtMost};

const ON_TOKIO: [&str; 4] = ["tasks 1/1", "tasks 128/2", "tasks 750/16", "tasks 10k/64"];
const OTHERS: [&str; 3] = ["tasks 1M/64", "2 threads, 1 wait", "2 threads, 64 waits"];
const BASELINES: [&str; 3] = ["list", "BTreeMap", "watch"];
/// The plain `SegQueue` is left out, like the floor, because it cannot cancel.
const CRATES: [&str; 2] = ["SegQueue, AtomicWaker", "Event"];
const PEERS: [&str; 3] = ["raft-log", "okaywal", "raft-engine"];

/// Each goal's name, its target, its table, and the row that it is measured against.
const BRIDGE: [(&str, f64, &str, &str); 4] = [
    ("Bridge, 512 tasks, far standbys: rate against local commits", 0.9, "bridge-far", "`local`"),
    (
        "Bridge, 32 tasks on 8 connections: rate against synchronous commit",
        1.1,
        "bridge-pool",
        "`sync",
    ),
    (
        "Bridge, 32 tasks on 32 connections: rate against synchronous commit",
        1.1,
        "bridge-wide",
        "`sync",
    ),
    ("Bridge, one task: rate against synchronous commit", 0.9, "bridge-near", "`sync"),
];

pub(crate) fn markdown(tables: &[Table]) -> String {
    let mut text = "| goal | target | measured | quartiles | |\n|---|---|--:|--:|---|\n".to_owned();
    // Of several rivals, the one against which the ratio is worst stands for them all.
    let mut goal = |name: &str, target, above: Vec<&Samples>, below: Vec<&Samples>| {
        let ratios = above.iter().flat_map(|above| below.iter().map(|below| above.over(below)));
        let by_median = |a: &Samples, b: &Samples| a.median().total_cmp(&b.median());
        let worst = match target {
            AtLeast(_) => ratios.min_by(by_median),
            AtMost(_) => ratios.max_by(by_median),
        };
        text += &line(name, target, worst);
    };
    let cell = |table, row, column| cells(tables, table, &[row], &[column]);
    let baselines = |table, row| cells(tables, table, &[row], &BASELINES);
    let ours = |row| cell("watermark", row, "commitwait");

    for row in ON_TOKIO.into_iter().chain(OTHERS) {
        let name = format!("Speed against the best baseline: {row}");
        goal(&name, AtLeast(1.0), baselines("watermark", row), ours(row));
    }
    for row in ON_TOKIO.into_iter().chain(OTHERS).filter(|row| !row.contains("1M")) {
        let name = format!("Speed against the best built from other crates: {row}");
        let rivals = cells(tables, "watermark-crates", &[row], &CRATES);
        goal(&name, AtLeast(1.0), rivals, cell("watermark-crates", row, "commitwait"));
    }
    for row in ON_TOKIO {
        let name = format!("Time against the floor: {row}");
        goal(&name, AtMost(1.2), ours(row), cell("watermark", row, "floor"));
    }
    for (row, ordered) in
        [("drain 1M, shuffled", "drain 1M, ordered"), ("cancel 1M, random", "cancel 1M, oldest")]
    {
        goal(
            &format!("Time against the ordered case: {row}"),
            AtMost(2.0),
            ours(row),
            ours(ordered),
        );
    }

    for row in ["2 threads, 1 wait", "16 threads, 1 wait"] {
        let name = format!("Speed against the list under std's mutex: {row}");
        goal(&name, AtLeast(1.1), cell("watermark", row, "list, std"), ours(row));
    }
    for (row, target) in [("ANY 2, 1/1", 1.0), ("ANY 2, 128/2", 1.0), ("ANY 2, 750/16", 1.6)] {
        let name = format!("Quorum, speed against the best list: {row}");
        goal(&name, AtLeast(target), baselines("quorum", row), cell("quorum", row, "commitwait"));
    }

    let zones = |column| cell("quorum-zones", "no waiter", column);
    let name = "Two zones of three: time against a flat `ANY 3` of six";
    goal(name, AtMost(1.5), zones("two zones of three"), zones("ANY 3 of six"));

    let tasks = |clients| cell("wal-commits", "commitwait, tasks", clients);
    // Samples that lack the closest peer say nothing about this goal.
    let peers = cells(tables, "wal-commits", &PEERS, &["750 clients"]);
    let peers =
        if cell("wal-commits", "raft-log", "750 clients").is_empty() { vec![] } else { peers };
    let name = "Local log, 750 tasks: rate against the best peer, driven in its best way";
    goal(name, AtLeast(1.8), tasks("750 clients"), peers);
    let name = "Local log, one task: rate against a bare write and sync";
    goal(name, AtLeast(0.7), tasks("1 client"), cell("wal-commits", "bare", "1 client"));
    let flushing = cell("wal-commits", "commitwait, tasks that flush", "1 client");
    let name = "Local log, one task that flushes: rate against a bare write and sync";
    goal(name, AtLeast(0.9), flushing, cell("wal-commits", "bare", "1 client"));

    for (table, nodes) in [("raft-one", "one node"), ("raft-three", "three nodes")] {
        for (clients, target) in [("1 client", 1.0), ("32 clients", 1.0), ("750 clients", 1.5)] {
            let name =
                format!("Under openraft, {nodes}, {clients}: rate against the best raft-log");
            let peers = cell(table, "raft-log", clients);
            goal(&name, AtLeast(target), cell(table, "commitwait", clients), peers);
        }
    }

    let rate = |column| cell("replication", "750 clients", column);
    let pair = || rate("commitwait, one standby");
    let name = "One standby, 750 clients: rate against the local log";
    goal(name, AtLeast(0.5), pair(), rate("commitwait, local log"));
    let name = "One standby, 750 clients: rate against PostgreSQL";
    goal(name, AtLeast(35.0), pair(), rate("PostgreSQL"));

    for (name, target, table, rival) in BRIDGE {
        let rate = |row| cell(table, row, "commits/s");
        goal(name, AtLeast(target), rate("`wait_direct`"), rate(rival));
    }
    let name =
        "Bridge, `Token::commit`, 32 tasks on 8 connections: rate against synchronous commit";
    let explicit = |row| cell("bridge-explicit", row, "commits/s");
    goal(name, AtLeast(0.9), explicit("`Token::commit`"), explicit("`sync"));
    text
}

fn line(name: &str, target: Target, ratios: Option<Samples>) -> String {
    let wanted = match target {
        AtLeast(bound) => format!("≥ {bound}x"),
        AtMost(bound) => format!("≤ {bound}x"),
    };
    let Some([low, median, high]) = ratios.map(|ratios| ratios.quartiles()) else {
        return format!("| {name} | {wanted} | | | not measured |\n");
    };
    let met = match target {
        AtLeast(bound) => median >= bound,
        AtMost(bound) => median <= bound,
    };
    let [low, median, high] = [low, median, high].map(number);
    let verdict = if met { "met" } else { "**missed**" };
    format!("| {name} | {wanted} | {median}x | {low} to {high} | {verdict} |\n")
}

/// Returns the cells that have samples, in these rows and columns. A name that is given in full
/// stands for itself alone, and any other for all that start with it.
fn cells<'a>(
    tables: &'a [Table],
    table: &str,
    rows: &[&str],
    columns: &[&str],
) -> Vec<&'a Samples> {
    let Some(table) = tables.iter().find(|found| found.name == table) else { return Vec::new() };
    let indices = |names: Vec<&String>, wanted: &[&str]| -> Vec<usize> {
        let in_full = names.iter().any(|name| wanted == [name.as_str()]);
        let is_wanted = |name: &str| {
            wanted.iter().any(|&wanted| name == wanted || !in_full && name.starts_with(wanted))
        };
        (0..names.len()).filter(|&index| is_wanted(names[index])).collect()
    };
    let rows = indices(table.rows.iter().map(|row| &row.name).collect(), rows);
    let columns = indices(table.columns.iter().collect(), columns);
    let cells = rows.iter().flat_map(|&row| columns.iter().map(move |&column| (row, column)));
    cells.map(|(row, column)| &table.rows[row].cells[column]).filter(|c| !c.is_empty()).collect()
}
