//! A step: the run for one number of clients, from a clean start to the final checks.

use std::future::pending;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use commitwait::load::{EarlyEnd, Load, Phase, Report, Target};
use tokio::task::JoinSet;

use super::describe;
use super::output::failure_of;
use super::plan::Plan;
use super::system::{Background, Local, Memory, Pipeline, System};
use crate::failure::Failure;
use crate::process::shutdown::Signals;

/// Runs a step on a runtime of its own, with new logs under `dir`, or in memory if there is none.
pub fn run(
    plan: &Plan,
    clients: usize,
    dir: Option<&Path>,
    signals: &Signals,
) -> Result<Report, Failure> {
    // These are dropped in reverse order, so that whatever has the logs open ends before they are
    // removed.
    let logs = dir.map(tempfile::tempdir_in).transpose()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;

    let (background, failed) = Background::new();
    let step =
        Step { plan, load: plan.args.load(clients, signals).stall_timeout(plan.stall_timeout()) };
    let run = async {
        match logs.as_ref().map(|logs| logs.path()) {
            None => step.run(Memory::start(plan, background).await?).await,
            Some(dir) if plan.cluster.names.is_empty() => {
                step.run(Local::start(plan, dir, background)?).await
            }
            Some(dir) => step.run(Pipeline::start(plan, dir, background).await?).await,
        }
    };
    runtime.block_on(async {
        tokio::select! {
            biased;
            failure = failed => Err(failure),
            report = run => report,
        }
    })
}

struct Step<'a> {
    plan: &'a Plan,
    load: Load,
}

impl Step<'_> {
    async fn run(&self, system: impl System) -> Result<Report, Failure> {
        let system = Arc::new(system);
        let target = Arc::new(Checked { system: Arc::clone(&system), failure: Mutex::default() });
        let warm_up = target.check(self.load.run_phase(Phase::WarmUp, &target, pending()).await)?;
        system.wait_for_catch_up().await?;
        let before = system.counts();
        let report = self.measure(&target).await?;

        system.wait_for_catch_up().await?;
        let counts = system.counts().since(&before);
        let commits = warm_up.commits() + report.commits();
        system.finish(commits..=commits + warm_up.unfinished() + report.unfinished()).await?;
        let report = describe::settings(report, self.plan);
        let report = describe::take_over(report, self.plan, system.take_over_figures());
        Ok(describe::counts(report, counts))
    }

    async fn measure(&self, target: &Arc<Checked<impl System>>) -> Result<Report, Failure> {
        let faults = &self.plan.faults;
        let mut outages = target.system.start_outages(faults);
        let lost = async {
            match (join(&mut outages).await, &faults.loss) {
                (Err(failure), _) => EarlyEnd::Blocked(target.keep(failure).into()),
                (Ok(()), Some(loss)) => EarlyEnd::Blocked(loss.clone()),
                (Ok(()), None) => pending().await,
            }
        };
        let report = target.check(self.load.run_phase(Phase::Measure, target, lost).await)?;
        match report.early_end() {
            Some(_) => outages.shutdown().await,
            // A standby that is restarted at the last moment must catch up too.
            None => join(&mut outages).await?,
        }
        Ok(report)
    }
}

/// A system under load, with its first failure. A report has only an error's text, and the exit
/// code depends on its kind.
struct Checked<S> {
    system: Arc<S>,
    failure: Mutex<Option<Failure>>,
}

impl<S> Checked<S> {
    fn keep(&self, failure: Failure) -> &'static str {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(failure);
        "the system has failed"
    }

    /// Returns `report` unless the system has failed, in which case its figures cannot be trusted.
    fn check(&self, report: Report) -> Result<Report, Failure> {
        let failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        match (failure, report.early_end()) {
            (Some(failure), _) => Err(failure),
            (None, None | Some(EarlyEnd::Interrupted | EarlyEnd::Blocked(_))) => Ok(report),
            (None, Some(reason)) => Err(failure_of(reason)),
        }
    }
}

impl<S: System> Target for Checked<S> {
    type Error = &'static str;

    async fn commit(&self, _: usize) -> Result<(), &'static str> {
        self.system.commit().await.map_err(|failure| self.keep(failure))
    }
}

async fn join(tasks: &mut JoinSet<Result<(), Failure>>) -> Result<(), Failure> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}
