//! The whole pipeline: a primary and its standbys, each with a real log, over loopback.

use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use commitwait::replication::{Durability, Listen, Primary, Standby};
use commitwait::{Lsn, Quorum, SyncState};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::outages::{self, Standbys};
use super::replica::{POLL, Replica, url_of};
use super::succession::Succession;
use super::{Background, Commit, Counts, System, TakeOverFigures, relay};
use crate::failure::Failure;
use crate::load::checker::{CommitChecker, check_flushed};
use crate::load::faults::Faults;
use crate::load::memory::require_room;
use crate::load::plan::Plan;

/// Each log is trimmed to about this, so that a long run does not fill the disk.
const RETAIN_BYTES: u64 = 64 << 20;
/// How much more the primary keeps for a standby that is slow, or is to come back.
const HELD_BYTES: u64 = 16 << 30;
/// What a standby takes: its log's buffers, the stacks of its threads, and its connection.
const STANDBY_BYTES: usize = 24 << 20;
const LOOPBACK: &str = "127.0.0.1:0";

pub struct Pipeline {
    /// The first primary.
    primary: Primary,
    replicas: Vec<Replica>,
    /// The checker of the first primary's commits.
    checker: CommitChecker,
    succession: Option<Succession>,
    durability: Durability,
    record: Vec<u8>,
    stall_timeout: Duration,
    background: Background,
}

/// Lets every standby in. Only Linux can keep other users out with no password, and the logs hold
/// only random bytes.
fn for_standbys(listen: Listen) -> Listen {
    listen.max_connections(Quorum::MAX_STANDBYS).allow_no_password(!cfg!(target_os = "linux"))
}

impl Pipeline {
    pub async fn start(plan: &Plan, dir: &Path, background: Background) -> Result<Self, Failure> {
        let Plan { args, cluster, faults } = plan;
        let check_room = || {
            require_room("--standbys", cluster.names.len(), STANDBY_BYTES).map_err(Failure::Failed)
        };
        check_room()?;
        let options = args.log_options();
        let mut succession = faults.take_over.map(|planned| Succession::new(planned, cluster));
        let builder = Primary::builder(dir.join("primary"))
            .log_options(options.clone())
            .retain_bytes(RETAIN_BYTES)
            .max_held_bytes(HELD_BYTES)
            .policy(cluster.policy.clone())
            .send_early(!args.no_send_early)
            .listen(for_standbys(Listen::on(LOOPBACK)));
        let primary = match &succession {
            Some(it) if it.plan.kills_primary => it.killable.open(builder).await?,
            _ => builder.open().await?,
        };
        let direct = primary.local_addr();
        let direct = direct.ok_or_else(|| Failure::Failed("the primary has no address".into()))?;
        // The next primary's address is bound now, since every standby's URL lists it.
        let mut next = faults.take_over.map(|_| TcpListener::bind(LOOPBACK)).transpose()?;
        let mut primaries = vec![direct];
        primaries.extend(next.as_ref().map(TcpListener::local_addr).transpose()?);

        // The standbys start one at a time, since the order in which they connect breaks ties under
        // FIRST.
        let mut replicas = Vec::new();
        for (number, (name, fault_plan)) in
            cluster.names.iter().zip(&faults.fault_plans).enumerate()
        {
            let is_delayed = !fault_plan.delay.longest().is_zero();
            let mut hosts = primaries.clone();
            for host in hosts.iter_mut().filter(|_| is_delayed) {
                *host = relay::start(*host, fault_plan.delay, &background).await?;
            }
            let id = format!("standby_{number}");
            let mut builder = Standby::builder(dir.join(&id), url_of(&hosts)?, name)
                .log_options(options.clone())
                .retain_bytes(RETAIN_BYTES);
            if let Some(Succession { plan, slots, .. }) = &mut succession {
                let socket = next.take_if(|_| number == plan.standby);
                if is_delayed && socket.is_none() {
                    slots.push(id.clone());
                    builder = builder.slot(&id);
                }
                let listen = socket.map_or_else(|| Listen::on(LOOPBACK), Listen::on_socket);
                builder = builder.max_held_bytes(HELD_BYTES).listen(for_standbys(listen));
            }
            let builder = if fault_plan.comes_back() { builder.slot(id) } else { builder };
            let first = primary.wal().append([]).await?.end;
            let stall_timeout = plan.stall_timeout() + fault_plan.delay.longest();
            let replica = Replica::start(name, builder, first, stall_timeout, &background).await;
            // The allocator reserves room for each new thread, so memory can run out all the same.
            replicas.push(replica.or_else(|failure| check_room().and(Err(failure)))?);
        }
        for replica in replicas.iter().filter(|_| succession.is_some()) {
            replica.wait_until_counted(plan.stall_timeout()).await?;
        }
        Ok(Pipeline {
            primary,
            replicas,
            checker: CommitChecker::new(cluster),
            succession,
            durability: args.durability,
            record: plan.record(),
            stall_timeout: plan.stall_timeout(),
            background,
        })
    }

    /// Returns the new primary, once there has been a take-over.
    fn successor(&self) -> Option<&Primary> {
        self.succession.as_ref()?.successor()
    }

    fn leader(&self) -> &Primary {
        self.successor().unwrap_or(&self.primary)
    }

