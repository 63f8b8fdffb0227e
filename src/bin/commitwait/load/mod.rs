//! `commitwait load`.
//!
//! The flags become a [`Plan`]. For each number of clients, a `step` starts a `system`, has
//! `measure` drive it while its `faults` happen, and makes a `report`, which `output` shows.

mod args;
mod cluster;
mod faults;
mod interrupt;
mod measure;
mod output;
mod plan;
mod referee;
mod report;
mod step;
mod system;
mod units;
mod values;

use std::path::Path;

use tempfile::TempDir;

use crate::failure::Failure;
use interrupt::Interrupt;
use output::Output;
use plan::Plan;

pub use args::Args;

pub fn run(args: Args) -> Result<(), Failure> {
    let plan = Plan::new(args)?;
    let interrupt = Interrupt::listen()?;
    let logs = (!plan.args.in_memory).then(|| make_dir(&plan)).transpose()?;
    let dir = logs.as_ref().map(TempDir::path);
    dir.inspect(|dir| interrupt.remove_on_exit(dir));

    let mut output = Output::new(&plan)?;
    let outcome = sweep(&plan, dir, &interrupt, &mut output);
    let shown = output.finish(outcome.as_ref().err());
    match (outcome, shown) {
        (Err(failure), Err(later)) => {
            later.report();
            Err(failure)
        }
        (outcome, shown) => outcome.and(shown),
    }
}

/// Runs the steps, until one of them is cut short.
fn sweep(
    plan: &Plan,
    dir: Option<&Path>,
    interrupt: &Interrupt,
    output: &mut Output<'_>,
) -> Result<(), Failure> {
    for &clients in &plan.args.clients {
        let report = step::run(plan, clients, dir, interrupt)?;
        let cut = report.measured.cut.clone();
        output.add(report)?;
        cut.map_or(Ok(()), |cut| Err(Failure::Failed(cut.to_string())))?;
    }
    Ok(())
}

fn make_dir(plan: &Plan) -> Result<TempDir, Failure> {
    let parent = plan.args.dir.clone().unwrap_or_else(std::env::temp_dir);
    tempfile::Builder::new().prefix("commitwait-load-").tempdir_in(&parent).map_err(|error| {
        Failure::Failed(format!(
            "cannot make the logs in {}: {}; give --dir a directory that exists and that you can \
             write to",
            parent.display(),
            error.kind(),
        ))
    })
}
