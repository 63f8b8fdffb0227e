//! The shipped primary and standby on a simulated network, disk and clock.
//!
//! Unless a test says otherwise, keepalives are off, so nothing can hide a lost wake-up. Time moves
//! only when every task is asleep, so a wait that can never end fails at once.

#[cfg(test)]
mod access;
#[cfg(test)]
mod alerts;
#[cfg(test)]
mod changes;
#[cfg(test)]
mod clients;
#[cfg(test)]
mod events;
#[cfg(test)]
mod failover;
#[cfg(test)]
mod full_disk;
pub(crate) mod fuzz;
#[cfg(test)]
mod histories;
#[cfg(test)]
mod late_starts;
#[cfg(test)]
mod model;
mod net;
#[cfg(test)]
mod parsing;
#[cfg(test)]
mod policies;
#[cfg(test)]
mod replies;
#[cfg(test)]
mod requirements;
mod scripted;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod slots;
#[cfg(test)]
mod stalls;
#[cfg(test)]
mod streams;
#[cfg(test)]
mod votes;
mod world;

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::node::Core;
use super::{
    Applier, Commit, Durability, ErrorKind, Primary, PrimaryBuilder, Standby, StandbyBuilder,
};
use super::{ApplyFrom, Client, StreamStatus};
use crate::Lsn;
use crate::wal::storage::memory::Memory;
use crate::wal::{Options, Wal};

use net::{Port, listen, url};

const SEGMENT_BYTES: u64 = 4096;
const FIRST: Lsn = Lsn::new(crate::wal::format::FIRST_LSN);

/// A machine: a disk, and a port on which its node may listen.
#[derive(Clone)]
struct Host {
    disk: Memory,
    port: Port,
    /// Its disk makes progress only while this is true.
    flushing: tokio::sync::watch::Sender<bool>,
    /// While this is false, a flush stops between its write and its sync.
    syncing: tokio::sync::watch::Sender<bool>,
}

impl Host {
    fn new(seed: u64) -> Host {
        Host {
            disk: Memory::new(seed),
            port: Port::default(),
            flushing: tokio::sync::watch::Sender::new(true),
            syncing: tokio::sync::watch::Sender::new(true),
        }
    }

    async fn client(&self) -> Result<Client, super::Error> {
        self.port.client(url()).await
    }

    /// A primary with no policy, which does not listen.
    fn bare_primary(&self) -> PrimaryBuilder {
        let mut builder = Primary::builder("").log_options(tiny()).peer_timeout(None);
        (builder.settings.dir, builder.transport) =
            (self.disk.dir(), self.port.transport(&self.port));
        builder
    }

    fn primary(&self, policy: &str) -> PrimaryBuilder {
        self.bare_primary().policy(policy.parse().unwrap()).listen(listen())
    }

    fn standby(&self, upstream: &Host, name: &str) -> StandbyBuilder {
        self.standby_at(&upstream.port, url(), name)
    }

    /// A standby that logs in at `upstream` with the user and the password in `url`.
    fn standby_at(&self, upstream: &Port, url: super::Url, name: &str) -> StandbyBuilder {
        let mut builder = Standby::builder("", url, name).log_options(tiny()).peer_timeout(None);
        (builder.settings.dir, builder.transport) =
            (self.disk.dir(), self.port.transport(upstream));
        builder.listen(listen())
    }

    async fn lead(&self, builder: PrimaryBuilder) -> Primary {
        let primary = builder.open().await.unwrap();
        self.drive_each_log(&primary.tenure().node);
        primary
    }

    async fn follow(&self, builder: StandbyBuilder) -> Standby {
        self.attend(builder.open().await.unwrap())
    }

    async fn apply(&self, builder: StandbyBuilder, from: Lsn) -> (Standby, Applier) {
        let (standby, applier) = builder.open_applying(from).await.unwrap();
        (self.attend(standby), applier)
    }

    async fn apply_oldest(&self, builder: StandbyBuilder) -> (Standby, Applier) {
        let (standby, applier) = builder.open_applying_from(ApplyFrom::Oldest).await.unwrap();
        (self.attend(standby), applier)
    }

    fn attend(&self, standby: Standby) -> Standby {
        self.drive_each_log(&standby.tenure().node);
        standby
    }

    /// Drives each log that the node opens, in either role.
    fn drive_each_log(&self, node: &Arc<Core>) {
        let host = self.clone();
        tokio::spawn(each_log(Arc::clone(node), move |wal| {
            _ = tokio::spawn(host.clone().drive(wal))
        }));
    }

    /// Does the work of a log's threads. There is no timer: only a waiter starts a flush.
    async fn drive(self, wal: Wal) {
        let (writer, mut flushing) = (wal.steps(), self.flushing.subscribe());
        while writer.flush_wanted().await.is_ok() && flushing.wait_for(|&on| on).await.is_ok() {
            writer.write_step();
            _ = self.syncing.subscribe().wait_for(|&on| on).await;
            writer.sync_step();
            while writer.prepare_step() {}
            tokio::task::yield_now().await;
        }
    }

    /// Cuts the power under `node`.
    fn crash<T>(&self, node: T) {
        self.disk.cut_power();
        self.port.reset();
        drop(node);
        self.flushing.send_replace(true);
        self.syncing.send_replace(true);
    }
}

/// Calls `visit` once for each opening of a node's log.
async fn each_log(node: Arc<Core>, mut visit: impl FnMut(Wal)) {
    let mut last = Weak::new();
    let look = || {
        if let Some(log) = node.log().filter(|log| Arc::as_ptr(log) != last.as_ptr()) {
            last = Arc::downgrade(&log);
            visit(log.wal.clone());
        }
        node.has_ended().then_some(())
    };
    node.context.wait_for(look).await;
}

fn tiny() -> Options {
    Options::new().segment_bytes(SEGMENT_BYTES).buffer_bytes(2 * SEGMENT_BYTES).without_threads()
}

/// The output of a future that must end with no help from anyone.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(3600), future).await.expect("it never ended")
}

/// Lets everything happen that can, reconnecting included.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(5)).await;
}

async fn is_blocked<T>(future: impl Future<Output = T>) -> bool {
    tokio::time::timeout(Duration::from_secs(60), future).await.is_err()
}

async fn commit(primary: &Primary, record: impl AsRef<[u8]>, durability: Durability) -> Commit {
    soon(primary.commit(record, durability)).await.unwrap()
}

/// Commits about `segments` of records locally, and returns where they end.
async fn fill(primary: &Primary, segments: u64) -> Lsn {
    for _ in 0..segments * 4 {
        commit(primary, [7; 1000], Durability::Local).await;
    }
    primary.wal().end()
}

fn records(wal: &Wal) -> Vec<String> {
    let (mut reader, mut records) = (wal.read_records(Lsn::ZERO).unwrap(), Vec::new());
    while let Some(record) = reader.read_blocking().unwrap() {
        records.push(String::from_utf8_lossy(record.data()).into_owned());
    }
    records
}

fn stream(primary: &Primary, name: &str) -> Option<StreamStatus> {
    primary.status().streams.into_iter().rfind(|stream| stream.name == name)
}

async fn refusal(standby: &Standby, kind: ErrorKind) -> String {
    let error = soon(standby.stopped()).await.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}
