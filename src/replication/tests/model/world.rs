//! The state of a whole cluster, and what each step does to it.
//!
//! A method that takes a step returns `None` if the step is not possible. The state is then thrown away.

use std::hash::{Hash, Hasher};

use super::directory::{Directory, lsn};
use super::ledger::{Flaw, Ledger};
use super::machine::{Machine, Process};
use super::scenario::{Budget, Scenario};
use super::shared::{Shared, fingerprint};
use super::step::{A, Host, Step};
use crate::replication::proto::configuration::{Configuration, MemberSet, NodeId};
use crate::replication::proto::hard_state::{Cluster, HardState};
use crate::replication::proto::history::History;
use crate::wal::{EpochKind, LogId};

pub(super) const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

#[derive(Clone, Debug)]
pub(super) struct World<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) machines: Vec<Shared<Machine>>,
    /// The latest copy of a directory, and the host that it was taken from.
    pub(super) copy: Option<(Host, Shared<Directory>)>,
    pub(super) ledger: Shared<Ledger>,
    pub(super) budget: Budget,
    /// An invariant that the last step has broken.
    pub(super) flaw: Option<Flaw>,
}

impl Hash for World<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.machines, &self.copy, &self.ledger, self.budget, self.flaw).hash(hasher);
    }
}

/// Returns `None` unless `condition` holds.
pub(super) fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

