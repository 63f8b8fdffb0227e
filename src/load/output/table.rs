//! The table of a series. Its columns have fixed widths, so that a row can be shown when it is
//! known.

use hdrhistogram::Histogram;

use super::{PERCENTILES, printable};
use crate::load::Report;
use crate::load::measure::Measured;
use crate::load::units::{grouped, time};

/// The least width of the column of names, if there is one.
const NAME_WIDTH: usize = 12;

pub(crate) fn draw(reports: &[Report]) -> String {
    let names = reports.iter().filter_map(|report| report.notes.name.as_ref());
    let width = names.map(|name| name.chars().count().max(NAME_WIDTH)).max().unwrap_or(0);
    let has_rate = reports.iter().any(|report| report.settings.rate.is_some());
    let rate = if has_rate { "   lag p50  rate" } else { "" };
    let head = format!("{:width$}{:>9}{:>12}{}{rate}", "", "clients", "commits/s", latency_heads());
    reports.iter().fold(head, |table, report| table + "\n" + &printable(&row(report, width)))
}

fn row(report: &Report, name_width: usize) -> String {
    let Measured { latency_ns, lag_ns, unstarted, unfinished, cut, .. } = &report.measured;
    let mut notes = Vec::new();
    let mut lag = String::new();
    if report.settings.rate.is_some() {
        lag = cell(lag_ns, 0.5);
        notes.extend(verdict(report).map(str::to_owned));
    }
    for (&count, outcome) in [(unstarted, "never started"), (unfinished, "never finished")] {
        notes.extend((count > 0).then(|| format!("{} {outcome}", grouped(count))));
    }
    notes.extend(report.notes.remarks.iter().cloned());
    notes.extend(cut.as_ref().map(|cut| format!("{} at {:.2} s", cut.word(), report.seconds())));
    let name = format!("{:name_width$}", report.notes.name.as_deref().unwrap_or_default());
    let [clients, rate] =
        [report.clients() as u64, report.throughput().round() as u64].map(grouped);
    let row =
        format!("{name}{clients:>9}{rate:>12}{}{lag}  {}", latencies(latency_ns), notes.join(", "));
    row.trim_end().to_owned()
}

/// Says in a few words whether the rate was kept.
pub(crate) fn verdict(report: &Report) -> Option<&'static str> {
    Some(match (report.is_rate_kept()?, report.measured.queued) {
        (false, _) => "NOT KEPT",
        (true, 0) => "kept",
        (true, _) => "kept on average",
    })
}

pub(crate) fn latency_heads() -> String {
    PERCENTILES.map(|(name, _)| format!("{:>10}", name.replace("999", "99.9"))).concat()
}

pub(crate) fn latencies(nanos: &Histogram<u64>) -> String {
    PERCENTILES.map(|(_, quantile)| cell(nanos, quantile)).concat()
}

fn cell(nanos: &Histogram<u64>, quantile: f64) -> String {
    let value = (!nanos.is_empty()).then(|| time(nanos.value_at_quantile(quantile) as f64));
    format!("{:>10}", value.as_deref().unwrap_or("-"))
}
