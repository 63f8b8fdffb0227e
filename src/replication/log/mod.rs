//! One opening of a node's log, with all that serving it needs.
//!
//! Positions never go back, so a node opens its log again whenever it sets records aside or changes
//! its role.

mod ages;
mod alerts;
mod barrier;
mod context;
mod leadership;
mod peers;
mod progress;
mod reconfigure;
mod release;
mod requirements;
mod retention;
mod slots;
mod status;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::error::{Error, Result, log_stopped};
use super::position::Position;
use super::proto::hard_state::HardState;
use super::proto::history::History;
use super::proto::identity::{Activity, Identity};
use super::store::{Progress, Stored, Writer, new_id};
use crate::sync::lock;
use crate::wal::replica::Pin;
use crate::wal::{self, Role, Wal};
use crate::{Lsn, Publisher, Quorum, Watermark};

pub(super) use context::Context;
pub(super) use leadership::{Leadership, Phase, START_TIMEOUT};
pub(super) use peers::{Peer, StreamState};
pub(super) use slots::Hold;

pub(super) struct Log {
    pub(super) wal: Wal,
    pub(super) context: Arc<Context>,
    /// This is `None` on a standby.
    pub(super) leader: Option<Arc<Leadership>>,
    pub(super) peers: peers::Peers,
    /// What is stored. These two change only under `files`.
    state: Mutex<HardState>,
    progress: Mutex<Progress>,
    /// Counts the changes to the two, for the streams that pass them on.
    stores: (Publisher, Watermark),
    slots: slots::Slots,
    released: (Publisher, Watermark),
    alerts: alerts::Alerts,
    ages: ages::Ages,
    /// How far a standby's server has flushed, as it last said.
    ///
    /// ORDERING: Relaxed, since only the status shows it.
    pub(super) upstream_end: AtomicU64,
    /// A position in the epoch of a primary that has begun.
    own_epoch: OnceLock<Position>,
    /// Tells the streams to send the rest of the log and end.
    pub(super) shutdown: CancellationToken,
    /// The streams that a shutdown waits for.
    pub(super) streams: TaskTracker,
    /// The lock that is held while trimming, storing a side file, or choosing a position that a trim
    /// must then respect. It guards a pin at the log's start, which keeps the user from trimming
    /// through the `Wal` itself.
    files: Mutex<Pin>,
}

impl Log {
    /// Loads the side files of `wal`, lets `prepare` change them, and stores them again. On a
    /// primary, `prepare` returns its leader. This blocks.
    pub(super) fn open(
        context: &Arc<Context>,
        wal: Wal,
        prepare: impl FnOnce(&Wal, &mut Stored) -> Result<Option<Leadership>>,
    ) -> Result<Arc<Log>> {
        let mut stored = Stored::load(wal.dir(), &wal.summary())?;
        stored.reconcile(wal.dir(), wal.summary().role, &History::of(&wal))?;
        let leader = prepare(&wal, &mut stored)?.map(Arc::new);
        stored.store(wal.dir(), &wal)?;
        if stored.is_copy {
            let advice = "it takes a new identity, and counts again once it has been admitted";
            tracing::warn!(dir = %wal.dir().path().display(), advice, "this directory is a copy");
        }

        let Stored { state, progress, .. } = stored;
        let log = Arc::new(Log {
            context: Arc::clone(context),
            leader,
            peers: peers::Peers::default(),
            state: Mutex::new(state),
            stores: crate::watermark(1),
            slots: slots::Slots::new(progress.holds.clone()),
            released: crate::watermark(progress.released),
            progress: Mutex::new(progress),
            alerts: alerts::Alerts::default(),
            ages: ages::Ages::default(),
            upstream_end: AtomicU64::new(0),
            own_epoch: OnceLock::new(),
            shutdown: CancellationToken::new(),
            streams: TaskTracker::new(),
            files: Mutex::new(wal.pin(wal.start())?),
            wal,
        });
        log.refresh_alerts()?;
        log.report_lost_slots();
        Ok(log)
    }

    /// Does the background work until the log stops, and then ends all waits on it. None of that
    /// work wakes while the log is idle.
    pub(super) async fn run_background(self: Arc<Self>) {
        let lead = async {
            if self.has_begun().await {
                let (vote, publish) = (self.vote_for_itself(), self.publish_releases());
                tokio::join!(biased; vote, publish, self.report_too_few_voters());
            }
        };
        let work = async {
            tokio::join!(
                biased;
                self.keep_progress(),
                self.retain(),
                self.report_blocked_commits(),
                self.note_ages(),
                lead,
            )
        };
        tokio::select! {
            biased;
            () = self.wal.flushed().closed() => {}
            _ = work => {}
        }
        self.end_waits();
    }

    /// Ends the waits for releases. No standby will be sent what a stopped log has not flushed.
    fn end_waits(&self) {
        let cause = self.wal.failure().cloned().unwrap_or(wal::Error::Closed);
        if let Some(leader) = &self.leader {
            leader.rounds.confirmations.close(cause.clone());
            leader.quorum.close(cause.clone());
        }
        self.released.0.close(cause);
        self.context.announce_change();
    }

    pub(super) fn quorum(&self) -> Option<&Quorum> {
        self.leader.as_ref().map(|leader| &leader.quorum)
    }

    pub(super) fn role(&self) -> Role {
        if self.leader.is_some() { Role::Primary } else { Role::Standby }
    }

    /// Returns whether our standbys are sent bytes before they are flushed here.
    pub(super) fn sends_early(&self) -> bool {
        self.leader.is_some() && self.context.settings.sends_early
    }

