//! A disk, and the process that runs on it now.

use std::io::ErrorKind::StorageFull;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::client;
use super::ledger::Shared;
use super::network::{Name, Network};
use super::operator::CASCADING;
use super::process::{Node, Process};
use super::world::{millis, note, number, one_in, pick};
use crate::replication::config::Settings;
use crate::replication::tests::{SEGMENT_BYTES, listen, tiny, url};
use crate::replication::{Error, ErrorKind, Primary, PrimaryBuilder, Standby, StandbyBuilder, Url};
use crate::sync::lock;
use crate::wal::Role;
use crate::wal::replica::{Reason, cut};
use crate::wal::storage::memory::{Fault, Memory};
use crate::{Lsn, Policy};

pub(super) struct Machine {
    pub(super) name: Name,
    pub(super) disk: Memory,
    pub(super) process: Option<Process>,
    /// Whom it follows, or last followed.
    pub(super) upstream: Option<Name>,
    /// Whether a fault lies in wait on its disk, or has struck.
    pub(super) is_faulty: bool,
    /// How far its user's code has applied the log, if it has such code.
    applied: Option<Arc<Mutex<Lsn>>>,
    has_slot: bool,
    /// Whether it applies only what is released, and sets its tail aside by itself.
    pub(super) rewinds_itself: bool,
    /// The hosts that it follows, if it lists them all and not only its `upstream`.
    pub(super) hosts: Option<Url>,
    /// Whether it may have forgotten something, and has not been seen to count since.
    pub(super) is_restored: bool,
    disk_latency: u64,
    peer_timeout: Option<Duration>,
    network: Network,
    ledger: Shared,
}

impl Machine {
    pub(super) fn new(
        name: Name,
        peer_timeout: Option<Duration>,
        network: &Network,
        ledger: &Shared,
    ) -> Machine {
        let disk = Memory::new(number(0..=u64::MAX));
        lock(ledger).enrol(name, &disk);
        Machine {
            name,
            disk,
            process: None,
            upstream: None,
            is_faulty: false,
            applied: (!one_in(4)).then(Arc::default),
            has_slot: one_in(2),
            rewinds_itself: name != CASCADING && one_in(2),
            hosts: None,
            is_restored: false,
            disk_latency: pick(&[0, 1, 3, 10]),
            peer_timeout,
            network: network.clone(),
            ledger: Arc::clone(ledger),
        }
    }

    fn primary_builder(&self) -> PrimaryBuilder {
        let mut builder = Primary::builder("");
        self.configure(&mut builder.settings);
        builder.transport = self.network.transport(self.name, self.name);
        builder
    }

    fn standby_builder(&self, upstream: Name, url: Url) -> StandbyBuilder {
        let mut builder = Standby::builder("", url, self.name);
        self.configure(&mut builder.settings);
        builder.transport = self.network.transport(self.name, upstream);
        builder
    }

    /// Its builder as a primary that trims nothing, for a process that the ledger does not watch.
    pub(super) fn unwatched_primary(&self) -> PrimaryBuilder {
        self.primary_builder().retain_bytes(u64::MAX)
    }

    /// The same as a standby.
    pub(super) fn unwatched_standby(&self, upstream: Name) -> StandbyBuilder {
        self.standby_builder(upstream, url()).retain_bytes(u64::MAX)
    }

    pub(super) fn primary(&self) -> Option<Primary> {
        match &self.process.as_ref()?.node {
            Node::Primary(primary) => Some(primary.clone()),
            Node::Standby(_) => None,
        }
    }

    pub(super) fn promised(&self) -> u64 {
        self.process.as_ref().and_then(Process::status).map_or(0, |status| status.promised)
    }

    /// Opens its log as the primary's. A new log needs a `policy`, and may take a `name`.
    pub(super) async fn lead(
        &mut self,
        policy: Option<Policy>,
        name: Option<Name>,
    ) -> Result<(), ErrorKind> {
        let builder = policy.into_iter().fold(self.primary_builder(), PrimaryBuilder::policy);
        let builder = name.into_iter().fold(builder, PrimaryBuilder::name);
        let builder = self.hosts.clone().into_iter().fold(builder, PrimaryBuilder::peers);
        let primary = match builder.open().await {
            Err(error) if error.kind() == ErrorKind::Deposed => {
                note(self.name, "refused to lead again", error);
                self.end(true);
                return Err(ErrorKind::Deposed);
            }
            opened => self.survive(opened).ok_or(ErrorKind::Log)?,
        };
        let (policy, end) = (primary.policy(), primary.wal().end());
        note(self.name, "leads", format_args!("from {end} under {policy}"));
        lock(&self.ledger).leads(self.name, primary.wal());
        self.forget_applied();
        if one_in(4) {
            let wal = primary.wal().clone();
            self.network.port(self.name).before_sleep(move || _ = wal.steps().flush_step());
        }
        (self.upstream, self.process) = (None, Some(Process::primary(primary, self.disk_latency)));
        Ok(())
    }

