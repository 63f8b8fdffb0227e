//! Runs a cluster: it makes the trouble, and mends things as the manual says.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::client;
use super::ledger::{self, Shared};
use super::machine::Machine;
use super::network::{Name, Network};
use super::process::{Node, Process};
use super::world::{dawdle, note, number, one_in, pick, shuffled};
use crate::replication::{Durability, ErrorKind, Primary};
use crate::sync::lock;
use crate::{Lsn, Mode, Policy};

/// Any of these may be the primary, and the rest follow it.
const MEMBERS: [Name; 4] = ["a", "b", "c", "d"];
/// This one follows a standby.
pub(super) const CASCADING: Name = "z";

/// How long a calm may take to bring everyone back and end every wait.
const CALM_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trouble {
    Crash,
    CrashPrimary,
    Blackout,
    ShutDown,
    DiskFault,
    Partition,
    Disconnect,
    Policy,
    Trim,
    Failover,
}

pub(super) struct Cluster {
    /// The members, and then the cascading standby.
    pub(super) machines: Vec<Machine>,
    /// Which of them is the primary, running or not.
    pub(super) leader: usize,
    /// The id of the epoch in which it was promoted, if it was.
    pub(super) promotion: Option<u64>,
    pub(super) ledger: Shared,
    network: Network,
}

pub(super) async fn run() {
    use Trouble::*;
    // Each run has only some kinds of trouble, so that each kind is sometimes frequent.
    let mut troubles = vec![
        Crash,
        CrashPrimary,
        Blackout,
        ShutDown,
        DiskFault,
        Partition,
        Disconnect,
        Policy,
        Trim,
        Failover,
    ];
    troubles = shuffled(troubles).split_off(number(0..=7) as usize);
    note("-", "troubles", format_args!("{troubles:?}"));

    let mut cluster = Cluster::new().await;
    for _ in 0..number(1..=3) {
        cluster.storm(&troubles).await;
        cluster.calm().await;
    }
    cluster.compare_logs().await;
    if one_in(2) && cluster.survives_mishap().await {
        cluster.storm(&troubles).await;
        cluster.calm().await;
        cluster.compare_logs().await;
    }
}

impl Cluster {
    async fn new() -> Cluster {
        let (network, ledger) = (Network::new(), Shared::default());
        // Most runs have no keepalives, so that nothing can hide a wait that would never end.
        let timeout = one_in(4).then_some(Duration::from_secs(1));
        let names = MEMBERS[..number(2..=4).max(number(2..=4)) as usize].iter().chain([&CASCADING]);
        let machines = names.map(|name| Machine::new(name, timeout, &network, &ledger)).collect();
        let mut cluster = Cluster { machines, leader: 0, promotion: None, ledger, network };
        let policy = cluster.invent_policy(0);
        lock(&cluster.ledger).propose(&policy);
        assert!(cluster.machines[0].lead(Some(policy), false).await);
        cluster.revive(1).await;
        cluster
    }

    /// The members other than `leader`.
    pub(super) fn standbys_of(&self, leader: usize) -> Vec<usize> {
        (0..self.machines.len() - 1).filter(|&index| index != leader).collect()
    }

    pub(super) fn invent_policy(&self, leader: usize) -> Policy {
        if one_in(12) { Policy::none() } else { self.invent_operand(leader, 2) }
    }

    fn invent_operand(&self, leader: usize, depth: u32) -> Policy {
        if depth == 0 || !one_in(3) {
            return self.invent_list(leader);
        }
        let operand = || self.invent_operand(leader, depth - 1);
        match number(0..=2) {
            0 => operand().and(operand()),
            1 => operand().or(operand()),
            _ => Policy::of(2, [operand(), operand(), operand()]),
        }
        .unwrap()
    }

    fn invent_list(&self, leader: usize) -> Policy {
        let standbys = shuffled(self.standbys_of(leader));
        let mut names: Vec<_> = standbys.iter().map(|&index| self.machines[index].name).collect();
        if one_in(3) {
            names.truncate(number(1..=names.len() as u64) as usize);
        }
        let count = number(1..=names.len() as u64) as usize;
        if one_in(6) {
            names = vec!["*"];
        }
        if one_in(4) { Policy::first(count, names) } else { Policy::any(count, names) }.unwrap()
    }

