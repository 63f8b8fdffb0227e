//! A time with no faults, in which every wait must end and the cluster must commit again.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::cluster::{CASCADING, Cluster};
use super::line::Line;
use super::machine::Machine;
use super::network::Name;
use super::process::Process;
use super::world::{count, note, one_in};
use crate::Lsn;
use crate::replication::{Durability, NoVoteKind, Status, StreamStatus};
use crate::wal::Wal;

/// How long each stage of a calm may take.
const STAGE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the nodes are left to themselves before the operator reads their alerts.
const ALERT_INTERVAL: Duration = Duration::from_millis(2500);

impl Cluster {
    pub(super) async fn calm(&mut self) {
        note("-", "calm", "");
        self.read_exits();
        self.remove_clone();
        self.machines.iter_mut().filter(|machine| machine.is_faulty).for_each(Machine::crash);
        if let Some(absent) = self.choose_absent() {
            self.machines[absent].crash();
            self.commit_again(Some(absent)).await;
            count("a bare majority committed");
        }
        self.mend_everything().await;
    }

    /// Starts every machine, and waits until the cluster commits and is whole.
    pub(super) async fn mend_everything(&mut self) {
        self.commit_again(None).await;
        self.catch_up().await;
        self.mistakes.end();
        self.has_formed = true;
    }

    /// Chooses a member to stay down, if the others are a majority whose directories are their own.
    fn choose_absent(&self) -> Option<usize> {
        let has_majority = self.policies.are_majorities && self.policies.members.len() > 2;
        let is_healthy = self.has_formed && !self.mistakes.had_clone && !self.mistakes.has_moved;
        (has_majority && is_healthy && !one_in(4))
            .then(|| self.mistakes.victim.unwrap_or_else(|| self.any_member()))
    }

    /// First the waiting commits must end with no new one to stir things. Then a new one must pass.
    async fn commit_again(&mut self, absent: Option<usize>) {
        let mut probe = JoinSet::new();
        self.mend_until("a commit", absent, |cluster| {
            if probe.try_join_next().is_some_and(|passed| passed.unwrap_or(false)) {
                return true;
            }
            let Some((leader, _)) = cluster.leader() else { return false };
            let machine = &mut cluster.machines[leader];
            let (primary, client) = (machine.primary().unwrap(), machine.client());
            let process = machine.process.as_mut().unwrap();
            if !process.has_waiting_commits() {
                // The commit runs in the process, so that it dies with that.
                let (sender, passed) = tokio::sync::oneshot::channel();
                process.commits.spawn(async move {
                    _ = sender.send(client.commit(&primary, Durability::On).await);
                });
                probe.spawn(async { passed.await.unwrap_or(false) });
            }
            false
        })
        .await;
    }

    /// Waits until every node has and has applied the primary's whole log, and each member counts.
    async fn catch_up(&mut self) {
        self.mend_until("every node to catch up", None, |cluster| {
            let Some((leader, status)) = cluster.leader() else { return false };
            let leader = &cluster.machines[leader];
            let (address, end) = (leader.address, leader.primary().unwrap().wal().end());
            let mut is_done = status.settled;
            for machine in cluster.machines.iter_mut().filter(|it| it.address != address) {
                machine.bring_under(address);
                is_done &= machine.has_caught_up(&status, end);
            }
            is_done
        })
        .await;
    }

    /// Keeps each machine but the `absent` one running, and does as messages say, until `is_done`.
    async fn mend_until(
        &mut self,
        what: &str,
        absent: Option<usize>,
        mut is_done: impl FnMut(&mut Cluster) -> bool,
    ) {
        let (began, mut pause, mut turn) = (Instant::now(), Duration::from_millis(10), 0);
        let mut quiet_since = began;
        loop {
            self.read_exits();
            for (index, machine) in self.machines.iter_mut().enumerate() {
                if Some(index) != absent {
                    machine.start();
                }
            }
            if self.machines.iter().flat_map(|it| &it.process).any(Process::is_busy) {
                quiet_since = Instant::now();
            } else if is_done(self) {
                return;
            } else if quiet_since.elapsed() > ALERT_INTERVAL {
                self.read_alerts(turn);
                (quiet_since, turn) = (Instant::now(), turn + 1);
            }
            if began.elapsed() > STAGE_TIMEOUT {
                self.machines.iter().for_each(Machine::describe);
                panic!("waited in vain for {what}");
            }
            sleep(pause).await;
            pause = (2 * pause).min(Duration::from_millis(500));
        }
    }
}

impl Machine {
    /// Restarts a member that leads an old term, or follows a standby. The cluster commits without it,
    /// so no alert asks for this.
    fn bring_under(&mut self, leader: Name) {
        let follows_another = self.line.upstream().is_some_and(|upstream| upstream != leader);
        let leads = self.primary().is_some_and(|primary| primary.status().is_leading());
        if leads || (follows_another && self.address != CASCADING) {
            self.restart_with(Line::standby());
        }
    }

    fn has_caught_up(&self, leader: &Status, end: Lsn) -> bool {
        let Some(standby) = self.standby() else { return false };
        let is_level = |log: Wal| log.durable().get() == end && log.end() == end;
        let is_admitted = |stream: &StreamStatus| {
            stream.name == self.name && stream.no_vote_kind != Some(NoVoteKind::Unconfirmed)
        };
        let counts = |own: Status| {
            own.counts && own.promised == leader.term && own.in_force == leader.in_force
        };
        let is_member =
            standby.status().is_some_and(counts) && leader.streams.iter().any(is_admitted);
        standby.wal().is_some_and(is_level)
            && standby.applied().get() == end
            && (is_member || self.address == CASCADING)
    }

    fn describe(&self) {
        let error = self.standby().and_then(|it| Some(it.connection_error()?.to_string()));
        let status = self.status().map(|it| (it.alerts, it.in_force, it.flushed, it.counts));
        note(self.address, "is", format_args!("{error:?} {status:?}"));
    }
}
