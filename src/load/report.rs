//! The figures of one run.

use std::fmt;
use std::time::Duration;

use serde_json::{Map, Value};

use super::EarlyEnd;
use super::measure::{Measured, Settings};
use super::output::{chart, json, text};

/// The share of its time by which a run may overrun, and still have kept its rate.
const OVERRUN: f64 = 0.02;

/// The figures of one run. It prints as a summary with a histogram.
///
/// Times are kept to three digits. The `with_` methods add what only the caller knows to the text,
/// the JSON and the chart. The text and the chart show a control character in it as `�`.
#[derive(Clone)]
pub struct Report {
    pub(super) settings: Settings,
    pub(super) measured: Measured,
    pub(super) notes: Notes,
}

/// What the caller has added to a report.
#[derive(Clone, Default)]
pub(super) struct Notes {
    pub(super) name: Option<String>,
    pub(super) title: Option<String>,
    pub(super) settings: Vec<(String, String)>,
    pub(super) figures: Vec<(String, String)>,
    pub(super) remarks: Vec<String>,
    pub(super) events: Vec<(f64, String)>,
    pub(super) fields: Map<String, Value>,
}

impl Report {
    /// Returns the name that [`with_name`](Report::with_name) gave it, if any.
    pub fn name(&self) -> Option<&str> {
        self.notes.name.as_deref()
    }

    pub(super) fn new(settings: Settings, measured: Measured) -> Report {
        Report { settings, measured, notes: Notes::default() }
    }

    /// Returns the number of clients.
    pub fn clients(&self) -> usize {
        self.settings.clients
    }

    /// Returns how many commits succeeded.
    pub fn commits(&self) -> u64 {
        self.measured.commits
    }

    /// Returns how many commits started and did not succeed, in a run that ended early.
    pub fn unfinished(&self) -> u64 {
        self.measured.unfinished
    }

    /// Returns how many commits were due, whatever became of them.
    pub fn due(&self) -> u64 {
        self.measured.latency_ns.len()
    }

    /// Returns how long the run took, until its last commit was done.
    pub fn elapsed(&self) -> Duration {
        self.measured.elapsed
    }

    /// Returns the commits that succeeded, a second.
    pub fn throughput(&self) -> f64 {
        if self.commits() == 0 { 0.0 } else { self.commits() as f64 / self.seconds() }
    }

    /// Returns the latency at a quantile from 0 to 1, or zero if no commit was due. At a fixed rate
    /// it counts from when a commit was due. One that did not succeed counts with its age at the end.
    ///
    /// A quantile below 0 gives the least latency. One above 1, or NaN, gives the greatest.
    pub fn latency(&self, quantile: f64) -> Duration {
        let quantile = if quantile.is_nan() { 1.0 } else { quantile.clamp(0.0, 1.0) };
        Duration::from_nanos(self.measured.latency_ns.value_at_quantile(quantile))
    }

    /// Returns whether every commit that was due completed, with no backlog to work off after the
    /// end. It is `None` without a fixed rate, or if no commit was due.
    pub fn is_rate_kept(&self) -> Option<bool> {
        let is_on_time = self.measured.overrun <= self.measured.window.mul_f64(OVERRUN);
        let is_judged = self.settings.rate.is_some() && self.due() > 0;
        is_judged.then(|| self.commits() == self.due() && is_on_time)
    }

    /// Says in words whether the rate was kept, if [`is_rate_kept`](Report::is_rate_kept) knows.
    pub fn verdict(&self) -> Option<String> {
        text::verdict(self)
    }

    /// Returns why the run ended before its time, if it did.
    pub fn early_end(&self) -> Option<&EarlyEnd> {
        self.measured.cut.as_ref()
    }

    /// Returns the figures as one JSON object.
    pub fn to_json(&self) -> Value {
        json::report(self)
    }

    /// Draws the latency by percentile and the throughput over time, as an SVG document.
    pub fn to_svg(&self) -> String {
        chart::draw(std::slice::from_ref(self), false)
    }

    /// Adds a `later` run of the same load, as if it had followed at once. This lets several
    /// systems take turns, so that none is measured only while the machine is slow.
    pub fn append(&mut self, later: &Report) {
        self.settings.duration += later.settings.duration;
        self.measured.append(&later.measured);
    }

    /// Names what was measured, to set it beside others in a [`Series`](super::Series).
    pub fn with_name(mut self, name: impl Into<String>) -> Report {
        self.notes.name = Some(name.into());
        self
    }

    /// Sets the chart's title, which may have several lines.
    pub fn with_title(mut self, title: impl Into<String>) -> Report {
        self.notes.title = Some(title.into());
        self
    }

    /// Adds a line to the settings in the text. With the label `clients`, it extends that line.
    pub fn with_setting(mut self, label: &str, text: impl Into<String>) -> Report {
        self.notes.settings.push((label.into(), text.into()));
        self
    }

    /// Adds a line to the figures in the text. With the label `commits`, it extends that line.
    pub fn with_figure(mut self, label: &str, text: impl Into<String>) -> Report {
        self.notes.figures.push((label.into(), text.into()));
        self
    }

    /// Adds a few words to the end of this report's row in a [`Series`](super::Series).
    pub fn with_remark(mut self, remark: impl Into<String>) -> Report {
        self.notes.remarks.push(remark.into());
        self
    }

    /// Marks something that happened this long into the run, on the chart of the throughput.
    pub fn with_event(mut self, time: Duration, name: impl Into<String>) -> Report {
        self.notes.events.push((time.as_secs_f64(), name.into()));
        self
    }

    /// Sets a field of the JSON.
    pub fn with_field(mut self, name: &str, value: impl Into<Value>) -> Report {
        self.notes.fields.insert(name.into(), value.into());
        self
    }

    pub(super) fn seconds(&self) -> f64 {
        self.elapsed().as_secs_f64()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::summary(self))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("clients", &self.clients())
            .field("commits", &self.commits())
            .field("elapsed", &self.elapsed())
            .field("p50", &self.latency(0.5))
            .field("p99", &self.latency(0.99))
            .finish_non_exhaustive()
    }
}