    async fn storm(&mut self, troubles: &[Trouble]) {
        self.network.set_stormy(true);
        let (pace, peace) = (pick(&[3, 10, 40]), pick(&[1, 2, 5]));
        for _ in 0..number(5..=40) {
            self.commit(number(0..=3));
            dawdle(pace).await;
            self.reap();
            if one_in(peace) {
                self.cause(pick(troubles)).await;
            }
            self.revive(3).await;
        }
        self.network.set_stormy(false);
    }

    pub(super) fn commit(&mut self, commits: u64) {
        let required = one_in(4).then(|| self.invent_operand(self.leader, 1));
        let machine = &mut self.machines[self.leader];
        if let (Some(primary), Some(process)) = (machine.primary(), &mut machine.process) {
            if let Some(policy) = required {
                let (primary, ledger) = (primary.clone(), Arc::clone(&self.ledger));
                process.commits.spawn(client::commit_under(policy, machine.name, primary, ledger));
            }
            for _ in 0..commits {
                let ledger = Arc::clone(&self.ledger);
                process.commits.spawn(client::commit(machine.name, primary.clone(), ledger));
            }
        }
    }

    async fn cause(&mut self, trouble: Trouble) {
        let leader = self.machines[self.leader].name;
        let victim = number(0..=self.machines.len() as u64 - 1) as usize;
        let machine = &mut self.machines[victim];
        match trouble {
            Trouble::Crash => machine.crash(),
            Trouble::CrashPrimary => self.machines[self.leader].crash(),
            Trouble::Blackout => self.machines.iter_mut().for_each(Machine::crash),
            Trouble::ShutDown => machine.process.iter_mut().for_each(Process::shut_down),
            Trouble::DiskFault => machine.spoil_disk(),
            Trouble::Partition => {
                let upstream = machine.upstream.unwrap_or(leader);
                let [from, to] = pick(&[[machine.name, upstream], [upstream, machine.name]]);
                self.network.partition(from, to);
            }
            Trouble::Disconnect => self.network.disconnect(machine.name),
            Trouble::Policy => self.change_policy().await,
            Trouble::Trim => {
                if let Some(process) = &mut machine.process
                    && let Some(log) = process.log()
                {
                    process.trim(machine.name, number(log.start().get()..=log.end().get()).into());
                }
            }
            Trouble::Failover => self.fail_over().await,
        }
    }

    async fn change_policy(&mut self) {
        let policy = self.invent_policy(self.leader);
        let machine = &mut self.machines[self.leader];
        let Some(primary) = machine.primary() else { return };
        note(machine.name, "policy", &policy);
        lock(&self.ledger).propose(&policy);
        match primary.set_policy(policy.clone()).await {
            Ok(()) => lock(&self.ledger).settle(&policy),
            Err(_) => machine.crash(),
        }
    }

    /// Clears away the processes that have stopped, each of which must have had a good reason.
    pub(super) fn reap(&mut self) {
        let leader = self.machines[self.leader].name;
        for machine in &mut self.machines {
            let Some(process) = &mut machine.process else { continue };
            process.check_watermarks(machine.name);
            let error = match process.outcome() {
                None => continue,
                Some(Ok(())) => {
                    assert!(process.is_shutting_down(), "{} stopped unasked", machine.name);
                    note(machine.name, "shut down", "");
                    machine.end(true);
                    continue;
                }
                Some(Err(error)) => error,
            };
            note(machine.name, "stopped", &error);
            let is_misdirected = machine.name != CASCADING && machine.upstream != Some(leader);
            match (error.kind(), error.fork()) {
                (ErrorKind::Diverged | ErrorKind::Trimmed, _) if is_misdirected => {
                    machine.end(true)
                }
                (ErrorKind::Diverged, Some(fork)) if self.promotion.is_some() => {
                    machine.end(true);
                    machine.rewind(fork);
                }
                (ErrorKind::Trimmed, _) => machine.wipe(),
                _ => machine.blame_disk(&error),
            }
        }
    }

