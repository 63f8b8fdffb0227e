//! Faults and waits in an order that a seed chooses. `scripts/pg-random` runs many seeds.
//!
//! Waits stay pending across the faults that follow them, and the tokens of lost commits are asked
//! about again. After each wait that succeeds, the servers themselves are asked for the row.

mod cluster;
mod judge;

use std::time::Duration;

use commitwait::postgres::{Monitor, Origin, Reader, Token};
use commitwait::{Mode, WaitError};
use fastrand::Rng;
use tokio::task::JoinSet;

use self::cluster::{Cluster, NAMES};
use self::judge::{Commit, Judge};
use crate::harness::{commit_on, connect, each_version_within};
use crate::support::{PATIENCE, Pooler, Programs};

const STEPS: usize = 24;
/// How long waits may run between two faults.
const STEP_TIME: Duration = Duration::from_millis(60);

struct Run {
    rng: Rng,
    cluster: Cluster,
    /// These two have seen every fault. Others are made for one step.
    monitor: Monitor,
    reader: Reader,
    commits: Vec<Commit>,
    /// Each gives whether its wait succeeded, and panics if it should not have.
    waits: JoinSet<bool>,
    /// The number of waits that ended with their outcome unknown, and with success.
    outcomes: [usize; 2],
}

#[test]
fn real_postgres_behind_pgbouncer_a_wait_that_succeeds_is_true_whatever_goes_wrong() {
    let seed = std::env::var("COMMITWAIT_SEED").map_or(1, |seed| seed.trim().parse().unwrap());
    each_version_within(4 * PATIENCE, async |programs| {
        let cluster = Cluster::start(programs);
        let monitor = Monitor::connect(&cluster.url()).await.unwrap();
        let reader = Reader::connect(&cluster.url()).await.unwrap();
        // Each version gets its own order.
        let rng = Rng::with_seed(seed << 8 | u64::from(programs.major_version()));
        let (commits, waits) = (Vec::new(), JoinSet::new());
        let mut run = Run { rng, cluster, monitor, reader, commits, waits, outcomes: [0; 2] };
        for step in 0..STEPS {
            print!("seed {seed}, step {step}: ");
            run.commit(programs).await;
            run.fault(programs).await;
            run.ask_again().await;
            let _ = tokio::time::timeout(STEP_TIME, run.collect()).await;
        }
        run.recover(programs).await;
        let [unknown, successes] = run.outcomes;
        println!("seed {seed}: {successes} waits succeeded, and {unknown} did not");
        assert!(successes > 0);
    });
}

impl Run {
    /// Commits a row in one of the ways that there are, and starts to wait for it.
    async fn commit(&mut self, programs: &Programs) {
        let (id, primary) = (self.commits.len() as i32, self.cluster.primary());
        // Two histories of equal sizes would line up, which PostgreSQL itself cannot tell apart.
        let size = self.rng.usize(..60_000);
        primary.sql(&format!("SELECT pg_logical_emit_message(true, '', repeat('x', {size}))"));

        let way = self.rng.u8(..5);
        let pooler = (way == 0).then(|| Pooler::start(programs, primary.port(), "transaction"));
        let mut client = connect(&pooler.as_ref().map_or(primary.url(), Pooler::url)).await;
        let token = if way < 3 {
            commit_on(&mut client, id).await
        } else {
            client.batch_execute(&format!("INSERT INTO t VALUES ({id})")).await.unwrap();
            Token::after_commit(&client).await.unwrap()
        };
        let commit = Commit { id, token, server: self.cluster.primary };
        self.commits.push(commit);

        let origin = if way == 4 { Some(Origin::direct(&client).await.unwrap()) } else { None };
        self.wait(&self.monitor.clone(), commit, origin, None);
        self.read(self.reader.clone(), commit);
        if let Some(pooler) = pooler {
            let monitor = Monitor::connect(&pooler.url()).await.unwrap();
            self.wait(&monitor, commit, None, Some(pooler));
        }
    }

    /// Asks about recent commits, which the last fault may have lost.
    async fn ask_again(&mut self) {
        let url = self.cluster.url();
        let (mut monitor, mut reader) = (self.monitor.clone(), self.reader.clone());
        if self.rng.bool() {
            monitor = Monitor::connect(&url).await.unwrap();
            reader = Reader::connect(&url).await.unwrap_or(reader);
        }
        for commit in self.commits.iter().rev().take(3).copied().collect::<Vec<_>>() {
            self.wait(&monitor, commit, None, None);
            self.read(reader.clone(), commit);
        }
    }

    fn wait(
        &mut self,
        monitor: &Monitor,
        commit: Commit,
        origin: Option<Origin>,
        pooler: Option<Pooler>,
    ) {
        let mut voters = Vec::from_iter(0..NAMES.len());
        self.rng.shuffle(&mut voters);
        voters.truncate(self.rng.usize(1..=NAMES.len()));
        let count = self.rng.usize(1..=voters.len().min(2));
        let names = Vec::from_iter(voters.iter().map(|&voter| NAMES[voter]));
        let policy =
            format!("{} {count} ({})", ["ANY", "FIRST"][self.rng.usize(..2)], names.join(", "));
        let requirement = monitor.require(policy.parse().unwrap()).unwrap();
        let replicas = monitor.replicas(names).unwrap();
        let (mode, asks_for_a_name) =
            ([Mode::Flush, Mode::Apply][self.rng.usize(..2)], self.rng.u8(..4) == 0);
        self.spawn(commit, async move {
            let _pooler = pooler;
            match origin {
                Some(origin) => drop(requirement.wait_direct(origin, mode).await?),
                None if asks_for_a_name => {
                    let name = replicas.wait(commit.token).await?;
                    let named = NAMES.iter().position(|known| *known == name).unwrap();
                    return Ok((1, vec![named], Mode::Apply));
                }
                None => drop(requirement.wait(commit.token, mode).await?),
            }
            Ok((count, voters, mode))
        });
    }

