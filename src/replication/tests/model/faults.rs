//! What befalls machines and directories, and how a node starts afterwards.

use super::directory::count;
use super::machine::{Machine, Process};
use super::scenario::Rule;
use super::shared::Shared;
use super::step::Host;
use super::world::{NAMES, World, require};
use crate::replication::proto::configuration::MemberSet;
use crate::wal::{EpochKind, Role};

impl World<'_> {
    /// Starts the node in the role that it last had, as `store` and `roles/primary/opening.rs` do.
    pub(super) fn start(&mut self, host: Host) -> Option<()> {
        self.hang_up(host);
        let machine = &mut *self.machines[host];
        let dir = machine.dir_mut()?;
        let term = dir.history.term();
        if dir.role == Role::Primary
            && !self.scenario.keeps(Rule::RestartKeepsTheRole)
            && !dir.state.leads()
        {
            dir.state.promised = term;
            dir.state.proposals.clear();
        }
        if !dir.state.was_primary(dir.role, term) {
            machine.stand_by();
            return self.reconcile(host);
        }

        let (epoch, dir) = (machine.new_id(), machine.dir_mut()?);
        let leads = dir.state.leads();
        if leads && dir.state.promised > term {
            dir.begin_epoch(epoch, EpochKind::Promotion, dir.state.promised);
        } else {
            dir.begin_epoch(epoch, EpochKind::Restart, term);
        }
        dir.holds.lead(dir.state.id, dir.history.end);
        machine.process =
            if leads { Process::Asking } else { Process::Electing(Shared::default()) };
        self.reconcile(host)?;
        self.keep_members(host);
        if leads { Some(()) } else { self.campaign(host) }
    }

    /// Takes the whole log as released, if it is that of a primary which waits for no standby.
    fn reconcile(&mut self, host: Host) -> Option<()> {
        let dir = self.machines[host].dir_mut()?;
        if dir.role == Role::Primary && dir.state.commits_locally() {
            self.ledger.note_released(dir, count(dir.released)..dir.records.len());
            dir.released = dir.history.end;
        }
        Some(())
    }

    pub(super) fn crash(&mut self, host: Host) -> Option<()> {
        let dir = self.machines[host].dir_mut()?;
        dir.released = dir.history.start;
        self.start(host)
    }

    pub(super) fn crash_after_sending(&mut self, host: Host) -> Option<()> {
        let server = self.upstream(host)?;
        let primary = self.machines[server].directory.clone()?;
        require(self.machines[host].dir()?.history.end == primary.history.end)?;
        self.machines[host].dir_mut()?.push_unconfirmed(primary.history.latest());
        self.crash(server)
    }

    /// Returns `true` if each configuration, the copy's included, `knows` the name of each node.
    fn are_all_known(&self, knows: impl Fn(&MemberSet, &str) -> bool) -> bool {
        let dirs = self.machines.iter().filter_map(|it| it.dir());
        let dirs = dirs.chain(self.copy.iter().map(|(_, copy)| &**copy));
        dirs.flat_map(|dir| dir.state.sets()).all(|set| {
            let named = &NAMES[usize::from(set.primary_name.is_none())..self.scenario.nodes];
            named.iter().all(|name| knows(set, name))
        })
    }

    /// Returns `true` if the promise covers the loss of the directory on `host` at this moment.
    fn may_lose(&self, host: Host) -> bool {
        let is_learning = |other: Host| self.machines[other].dir().is_some_and(|it| it.is_learning);
        let mut others = (0..self.machines.len()).filter(|&other| other != host);
        let is_rebuilding = self.ledger.has_losses && others.any(is_learning);
        self.scenario.is_reckless
            || (!is_rebuilding && self.are_all_known(|set, name| set.everyone().contains(name)))
    }

    pub(super) fn empty(&mut self, host: Host) -> Option<()> {
        require(self.may_lose(host))?;
        self.hang_up(host);
        let machine = &mut *self.machines[host];
        (machine.directory, machine.process) = (None, Process::Standby);
        self.note_loss();
        Some(())
    }

    pub(super) fn take_copy(&mut self, host: Host) -> Option<()> {
        self.copy = Some((host, self.machines[host].directory.clone()?));
        Some(())
    }

    pub(super) fn restore(&mut self) -> Option<()> {
        let (host, copy) = self.copy.clone()?;
        require(self.may_lose(host))?;
        self.machines[host].directory = Some(copy);
        self.note_loss();
        self.start_copy(host)
    }

    /// Starts the node on a directory that has turned out to be a copy.
    pub(super) fn start_copy(&mut self, host: Host) -> Option<()> {
        if self.scenario.keeps(Rule::CopyKnowsItIsOne) {
            self.machines[host].renew()?;
        }
        self.start(host)
    }

    pub(super) fn start_clone(&mut self) -> Option<()> {
        let (original, copy) = self.copy.clone()?;
        self.replace(original)?;
        let spare = self.scenario.nodes;
        self.machines[spare].directory = Some(copy);
        self.start_copy(spare)
    }

    pub(super) fn replace(&mut self, host: Host) -> Option<()> {
        let spare = self.scenario.nodes;
        require(self.machines.len() == spare)?;
        require(
            self.scenario.is_reckless
                || self.are_all_known(|set, name| set.members.contains_key(name)),
        )?;
        self.machines.push(Shared::new(Machine::new(spare, self.machines[host].name)));
        self.note_loss();
        Some(())
    }
}
