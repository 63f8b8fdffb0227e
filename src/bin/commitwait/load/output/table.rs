//! The table of a sweep. Its columns have fixed widths, so that a row can be shown when it is
//! known.

use hdrhistogram::Histogram;

use super::PERCENTILES;
use crate::load::measure::{EarlyEnd, Measured};
use crate::load::plan::Plan;
use crate::load::report::Report;
use crate::load::system::TakeOverFigures;
use crate::load::units::{grouped, time};

pub fn head(plan: &Plan) -> String {
    let rate = if plan.args.rate.is_some() { "   lag p50  rate" } else { "" };
    format!("{:>9}{:>12}{}{rate}", "clients", "commits/s", latency_heads())
}

pub fn row(report: &Report) -> String {
    let Measured { latency_ns, lag_ns, unstarted, unfinished, cut, .. } = &report.measured;
    let mut notes = Vec::new();
    let mut lag = String::new();
    if report.rate.is_some() {
        lag = cell(lag_ns, 0.5);
        notes.extend((report.due() > 0).then(|| verdict(report).to_owned()));
    }
    for (&count, outcome) in [(unstarted, "never started"), (unfinished, "never finished")] {
        notes.extend((count > 0).then(|| format!("{} {outcome}", grouped(count))));
    }
    notes.extend(report.take_over.as_ref().map(pause));
    notes.extend(cut.as_ref().map(|cut| match cut {
        EarlyEnd::Interrupted => format!("interrupted at {:.2} s", report.seconds()),
        EarlyEnd::Blocked(_) => format!("blocked at {:.2} s", report.seconds()),
    }));
    let [clients, rate] = [report.clients as u64, report.throughput().round() as u64].map(grouped);
    let row = format!("{clients:>9}{rate:>12}{}{lag}  {}", latencies(latency_ns), notes.join(", "));
    row.trim_end().to_owned()
}

/// Says in a few words whether the rate was kept.
pub fn verdict(report: &Report) -> &'static str {
    match (report.is_rate_kept(), report.measured.queued) {
        (false, _) => "NOT KEPT",
        (true, 0) => "kept",
        (true, _) => "kept on average",
    }
}

/// Says how long a take-over held up commits.
pub fn pause(take_over: &TakeOverFigures) -> String {
    match take_over.pause {
        Some(pause) => format!("commits paused for {}", time(pause.as_nanos() as f64)),
        None => "no commit followed the take-over".into(),
    }
}

pub fn latency_heads() -> String {
    PERCENTILES.map(|(name, _)| format!("{:>10}", name.replace("999", "99.9"))).concat()
}

pub fn latencies(nanos: &Histogram<u64>) -> String {
    PERCENTILES.map(|(_, quantile)| cell(nanos, quantile)).concat()
}

fn cell(nanos: &Histogram<u64>, quantile: f64) -> String {
    let value = (!nanos.is_empty()).then(|| time(nanos.value_at_quantile(quantile) as f64));
    format!("{:>10}", value.as_deref().unwrap_or("-"))
}
