//! `--chart`: what is drawn, and the file that it goes in.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use hdrhistogram::Histogram;

use super::axis::{Axis, round_numbers};
use super::panel::{self, Line, Panel};
use super::{table, text};
use crate::failure::Failure;
use crate::load::faults::Outage;
use crate::load::plan::Plan;
use crate::load::report::Report;
use crate::load::units::{counted, grouped, short, time};

/// Finds out whether `path` can be written, and leaves it as it was.
pub fn probe(path: &Path) -> Result<(), Failure> {
    let probed = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            File::options().write(true).open(path).map(drop)
        }
        Err(error) => Err(error),
    };
    probed.map_err(|error| unwritable(path, &error))
}

/// Writes nothing if no commit was measured.
pub fn write(path: &Path, plan: &Plan, steps: &[Report]) -> Result<(), Failure> {
    let panels = match steps {
        _ if steps.iter().all(|step| step.due() == 0) => return Ok(()),
        [run] if !plan.is_sweep() => [by_percentile(run), over_time(plan, run)],
        _ => by_clients(steps),
    };
    let svg = panel::draw(&heading(plan, steps), &panels)?;
    fs::write(path, svg).map_err(|error| unwritable(path, &error))
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::Failed(format!(
        "--chart {} cannot be written: {error}; name a file in a directory that you can write to",
        path.display()
    ))
}

fn heading(plan: &Plan, steps: &[Report]) -> Vec<String> {
    let Plan { args, cluster, .. } = plan;
    let mut setting = Vec::new();
    setting.extend((!plan.is_sweep()).then(|| counted(args.clients[0] as u64, "client")));
    setting.extend(args.in_memory.then(|| "in memory".into()));
    setting.push(counted(cluster.names.len() as u64, "standby"));
    setting.extend((!cluster.policy.is_none()).then(|| cluster.policy.to_string()));
    setting.push(format!("durability {}", args.durability));

    let mut lines = vec![format!("commitwait load: {}", setting.join(", "))];
    lines.extend(text::faults(plan));
    if let Some(rate) = args.rate {
        let verdict = match steps.iter().filter(|step| !step.is_rate_kept()).count() as u64 {
            _ if !plan.is_sweep() => steps.iter().map(table::verdict).collect(),
            0 => "kept".into(),
            missed => format!("NOT KEPT in {}", counted(missed, "step")),
        };
        lines.push(format!("a target of {} a second: {verdict}", counted(rate, "commit")));
    }
    if let Some(step) = steps.iter().find(|step| step.measured.cut.is_some()) {
        let clients = counted(step.clients as u64, "client");
        lines.push(format!("cut short at {:.2} s, with {clients}", step.seconds()));
    }
    lines
}

/// Plots latency by percentile. A percentile is drawn at x if one commit in x is slower, which
/// spreads the tail out.
fn by_percentile(report: &Report) -> Panel {
    let nines = (report.due() as f64).log10().ceil().clamp(1.0, 7.0) as i32;
    let line = |name, nanos: &Histogram<u64>| {
        let xs = (0..=40 * nines).map(|step| 10f64.powf(f64::from(step) / 40.0));
        let points = xs.map(|x| (x, nanos.value_at_quantile(1.0 - 1.0 / x) as f64));
        Line { name, points: points.filter(|_| !nanos.is_empty()).collect() }
    };
    let mut lines = vec![line("latency", &report.measured.latency_ns)];
    lines.extend(report.rate.map(|_| line("service", &report.measured.service_ns)));

    let ticks = [1.0, 2.0].into_iter().chain((1..=nines).map(|power| 10f64.powi(power))).collect();
    let percent = |x: f64| format!("{}%", ((1e8 - 1e8 / x).round()) / 1e6);
    latency("Latency by percentile", Axis::logarithmic("percentile", ticks, percent), lines)
}

fn over_time(plan: &Plan, report: &Report) -> Panel {
    let seconds = report.seconds();
    let mut points = report.measured.timeline.rates(report.measured.elapsed);
    if points.is_empty() {
        points.push((seconds / 2.0, report.throughput()));
    }

    let mut events = Vec::new();
    for (name, fault_plan) in plan.cluster.names.iter().zip(&plan.faults.fault_plans) {
        for Outage { from, until } in &fault_plan.outages {
            events.push((from.as_secs_f64(), format!("{name} killed")));
            events.extend(until.map(|until| (until.as_secs_f64(), format!("{name} restarted"))));
        }
    }
    events.retain(|(time, _)| *time <= seconds);
    // The last commit ends a moment after the run, which is not worth another tick.
    let x = Axis::linear("seconds", 0.99 * seconds, short);
    Panel { events, ..throughput("Throughput over time", x, points, report.rate) }
}

fn by_clients(steps: &[Report]) -> [Panel; 2] {
    let mut steps: Vec<_> = steps.iter().collect();
    steps.sort_by_key(|step| step.clients);
    let points = |y: &dyn Fn(&Report) -> f64| -> Vec<_> {
        steps.iter().map(|step| (step.clients as f64, y(step))).collect()
    };
    let ticks = steps.iter().map(|step| step.clients as f64).collect();
    let x = Axis::logarithmic("clients", ticks, |clients| grouped(clients as u64));

    let target = steps.first().and_then(|step| step.rate);
    let latencies = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999)].map(|(name, quantile)| Line {
        name,
        points: points(&|step| step.measured.latency_ns.value_at_quantile(quantile) as f64),
    });
    [
        throughput("Throughput by clients", x.clone(), points(&Report::throughput), target),
        latency("Latency by clients", x, latencies.into()),
    ]
}

fn throughput(title: &'static str, x: Axis, points: Vec<(f64, f64)>, rate: Option<u64>) -> Panel {
    let (lines, target) = (vec![Line { name: "completed", points }], rate.map(|rate| rate as f64));
    let high = heights(&lines).chain(target).fold(0.0, f64::max);
    let y = Axis::linear("commits a second", 1.05 * high, short);
    Panel { title, x, y, lines, target, events: Vec::new() }
}

fn latency(title: &'static str, x: Axis, lines: Vec<Line>) -> Panel {
    let high = heights(&lines).fold(1.0, f64::max);
    let ticks = round_numbers(heights(&lines).fold(high, f64::min), high, 10);
    let y = Axis::logarithmic("latency", ticks, time);
    Panel { title, x, y, lines, target: None, events: Vec::new() }
}

fn heights(lines: &[Line]) -> impl Iterator<Item = f64> {
    lines.iter().flat_map(|line| &line.points).map(|&(_, y)| y)
}
