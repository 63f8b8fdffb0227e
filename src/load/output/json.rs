//! A report as JSON.

use hdrhistogram::Histogram;
use serde_json::{Value, json};

use super::PERCENTILES;
use crate::load::{EarlyEnd, Report};

pub(crate) fn report(report: &Report) -> Value {
    let Report { settings, measured, notes } = report;
    let mut object = json!({
        "clients": settings.clients,
        "warmup_seconds": settings.warmup.as_secs_f64(),
        "seconds": report.seconds(),
        "commits": measured.commits,
        "commits_per_second": report.throughput(),
        "unfinished": measured.unfinished,
        "latency_us": microseconds(&measured.latency_ns),
    });
    set_end(&mut object, report.early_end());
    if let Some(rate) = settings.rate {
        object["target_rate"] = rate.into();
        object["rate_kept"] = report.is_rate_kept().into();
        object["due"] = report.due().into();
        object["unstarted"] = measured.unstarted.into();
        object["queued"] = measured.queued.into();
        object["schedule_lag_us"] = microseconds(&measured.lag_ns);
        object["service_time_us"] = microseconds(&measured.service_ns);
    }
    if let Some(name) = &notes.name {
        object["name"] = name.as_str().into();
    }
    for (name, value) in &notes.fields {
        object[name] = value.clone();
    }
    object
}

/// Sets the fields that say how a run ended.
pub(crate) fn set_end(object: &mut Value, early_end: Option<&EarlyEnd>) {
    object["interrupted"] = (early_end == Some(&EarlyEnd::Interrupted)).into();
    if let Some(reason) = early_end.filter(|&reason| *reason != EarlyEnd::Interrupted) {
        object["error"] = reason.to_string().into();
    }
}

/// Summarises a histogram in microseconds. With no samples, each figure is null.
fn microseconds(nanos: &Histogram<u64>) -> Value {
    let percentiles = PERCENTILES.map(|(name, at)| (name, nanos.value_at_quantile(at) as f64));
    let figures = [("min", nanos.min() as f64), ("mean", nanos.mean().round())];
    let figures = figures.into_iter().chain(percentiles);
    figures.map(|(name, value)| (name, (!nanos.is_empty()).then_some(value / 1e3))).collect()
}
