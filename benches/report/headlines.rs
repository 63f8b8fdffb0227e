//! The README's table: a few of our figures, each with its speed against the rivals in the same run.

use crate::support::harness::{SPREAD_MAX, Samples, Table, number};

/// Where the contenders of one headline stand in their table. Names match by their start.
#[derive(Clone, Copy)]
enum Line {
    Row(&'static str),
    Column(&'static str),
}

use Line::{Column, Row};

struct Headline {
    what: &'static str,
    table: &'static str,
    line: Line,
    ours: &'static str,
    /// Each rival's name in the table, and in the README.
    rivals: &'static [(&'static str, &'static str)],
}

const WAITS: &[(&str, &str)] = &[("wmark", "`wmark`"), ("watch", "tokio's `watch`")];
const LOGS: &[(&str, &str)] = &[
    ("raft-log", "`raft-log`"),
    ("commonware", "commonware"),
    ("raft-engine", "raft-engine"),
    ("okaywal", "okaywal"),
];
const SERVERS: &[(&str, &str)] =
    &[("PostgreSQL", "PostgreSQL"), ("Valkey", "Valkey"), ("etcd", "etcd")];

const fn headline(
    what: &'static str,
    table: &'static str,
    line: Line,
    rivals: &'static [(&'static str, &'static str)],
) -> Headline {
    Headline { what, table, line, ours: "commitwait", rivals }
}

const HEADLINES: [Headline; 9] = [
    headline("a wait, with one task", "watermark", Row("tasks 1/1"), WAITS),
    headline("a wait, with 750 tasks", "watermark", Row("tasks 750/16"), WAITS),
    headline("a local log, 8 committers", "wal-commits", Column("8 "), LOGS),
    headline("a local log, 750 committers", "wal-commits", Column("750 "), LOGS),
    Headline {
        ours: "Shards",
        ..headline(
            "1,000 shards",
            "wal-shards-commits",
            Column("commits/s"),
            &[("raft-engine, one writing thread", "raft-engine")],
        )
    },
    headline("two nodes of three, 32 committers", "replication-three", Column("32 "), SERVERS),
    headline(
        "three nodes under openraft, 32 clients",
        "raft-three",
        Column("32 "),
        &[("raft-log", "a store on `raft-log`")],
    ),
    Headline {
        ours: "`wait_direct`",
        ..headline(
            "PostgreSQL, standbys 20 ms away",
            "bridge-far",
            Column("commits/s"),
            &[("`synchronous_commit", "synchronous commit, on the same 8 connections")],
        )
    },
    headline(
        "a quorum's wait, with 128 tasks",
        "quorum",
        Row("ANY 2, 128/2"),
        &[("list, std", "a bare list under a mutex, with its policy compiled in")],
    ),
];

pub(crate) fn markdown(tables: &[Table]) -> String {
    let mut text = "| | commitwait | its speed against |\n|---|--:|---|\n".to_owned();
    for headline in &HEADLINES {
        match headline.markdown(tables) {
            Some(line) => text += &line,
            None => eprintln!("report: \"{}\" is missing or unsteady, and left out", headline.what),
        }
    }
    text
}

impl Headline {
    fn markdown(&self, tables: &[Table]) -> Option<String> {
        let table = tables.iter().find(|table| table.name == self.table)?;
        let (ours, is_time) = (self.cell(table, self.ours)?, table.title.starts_with("ns"));
        let lead = |&(name, label): &(&str, &str)| {
            let theirs = self.cell(table, name)?;
            let ratios = if is_time { theirs.over(ours) } else { ours.over(theirs) };
            let is_steady = ratios.spread() <= SPREAD_MAX;
            is_steady.then(|| format!("{}x {label}", number(ratios.median())))
        };
        // A row is whole or left out, so that it never shows only the rivals that we beat.
        let leads = self.rivals.iter().map(lead).collect::<Option<Vec<_>>>()?.join(", ");
        let unit = if is_time { "ns" } else { "commits/s" };
        Some(format!("| {} | {} {unit} | {leads} |\n", self.what, number(ours.median())))
    }

    /// Returns a contender's samples, if they are steady.
    fn cell<'a>(&self, table: &'a Table, contender: &str) -> Option<&'a Samples> {
        let (row, column) = match self.line {
            Row(row) => (row, contender),
            Column(column) => (contender, column),
        };
        let row = table.rows.iter().find(|it| it.name.starts_with(row))?;
        let cell = &row.cells[table.columns.iter().position(|it| it.starts_with(column))?];
        (!cell.is_empty() && cell.spread() <= SPREAD_MAX).then_some(cell)
    }
}
