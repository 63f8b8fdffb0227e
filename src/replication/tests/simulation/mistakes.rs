//! The ordinary mistakes that an operator makes with directories.
//!
//! No design can keep a commit whose every copy is destroyed, or tell a cluster that has lost all
//! memory of a node from one that never had it. So these mistakes have three bounds, and within them
//! every commit must survive:
//!
//! - Between two calms they befall one node, unless the whole cluster is moved.
//! - A directory is destroyed only if another member has every commit.
//! - No copy is older than the first calm, by which the nodes have heard of each other.
//!
//! A primary with no name is spared too. Once its directory has a new identity and it runs as a standby,
//! no node can tell that it has answered.

use std::collections::BTreeMap;

use super::cluster::{Cluster, SPARE};
use super::line::{Line, PrimaryLine, StandbyLine};
use super::machine::{Machine, new_disk};
use super::world::{note, one_in, pick};
use crate::Policy;
use crate::sync::lock;
use crate::wal::Role;
use crate::wal::storage::memory::Memory;

#[derive(Default)]
pub(super) struct Mistakes {
    /// By the index of a member, a directory that may yet take the place of its own.
    backups: BTreeMap<usize, Backup>,
    /// The member whose directory has been destroyed since the last calm.
    pub(super) victim: Option<usize>,
    /// Whether every directory has been replaced since the last calm.
    pub(super) has_moved: bool,
    /// Whether a second node has had a member's name since the last calm.
    pub(super) has_clone: bool,
    /// Whether one ever has. A node that it displaced may take its time to exit.
    pub(super) had_clone: bool,
    /// A promoted copy at the spare address. It is another cluster, so its commits are not ours.
    promoted: Option<Machine>,
}

enum Backup {
    /// The files were copied, and the node must notice that by itself.
    Copy(Memory),
    /// The disk's state was kept beneath the file system, so the node has to be told.
    Snapshot(Memory),
    /// The machine was replaced, and is still there.
    OldMachine(Memory),
}

impl Mistakes {
    /// The cluster is whole again. A promoted copy is stopped, so that the spare address is free.
    pub(super) fn end(&mut self) {
        (self.victim, self.has_moved, self.has_clone) = (None, false, false);
        self.promoted.take().iter_mut().for_each(|promoted| promoted.end(true));
    }
}

fn copy_of(disk: &Memory) -> Memory {
    let copy = new_disk();
    copy.restore(disk.files());
    copy
}

impl Cluster {
    /// Makes a backup of a member, or else destroys its directory.
    pub(super) fn mistreat_directory(&mut self, leader: usize) {
        if self.mistakes.has_moved {
            return;
        }
        let any = pick(&[leader, self.any_member()]);
        let index = self.mistakes.victim.unwrap_or(any);
        if !self.mistakes.backups.contains_key(&index) && !one_in(4) {
            return self.back_up(index);
        }
        self.machines[index].crash();
        if !self.is_expendable(index) {
            return;
        }
        let machine = &mut self.machines[index];
        let (what, disk, line) = match self.mistakes.backups.remove(&index) {
            Some(Backup::Copy(disk)) if matches!(machine.line, Line::Primary(_)) => {
                ("restored with a primary's line", disk, machine.line.clone())
            }
            Some(Backup::Copy(disk)) => {
                ("restored with a standby's line", disk, machine.line.clone())
            }
            Some(Backup::Snapshot(disk)) => {
                let line = StandbyLine { upstream: None, is_restored: true };
                ("rolled back", disk, Line::Standby(line))
            }
            Some(Backup::OldMachine(disk)) => ("an old machine boots", disk, Line::standby()),
            None => {
                let log = lock(&self.site.ledger).directory(machine.directory).log.clone();
                // Only a standby comes back. A primary that needs no vote would just go on committing.
                if log.is_some_and(|log| log.summary().role == Role::Standby) && one_in(2) {
                    let old = Backup::OldMachine(machine.disk.clone());
                    self.mistakes.backups.insert(index, old);
                }
                ("emptied", new_disk(), Line::standby())
            }
        };
        note(machine.address, what, "");
        machine.replace_disk(disk, line);
        self.mistakes.victim = Some(index);
    }

    fn back_up(&mut self, index: usize) {
        let Machine { address, disk, .. } = &self.machines[index];
        let backup = if one_in(4) {
            let snapshot = new_disk();
            snapshot.roll_back(&disk.snapshot());
            Backup::Snapshot(snapshot)
        } else {
            Backup::Copy(copy_of(disk))
        };
        note(address, "backed up", "");
        self.mistakes.backups.insert(index, backup);
    }

    fn is_expendable(&self, index: usize) -> bool {
        let ledger = lock(&self.site.ledger);
        let mut others = (0..self.policies.members.len()).filter(|&other| other != index);
        others.any(|other| ledger.has_every_commit(self.machines[other].directory))
    }

    /// Starts a copy of a member at the spare address, with that member's line or as a promotion.
    pub(super) fn start_stranger(&mut self, leader: usize) {
        let Mistakes { victim, has_moved, has_clone, promoted, .. } = &self.mistakes;
        if victim.is_some() || *has_moved || *has_clone || promoted.is_some() {
            return;
        }
        let Machine { name, disk, line, .. } = &self.machines[pick(&[leader, self.any_member()])];
        let mut stranger = Machine::new(SPARE, name, copy_of(disk), line.clone(), &self.site);
        if one_in(3) {
            note(SPARE, "promoted copy", name);
            let line = PrimaryLine {
                policy: Some(Policy::none()),
                promotes: true,
                ..PrimaryLine::default()
            };
            stranger.restart_with(Line::Primary(line));
            self.mistakes.promoted = Some(stranger);
        } else {
            note(SPARE, "clone", name);
            stranger.start();
            self.machines.push(stranger);
            (self.mistakes.has_clone, self.mistakes.had_clone) = (true, true);
        }
    }

    /// Stops a clone for good, as the messages about two nodes of one name advise.
    pub(super) fn remove_clone(&mut self) {
        if let Some(mut clone) = self.machines.pop_if(|machine| machine.address == SPARE) {
            clone.end(true);
        }
    }

    /// Makes one of the mistakes that need a healthy cluster.
    pub(super) async fn make_mistake_at_leisure(&mut self) {
        let (leader, status) = self.leader().unwrap();
        let machine = &mut self.machines[leader];
        if matches!(&machine.line, Line::Primary(line) if line.then_follows) && one_in(2) {
            // An empty directory becomes a new cluster unless a peer answers, so no storm comes first.
            note(machine.address, "emptied with a primary's line", "");
            machine.replace_disk(new_disk(), machine.line.clone());
            self.mend_everything().await;
        } else {
            note("-", "moved whole", "");
            self.mistakes.has_moved = true;
            self.machines.iter_mut().for_each(Machine::crash);
            for machine in &mut self.machines {
                machine.replace_disk(copy_of(&machine.disk), machine.line.clone());
            }
            if status.name.is_none() {
                self.calm().await;
            }
        }
        self.mistakes.backups.clear();
    }
}
