//! Shows the reports of a run in the forms that were asked for.

mod axis;
mod chart;
mod histogram;
mod json;
mod panel;
mod table;
mod text;

use super::measure::EarlyEnd;
use super::plan::Plan;
use super::report::Report;
use crate::failure::{Failure, print};

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];

pub struct Output<'a> {
    plan: &'a Plan,
    steps: Vec<Report>,
    is_interrupted: bool,
}

impl<'a> Output<'a> {
    /// Prepares the output. It fails now if the chart could not be written later.
    pub fn new(plan: &'a Plan) -> Result<Output<'a>, Failure> {
        plan.args.chart.as_deref().map(chart::probe).transpose()?;
        Ok(Output { plan, steps: Vec::new(), is_interrupted: false })
    }

    /// Takes a step's report. A sweep's table grows by a row at once.
    pub fn add(&mut self, report: Report) -> Result<(), Failure> {
        self.is_interrupted = report.measured.cut == Some(EarlyEnd::Interrupted);
        if report.due() == 0 && !self.steps.is_empty() {
            return Ok(());
        }
        if self.plan.is_sweep() && !self.plan.args.json {
            if self.steps.is_empty() {
                print(format_args!("{}\n\n{}", text::setting(self.plan), table::head(self.plan)))?;
            }
            print(table::row(&report))?;
        }
        self.steps.push(report);
        Ok(())
    }

    /// Shows the remaining output, if any step has figures. The run may have ended in a `failure`.
    pub fn finish(self, failure: Option<&Failure>) -> Result<(), Failure> {
        let Output { plan, steps, is_interrupted } = self;
        let Some(last) = steps.last() else { return Ok(()) };
        if plan.args.json {
            let error = failure.filter(|_| !is_interrupted);
            print(json::run(plan, last, &steps, is_interrupted, error))?;
        } else if !plan.is_sweep() {
            print(text::summary(plan, last))?;
        }
        if plan.args.json || plan.is_sweep() {
            steps.iter().for_each(text::warn_if_behind);
        }
        plan.args.chart.as_deref().map_or(Ok(()), |path| chart::write(path, plan, &steps))
    }
}