    /// Returns `true` on a standby whose log was last a primary's, and so may end in records that no
    /// other node has. Only a candidate for a take-over may read it.
    pub(super) fn is_held_back(&self) -> bool {
        self.role() != self.wal.summary().role
    }

    /// Returns `false` once the log has stopped.
    pub(super) fn is_running(&self) -> bool {
        !self.wal.flushed().is_closed()
    }

    /// Returns `false` for work that has failed because the log has stopped, which reports its own
    /// cause. A log that is closing gives up its files before it stops running.
    pub(super) fn should_report(&self, error: &Error) -> bool {
        self.is_running() && !matches!(error.log_error(), Some(wal::Error::Closed))
    }

    /// The latest term that the log knows to have opened.
    pub(super) fn term(&self) -> u64 {
        self.wal.summary().term
    }

    /// Returns where that term began. A peer that has not flushed this far still ranks as part of an
    /// earlier term in a take-over, so it has no vote.
    pub(super) fn term_start(&self) -> Lsn {
        let term = self.term();
        self.wal.with_epochs(|epochs| {
            epochs.iter().find(|it| it.term == term).map_or(Lsn::ZERO, |it| it.start)
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, HardState> {
        lock(&self.state)
    }

    pub(super) fn identity(&self) -> Identity {
        let (released, history) = (self.released_now(), History::of(&self.wal));
        let activity = self.leader.as_ref().map_or(Activity::Following, |leader| leader.activity());
        // The state is read last, so that it accounts for all that has changed the log.
        let state = self.state().clone();
        let mut slots = BTreeMap::new();
        if state.promised > history.term() {
            slots = self.slots.lasting().passed_on(state.id, released).slots;
            slots.retain(|_, slot| !slot.is_local);
        }
        let settings = &self.context.settings;
        let (listens, advertised) = (settings.listen.is_some(), settings.advertised.clone());
        Identity {
            activity,
            listens,
            state,
            history,
            released,
            slots,
            advertised,
            is_in_contact: false,
            denies_asker: false,
        }
    }

    /// Changes the hard state, and stores it before anyone can see the change.
    pub(super) async fn update_state<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut HardState) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_files(|log, _| log.store_state(change)).await
    }

    /// Stores the one-time act that the node was started with, now that it has been carried out.
    pub(super) async fn store_done(self: &Arc<Self>, act: Option<String>) -> Result<()> {
        self.update_state(|state| Ok(std::mem::replace(&mut state.done, act))).await.map(drop)
    }

    /// Gives the node a new id, because it may have forgotten what it acknowledged and promised.
    pub(super) async fn renew_id(self: &Arc<Self>) -> Result<()> {
        let (dir, start) = (self.wal.dir().clone(), self.wal.start());
        self.update_state(move |state| new_id(&dir).map(|id| state.renew(id, start))).await
    }

    /// The caller holds `files`. This blocks.
    fn store_state<T>(&self, change: impl FnOnce(&mut HardState) -> Result<T>) -> Result<T> {
        let mut state = self.state().clone();
        let outcome = change(&mut state)?;
        if state != *self.state() {
            self.wal.store_state(&state)?;
            *self.state() = state;
            self.count_store();
        }
        Ok(outcome)
    }

    /// Counts the times that a side file has changed, from 1.
    pub(super) fn stores(&self) -> &Watermark {
        &self.stores.1
    }

    fn count_store(&self) {
        self.stores.0.advance(self.stores().get().get() + 1);
    }

    /// Runs `work` on a thread that may block, with no trim or store under way.
    pub(super) async fn with_files<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Log>, &mut Pin) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let log = Arc::clone(self);
        let work = move || {
            let result = work(&log, &mut lock(&log.files));
            log.context.announce_change();
            result
        };
        self.context.transport.run_blocking(work).await
    }

    /// Waits until all that has been appended is flushed.
    pub(super) async fn flush(&self) -> Result<()> {
        self.wal.wait(self.wal.end()).await.map(drop).map_err(log_stopped)
    }

    /// Lets commits and then the streams finish, within the time allowed, and closes the log.
    pub(super) async fn shut_down(self: &Arc<Self>) -> Result<()> {
        self.wal.refuse_appends();
        // If the flush fails, `close` below returns the cause.
        let _ = self.flush().await;
        let finish = async {
            self.finish_commits().await;
            self.released_now();
            self.shutdown.cancel();
            self.streams.close();
            // Once a later term is promised, those who follow this node catch up with its primary.
            if self.state().promised <= self.term() {
                self.streams.wait().await;
            }
        };
        let timeout = self.context.settings.limits.shutdown_timeout;
        if self.is_running() && tokio::time::timeout(timeout, finish).await.is_err() {
            tracing::warn!("shutting down before every standby has caught up");
        }
        let trimmed = if self.is_running() { self.trim_to_retention().await } else { Ok(false) };
        self.close().await.and(trimmed.map(drop))
    }

    /// Stores the progress, and closes the log.
    pub(super) async fn close(self: &Arc<Self>) -> Result<()> {
        let stored = self
            .with_files(|log, _| if log.is_running() { log.replace_progress() } else { Ok(()) });
        let stored = stored.await;
        let closed = self.wal.close().await;
        self.end_waits();
        closed.map_err(Into::into).and(stored)
    }

    /// Ends the waiting commits, and closes the log at once. This blocks.
    pub(super) fn abandon(&self) {
        self.end_waits();
        let _ = self.wal.close_blocking();
    }
}
