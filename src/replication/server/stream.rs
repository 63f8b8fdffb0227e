//! Runs a [`WalSender`] on a connection.

use std::pin::pin;
use std::sync::Arc;

use super::notices::{Releases, SideFiles};
use super::replies::ReplyHandler;
use super::rounds::Confirmer;
use crate::replication::error::{ErrorKind, Result, log_closed};
use crate::replication::log::{Log, Peer, StreamState};
use crate::replication::net::link::Link;
use crate::replication::net::time::{Timer, now, success};
use crate::replication::proto::configuration::{Member, NodeId};
use crate::replication::proto::holds::Holds;
use crate::replication::proto::identity::Activity;
use crate::replication::proto::progress::Began;
use crate::replication::proto::vote::{NoVote, Voter};
use crate::replication::proto::walsender::{Audience, End, Transmit, WalSender};
use crate::replication::proto::wire::backend;
use crate::replication::proto::wire::command::Start;
use crate::replication::status::StreamKind;
use crate::wal::Wal;
use crate::wal::replica::FIRST_LSN;
use crate::{Lsn, Mode};

/// A request to stream that has been granted.
pub(super) struct Stream {
    walsender: WalSender,
    replies: ReplyHandler,
    confirmer: Option<Confirmer>,
    releases: Option<Releases>,
    side_files: Option<SideFiles>,
    /// If this node is a standby, the latest epoch that the peer has stored. This node's history can
    /// change while it streams, and the peer must get no bytes of an epoch that it has not stored.
    epoch: Option<u64>,
}

impl Stream {
    /// Checks a request to stream, and grants it. No trim may be under way. This blocks.
    pub(super) fn prepare(log: &Arc<Log>, peer: Arc<Peer>, start: &Start) -> Result<Stream> {
        let (kind, epoch) = (start.kind, start.standby.map(|standby| standby.epoch));
        check_epoch(log, epoch)?;
        let standby = start.standby.filter(|standby| !standby.fetches);
        let audience = match kind {
            StreamKind::Physical if standby.is_some() => {
                Audience::Standby { early: log.sends_early() }
            }
            StreamKind::Physical if start.standby.is_some() => Audience::Candidate,
            StreamKind::Physical => Audience::Physical,
            StreamKind::Logical => {
                Audience::Logical { takes_empty_messages: peer.name != "pg_recvlogical" }
            }
        };
        check_start(log, start.lsn, audience)?;
        if let Some(standby) = standby {
            // The network may deliver a request long after its standby gave up and connected again.
            if log.peers.has_newer_stream(&peer) {
                return Err(ErrorKind::Unavailable.error("a newer connection has this name"));
            }
            log.check_not_rolled_back(standby.id, start.lsn)?;
        }

        log.released_now();
        let shown = if start.unreleased { log.wal.durable() } else { log.released() };
        let timeout = log.context.settings.limits.peer_timeout;
        let open = |from| WalSender::new(&log.wal, shown, from, audience, timeout, now());
        // A physical stream opens its reader first, so that a request for a trimmed position does not
        // take the slot from a running stream. A logical one needs its slot to know where it starts.
        let physical = (kind == StreamKind::Physical).then(|| open(start.lsn)).transpose()?;
        let hold = log.hold(&peer, start)?;
        let walsender = physical.map_or_else(|| open(hold.position), Ok)?;

        let leader = log
            .leader
            .as_ref()
            .filter(|_| matches!(audience, Audience::Standby { .. } | Audience::Physical));
        let vote = leader.map(|leader| leader.quorum.connect(&peer.name)).transpose();
        let vote = vote.map_err(|error| ErrorKind::Unavailable.error(error))?;
        let confirmer = leader.map(|leader| Confirmer::new(leader, &peer.name)).transpose()?;
        let member = standby.map(|it| Member {
            id: it.id,
            counts: it.listens || leader.is_some_and(|it| it.name.is_some()),
        });
        let (first, began) = match standby {
            Some(standby) => (Lsn::ZERO, standby.began),
            None if vote.is_none() => (hold.first, Began::default()),
            None => {
                let unit = first_unit_from(&log.wal, hold.first);
                (hold.first, Began { stored: unit, applied: unit })
            }
        };
        if audience != Audience::Candidate {
            let (slot, progress) = (start.slot.clone(), walsender.progress());
            log.begin_stream(
                &peer,
                StreamState { kind, slot, member, first, began, is_superseded: false, progress },
            );
        }

        let voter = Voter {
            server: log.role(),
            kind,
            is_superseded: false,
            is_listed: true,
            first,
            released: Lsn::ZERO,
            is_catching_up: true,
            reports_flush: true,
            is_admitted: false,
        };
        let (id, term_start) = (member.map(|it| it.id), log.term_start());
        Ok(Stream {
            walsender,
            replies: ReplyHandler {
                log: Arc::clone(log),
                peer,
                hold,
                vote,
                id,
                voter,
                term_start,
                is_counted: false,
            },
            confirmer,
            releases: standby.map(|_| Releases::default()),
            side_files: member
                .filter(|it| leader.is_some() && (it.counts || has_counted(log, it.id)))
                .map(|_| SideFiles::default()),
            epoch: epoch.filter(|_| log.leader.is_none()),
        })
    }

