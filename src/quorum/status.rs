//! Snapshots of a quorum's state, and the future that waits for a change.

use std::fmt;
use std::task::Waker;

use super::membership::Member;
use super::state::State;
use super::{Ack, Policy};
use crate::Lsn;
use crate::watermark::{RawWait, Shared, Waiter, named_future};

/// A snapshot of a [`Quorum`](crate::Quorum), like PostgreSQL's `pg_stat_replication`.
///
/// It is taken without stopping acknowledgements, so its parts agree only at rest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The policy in force.
    pub policy: Policy,
    /// The released position of each mode.
    pub released: Ack,
    /// The connected standbys.
    pub standbys: Vec<StandbyStatus>,
    changes: Lsn,
}

/// One connection in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SyncState {
    /// The standby does not count: it is not listed, is replaced, or reports no flush position.
    Async,
    /// Under `FIRST`, the standby will count if one ahead of it stops.
    Potential,
    /// Under `FIRST`, commits wait for the standby.
    Sync,
    /// Under `ANY`, the standby is one of those that can form the quorum.
    Quorum,
}

impl Status {
    pub(super) fn new(state: &State) -> Status {
        // The count of changes is read first, so that a change which the reads below miss counts as
        // a later one.
        let changes = state.changes.get();
        let membership = state.membership();
        let members = membership.members.iter().zip(membership.states());
        Status {
            policy: membership.policy.clone(),
            released: state.all_released(),
            standbys: members.map(|(member, state)| StandbyStatus::new(member, state)).collect(),
            changes,
        }
    }
}

impl StandbyStatus {
    pub(super) fn new(member: &Member, state: SyncState) -> StandbyStatus {
        let connection = &member.connection;
        StandbyStatus {
            name: connection.name.clone(),
            ack: connection.report(),
            priority: if state == SyncState::Async { 0 } else { member.priority },
            state,
            replaced: member.replaced,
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
    Changed<'a>(Change<'a>) -> Option<Status>
}

impl<'a> Changed<'a> {
    pub(super) fn new(state: &'a State, since: &Status) -> Changed<'a> {
        let next = since.changes.checked_add(1).unwrap_or(Lsn::MAX);
        Changed(Some(Change { state, waiter: Waiter::new(&state.changes.shared, next) }))
    }
}

struct Change<'a> {
    state: &'a State,
    waiter: Waiter<&'a Shared>,
}

impl RawWait for Change<'_> {
    type Output = Option<Status>;

    fn try_finish(&mut self, waker: &Waker) -> Option<Option<Status>> {
        Some(self.waiter.try_finish(waker)?.ok().map(|_| Status::new(self.state)))
    }
}

impl fmt::Debug for Change<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.waiter.fmt(f)
    }
}
