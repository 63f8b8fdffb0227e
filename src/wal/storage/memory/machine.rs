//! The simulated machine: the directory's names, the injected faults, and restarts.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use fastrand::Rng;

use super::inode::Shared;
use super::{Fault, Op};
use crate::sync::lock;

type Names = BTreeMap<String, Shared>;

/// A file that was created, renamed or removed.
struct Change {
    inode: Shared,
    from: Option<String>,
    to: Option<String>,
}

impl Change {
    fn apply(&self, names: &mut Names) {
        names.retain(|name, inode| {
            self.from.as_ref() != Some(name) || !Arc::ptr_eq(inode, &self.inode)
        });
        names.extend(self.to.clone().map(|to| (to, self.inode.clone())));
    }
}

pub(super) struct Machine {
    seed: u64,
    files_made: u64,
    pub(super) rng: Rng,
    pub(super) names: Names,
    pub(super) durable_names: Names,
    unsynced: Vec<Change>,
    /// The number of restarts so far. A handle from before a restart fails.
    pub(super) life: u64,
    pub(super) locked: bool,
    pub(super) direct_io: bool,
    pub(super) capacity: Option<u64>,
    pub(super) ops: u64,
    pub(super) bytes_read: u64,
    /// A fault, and the number of the operation at which it begins.
    pub(super) fault: Option<(u64, Fault)>,
}

impl Machine {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            files_made: 0,
            rng: Rng::with_seed(seed),
            names: Names::new(),
            durable_names: Names::new(),
            unsynced: Vec::new(),
            life: 0,
            locked: false,
            direct_io: true,
            capacity: None,
            ops: 0,
            bytes_read: 0,
            fault: None,
        }
    }

    /// Counts an operation. The outer error means that it has no effect; the inner, that it fails.
    pub(super) fn admit(&mut self, life: u64, op: Op) -> io::Result<io::Result<()>> {
        let dead = || io::Error::other("the process is dead");
        if life != self.life {
            return Err(dead());
        }
        self.ops += 1;
        let needs_space = matches!(op, Op::Create | Op::Write | Op::SetSize);
        Ok(match self.fault {
            Some((at, Fault::Halt)) if self.ops > at => return Err(dead()),
            Some((at, Fault::DiskFull)) if self.ops > at && needs_space => {
                Err(ErrorKind::StorageFull.into())
            }
            Some((at, Fault::Error)) if self.ops == at + 1 => {
                Err(io::Error::other("injected fault"))
            }
            _ => Ok(()),
        })
    }

    pub(super) fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| lock(inode).allocated).sum()
    }

    pub(super) fn free_bytes(&self) -> Option<u64> {
        self.capacity.map(|capacity| capacity.saturating_sub(self.used_bytes()))
    }

    pub(super) fn find(&self, name: &str) -> io::Result<Shared> {
        self.names.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    pub(super) fn create(&mut self, name: &str) -> Shared {
        let inode = self.find(name).unwrap_or_else(|_| {
            let inode = Shared::default();
            self.files_made += 1;
            lock(&inode).stamp = [self.files_made, self.seed];
            self.change(Change { inode: inode.clone(), from: None, to: Some(name.into()) });
            inode
        });
        lock(&inode).set_size(0);
        inode
    }

    /// Renames a file, or removes it.
    pub(super) fn rename(&mut self, from: &str, to: Option<&str>) -> io::Result<()> {
        self.change(Change {
            inode: self.find(from)?,
            from: Some(from.into()),
            to: to.map(Into::into),
        });
        Ok(())
    }

    pub(super) fn sync_names(&mut self) {
        self.durable_names = self.names.clone();
        self.unsynced.clear();
    }

    pub(super) fn kill(&mut self) {
        (self.life, self.locked, self.fault) = (self.life + 1, false, None);
    }

    pub(super) fn cut_power(&mut self) {
        self.kill();
        for change in self.unsynced.drain(..).filter(|_| self.rng.bool()) {
            change.apply(&mut self.durable_names);
        }
        self.names = self.durable_names.clone();
        self.names.values().for_each(|inode| lock(inode).cut_power(&mut self.rng));
    }

    fn change(&mut self, change: Change) {
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }
}