    /// Commits at whichever primary leads. A commit that the take-over fails is made again.
    async fn commit_through(&self, succession: &Succession) -> Result<(), Failure> {
        if succession.successor().is_none() {
            match self.primary.commit(&self.record, self.durability).await {
                Ok(commit) => {
                    succession.note_commit(commit.lsn(), false);
                    return self.check(commit.lsn()).await;
                }
                Err(error) => succession.redirect(error).await?,
            }
        }
        let primary = self.leader();
        let lsn = primary.commit(&self.record, self.durability).await?.lsn();
        succession.note_commit(lsn, true);
        check_flushed(primary.wal(), lsn)?;
        let Some(mode) = self.durability.mode() else { return Ok(()) };
        let position = |node: usize| match node == succession.plan.standby {
            true => primary.wal().flushed().get(),
            false => self.replicas[node].position(mode),
        };
        succession.checker.check(lsn, position).or_else(|_| {
            self.replicas.iter().for_each(Replica::refresh_log);
            succession.checker.check(lsn, position)
        })
    }

    /// Checks a commit that the first primary has acknowledged.
    async fn check(&self, lsn: Lsn) -> Result<(), Failure> {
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

    /// Has the planned standby take over when its time comes, counted from `start`.
    async fn take_over_on_time(self: Arc<Self>, start: Instant) -> Result<(), Failure> {
        let Some(succession) = &self.succession else { return Ok(()) };
        sleep_until(start + succession.plan.at).await;
        succession.note_start();
        // The standbys leave the old primary in any order, so under FIRST a spare may now release a
        // commit in place of any of them.
        (0..self.replicas.len()).for_each(|standby| self.checker.disconnecting(standby));
        // The take-over has a task of its own, so that an interrupt does not leave it half done.
        let pipeline = Arc::clone(&self);
        let take_over = self.background.spawn(async move {
            let Some(succession) = &pipeline.succession else { return Ok(()) };
            succession.run(&pipeline.primary, &pipeline.replicas).await
        });
        Ok(take_over.await?)
    }

    /// Waits until the primary's view of a standby, if it has one, is as `wanted`.
    async fn wait_for(&self, standby: usize, wanted: impl Fn(Option<SyncState>) -> bool) {
        let name = &self.replicas[standby].name;
        let state = || {
            let streams = self.leader().status().streams;
            streams.iter().find(|stream| stream.name == *name).map(|stream| stream.state)
        };
        while !wanted(state()) {
            sleep(POLL).await;
        }
    }
}

impl Commit for Pipeline {
    async fn commit(&self) -> Result<(), Failure> {
        if let Some(succession) = &self.succession {
            // The box keeps this future small in runs that have no take-over.
            return Box::pin(self.commit_through(succession)).await;
        }
        let lsn = self.primary.commit(&self.record, self.durability).await?.lsn();
        self.check(lsn).await
    }
}

impl System for Pipeline {
    fn start_outages(self: &Arc<Self>, faults: &Faults) -> JoinSet<Result<(), Failure>> {
        let mut tasks = outages::start(self, faults);
        if let Some(succession) = &self.succession {
            succession.note_load_start();
            tasks.spawn(Arc::clone(self).take_over_on_time(Instant::now()));
        }
        tasks
    }

    /// Waits until every live standby has every record. A standby checks each record as it stores
    /// it. After a take-over, this first checks that no commit was lost.
    async fn wait_for_catch_up(&self) -> Result<(), Failure> {
        if let Some(succession) = &self.succession {
            succession.wait_if_started().await;
            succession.check_nothing_lost(&self.primary)?;
        }
        let end = self.leader().wal().end();
        self.leader().wal().wait(end).await?;
        // A standby applies only what is released, and the policy may no longer be met.
        let released = self.leader().status().released.flush;
        for replica in &self.replicas {
            replica.catch_up(released, end, self.stall_timeout).await?;
        }
        Ok(())
    }

    fn counts(&self) -> Counts {
        let counts = |primary: &Primary| {
            let quorum = self.durability.mode().map(|_| primary.quorum_counters());
            Counts::new(quorum, Some(primary.wal().counters()))
        };
        let first = counts(&self.primary);
        self.successor().map_or(first, |successor| first.plus(&counts(successor)))
    }

    fn take_over_figures(&self) -> Option<TakeOverFigures> {
        self.succession.as_ref()?.figures()
    }

    async fn finish(&self, _: RangeInclusive<u64>) -> Result<(), Failure> {
        for replica in &self.replicas {
            replica.stop().await?;
        }
        self.primary.shutdown().await?;
        if let Some(successor) = self.successor() {
            successor.shutdown().await?;
        }
        Ok(())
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
        self.leader().wal().end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_failure(result: &Result<(), Failure>, start: &str) -> bool {
        matches!(result, Err(Failure::Failed(message)) if message.starts_with(start))
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_spare_counts_at_the_old_primary_once_the_change_has_begun() {
        for flag in ["--take-over", "--switchover"] {
            let dir = tempfile::tempdir().unwrap();
            let plan = Plan::of(&["--policy", "FIRST 2 (a, b, c)", flag, "b@0s"]);
            let pipeline = Pipeline::start(&plan, dir.path(), Background::new().0).await.unwrap();
            let pipeline = Arc::new(pipeline);
            let passes = |positions: [u64; 3]| {
                pipeline.checker.check(Lsn::new(10), |standby| positions[standby].into()).is_ok()
            };
            assert!(!passes([0, 10, 10]) && !passes([10, 0, 10]), "{flag}");
            Arc::clone(&pipeline).take_over_on_time(Instant::now()).await.unwrap();
            assert!(pipeline.successor().is_some(), "{flag}");
            assert!(passes([0, 10, 10]) && passes([10, 0, 10]), "{flag}");
            assert!(!passes([0, 10, 0]), "{flag}");
        }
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
