//! Runs a cluster: it makes the trouble, and mends things as the manual says.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::client;
use super::ledger::{self, Shared};
use super::machine::Machine;
use super::network::{Name, Network};
use super::process::{Node, Process};
use super::world::{count, dawdle, note, number, one_in, pick, shuffled};
use crate::replication::{Durability, ErrorKind, Primary};
use crate::sync::lock;
use crate::{Lsn, Mode, Policy};

/// Any of these may be the primary, and the rest follow it.
pub(super) const MEMBERS: [Name; 4] = ["a", "b", "c", "d"];
/// This one follows a standby.
pub(super) const CASCADING: Name = "z";

/// How long a calm may take to bring everyone back and end every wait.
const CALM_MAX: Duration = Duration::from_secs(300);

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
    /// The term that it leads.
    pub(super) term: u64,
    /// Whether it has given way to a term that has not opened, and is a standby now.
    pub(super) is_leaderless: bool,
    pub(super) failed_take_overs: usize,
    /// Whether the first primary has a name. Each later one has.
    is_named: bool,
    /// Whether policies are changed so that every take-over knows of it.
    changes_jointly: bool,
    pub(super) ledger: Shared,
    pub(super) network: Network,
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

    let mut cluster = Cluster::new(troubles.contains(&Failover) || one_in(4)).await;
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
    async fn new(changes_jointly: bool) -> Cluster {
        let (network, ledger) = (Network::new(), Shared::default());
        // Most runs have no keepalives, so that nothing can hide a wait that would never end.
        let timeout = one_in(4).then_some(Duration::from_secs(1));
        let names = MEMBERS[..number(2..=4).max(number(2..=4)) as usize].iter().chain([&CASCADING]);
        let machines = names.map(|name| Machine::new(name, timeout, &network, &ledger)).collect();
        let (leader, term, is_leaderless, failed_take_overs, is_named) =
            (0, 1, false, 0, !one_in(3));
        let mut cluster = Cluster {
            machines,
            leader,
            term,
            is_leaderless,
            failed_take_overs,
            is_named,
            changes_jointly,
            ledger,
            network,
        };
        for index in (0..cluster.machines.len() - 1).filter(|_| one_in(2)) {
            cluster.machines[index].hosts = Some(cluster.hosts());
        }
        let policy = cluster.invent_policy(0, is_named);
        lock(&cluster.ledger).propose(&policy);
        cluster.machines[0].lead(Some(policy), is_named.then_some(MEMBERS[0])).await.unwrap();
        cluster.revive(1).await;
        cluster
    }

    /// The members other than `leader`.
    pub(super) fn standbys_of(&self, leader: usize) -> Vec<usize> {
        (0..self.machines.len() - 1).filter(|&index| index != leader).collect()
    }

    /// Makes up a policy for `leader`, which may list that node too if it `is_named`.
    pub(super) fn invent_policy(&self, leader: usize, is_named: bool) -> Policy {
        if one_in(12) { Policy::none() } else { self.invent_operand(leader, is_named, 2) }
    }

    fn invent_operand(&self, leader: usize, is_named: bool, depth: u32) -> Policy {
        if depth == 0 || !one_in(3) {
            return self.invent_list(leader, is_named);
        }
        let operand = || self.invent_operand(leader, is_named, depth - 1);
        match number(0..=2) {
            0 => operand().and(operand()),
            1 => operand().or(operand()),
            _ => Policy::of(2, [operand(), operand(), operand()]),
        }
        .unwrap()
    }

    fn invent_list(&self, leader: usize, is_named: bool) -> Policy {
        let (mut nodes, is_any) = (self.standbys_of(leader), one_in(6));
        nodes.extend((is_named && !is_any && !one_in(4)).then_some(leader));
        let mut names: Vec<_> =
            shuffled(nodes).iter().map(|&index| self.machines[index].name).collect();
        if one_in(3) {
            names.truncate(number(1..=names.len() as u64) as usize);
        }
        let count = pick(&[number(1..=names.len() as u64) as usize, names.len() / 2 + 1]);
        if is_any {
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

    /// Commits on each node that takes itself for the primary.
    pub(super) fn commit(&mut self, commits: u64) {
        for index in 0..self.machines.len() {
            let Some(primary) = self.machines[index].primary() else { continue };
            let required = one_in(4).then(|| self.invent_operand(index, self.is_named, 1));
            let Machine { name, process: Some(process), .. } = &mut self.machines[index] else {
                continue;
            };
            if let Some(policy) = required {
                let (primary, ledger) = (primary.clone(), Arc::clone(&self.ledger));
                process.commits.spawn(client::commit_under(policy, name, primary, ledger));
            }
            for _ in 0..commits {
                process.commits.spawn(client::commit(
                    name,
                    primary.clone(),
                    Arc::clone(&self.ledger),
                ));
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
        let policy = self.invent_policy(self.leader, self.is_named || self.term > 1);
        let machine = &mut self.machines[self.leader];
        let Some(primary) = machine.primary() else { return };
        note(machine.name, "policy", &policy);
        lock(&self.ledger).propose(&policy);
        if self.changes_jointly {
            let change = async move {
                primary.change_policy(policy).await.map_or((), |()| count("settled"))
            };
            machine.process.as_mut().unwrap().commits.spawn(change);
            return;
        }
        lock(&self.ledger).forget_secured();
        match primary.set_policy(policy.clone()).await {
            Ok(()) => lock(&self.ledger).settle(&policy),
            Err(_) => machine.crash(),
        }
    }

    /// Clears away the processes that have stopped, each of which must have had a good reason.
    pub(super) fn reap(&mut self) {
        self.notice_take_overs();
        let (leader, hosts) = (self.machines[self.leader].name, self.hosts());
        for machine in &mut self.machines {
            let Some(process) = &mut machine.process else { continue };
            process.check_watermarks(machine.name);
            if machine.is_restored {
                machine.is_restored = !process.status().is_some_and(|status| status.counts);
            }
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
            let is_misdirected = machine.name != CASCADING
                && machine.hosts.is_none()
                && (machine.upstream != Some(leader) || self.is_leaderless);
            match (error.kind(), error.fork()) {
                (ErrorKind::Diverged | ErrorKind::Trimmed, _) if is_misdirected => {
                    machine.end(true)
                }
                (ErrorKind::Diverged, Some(fork)) if self.term > 1 => {
                    let is_unexpected =
                        machine.rewinds_itself && error.to_string().contains("were released");
                    assert!(!is_unexpected || lock(&self.ledger).has_lost(), "{error}");
                    machine.end(true);
                    machine.rewind(fork);
                }
                // The member that it followed may have led a term that has since been replaced.
                (ErrorKind::Diverged, None) if machine.name == CASCADING && self.term > 1 => {
                    machine.end(true)
                }
                // It opened a later term, and died before anyone heard of that.
                (ErrorKind::Diverged, None)
                    if machine.hosts.is_none() && machine.promised() > self.term =>
                {
                    machine.end(true);
                    machine.hosts = Some(hosts.clone());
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
            let (leads, machine) =
                (index == self.leader && !self.is_leaderless, &mut self.machines[index]);
            if let Some(process) = &machine.process {
                let follows_leader = machine.upstream == Some(leader);
                let is_in_place = match machine.primary() {
                    Some(primary) => leads && primary.status().is_leading(),
                    None if machine.name == CASCADING => !follows_leader,
                    None => follows_leader || machine.hosts.is_some() || process.is_busy(),
                };
                if is_in_place {
                    continue;
                }
                machine.end(true);
            }
            if !leads {
                machine.follow(upstream).await;
                continue;
            }
            match machine.lead(None, None).await {
                Ok(()) => lock(&self.ledger).restarted(leader, &machine.primary().unwrap()),
                Err(kind) => self.is_leaderless = kind == ErrorKind::Deposed,
            }
        }
    }

    /// With no more faults and no new commit to stir things, every wait must end.
    pub(super) async fn calm(&mut self) {
        note("-", "calm", "");
        self.failed_take_overs = 0;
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
            self.notice_take_overs();
            let is_up =
                |machine: &Machine| machine.process.as_ref().is_some_and(|it| !it.is_busy());
            if self.machines.iter().all(is_up) && self.restore_a_primary() && is_done(self) {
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

    /// Waits until every node shows and has applied all that the primary has, and each member counts.
    async fn catch_up(&mut self) {
        let primary = self.primary();
        let end = primary.wal().wait(primary.wal().end()).await.unwrap();
        let has_all = |machine: &Machine| match &machine.process.as_ref().unwrap().node {
            Node::Primary(_) => true,
            Node::Standby(standby) => {
                standby
                    .wal()
                    .is_some_and(|log| log.durable().get() == end && standby.applied().get() == end)
                    && (machine.name == CASCADING || standby.status().is_some_and(|it| it.counts))
            }
        };
        self.mend_until("every node to catch up", |cluster| cluster.machines.iter().all(has_all))
            .await;
    }

    /// At the end, all nodes come to have one history, with the same records.
    async fn compare_logs(&mut self) {
        self.catch_up().await;
        // A cascading standby hears of an epoch with its first record.
        let history = ledger::epochs(self.primary().wal());
        let last = lock(&self.ledger).begin(&self.primary(), Durability::Off, 0);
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
