//! A standby's connection to a quorum.

use std::fmt;
use std::sync::Arc;

use super::connection::Connection;
use super::membership::{Membership, Required};
use super::recount::RecountThreshold;
use super::state::{State, positions};
use super::status::StandbyStatus;
use super::voters::Voters;
use super::{Ack, AckError, ConnectError, Mode, SyncState};
use crate::sync::{Ordering::SeqCst, fence};
use crate::watermark::{CloseReason, Wakeups};
use crate::{Lsn, Watermark};

/// One standby's connection to a [`Quorum`](crate::Quorum), held by whoever reads its replies.
///
/// Dropping it disconnects the standby. It does not keep the quorum open.
pub struct StandbyHandle {
    state: Arc<State>,
    connection: Arc<Connection>,
    /// The last membership seen, and this connection's index and role in it.
    membership: Arc<Membership>,
    index: usize,
    role: Role,
    /// The highest positions that this connection has acknowledged.
    highest: Ack,
    /// The highest positions to which this handle has advanced the quorum's watermarks. It need not
    /// sweep up to them again.
    swept: Ack,
}

/// A connection's part under the quorum's own policy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Voter,
    Unlisted,
    Replaced,
}

impl Role {
    /// Returns the index and the role of `connection`, which is a member while its handle exists.
    fn of(connection: &Arc<Connection>, membership: &Membership) -> (usize, Role) {
        let index = membership.index_of(connection).expect("only its handle disconnects a standby");
        let role = match (membership.voters.lists(index), membership.members[index].replaced) {
            (false, _) => Role::Unlisted,
            (true, false) => Role::Voter,
            (true, true) => Role::Replaced,
        };
        (index, role)
    }
}

impl StandbyHandle {
    pub(super) fn connect(
        state: &Arc<State>,
        name: &str,
        matches_wildcard: bool,
    ) -> Result<StandbyHandle, ConnectError> {
        let connection = state.connect(name, matches_wildcard)?;
        let membership = state.membership();
        let (index, role) = Role::of(&connection, &membership);
        // The handle exists before any waker runs, so that a panic in one still disconnects.
        let (state, highest, swept) = (Arc::clone(state), Ack::default(), Ack::default());
        let handle = StandbyHandle { state, connection, membership, index, role, highest, swept };
        tracing::debug!(standby = name, "standby connected");
        handle.state.recount(&mut Wakeups::default());
        Ok(handle)
    }

    /// Records the standby's positions and releases the waits that they complete.
    ///
    /// It takes no lock and, once warm, allocates nothing. The positions are trusted: check them
    /// against what was sent if the standby could be wrong.
    ///
    /// # Errors
    ///
    /// If the policy lists this name and a newer connection has taken it, or the quorum is closed.
    ///
    /// # Panics
    ///
    /// If a waker panics, after all the others have been woken.
    #[inline]
    pub fn ack(&mut self, ack: Ack) -> Result<(), AckError> {
        self.check_can_ack()?;
        self.publish(ack, ack);
        Ok(())
    }

