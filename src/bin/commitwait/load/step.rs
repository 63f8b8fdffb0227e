//! A step: the run for one number of clients, from a clean start to the final checks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::measure::{self, EarlyEnd, Load, Measured};
use super::plan::Plan;
use super::report::Report;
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
    let step = Step { plan, clients, signals };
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
    clients: usize,
    signals: &'a Signals,
}

impl Step<'_> {
    async fn run(&self, system: impl System) -> Result<Report, Failure> {
        let system = Arc::new(system);
        // The warm-up is a run of its own, so that nothing of it is under way when counting starts.
        let warm_up = self.warm_up(&system).await?;
        system.wait_for_catch_up().await?;
        let before = system.counts();
        let interrupted = self.signals.is_stopping().then_some(EarlyEnd::Interrupted);
        let measured = match warm_up.cut.or(interrupted) {
            Some(cut) => Measured::nothing(Some(cut))?,
            None => self.measure(&system).await?,
        };

        system.wait_for_catch_up().await?;
        let counts = system.counts().since(&before);
        let commits = warm_up.commits + measured.commits;
        system.finish(commits..=commits + warm_up.unfinished + measured.unfinished).await?;
        let (rate, take_over) = (self.plan.args.rate, system.take_over_figures());
        Ok(Report { clients: self.clients, rate, measured, counts, take_over })
    }

    async fn warm_up(&self, system: &Arc<impl System>) -> Result<Measured, Failure> {
        if self.plan.args.warmup.is_zero() {
            return Measured::nothing(None);
        }
        let load = self.load("warming up", self.plan.args.warmup);
        measure::run(system, &load, async {
            self.signals.stopping().await;
            Ok(EarlyEnd::Interrupted)
        })
        .await
    }

    async fn measure(&self, system: &Arc<impl System>) -> Result<Measured, Failure> {
        let Plan { args, faults, .. } = self.plan;
        let mut outages = system.start_outages(faults);
        let lost = async {
            join(&mut outages).await?;
            let Some(loss) = &faults.loss else { return std::future::pending().await };
            Ok(EarlyEnd::Blocked(loss.clone()))
        };
        let cut = async {
            tokio::select! {
                () = self.signals.stopping() => Ok(EarlyEnd::Interrupted),
                lost = lost => lost,
            }
        };
        let measured = measure::run(system, &self.load("measuring", args.duration), cut).await?;
        match measured.cut {
            Some(_) => outages.shutdown().await,
            // A standby that is restarted at the last moment must catch up too.
            None => join(&mut outages).await?,
        }
        Ok(measured)
    }

    fn load(&self, phase: &'static str, duration: Duration) -> Load {
        let (rate, stall_timeout) = (self.plan.args.rate, self.plan.stall_timeout());
        Load {
            phase,
            clients: self.clients,
            duration,
            rate,
            stall_timeout,
            timer: measure::on_thread,
        }
    }
}

async fn join(tasks: &mut JoinSet<Result<(), Failure>>) -> Result<(), Failure> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}