    /// Streams until the peer or the node ends the stream.
    pub(super) async fn run(self, link: &mut Link) -> Result<End> {
        let (standby, lsn) = (self.replies.peer.name.clone(), self.walsender.progress().sent);
        tracing::info!(standby, %lsn, "a stream has started");
        let end = self.drive(link).await;
        tracing::info!(standby, "a stream has ended");
        end
    }

    async fn drive(self, link: &mut Link) -> Result<End> {
        let Stream {
            mut walsender,
            mut replies,
            mut confirmer,
            mut releases,
            mut side_files,
            epoch,
        } = self;
        let log = Arc::clone(&replies.log);
        let (_tracked, mut shutdown) = (log.streams.token(), pin!(log.shutdown.cancelled()));
        let mut timer = Timer::default();
        walsender.start(&mut link.output, now());
        if releases.is_some() && side_files.is_none() {
            // The holds that this standby has from an earlier primary would never move again.
            backend::put_holds(&mut link.output, &Holds::default());
        }
        // These events are rare, so their waits stay registered from turn to turn.
        let (mut next_store, mut has_stored) =
            (log.stores().wait(log.stores().get().get() + 1), true);
        let quorum = log.quorum().filter(|_| releases.is_some());
        let (mut demands_write, mut demands_apply) = (quorum.is_some(), quorum.is_some());
        let mut write_demand = pin!(success(quorum.map(|quorum| quorum.demand(Mode::Write))));
        let mut apply_demand = pin!(success(quorum.map(|quorum| quorum.demand(Mode::Apply))));
        loop {
            if std::mem::take(&mut has_stored) {
                replies.refresh()?;
                if let Some(side_files) = &mut side_files {
                    side_files.transmit(&log, &mut link.output);
                }
            }
            let no_vote = replies.why_not_counted(&walsender);
            if let Some(end) = replies.drain(&mut walsender, &mut link.input, no_vote.is_none())? {
                return Ok(end);
            }
            let time = now();
            if link.take_activity() {
                walsender.handle_activity(time);
            }

            // While earlier output is stuck, nothing is added to it, and only replies are read.
            if link.output.is_empty() {
                let mut transmit = walsender.poll_transmit(&mut link.output, false, time)?;
                if transmit == Transmit::NeedsFiles {
                    let mut out = std::mem::take(&mut link.output);
                    let read = move || {
                        Ok((walsender.poll_transmit(&mut out, true, time)?, walsender, out))
                    };
                    (transmit, walsender, link.output) =
                        log.context.transport.run_blocking(read).await?;
                }
                if let Some(releases) = &mut releases {
                    let is_urgent = walsender.awaits_releases() || walsender.is_shutting_down();
                    releases.poll_transmit(
                        &log,
                        walsender.progress().sent,
                        is_urgent,
                        &mut link.output,
                        time.instant,
                    );
                }
                let leads = || {
                    log.leader.iter().any(|it| it.activity() == Activity::Leading)
                        && !log.disk_hangs()
                };
                walsender.answer_if_leading(&mut link.output, leads);
                // The epoch is checked after the read, because this node stores a new epoch before it
                // takes that epoch's bytes.
                check_epoch(&log, epoch).inspect_err(|_| link.output.clear())?;
                if transmit == Transmit::Finished {
                    if let Some(side_files) = &mut side_files {
                        side_files.transmit(&log, &mut link.output);
                    }
                    return Ok(End::Finished);
                }
            }

            if let Some(confirmer) = &mut confirmer {
                confirmer.step(&mut walsender, &mut link.output, no_vote.is_none());
            }

            // Each wait below registers and then checks again, so no record since the read is missed.
            let has_room = link.output.is_empty();
            let gains_vote = match no_vote {
                Some(NoVote::StartsLate { first }) => Some(log.released().wait(first)),
                _ => None,
            };
            tokio::select! {
                biased;
                exchanged = link.exchange() => exchanged?,
                more = walsender.wait(), if has_room => more.map(drop).map_err(|_| log_closed())?,
                Ok(count) = &mut next_store, if has_room => {
                    (next_store, has_stored) = (log.stores().wait(count.get() + 1), true);
                }
                () = Releases::wait(releases.as_mut(), &log), if has_room => {}
                () = Confirmer::wait(confirmer.as_mut()) => {}
                () = success(gains_vote) => {}
                () = &mut write_demand, if demands_write => {
                    walsender.handle_demand(Mode::Write, &mut link.output);
                    demands_write = false;
                }
                () = &mut apply_demand, if demands_apply => {
                    walsender.handle_demand(Mode::Apply, &mut link.output);
                    demands_apply = false;
                }
                () = &mut shutdown, if !walsender.is_shutting_down() => walsender.handle_shutdown(),
                () = timer.expired(walsender.deadline()) => {
                    if link.take_activity() {
                        walsender.handle_activity(now());
                    } else {
                        walsender.handle_timeout(&mut link.output, now())?;
                    }
                }
            }
        }
    }
}

