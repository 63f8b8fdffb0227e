//! A node, from its opening to its end, through every change of role.
//!
//! One task, in [`roles`](super::roles), owns the node's role and changes its hard state. All others
//! look at the node here, and send that task a [`Request`].

mod applying;
mod contact;
mod requests;
mod tenure;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::error::{Error, Result, is_empty, log_closed, no_log_yet};
use super::log::{Context, Log};
use super::net::credentials::{Credentials, Upstream};
use super::net::handshake::Handshake;
use super::position::Position;
use super::proto::configuration::NodeId;
use super::status::{AlertKind, StandbyState, Status};
use crate::sync::lock;
use crate::{Lsn, Watermark};

pub(super) use applying::Applied;
pub(super) use contact::{CONFIRM_TIMEOUT, Contact};
pub(super) use requests::{Following, Inbox, Interrupt, Reply, Request, TakeOverOrder, Victory};
pub(super) use tenure::Tenure;

pub(super) struct Core {
    pub(super) context: Arc<Context>,
    pub(super) address: Option<SocketAddr>,
    pub(super) credentials: Credentials,
    pub(super) contact: Contact,
    requests: mpsc::UnboundedSender<(Request, Reply)>,
    stop: CancellationToken,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    /// The latest opening of the log, which may be closed. A new standby has none.
    log: Option<Arc<Log>>,
    /// The name of a standby that has found its directory empty.
    empty_name: Option<String>,
    /// The number of the [`Tenure`] that owns the node, and the last that was handed out.
    tenure: u64,
    tenures: u64,
    /// Whether the current tenure is a primary's.
    leads: bool,
    /// How far the node has applied the log in its latest time as a standby.
    standby_applied: Option<Watermark>,
    /// Where a [`Node`](super::Node) takes orders to take over. If this is set, that handle owns the
    /// node, and each tenure is only a view.
    orders: Option<mpsc::UnboundedSender<TakeOverOrder>>,
    task: Option<AbortHandle>,
    has_ended: bool,
    /// Whether the node was asked to stop because its applier was dropped.
    has_lost_applier: bool,
    /// This stays `None` if the task is dropped with its runtime.
    outcome: Option<Result<()>>,
    state: Option<StandbyState>,
    /// Why a standby is not streaming, if an attempt has failed since it last was.
    error: Option<Error>,
    /// The latest term that has been announced to this node.
    announced: u64,
    /// The candidate and the term of the last promise that was asked for and not refused, and when.
    last_promise: Option<(NodeId, u64, Instant)>,
    /// Where the applier starts, until a history has been found to hold that.
    unchecked: Option<Position>,
    /// The records up to here were trimmed before this node could apply them.
    applies_from: Lsn,
}

impl Core {
    /// Makes a node that has no log and no task yet. Its applier starts at `start`, if that is known
    /// with its history.
    pub(super) fn create(
        context: Arc<Context>,
        listener: Option<(SocketAddr, Arc<Handshake>)>,
        start: Option<Position>,
    ) -> (Tenure, Inbox) {
        let ((requests, receiver), (address, handshake)) =
            (mpsc::unbounded_channel(), listener.unzip());
        let node = Arc::new(Core {
            address,
            credentials: Credentials::new(handshake, Arc::clone(&context.transport)),
            context,
            contact: Contact::new(),
            requests,
            stop: CancellationToken::new(),
            shared: Mutex::new(Shared { unchecked: start, ..Shared::default() }),
        });
        (Tenure::first(&node), Inbox::new(receiver, node.stop.clone()))
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        lock(&self.shared)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Shared) -> T) -> T {
        let outcome = change(&mut self.shared());
        self.context.announce_change();
        outcome
    }

    /// The latest opening of the log. It may be closed, or held back from readers.
    pub(super) fn log(&self) -> Option<Arc<Log>> {
        self.shared().log.clone()
    }

    /// Returns what a peer is told while there is no log.
    pub(super) fn why_no_log(&self) -> Error {
        self.shared().empty_name.as_deref().map_or_else(no_log_yet, is_empty)
    }

    /// Notes that the standby called `name` has found its directory empty.
    pub(super) fn note_empty(&self, name: &str) {
        self.shared().empty_name = Some(name.to_owned());
    }

    /// Like [`Core::log`], but it waits while the log is being opened again.
    pub(super) async fn open_log(&self) -> Result<Arc<Log>> {
        let look = || match self.log() {
            None => Some(Err(no_log_yet())),
            Some(log) if log.is_running() => Some(Ok(log)),
            Some(log) if log.wal.failure().is_some() || self.has_ended() => Some(Err(log_closed())),
            Some(_) => None,
        };
        self.context.wait_for(look).await
    }

    /// Makes `log` the node's, and starts its background work.
    pub(super) fn set_log(&self, log: &Arc<Log>) {
        let skipped = self.context.applied.as_ref().is_none_or(|mark| mark.get() < log.wal.start());
        let _earlier = self.change(|shared| {
            shared.applies_from = if skipped { log.wal.start() } else { shared.applies_from };
            shared.log.replace(Arc::clone(log))
        });
        #[cfg(test)]
        self.context.transport.log_opened(&log.wal);
        tokio::spawn(Arc::clone(log).run_background());
    }

    /// Makes the credentials of `upstream` those that a reload reads.
    pub(super) async fn use_upstream(&self, upstream: &Arc<Upstream>) -> Result<()> {
        upstream.check(&self.context.transport).await?;
        self.credentials.set_upstream(upstream);
        Ok(())
    }

    /// Shows `state` in a standby's status. An error stays there until it streams again.
    pub(super) fn show(&self, state: StandbyState, error: Option<&Error>) {
        let mut shared = self.shared();
        shared.state = Some(state);
        if error.is_some() || matches!(state, StandbyState::Starting | StandbyState::Streaming) {
            shared.error = error.cloned();
        }
    }

    pub(super) fn connection_error(&self) -> Option<Error> {
        self.shared().error.clone()
    }

    /// Returns the status of `log`, and on a standby that of its connection.
    pub(super) fn status(&self, log: &Log) -> Status {
        let mut status = log.status();
        if log.leader.is_none() {
            status.state = self.shared().state;
            status
                .alerts
                .extend(self.connection_error().map(|it| AlertKind::NotStreaming.alert(it)));
        }
        status
    }

    pub(super) fn set_task(&self, task: AbortHandle) {
        self.shared().task = Some(task);
    }

    /// Notes that the node's task has ended. The first outcome stands.
    pub(super) fn end(&self, outcome: Option<Result<()>>) {
        self.change(|shared| {
            if !std::mem::replace(&mut shared.has_ended, true) {
                (shared.outcome, shared.state) = (outcome, Some(StandbyState::Stopped));
            }
        });
    }

    /// Asks the node to shut down.
    pub(super) fn stop(&self) {
        self.stop.cancel();
    }

    /// Returns `true` once the node has been asked to shut down.
    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Stops the node at once, and blocks until its log is flushed.
    pub(super) fn abandon(&self) {
        let task = self.shared().task.take();
        if let Some(task) = task {
            task.abort();
        }
        // The tasks keep the log open until the runtime drops them, and the user may reopen it now.
        if let Some(log) = self.log() {
            log.abandon();
        }
        self.end(Some(Ok(())));
    }

    /// Waits until the node has stopped. Returns `None` if its runtime has shut down.
    pub(super) async fn ended(&self) -> Option<Result<()>> {
        self.context.wait_for(|| self.has_ended().then_some(())).await;
        self.shared().outcome.clone()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.shared().has_ended
    }
}