    fn read(&mut self, reader: Reader, commit: Commit) {
        self.spawn(
            commit,
            async move { Ok((1, vec![reader.wait(commit.token).await?], Mode::Apply)) },
        );
    }

    /// Runs a wait, which gives how many of which servers it claims to have the commit, and how.
    fn spawn(
        &mut self,
        commit: Commit,
        wait: impl Future<Output = Result<(usize, Vec<usize>, Mode), WaitError>> + Send + 'static,
    ) {
        let judge = Judge::new(&self.cluster);
        self.waits.spawn(async move {
            let Ok((count, servers, mode)) = wait.await else { return false };
            let holders = judge.holders(commit, &servers, mode).await;
            assert!(
                holders.len() >= count,
                "{commit:?}: {count} of {servers:?} in {mode}, but {holders:?}"
            );
            true
        });
    }

    async fn collect(&mut self) {
        while let Some(outcome) = self.waits.join_next().await {
            match outcome {
                Err(error) if error.is_cancelled() => self.outcomes[0] += 1,
                outcome => self.outcomes[usize::from(outcome.unwrap())] += 1,
            }
        }
    }

    async fn fault(&mut self, programs: &Programs) {
        let (standbys, primary) = (self.cluster.standbys(), self.cluster.primary);
        let standby = standbys[self.rng.usize(..standbys.len())];
        match self.rng.u8(..13) {
            0 => self.cluster.switch_segments(),
            1 | 2 => self.cluster.stall(standby),
            3 => self.cluster.resume(),
            4 => self.restart(standby).await,
            5 => self.restart(primary).await,
            6 => self.cluster.repoint(standby, primary),
            7 => self.cluster.repoint(standby, self.rng.choice(standbys).unwrap()),
            8 if standbys.len() > 1 => self.fail_over(standby).await,
            9 | 10 => self.fail_over_twice(programs).await,
            _ => self.rebuild().await,
        }
    }

    async fn restart(&mut self, server: usize) {
        let is_clean = self.rng.bool();
        if is_clean {
            // A server that shuts down waits for its standbys, so all of them must be sound.
            self.rebuild().await;
        }
        if !self.cluster.restart(server, is_clean) {
            self.rebuild().await;
        }
    }

    async fn fail_over(&mut self, successor: usize) {
        self.promote(successor).await;
        for standby in self.cluster.standbys() {
            if self.rng.u8(..4) > 0 {
                self.cluster.repoint(standby, successor);
            }
        }
    }

    /// Promotes two standbys that may pick one timeline. A third follows first one, then the other.
    async fn fail_over_twice(&mut self, programs: &Programs) {
        self.rebuild().await;
        let mut standbys = self.cluster.standbys();
        self.rng.shuffle(&mut standbys);
        let (follower, ends_at_a_boundary) = (standbys[2], self.rng.bool());
        for successor in standbys.into_iter().take(2) {
            self.promote(successor).await;
            self.commit(programs).await;
            if ends_at_a_boundary {
                self.cluster.switch_segments();
            }
            // A newcomer has seen nothing of where the follower was before.
            let monitor = Monitor::connect(&self.cluster.primary().url()).await.unwrap();
            let requirement = monitor.require(NAMES[follower].parse().unwrap()).unwrap();
            let commit = *self.commits.last().unwrap();
            self.spawn(commit, async move {
                requirement.wait(commit.token, Mode::Apply).await?;
                Ok((1, vec![follower], Mode::Apply))
            });
            self.cluster.repoint(follower, successor);
            let _ = tokio::time::timeout(4 * STEP_TIME, self.collect()).await;
        }
    }

    async fn promote(&mut self, successor: usize) {
        // A monitor never goes back to an earlier timeline.
        let latest = self.commits.iter().map(|commit| commit.token.timeline()).max().unwrap();
        if self.cluster.fail_over(successor) < latest {
            self.monitor = Monitor::connect(&self.cluster.url()).await.unwrap();
        }
    }

    /// A rebuilt server no longer shows what it had, so the waits that are pending are given up.
    async fn rebuild(&mut self) {
        self.waits.abort_all();
        self.collect().await;
        self.cluster.rebuild_broken();
    }

    /// Mends the cluster, and checks that the old monitor and reader count every standby again.
    async fn recover(&mut self, programs: &Programs) {
        self.rebuild().await;
        self.cluster.resume();
        self.cluster
            .standbys()
            .into_iter()
            .for_each(|s| self.cluster.repoint(s, self.cluster.primary));
        self.commit(programs).await;
        let commit = *self.commits.last().unwrap();
        let all = self.monitor.require("ANY 3 (*)".parse().unwrap()).unwrap();
        all.wait(commit.token, Mode::Apply).await.unwrap();
        let standbys = self.cluster.standbys();
        assert_eq!(
            Judge::new(&self.cluster).holders(commit, &standbys, Mode::Apply).await,
            standbys
        );
        while self.reader.wait(commit.token).await.is_err() {}
        self.rebuild().await;
    }
}
