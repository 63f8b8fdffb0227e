//! The handle that a replicated service holds on each of its machines, whatever the role there.

mod builder;
mod supervisor;
mod views;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;

use self::supervisor::Supervisor;
use self::views::Views;
use super::error::{Error, ErrorKind, Result, has_stopped, outcome_unknown};
use super::node::Core;
use super::proto::wire::command::TakeOverOptions;
use super::status::prometheus;
use super::{
    Commit, Durability, Leader, Position, Primary, Standby, Status, TakeOver, TakeOverOutcome, Url,
};
use crate::wal::AppendError;
use crate::{Deadline, Lsn, Policy, Watermark};

pub use builder::NodeBuilder;

/// One node of a cluster, through every change of role. Clones share it.
///
/// Open it the same way on every machine, and at every start. It comes back in the role that it last
/// had, takes over when it is told to, and steps down by itself when another has.
///
/// ```no_run
/// use std::time::Duration;
/// use commitwait::replication::{ApplyFrom, Durability, Listen, Node, TakeOver};
///
/// # async fn run(name: &str, address: &str) -> Result<(), Box<dyn std::error::Error>> {
/// let (node, mut applier) = Node::builder("data")
///     .name(name)
///     .listen(Listen::on(address))
///     .peers("postgres://127.0.0.1:6001,127.0.0.1:6002,127.0.0.1:6003".parse()?)
///     .initial_policy("ANY 2 (a, b, c)".parse()?)
///     .open_applying_from(ApplyFrom::Beginning)
///     .await?;
/// tokio::spawn(async move {
///     while let Ok(Some(record)) = applier.next().await {
///         let end = record.end();
///         println!("applying {:?}", record.data());
///         applier.mark_applied(end);
///     }
/// });
///
/// // A failure detector.
/// let detector = node.clone();
/// tokio::spawn(async move {
///     while detector.primary_silent(Duration::from_millis(500)).await.is_ok() {
///         let _ = detector.take_over(&TakeOver::default().if_no_primary(true)).await;
///     }
/// });
///
/// // A write, and a linearizable read. Any node but the primary refuses, and names that.
/// node.wait_for_leader().await?;
/// node.commit_timeout("set x = 1", Durability::On, Duration::from_secs(5)).await?;
/// node.wait_applied(&node.read_barrier().await?).await?;
/// # Ok(()) }
/// ```
///
/// Dropping the last clone stops the node at once, and blocks until its log is flushed.
/// [`shutdown`](Node::shutdown) lets commits and standbys finish first.
#[derive(Clone)]
pub struct Node(Arc<Running>);

struct Running {
    views: Arc<Views>,
    applied: Watermark,
    supervisor: AbortHandle,
}

impl Node {
    /// Starts to configure a node whose log is in `dir`.
    pub fn builder(dir: impl AsRef<Path>) -> NodeBuilder {
        NodeBuilder::new(dir.as_ref())
    }

    /// Takes `core` from the handle that it was opened with. Once deposed, it follows `peers`. It
    /// creates the cluster's log under the policy `founds`, if there is none yet.
    fn own(core: &Arc<Core>, peers: Option<Url>, founds: Option<Policy>) -> Node {
        let (orders, views) = (core.take_ownership(), Arc::new(Views::new(core)));
        let supervisor = Supervisor { views: Arc::clone(&views), peers, founds };
        let supervisor = tokio::spawn(supervisor.run(orders)).abort_handle();
        let applied = core.context.applied.clone().unwrap_or_else(|| {
            let (publisher, applied) = crate::watermark(Lsn::ZERO);
            publisher.close(no_applier());
            applied
        });
        Node(Arc::new(Running { views, applied, supervisor }))
    }

    /// Appends a record if this node leads, and waits until it has `durability`. With too few
    /// standbys this waits for ever; see [`commit_timeout`](Node::commit_timeout).
    ///
    /// # Errors
    ///
    /// After [`ErrorKind::OutcomeUnknown`] the record may still commit. After any other it never will.
    /// [`ErrorKind::NotPrimary`] comes with the [`leader`](Error::leader), if this node knows of one.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the record may still commit.
    pub async fn commit(&self, record: impl AsRef<[u8]>, durability: Durability) -> Result<Commit> {
        let primary = self.0.views.require_primary()?;
        let range = primary.wal().append(record).await.map_err(|error| self.refused(error))?;
        let got = primary.wait(range.end, durability).await.map_err(outcome_unknown)?;
        Ok(primary.committed(range, got))
    }