    /// Starts a batch, which turns many acknowledgements into one release.
    ///
    /// ```
    /// use commitwait::{Ack, Mode, Quorum};
    ///
    /// let quorum = Quorum::new("a".parse()?);
    /// let mut standby = quorum.connect("a")?;
    ///
    /// let mut batch = standby.batch();
    /// for reply in [10, 20, 30] {
    ///     batch.ack(Ack::flushed(reply))?;
    /// }
    /// drop(batch);
    /// assert_eq!(quorum.released(Mode::Flush).get(), 30);
    /// assert_eq!(quorum.counters().releases, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn batch(&mut self) -> Batch<'_> {
        Batch { standby: self, last: None, highest: Ack::default() }
    }

    /// Returns a watermark of the highest position that this connection has acknowledged in `mode`,
    /// whether or not it votes. It is closed when the standby disconnects or the quorum closes.
    pub fn watermark(&self, mode: Mode) -> Watermark {
        self.state.connection_watermarks(&self.connection, self.highest)[mode as usize].clone()
    }

    /// Returns the name that the standby connected with.
    pub fn name(&self) -> &str {
        &self.connection.name
    }

    /// Returns the standby's [priority](crate::Policy::priority), or 0 while it is
    /// [`SyncState::Async`].
    pub fn priority(&self) -> usize {
        self.status().map_or(0, |status| status.priority)
    }

    /// Returns the part that the standby plays in commits now.
    pub fn state(&self) -> SyncState {
        self.status().map_or(SyncState::Async, |status| status.state)
    }

    fn status(&self) -> Option<StandbyStatus> {
        let membership = self.state.membership();
        let index = membership.index_of(&self.connection)?;
        let state = membership.voters.states(&membership.members)[index];
        Some(StandbyStatus::new(&membership, index, state))
    }

    #[inline]
    fn check_can_ack(&mut self) -> Result<(), AckError> {
        if self.state.is_closed() {
            return Err(AckError::Closed);
        }
        match self.refresh() {
            Role::Replaced => Err(AckError::Replaced),
            Role::Voter | Role::Unlisted => Ok(()),
        }
    }

    #[inline]
    fn refresh(&mut self) -> Role {
        if !self.state.is_current(&self.membership) {
            self.reload();
        }
        self.role
    }

    #[cold]
    fn reload(&mut self) {
        self.membership = self.state.membership();
        (self.index, self.role) = Role::of(&self.connection, &self.membership);
    }

    fn publish(&mut self, last: Ack, highest: Ack) {
        // The connection's own watermarks are raised first, so that a task which the release wakes
        // sees their new positions. They are swept last, so that their wakers neither delay the
        // vote nor miss it.
        self.highest = self.highest.max(highest);
        let has_watermarks = self.connection.watermarks.get().is_some();
        if has_watermarks {
            self.raise_own_watermarks();
        }
        let mut wakeups = Wakeups::default();
        self.vote(last, &mut wakeups);
        if has_watermarks {
            self.sweep_own_watermarks(&mut wakeups);
        }
    }

    #[inline(never)]
    fn raise_own_watermarks(&self) {
        self.connection.watermarks().for_each(|(mark, mode)| mark.raise(self.highest.get(mode)));
    }

    #[inline(never)]
    fn sweep_own_watermarks(&self, wakeups: &mut Wakeups) {
        for (mark, mode) in self.connection.watermarks() {
            mark.advance(self.highest.get(mode), wakeups);
        }
    }

    #[inline]
    fn vote(&mut self, ack: Ack, wakeups: &mut Wakeups) {
        let vote = Vote { ack, candidacy_changed: self.connection.store(ack, self.highest) };
        fence(SeqCst); // ORDERING: the acknowledgement's fence; see `state.rs`.
        self.refresh(); // RECHECK: a writer that has missed this acknowledgement is seen here.
        let released = positions(&self.state.released);
        if vote.is_within(released) {
            // The acknowledgement sweeps anyway, because the thread that released these positions
            // may have stalled in its own sweep.
            self.state.release(&self.state.released, released, &mut self.swept, wakeups);
        } else {
            while self.role == Role::Voter
                && self.must_count(&self.membership.voters, vote)
                && !self.state.try_release(
                    &self.membership,
                    &self.membership.voters,
                    &self.state.released,
                    &mut self.swept,
                    wakeups,
                )
            {
                self.refresh();
            }
        }
        if !self.membership.requirements.is_empty() {
            self.vote_in_requirements(vote, wakeups);
        }
        if vote.candidacy_changed {
            self.state.announce_change(wakeups);
        }
    }

    /// Takes the steps of [`StandbyHandle::vote`] for each requirement that lists this standby.
    #[inline(never)]
    fn vote_in_requirements(&mut self, vote: Vote, wakeups: &mut Wakeups) {
        while !self.membership.requirements.iter().all(|each| self.try_vote_in(each, vote, wakeups))
        {
            self.refresh();
        }
    }

    fn try_vote_in(&self, required: &Required, vote: Vote, wakeups: &mut Wakeups) -> bool {
        let Required { voters, released: marks, .. } = required;
        if !voters.lists(self.index) {
            return true;
        }
        let (released, swept) = (positions(marks), &mut Ack::default());
        if vote.is_within(released) {
            self.state.release(marks, released, swept, wakeups);
            return true;
        }
        !self.must_count(voters, vote)
            || self.state.try_release(&self.membership, voters, marks, swept, wakeups)
    }

    /// Returns whether `vote` may complete a quorum of `voters`. It is numbered for their threshold.
    #[inline]
    fn must_count(&self, voters: &Voters, vote: Vote) -> bool {
        !voters.threshold.as_ref().is_some_and(RecountThreshold::can_skip_count)
            && (vote.candidacy_changed || !voters.is_potential(&self.connection))
    }
}

/// An acknowledgement that has been stored.
#[derive(Clone, Copy)]
struct Vote {
    ack: Ack,
    candidacy_changed: bool,
}

impl Vote {
    /// Returns whether this vote can release nothing beyond `released`.
    #[inline]
    fn is_within(self, released: Ack) -> bool {
        let Vote { ack, candidacy_changed } = self;
        !candidacy_changed && (ack.flush == Lsn::ZERO || released.max(ack) == released)
    }
}

impl Drop for StandbyHandle {
    fn drop(&mut self) {
        self.state.disconnect(&self.connection);
        tracing::debug!(standby = self.name(), "standby disconnected");

        let reason = CloseReason::because(format!("standby {:?} disconnected", self.name()));
        let mut wakeups = Wakeups::default();
        self.connection.watermarks().for_each(|(mark, _)| mark.mark_closed(&reason));
        self.state.recount(&mut wakeups);
        self.connection.watermarks().for_each(|(mark, _)| mark.wake_all(&mut wakeups));
    }
}

impl fmt::Debug for StandbyHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StandbyHandle").field(&self.status()).finish()
    }
}

/// A batch of acknowledgements, which take effect together when it is dropped: by a `return`, a
/// `?`, a panic or a cancelled task alike. Commits wait for as long as it is held, so do not hold
/// it across an `await`.
#[derive(Debug)]
#[must_use = "a batch does nothing but collect acknowledgements"]
pub struct Batch<'a> {
    standby: &'a mut StandbyHandle,
    last: Option<Ack>,
    highest: Ack,
}

impl Batch<'_> {
    /// Adds an acknowledgement. The last one stands as the standby's vote.
    ///
    /// # Errors
    ///
    /// As for [`StandbyHandle::ack`].
    #[inline]
    pub fn ack(&mut self, ack: Ack) -> Result<(), AckError> {
        self.standby.check_can_ack()?;
        self.last = Some(ack);
        self.highest = self.highest.max(ack);
        Ok(())
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if let Some(last) = self.last {
            self.standby.publish(last, self.highest);
        }
    }
}
