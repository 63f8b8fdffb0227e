//! Drives a target with clients, and times their commits.
//!
//! Times in here are nanoseconds from the start of the run.

mod client;
mod clock;
mod pacer;
mod progress;
mod samples;
mod schedule;
#[cfg(test)]
mod tests;
mod timeline;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use super::memory;
use crate::failure::Failure;
use clock::Clock;
use pacer::{Pacer, Timer};
use progress::Progress;
use samples::Samples;
use schedule::Schedule;

pub use pacer::on_thread;
pub use samples::Measured;

const TICK: Duration = Duration::from_millis(100);
/// What a client takes beside its commit and its samples: its loop, its task and its waiters.
const TASK_BYTES: usize = 1024;

/// What the clients commit to.
pub trait Target: Send + Sync + 'static {
    /// Commits one record, and checks that it has the durability asked for.
    fn commit(&self) -> impl Future<Output = Result<(), Failure>> + Send;
}

pub struct Load {
    /// What this run is for, such as "warming up".
    pub phase: &'static str,
    pub clients: usize,
    pub duration: Duration,
    /// The target rate, in commits a second. Without it, each client starts a commit as soon as its
    /// last is done.
    pub rate: Option<u64>,
    /// It is a stall if no commit at all completes for this long. A single client that is never
    /// woken becomes one too, once the others have finished.
    pub stall_timeout: Duration,
    pub timer: Timer,
}

/// Why a run ended early. Its figures still hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EarlyEnd {
    Interrupted,
    /// No more commits can complete, for this reason.
    Blocked(String),
}

impl fmt::Display for EarlyEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            EarlyEnd::Interrupted => "interrupted",
            EarlyEnd::Blocked(reason) => reason,
        })
    }
}

/// What the clients of one run share.
struct Run {
    clock: Clock,
    samples: Samples,
    pacer: Option<Arc<Pacer>>,
}

/// Runs the clients for their time, and then until each one's last commit is done. If `cut` ends
/// first, so does their time, and commits that outlast the grace period are left unfinished.
pub async fn run(
    target: &Arc<impl Target>,
    load: &Load,
    cut: impl Future<Output = Result<EarlyEnd, Failure>>,
) -> Result<Measured, Failure> {
    let client_bytes = size_of_val(&target.commit()) + TASK_BYTES + samples::BATCH_BYTES_MAX;
    memory::require_room("--clients", load.clients, client_bytes)?;
    let samples = Samples::new(load.duration)?;
    let clock = Clock::start(load.duration);
    let pace = |rate| Pacer::start(Schedule::new(rate), load.clients, &clock, load.timer);
    let pacer = load.rate.map(pace).transpose()?.map(Arc::new);
    let run = Arc::new(Run { clock, samples, pacer });
    let mut clients = JoinSet::new();
    for number in 0..load.clients as u64 {
        let (target, run) = (Arc::clone(target), Arc::clone(&run));
        match run.pacer.clone() {
            None => clients.spawn(client::closed_loop(target, run)),
            Some(pacer) => clients.spawn(client::paced(target, run, pacer, number)),
        };
    }

    let cut = supervise(&run, &mut clients, load, cut).await?;
    clients.shutdown().await;
    Ok(run.samples.total(&run.clock, run.pacer.as_deref().map(Pacer::schedule), cut))
}

/// Returns when the clients have finished, or are to be given up.
async fn supervise(
    run: &Run,
    clients: &mut JoinSet<Result<(), Failure>>,
    load: &Load,
    cutting: impl Future<Output = Result<EarlyEnd, Failure>>,
) -> Result<Option<EarlyEnd>, Failure> {
    let (mut cutting, mut cut) = (pin!(cutting), None);
    let mut progress = Some(Progress(load));
    let mut ticks = interval(TICK);
    // The stall timeout is counted in ticks, so that time spent suspended is not taken for a stall.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut commits, mut still) = (0, Duration::ZERO);
    let mut give_up_at = u64::MAX;
    loop {
        tokio::select! {
            biased;
            reason = &mut cutting, if cut.is_none() => {
                (cut, progress) = (Some(reason?), None);
                give_up_at = run.clock.now() + clock::GRACE;
                run.stop();
            }
            ended = clients.join_next() => match ended {
                Some(result) => result??,
                None => return Ok(cut),
            },
            _ = ticks.tick() => {
                let so_far = run.samples.commits();
                still = if so_far > commits { Duration::ZERO } else { still + TICK };
                commits = so_far;
                if run.clock.now() >= give_up_at {
                    return Ok(cut);
                } else if still > load.stall_timeout && cut.is_none() {
                    return Err(stall(clients.len(), load.stall_timeout));
                } else if let Some(progress) = &progress {
                    progress.show(Duration::from_nanos(run.clock.now()), commits);
                }
            }
        }
    }
}

impl Run {
    /// Ends the run now.
    fn stop(&self) {
        let end = self.clock.end_now();
        self.pacer.iter().for_each(|pacer| pacer.stop(end));
    }
}

fn stall(clients: usize, stall_timeout: Duration) -> Failure {
    Failure::Failed(format!(
        "stall: {clients} clients are waiting, and no commit has completed for {stall_timeout:?}"
    ))
}