    /// Like [`commit`](Node::commit), but gives up after a duration or at an instant.
    ///
    /// # Errors
    ///
    /// As there. If time runs out the outcome is unknown, unless the record was still waiting for room
    /// in the log; that is [`ErrorKind::TimedOut`].
    pub async fn commit_timeout(
        &self,
        record: impl AsRef<[u8]>,
        durability: Durability,
        deadline: impl Into<Deadline>,
    ) -> Result<Commit> {
        let (primary, deadline) = (self.0.views.require_primary()?, deadline.into());
        let late =
            || ErrorKind::TimedOut.error("time ran out before the log could take the record");
        let appended = deadline.run(primary.wal().append(record)).await.ok_or_else(late)?;
        let range = appended.map_err(|error| self.refused(error))?;
        let got = primary.wait_timeout(range.end, durability, deadline).await;
        Ok(primary.committed(range, got.map_err(outcome_unknown)?))
    }

    fn refused(&self, error: AppendError) -> Error {
        match error {
            AppendError::TooLarge { .. } => {
                ErrorKind::Invalid.error(error).about("max_record_bytes")
            }
            AppendError::Failed(cause) => cause.into(),
            _ => self.0.views.not_primary(),
        }
    }

    /// Confirms that this node still leads, and returns a position that covers every commit so far.
    /// For a linearizable read, [wait](Node::wait_applied) until that is applied, and then read.
    ///
    /// It takes one round trip, which calls share, and touches no disk; see [`Primary::read_barrier`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotPrimary`], as for a commit. [`ErrorKind::TimedOut`] if too few nodes have
    /// confirmed after five seconds, as when this one is cut off.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses nothing.
    pub async fn read_barrier(&self) -> Result<Position> {
        let passed = self.0.views.require_primary()?.read_barrier().await;
        passed.map_err(|error| match error.kind() {
            ErrorKind::Deposed => self.0.views.not_primary(),
            _ => error,
        })
    }

    /// How far its [`Applier`](super::Applier) has got, in any role. It closes when that is dropped,
    /// and is closed from the start if the node has none.
    pub fn applied(&self) -> &Watermark {
        &self.0.applied
    }

    /// Waits until it has applied the log up to `position`, in that position's own history. Any node
    /// can then serve a read that is no older than the commit or the barrier which gave the position.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Diverged`] if the position lies on an abandoned branch, or in another log.
    /// [`ErrorKind::Unavailable`] if the node or its applier stops first, and [`ErrorKind::Invalid`]
    /// if it has no applier.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses nothing.
    pub async fn wait_applied(&self, position: &Position) -> Result<()> {
        let core = self.core();
        let applied = core.context.applied.as_ref().ok_or_else(no_applier)?;
        if applied.get() >= position.lsn() && self.0.views.has_written(position) {
            return Ok(());
        }
        core.wait_applied(applied, position, || core.has_ended()).await
    }

    /// The primary: this node if it leads, or else the one that it is streaming from. That is a hint
    /// for clients, and only a [barrier](Node::read_barrier) or a commit shows that it is still so.
    pub fn leader(&self) -> Option<Leader> {
        self.core().leader()
    }

    /// Waits until it knows of a [`leader`](Node::leader).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`] if the node stops first.
    pub async fn wait_for_leader(&self) -> Result<Leader> {
        self.wait_for(|| self.leader()).await
    }

    /// Waits until it is the [`primary`](Node::primary) and takes records, as for work that only one
    /// node should do. One that is still asking its peers, or is deposed, goes on waiting.
    ///
    /// A primary that is frozen or cut off does not know that it has been replaced, so two nodes may
    /// do such work at once. Only a commit or a [barrier](Node::read_barrier) tells them apart.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`] if the node stops first.
    pub async fn wait_until_primary(&self) -> Result<Primary> {
        self.wait_for(|| self.primary().filter(Primary::takes_records)).await
    }

    /// Waits until no primary has been heard for `limit`, counted from this call at the earliest. It
    /// does not return while this node is the primary.
    ///
    /// While this waits, the node asks its primary for a sign of life ten times in each `limit`. A
    /// primary that is dead, frozen, cut off or deposed gives none. Nor does one whose disk has kept
    /// records waiting for ten seconds with no sync, or a standby that this node cascades from. It may
    /// be this node that is cut off, so follow this with a take-over that is only
    /// [`if_no_primary`](TakeOver::if_no_primary).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`] once the node has stopped.
    ///
    /// # Cancel safety
    ///
    /// Dropping this forgets the silence so far.
    pub async fn primary_silent(&self, limit: Duration) -> Result<()> {
        tokio::select! {
            biased;
            _ = self.core().ended() => Err(has_stopped()),
            () = self.core().primary_silent(limit) => Ok(()),
        }
    }

