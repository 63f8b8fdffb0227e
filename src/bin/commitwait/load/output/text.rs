//! The summary of a single run, for people.

use hdrhistogram::Histogram;

use super::{histogram, table};
use crate::load::faults::Outage;
use crate::load::measure::{EarlyEnd, Measured};
use crate::load::plan::Plan;
use crate::load::report::Report;
use crate::load::units::{counted, grouped, spelled, time};
use crate::output::escape::escape;

pub fn summary(plan: &Plan, report: &Report) -> String {
    let mut parts = vec![format!("{}\n{}", setting(plan), figures(plan, report))];
    if report.due() > 0 {
        parts.push(latencies(report));
        parts.push(histogram::draw(&report.measured.latency_ns));
    }
    parts.join("\n\n")
}

/// Describes what was run.
pub fn setting(plan: &Plan) -> String {
    let Plan { args, cluster, .. } = plan;
    let clients: Vec<_> = args.clients.iter().map(usize::to_string).collect();
    let (clients, standbys, policy) = (clients.join(", "), cluster.names.len(), &cluster.policy);
    let place = if args.in_memory { ", in memory" } else { "" };
    let mut lines = vec![("clients", format!("{clients}, at durability {}", args.durability))];
    lines.push(if policy.is_none() {
        ("standbys", format!("{standbys}{place}, under no policy: commits wait for none"))
    } else {
        ("standbys", format!("{standbys}{place}, under {policy}"))
    });
    lines.extend(faults(plan).map(|faults| ("faults", faults)));
    if !args.warmup.is_zero() {
        lines.push(("warm-up", format!("{}, not counted", spelled(args.warmup))));
    }
    if let Some(rate) = args.rate {
        lines.push(("target", format!("{} a second", counted(rate, "commit"))));
    }
    labelled(&lines)
}

pub fn faults(Plan { args, cluster, faults }: &Plan) -> Option<String> {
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
        told.push(match take_over.kills_primary {
            true => format!("the primary is killed at {at}, and {name} takes over"),
            false => format!("a switchover to {name} at {at}"),
        });
    }
    (!told.is_empty()).then(|| told.join("; "))
}

fn figures(plan: &Plan, report: &Report) -> String {
    let Report { measured, counts, .. } = report;
    let (commits, seconds) = (grouped(measured.commits), report.seconds());
    let checked = if plan.checks_commits() { ", each checked" } else { "" };
    let cut = match measured.cut {
        None => "",
        Some(EarlyEnd::Interrupted) => "; then interrupted",
        Some(EarlyEnd::Blocked(_)) => "; then blocked",
    };
    let mut lines = vec![
        ("commits", format!("{commits} in {seconds:.2} s{checked}{cut}")),
        ("throughput", format!("{} commits a second", grouped(report.throughput().round() as u64))),
    ];
    if report.rate.is_some() && report.due() > 0 {
        lines.push(("rate", verdict(report)));
    }
    lines.extend(left_over(measured).map(|left| ("left over", left)));
    if let Some(take_over) = &report.take_over {
        lines.push(("take-over", table::pause(take_over)));
        let kept = counted(take_over.commits_before, "commit");
        let unknown = grouped(take_over.unknown);
        lines.push(("", format!("{kept} before it, none lost; {unknown} with an unknown outcome")));
    }
    if let Some(quorum) = counts.quorum.filter(|_| measured.commits > 0) {
        let [wakeups, releases, hits] = [quorum.wakeups, quorum.releases, quorum.fast_path_hits]
            .map(|count| report.per_commit(count).unwrap_or_default());
        lines.push(("per commit", format!("{wakeups:.3} wake-ups, {releases:.3} releases")));
        lines.push(("fast path", format!("{:.2}% of commits never slept", 100.0 * hits)));
    }
    if let Some(log) = counts.log.filter(|log| log.flushes > 0) {
        let (flushes, group) = (grouped(log.flushes), measured.commits as f64 / log.flushes as f64);
        lines.push(("flushes", format!("{flushes}, of {group:.1} commits each")));
    }
    if let Some(hits) = counts.log.and_then(|log| log.buffer_hit_rate()) {
        lines.push(("reading", format!("{:.2}% of the bytes came from the buffers", 100.0 * hits)));
    }
    labelled(&lines)
}

/// Says whether the rate was kept.
fn verdict(report: &Report) -> String {
    let Measured { queued, unstarted, lag_ns, cut, .. } = &report.measured;
    if !report.is_rate_kept() {
        let share = 100.0 * report.throughput() / report.rate.unwrap_or(1) as f64;
        let advice = match (cut, queued + unstarted) {
            (Some(_), _) => "",
            (None, 0) => "; no commit lacked a client, but the last ended late; raise --duration",
            (None, _) => "; lower --rate, or raise --clients",
        };
        format!("NOT KEPT: it reached {share:.1}% of the target{advice}")
    } else if *queued > 0 {
        let (queued, lag) = (counted(*queued, "commit"), time(lag_ns.max() as f64));
        format!("kept on average, but {queued} found no free client, and waited up to {lag}")
    } else {
        "kept; every commit found a free client".into()
    }
}

fn left_over(&Measured { unfinished, unstarted, .. }: &Measured) -> Option<String> {
    let counts = [(unstarted, "never started"), (unfinished, "never finished")];
    let told = counts.iter().filter(|(count, _)| *count > 0);
    let told: Vec<_> =
        told.map(|(count, outcome)| format!("{} {outcome}", grouped(*count))).collect();
    (!told.is_empty()).then(|| format!("{}; latency has their age at the end", told.join(", ")))
}

/// Says on stderr that a rate was not kept, where the output has no room to say it in words.
pub fn warn_if_behind(report: &Report) {
    if report.rate.is_some() && !report.is_rate_kept() {
        let (clients, verdict) = (counted(report.clients as u64, "client"), verdict(report));
        crate::output::stderr::say(format_args!("warning: with {clients}, the rate was {verdict}"));
    }
}

fn latencies(report: &Report) -> String {
    let Measured { latency_ns, lag_ns, service_ns, .. } = &report.measured;
    let row = |nanos: &Histogram<u64>, note: &str| table::latencies(nanos) + note;
    let mut lines = vec![("", table::latency_heads())];
    if report.rate.is_some() {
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
    let lines: Vec<_> =
        lines.iter().map(|(label, text)| format!("{label:13}{}", escape(text))).collect();
    lines.join("\n")
}
