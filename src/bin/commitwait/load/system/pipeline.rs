//! The whole pipeline: a primary and its standbys, each with a real log, over loopback.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use commitwait::replication::{Durability, Listen, Primary, Standby};
use commitwait::{Lsn, Quorum, SyncState};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::outages::{self, Standbys};
use super::replica::Replica;
use super::{Background, Counts, System, relay};
use crate::failure::Failure;
use crate::load::checker::{CommitChecker, check_flushed};
use crate::load::faults::Faults;
use crate::load::measure::Target;
use crate::load::plan::Plan;

/// Each log is trimmed to about this, so that a long run does not fill the disk.
const RETAIN_BYTES: u64 = 64 << 20;
/// How much more the primary keeps for a standby that is slow, or is to come back.
const HELD_BYTES: u64 = 16 << 30;
/// How often the primary's status is read, while a standby leaves or comes back.
const POLL: Duration = Duration::from_millis(2);

pub struct Pipeline {
    primary: Primary,
    replicas: Vec<Replica>,
    checker: CommitChecker,
    durability: Durability,
    record: Vec<u8>,
    stall_timeout: Duration,
}

impl Pipeline {
    pub async fn start(plan: &Plan, dir: &Path, background: Background) -> Result<Self, Failure> {
        let Plan { args, cluster, faults } = plan;
        let options = args.log_options();
        let primary = Primary::builder(dir.join("primary"))
            .log_options(options.clone())
            .retain_bytes(RETAIN_BYTES)
            .max_held_bytes(HELD_BYTES)
            .policy(cluster.policy.clone())
            .send_early(!args.no_send_early)
            .listen(Listen::on("127.0.0.1:0").max_connections(Quorum::MAX_STANDBYS))
            .open()
            .await?;
        let direct = primary.local_addr();
        let direct = direct.ok_or_else(|| Failure::Failed("the primary has no address".into()))?;

        // The standbys start one at a time, since the order in which they connect breaks ties under
        // FIRST.
        let mut replicas = Vec::new();
        for (number, (name, fault_plan)) in
            cluster.names.iter().zip(&faults.fault_plans).enumerate()
        {
            let address = if fault_plan.delay.longest().is_zero() {
                direct
            } else {
                relay::start(direct, fault_plan.delay, &background).await?
            };
            let id = format!("standby_{number}");
            let builder = Standby::builder(dir.join(&id), address.into(), name)
                .log_options(options.clone())
                .retain_bytes(RETAIN_BYTES);
            let builder = if fault_plan.comes_back() { builder.slot(id) } else { builder };
            let first = primary.wal().append([]).await?.end;
            let stall_timeout = plan.stall_timeout() + fault_plan.delay.longest();
            replicas.push(Replica::start(name, builder, first, stall_timeout, &background).await?);
        }
        Ok(Pipeline {
            primary,
            replicas,
            checker: CommitChecker::new(cluster),
            durability: args.durability,
            record: plan.record(),
            stall_timeout: plan.stall_timeout(),
        })
    }

    /// Waits until the primary's view of a standby, if it has one, is as `wanted`.
    async fn wait_for(&self, standby: usize, wanted: impl Fn(Option<SyncState>) -> bool) {
        let name = &self.replicas[standby].name;
        let state = || {
            let streams = self.primary.status().streams;
            streams.iter().find(|stream| stream.name == *name).map(|stream| stream.state)
        };
        while !wanted(state()) {
            sleep(POLL).await;
        }
    }
}

impl Target for Pipeline {
    async fn commit(&self) -> Result<(), Failure> {
        let lsn = self.primary.commit(&self.record, self.durability).await?.lsn();
        if self.durability != Durability::Off {
            check_flushed(self.primary.wal(), lsn)?;
        }
        let Some(mode) = self.durability.mode() else { return Ok(()) };
        let check = || self.checker.check(lsn, |standby| self.replicas[standby].position(mode));
        let Err(early) = check() else { return Ok(()) };
        // A standby can acknowledge a moment before its restart has returned.
        let mut has_restarted = false;
        for replica in &self.replicas {
            has_restarted |= replica.finish_restart().await;
        }
        if has_restarted { check() } else { Err(early) }
    }
}

impl System for Pipeline {
    fn start_outages(self: &Arc<Self>, faults: &Faults) -> JoinSet<Result<(), Failure>> {
        outages::start(self, faults)
    }

    /// Waits until every live standby has every record. A standby checks each record as it stores
    /// it.
    async fn wait_for_catch_up(&self) -> Result<(), Failure> {
        let end = self.primary.wal().end();
        self.primary.wal().wait(end).await?;
        for replica in &self.replicas {
            replica.catch_up(end, self.stall_timeout).await?;
        }
        Ok(())
    }

    fn counts(&self) -> Counts {
        let quorum = self.durability.mode().map(|_| self.primary.quorum_counters());
        Counts::new(quorum, Some(self.primary.wal().counters()))
    }

    async fn finish(&self, _: RangeInclusive<u64>) -> Result<(), Failure> {
        for replica in &self.replicas {
            replica.stop().await?;
        }
        Ok(self.primary.shutdown().await?)
    }
}

impl Standbys for Pipeline {
    fn checker(&self) -> &CommitChecker {
        &self.checker
    }

    async fn kill(&self, standby: usize) -> Result<(), Failure> {
        let replica = &self.replicas[standby];
        replica.stop().await?;
        timeout(self.stall_timeout, self.wait_for(standby, |state| state.is_none())).await.map_err(
            |_| Failure::Failed(format!("stall: the primary has not seen {} go", replica.name)),
        )
    }

    async fn restart(&self, standby: usize) -> Result<(), Failure> {
        self.replicas[standby].restart().await
    }

    async fn voting(&self, standby: usize) -> Lsn {
        self.wait_for(standby, |state| state.is_some_and(|state| state != SyncState::Async)).await;
        self.primary.wal().end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_failure(result: &Result<(), Failure>, start: &str) -> bool {
        matches!(result, Err(Failure::Failed(message)) if message.starts_with(start))
    }

    #[tokio::test]
    async fn both_checks_can_fail_around_a_death() {
        let dir = tempfile::tempdir().unwrap();
        let plan = Plan::of(&["--policy", "ANY 2 (a, b)"]);
        let mut pipeline = Pipeline::start(&plan, dir.path(), Background::new().0).await.unwrap();
        pipeline.checker.disconnecting(0);
        pipeline.kill(0).await.unwrap();
        pipeline.primary.set_policy("b".parse().unwrap()).await.unwrap();
        assert!(is_failure(&pipeline.commit().await, "early release"));
        pipeline.wait_for_catch_up().await.unwrap();

        // The standby comes back, but can no longer get the record that it missed.
        pipeline.primary.shutdown().await.unwrap();
        pipeline.restart(0).await.unwrap();
        pipeline.stall_timeout = Duration::from_millis(10);
        assert!(is_failure(&pipeline.wait_for_catch_up().await, "stall: the standby a"));
    }
}
