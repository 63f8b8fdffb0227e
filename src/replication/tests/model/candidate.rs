//! A candidate's steps, as `failover/candidate.rs` and `roles/candidate.rs` take them.

use super::directory::Directory;
use super::machine::Process;
use super::shared::Shared;
use super::step::{Host, set_of};
use super::world::{World, require};
use crate::replication::proto::configuration::MemberSet;
use crate::replication::proto::election::{Decision, Election};
use crate::replication::proto::identity::Identity;

impl World<'_> {
    /// Returns the election of `host`, once the set `others` has answered its survey.
    pub(super) fn survey(&self, host: Host, others: u8, policy: Option<usize>) -> Option<Election> {
        let policy = policy.map(|index| self.scenario.policies[index].clone());
        let mut election = Election::new(self.machines[host].identity()?, policy, false);
        for other in (0..self.machines.len()).filter(|&it| others & set_of(&[it]) != 0) {
            match self.machines[other].identity() {
                Some(answer) => election.handle_answer(answer),
                None => election.handle_bystander(self.machines[other].name),
            }
        }
        Some(election)
    }

    pub(super) fn stand(&mut self, host: Host, others: u8, policy: Option<usize>) -> Option<()> {
        let mut election = self.survey(host, others, policy)?;
        let proposal = election.propose().ok()?.configuration.old;
        election.handle_answer(self.promise(host, &proposal)?);
        self.machines[host].process = Process::Candidate(Shared::new(election), others);
        Some(())
    }

    /// Has any node promise `proposal`, and returns its answer.
    pub(super) fn promise(&mut self, host: Host, proposal: &MemberSet) -> Option<Identity> {
        let machine = &mut *self.machines[host];
        require(machine.dir_mut()?.state.promise(proposal))?;
        // A primary that has no name answers before it is given one.
        let answer = machine.identity();
        machine.stand_by();
        self.hang_up(host);
        answer
    }

    pub(super) fn collect_promise(&mut self, host: Host, other: Host) -> Option<()> {
        let Process::Candidate(election, silent) = &self.machines[host].process else {
            return None;
        };
        require(silent & set_of(&[other]) != 0)?;
        let (mut election, silent) = (election.clone(), silent & !set_of(&[other]));
        let answer = self.promise(other, election.proposal()?)?;
        election.handle_answer(answer);
        self.machines[host].process = Process::Candidate(election, silent);
        Some(())
    }

    /// Returns what the candidate decides, and the answer of the node that it must fetch from.
    fn decide(&self, host: Host) -> Option<(Decision, Option<&Identity>)> {
        let Process::Candidate(election, _) = &self.machines[host].process else { return None };
        let decision = election.decide().ok()?;
        let source = election.answers().find(|it| Some(it.state.id) == decision.source);
        Some((decision, source))
    }

    pub(super) fn fetch(&mut self, host: Host) -> Option<()> {
        let source = self.decide(host)?.1?;
        let (history, latest) = (source.history.held(), source.history.latest());
        // The source refuses the request if its history has changed since it answered.
        let is_source = |it: &Shared<Directory>| {
            it.state.id == source.state.id && it.history.latest() == latest
        };
        let source = self.machines.iter().find_map(|it| it.directory.clone().filter(is_source))?;
        require(source.history.end >= history.end)?;

        let machine = &mut *self.machines[host];
        let dir = machine.dir_mut()?;
        let join = dir.history.join(dir.released, &history).ok()?;
        dir.adopt(join, &history, &source.records);
        if dir.history.end < history.end && dir.history.end >= source.history.start {
            dir.push(source.records[dir.records.len()]);
        }
        // It has decided, and takes no more answers.
        if let Process::Candidate(_, silent) = &mut machine.process {
            *silent = 0;
        }
        Some(())
    }

    pub(super) fn win(&mut self, host: Host) -> Option<()> {
        let (Decision { configuration, .. }, _) = self.decide(host)?;
        let Directory { state, history, .. } = self.machines[host].dir_mut()?;
        require(
            state.has_promised(&configuration.old) && history.reached() == configuration.made_at,
        )?;
        require(state.lead(&configuration, history))?;
        self.start(host)?;
        self.begin(host)
    }
}
