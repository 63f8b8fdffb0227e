//! Adds to a step's report what only the command knows: its cluster, its faults and its counters.

use commitwait::load::Report;
use serde_json::{Value, json};

use super::faults::Outage;
use super::plan::Plan;
use super::system::{Counts, TakeOverFigures};
use super::units::{counted, grouped, spelled, time};
use crate::output::escape::escape;

pub fn settings(mut report: Report, plan: &Plan) -> Report {
    let Plan { args, cluster, .. } = plan;
    let (standbys, policy, durability) = (cluster.names.len(), &cluster.policy, args.durability);
    let place = if args.in_memory { ", in memory" } else { "" };
    let rule =
        if policy.is_none() { "no policy: commits wait for none" } else { &policy.to_string() };
    report = report
        .with_setting("clients", format!("at durability {durability}"))
        .with_setting("standbys", escape(&format!("{standbys}{place}, under {rule}")))
        .with_field("standbys", standbys)
        .with_field("policy", policy.to_string())
        .with_field("durability", durability.to_string());
    if plan.checks_commits() {
        report = report.with_figure("commits", "each checked");
    }

    let mut parts = Vec::new();
    parts.extend((!plan.is_sweep()).then(|| counted(args.clients[0] as u64, "client")));
    parts.extend(args.in_memory.then(|| "in memory".into()));
    parts.push(counted(standbys as u64, "standby"));
    parts.extend((!policy.is_none()).then(|| escape(&policy.to_string())));
    let mut title = format!("commitwait load: {}, durability {durability}", parts.join(", "));
    if let Some(faults) = faults(plan) {
        title += &format!("\n{faults}");
        report = report.with_setting("faults", faults);
    }
    for (name, fault_plan) in cluster.names.iter().zip(&plan.faults.fault_plans) {
        for &Outage { from, until } in &fault_plan.outages {
            report = report.with_event(from, format!("{} killed", escape(name)));
            if let Some(until) = until {
                report = report.with_event(until, format!("{} restarted", escape(name)));
            }
        }
    }
    report.with_title(title)
}

fn faults(Plan { args, cluster, faults }: &Plan) -> Option<String> {
    let mut told = Vec::new();
    if !args.delay.is_zero() {
        told.push(format!("a delay of {}", spelled(args.delay)));
    }
    if !args.jitter.is_zero() {
        told.push(format!("up to {} of jitter", spelled(args.jitter)));
    }
    for (name, fault_plan) in cluster.names.iter().zip(&faults.fault_plans) {
        if fault_plan.delay.fixed != args.delay {
            told.push(format!("{name} is delayed by {}", spelled(fault_plan.delay.fixed)));
        }
        for &Outage { from, until } in &fault_plan.outages {
            let until = until.map_or("on".into(), |until| format!("to {}", spelled(until)));
            told.push(format!("{name} is dead from {} {until}", spelled(from)));
        }
    }
    if let Some(take_over) = faults.take_over {
        let (name, at) = (&cluster.names[take_over.standby], spelled(take_over.at));
        told.push(if take_over.kills_primary {
            format!("the primary is killed at {at}, and {name} takes over")
        } else {
            format!("a switchover to {name} at {at}")
        });
    }
    (!told.is_empty()).then(|| escape(&told.join("; ")))
}

/// Describes the take-over, if one was planned. It has no `figures` if the run ended before it.
pub fn take_over(report: Report, plan: &Plan, figures: Option<TakeOverFigures>) -> Report {
    let Some(planned) = plan.faults.take_over else { return report };
    let Some(figures) = figures else { return report.with_field("take_over", Value::Null) };
    let pause = match figures.pause {
        Some(pause) => format!("commits paused for {}", time(pause.as_nanos() as f64)),
        None => "no commit followed the take-over".into(),
    };
    let (kept, unknown) = (counted(figures.commits_before, "commit"), grouped(figures.unknown));
    let object = json!({
        "new_primary": plan.cluster.names[planned.standby],
        "primary_killed": planned.kills_primary,
        "pause_us": figures.pause.map(|pause| pause.as_nanos() as f64 / 1e3),
        "commits_before": figures.commits_before,
        "commits_after": figures.commits_after,
        "unknown": figures.unknown,
    });
    report
        .with_figure("take-over", &pause)
        .with_figure("", format!("{kept} before it, none lost; {unknown} with an unknown outcome"))
        .with_remark(pause)
        .with_field("take_over", object)
}

pub fn counts(mut report: Report, counts: Counts) -> Report {
    let commits = report.commits() as f64;
    if let Some(quorum) = counts.quorum {
        let [wakeups, releases, hits] = [quorum.wakeups, quorum.releases, quorum.fast_path_hits]
            .map(|count| (commits > 0.0).then(|| count as f64 / commits));
        report = report
            .with_field("wakeups_per_commit", wakeups)
            .with_field("releases_per_commit", releases)
            .with_field("fast_path_share", hits);
        if let (Some(wakeups), Some(releases), Some(hits)) = (wakeups, releases, hits) {
            report = report
                .with_figure("per commit", format!("{wakeups:.3} wake-ups, {releases:.3} releases"))
                .with_figure("fast path", format!("{:.2}% of commits never slept", 100.0 * hits));
        }
    }
    if let Some(log) = counts.log {
        let hits = log.buffer_hit_rate();
        report = report.with_field("flushes", log.flushes).with_field("buffer_hit_rate", hits);
        if log.flushes > 0 {
            let (flushes, group) = (grouped(log.flushes), commits / log.flushes as f64);
            report =
                report.with_figure("flushes", format!("{flushes}, of {group:.1} commits each"));
        }
        if let Some(hits) = hits {
            let text = format!("{:.2}% of the bytes came from the buffers", 100.0 * hits);
            report = report.with_figure("reading", text);
        }
    }
    report
}
