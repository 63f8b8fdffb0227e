//! Carries out a take-over, sends the clients to the new primary, and checks that nothing is lost.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use commitwait::Lsn;
use commitwait::replication::{Primary, StreamKind, TakeOver};
use commitwait::wal::CommitError;
use tokio::sync::SetOnce;

use super::killable::Killable;
use super::pause::PauseTimer;
use super::replica::{Replica, url_of};
use crate::failure::Failure;
use crate::load::checker::CommitChecker;
use crate::load::cluster::Cluster;
use crate::load::take_over::PlannedTakeOver;

pub struct Succession {
    pub plan: PlannedTakeOver,
    /// The checker of the new primary's commits.
    pub checker: CommitChecker,
    /// Runs the first primary, if that is to be killed.
    pub killable: Killable,
    /// The slots that the new primary keeps for standbys that are slow to reach it.
    pub slots: Vec<String>,
    successor: SetOnce<Successor>,
    tally: Mutex<Tally>,
}

struct Successor {
    primary: Primary,
    /// The end of its log before any client had written to it.
    inherited: Lsn,
}

struct Tally {
    timer: PauseTimer,
    /// The furthest commit that the old primary has acknowledged.
    acknowledged: Lsn,
    figures: TakeOverFigures,
}

/// What a take-over did to the clients.
#[derive(Clone, Copy, Default)]
pub struct TakeOverFigures {
    /// This is `None` if the new primary has made no commit.
    pub pause: Option<Duration>,
    /// The commits that the old primary acknowledged, those of the warm-up included.
    pub commits_before: u64,
    /// The commits that the new primary acknowledged.
    pub commits_after: u64,
    /// The attempts that the old primary ended with an unknown outcome.
    pub unknown: u64,
}

impl Succession {
    pub fn new(plan: PlannedTakeOver, cluster: &Cluster) -> Succession {
        let timer = PauseTimer::new(Instant::now());
        let tally = Tally { timer, acknowledged: Lsn::ZERO, figures: TakeOverFigures::default() };
        Succession {
            plan,
            checker: CommitChecker::after_take_over(cluster, plan.standby),
            killable: Killable::default(),
            slots: Vec::new(),
            successor: SetOnce::new(),
            tally: Mutex::new(tally),
        }
    }

    /// Returns the new primary, once it is open.
    pub fn successor(&self) -> Option<&Primary> {
        self.successor.get().map(|successor| &successor.primary)
    }

    /// Notes that the measured load starts, so that no time before it counts as a pause.
    pub fn note_load_start(&self) {
        self.tally().timer = PauseTimer::new(Instant::now());
    }

    /// Notes that [`run`](Self::run) is about to be called. From now on, the old primary may fail
    /// commits.
    pub fn note_start(&self) {
        self.tally().timer.start();
    }

    /// Makes the planned standby the primary in place of `old`, and shuts `old` down.
    pub async fn run(&self, old: &Primary, replicas: &[Replica]) -> Result<(), Failure> {
        let candidate = &replicas[self.plan.standby];
        let standby = candidate.retire().await;
        for slot in &self.slots {
            standby.create_slot(slot, StreamKind::Physical).await?;
        }
        let mut hosts = Vec::from_iter(old.local_addr());
        for replica in replicas {
            hosts.extend(replica.address_if_running().await);
        }
        let request = TakeOver::new(url_of(&hosts)?);
        if self.plan.kills_primary {
            self.killable.kill(old).await?;
        }
        let primary = standby.take_over(&request).await.map_err(|error| {
            Failure::Failed(format!("{} could not take over: {error}", candidate.name))
        })?;
        self.install(primary)?;
        tracing::debug!(name = candidate.name, "the clients have a new primary");
        Ok(old.shutdown().await?)
    }

    /// Sends the clients to `primary`.
    fn install(&self, primary: Primary) -> Result<(), Failure> {
        let successor = Successor { inherited: primary.wal().end(), primary };
        self.successor.set(successor).map_err(|_| Failure::Failed("a second take-over".into()))
    }