/// Fails if `epoch` is given, and is no longer the latest of the log.
fn check_epoch(log: &Log, epoch: Option<u64>) -> Result<()> {
    if epoch.is_some() && epoch != log.wal.latest_epoch() {
        return Err(ErrorKind::Unavailable.error("there is a new epoch; check the history again"));
    }
    Ok(())
}

/// Fails if `lsn` is beyond what `audience` may be sent.
fn check_start(log: &Log, lsn: Lsn, audience: Audience) -> Result<()> {
    let sees_unflushed =
        matches!(audience, Audience::Standby { early: true } | Audience::Candidate);
    let end = if sees_unflushed { log.wal.end() } else { log.wal.durable().get() };
    if lsn > end {
        let ahead = format!("the stream cannot start at {lsn}: this log ends at {end}");
        return Err(ErrorKind::Unavailable
            .error(ahead)
            .advising("check the position and the address"));
    }
    Ok(())
}

/// Returns the start of the first unit of records that lies wholly at or after `first`, or a later
/// position if that cannot be read. This blocks.
fn first_unit_from(wal: &Wal, first: Lsn) -> Lsn {
    if first <= wal.start() {
        return if first.get() <= FIRST_LSN { first } else { wal.start() };
    }
    let end = wal.durable().get();
    let find = || {
        let mut reader = wal.read_records(first).ok()?;
        loop {
            let record = reader.read_blocking().ok()??;
            if record.begins_unit() {
                return Some(record.start());
            }
        }
    };
    find().unwrap_or(end)
}

/// Returns `true` if the stored configuration counts the standby `id`. One that has since stopped
/// listening must still store the change by which it ceases to count.
fn has_counted(log: &Log, id: NodeId) -> bool {
    log.state().sets().any(|set| set.counts(id))
}
