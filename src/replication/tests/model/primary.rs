//! A primary's steps, as `roles/primary`, `log/reconfigure.rs` and `server/replies.rs` take them.

use super::directory::count;
use super::machine::{Leader, Machine, Process, Reply};
use super::scenario::Rule;
use super::step::Host;
use super::world::{World, require};
use crate::replication::proto::identity::{Identity, Outdated};
use crate::{Ack, Lsn, Policy};

impl World<'_> {
    pub(super) fn begin(&mut self, host: Host) -> Option<()> {
        let barriers = self.first_barriers(host)?;
        self.machines[host].process = Process::Leading(Leader { barriers, ..Leader::default() });
        self.release(host)
    }

    pub(super) fn ask(&mut self, host: Host, other: Host) -> Option<()> {
        let node = self.machines[other].identity()?;
        if self.gives_way(host, &node)? { Some(()) } else { self.hear_host(host, node) }
    }

    /// Has the primary hear `node`, and returns `true` if that deposes it.
    pub(super) fn gives_way(&mut self, host: Host, node: &Identity) -> Option<bool> {
        let Some(outdated) = node.outdates(&self.machines[host].identity()?) else {
            return Some(false);
        };
        let machine = &mut *self.machines[host];
        match outdated {
            Outdated::LaterTerm(term) => _ = machine.dir_mut()?.state.follow(term),
            Outdated::Rival | Outdated::Behind => machine.renew()?,
        }
        machine.stand_by();
        Some(true)
    }

    pub(super) fn append(&mut self, host: Host) -> Option<()> {
        let dir = self.machines[host].dir_mut()?;
        dir.push(dir.history.latest());
        self.release(host)
    }

    /// Takes the next step towards `policy`, or else the one that was last asked for.
    pub(super) fn reconfigure(&mut self, host: Host, policy: Option<&Policy>) -> Option<()> {
        let machine = &self.machines[host];
        let connected = machine.leader().map(Leader::connected).unwrap_or_default();
        let dir = machine.dir()?;
        let (current, made_at) = (dir.state.configuration.as_ref()?, dir.history.reached());
        let mut wanted = current.latest().clone();
        wanted.admit(&connected);
        wanted.set_primary(dir.state.id, dir.state.name.as_deref());
        if let Some(policy) = policy {
            require(*policy != wanted.policy)?;
            wanted.policy = policy.clone();
            require(*policy == current.old.policy || wanted.check_policy(&connected).is_ok())?;
        }
        let next = if policy.is_some() && !self.scenario.keeps(Rule::ChangeWaitsUntilSafe) {
            current.forced(wanted, made_at)
        } else {
            current.next(&wanted, &connected, made_at)?
        };
        self.machines[host].dir_mut()?.state.configuration = Some(next);
        self.keep_members(host);
        self.release(host)
    }

    /// Sends the reply of `standby`, as `change` leaves it, to its primary `host`.
    pub(super) fn reply(
        &mut self,
        host: Host,
        standby: Host,
        change: impl FnOnce(&mut Reply),
    ) -> Option<()> {
        let name = self.machines[standby].name;
        let stream = self.machines[host].leader_mut()?.streams.get_mut(name)?;
        change(stream.held_up.as_mut().unwrap_or(&mut stream.heard));
        self.release(host)
    }

    pub(super) fn deliver(&mut self, host: Host, standby: Host) -> Option<()> {
        let name = self.machines.get(standby)?.name;
        let stream = self.machines[host].leader()?.streams.get(name).copied()?;
        let reply = stream.held_up.filter(|_| stream.host == standby)?;
        let delivered = self.machines[host].leader_mut()?.streams.get_mut(name)?;
        (delivered.heard, delivered.held_up) = (reply, None);
        self.release(host)?;
        if !stream.is_open {
            self.machines[host].leader_mut()?.streams.remove(name);
        }
        Some(())
    }

    /// Counts the replies that have arrived, and releases all that they allow.
    pub(super) fn release(&mut self, host: Host) -> Option<()> {
        let Machine { directory, process: Process::Leading(leader), .. } =
            &mut *self.machines[host]
        else {
            return Some(());
        };
        let dir = directory.as_mut()?;
        let (configuration, term_start) = (dir.state.configuration.as_ref()?, dir.term_start());
        for (&name, stream) in &mut leader.streams {
            if configuration.may_vote(name, Some(stream.id)) && stream.heard.flush >= term_start {
                stream.vote = stream.heard.flush;
            }
        }

        if dir.released < dir.history.end {
            let (policy, own) = (configuration.awaited().unwrap(), dir.state.name.as_deref());
            let is_met = |&lsn: &Lsn| {
                let voters = leader.streams.iter().filter(|(_, it)| it.vote >= lsn);
                policy.is_satisfied_with(own, &Vec::from_iter(voters.map(|(&name, _)| name)))
            };
            let votes = leader.streams.values().map(|it| it.vote).chain([dir.history.end]);
            if let Some(released) = votes.filter(|&lsn| lsn > dir.released).filter(is_met).max() {
                self.ledger.note_released(dir, count(dir.released)..count(released));
                dir.released = released;
            }
        }

        for (&name, stream) in leader.streams.iter().filter(|_| self.scenario.tracks_positions) {
            let flush = stream.heard.flush;
            leader.acknowledged.add(name, stream.began, Ack::from_fn(|_| flush));
            let stored = (count(stream.stored_from)..count(flush)).map(|index| 1 << index);
            *leader.stored.entry(name).or_default() |= stored.sum::<u64>();
            dir.holds.members.entry(stream.id).and_modify(|it| *it = flush.max(*it));
        }
        self.pass_barrier(host)
    }
}
