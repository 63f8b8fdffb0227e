//! A log whose commits wait for standbys.

mod builder;
mod commit;
mod policy;
mod requirement;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout_at;

use super::error::{Result, log_closed};
use super::log::{Leadership, Log, Phase};
use super::node::Tenure;
use super::proto::identity::Activity;
use super::{Leader, Position, Status, StreamKind};
use crate::wal::Wal;
use crate::{Counters, Lsn, Mode, Policy, PolicyError, Watermark};

pub use builder::PrimaryBuilder;
pub use commit::Commit;
pub use requirement::PrimaryRequirement;

/// How long a read barrier waits for the voters.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);

/// A log that streams to standbys, and whose commits wait for them. Clones share it.
///
/// Dropping the last clone ends its connections and its waiting commits at once, and blocks until
/// the log is flushed. [`shutdown`](Primary::shutdown) lets them finish first. Dropping one that is
/// a [view](super::Node::primary) of a `Node` does nothing.
#[derive(Clone)]
pub struct Primary(Arc<Running>);

struct Running {
    log: Arc<Log>,
    leader: Arc<Leadership>,
    tenure: Tenure,
}

impl Primary {
    /// Returns the view of a node that has just become a primary.
    pub(super) fn new(tenure: Tenure) -> Result<Primary> {
        let log = tenure.log().ok_or_else(log_closed)?;
        let leader = log.leader.clone().ok_or_else(log_closed)?;
        Ok(Primary(Arc::new(Running { log, leader, tenure })))
    }

    /// Starts to configure a primary whose log is in `dir`.
    pub fn builder(dir: impl AsRef<Path>) -> PrimaryBuilder {
        PrimaryBuilder::new(dir.as_ref())
    }

    /// Reads the certificate, the key and the password files of its [`Listen`](super::Listen)
    /// again. They apply to new connections, and those that exist stay up.
    ///
    /// # Errors
    ///
    /// A file cannot be used. All of the old credentials then stay in force.
    pub async fn reload_credentials(&self) -> Result<()> {
        self.0.tenure.node.credentials.reload().await
    }

    /// Confirms that this node still leads, and returns a released position that covers every
    /// commit at `on` or `remote_apply` that any primary had acknowledged when this was called.
    /// State that is applied up to there gives linearizable reads.
    ///
    /// It takes one round trip to the standbys that the policy asks for, which calls share. It
    /// touches no disk and trusts no clock.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](super::ErrorKind::TimedOut) if too few have confirmed after five seconds, as
    /// when this node is cut off. [`Deposed`](super::ErrorKind::Deposed) if it knows that it is,
    /// and [`Unavailable`](super::ErrorKind::Unavailable) if it has stopped or has yet to begin.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses nothing.
    pub async fn read_barrier(&self) -> Result<Position> {
        self.0.log.read_barrier(&self.0.leader, BARRIER_TIMEOUT).await
    }

    /// Counts the same standbys under a further policy, for the commits that choose to wait for it.
    /// It starts from what they have acknowledged, and does not change with
    /// [`set_policy`](Primary::set_policy).
    ///
    /// # Errors
    ///
    /// The policy is empty.
    pub fn require(&self, policy: Policy) -> Result<PrimaryRequirement, PolicyError> {
        let standbys = self.0.leader.quorum.require(policy)?;
        self.0.leader.requirements.add(&standbys);
        Ok(PrimaryRequirement { standbys, log: Arc::clone(&self.0.log) })
    }

    /// How far the standby called `name` has acknowledged in `mode`, over all its connections from
    /// now on; see [`Quorum::standby_watermark`](crate::Quorum::standby_watermark). It moves once
    /// the standby has caught up, whether or not the policy lists it. Waiting on it does not hold
    /// back trimming.
    ///
    /// # Errors
    ///
    /// The name is too long.
    pub fn standby_watermark(
        &self,
        name: impl AsRef<str>,
        mode: Mode,
    ) -> Result<Watermark, PolicyError> {
        self.0.leader.quorum.standby_watermark(name, mode)
    }

    /// The log, to append without waiting and to read.
    ///
    /// Trim it with [`trim`](Primary::trim). The log's own trim knows nothing of standbys, and so
    /// is held where that one last left it.
    pub fn wal(&self) -> &Wal {
        &self.0.log.wal
    }

    /// How far the standbys have released commits in `mode`, since this primary was opened.
    pub fn released(&self, mode: Mode) -> Lsn {
        self.0.leader.quorum.released(mode)
    }

    /// [`released`](Primary::released) as a watermark.
    pub fn watermark(&self, mode: Mode) -> Watermark {
        self.0.leader.quorum.watermark(mode)
    }

    /// Returns `lsn` together with its history, which is what a client needs in order to read its
    /// write on a standby across a change of primary.
    pub fn position(&self, lsn: impl Into<Lsn>) -> Position {
        Position::at(self.wal(), lsn.into())
    }

