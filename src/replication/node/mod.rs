//! One opening of a log, with all that serving it needs. A primary and a standby each have one.

mod ages;
mod alerts;
mod background;
mod changes;
mod current;
mod late_starts;
mod peers;
mod promises;
mod release;
mod requirements;
mod retention;
mod review;
pub(super) mod side_files;
mod slot_file;
mod slots;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use event_listener::Event;
use futures_lite::future::or;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::side_files::Released;
use super::config::Limits;
use super::error::{Error, OBJECT_IN_USE, Result};
use super::net::transport::Transport;
use super::status::{StandbyState, Status, StreamKind};
use crate::sync::lock;
use crate::wal::replica::Pin;
use crate::wal::{self, Wal};
use crate::{Ack, Lsn, Mode, Policy, Publisher, Quorum, WaitError, Watermark};

pub(super) use current::{Current, CurrentSender};
pub(super) use peers::{Evidence, Peer, Peers, StreamState};
pub(super) use review::Issued;
pub(super) use slots::{AcquiredSlot, Slots, check_name as check_slot_name, lowest_stored_slot};

pub(super) struct Node {
    pub(super) wal: Wal,
    pub(super) limits: Limits,
    pub(super) transport: Arc<dyn Transport>,
    role: Role,
    pub(super) slots: Slots,
    pub(super) peers: Peers,
    pub(super) requirements: requirements::Requirements,
    late_starts: late_starts::LateStarts,
    alerts: alerts::Alerts,
    ages: ages::Ages,
    /// Signals that the status may have changed in more than its positions.
    changes: Event,
    promises: promises::Promises,
    bulletins: review::Bulletins,
    released: (Publisher, Watermark),
    /// What `released.meta` holds. It changes only under `files`.
    stored_release: Mutex<Released>,
    /// A copy of `stored_release.unreplicated`, which commits read without a lock.
    ///
    /// ORDERING: Relaxed. It rises before the policy is set that could release a commit below it.
    unreplicated: AtomicU64,
    /// The log's start, as a watermark.
    trimmed: Watermark,
    trimmed_publisher: Publisher,
    /// Tells the streams to send the rest of the log and end.
    pub(super) shutdown: CancellationToken,
    /// The streams that a shutdown waits for.
    pub(super) streams: TaskTracker,
    /// The lock that is held while trimming, storing a side file, or choosing a position that a trim
    /// must then respect. It guards a pin at the log's start, which keeps the user from trimming
    /// through the `Wal` itself.
    files: Mutex<Pin>,
}

pub(super) enum Role {
    Primary {
        quorum: Quorum,
        sends_early: Option<bool>,
        term: u64,
        /// The position at which that term began.
        term_start: Lsn,
        /// How far an applier has got, if there is one.
        applied: Option<Watermark>,
    },
    Standby {
        name: String,
        /// The same number for each opening of the log by one standby.
        instance: Arc<OnceLock<u64>>,
        applied: Watermark,
        connection: Arc<Mutex<Connection>>,
        /// The lock that is held from the choice of a server until its stream has ended.
        intake: Arc<tokio::sync::Mutex<()>>,
    },
}

/// A standby's connection to its server.
#[derive(Clone)]
pub(super) struct Connection {
    pub(super) state: StandbyState,
    /// Why it is not streaming, if an attempt has failed since it last was.
    pub(super) error: Option<Error>,
}

impl Default for Connection {
    fn default() -> Connection {
        Connection { state: StandbyState::Starting, error: None }
    }
}

impl Node {
    /// Loads the side files of `wal`. This blocks.
    pub(super) fn new(
        wal: Wal,
        limits: Limits,
        transport: Arc<dyn Transport>,
        role: Role,
    ) -> Result<Arc<Node>> {
        let (trimmed_publisher, trimmed) = crate::watermark(wal.start());
        let released = match role {
            Role::Primary { .. } => Released::load(wal.dir())?,
            Role::Standby { .. } => Released::default(),
        };
        let node = Arc::new(Node {
            requirements: requirements::Requirements::default(),
            late_starts: late_starts::LateStarts::default(),
            alerts: alerts::Alerts::default(),
            ages: ages::Ages::default(),
            changes: Event::new(),
            promises: promises::Promises::load(&wal, &role)?,
            bulletins: review::Bulletins::new(),
            released: crate::watermark(wal.start()),
            stored_release: Mutex::new(released),
            unreplicated: AtomicU64::new(released.unreplicated.get()),
            slots: Slots::load(&wal)?,
            files: Mutex::new(wal.pin(wal.start())?),
            peers: Peers::default(),
            shutdown: CancellationToken::new(),
            streams: TaskTracker::new(),
            wal,
            limits,
            transport,
            role,
            trimmed,
            trimmed_publisher,
        });
        node.slots.store(&node.wal)?;
        node.refresh_alerts()?;
        node.slots.report_lost(&node.wal);
        node.issue_bulletin();
        if let Some(bytes) = limits.max_unreleased_bytes.filter(|_| node.quorum().is_some()) {
            node.wal.limit_appends(node.released().clone(), bytes);
        }
        Ok(node)
    }