    /// Waits for the take-over, if it has started, and returns whether it has.
    pub async fn wait_if_started(&self) -> bool {
        let has_started = self.tally().timer.has_started();
        if has_started {
            self.successor.wait().await;
        }
        has_started
    }

    /// Takes the error of a commit at the old primary. It returns once the commit can be made again
    /// at the new one, or fails if no take-over explains the error.
    pub async fn redirect(&self, error: CommitError) -> Result<(), Failure> {
        if !self.wait_if_started().await {
            return Err(error.into());
        }
        self.tally().figures.unknown += u64::from(matches!(error, CommitError::Unknown(_)));
        Ok(())
    }

    pub fn note_commit(&self, lsn: Lsn, is_by_new_primary: bool) {
        let mut tally = self.tally();
        tally.timer.note_commit(Instant::now(), is_by_new_primary);
        if is_by_new_primary {
            tally.figures.commits_after += 1;
        } else {
            tally.figures.commits_before += 1;
            tally.acknowledged = tally.acknowledged.max(lsn);
        }
    }

    /// Fails unless the new primary opened with every commit that `old` has acknowledged. Its log must
    /// have reached the furthest of them, and have the same history up to there.
    pub fn check_nothing_lost(&self, old: &Primary) -> Result<(), Failure> {
        let Some(Successor { primary, inherited }) = self.successor.get() else { return Ok(()) };
        let lsn = self.tally().acknowledged;
        let (acknowledged, found) = (old.position(lsn), primary.position(lsn));
        let problem = if lsn > *inherited {
            format!("opened with a log that ends at {inherited}")
        } else if lsn != Lsn::ZERO && found != acknowledged {
            format!("has another history there: {found} in place of {acknowledged}")
        } else {
            return Ok(());
        };
        Err(Failure::Failed(format!(
            "lost commit: the old primary acknowledged {lsn}, and the new one {problem}"
        )))
    }

    /// Returns the figures, if the take-over has happened.
    pub fn figures(&self) -> Option<TakeOverFigures> {
        let tally = self.tally();
        self.successor().map(|_| TakeOverFigures { pause: tally.timer.pause(), ..tally.figures })
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use commitwait::Policy;
    use commitwait::replication::{Durability, Listen, Standby};

    use super::*;
    use crate::load::plan::Plan;

    fn succession() -> Succession {
        let plan = Plan::of(&["--take-over", "s1@1s"]);
        Succession::new(plan.faults.take_over.unwrap(), &plan.cluster)
    }

    #[tokio::test]
    async fn a_lost_commit_is_caught() {
        let (here, there) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let old = Primary::builder(&here).policy(Policy::none()).listen(Listen::on("127.0.0.1:0"));
        let old = old.open().await.unwrap();
        let standby = Standby::builder(&there, old.local_addr().unwrap().into(), "s1");
        let standby = standby.open().await.unwrap();
        let kept = old.commit("kept", Durability::Local).await.unwrap().lsn();
        standby.applied().wait(kept).await.unwrap();
        standby.shutdown().await.unwrap();
        let lost = old.commit("lost", Durability::Local).await.unwrap().lsn();
        let new = Primary::builder(&there).policy(Policy::none()).promote(true);
        let new = new.open().await.unwrap();

        let check = |acknowledged| {
            let succession = succession();
            succession.install(new.clone()).unwrap();
            succession.note_commit(acknowledged, false);
            format!("{:?}", succession.check_nothing_lost(&old))
        };
        assert_eq!(check(kept), "Ok(())");
        assert!(check(lost).contains("a log that ends at"), "{}", check(lost));
        new.commit("another record in its place", Durability::Local).await.unwrap();
        assert!(check(lost).contains("another history"), "{}", check(lost));
    }

    #[tokio::test]
    async fn an_error_before_the_take_over_ends_the_run() {
        let refused = CommitError::Refused(commitwait::wal::AppendError::Closed);
        assert!(succession().redirect(refused).await.is_err());
    }
}