    /// Waits until this node must no longer be the primary. It is then time to
    /// [`step_down`](Primary::step_down).
    ///
    /// From the moment that it is asked to give way, this primary refuses new records, and lets
    /// waiting commits finish for up to a second. This returns once its successor has opened, or 20
    /// seconds later if none has. It returns at once if the directory has turned out to be an older
    /// copy. It does not return if the primary stops for another reason.
    pub async fn deposed(&self) {
        let Running { log, leader, .. } = &*self.0;
        let handed_over_at = || match *leader.phase() {
            Phase::Deposed { handed_over_at, .. } => Some(handed_over_at),
            _ => None,
        };
        let deadline = log.context.wait_for(handed_over_at).await;
        let _ =
            timeout_at(deadline, log.context.wait_for(|| self.has_successor().then_some(()))).await;
    }

    /// Returns `true` if it has heard that another node leads. If it is
    /// [`deposed`](Primary::deposed) and has not, a take-over may have to be run.
    pub fn has_successor(&self) -> bool {
        matches!(*self.0.leader.phase(), Phase::Deposed { has_successor: true, .. })
    }

    /// Forgets the log below `lsn`, as far as that is safe, and returns its new start.
    ///
    /// It keeps all that is not released, and likewise for each [`PrimaryRequirement`] that has
    /// waiters. It also keeps what slots, members and connected readers need, up to
    /// [`max_held_bytes`](PrimaryBuilder::max_held_bytes).
    ///
    /// # Errors
    ///
    /// The log has stopped, or a file operation failed.
    ///
    /// # Cancel safety
    ///
    /// Once this has been polled, the trim goes on whether or not it is dropped.
    pub async fn trim(&self, lsn: impl Into<Lsn>) -> Result<Lsn> {
        Ok(self.0.log.trim(lsn.into()).await?.0)
    }

    /// Creates a replication slot, and returns the position from which it keeps the log. The
    /// [`status`](Primary::status) lists the slots.
    ///
    /// # Errors
    ///
    /// The name is taken, or is not 1 to 63 lower-case letters, digits and underscores; or the log
    /// has stopped.
    pub async fn create_slot(&self, name: &str, kind: StreamKind) -> Result<Lsn> {
        self.0.log.create_slot(name.to_owned(), kind, None).await
    }

    /// Drops a replication slot, so that the log which it kept can be trimmed.
    ///
    /// # Errors
    ///
    /// There is no such slot, it is in use, or the log has stopped.
    pub async fn drop_slot(&self, name: &str) -> Result<()> {
        self.0.log.drop_slot(name.to_owned(), None).await
    }

    /// The address that it listens on, if it does.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.tenure.node.address
    }

    /// Its positions, streams and slots, now.
    pub fn status(&self) -> Status {
        self.0.log.status()
    }

    /// Waits until the status differs from `since`, and returns it. Returns `None` once the primary
    /// has stopped and there is no difference.
    ///
    /// It compares the policies, the promised term, the streams and their votes, the slots, and the
    /// kinds of alert. It ignores positions, counters and wording. An alert about the disk is
    /// noticed within a second, and the rest at once.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses nothing.
    pub async fn changed(&self, since: &Status) -> Option<Status> {
        self.0.log.changed(since).await
    }

    /// What its commits' waits for standbys have done so far. The [`wal`](Primary::wal) has
    /// counters of its own, and the [`status`](Primary::status) has both.
    pub fn quorum_counters(&self) -> Counters {
        self.0.leader.quorum.counters()
    }

    /// Refuses new records, lets waiting commits finish and connected peers catch up, and closes
    /// the log. Commits that outlast the [timeout](PrimaryBuilder::shutdown_timeout) end with
    /// "outcome unknown".
    ///
    /// # Errors
    ///
    /// The failure that stopped the log, now or earlier.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, new records stay refused and the log may stay open; call it again.
    pub async fn shutdown(&self) -> Result<()> {
        let Running { log, tenure, .. } = &*self.0;
        log.wal.refuse_appends();
        tenure.stop();
        // If the node's runtime has gone, its log is still open.
        match tenure.ended().await {
            Some(outcome) => outcome,
            None => log.shut_down().await,
        }
    }

    /// Returns `true` if this primary has written the log up to `position`, and still has that
    /// open.
    pub(super) fn has_written(&self, position: &Position) -> bool {
        self.0.log.is_own_position(position) && self.0.log.is_running()
    }

    /// Returns `true` if this primary has begun, and is neither deposed nor stopped.
    pub(super) fn takes_records(&self) -> bool {
        self.0.leader.activity() == Activity::Leading && self.0.log.is_running()
    }

    pub(super) fn as_leader(&self) -> Leader {
        self.0.tenure.node.as_leader(&self.0.log)
    }

    pub(super) fn tenure(&self) -> &Tenure {
        &self.0.tenure
    }
}

impl fmt::Debug for Primary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = Mode::ALL.map(|mode| (mode, self.watermark(mode).waiting()));
        f.debug_struct("Primary")
            .field("waiting", &waiting)
            .field("status", &self.status())
            .finish()
    }
}