impl<'a> World<'a> {
    /// Returns the state after the scenario's opening.
    pub(super) fn new(scenario: &'a Scenario) -> World<'a> {
        let machine = |host| Shared::new(Machine::new(host, NAMES[host]));
        let mut world = World {
            scenario,
            machines: (0..scenario.nodes).map(machine).collect(),
            copy: None,
            ledger: Shared::default(),
            budget: Budget::AMPLE,
            flaw: None,
        };
        world.create();
        if scenario.is_settled {
            world.settle(A, &Vec::from_iter(1..scenario.nodes));
        }
        world.play(&scenario.opening);
        World { budget: scenario.budget, ..world }
    }

    /// Like [`World::new`], for a script, which has no budget to keep to.
    pub(super) fn scripted(scenario: &'a Scenario) -> World<'a> {
        World { budget: Budget::AMPLE, ..World::new(scenario) }
    }

    fn create(&mut self) {
        let (scenario, machine) = (self.scenario, &mut *self.machines[A]);
        let (id, name) =
            (NodeId(machine.new_id()), scenario.is_primary_named.then_some(machine.name));
        let mut state = HardState::new(Cluster { log: LogId(1), promotion: 0 }, id, lsn(0), 1);
        state.name = name.map(str::to_owned);
        let empty = History { start: lsn(0), end: lsn(0), confirmed: lsn(0), epochs: Vec::new() };
        let mut dir = Directory::new(state, &empty, &[]);
        dir.begin_epoch(machine.new_id(), EpochKind::Restart, 1);
        let set = MemberSet::alone(1, id, name, scenario.policies[0].clone());
        dir.state.configure(&Configuration::first(set, dir.history.reached()));
        (machine.directory, machine.process) = (Some(Shared::new(dir)), Process::Asking);
        self.create_slot(A);
        self.keep_members(A);
        self.begin(A);
    }

    /// Returns the state after `step`, if that is possible.
    pub(super) fn after(&self, step: Step) -> Option<World<'a>> {
        require(self.may_take(step))?;
        let mut world = self.clone();
        for &event in step.costs() {
            world.budget.spend(event)?;
        }
        world.take(step)?;
        world.flaw = world.flaw.or_else(|| world.check());
        Some(world)
    }

    /// Rules most steps out before any state is copied.
    pub(super) fn may_take(&self, step: Step) -> bool {
        use Step::*;
        let process = |host: Host| self.machines.get(host).map(|it| &it.process);
        let is_primary = |host: Host| self.machines.get(host).is_some_and(|it| it.is_primary());
        let is_standby = |host| process(host).is_some() && !is_primary(host);
        match step {
            Begin(host) => matches!(process(host), Some(Process::Asking | Process::Electing(_))),
            Change(host, _) => matches!(process(host), Some(Process::Asking | Process::Leading(_))),
            Append(host) | Reconfigure(host) | Deliver(host, _) | Consume(host) | Barrier(host) => {
                matches!(process(host), Some(Process::Leading(_)))
            }
            Ask(host, other) => is_primary(host) && process(other).is_some(),
            Connect(host, server) => is_standby(host) && is_primary(server),
            Receive(host)
            | Notify(host)
            | Stall(host)
            | CrashAfterSending(host)
            | Confirm(host) => is_standby(host),
            Stand(host, others, _) => is_standby(host) && others >> self.machines.len() == 0,
            Promise(host, _) | Fetch(host) | Win(host) => {
                matches!(process(host), Some(Process::Candidate(..)))
            }
            Restart(host) | Crash(host) | Empty(host) | Copy(host) | Move(host) | Replace(host)
            | Trim(host) | Read(host) => {
                self.machines.get(host).is_some_and(|it| it.dir().is_some())
            }
            Restore | Clone => self.copy.is_some(),
        }
    }

    fn take(&mut self, step: Step) -> Option<()> {
        match step {
            Step::Begin(host) if matches!(self.machines[host].process, Process::Asking) => {
                self.begin(host)
            }
            Step::Begin(host) => self.stop_listening(host),
            Step::Ask(host, other) => self.ask(host, other),
            Step::Append(host) => self.append(host),
            Step::Reconfigure(host) => self.reconfigure(host, None),
            Step::Change(host, policy) => {
                self.reconfigure(host, Some(&self.scenario.policies[policy]))
            }
            Step::Connect(host, server) => self.connect(host, server),
            Step::Receive(host) => self.receive(host),
            Step::Notify(host) => self.notify(host),
            Step::Stall(host) => self.stall(host),
            Step::Deliver(host, standby) => self.deliver(host, standby),
            Step::Stand(host, others, policy) => self.stand(host, others, policy),
            Step::Promise(host, other) => self.collect_promise(host, other),
            Step::Fetch(host) => self.fetch(host),
            Step::Win(host) => self.win(host),
            Step::Restart(host) => self.start(host),
            Step::Crash(host) => self.crash(host),
            Step::CrashAfterSending(host) => self.crash_after_sending(host),
            Step::Empty(host) => self.empty(host),
            Step::Copy(host) => self.take_copy(host),
            Step::Restore => self.restore(),
            Step::Move(host) => self.start_copy(host),
            Step::Clone => self.start_clone(),
            Step::Replace(host) => self.replace(host),
            Step::Trim(host) => self.trim(host),
            Step::Read(host) => self.read(host),
            Step::Consume(host) => self.consume(host),
            Step::Barrier(host) => self.begin_barrier(host),
            Step::Confirm(host) => self.confirm(host),
        }
    }

    /// Takes `steps`, each of which must be possible and keep the invariants.
    #[track_caller]
    pub(super) fn play(&mut self, steps: &[Step]) {
        for &step in steps {
            let Some(next) = self.after(step) else { panic!("{step:?} is not possible") };
            assert_eq!(next.flaw, None, "after {step:?}");
            *self = next;
        }
    }

    /// Lets `standbys` follow `primary` until there is nothing left to do. No other node is heard.
    #[track_caller]
    pub(super) fn settle(&mut self, primary: Host, standbys: &[Host]) {
        let follow =
            |&host: &Host| [Step::Connect(host, primary), Step::Receive(host), Step::Notify(host)];
        let mut steps = vec![Step::Begin(primary), Step::Reconfigure(primary)];
        steps.extend(standbys.iter().flat_map(follow));
        let mut before = None;
        while before.replace(fingerprint(self)) != Some(fingerprint(self)) {
            for &step in &steps {
                if self.after(step).is_some() {
                    self.play(&[step]);
                }
            }
        }
    }
}