    /// Returns `true` on a standby whose log may end in records that no other node has, as an old
    /// primary's may, or has no history yet. Only a candidate for a take-over may read it.
    pub(super) fn is_held_back(&self) -> bool {
        let log = self.wal.summary();
        self.quorum().is_none() && (log.role != wal::Role::Standby || log.epoch.is_none())
    }

    /// A peer that has not flushed this far may still be part of an earlier term, so it has no vote.
    pub(super) fn term_start(&self) -> Lsn {
        match self.role {
            Role::Primary { term_start, .. } => term_start,
            Role::Standby { .. } => Lsn::ZERO,
        }
    }

    pub(super) fn role(&self) -> wal::Role {
        match self.role {
            Role::Primary { .. } => wal::Role::Primary,
            Role::Standby { .. } => wal::Role::Standby,
        }
    }

    fn connection(&self) -> Option<Connection> {
        match &self.role {
            Role::Primary { .. } => None,
            Role::Standby { connection, .. } => Some(lock(connection).clone()),
        }
    }

    pub(super) fn quorum(&self) -> Option<&Quorum> {
        match &self.role {
            Role::Primary { quorum, .. } => Some(quorum),
            Role::Standby { .. } => None,
        }
    }

    /// Returns whether one of our standbys is sent bytes before they are flushed here.
    pub(super) fn sends_early(&self, keeps_discards: bool) -> bool {
        match self.role {
            Role::Primary { sends_early, .. } => sends_early.unwrap_or(keeps_discards),
            Role::Standby { .. } => false,
        }
    }

    /// Returns `false` once the log has stopped. The log has then reported its cause, so work that
    /// fails because of it needs no event of its own.
    pub(super) fn is_running(&self) -> bool {
        !self.wal.flushed().is_closed()
    }

    /// The highest position from which a new client holds all that is not yet released.
    pub(super) fn voting_start(&self) -> Lsn {
        let durable = self.wal.durable().get();
        let released = self.quorum().map_or(durable, |quorum| quorum.released(Mode::Flush));
        released.min(durable).min(self.requirements.needed()).max(self.wal.start())
    }

    /// The position below which every commit is released or trimmed.
    pub(super) fn settled(&self) -> Lsn {
        let released = self.quorum().map_or(Lsn::ZERO, |quorum| quorum.released(Mode::Flush));
        released.max(self.trimmed.get()).max(self.unreplicated.load(Relaxed).into())
    }

    /// Waits until [`Node::settled`] has reached `lsn`. A release wakes it only if a commit waits.
    pub(super) async fn wait_until_settled(&self, lsn: Lsn) -> Result<Lsn, WaitError> {
        let Some(quorum) = self.quorum() else { return self.trimmed.wait(lsn).await };
        let released = async {
            // A shutdown takes any wait on the quorum for a commit, and waits for it. So this wait
            // begins only once a real commit is waiting.
            let [write, flush, apply] = Mode::ALL.map(|mode| quorum.demand(mode));
            or(write, or(flush, apply)).await?;
            quorum.watermark(Mode::Flush).wait(lsn).await
        };
        or(self.trimmed.wait(lsn), released).await
    }

    pub(super) fn policy(&self) -> Policy {
        self.quorum().map_or_else(Policy::none, Quorum::policy)
    }

