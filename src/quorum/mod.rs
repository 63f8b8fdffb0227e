//! The quorum: a policy over standbys' acknowledgements, with one watermark for each mode.

mod arithmetic;
mod connection;
mod counters;
mod error;
mod expression;
mod membership;
mod mode;
mod policy;
mod recount;
mod requirement;
mod standby;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod voters;
mod wait;

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::sync::{block_on, block_on_until};
use crate::watermark::{CloseReason, RawWait};
use crate::{Callback, Closed, Demand, Lsn, OwnedClosed, WaitError, Watermark};
use state::State;
use wait::Committer;

pub use counters::Counters;
pub use error::{AckError, ConnectError};
pub use mode::{Ack, Mode, ParseModeError};
pub use policy::{Method, Policy, PolicyError};
pub use requirement::{QuorumRequirement, RequirementWait};
pub use standby::{Batch, StandbyHandle};
pub use status::{Changed, QuorumStatus, StandbyStatus, SyncState};
pub use wait::{OwnedQuorumWait, QuorumWait, Receipt};

/// Releases commits once enough standbys have acknowledged them.
///
/// Clones share one state, and dropping the last one closes it.
///
/// ```
/// # futures::executor::block_on(async {
/// use commitwait::{Ack, Mode, Quorum};
///
/// let quorum = Quorum::new("ANY 2 (a, b, c)".parse()?);
/// let (mut a, mut c) = (quorum.connect("a")?, quorum.connect("c")?);
/// a.ack(Ack::flushed(300))?;
/// c.ack(Ack::flushed(200))?;
///
/// let receipt = quorum.wait(150, Mode::Flush).await?;
/// assert_eq!(receipt.lsn().get(), 200);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// The rules are those of PostgreSQL's synchronous replication, except that:
///
/// - a disconnect or a new policy releases at once, without waiting for the next reply;
/// - a position of zero blocks its mode, and is never skipped;
/// - a name has one vote, which its newest connection holds;
/// - a count above 2147483647 is an error.
///
/// Counting acknowledgements is not by itself Raft's commit rule, which also requires the entry to
/// be of the leader's current term. Let a Raft library decide what is committed, and publish its
/// index through a [`watermark`](crate::watermark()).
#[derive(Clone)]
pub struct Quorum {
    state: Arc<State>,
    _open: Arc<CloseOnDrop>,
}

impl Quorum {
    /// The most standbys that can be connected at once.
    pub const MAX_STANDBYS: usize = 1024;

    /// Makes a quorum with nothing released and no standby connected.
    pub fn new(policy: Policy) -> Quorum {
        Quorum::builder(policy).build()
    }

    /// Starts to configure a quorum.
    pub fn builder(policy: Policy) -> QuorumBuilder {
        QuorumBuilder { policy, start: Lsn::ZERO, count_duplicate_names: false }
    }

