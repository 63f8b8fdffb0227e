//! The output of `load --json`.

use hdrhistogram::Histogram;
use serde_json::{Value, json};

use super::PERCENTILES;
use crate::failure::Failure;
use crate::load::measure::EarlyEnd;
use crate::load::plan::Plan;
use crate::load::report::Report;
use crate::load::system::TakeOverFigures;

/// Builds the JSON of a run. A sweep also has the fields of its `last` step, so that a program
/// which reads one run can read it too.
pub fn run(
    plan: &Plan,
    last: &Report,
    steps: &[Report],
    is_interrupted: bool,
    error: Option<&Failure>,
) -> Value {
    let mut object = step(plan, last);
    object["interrupted"] = is_interrupted.into();
    if let Some(Failure::Failed(why) | Failure::Usage(why) | Failure::OutcomeUnknown(why)) = error {
        object["error"] = why.as_str().into();
    }
    if plan.is_sweep() {
        object["steps"] = steps.iter().map(|report| step(plan, report)).collect();
    }
    object
}

fn step(plan: &Plan, report: &Report) -> Value {
    let Report { clients, measured, counts, .. } = report;
    let mut object = json!({
        "clients": clients,
        "standbys": plan.cluster.names.len(),
        "policy": plan.cluster.policy.to_string(),
        "durability": plan.args.durability.to_string(),
        "warmup_seconds": plan.args.warmup.as_secs_f64(),
        "seconds": report.seconds(),
        "commits": measured.commits,
        "commits_per_second": report.throughput(),
        "unfinished": measured.unfinished,
        "latency_us": microseconds(&measured.latency_ns),
        "interrupted": measured.cut == Some(EarlyEnd::Interrupted),
    });
    if let Some(EarlyEnd::Blocked(why)) = &measured.cut {
        object["error"] = why.as_str().into();
    }
    if let Some(rate) = report.rate {
        object["target_rate"] = rate.into();
        object["rate_kept"] = (report.due() > 0).then(|| report.is_rate_kept()).into();
        object["due"] = report.due().into();
        object["unstarted"] = measured.unstarted.into();
        object["queued"] = measured.queued.into();
        object["schedule_lag_us"] = microseconds(&measured.lag_ns);
        object["service_time_us"] = microseconds(&measured.service_ns);
    }
    if let Some(planned) = plan.faults.take_over {
        let describe = |figures: TakeOverFigures| {
            json!({
                "new_primary": plan.cluster.names[planned.standby],
                "primary_killed": planned.kills_primary,
                "pause_us": figures.pause.map(|pause| pause.as_nanos() as f64 / 1e3),
                "commits_before": figures.commits_before,
                "commits_after": figures.commits_after,
                "unknown": figures.unknown,
            })
        };
        object["take_over"] = report.take_over.map(describe).into();
    }
    if let Some(quorum) = &counts.quorum {
        object["wakeups_per_commit"] = report.per_commit(quorum.wakeups).into();
        object["releases_per_commit"] = report.per_commit(quorum.releases).into();
        object["fast_path_share"] = report.per_commit(quorum.fast_path_hits).into();
    }
    if let Some(log) = &counts.log {
        object["flushes"] = log.flushes.into();
        object["buffer_hit_rate"] = log.buffer_hit_rate().into();
    }
    object
}

/// Summarises a histogram in microseconds. With no samples, each figure is null.
fn microseconds(nanos: &Histogram<u64>) -> Value {
    let percentiles = PERCENTILES.map(|(name, at)| (name, nanos.value_at_quantile(at) as f64));
    let figures = [("min", nanos.min() as f64), ("mean", nanos.mean().round())];
    let figures = figures.into_iter().chain(percentiles);
    figures.map(|(name, value)| (name, (!nanos.is_empty()).then_some(value / 1e3))).collect()
}
