//! `--in-memory`: a real quorum, and standbys that are tasks which only answer.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use commitwait::{Ack, AckError, Lsn, Mode, Publisher, Quorum, StandbyHandle, Watermark};
use crossbeam_utils::CachePadded;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::outages::{self, Standbys};
use super::{Background, Commit, Counts, System};
use crate::failure::Failure;
use crate::load::checker::CommitChecker;
use crate::load::faults::{Delay, Faults};
use crate::load::plan::Plan;

/// Standbys that report position 0 do not count, so the log starts above it.
const START: Lsn = Lsn::new(1);

pub struct Memory {
    quorum: Quorum,
    checker: CommitChecker,
    mode: Mode,
    record_bytes: u64,
    /// The end of the simulated log. Every commit writes it, so it has a cache line of its own.
    end: CachePadded<AtomicU64>,
    written: Publisher,
    standbys: Vec<StandbyState>,
    background: Background,
}

/// The state of a standby that survives when it is killed.
struct StandbyState {
    name: String,
    delay: Delay,
    acknowledged: Arc<Acknowledged>,
    task: Mutex<Option<JoinHandle<()>>>,
}

/// What a standby has told the quorum, by mode, kept outside the quorum in order to check it.
struct Acknowledged(CachePadded<[AtomicU64; 3]>);

impl Acknowledged {
    fn get(&self, mode: Mode) -> Lsn {
        // ORDERING: pairs with `Standby::store`.
        self.0[mode as usize].load(Acquire).into()
    }
}

impl Memory {
    pub async fn start(plan: &Plan, background: Background) -> Result<Memory, Failure> {
        let standbys =
            plan.cluster.names.iter().zip(&plan.faults.fault_plans).map(|(name, fault_plan)| {
                StandbyState {
                    name: name.clone(),
                    delay: fault_plan.delay,
                    acknowledged: Arc::new(Acknowledged(
                        [START.get(); 3].map(AtomicU64::new).into(),
                    )),
                    task: Mutex::default(),
                }
            });
        let memory = Memory {
            quorum: Quorum::new(plan.cluster.policy.clone()),
            checker: CommitChecker::new(&plan.cluster),
            // The plan has refused the levels that have no mode.
            mode: plan.args.durability.mode().unwrap_or(Mode::Flush),
            // Even an empty record has a header.
            record_bytes: plan.args.record_bytes.max(1) as u64,
            end: CachePadded::new(AtomicU64::new(START.get())),
            written: commitwait::watermark(START).0,
            standbys: standbys.collect(),
            background,
        };
        for standby in 0..memory.standbys.len() {
            memory.restart(standby).await?;
        }
        Ok(memory)
    }
}

impl Commit for Memory {
    async fn commit(&self) -> Result<(), Failure> {
        // ORDERING: positions need only be distinct.
        let lsn = Lsn::new(self.end.fetch_add(self.record_bytes, Relaxed) + self.record_bytes);
        self.written.advance(lsn);
        self.quorum.wait(lsn, self.mode).await?;
        self.checker.check(lsn, |standby| self.standbys[standby].acknowledged.get(self.mode))
    }
}

impl System for Memory {
    fn start_outages(self: &Arc<Self>, faults: &Faults) -> JoinSet<Result<(), Failure>> {
        outages::start(self, faults)
    }

    /// Returns at once: these standbys store nothing, and their late replies release no commit.
    async fn wait_for_catch_up(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts::new(Some(self.quorum.counters()), None)
    }

    async fn finish(&self, _: RangeInclusive<u64>) -> Result<(), Failure> {
        for standby in 0..self.standbys.len() {
            self.kill(standby).await?;
        }
        Ok(())
    }
}

impl Standbys for Memory {
    fn checker(&self) -> &CommitChecker {
        &self.checker
    }

    async fn kill(&self, standby: usize) -> Result<(), Failure> {
        let Some(task) = self.standbys[standby].task.lock().await.take() else { return Ok(()) };
        task.abort();
        task.await.or_else(|error| if error.is_cancelled() { Ok(()) } else { Err(error.into()) })
    }

    async fn restart(&self, standby: usize) -> Result<(), Failure> {
        let StandbyState { name, delay, acknowledged, task } = &self.standbys[standby];
        let mut task = task.lock().await;
        let (handle, stored) = (self.quorum.connect(name)?, acknowledged.get(Mode::Apply));
        let mut standby = Standby { handle, acknowledged: Arc::clone(acknowledged), stored };
        standby.store(stored)?;
        *task = Some(self.background.spawn(standby.follow(self.written.watermark(), *delay)));
        Ok(())
    }

    /// Returns at once, since the standby has already voted in `restart`.
    async fn voting(&self, _: usize) -> Lsn {
        self.written.watermark().get()
    }
}

struct Standby {
    handle: StandbyHandle,
    acknowledged: Arc<Acknowledged>,
    stored: Lsn,
}

impl Standby {
    /// Acknowledges all that is written, in order, `delay` later.
    async fn follow(mut self, log: Watermark, delay: Delay) -> Result<(), Failure> {
        let mut sent = self.stored;
        let mut in_flight = VecDeque::<(Instant, Lsn)>::new();
        loop {
            let more = log.wait(sent.get() + 1);
            let written = match in_flight.front() {
                None => more.await?,
                Some(&(arrival, lsn)) => tokio::select! {
                    biased;
                    () = sleep_until(arrival) => {
                        in_flight.pop_front();
                        self.store(lsn)?;
                        continue;
                    }
                    written = more => written?,
                },
            };
            sent = written;
            if delay.longest().is_zero() {
                self.store(sent)?;
                // Without this yield, this task and one committer would keep waking each other,
                // ahead of the rest.
                tokio::task::yield_now().await;
            } else {
                in_flight.push_back((Instant::now() + delay.draw(), sent));
            }
        }
    }

    /// Replies after the write, after the flush and after applying, as a real standby does.
    fn store(&mut self, lsn: Lsn) -> Result<(), AckError> {
        let stored = std::mem::replace(&mut self.stored, lsn);
        for (mode, ack) in [
            (Mode::Write, Ack { write: lsn, flush: stored, apply: stored }),
            (Mode::Flush, Ack { write: lsn, flush: lsn, apply: stored }),
            (Mode::Apply, Ack::applied(lsn)),
        ] {
            // ORDERING: this store comes before the acknowledgement, so the checker never takes a
            // correct release for an early one.
            self.acknowledged.0[mode as usize].store(lsn.get(), Release);
            self.handle.ack(ack)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_quorum_that_passes_over_a_restarted_standby_is_caught() {
        let plan = Plan::of(&[
            "--in-memory",
            "--policy=a,b",
            "--slow-standby=a=10ms",
            "--kill-standby=a@1s",
            "--restart-standby=a@3s",
        ]);
        let memory = Arc::new(Memory::start(&plan, Background::new().0).await.unwrap());
        let _outages = memory.start_outages(&plan.faults);
        memory.quorum.set_policy("ANY 1 (a, b)".parse().unwrap());
        for is_away in [false, true, false] {
            let checked = memory.commit().await;
            assert_eq!(checked.is_ok(), is_away, "{checked:?}");
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}
