//! Answers for unit tests, as if from cluster 7 on timeline 2. Host `n` started at time `n`.

use std::num::NonZeroU64;
use std::time::SystemTime;

use tokio::time::Instant;

use super::StandbyStatus;
use super::probe::{ConnectionId, Primary, Receiver, Recovery, Server, ServerId, Snapshot, Stream};
use super::token::{Run, Timeline};
use crate::{Ack, Lsn};

pub(super) fn process(pid: i32) -> ConnectionId {
    (SystemTime::UNIX_EPOCH, pid)
}

fn id(host: usize) -> ServerId {
    ServerId { system: 7, started: host as u64 }
}

/// The primary on host 0.
pub(super) fn primary(flushed: u64) -> Primary {
    let origin = Run { timeline: Timeline { system: 7, id: 2 }, started: 0 };
    Primary { origin, recovered: None, flushed: flushed.into() }
}

/// The server on `host`, after its promotion to `timeline`.
pub(super) fn promoted(host: usize, timeline: u32, recovered: u64) -> Primary {
    let origin = Run { timeline: Timeline { system: 7, id: timeline }, started: host as u64 };
    Primary { origin, recovered: Some(recovered.into()), flushed: Lsn::new(1000) }
}

pub(super) fn primary_server(primary: Primary) -> Server {
    let replayed = primary.recovered.unwrap_or_default().get();
    let server = replica(primary.origin.started as usize, None, replayed, 0).server;
    Server { id: primary.id(), primary: Some(primary), ..server }
}

/// A poll of a server whose segments have 100 bytes.
pub(super) fn snapshot(primary: Primary, standbys: Vec<StandbyStatus>) -> Snapshot {
    let (server, segment_bytes) = (primary_server(primary), NonZeroU64::new(100).unwrap());
    Snapshot { server, primary, inserted: primary.flushed, segment_bytes, standbys }
}

/// A walsender's row, for a standby that has applied `lsn`.
pub(super) fn standby(name: &str, pid: i32, lsn: u64) -> StandbyStatus {
    StandbyStatus {
        name: name.to_owned(),
        id: process(pid),
        state: "streaming".to_owned(),
        sent: Lsn::new(lsn),
        ack: Ack::applied(lsn),
        excluded: None,
        holds_from: Some(Lsn::ZERO),
        identified: false,
    }
}

/// A look at a standby named `a`, whose walreceiver has the process ID `receiver`.
pub(super) fn replica(
    host: usize,
    receiver: Option<i32>,
    replayed: u64,
    received: u64,
) -> Recovery {
    let (replayed, received, now) = (Lsn::new(replayed), Lsn::new(received), Instant::now());
    let (id, asked, answered) = (id(host), now, now);
    Recovery {
        server: Server { id, host, asked, answered, replayed, received, primary: None },
        startup: Some(process(1)),
        receiver: receiver.map(|pid| Receiver {
            id: process(pid),
            timeline: 2,
            flushed: received,
            sender: String::new(),
            conninfo: "application_name=a fallback_application_name=walreceiver".to_owned(),
        }),
    }
}

/// A stream of the primary's WAL to walreceiver 5 on `host`, from one of `senders` on `upstream`.
pub(super) fn stream(upstream: usize, senders: &[i32], host: usize) -> Stream {
    Stream {
        origin: primary(0).origin,
        upstream: id(upstream),
        senders: senders.iter().map(|&pid| process(pid)).collect(),
        standby: id(host),
        receiver: process(5),
    }
}
