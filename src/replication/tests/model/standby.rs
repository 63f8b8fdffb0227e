//! A standby's steps, as `roles/standby` and `server/welcome.rs` take them.

use super::directory::{Directory, count};
use super::ledger::Flaw;
use super::machine::{Machine, Process, Reply, Stream};
use super::scenario::Rule;
use super::shared::Shared;
use super::step::Host;
use super::world::{World, require};
use crate::Lsn;
use crate::replication::ErrorKind;
use crate::replication::proto::configuration::NodeId;
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::progress::Began;

impl World<'_> {
    /// Returns the primary that `host` streams from.
    pub(super) fn upstream(&self, host: Host) -> Option<Host> {
        let name = self.machines[host].name;
        self.machines.iter().position(|machine| {
            let stream = machine.leader().and_then(|leader| leader.streams.get(name));
            stream.is_some_and(|it| it.host == host && it.is_open)
        })
    }

    /// Ends the stream of `host`, if it has one. The primary sees that unless the stream is stalled.
    pub(super) fn hang_up(&mut self, host: Host) -> Option<()> {
        let (name, server) = (self.machines[host].name, self.upstream(host)?);
        let streams = &mut self.machines[server].leader_mut()?.streams;
        streams.get_mut(name)?.is_open = false;
        streams.retain(|_, stream| stream.is_open || stream.held_up.is_some());
        Some(())
    }

    pub(super) fn connect(&mut self, host: Host, server: Host) -> Option<()> {
        require(self.upstream(host) != Some(server))?;
        match self.machines[server].process {
            Process::Electing(_) => return self.introduce(host, server),
            Process::Leading(_) => {}
            _ => return None,
        }
        // A standby that would depose the primary does so in `Step::Ask`.
        let primary = self.machines[server].identity()?;
        if let Some(own) = self.machines[host].identity() {
            require(
                own.state.promised <= primary.history.term() && own.outdates(&primary).is_none(),
            )?;
        }
        self.hang_up(host);
        let primary = self.machines[server].directory.clone()?;
        if self.machines[host].dir().is_some() {
            self.join(host, &primary)?;
        } else {
            self.create_log(host, &primary);
        }
        let is_namesake = primary.state.is_called(self.machines[host].name);
        if is_namesake || self.flaw.is_some() { Some(()) } else { self.start_stream(host, server) }
    }

    fn create_log(&mut self, host: Host, server: &Directory) {
        let (machine, history) = (&mut *self.machines[host], &server.history);
        let mut id = NodeId(machine.new_id());
        if !self.scenario.keeps(Rule::DirectoryHasAnIdentity) {
            id = Machine::first_id(host);
        }
        let mut state = HardState::new(server.state.cluster, id, history.start, history.term());
        state.name = Some(machine.name.to_owned());
        let skipped = &server.records[..count(history.start)];
        machine.directory = Some(Shared::new(Directory::new(state, history, skipped)));
    }

    fn join(&mut self, host: Host, server: &Directory) -> Option<()> {
        let dir = self.machines[host].dir()?;
        let join = match dir.history.join(dir.released, &server.history) {
            Ok(join) => join,
            Err(error) => {
                require(error.kind() == ErrorKind::Diverged && self.must_be_followed(server))?;
                self.flaw = Some(Flaw::CannotFollow);
                return Some(());
            }
        };
        if join.starts_again && self.must_be_waited_for(dir, server) {
            self.flaw = Some(Flaw::MemberNotHeld);
        }
        let machine = &mut *self.machines[host];
        machine.process = Process::Standby;
        let dir = machine.dir_mut()?;
        dir.state.follow(server.history.term());
        dir.adopt(join, &server.history, &server.records);
        dir.learn_release(server.released);
        Some(())
    }

    fn start_stream(&mut self, host: Host, server: Host) -> Option<()> {
        let (name, end) = (self.machines[host].name, self.machines[server].dir()?.history.end);
        let (primary, dir) = (self.machines[server].dir()?, self.machines[host].dir()?);
        require(dir.history.end <= end)?;
        // The primary would take this standby's disk to have been rolled back, which none here is.
        let known = primary.holds.acknowledged(dir.state.id, primary.term_start());
        if known.is_some_and(|known| known > dir.history.end) {
            if self.must_be_followed(primary) {
                self.flaw = Some(Flaw::CannotFollow);
            }
            return self.machines[host].renew();
        }
        let dir = self.machines[host].dir_mut()?;
        dir.history.confirmed = dir.history.end;
        let is_range = self.scenario.keeps(Rule::AcknowledgementIsARange);
        let began = if is_range { dir.state.began } else { Lsn::ZERO };
        let stream = Stream {
            host,
            id: dir.state.id,
            began: Began { stored: began, applied: began },
            stored_from: dir.stored_from,
            is_open: true,
            heard: Reply { flush: dir.history.end, generation: 0, round: 0 },
            held_up: None,
            vote: Lsn::ZERO,
            confirmed: 0,
        };
        // The holds are the first thing that a stream carries.
        self.inherit_holds(host, server);
        self.machines[server].leader_mut()?.streams.insert(name, stream);
        self.release(server)
    }

    pub(super) fn receive(&mut self, host: Host) -> Option<()> {
        let server = self.upstream(host)?;
        let primary = self.machines[server].dir()?;
        let record = *primary.records.get(self.machines[host].dir()?.records.len())?;
        let dir = self.machines[host].dir_mut()?;
        dir.push(record);
        let flush = dir.history.end;
        self.reply(server, host, |reply| reply.flush = flush)
    }

    pub(super) fn notify(&mut self, host: Host) -> Option<()> {
        let server = self.upstream(host)?;
        self.inherit_holds(host, server);
        let primary = self.machines[server].directory.clone()?;
        let (dir, configuration) =
            (self.machines[host].dir_mut()?, primary.state.configuration.as_ref()?);
        dir.learn_release(primary.released);
        if configuration.made_at.end > dir.history.end {
            return Some(());
        }
        assert!(dir.state.configure(configuration), "a promise ends the stream");
        dir.is_learning &= !dir.state.counts();
        self.reply(server, host, |reply| reply.generation = configuration.generation)
    }

    pub(super) fn stall(&mut self, host: Host) -> Option<()> {
        let (name, server) = (self.machines[host].name, self.upstream(host)?);
        let stream = self.machines[server].leader_mut()?.streams.get_mut(name)?;
        require(stream.held_up.replace(stream.heard).is_none())
    }
}
