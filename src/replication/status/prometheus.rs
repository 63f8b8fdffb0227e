//! A node's status in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::{AlertKind, Histogram, Lag, Lags, Status, StreamStatus};
use crate::Mode;
use crate::wal::Role;

/// A series's labels as they are written between its braces, and its value.
type Sample = (String, f64);

impl Status {
    /// Returns the gauges, counters and histograms in Prometheus's text format, to serve as
    /// `text/plain; version=0.0.4`. Each name begins with `commitwait_`.
    pub fn to_prometheus(&self) -> String {
        let mut page = Page::default();
        self.write_role(&mut page);
        self.write_positions(&mut page);
        self.write_streams(&mut page);
        let slots = self.slots.iter().map(|it| (label("slot", &it.name), it.held_bytes as f64));
        page.gauge("slot_held_bytes", "The log that a slot keeps.", slots);
        page.alerts(self.alerts.iter().map(|alert| alert.kind));

        // The names of counters may come from a server, and must not be able to start a line.
        let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        for (name, &count) in self.counters.iter().filter(|(name, _)| is_name(name)) {
            let help = format!("The counter {name}, since the node opened its log.");
            page.family(&format!("{name}_total"), "counter", &help, one(count));
        }
        page.histogram("commit_seconds", "How long commits have waited.", &self.commit_latency);
        page.histogram("sync_seconds", "How long syncs of records have taken.", &self.sync_latency);
        page.0
    }

    fn write_role(&self, page: &mut Page) {
        page.role(self.role, self.leading);
        page.gauge("epoch", "The epoch of the log's end.", one(self.epoch));
        page.gauge("term", "The term of that epoch.", one(self.term));
        let help = "The oldest term that the node would follow.";
        page.gauge("promised_term", help, one(self.promised));
        let help = "1 if the node would count in a take-over.";
        page.gauge("counts_in_take_over", help, one(self.counts));
        let help = "More than 1 until a change has settled.";
        page.gauge("policies_in_force", help, one(self.in_force.len() as u64));
    }

    fn write_positions(&self, page: &mut Page) {
        page.gauge("start_lsn_bytes", "Where the log begins.", one(self.start.get()));
        page.gauge("flushed_lsn_bytes", "How far the log is flushed.", one(self.flushed.get()));
        let released = Mode::ALL.map(|it| (label("mode", it), self.released.get(it).get() as f64));
        page.gauge("released_lsn_bytes", "How far commits are released.", released);
        page.gauge("waiting_commits", "Commits that wait for standbys.", one(self.waiting_commits));
        let oldest = [(String::new(), self.oldest_commit_age.unwrap_or_default().as_secs_f64())];
        page.gauge("oldest_commit_age_seconds", "The age of the oldest of them, or 0.", oldest);
        page.lags("lag", "this node", &Vec::from_iter(by_mode(self.lags)));
    }

    fn write_streams(&self, page: &mut Page) {
        let labels = |it: &StreamStatus| label("name", &it.name) + "," + &label("kind", it.kind);
        let each = |value: fn(&StreamStatus) -> f64| {
            self.streams.iter().map(move |stream| (labels(stream), value(stream)))
        };
        let help = "What a stream has yet to store.";
        page.gauge("standby_lag_bytes", help, each(|it| it.lag_bytes as f64));
        let help = "The age of the first of those bytes.";
        page.gauge("standby_lag_seconds", help, each(|it| it.lag.as_secs_f64()));
        page.gauge("standby_votes", "1 if a stream votes.", each(|it| it.no_vote.is_none().into()));
        let lags = self.streams.iter().flat_map(|stream| {
            by_mode(stream.lags).map(move |(mode, lag)| (labels(stream) + "," + &mode, lag))
        });
        page.lags("standby_ack_lag", "a stream", &Vec::from_iter(lags));
    }
}

/// Returns the metrics of a standby that has no log, and so no status.
pub(in crate::replication) fn without_log() -> String {
    let mut page = Page::default();
    page.role(Role::Standby, false);
    page.alerts([AlertKind::NotStreaming].into_iter());
    page.0
}

fn by_mode(lags: Lags) -> impl Iterator<Item = (String, Lag)> {
    Mode::ALL.into_iter().filter_map(move |mode| Some((label("mode", mode), lags.get(mode)?)))
}

fn one(value: impl Into<u64>) -> [Sample; 1] {
    [(String::new(), value.into() as f64)]
}

fn label(name: &str, value: impl Display) -> String {
    let value = value.to_string().replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        self.family(name, "gauge", help, samples);
    }

    fn role(&mut self, role: Role, is_leading: bool) {
        let sample = |it: Role| (label("role", it), f64::from(it == role));
        let roles = [Role::Primary, Role::Standby].map(sample);
        self.gauge("role", "1 for the role that the node has.", roles);
        self.gauge("leading", "1 on a primary that has not been deposed.", one(is_leading));
    }

    fn alerts(&mut self, kinds: impl Iterator<Item = AlertKind>) {
        let alerts = kinds.map(|kind| (label("kind", kind), 1.0));
        self.gauge("alert", "1 for each kind of alert that is raised.", alerts);
    }

    fn lags(&mut self, name: &str, who: &str, lags: &[(String, Lag)]) {
        let bytes = lags.iter().map(|(labels, lag)| (labels.clone(), lag.bytes as f64));
        let help = format!("What {who} has yet to write, flush or apply.");
        self.gauge(&format!("{name}_bytes"), &help, bytes);
        let ages = lags.iter().map(|(labels, lag)| (labels.clone(), lag.time.as_secs_f64()));
        self.gauge(&format!("{name}_seconds"), "The age of the first of those bytes.", ages);
    }

    /// Adds one metric. Of samples with the same labels, the highest stands.
    fn family(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = Sample>,
    ) {
        let mut series = BTreeMap::new();
        for (labels, value) in samples {
            series.entry(labels).and_modify(|old: &mut f64| *old = old.max(value)).or_insert(value);
        }
        let _ =
            writeln!(self.0, "# HELP commitwait_{name} {help}\n# TYPE commitwait_{name} {kind}");
        series.iter().for_each(|(labels, &value)| self.line(name, labels, value));
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        let Histogram { buckets, count, sum } = histogram;
        self.family(name, "histogram", help, []);
        let bounded = buckets.iter().map(|(bound, count)| (label("le", bound), count));
        for (bound, &count) in bounded.chain([(label("le", "+Inf"), count)]) {
            self.line(&format!("{name}_bucket"), &bound, count as f64);
        }
        self.line(&format!("{name}_sum"), "", sum.as_secs_f64());
        self.line(&format!("{name}_count"), "", *count as f64);
    }

    fn line(&mut self, name: &str, labels: &str, value: f64) {
        let _ = match labels {
            "" => writeln!(self.0, "commitwait_{name} {value}"),
            _ => writeln!(self.0, "commitwait_{name}{{{labels}}} {value}"),
        };
    }
}
