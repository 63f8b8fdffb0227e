//! Snapshots of a quorum's state, and the future that waits for a change.

use std::fmt;
use std::task::Waker;

use super::membership::{Member, Membership};
use super::state::{State, positions};
use super::{Ack, Mode, Policy};
use crate::Lsn;
use crate::watermark::{RawWait, Shared, Waiter, named_future};

/// A snapshot of a [`Quorum`](crate::Quorum), like PostgreSQL's `pg_stat_replication`.
///
/// It is taken without stopping acknowledgements, so its parts agree only at rest.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct QuorumStatus {
    /// The policy in force.
    pub policy: Policy,
    /// The released position of each mode.
    pub released: Ack,
    /// The connected standbys.
    pub standbys: Vec<StandbyStatus>,
    #[cfg_attr(feature = "serde", serde(skip))]
    changes: Lsn,
}

/// One connection in a [`QuorumStatus`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct StandbyStatus {
    /// The name that the standby connected with.
    pub name: String,
    /// The standby's last acknowledgement. While `flush` is zero, the other two are the highest so
    /// far.
    pub ack: Ack,
    /// The standby's [priority](Policy::priority), or 0 while it is [`SyncState::Async`].
    pub priority: usize,
    /// The part that the standby plays in commits.
    pub state: SyncState,
    /// Whether a newer connection has taken its name, so that it will never count again.
    pub replaced: bool,
}

/// The part that a standby plays in commits. It prints in lower case, as in PostgreSQL.
///
/// Under an expression, a standby has a state in each list that matches it. It shows the first of
/// `Sync`, `Quorum` and `Potential` that it has in any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum SyncState {
    /// The standby does not count: it is not listed, is replaced, or reports no flush position.
    Async,
    /// Under `FIRST`, the standby will count if one ahead of it stops.
    Potential,
    /// Under `FIRST`, the standby is one of those that its list waits for.
    Sync,
    /// Under `ANY`, the standby is one of those that can form the quorum.
    Quorum,
}

impl QuorumStatus {
    pub(super) fn new(state: &State) -> QuorumStatus {
        // The count of changes is read first, so that a change which the reads below miss counts as
        // a later one.
        let changes = state.changes.get();
        let membership = state.membership();
        let states = membership.voters().states(&membership.members).into_iter().enumerate();
        QuorumStatus {
            policy: membership.policy().clone(),
            released: positions(&state.released),
            standbys: states.map(|(i, state)| StandbyStatus::new(&membership, i, state)).collect(),
            changes,
        }
    }

    /// Returns the [lists](Policy::lists) of the policy that keep a commit at `lsn` waiting in
    /// `mode`. A list is left out if an operand around it is satisfied without it.
    ///
    /// ```
    /// use commitwait::{Ack, Mode, Quorum};
    ///
    /// let quorum = Quorum::new("ANY 1 (a, b) AND ANY 1 (c, d)".parse()?);
    /// let mut a = quorum.connect("a")?;
    /// a.ack(Ack::flushed(100))?;
    /// assert_eq!(quorum.status().short_operands(100, Mode::Flush), [&"ANY 1 (c, d)".parse()?]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn short_operands(&self, lsn: impl Into<Lsn>, mode: Mode) -> Vec<&Policy> {
        let lsn = lsn.into();
        if self.released.get(mode) >= lsn {
            return Vec::new();
        }
        let voters = self.standbys.iter().filter(|standby| standby.state != SyncState::Async);
        let voters: Vec<_> =
            voters.map(|voter| (&*voter.name, voter.ack.get(mode) >= lsn)).collect();
        self.policy.short_lists(None, &voters)
    }
}

impl StandbyStatus {
    pub(super) fn new(membership: &Membership, index: usize, state: SyncState) -> StandbyStatus {
        let Member { connection, replaced, .. } = &membership.members[index];
        StandbyStatus {
            name: connection.name.clone(),
            ack: connection.report(),
            priority: if state == SyncState::Async {
                0
            } else {
                membership.voters().priority(index)
            },
            state,
            replaced: *replaced,
        }
    }
}

impl fmt::Display for SyncState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            SyncState::Async => "async",
            SyncState::Potential => "potential",
            SyncState::Sync => "sync",
            SyncState::Quorum => "quorum",
        })
    }
}

named_future! {
    /// The future of [`Quorum::changed`](crate::Quorum::changed).
    Changed<'a>(Change<'a>) -> Option<QuorumStatus>
}

impl<'a> Changed<'a> {
    pub(super) fn new(state: &'a State, since: &QuorumStatus) -> Changed<'a> {
        let next = since.changes.checked_add(1).unwrap_or(Lsn::MAX);
        Changed(Some(Change { state, waiter: Waiter::new(&state.changes.shared, next) }))
    }
}

struct Change<'a> {
    state: &'a State,
    waiter: Waiter<&'a Shared>,
}

impl RawWait for Change<'_> {
    type Output = Option<QuorumStatus>;

    fn try_finish(&mut self, waker: &Waker) -> Option<Option<QuorumStatus>> {
        Some(self.waiter.try_finish(waker)?.ok().map(|_| QuorumStatus::new(self.state)))
    }
}

impl fmt::Debug for Change<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.waiter.fmt(f)
    }
}