    /// Waits until the standbys that the policy asks for have acknowledged `lsn` in `mode`.
    ///
    /// If the policy is empty at the first poll or at any time after it, the wait ends, with a
    /// receipt that is not [replicated](Receipt::is_replicated) unless `lsn` is covered anyway.
    ///
    /// # Errors
    ///
    /// If the quorum is closed below `lsn`, whatever the policy. The outcome is then unknown.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons only the wait; the record may still commit.
    #[inline]
    pub fn wait(&self, lsn: impl Into<Lsn>, mode: Mode) -> QuorumWait<'_> {
        QuorumWait::new(&self.state, lsn.into(), mode)
    }

    /// Like [`wait`](Quorum::wait), with a future that borrows nothing. It does not keep the
    /// quorum open.
    #[inline]
    pub fn wait_owned(&self, lsn: impl Into<Lsn>, mode: Mode) -> OwnedQuorumWait {
        OwnedQuorumWait::new(Arc::clone(&self.state), lsn.into(), mode)
    }

    /// Like [`wait`](Quorum::wait), but gives up as [`Watermark::wait_timeout`] does.
    ///
    /// # Errors
    ///
    /// If the quorum is closed below `lsn`, or the time runs out.
    #[cfg(feature = "tokio")]
    pub async fn wait_timeout(
        &self,
        lsn: impl Into<Lsn>,
        mode: Mode,
        deadline: impl Into<crate::Deadline>,
    ) -> Result<Receipt, WaitError> {
        let (target, deadline) = (lsn.into(), deadline.into());
        let outcome = deadline.run(self.wait(target, mode)).await;
        outcome.unwrap_or_else(|| self.outcome_at_timeout(target, mode))
    }

    /// Like [`wait`](Quorum::wait), but passes the result to `callback`, as
    /// [`Watermark::wait_callback`] does.
    pub fn wait_callback(
        &self,
        lsn: impl Into<Lsn>,
        mode: Mode,
        callback: impl FnOnce(Result<Receipt, WaitError>) + Send + 'static,
    ) -> Callback {
        Callback::start(Committer::new(Arc::clone(&self.state), lsn.into(), mode), callback)
    }

    /// Like [`wait`](Quorum::wait), but blocks the thread. Do not call it from async code.
    ///
    /// # Errors
    ///
    /// If the quorum is closed below `lsn`.
    pub fn wait_blocking(&self, lsn: impl Into<Lsn>, mode: Mode) -> Result<Receipt, WaitError> {
        let mut wait = Committer::new(&*self.state, lsn.into(), mode);
        block_on(|waker| wait.try_finish(waker))
    }

    /// Like [`wait_blocking`](Quorum::wait_blocking), for at most `timeout`.
    ///
    /// # Errors
    ///
    /// If the quorum is closed below `lsn`, or the time runs out.
    pub fn wait_blocking_timeout(
        &self,
        lsn: impl Into<Lsn>,
        mode: Mode,
        timeout: Duration,
    ) -> Result<Receipt, WaitError> {
        let target = lsn.into();
        let mut wait = Committer::new(&*self.state, target, mode);
        block_on_until(Instant::now().checked_add(timeout), None, move |waker| {
            wait.try_finish(waker)
        })
        .unwrap_or_else(|| self.outcome_at_timeout(target, mode))
    }

    fn outcome_at_timeout(&self, target: Lsn, mode: Mode) -> Result<Receipt, WaitError> {
        self.state.released(mode).outcome_at_timeout(target).map(Receipt::replicated)
    }

    /// Counts the same standbys under a further policy, for the commits that choose to wait for it.
    ///
    /// The requirement starts from what the connected standbys have acknowledged. It does not
    /// change with [`set_policy`](Quorum::set_policy), and is closed with the quorum.
    ///
    /// # Errors
    ///
    /// If the policy is empty.
    pub fn require(&self, policy: Policy) -> Result<QuorumRequirement, PolicyError> {
        policy.require_standbys()?;
        Ok(QuorumRequirement::new(&self.state, policy))
    }

    /// Returns a watermark of the highest position that the standby called `name` has acknowledged
    /// in `mode`, whether or not the policy lists it.
    ///
    /// It starts from the standby's present connection, if there is one, and follows each later
    /// one. It never falls, so ask again for a standby that has been rebuilt. It counts what
    /// `ANY 1 (name)` would, so `*` is any standby, and an acknowledgement needs a flush position. It
    /// is closed with the quorum.
    ///
    /// # Errors
    ///
    /// If the name is longer than 1,024 bytes.
    pub fn standby_watermark(
        &self,
        name: impl AsRef<str>,
        mode: Mode,
    ) -> Result<Watermark, PolicyError> {
        let policy = Policy::any(1, [name.as_ref().to_ascii_lowercase()])?;
        Ok(self.state.require(policy, false)[mode as usize].clone())
    }

    /// Connects a standby. It counts from its first acknowledgement with a flush position.
    ///
    /// Older connections with this name, in any ASCII case, lose their vote for good.
    ///
    /// # Errors
    ///
    /// If a limit is passed, or the quorum is closed.
    pub fn connect(&self, name: impl AsRef<str>) -> Result<StandbyHandle, ConnectError> {
        StandbyHandle::connect(&self.state, name.as_ref(), true)
    }

    /// Connects a standby that counts only in the lists that name it, and not through `*`.
    #[cfg(any(feature = "postgres", feature = "replication"))]
    pub(crate) fn connect_by_name_only(&self, name: &str) -> Result<StandbyHandle, ConnectError> {
        StandbyHandle::connect(&self.state, name, false)
    }

    /// Replaces the policy, and at once releases the waits that the new one covers. The empty
    /// policy ends every wait, and moves no watermark.
    ///
    /// What was acknowledged before this call may still be released under the old policy.
    pub fn set_policy(&self, policy: Policy) {
        tracing::debug!(policy = policy.to_string(), "policy set");
        self.state.set_policy(policy);
    }

    /// Returns the policy in force.
    pub fn policy(&self) -> Policy {
        self.state.membership().policy().clone()
    }

    /// Returns the highest position that a policy has ever covered in `mode`.
    #[inline]
    pub fn released(&self, mode: Mode) -> Lsn {
        self.state.released(mode).get()
    }

    /// Returns [`released`](Quorum::released) as a watermark. The empty policy does not end its
    /// waits.
    pub fn watermark(&self, mode: Mode) -> Watermark {
        self.state.released[mode as usize].clone()
    }

    /// Waits until someone is waiting in `mode`, on the quorum, a requirement or a standby's
    /// watermark; see [`Publisher::demand`](crate::Publisher::demand).
    pub fn demand(&self, mode: Mode) -> Demand<'_> {
        Demand::with_others(self.state.released(mode), &*self.state, mode as usize)
    }

    /// Returns the lowest position that is [in demand](Quorum::demand) in `mode`; see
    /// [`Watermark::lowest_awaited`].
    pub fn lowest_awaited(&self, mode: Mode) -> Option<Lsn> {
        let membership = self.state.membership();
        let marks = membership.tallies.iter().map(|tally| &tally.released[mode as usize]);
        marks.filter_map(Watermark::lowest_awaited).min()
    }

    /// Returns a snapshot of the policy, the standbys and the released positions.
    pub fn status(&self) -> QuorumStatus {
        QuorumStatus::new(&self.state)
    }

    /// Waits for a status later than `since`, or returns `None` once the quorum is closed.
    ///
    /// A change is a policy being set, or a standby connecting, disconnecting, or starting or
    /// ceasing to report a flush position. To follow positions, use the watermarks.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing: the change is still later than `since`.
    ///
    /// ```
    /// # futures::executor::block_on(async {
    /// # let quorum = commitwait::Quorum::new("a".parse().unwrap());
    /// # let elsewhere = quorum.clone();
    /// # let _standby = std::thread::spawn(move || elsewhere.connect("a"));
    /// let mut status = quorum.status();
    /// while status.standbys.is_empty() {
    ///     status = quorum.changed(&status).await?;
    /// }
    /// # Some(()) }).unwrap();
    /// ```
    pub fn changed(&self, since: &QuorumStatus) -> Changed<'_> {
        Changed::new(&self.state, since)
    }

    /// Returns counts of what this quorum has done so far.
    pub fn counters(&self) -> Counters {
        self.state.counters.sum()
    }

    /// Makes the released positions final. Waits above them fail with `cause`, now and later. The
    /// first close wins.
    pub fn close(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.state.close(&CloseReason::because(cause));
    }

    /// Returns whether the quorum is closed.
    pub fn is_closed(&self) -> bool {
        self.state.is_closed()
    }

    /// Waits until the quorum is closed. This is not [demand](Quorum::demand).
    pub fn closed(&self) -> Closed<'_> {
        self.state.first_closed().closed()
    }

    /// Like [`closed`](Quorum::closed), with a future that borrows nothing. It does not keep the
    /// quorum open.
    pub fn closed_owned(&self) -> OwnedClosed {
        self.state.first_closed().closed_owned()
    }

    /// Returns why the quorum is closed, or `None` while it is open.
    pub fn close_cause(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        self.state.first_closed().close_cause()
    }
}