    /// Runs `work` on a thread that may block, with no trim or store under way.
    pub(super) async fn with_files<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Node>, &mut Pin) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let node = Arc::clone(self);
        let work = move || {
            let result = work(&node, &mut lock(&node.files));
            node.announce_change();
            result
        };
        self.transport.run_blocking(work).await
    }

    /// Creates a slot, and returns the position from which it keeps the log. With an `owner`, the
    /// slot ends with that connection.
    pub(super) async fn create_slot(
        self: &Arc<Self>,
        name: String,
        kind: StreamKind,
        owner: Option<u64>,
    ) -> Result<Lsn> {
        self.with_files(move |node, _| {
            let from = match kind {
                StreamKind::Physical => node.voting_start(),
                StreamKind::Logical => node.wal.durable().get(),
            };
            node.slots.create(&node.wal, &name, kind, from, owner).map(|()| from)
        })
        .await
    }

    /// Drops a slot on behalf of the connection `by`, or of this process.
    pub(super) async fn drop_slot(self: &Arc<Self>, name: String, by: Option<u64>) -> Result<()> {
        self.with_files(move |node, _| node.slots.remove(&node.wal, &name, by)).await
    }

    /// Like [`Node::drop_slot`], but waits for as long as the slot is in use.
    pub(super) async fn drop_slot_when_free(self: &Arc<Self>, name: String, by: u64) -> Result<()> {
        loop {
            let freed = self.slots.freed();
            match self.drop_slot(name.clone(), Some(by)).await {
                Err(error) if error.code() == OBJECT_IN_USE => freed.await,
                result => return result,
            }
        }
    }

    pub(super) fn status(&self) -> Status {
        let mut status = self.status_under(self.quorum().map(Quorum::status));
        status.alerts = self.list_alerts(&status);
        status
    }

    /// Returns the status without its alerts. `votes` is the status of a primary's quorum.
    fn status_under(&self, votes: Option<crate::Status>) -> Status {
        let flushed = self.wal.flushed().get();
        let (epoch, standing) = (self.wal.epoch_at(flushed), self.standing().clone());
        let told = self.released().get();
        let told = Ack { write: told, flush: told, apply: Lsn::ZERO };
        let mut streams =
            self.peers.status(flushed, self.settled(), self.term_start(), votes.as_ref());
        for stream in streams.iter_mut().filter(|stream| stream.lag_bytes > 0) {
            stream.lag = self.ages.of(Lsn::new(flushed.get() - stream.lag_bytes));
        }
        let (awaited, end) = (self.awaited_marks(), self.wal.end());
        let oldest =
            awaited.iter().filter_map(Watermark::lowest_awaited).min().filter(|&lsn| lsn <= end);
        Status {
            waiting_commits: awaited.iter().map(|mark| mark.waiting() as u64).sum(),
            oldest_commit_age: oldest
                .map(|lsn| self.ages.of(Lsn::new(lsn.get().saturating_sub(1)))),
            term: epoch.map_or(0, |epoch| epoch.term),
            promised: standing.promised,
            counts: standing.counts(),
            name: standing.name,
            in_force: [standing.policies.in_force, standing.promises].concat(),
            alerts: Vec::new(),
            role: self.role(),
            state: self.connection().map(|connection| connection.state),
            log_id: self.wal.id(),
            epoch: epoch.map_or(0, |epoch| epoch.counter),
            start: self.wal.start(),
            flushed,
            streams,
            slots: self.slots.status(&self.wal),
            counters: self.counters(),
            released: votes.as_ref().map_or(told, |votes| votes.released),
            policy: votes.map_or_else(Policy::none, |votes| votes.policy),
        }
    }

    pub(super) fn counters(&self) -> BTreeMap<String, u64> {
        let log = self.wal.counters().named().map(|(name, count)| (format!("log_{name}"), count));
        let quorum = self.quorum().into_iter().flat_map(|quorum| quorum.counters().named());
        log.chain(quorum.map(|(name, count)| (format!("quorum_{name}"), count))).collect()
    }

    /// The watermarks on which commits wait for standbys.
    fn awaited_marks(&self) -> Vec<Watermark> {
        let own = self.quorum().into_iter().flat_map(|it| Mode::ALL.map(|mode| it.watermark(mode)));
        own.chain(self.requirements.watermarks()).collect()
    }

    /// Waits until a primary's whole log is released, in each mode and requirement that has waiters.
    async fn finish_commits(&self) {
        for mark in self.awaited_marks() {
            if mark.waiting() > 0 {
                let _ = mark.wait(self.wal.end()).await;
            }
        }
    }

    /// Lets commits and then the streams finish, within the time allowed, and closes the log.
    pub(super) async fn shut_down(self: &Arc<Self>) -> Result<()> {
        let end = self.wal.refuse_appends();
        // If the flush fails, `close` below returns the cause.
        let _ = self.wal.flushed().wait(end).await;
        let finish = async {
            self.finish_commits().await;
            self.shutdown.cancel();
            self.streams.close();
            // Once a later term is promised, those who follow this node catch up with its primary.
            if self.promised() <= self.wal.summary().term {
                self.streams.wait().await;
            }
        };
        if tokio::time::timeout(self.limits.shutdown_timeout, finish).await.is_err() {
            tracing::warn!("shutting down before every standby has caught up");
        }
        let was_running = self.is_running();
        let tidied = async {
            self.trim_to_retention().await?;
            self.with_files(|node, _| {
                node.store_released(|released| released)?;
                node.slots.store(&node.wal)
            })
            .await
        };
        let tidied = if was_running { tidied.await } else { Ok(()) };
        self.wal.close().await?;
        tidied
    }
}