    pub(super) async fn follow(&mut self, upstream: Name) {
        let Machine { name, ref ledger, .. } = *self;
        let builder = self.standby_builder(upstream, self.hosts.clone().unwrap_or_else(url));
        let builder = builder.restored(self.is_restored);
        let builder = if self.has_slot { builder.slot(name) } else { builder };
        let opened = match self.applied.clone() {
            Some(position) => {
                let from = *lock(&position);
                builder.open_applying(from).await.map(|(standby, applier)| {
                    (standby, Some(client::apply(name, applier, position, Arc::clone(ledger))))
                })
            }
            None => builder.open().await.map(|standby| (standby, None)),
        };
        let Some((standby, applying)) = self.survive(opened) else { return };
        if let Some(node) =
            standby.tenure().log().filter(|node| node.wal.summary().role == Role::Primary)
        {
            // It may be joined, trimmed and closed before any reader sees it.
            lock(&self.ledger).opened(name, &node.wal);
            lock(&self.ledger).recovered(&node.wal);
        }
        note(name, "follows", format_args!("{upstream} from {:?}", standby.wal()));
        let ledger = Arc::clone(&self.ledger);
        self.process = Some(Process::standby(name, standby, applying, self.disk_latency, ledger));
        self.upstream = Some(upstream);
    }

    fn configure(&self, settings: &mut Settings) {
        settings.dir = self.disk.dir();
        settings.log = tiny()
            .buffer_bytes(pick(&[1, 2, 8]) * SEGMENT_BYTES)
            .max_unsynced_bytes(pick(&[1, 4]) * SEGMENT_BYTES);
        (settings.listen, settings.sends_early) = (Some(listen()), one_in(2));
        let limits = &mut settings.limits;
        limits.peer_timeout = self.peer_timeout;
        limits.shutdown_timeout = millis(0..=300);
        limits.retain_bytes = one_in(5).then(|| number(0..=3 * SEGMENT_BYTES));
        limits.max_unreleased_bytes = one_in(5).then(|| number(1..=SEGMENT_BYTES));
        limits.max_held_bytes = pick(&[SEGMENT_BYTES, 1 << 30, 1 << 30]);
    }

    /// Only a faulty disk may keep a node from opening.
    fn survive<T>(&mut self, opened: Result<T, Error>) -> Option<T> {
        opened.map_err(|error| self.blame_disk(&error)).ok()
    }

    /// Ends the process after an error, which must be one that was planted.
    pub(super) fn blame_disk(&mut self, error: &Error) {
        assert!(self.is_faulty && error.kind() == ErrorKind::Log, "{} failed: {error}", self.name);
        let what = match error.to_string() {
            text if text.contains(&StorageFull.to_string()) => "stopped by a full disk",
            text if text.contains("injected") && text.contains("sync") => {
                "stopped by a failed sync"
            }
            _ => "stopped by its disk",
        };
        note(self.name, what, error);
        self.crash();
    }

    pub(super) fn spoil_disk(&mut self) {
        let fault = pick(&[Fault::Error, Fault::Error, Fault::DiskFull, Fault::Halt]);
        let skip = number(0..=pick(&[4, 60]));
        note(self.name, "disk fault", format_args!("{fault:?} after {skip} operations"));
        self.disk.inject(skip, fault);
        self.is_faulty = true;
    }

    pub(super) fn crash(&mut self) {
        let has_power = one_in(3);
        note(self.name, if has_power { "killed" } else { "power cut" }, "");
        let last = self.disk.files().into_iter().rfind(|(name, _)| name.ends_with(".wal"));
        if let Some((file, _)) = last.filter(|(_, bytes)| bytes.len() as u64 > SEGMENT_BYTES) {
            note(self.name, "crashed with a reused segment", file);
        }
        self.end(has_power);
    }

    /// Ends the process, if there is one, and with it any fault of the disk.
    pub(super) fn end(&mut self, has_power: bool) {
        match has_power {
            true => self.disk.kill(),
            false => self.disk.cut_power(),
        }
        self.network.bury(self.name, has_power);
        (self.process, self.is_faulty) = (None, false);
    }

    pub(super) fn rewind(&mut self, to: Lsn) {
        match cut(&self.disk.dir(), to, Reason::Rewind) {
            Ok(_) => note(self.name, "rewound", format_args!("to {to}")),
            Err(crate::wal::Error::Trimmed { .. }) => return self.wipe(),
            Err(error) => panic!("{} cannot be rewound to {to}: {error}", self.name),
        }
        self.start_afresh();
    }

    pub(super) fn wipe(&mut self) {
        note(self.name, "wiped", "");
        self.end(true);
        (self.disk, self.is_restored) = (Memory::new(number(0..=u64::MAX)), true);
        self.start_afresh();
    }

    pub(super) fn start_afresh(&mut self) {
        lock(&self.ledger).enrol(self.name, &self.disk);
        self.forget_applied();
    }

    fn forget_applied(&mut self) {
        self.applied = self.applied.take().map(|_| Arc::default());
    }
}
