//! A time in which clients commit, things break, and the operator acts at any moment.

use std::time::Duration;

use tokio::time::sleep;

use super::cluster::Cluster;
use super::line::{Line, PrimaryLine};
use super::machine::Machine;
use super::program::Order;
use super::world::{dawdle, note, number, one_in, pick, shuffled};
use crate::Policy;
use crate::replication::TakeOver;
use crate::sync::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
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
    /// A directory is restored, emptied or replaced.
    Directory,
    /// A clone or a promoted copy starts at the spare address.
    Stranger,
}

impl Trouble {
    /// Each run has only some kinds of trouble, so that each kind is sometimes frequent.
    pub(super) fn choose() -> Vec<Trouble> {
        use Trouble::*;
        let all = vec![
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
        let mut troubles = shuffled(all).split_off(number(0..=7) as usize);
        troubles.extend(pick(&[&[][..], &[], &[Directory; 2], &[Directory; 2], &[Stranger]]));
        troubles
    }

    pub(super) fn is_mistake(self) -> bool {
        matches!(self, Trouble::Directory | Trouble::Stranger)
    }
}

impl Cluster {
    pub(super) async fn storm(&mut self, troubles: &[Trouble]) {
        self.site.network.set_stormy(true);
        // The cascading standby may have been given every host in the last calm.
        if self.has_formed && self.machines.last().unwrap().line.upstream().is_none() {
            let upstream = self.machines[self.any_member()].address;
            self.machines.last_mut().unwrap().restart_with(Line::standby_of(upstream));
        }
        let (pace, peace) = (pick(&[3, 10, 40]), pick(&[1, 2, 5]));
        // One machine may be slow to come back, so that the others go far without it.
        let laggard = one_in(2).then(|| self.any_member());
        for _ in 0..number(5..=40) {
            for (index, machine) in self.machines.iter_mut().enumerate() {
                if one_in(if Some(index) == laggard { 20 } else { 3 }) {
                    machine.start();
                }
            }
            self.commit(number(0..=3));
            dawdle(pace).await;
            self.read_exits();
            if one_in(peace) {
                self.cause(pick(troubles)).await;
            }
        }
        self.site.network.set_stormy(false);
    }

    /// Commits and reads on each node that takes itself for the primary.
    pub(super) fn commit(&mut self, commits: u64) {
        for machine in &mut self.machines {
            let (Some(primary), client) = (machine.primary(), machine.client()) else { continue };
            let tasks = &mut machine.process.as_mut().unwrap().commits;
            if one_in(4) {
                let is_named = primary.status().name.is_some();
                let policy = self.policies.invent_operand(machine.name, is_named, 1);
                tasks.spawn(client.clone().commit_under(policy, primary.clone()));
            }
            if one_in(2) {
                tasks.spawn(client.clone().read(primary.clone()));
            }
            for _ in 0..commits {
                tasks.spawn(client.clone().commit_somehow(primary.clone()));
            }
        }
    }

    async fn cause(&mut self, trouble: Trouble) {
        let leader = self.leader().map_or_else(|| self.any_member(), |(index, _)| index);
        let victim = number(0..=self.machines.len() as u64 - 1) as usize;
        let (leader_address, network) = (self.machines[leader].address, &self.site.network);
        let machine = &mut self.machines[victim];
        match trouble {
            Trouble::Crash => machine.crash(),
            Trouble::CrashPrimary => self.machines[leader].crash(),
            Trouble::Blackout => self.machines.iter_mut().for_each(Machine::crash),
            Trouble::ShutDown => {
                machine.process.iter_mut().for_each(|it| it.order(Order::ShutDown))
            }
            Trouble::DiskFault => machine.spoil_disk(),
            Trouble::Partition => {
                let ends = [machine.address, machine.line.upstream().unwrap_or(leader_address)];
                let [from, to] = pick(&[ends, [ends[1], ends[0]]]);
                network.partition(from, to);
            }
            Trouble::Disconnect => network.disconnect(machine.address),
            Trouble::Policy => self.change_policy(leader).await,
            Trouble::Trim => {
                if let Some(process) = &machine.process
                    && let Some(log) = process.log()
                {
                    let lsn = number(log.start().get()..=log.end().get());
                    process.trim(machine.address, lsn.into());
                }
            }
            Trouble::Failover => self.fail_over(leader).await,
            Trouble::Directory => self.mistreat_directory(leader),
            Trouble::Stranger => self.start_stranger(leader),
        }
    }

    /// Makes up a policy for a machine, and tells the ledger of it.
    fn ask_for_policy(&self, index: usize, is_named: bool) -> Policy {
        let policy = self.policies.invent(self.machines[index].name, is_named);
        lock(&self.site.ledger).ask_for(&policy);
        policy
    }

    /// Changes the policy in the plain way. Now and then most of the standbys have just gone down.
    async fn change_policy(&mut self, leader: usize) {
        let Some(primary) = self.machines[leader].primary() else { return };
        let policy =
            self.policies.invent(self.machines[leader].name, primary.status().name.is_some());
        let has_outage = one_in(4);
        for (index, machine) in self.machines.iter_mut().enumerate() {
            if has_outage && index != leader && !one_in(4) {
                machine.crash();
            }
        }
        let client = self.machines[leader].client();
        let process = self.machines[leader].process.as_mut().unwrap();
        process.commits.spawn(client.change_policy(policy, primary));
        if has_outage {
            dawdle(10).await;
            self.commit(3);
            sleep(Duration::from_millis(1100)).await;
        }
    }

    /// Starts one take-over or two, perhaps after the primary has been lost or cut off. The storm
    /// goes on around them.
    async fn fail_over(&mut self, leader: usize) {
        let address = self.machines[leader].address;
        match pick(&["crash", "cut off", "leave"]) {
            "crash" => self.machines[leader].crash(),
            "cut off" => {
                self.machines.iter().for_each(|it| self.site.network.partition(address, it.address))
            }
            _ => {}
        }
        let members = (0..self.policies.members.len()).filter(|&index| index != leader);
        for index in shuffled(members.collect()).into_iter().take(pick(&[1, 1, 2])) {
            let policy = one_in(3).then(|| self.ask_for_policy(index, true));
            self.take_over(index, policy, one_in(3));
        }
        // Now and then nothing is mended until a candidate would have given up.
        if one_in(10) {
            sleep(Duration::from_secs(11)).await;
        }
    }

    /// Has a member take over, as it runs or by a restart with a line that says so. One that runs
    /// may be told to do so only `if_no_primary`.
    pub(super) fn take_over(&mut self, index: usize, policy: Option<Policy>, if_no_primary: bool) {
        let machine = &mut self.machines[index];
        note(machine.address, "is to take over", format_args!("{policy:?}"));
        // A line takes over only once, so a node that has such a line is asked as it runs.
        let has_line = machine.line.takes_over();
        if has_line && machine.standby().is_none() {
            machine.restart_with(Line::standby());
        } else if has_line || (machine.standby().is_some() && one_in(2)) {
            if has_line {
                machine.set_line(Line::standby());
            }
            let request =
                policy.into_iter().fold(TakeOver::new(self.site.hosts.clone()), TakeOver::policy);
            machine
                .process
                .as_mut()
                .unwrap()
                .order(Order::TakeOver(Box::new(request.if_no_primary(if_no_primary))));
        } else {
            let line = PrimaryLine {
                policy,
                then_follows: !one_in(3),
                takes_over: true,
                ..PrimaryLine::default()
            };
            machine.restart_with(Line::Primary(line));
        }
    }
}