    /// Starts what is not running, and points what follows an old primary at the new one: each
    /// with one chance in `odds`.
    async fn revive(&mut self, odds: u64) {
        let leader = self.machines[self.leader].name;
        for index in (0..self.machines.len()).filter(|_| one_in(odds)) {
            let upstream = match self.machines[index].name {
                CASCADING => self.machines[pick(&self.standbys_of(self.leader))].name,
                _ => leader,
            };
            let machine = &mut self.machines[index];
            if machine.process.is_some() {
                let follows_leader = machine.upstream == Some(leader);
                if index == self.leader || follows_leader != (machine.name == CASCADING) {
                    continue;
                }
                machine.end(true);
            }
            if index != self.leader {
                machine.follow(upstream).await;
            } else if machine.lead(None, false).await {
                let mut ledger = lock(&self.ledger);
                ledger.settle(&machine.primary().unwrap().policy());
                ledger.audit(leader, false);
            }
        }
    }

    /// With no more faults and no new commit to stir things, every wait must end.
    pub(super) async fn calm(&mut self) {
        note("-", "calm", "");
        self.reap();
        self.machines.iter_mut().filter(|machine| machine.is_faulty).for_each(Machine::crash);
        self.mend_until("the waiting commits to end", |cluster| {
            !cluster.machines[cluster.leader].process.as_mut().unwrap().has_waiting_commits()
        })
        .await;
    }

    /// Keeps every machine running until `is_done`.
    async fn mend_until(&mut self, what: &str, is_done: impl Fn(&mut Cluster) -> bool) {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
        loop {
            self.reap();
            self.replace_late_starters();
            self.revive(1).await;
            let mut processes = self.machines.iter().flat_map(|machine| &machine.process);
            if !processes.any(Process::is_shutting_down) && is_done(self) {
                return;
            }
            if began.elapsed() > CALM_MAX {
                for Machine { name, process, .. } in &self.machines {
                    note(name, "is", format_args!("{:?}", process.as_ref().map(|p| &p.node)));
                }
                panic!("waited in vain for {what}");
            }
            sleep(pause).await;
            pause = (2 * pause).min(Duration::from_secs(1));
        }
    }

    /// A standby that lacks the start of a promoted log has no vote, and its status says to do
    /// this.
    fn replace_late_starters(&mut self) {
        let Some(primary) = self.machines[self.leader].primary() else { return };
        for stream in primary.status().streams {
            let machine = self.machines.iter_mut().find(|m| m.name == stream.name).unwrap();
            let first = machine.process.as_ref().and_then(Process::log).map(|l| ledger::origin(&l));
            if stream.no_vote.is_some_and(|reason| reason.contains("empty directory"))
                && first > Some(primary.wal().start().max(primary.released(Mode::Flush)))
            {
                machine.wipe();
                lock(&self.ledger).forget_secured();
            }
        }
    }

    pub(super) fn primary(&self) -> Primary {
        self.machines[self.leader].primary().unwrap()
    }

    /// Waits until every node shows and has applied all that the primary has.
    async fn catch_up(&mut self) {
        let primary = self.primary();
        let end = primary.wal().wait(primary.wal().end()).await.unwrap();
        let has_all = |machine: &Machine| match &machine.process.as_ref().unwrap().node {
            Node::Primary(_) => true,
            Node::Standby(standby) => standby
                .wal()
                .is_some_and(|log| log.durable().get() == end && standby.applied().get() == end),
        };
        self.mend_until("every node to catch up", |cluster| cluster.machines.iter().all(has_all))
            .await;
    }

    /// At the end, all nodes come to have one history, with the same records.
    async fn compare_logs(&mut self) {
        self.catch_up().await;
        // A cascading standby hears of an epoch with its first record.
        let history = ledger::epochs(self.primary().wal());
        let last = lock(&self.ledger).begin(self.primary().wal(), Durability::Off, 0);
        let end = self.primary().commit(last.payload, last.durability).await.unwrap().lsn();
        self.catch_up().await;

        let mut ledger = lock(&self.ledger);
        ledger.audit(self.machines[self.leader].name, false);
        for machine in &self.machines {
            let log = machine.process.as_ref().and_then(Process::log).unwrap();
            assert_eq!(ledger::epochs(&log), history, "{} has another history", machine.name);
            let mut reader = log.read_records(Lsn::ZERO).unwrap();
            while let Some(record) = reader.read_blocking().unwrap() {
                ledger.shown(machine.name, record);
            }
        }
        note("-", "done", end);
    }
}
