//! How the operator mends things. Nothing is forced, and the steps are only those that messages name.

use std::io::ErrorKind::StorageFull;

use super::cluster::{CASCADING, Cluster};
use super::line::Line;
use super::machine::Machine;
use super::world::{note, one_in};
use crate::Lsn;
use crate::replication::{AlertKind, Error, ErrorKind, Status};
use crate::sync::lock;

fn has_alert(status: &Status, kinds: &[AlertKind]) -> bool {
    status.alerts.iter().any(|alert| kinds.contains(&alert.kind))
}

impl Cluster {
    /// Clears away the processes that have exited, each of which must have had a good reason.
    pub(super) fn read_exits(&mut self) {
        for machine in &mut self.machines {
            lock(&self.site.ledger).check_start(machine.directory);
            let Some(process) = &mut machine.process else { continue };
            process.check_watermarks(machine.address);
            match process.exit() {
                None => {}
                Some(Ok(())) => {
                    note(machine.address, "shut down", "");
                    machine.end(true);
                }
                Some(Err(error)) => machine.read_error(&error, self.mistakes.had_clone),
            }
        }
    }

    /// Acts on the alerts of a cluster that has been stuck for some time. `turn` counts these calls.
    pub(super) fn read_alerts(&mut self, turn: usize) {
        let leader = self.leader();
        let mut has_acted = false;
        for (index, machine) in self.machines.iter_mut().enumerate() {
            let leader = leader.as_ref().filter(|(leader, _)| *leader != index);
            if machine.is_astray(leader.map(|(_, status)| status)) {
                note(machine.address, "is given every host", "");
                machine.restart_with(Line::standby());
                has_acted = true;
            }
        }
        let lacks_primary = |machine: &Machine| {
            let error = machine.standby().and_then(|standby| standby.connection_error());
            error.is_some_and(|error| error.to_string().contains("no host is the primary"))
        };
        if !has_acted && self.machines.iter().any(lacks_primary) {
            // A refusal may say to take over on another node, so each gets its turn.
            let members = self.machines[..self.policies.members.len()].iter().enumerate();
            let standbys =
                Vec::from_iter(members.filter(|(_, it)| it.standby().is_some()).map(|it| it.0));
            if !standbys.is_empty() {
                self.take_over(standbys[turn % standbys.len()], None, false);
            }
        }
    }
}

impl Machine {
    /// Returns `true` if this node's line keeps it from finding the primary, and an alert shows that.
    /// The alert is its own, or else the `leader`'s, which names the nodes that it needs.
    fn is_astray(&self, leader: Option<&Status>) -> bool {
        use AlertKind::{ChangePending, CommitsBlocked, Copied, TooFewVoters};
        let is_needed = leader.is_some_and(|leader| {
            let is_short =
                self.address != CASCADING && has_alert(leader, &[TooFewVoters, CommitsBlocked]);
            (is_short || has_alert(leader, &[Copied, ChangePending]))
                && leader.streams.iter().all(|stream| stream.name != self.name)
        });
        match self.standby() {
            Some(_) if self.line.upstream().is_none() => false,
            Some(standby) => is_needed || standby.connection_error().is_some(),
            None => is_needed && self.primary().is_some(),
        }
    }

    /// Does what the last words of a process say. Anything unforeseen fails the run.
    fn read_error(&mut self, error: &Error, had_clone: bool) {
        let text = error.to_string();
        let says = |advice: &[&str]| advice.iter().any(|words| text.contains(words));
        if self.is_faulty && (error.kind() == ErrorKind::Log || error.is_transient()) {
            let what = if says(&[&StorageFull.to_string()]) {
                "stopped by a full disk"
            } else if says(&["injected"]) && says(&["sync"]) {
                "stopped by a failed sync"
            } else {
                "stopped by its disk"
            };
            note(self.address, what, error);
            return self.crash();
        }
        note(self.address, "exits", error);
        self.end(true);
        let is_taking_over = self.line.takes_over() && !*lock(&self.memory.has_opened);
        let may_try_again = error.kind() == ErrorKind::TooFewNodes
            || error.is_transient()
            || says(&["run a take-over again"]);
        let has_namesake = error.kind() == ErrorKind::Replaced
            || says(&["a name of its own", "two nodes are called"]);
        if had_clone && has_namesake && !says(&["as a standby"]) {
            // The clone is stopped in the next calm.
        } else if says(&[
            "start it as a standby",
            "follow a primary first",
            "take over on that node",
        ]) {
            self.set_line(Line::standby());
        } else if says(&["build the state again", "its applier was dropped"]) {
            *lock(&self.memory.applied) = Lsn::ZERO;
        } else if let (true, Line::Primary(line)) = (says(&["check the names"]), &mut self.line) {
            line.policy = None;
        } else if is_taking_over && may_try_again {
            // The line is tried again, or the take-over is left to another node.
            if one_in(2) {
                self.set_line(Line::standby());
            }
        } else {
            panic!("{} has exited, and no advice helps: {error}", self.address);
        }
    }
}
