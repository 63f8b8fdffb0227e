//! A standby's connection to a quorum.

use std::fmt;
use std::sync::Arc;

use super::connection::Connection;
use super::membership::{Membership, Tally};
use super::recount::RecountThreshold;
use super::state::State;
use super::status::StandbyStatus;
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
    seat: Seat,
    /// The last acknowledgement, which becomes the vote when its batch is dropped.
    last: Ack,
    /// The highest positions that were acknowledged before the last one fell.
    peak: Ack,
    /// Whether the standby is a candidate, and `last` differs from its vote only by having risen.
    is_rising: bool,
}

/// The last membership that a handle has seen, and its connection's part in it.
struct Seat {
    membership: Arc<Membership>,
    /// The tallies that list the standby.
    tallies: Vec<Arc<Tally>>,
    /// Whether the quorum's own policy lists the name, and a newer connection has taken it.
    is_replaced: bool,
}

impl Seat {
    fn new(state: &State, connection: &Arc<Connection>) -> Seat {
        let mut seat =
            Seat { membership: state.membership(), tallies: Vec::new(), is_replaced: false };
        seat.reload(state, connection);
        seat
    }

    #[cold]
    fn reload(&mut self, state: &State, connection: &Arc<Connection>) {
        self.membership = state.membership();
        let Membership { members, tallies, .. } = &*self.membership;
        let index = self.membership.index_of(connection).expect("only its handle disconnects it");
        self.is_replaced = self.membership.voters().lists(index) && members[index].replaced;
        self.tallies.clear();
        self.tallies.extend(tallies.iter().filter(|tally| tally.voters.lists(index)).cloned());
    }
}

impl StandbyHandle {
    pub(super) fn connect(
        state: &Arc<State>,
        name: &str,
        matches_wildcard: bool,
    ) -> Result<StandbyHandle, ConnectError> {
        let connection = state.connect(name, matches_wildcard)?;
        let seat = Seat::new(state, &connection);
        // The handle exists before any waker runs, so that a panic in one still disconnects.
        let (state, last, peak) = (Arc::clone(state), Ack::default(), Ack::default());
        let handle = StandbyHandle { state, connection, seat, last, peak, is_rising: false };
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
        self.record(ack)?;
        self.publish();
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
    #[inline]
    pub fn batch(&mut self) -> Batch<'_> {
        Batch { standby: self, is_empty: true }
    }

    /// Returns a watermark of the highest position that this connection has acknowledged in `mode`,
    /// whether or not it votes. It is closed when the standby disconnects or the quorum closes.
    pub fn watermark(&self, mode: Mode) -> Watermark {
        self.state.connection_watermarks(&self.connection, self.highest())[mode as usize].clone()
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
        let state = membership.voters().states(&membership.members)[index];
        Some(StandbyStatus::new(&membership, index, state))
    }

    /// Notes an acknowledgement in the handle, where no other thread sees it yet.
    #[inline(always)]
    fn record(&mut self, ack: Ack) -> Result<(), AckError> {
        if self.state.is_closed() {
            return Err(AckError::Closed);
        }
        self.refresh();
        if self.seat.is_replaced {
            return Err(AckError::Replaced);
        }
        if !self.last.is_within(ack) {
            self.note_fall();
        }
        // The caller has just stored the fields one by one, so a wide copy would stall the
        // processor.
        (self.last.write, self.last.flush, self.last.apply) = (ack.write, ack.flush, ack.apply);
        Ok(())
    }

    #[cold]
    fn note_fall(&mut self) {
        (self.peak, self.is_rising) = (self.highest(), false);
    }

    /// Returns the highest positions that this connection has acknowledged.
    fn highest(&self) -> Ack {
        self.peak.max(self.last)
    }

    #[inline]
    fn refresh(&mut self) {
        if !self.state.is_current(&self.seat.membership) {
            self.seat.reload(&self.state, &self.connection);
        }
    }

    /// Makes the last acknowledgement the standby's vote, and releases what that completes.
    fn publish(&mut self) {
        if self.is_rising && self.connection.watermarks.get().is_none() {
            self.connection.set_vote(self.last);
            self.release(false, &mut Wakeups::default());
        } else {
            self.publish_and_report();
        }
    }

    /// Publishes an acknowledgement that is of interest beyond the tallies: it revises the vote, or
    /// moves the connection's own watermarks.
    #[inline(never)]
    fn publish_and_report(&mut self) {
        // The connection's own watermarks are raised first, so that a task which the release wakes
        // sees their new positions. They are swept last, so that their wakers neither delay the
        // vote nor miss it.
        if let Some(own) = self.connection.watermarks.get() {
            own.raise(self.highest().to_array());
        }
        let was_candidate = self.connection.is_candidate();
        let is_candidate = self.last.flush != Lsn::ZERO;
        if is_candidate {
            self.connection.set_vote(self.last);
        } else {
            self.connection.abstain(self.highest());
        }
        if !self.is_rising && (was_candidate || is_candidate) {
            self.state.note_revision();
        }
        self.is_rising = is_candidate;

        let mut wakeups = Wakeups::default();
        self.release(is_candidate != was_candidate, &mut wakeups);
        if is_candidate != was_candidate {
            self.state.announce_change(&mut wakeups);
        }
        if let Some(own) = self.connection.watermarks.get() {
            own.sweep(&mut wakeups);
        }
    }

    /// Releases what the vote that was just stored completes.
    #[inline(always)]
    fn release(&mut self, candidacy_changed: bool, wakeups: &mut Wakeups) {
        fence(SeqCst); // ORDERING: the acknowledgement's fence; see `state.rs`.
        'retry: loop {
            self.refresh(); // RECHECK: a writer that has missed this acknowledgement is seen here.
            for tally in &self.seat.tallies {
                // Under `FIRST`, a new set of candidates may release more than this vote has.
                let is_ahead =
                    candidacy_changed || !tally.released.has_reached(self.last.to_array());
                let threshold = tally.voters.threshold.as_ref();
                if !is_ahead || threshold.is_some_and(RecountThreshold::can_skip_count) {
                    self.state.release(tally, Ack::default(), wakeups);
                } else if !self.state.try_count_and_release(&self.seat.membership, tally, wakeups) {
                    continue 'retry;
                }
            }
            return;
        }
    }
}

impl Drop for StandbyHandle {
    fn drop(&mut self) {
        self.state.disconnect(&self.connection);
        tracing::debug!(standby = self.name(), "standby disconnected");

        let reason = CloseReason::because(format!("standby {:?} disconnected", self.name()));
        let mut wakeups = Wakeups::default();
        self.connection.watermarks().for_each(|mark| mark.mark_closed(&reason));
        self.state.recount(&mut wakeups);
        self.connection.watermarks().for_each(|mark| mark.wake_all(&mut wakeups));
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
    is_empty: bool,
}

impl Batch<'_> {
    /// Adds an acknowledgement. The last one stands as the standby's vote.
    ///
    /// # Errors
    ///
    /// As for [`StandbyHandle::ack`].
    #[inline]
    pub fn ack(&mut self, ack: Ack) -> Result<(), AckError> {
        self.standby.record(ack)?;
        self.is_empty = false;
        Ok(())
    }
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_empty {
            self.standby.publish();
        }
    }
}
