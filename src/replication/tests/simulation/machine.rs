//! An address, the directory and the line that it has now, and the process that runs on them.

use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::ledger::{DirectoryId, Shared};
use super::line::{Line, Setup};
use super::network::{Name, Network};
use super::process::Process;
use super::program::Remembered;
use super::world::{millis, note, number, one_in, pick};
use crate::replication::config::Settings;
use crate::replication::tests::{SEGMENT_BYTES, listen, tiny};
use crate::replication::{Primary, Standby, Status, Url};
use crate::sync::lock;
use crate::wal::storage::memory::{Fault, Memory};

/// What all the machines of a run share.
#[derive(Clone)]
pub(super) struct Site {
    pub(super) network: Network,
    pub(super) ledger: Shared,
    /// The URL that lists every address.
    pub(super) hosts: Url,
    pub(super) peer_timeout: Option<Duration>,
    /// Whether nodes keep so little of the log that one which is away falls behind its start.
    pub(super) is_cramped: bool,
}

pub(super) struct Machine {
    pub(super) address: Name,
    /// The name of its node. This is its address, except on a clone.
    pub(super) name: Name,
    pub(super) disk: Memory,
    pub(super) directory: DirectoryId,
    pub(super) line: Line,
    pub(super) memory: Remembered,
    pub(super) process: Option<Process>,
    /// Whether a fault lies in wait on its disk, or has struck.
    pub(super) is_faulty: bool,
    has_applier: bool,
    has_slot: bool,
    disk_latency: u64,
    site: Site,
}

pub(super) fn new_disk() -> Memory {
    Memory::new(number(0..=u64::MAX))
}

impl Machine {
    pub(super) fn new(address: Name, name: Name, disk: Memory, line: Line, site: &Site) -> Machine {
        Machine {
            address,
            name,
            directory: lock(&site.ledger).enrol(name, &disk),
            disk,
            line,
            memory: Remembered::default(),
            process: None,
            is_faulty: false,
            has_applier: !one_in(4),
            has_slot: one_in(2),
            disk_latency: pick(&[0, 1, 3, 10]),
            site: site.clone(),
        }
    }

    pub(super) fn client(&self) -> Client {
        let ledger = Arc::clone(&self.site.ledger);
        Client { address: self.address, directory: self.directory, ledger }
    }

    pub(super) fn primary(&self) -> Option<Primary> {
        self.process.as_ref()?.primary()
    }

    pub(super) fn standby(&self) -> Option<Standby> {
        self.process.as_ref()?.standby()
    }

    pub(super) fn status(&self) -> Option<Status> {
        self.process.as_ref()?.status()
    }

    /// Starts its line, unless that is running.
    pub(super) fn start(&mut self) {
        if self.process.is_some() {
            return;
        }
        if let Line::Standby(line) = &mut self.line {
            line.is_restored &= !*lock(&self.memory.has_opened);
        }
        note(self.address, "starts", format_args!("{:?}", self.line));
        if one_in(4) {
            self.flush_before_sleep();
        }
        let (line, memory) = (self.line.clone(), self.memory.clone());
        self.process =
            Some(Process::start(line, self.setup(), self.client(), memory, self.disk_latency));
    }

    /// Has a primary's log flush just after a stream has looked for records, and before it waits.
    fn flush_before_sleep(&self) {
        let Client { directory, ledger, .. } = self.client();
        let (earlier, ledger) =
            (lock(&ledger).directory(directory).openings, Arc::downgrade(&ledger));
        self.site.network.port(self.address).before_sleep(move || {
            let Some(ledger) = ledger.upgrade() else { return };
            let mut ledger = lock(&ledger);
            let directory = ledger.directory(directory);
            if let Some(log) = directory.log.as_ref().filter(|_| directory.openings > earlier)
                && log.summary().role == crate::wal::Role::Primary
            {
                log.steps().flush_step();
            }
        });
    }

    pub(super) fn setup(&self) -> Setup {
        let mut settings = Settings::new("".as_ref());
        settings.dir = self.disk.dir();
        settings.log = tiny()
            .buffer_bytes(pick(&[1, 2, 8]) * SEGMENT_BYTES)
            .max_unsynced_bytes(pick(&[1, 4]) * SEGMENT_BYTES);
        (settings.listen, settings.sends_early) = (Some(listen()), one_in(2));
        settings.slot = self.has_slot.then(|| self.name.to_owned());
        let (limits, is_cramped) = (&mut settings.limits, self.site.is_cramped);
        limits.peer_timeout = self.site.peer_timeout;
        limits.shutdown_timeout = millis(0..=300);
        limits.retain_bytes = (is_cramped || one_in(5)).then(|| number(0..=3 * SEGMENT_BYTES));
        limits.max_unreleased_bytes = one_in(5).then(|| number(1..=SEGMENT_BYTES));
        limits.max_held_bytes =
            pick(&[SEGMENT_BYTES, if is_cramped { 0 } else { 1 << 30 }, 1 << 30]);
        Setup {
            name: self.name,
            hosts: self.site.hosts.clone(),
            settings,
            transport: self.site.network.transport(self.address),
            applied: self.has_applier.then(|| *lock(&self.memory.applied)),
        }
    }

    /// Changes the line for the next start. The word of a rollback stays until a start has heard it.
    pub(super) fn set_line(&mut self, mut line: Line) {
        let has_opened = std::mem::take(&mut self.memory.has_opened);
        let has_opened = *lock(&has_opened);
        if matches!(&self.line, Line::Standby(old) if old.is_restored && !has_opened) {
            let Line::Standby(new) = &mut line else { return };
            new.is_restored = true;
        }
        self.line = line;
    }

    pub(super) fn restart_with(&mut self, line: Line) {
        self.end(true);
        self.set_line(line);
        self.start();
    }

    /// Puts another directory in the place of its own, which is as good as destroyed.
    pub(super) fn replace_disk(&mut self, disk: Memory, line: Line) {
        self.end(true);
        let mut ledger = lock(&self.site.ledger);
        ledger.forget_terms(self.directory);
        self.directory = ledger.enrol(self.name, &disk);
        (self.disk, self.line, self.memory) = (disk, line, Remembered::default());
    }

    pub(super) fn spoil_disk(&mut self) {
        let fault = pick(&[Fault::Error, Fault::Error, Fault::DiskFull, Fault::Halt]);
        let skip = number(0..=pick(&[4, 60]));
        note(self.address, "disk fault", format_args!("{fault:?} after {skip} operations"));
        self.disk.inject(skip, fault);
        self.is_faulty = true;
    }

    pub(super) fn crash(&mut self) {
        let has_power = one_in(3);
        note(self.address, if has_power { "killed" } else { "power cut" }, "");
        let last = self.disk.files().into_iter().rfind(|(name, _)| name.ends_with(".wal"));
        if let Some((file, _)) = last.filter(|(_, bytes)| bytes.len() as u64 > SEGMENT_BYTES) {
            note(self.address, "crashed with a reused segment", file);
        }
        self.end(has_power);
    }

    /// Ends the process, if there is one, and with it any fault of the disk.
    pub(super) fn end(&mut self, has_power: bool) {
        if has_power {
            self.disk.kill();
        } else {
            self.disk.cut_power();
        }
        self.site.network.bury(self.address, has_power);
        (self.process, self.is_faulty) = (None, false);
        // The dead process's applier may get one more turn before it is dropped.
        let applied = *lock(&self.memory.applied);
        self.memory.applied = Arc::new(applied.into());
    }
}
