//! Shows reports in the forms that the flags ask for.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::Path;

use commitwait::load::{EarlyEnd, Progress, Report, Series};
use serde_json::Value;

use super::Args;
use super::units::counted;
use crate::failure::{Failure, first_of, print};
use crate::output::stderr;

pub struct Output<'a> {
    args: &'a Args,
    series: Series,
    /// How many lines of the text have been printed.
    printed: usize,
}

impl<'a> Output<'a> {
    /// Prepares the output. It fails now if the chart could not be written later.
    pub fn new(args: &'a Args) -> Result<Output<'a>, Failure> {
        args.chart.as_deref().map(probe).transpose()?;
        Ok(Output { args, series: Series::new(args.clients.clone()), printed: 0 })
    }

    /// Takes a report, and prints its text at once.
    pub fn add(&mut self, report: Report) -> Result<(), Failure> {
        self.series.push(report);
        if !self.args.json {
            for line in self.series.to_string().lines().skip(self.printed) {
                print(line)?;
                self.printed += 1;
            }
        }
        Ok(())
    }

    /// Shows the rest, if there is any report, and returns the `outcome` of the run.
    pub fn finish(
        self,
        outcome: Result<(), Failure>,
        to_json: impl FnOnce(&Series) -> Value,
    ) -> Result<(), Failure> {
        let shown = self.show_rest(outcome.as_ref().err(), to_json);
        first_of(outcome, shown)
    }

    fn show_rest(
        &self,
        failure: Option<&Failure>,
        to_json: impl FnOnce(&Series) -> Value,
    ) -> Result<(), Failure> {
        let (args, reports) = (self.args, self.series.reports());
        if args.json && !reports.is_empty() {
            let mut object = to_json(&self.series);
            let is_interrupted = failure == Some(&failure_of(&EarlyEnd::Interrupted));
            object["interrupted"] = is_interrupted.into();
            if let Some(failure) = failure.filter(|_| !is_interrupted) {
                object["error"] = message(failure).into();
            }
            print(object)?;
        }
        // JSON and a table have no room to say this in words.
        if args.json || reports.len() > 1 {
            reports.iter().for_each(warn_if_behind);
        }
        match &args.chart {
            Some(path) if reports.iter().any(|report| report.due() > 0) => {
                fs::write(path, self.series.to_svg()).map_err(|error| unwritable(path, &error))
            }
            _ => Ok(()),
        }
    }
}

/// Returns the command's failure for a run that ended early.
pub fn failure_of(reason: &EarlyEnd) -> Failure {
    Failure::Failed(match reason {
        EarlyEnd::Refused(why) if why.starts_with("clients") => format!("--{why}"),
        _ => reason.to_string(),
    })
}

fn message(failure: &Failure) -> &str {
    let (Failure::Failed(why) | Failure::Usage(why) | Failure::OutcomeUnknown(why)) = failure;
    why
}

pub fn show_progress(progress: Progress) {
    if io::stderr().is_terminal() {
        stderr::offer_progress(progress.for_terminal());
        // The line must be gone before the figures are printed on the same terminal.
        if progress.is_last {
            stderr::flush();
        }
    }
}

fn warn_if_behind(report: &Report) {
    if let (Some(false), Some(verdict)) = (report.is_rate_kept(), report.verdict()) {
        let clients = counted(report.clients() as u64, "client");
        let name = report.name().map(|name| format!(" of `{name}`")).unwrap_or_default();
        stderr::say(format_args!("warning: with {clients}, the rate{name} was {verdict}"));
    }
}

/// Finds out whether `path` can be written, and leaves it as it was.
fn probe(path: &Path) -> Result<(), Failure> {
    let probed = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            File::options().write(true).open(path).map(drop)
        }
        Err(error) => Err(error),
    };
    probed.map_err(|error| unwritable(path, &error))
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::Failed(format!(
        "--chart {} cannot be written: {error}; name a file in a directory that you can write to",
        path.display()
    ))
}
