//! Drives a target with clients, and times their commits.
//!
//! Times in here are nanoseconds from the start of the run.

mod client;
mod clock;
mod measured;
mod pacer;
mod samples;
mod schedule;
#[cfg(test)]
mod tests;
mod timeline;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};

use super::{EarlyEnd, Phase, Progress, Target, memory};
use clock::Clock;
use pacer::{Pacer, Timer};
use samples::Samples;
use schedule::Schedule;

pub(crate) use measured::Measured;
pub(crate) use pacer::on_thread;

const TICKS_PER_SECOND: u64 = 10;
const TICK: Duration = Duration::from_millis(1000 / TICKS_PER_SECOND);
/// What a client takes beside its loop and its samples: its task and its waiters.
const TASK_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) clients: usize,
    pub(crate) duration: Duration,
    pub(crate) warmup: Duration,
    /// The target rate, in commits a second. Without it, each client starts a commit as soon as its
    /// last is done.
    pub(crate) rate: Option<u64>,
    pub(crate) stall_timeout: Duration,
    pub(crate) timer: Timer,
}

/// What the clients of one run share.
struct Run {
    clock: Clock,
    samples: Samples,
    pacer: Option<Arc<Pacer>>,
}

type Clients = JoinSet<Result<(), EarlyEnd>>;

/// Runs the clients for their time, and then until each one's last commit is done. If the run ends
/// early, commits that outlast the grace period are left unfinished. An error means that no client
/// was started.
pub(crate) async fn run<T: Target>(
    target: &Arc<T>,
    settings: &Settings,
    phase: Phase,
    show: &(dyn Fn(Progress) + Sync),
    stop: impl Future<Output = EarlyEnd>,
) -> Result<Measured, EarlyEnd> {
    let mut stop = pin!(stop);
    if let Poll::Ready(reason) = poll_fn(|cx| Poll::Ready(stop.as_mut().poll(cx))).await {
        return Err(reason);
    }
    let duration = if phase == Phase::WarmUp { settings.warmup } else { settings.duration };
    if duration.is_zero() {
        return Ok(Measured::nothing());
    }
    let batch_bytes = samples::batch_bytes(settings.clients);
    let bytes = size_of_result(client::closed_loop::<T>) + TASK_BYTES + batch_bytes;
    memory::require_room("clients", settings.clients, bytes).map_err(EarlyEnd::Refused)?;

    let samples = Samples::new(duration, settings.clients, settings.rate.is_some());
    let clock = Clock::start(duration);
    let pace = |rate| {
        Pacer::start(Schedule::new(rate), settings.clients, &clock, settings.timer)
            .map_err(|error| EarlyEnd::Refused(format!("cannot start a thread: {error}")))
    };
    // The runtime's own timer stands still if commits block its workers.
    let ticks = pace(TICKS_PER_SECOND)?;
    let pacer = settings.rate.map(pace).transpose()?.map(Arc::new);
    let run = Arc::new(Run { clock, samples, pacer });
    let mut clients = JoinSet::new();
    for client in 0..settings.clients {
        let (target, run) = (Arc::clone(target), Arc::clone(&run));
        match run.pacer.clone() {
            None => clients.spawn(client::closed_loop(target, run, client)),
            Some(pacer) => clients.spawn(client::paced(target, run, pacer, client)),
        };
    }

    let tell = |commits: u64, is_last: bool| {
        let (clients, elapsed) = (settings.clients, Duration::from_nanos(run.clock.now()));
        if !is_last {
            tracing::debug!(%phase, clients, commits, "the load is running");
        }
        show(Progress { phase, clients, elapsed, duration, commits, is_last });
    };
    let cut = supervise(&run, &mut clients, settings, &ticks, &tell, stop).await;
    tell(run.samples.commits(), true);
    if cut.is_some() {
        run.stop();
        wind_down(&run, &mut clients, &ticks).await;
    }
    Ok(Measured { cut, ..run.samples.total(&run.clock, run.pacer.as_deref().map(Pacer::schedule)) })
}

/// Returns when the clients have finished, or with the reason to end early.
async fn supervise(
    run: &Run,
    clients: &mut Clients,
    settings: &Settings,
    ticks: &Pacer,
    tell: &(dyn Fn(u64, bool) + Sync),
    mut stop: Pin<&mut impl Future<Output = EarlyEnd>>,
) -> Option<EarlyEnd> {
    let timeout = settings.stall_timeout;
    // At a fixed rate, no commit is due for this long.
    let gap = run.pacer.as_ref().map_or(0, |pacer| pacer.schedule().due(1));
    // Commits may go on for a slot of the timeline after the last that was submitted.
    let limit = timeout.saturating_add(Duration::from_nanos(gap + run.samples.slot));
    // The stall timeout is counted in ticks, so that time spent suspended is not taken for a stall.
    let (mut commits, mut still) = (0, Duration::ZERO);
    let mut tick = pin!(ticks.next_due());
    loop {
        tokio::select! {
            biased;
            reason = &mut stop => return Some(reason),
            ended = clients.join_next() => match ended? {
                Ok(Ok(())) => {}
                Ok(Err(reason)) => return Some(reason),
                Err(error) => return Some(panicked(error)),
            },
            () = &mut tick => {
                tick.set(ticks.next_due());
                let so_far = run.samples.commits();
                still = if so_far > commits { Duration::ZERO } else { still + TICK };
                commits = so_far;
                if still > limit {
                    return Some(EarlyEnd::Stalled { waiting: clients.len(), timeout });
                }
                tell(commits, false);
            }
        }
    }
}

/// Gives the clients the grace period to finish, and then aborts them. Those that are still in
/// `clients` afterwards are blocking their threads.
async fn wind_down(run: &Run, clients: &mut Clients, ticks: &Pacer) {
    for _ in 0..2 {
        let give_up_at = run.clock.now() + clock::GRACE;
        while !clients.is_empty() && run.clock.now() < give_up_at {
            tokio::select! {
                biased;
                _ = clients.join_next() => {}
                () = ticks.next_due() => {}
            }
        }
        clients.abort_all();
    }
}

impl Run {
    /// Ends the run now.
    fn stop(&self) {
        let end = self.clock.end_now();
        self.pacer.iter().for_each(|pacer| pacer.stop(end));
    }
}

fn panicked(error: JoinError) -> EarlyEnd {
    let Ok(payload) = error.try_into_panic() else {
        return EarlyEnd::Blocked("the runtime is shutting down".into());
    };
    let text = payload.downcast_ref::<String>().map(String::as_str);
    EarlyEnd::Panicked(text.or(payload.downcast_ref().copied()).unwrap_or("no message").into())
}

/// Returns the size of what `function` returns, without calling it.
fn size_of_result<A, B, C, R>(_function: impl Fn(A, B, C) -> R) -> usize {
    size_of::<R>()
}
