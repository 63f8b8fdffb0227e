//! A disk, and the process that runs on it now.

use std::io::ErrorKind::StorageFull;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::client;
use super::ledger::Shared;
use super::network::{Name, Network};
use super::process::{Node, Process};
use super::world::{millis, note, number, one_in, pick};
use crate::replication::config::Settings;
use crate::replication::tests::{SEGMENT_BYTES, listen, tiny, url};
use crate::replication::{Error, ErrorKind, Primary, PrimaryBuilder, Standby, StandbyBuilder};
use crate::sync::lock;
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
            disk_latency: pick(&[0, 1, 3, 10]),
            peer_timeout,
            network: network.clone(),
            ledger: Arc::clone(ledger),
        }
    }

    fn primary_builder(&self) -> PrimaryBuilder {
        let mut builder = Primary::builder("").send_early(one_in(2));
        self.configure(&mut builder.settings);
        builder.transport = self.network.transport(self.name, self.name);
        builder
    }

    fn standby_builder(&self, upstream: Name) -> StandbyBuilder {
        let mut builder = Standby::builder("", url(), self.name);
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
        self.standby_builder(upstream).retain_bytes(u64::MAX)
    }

    pub(super) fn primary(&self) -> Option<Primary> {
        match &self.process.as_ref()?.node {
            Node::Primary(primary) => Some(primary.clone()),
            Node::Standby(_) => None,
        }
    }

    /// Opens its log as the primary's, and says whether its disk allowed that.
    pub(super) async fn lead(&mut self, policy: Option<Policy>, promote: bool) -> bool {
        let builder = self.primary_builder().promote(promote);
        let builder = policy.into_iter().fold(builder, |builder, policy| builder.policy(policy));
        let opened = builder.open().await;
        let Some(primary) = self.survive(opened) else { return false };
        let (policy, end) = (primary.policy(), primary.wal().end());
        note(self.name, "leads", format_args!("from {end} under {policy}"));
        lock(&self.ledger).leads(self.name, primary.wal());
        self.forget_applied();
        if one_in(4) {
            let wal = primary.wal().clone();
            self.network.port(self.name).before_sleep(move || _ = wal.steps().flush_step());
        }
        (self.upstream, self.process) = (None, Some(Process::primary(primary, self.disk_latency)));
        true
    }

    pub(super) async fn follow(&mut self, upstream: Name) {
        let Machine { name, ref ledger, .. } = *self;
        let builder = self.standby_builder(upstream);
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
        settings.listen = Some(listen());
        let limits = &mut settings.limits;
        limits.peer_timeout = self.peer_timeout;
        limits.shutdown_timeout = millis(0..=300);
        limits.retain_bytes = one_in(5).then(|| number(0..=3 * SEGMENT_BYTES));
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
        self.disk = Memory::new(number(0..=u64::MAX));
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