impl fmt::Debug for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let QuorumStatus { policy, standbys, .. } = self.status();
        let [write, flush, apply] = &self.state.released;
        f.debug_struct("Quorum")
            .field("policy", &policy)
            .field("write", write)
            .field("flush", flush)
            .field("apply", apply)
            .field("standbys", &standbys)
            .finish()
    }
}

/// Configures a [`Quorum`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is built"]
pub struct QuorumBuilder {
    policy: Policy,
    start: Lsn,
    count_duplicate_names: bool,
}

impl QuorumBuilder {
    /// Starts with `lsn` released in every mode. Give a position that is known to be replicated,
    /// never just the end of the local log.
    pub fn start_at(mut self, lsn: impl Into<Lsn>) -> QuorumBuilder {
        self.start = lsn.into();
        self
    }

    /// Gives one vote to each connection, as PostgreSQL does, instead of one to each name. A
    /// standby that reconnects can then count twice until its old connection is dropped.
    pub fn count_duplicate_names(mut self, count: bool) -> QuorumBuilder {
        self.count_duplicate_names = count;
        self
    }

    /// Makes the quorum.
    pub fn build(self) -> Quorum {
        let state = Arc::new(State::new(self.policy, self.start, self.count_duplicate_names));
        Quorum { _open: Arc::new(CloseOnDrop(Arc::clone(&state))), state }
    }
}

struct CloseOnDrop(Arc<State>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close(&CloseReason::Dropped);
    }
}
