//! A read barrier's steps, as `log/barrier.rs` and `server/rounds.rs` take them.

use super::directory::count;
use super::ledger::{Entry, Flaw};
use super::machine::{Machine, Process};
use super::scenario::Rule;
use super::step::Host;
use super::world::{World, require};
use crate::Lsn;

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Barriers {
    /// Where the log ended when the primary opened.
    opened_at: Lsn,
    /// The latest round that has begun.
    round: u8,
    /// What was so when it began, until it has passed.
    waiting: Option<Before>,
}

#[derive(Clone, Debug, Hash)]
struct Before {
    commits: Vec<Entry>,
    /// Whether a later term had opened.
    was_deposed: bool,
}

impl World<'_> {
    pub(super) fn first_barriers(&self, host: Host) -> Option<Barriers> {
        // Other scenarios leave this out, since it would only multiply their states.
        let end = self.machines[host].dir()?.history.end;
        let opened_at = if self.scenario.has_barriers { end } else { Lsn::ZERO };
        Some(Barriers { opened_at, ..Barriers::default() })
    }

    pub(super) fn begin_barrier(&mut self, host: Host) -> Option<()> {
        let term = self.machines[host].dir()?.history.term();
        let mut dirs = self.machines.iter().filter_map(|it| it.dir());
        let was_deposed = dirs.any(|dir| dir.history.term() > term);
        let before = Before { commits: self.ledger.entries().collect(), was_deposed };
        let barriers = &mut self.machines[host].leader_mut()?.barriers;
        require(barriers.waiting.replace(before).is_none())?;
        barriers.round += 1;
        self.pass_barrier(host)
    }

    /// A standby echoes the latest round. One that has promised a later term has no stream to do it on.
    pub(super) fn confirm(&mut self, host: Host) -> Option<()> {
        let server = self.upstream(host)?;
        let round = self.machines[server].leader()?.barriers.round;
        self.reply(server, host, |reply| reply.round = round)
    }

    /// Counts the echoes that have arrived, and checks the barrier if they let it pass.
    pub(super) fn pass_barrier(&mut self, host: Host) -> Option<()> {
        let Machine { directory, process: Process::Leading(leader), .. } =
            &mut *self.machines[host]
        else {
            return Some(());
        };
        if leader.barriers.waiting.is_none() {
            return Some(());
        }
        let (scenario, dir) = (self.scenario, directory.as_ref()?);
        let configuration = dir.state.configuration.as_ref()?;
        for (&name, stream) in &mut leader.streams {
            if configuration.may_vote(name, Some(stream.id)) {
                stream.confirmed = stream.heard.round;
            }
        }
        let round =
            if scenario.keeps(Rule::BarrierTakesANewRound) { leader.barriers.round } else { 1 };
        let voters = leader.streams.iter().filter(|(_, it)| it.confirmed >= round);
        let voters = Vec::from_iter(voters.map(|(&name, _)| name));
        let policy = configuration.awaited().unwrap();
        let is_confirmed = policy.is_satisfied_with(dir.state.name.as_deref(), &voters)
            || !scenario.keeps(Rule::BarrierAsksTheVoters);
        let is_released = dir.released >= leader.barriers.opened_at
            || !scenario.keeps(Rule::BarrierCoversEarlierTerms);
        let Some(before) = leader.barriers.waiting.take_if(|_| is_confirmed && is_released) else {
            return Some(());
        };

        self.ledger.has_passed_barrier = true;
        let is_covered =
            |&(index, record): &Entry| index < count(dir.released) && dir.has(index, record);
        let mut kept = before.commits.iter().filter(|&&entry| self.ledger.is_kept(entry));
        // A term can be forgotten together with the directories that knew of it.
        if before.was_deposed && !self.ledger.has_losses {
            self.flaw = Some(Flaw::DeposedPassesBarrier);
        } else if !kept.all(is_covered) {
            self.flaw = Some(Flaw::StaleRead);
        }
        Some(())
    }
}