    /// Makes this node the primary, with no loss of an acknowledged commit. If it leads already,
    /// nothing is changed. Requests are carried out one at a time.
    ///
    /// # Errors
    ///
    /// As for [`Standby::take_over`], but a primary that [`if_no_primary`](TakeOver::if_no_primary)
    /// leaves alone is no error.
    ///
    /// # Cancel safety
    ///
    /// Once the take-over has begun, it goes on whether or not this is dropped.
    pub async fn take_over(&self, request: &TakeOver) -> Result<TakeOverOutcome> {
        self.core().order_take_over(request.hosts.clone(), request.options.clone()).await
    }

    /// Returns what [`take_over`](Node::take_over) would do now, and changes nothing.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn plan_take_over(&self, request: &TakeOver) -> Result<TakeOverOutcome> {
        let options = TakeOverOptions { dry_run: true, ..request.options.clone() };
        self.core().order_take_over(request.hosts.clone(), options).await
    }

    /// This node as a primary, if that is its role, for what only a primary does: units, requirements,
    /// slots and changes of policy. To the view, the node has stopped once its role changes.
    pub fn primary(&self) -> Option<Primary> {
        self.0.views.primary()
    }

    /// This node as a standby, if that is its role. To the view, the node has stopped once its role
    /// changes.
    pub fn standby(&self) -> Option<Standby> {
        self.0.views.standby()
    }

    /// Its positions, streams, slots and alerts, once it has a log.
    pub fn status(&self) -> Option<Status> {
        self.core().log().map(|log| self.core().status(&log))
    }

    /// Its status [in Prometheus's text format](Status::to_prometheus), for a service's `/metrics`.
    pub fn metrics(&self) -> String {
        self.status().map_or_else(prometheus::without_log, |status| status.to_prometheus())
    }

    /// As [`Primary::trim`], in either role. It also keeps all that is not applied.
    ///
    /// # Errors
    ///
    /// There is no log yet, it has stopped, or a file operation failed.
    pub async fn trim(&self, lsn: impl Into<Lsn>) -> Result<Lsn> {
        let (lsn, log) = (lsn.into(), self.core().open_log().await?);
        // A log that has yet to be checked against its new primary's stays as it is.
        if log.is_held_back() || self.core().unchecked().is_some() {
            return Ok(log.wal.start());
        }
        Ok(log.trim(lsn).await?.0)
    }

    /// The address that it listens on, if it does.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.core().address
    }

    /// As [`Standby::reload_credentials`], in either role.
    ///
    /// # Errors
    ///
    /// A file cannot be used. All of the old credentials then stay in force.
    pub async fn reload_credentials(&self) -> Result<()> {
        self.core().credentials.reload().await
    }

    /// Waits until it has stopped, and its log is closed.
    ///
    /// # Errors
    ///
    /// What stopped it, unless that was [`shutdown`](Node::shutdown): a failed disk, a refused
    /// password, another history, a lost name, or an [`Applier`](super::Applier) that was dropped.
    pub async fn stopped(&self) -> Result<()> {
        self.closed().await?;
        if self.core().has_lost_applier() {
            let error = "this node has stopped, because its applier was dropped";
            return Err(ErrorKind::Unavailable.error(error).advising("open it again"));
        }
        Ok(())
    }

    /// Waits until the log is closed, and returns the node's own failure, if it had one.
    async fn closed(&self) -> Result<()> {
        self.core().ended().await.unwrap_or_else(|| {
            Err(ErrorKind::Unavailable.error("the node's runtime has shut down; open it again"))
        })
    }

    /// Refuses new records, lets waiting commits finish and those that it serves catch up, within the
    /// [timeout](NodeBuilder::shutdown_timeout), and closes the log.
    ///
    /// # Errors
    ///
    /// As for [`stopped`](Node::stopped), but an applier that was dropped first is no error.
    ///
    /// # Cancel safety
    ///
    /// Once this has been polled, the node stops whether or not it is dropped.
    pub async fn shutdown(&self) -> Result<()> {
        self.primary().inspect(|primary| _ = primary.wal().refuse_appends());
        self.core().stop();
        self.closed().await
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.views.core
    }

    async fn wait_for<T>(&self, look: impl Fn() -> Option<T>) -> Result<T> {
        let core = self.core();
        let look = || if core.has_ended() { Some(Err(has_stopped())) } else { look().map(Ok) };
        core.context.wait_for(look).await
    }
}

fn no_applier() -> Error {
    ErrorKind::Invalid.error("this node has no applier; open it with open_applying_from")
}

impl Drop for Running {
    fn drop(&mut self) {
        self.supervisor.abort();
        self.views.core.abandon();
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("leader", &self.leader())
            .field("applied", self.applied())
            .field("status", &self.status())
            .finish()
    }
}
