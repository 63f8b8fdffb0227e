//! The error of a run or a sweep.

use std::fmt;

use super::{EarlyEnd, Report, Series};

/// A run that ended before its time: the cause, and the figures so far.
#[derive(Clone)]
pub struct Error(Box<Parts>);

#[derive(Clone)]
struct Parts {
    reason: EarlyEnd,
    report: Report,
    series: Series,
}

impl Error {
    /// Returns `report` if its run was whole. `earlier` has the steps before it.
    pub(super) fn check(report: Report, earlier: &Series) -> Result<Report, Error> {
        let Some(reason) = report.early_end().cloned() else { return Ok(report) };
        let mut series = earlier.clone();
        series.push(report.clone());
        Err(Error(Box::new(Parts { reason, report, series })))
    }

    /// Returns why the run ended.
    pub fn reason(&self) -> &EarlyEnd {
        &self.0.reason
    }

    /// Returns the figures of the run so far. There are none if it ended in the warm-up.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// Returns the steps of a sweep so far, with the one that ended early.
    pub fn series(&self) -> &Series {
        &self.0.series
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason().fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(self.reason()).field(self.report()).finish()
    }
}

impl std::error::Error for Error {}
