//! Kills and restarts standbys on time, and tells the commit checker about it.

use std::sync::Arc;

use commitwait::Lsn;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::failure::Failure;
use crate::load::checker::CommitChecker;
use crate::load::faults::{Faults, Outage};

/// A system whose standbys can be killed.
pub trait Standbys: Send + Sync + 'static {
    fn checker(&self) -> &CommitChecker;

    /// Returns once the primary has lost the standby's vote.
    fn kill(&self, standby: usize) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Starts the standby again, with what it had stored.
    fn restart(&self, standby: usize) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Waits until a restarted standby votes, and then returns the log's end.
    fn voting(&self, standby: usize) -> impl Future<Output = Lsn> + Send;
}

/// Gives each standby a task, so that one that is slow to stop does not delay the others.
pub fn start(system: &Arc<impl Standbys>, faults: &Faults) -> JoinSet<Result<(), Failure>> {
    let (start, fault_plans) = (Instant::now(), faults.fault_plans.iter().enumerate());
    fault_plans
        .map(|(i, fault_plan)| {
            run_outages(Arc::clone(system), i, fault_plan.outages.clone(), start)
        })
        .collect()
}

async fn run_outages(
    system: Arc<impl Standbys>,
    standby: usize,
    outages: Vec<Outage>,
    start: Instant,
) -> Result<(), Failure> {
    let mut returning = JoinSet::new();
    for Outage { from, until } in outages {
        sleep_until(start + from).await;
        returning.shutdown().await;
        system.checker().disconnecting(standby);
        system.kill(standby).await?;

        let Some(until) = until else { break };
        sleep_until(start + until).await;
        system.restart(standby).await?;
        if system.checker().keeps_place(standby) {
            let system = Arc::clone(&system);
            returning.spawn(async move {
                let end = system.voting(standby).await;
                system.checker().reconnected(standby, end);
            });
        }
    }
    returning.detach_all();
    Ok(())
}
