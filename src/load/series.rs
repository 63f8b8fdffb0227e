//! Several runs, side by side.

use std::fmt;

use serde_json::Value;

use super::output::{chart, json, table, text};
use super::{EarlyEnd, Report};

/// The steps of a sweep, or the [named](Report::with_name) runs of a comparison, or both.
///
/// It prints as a table under the first report's settings. A series of one number of clients and no
/// names prints as its report does.
#[derive(Clone, Debug, Default)]
pub struct Series {
    clients: Vec<usize>,
    reports: Vec<Report>,
    early_end: Option<EarlyEnd>,
}

impl Series {
    /// Makes an empty series that expects runs with these numbers of clients. Its text can then be
    /// printed as it grows, since a run like the others only adds a row. Otherwise use `default`.
    pub fn new(clients: impl IntoIterator<Item = usize>) -> Series {
        Series { clients: Vec::from_iter(clients), reports: Vec::new(), early_end: None }
    }

    /// Adds a run. One that ended before any commit was due gets no row, unless it is the first.
    pub fn push(&mut self, report: Report) {
        self.early_end = self.early_end.take().or(report.early_end().cloned());
        if !self.clients.contains(&report.clients()) {
            self.clients.push(report.clients());
        }
        if report.due() > 0 || self.reports.is_empty() {
            self.reports.push(report);
        }
    }

    /// Returns the runs, in order.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    /// Returns the last run's JSON. A sweep adds `steps`, with that of each run.
    pub fn to_json(&self) -> Value {
        let mut object = self.reports.last().map_or(serde_json::json!({}), Report::to_json);
        json::set_end(&mut object, self.early_end.as_ref());
        if self.is_sweep() {
            object["steps"] = self.reports.iter().map(Report::to_json).collect();
        }
        object
    }

    /// Draws an SVG document with a line for each name. A sweep is drawn against its clients.
    pub fn to_svg(&self) -> String {
        chart::draw(&self.reports, self.is_sweep())
    }

    fn is_sweep(&self) -> bool {
        self.clients.len() > 1
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reports[..] {
            [] => Ok(()),
            [only] if !self.is_sweep() && only.notes.name.is_none() => only.fmt(f),
            [first, ..] => {
                write!(
                    f,
                    "{}\n\n{}",
                    text::settings(first, &self.clients),
                    table::draw(&self.reports)
                )
            }
        }
    }
}
