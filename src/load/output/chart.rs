//! What a chart shows.

use hdrhistogram::Histogram;

use super::axis::{Axis, round_numbers};
use super::panel::{self, Line, Panel};
use super::table;
use crate::load::Report;
use crate::load::units::{counted, grouped, short, time};

/// Draws the reports as SVG. The title and the target rate are those of the first.
pub(crate) fn draw(reports: &[Report], is_sweep: bool) -> String {
    if reports.iter().all(|report| report.due() == 0) {
        return panel::draw(&["no commit was measured".into()], &[]);
    }
    let panels =
        if is_sweep { by_clients(reports) } else { [by_percentile(reports), over_time(reports)] };
    panel::draw(&heading(reports, is_sweep), &panels)
}

fn heading(reports: &[Report], is_sweep: bool) -> Vec<String> {
    let first = &reports[0];
    let mut lines = match &first.notes.title {
        Some(title) => title.lines().map(str::to_owned).collect(),
        None if is_sweep => Vec::new(),
        None => vec![counted(first.clients() as u64, "client")],
    };
    if let Some(rate) = first.settings.rate {
        let missed = reports.iter().filter(|report| report.is_rate_kept() == Some(false));
        let verdict = match (reports, missed.count() as u64) {
            ([only], _) => table::verdict(only).unwrap_or_default().into(),
            (_, 0) => "kept".into(),
            (_, missed) => format!("NOT KEPT in {}", counted(missed, "run")),
        };
        lines.push(format!("a target of {} a second: {verdict}", counted(rate, "commit")));
    }
    if let Some(report) = reports.iter().find(|report| report.early_end().is_some()) {
        let clients = counted(report.clients() as u64, "client");
        lines.push(format!("cut short at {:.2} s, with {clients}", report.seconds()));
    }
    lines
}

fn name_or(report: &Report, otherwise: &str) -> String {
    report.notes.name.as_deref().unwrap_or(otherwise).to_owned()
}

/// Plots latency by percentile. A percentile is drawn at x if one commit in x is slower, which
/// spreads the tail out.
fn by_percentile(reports: &[Report]) -> Panel {
    let most = reports.iter().map(Report::due).max().unwrap_or_default();
    let nines = (most as f64).log10().ceil().clamp(1.0, 7.0) as i32;
    let line = |name, nanos: &Histogram<u64>| {
        let xs = (0..=40 * nines).map(|step| 10f64.powf(f64::from(step) / 40.0));
        let points = xs.map(|x| (x, nanos.value_at_quantile(1.0 - 1.0 / x) as f64));
        Line { name, points: points.filter(|_| !nanos.is_empty()).collect() }
    };
    let of = |report: &Report| line(name_or(report, "latency"), &report.measured.latency_ns);
    let mut lines: Vec<_> = reports.iter().map(of).collect();
    if let [only] = reports {
        lines.extend(only.settings.rate.map(|_| line("service".into(), &only.measured.service_ns)));
    }

    let ticks = [1.0, 2.0].into_iter().chain((1..=nines).map(|power| 10f64.powi(power))).collect();
    let percent = |x: f64| format!("{}%", ((1e8 - 1e8 / x).round()) / 1e6);
    latency("Latency by percentile", Axis::logarithmic("percentile", ticks, percent), lines)
}

fn over_time(reports: &[Report]) -> Panel {
    let line = |report: &Report| {
        let mut points = report.measured.timeline.rates(report.elapsed());
        if points.is_empty() {
            points.push((report.seconds() / 2.0, report.throughput()));
        }
        Line { name: name_or(report, "completed"), points }
    };
    let seconds = reports.iter().map(Report::seconds).fold(0.0, f64::max);
    let events = reports.iter().flat_map(|report| &report.notes.events);
    let events = events.filter(|(time, _)| *time <= seconds).cloned().collect();
    // The last commit ends a moment after the run, which is not worth another tick.
    let x = Axis::linear("seconds", 0.99 * seconds, short);
    let lines = reports.iter().map(line).collect();
    Panel { events, ..throughput("Throughput over time", x, lines, reports[0].settings.rate) }
}

fn by_clients(reports: &[Report]) -> [Panel; 2] {
    let mut steps: Vec<_> = reports.iter().collect();
    steps.sort_by_key(|step| step.clients());
    let mut ticks: Vec<_> = steps.iter().map(|step| step.clients() as f64).collect();
    ticks.dedup();
    let x = Axis::logarithmic("clients", ticks, |clients| grouped(clients as u64));

    // Each name has a line, which is called `unnamed` for the reports that have none.
    let lines = |unnamed: &str, y: &dyn Fn(&Report) -> f64| {
        let mut lines = Vec::<Line>::new();
        for step in &steps {
            let (name, point) = (name_or(step, unnamed), (step.clients() as f64, y(step)));
            match lines.iter_mut().find(|line| line.name == name) {
                Some(line) => line.points.push(point),
                None => lines.push(Line { name, points: vec![point] }),
            }
        }
        lines
    };
    let at = |(name, quantile)| lines(name, &|step| step.latency(quantile).as_nanos() as f64);
    let rates = lines("completed", &Report::throughput);
    let latencies = if rates.len() > 1 {
        latency("p99 latency by clients", x.clone(), at(("p99", 0.99)))
    } else {
        let quantiles = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999)].into_iter();
        let each = quantiles.flat_map(|(name, quantile)| {
            at((name, quantile)).into_iter().map(move |line| Line { name: name.into(), ..line })
        });
        latency("Latency by clients", x.clone(), each.collect())
    };
    [throughput("Throughput by clients", x, rates, reports[0].settings.rate), latencies]
}

fn throughput(title: &'static str, x: Axis, lines: Vec<Line>, rate: Option<u64>) -> Panel {
    let target = rate.map(|rate| rate as f64);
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
