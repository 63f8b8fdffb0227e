//! The summary of a single run, for people.

use hdrhistogram::Histogram;

use super::{histogram, printable, table};
use crate::load::Report;
use crate::load::measure::{Measured, Settings};
use crate::load::units::{counted, grouped, spelled, time};

type Lines<'a> = Vec<(&'a str, String)>;

pub(crate) fn summary(report: &Report) -> String {
    let mut parts = vec![format!("{}\n{}", settings(report, &[report.clients()]), figures(report))];
    if report.due() > 0 {
        parts.push(latencies(report));
        parts.push(histogram::draw(&report.measured.latency_ns));
    }
    parts.join("\n\n")
}

/// Describes what was run, with each of these numbers of `clients`.
pub(crate) fn settings(report: &Report, clients: &[usize]) -> String {
    let Settings { warmup, rate, .. } = report.settings;
    let clients: Vec<_> = clients.iter().map(usize::to_string).collect();
    let mut lines = vec![("clients", clients.join(", "))];
    add_notes(&mut lines, &report.notes.settings);
    if !warmup.is_zero() {
        lines.push(("warm-up", format!("{}, not counted", spelled(warmup))));
    }
    lines.extend(rate.map(|rate| ("target", format!("{} a second", counted(rate, "commit")))));
    labelled(&lines)
}

fn figures(report: &Report) -> String {
    let mut lines = vec![
        ("commits", format!("{} in {:.2} s", grouped(report.commits()), report.seconds())),
        ("throughput", format!("{} commits a second", grouped(report.throughput().round() as u64))),
    ];
    lines.extend(verdict(report).map(|verdict| ("rate", verdict)));
    lines.extend(left_over(&report.measured).map(|left| ("left over", left)));
    add_notes(&mut lines, &report.notes.figures);
    if let Some(reason) = report.early_end() {
        lines[0].1 += &format!("; then {}", reason.word());
    }
    labelled(&lines)
}

/// Adds the caller's lines. One that has the label of the first line extends it.
fn add_notes<'a>(lines: &mut Lines<'a>, notes: &'a [(String, String)]) {
    for (label, text) in notes {
        if label == lines[0].0 {
            lines[0].1 += &format!(", {text}");
        } else {
            lines.push((label, text.clone()));
        }
    }
}

/// Says whether the rate was kept.
pub(crate) fn verdict(report: &Report) -> Option<String> {
    let Measured { queued, unstarted, lag_ns, cut, .. } = &report.measured;
    Some(if !report.is_rate_kept()? {
        let share = 100.0 * report.throughput() / report.settings.rate? as f64;
        let advice = match (cut, queued + unstarted) {
            (Some(_), _) => "",
            (None, 0) => "; no commit lacked a client, but the last ended late; raise the duration",
            (None, _) => "; lower the rate, or add clients",
        };
        format!("NOT KEPT: it reached {share:.1}% of the target{advice}")
    } else if *queued > 0 {
        let (queued, lag) = (counted(*queued, "commit"), time(lag_ns.max() as f64));
        format!("kept on average, but {queued} found no free client, and waited up to {lag}")
    } else {
        "kept; every commit found a free client".into()
    })
}

fn left_over(&Measured { unfinished, unstarted, .. }: &Measured) -> Option<String> {
    let counts = [(unstarted, "never started"), (unfinished, "never finished")];
    let told = counts.iter().filter(|(count, _)| *count > 0);
    let told: Vec<_> =
        told.map(|(count, outcome)| format!("{} {outcome}", grouped(*count))).collect();
    (!told.is_empty()).then(|| format!("{}; latency has their age at the end", told.join(", ")))
}

fn latencies(report: &Report) -> String {
    let Measured { latency_ns, lag_ns, service_ns, .. } = &report.measured;
    let row = |nanos: &Histogram<u64>, note: &str| table::latencies(nanos) + note;
    let mut lines = vec![("", table::latency_heads())];
    if report.settings.rate.is_some() {
        lines.push(("latency", row(latency_ns, "  due to done")));
        lines.push(("  lag", row(lag_ns, "  due to started")));
        lines.push(("  service", row(service_ns, "  started to done")));
    } else {
        lines.push(("latency", row(latency_ns, "")));
    }
    let lines: Vec<_> = lines.iter().map(|(label, row)| format!("{label:9}{row}")).collect();
    lines.join("\n")
}

fn labelled(lines: &[(&str, String)]) -> String {
    let lines = lines.iter().map(|(label, text)| printable(&format!("{label:12} {text}")));
    Vec::from_iter(lines).join("\n")
}
