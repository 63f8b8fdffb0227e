//! A node's status in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;

use commitwait::Mode;
use commitwait::replication::{Status, StreamStatus};
use commitwait::wal::Role;

pub struct Metrics<'a>(pub &'a Status);

/// The labels of one series, and its value.
type Sample = (Vec<(&'static str, String)>, f64);

impl fmt::Display for Metrics<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.0;
        let one = |value: u64| vec![(Vec::new(), value as f64)];
        let by = |label, value: &dyn fmt::Display, number: u64| {
            (vec![(label, value.to_string())], number as f64)
        };
        let streams = |value: fn(&StreamStatus) -> f64| {
            let labels =
                |it: &StreamStatus| vec![("name", it.name.clone()), ("kind", it.kind.to_string())];
            status.streams.iter().map(|it| (labels(it), value(it))).collect()
        };
        let oldest = status.oldest_commit_age.unwrap_or_default().as_secs_f64();
        let gauges: [(&str, &str, Vec<Sample>); 17] = [
            (
                "role",
                "1 for the role that the node has.",
                [Role::Primary, Role::Standby]
                    .map(|it| by("role", &it, (it == status.role).into()))
                    .into(),
            ),
            (
                "leading",
                "1 on a primary that has not been deposed.",
                one(status.is_leading().into()),
            ),
            ("epoch", "The epoch of the log's end.", one(status.epoch)),
            ("term", "The term of that epoch.", one(status.term)),
            ("promised_term", "The oldest term that the node would follow.", one(status.promised)),
            (
                "counts_in_take_over",
                "1 if the node would count in a take-over.",
                one(status.counts.into()),
            ),
            (
                "policies_in_force",
                "More than 1 until a change has settled.",
                one(status.in_force.len() as u64),
            ),
            ("start_lsn_bytes", "Where the log begins.", one(status.start.get())),
            ("flushed_lsn_bytes", "How far the log is flushed.", one(status.flushed.get())),
            (
                "released_lsn_bytes",
                "How far commits are released.",
                Mode::ALL.map(|it| by("mode", &it, status.released.get(it).get())).into(),
            ),
            ("waiting_commits", "Commits that wait for standbys.", one(status.waiting_commits)),
            (
                "oldest_commit_age_seconds",
                "The age of the oldest of them, or 0.",
                vec![(Vec::new(), oldest)],
            ),
            (
                "standby_lag_bytes",
                "What a stream has yet to store.",
                streams(|it| it.lag_bytes as f64),
            ),
            (
                "standby_lag_seconds",
                "The age of the first of those bytes.",
                streams(|it| it.lag.as_secs_f64()),
            ),
            ("standby_votes", "1 if a stream votes.", streams(|it| it.no_vote.is_none().into())),
            (
                "slot_held_bytes",
                "The log that a slot keeps.",
                status.slots.iter().map(|it| by("slot", &it.name, it.held_bytes)).collect(),
            ),
            (
                "alert",
                "1 for each kind of alert that is raised.",
                status.alerts.iter().map(|it| by("kind", &it.kind, 1)).collect(),
            ),
        ];
        let mut families =
            Vec::from(gauges.map(|(name, help, samples)| family(name, "gauge", help, samples)));
        // The names of counters come from the server, and must not be able to start a line.
        let is_name =
            |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        for (name, &count) in status.counters.iter().filter(|(name, _)| is_name(name)) {
            let help = format!("The counter {name}, since the node opened its log.");
            families.push(family(&format!("{name}_total"), "counter", &help, one(count)));
        }
        f.write_str(&families.join("\n"))
    }
}

/// Returns the lines of one metric. Of samples with the same labels, the highest stands.
fn family(name: &str, kind: &str, help: &str, samples: Vec<Sample>) -> String {
    let mut series = BTreeMap::new();
    for (labels, value) in samples {
        let labels: Vec<_> =
            labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text))).collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        series.entry(labels).and_modify(|old: &mut f64| *old = old.max(value)).or_insert(value);
    }
    let lines = series.iter().map(|(labels, value)| format!("\ncommitwait_{name}{labels} {value}"));
    format!(
        "# HELP commitwait_{name} {help}\n# TYPE commitwait_{name} {kind}{}",
        String::from_iter(lines)
    )
}

fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}
