//! A node as an operator sees it.

mod explain;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::error::{ErrorKind, Result};
use crate::wal::{LogId, ReadCounters, Role};
use crate::{Ack, Lsn, Policy, SyncState};

pub(super) use explain::explain_too_few_names;

/// A snapshot of a primary or a standby, and of those who stream from it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Status {
    /// Whether the node is a primary or a standby.
    pub role: Role,
    /// On a standby, the state of its connection to its server. It is `None` on a primary,
    /// and from a server that is too old to report it.
    pub state: Option<StandbyState>,
    /// The identity of the node's log.
    pub log_id: LogId,
    /// The counter of the latest epoch that the log has reached.
    pub epoch: u64,
    /// The term of that epoch. It is 0 from a server that is too old to have terms.
    pub term: u64,
    /// The node follows no primary of an older term than this. A primary whose own term is older
    /// has been deposed.
    pub promised: u64,
    /// The node's name. A primary need not have one.
    pub name: Option<String>,
    /// Whether the node would count in a take-over. One that is new, rebuilt or restored does not,
    /// until it has caught up with a primary that the other nodes have confirmed.
    pub counts: bool,
    /// The policies that a take-over must reckon with, as far as this node knows, oldest first.
    /// There is more than one until a change of policy or of primary has settled.
    pub in_force: Vec<PolicyInForce>,
    /// The position of the first record that has not been trimmed.
    pub start: Lsn,
    /// How far the log is flushed.
    pub flushed: Lsn,
    /// How many commits are waiting for standbys, under the policy or a requirement.
    pub waiting_commits: u64,
    /// How long ago the oldest of them was appended, to a tenth of a second.
    pub oldest_commit_age: Option<Duration>,
    /// The policy that commits wait for. A standby's is empty.
    pub policy: Policy,
    /// How far commits are released, in each mode. A standby has what its server has told it, and
    /// is told nothing of the apply mode.
    pub released: Ack,
    /// The connections that are streaming, oldest first.
    pub streams: Vec<StreamStatus>,
    /// The node's replication slots.
    pub slots: Vec<SlotStatus>,
    /// What the node has done since its log was opened, ready to export: the
    /// [log's](crate::wal::Counters) counters after `log_`, and on a primary the
    /// [quorum's](crate::Counters) after `quorum_`.
    pub counters: BTreeMap<String, u64>,
    /// What keeps commits from passing, or puts data at risk. A healthy node has none.
    pub alerts: Vec<Alert>,
}

impl Status {
    /// Returns `true` for a primary that has not been deposed, as far as it knows.
    pub fn is_leading(&self) -> bool {
        self.role == Role::Primary && self.promised <= self.term
    }

    /// Returns whether a change to `policy` has settled. It fails if that can no longer happen.
    pub(super) fn has_settled(&self, policy: &Policy) -> Result<bool> {
        match self.in_force.last() {
            _ if !self.is_leading() => Err(ErrorKind::Deposed
                .error("this node is no longer the primary; see which policy the new one has")),
            Some(asked) if asked.policy != *policy => Err(ErrorKind::Replaced.error(format_args!(
                "the policy was changed to '{}' before this change had settled",
                asked.policy
            ))),
            _ => Ok(self.in_force.len() <= 1),
        }
    }

    /// The name under which a primary votes for itself.
    fn own_vote(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.role == Role::Primary)
    }
}

/// A policy under which the primary of one term may have released commits, or may yet do so.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct PolicyInForce {
    /// The term.
    pub term: u64,
    /// The name of that term's primary, if it has one.
    pub primary: Option<String>,
    /// The policy.
    pub policy: Policy,
}

/// The state of a standby's connection to its server. Each prints as its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum StandbyState {
    /// The standby has opened its log. If the disk is full, it is waiting to trim that.
    Starting,
    /// The standby is connecting and logging in.
    Connecting,
    /// The standby is comparing its history with the server's.
    CheckingHistory,
    /// The standby is receiving the log.
    Streaming,
    /// An attempt has failed, and the standby is pausing before the next.
    Retrying,
    /// The standby was shut down, or has met an error that connecting again cannot mend.
    Stopped,
}

impl StandbyState {
    pub(super) const NAMES: [(StandbyState, &str); 6] = [
        (StandbyState::Starting, "starting"),
        (StandbyState::Connecting, "connecting"),
        (StandbyState::CheckingHistory, "checking_history"),
        (StandbyState::Streaming, "streaming"),
        (StandbyState::Retrying, "retrying"),
        (StandbyState::Stopped, "stopped"),
    ];
}

impl fmt::Display for StandbyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name_of(&StandbyState::NAMES, self))
    }
}

/// A state of a node that needs an operator's attention.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Alert {
    /// Which state the node is in.
    pub kind: AlertKind,
    /// The cause, in words that may change.
    pub message: String,
}

/// The kinds of [`Alert`]. Each prints as its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum AlertKind {
    /// A failure has stopped the log.
    LogStopped,
    /// A reader has found damage in the log's files.
    LogDamaged,
    /// The disk has no room for the next segment, so the log will stop when it gets there.
    DiskFull,
    /// Fewer standbys are voting than the policy needs.
    TooFewVoters,
    /// Commits have been waiting for a second or more, and none has passed.
    CommitsBlocked,
    /// This standby is not receiving the log.
    NotStreaming,
    /// A slot can no longer be used.
    SlotLost,
    /// The log has given up bytes, and they are in a tail file in its directory.
    TailSaved,
    /// Another node has taken over from this primary, or has begun to.
    Deposed,
    /// A kind from a later release.
    #[cfg_attr(feature = "serde", serde(other))]
    Other,
}

impl AlertKind {
    pub(super) const NAMES: [(AlertKind, &str); 9] = [
        (AlertKind::LogStopped, "log_stopped"),
        (AlertKind::LogDamaged, "log_damaged"),
        (AlertKind::DiskFull, "disk_full"),
        (AlertKind::TooFewVoters, "too_few_voters"),
        (AlertKind::CommitsBlocked, "commits_blocked"),
        (AlertKind::NotStreaming, "not_streaming"),
        (AlertKind::SlotLost, "slot_lost"),
        (AlertKind::TailSaved, "tail_saved"),
        (AlertKind::Deposed, "deposed"),
    ];

    pub(super) fn alert(self, message: impl fmt::Display) -> Alert {
        Alert { kind: self, message: message.to_string() }
    }
}

impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name_of(&AlertKind::NAMES, self))
    }
}

/// One connection in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct StreamStatus {
    /// The name that the peer gave, which may be any text.
    pub name: String,
    /// What the peer is sent.
    pub kind: StreamKind,
    /// The slot that the peer uses.
    pub slot: Option<String>,
    /// Whether the peer has yet to be sent all that was flushed when it connected.
    pub catching_up: bool,
    /// The end of what the peer has been sent.
    pub sent: Lsn,
    /// The peer's last reply.
    pub ack: Ack,
    /// How far the peer's flush position, or else its write position, is behind the durable end.
    pub lag_bytes: u64,
    /// How long ago this node appended the first of those bytes, to a tenth of a second. Bytes from
    /// before it opened count as appended then. It is zero from a server of the first release.
    pub lag: Duration,
    /// The part that the peer plays in commits.
    pub state: SyncState,
    /// The peer's priority in the policy, or 0 while it is [`SyncState::Async`].
    pub priority: usize,
    /// Why the peer does not vote, if it does not, in words that may change.
    pub no_vote: Option<String>,
    /// The same, for programs.
    pub no_vote_kind: Option<NoVoteKind>,
    /// Whether the stream's bytes were read from buffers or from files.
    pub reads: ReadCounters,
}

/// One replication slot in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SlotStatus {
    /// The slot's name.
    pub name: String,
    /// The kind of stream that the slot is for.
    pub kind: StreamKind,
    /// The position from which the slot keeps the log.
    pub restart: Lsn,
    /// How much of the log lies beyond that position. It is 0 if the slot is lost.
    pub held_bytes: u64,
    /// Whether a connection is using the slot.
    pub active: bool,
    /// Why the slot is lost, if it is, in words that may change. A lost slot keeps nothing.
    pub lost: Option<String>,
    /// The same, for programs.
    pub lost_kind: Option<SlotLossKind>,
}

/// What a stream carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum StreamKind {
    /// The log's bytes, as its files hold them.
    Physical,
    /// One message for each record.
    Logical,
}

impl StreamKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            StreamKind::Physical => "physical",
            StreamKind::Logical => "logical",
        }
    }
}

impl fmt::Display for StreamKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Why a stream does not vote. Each prints as its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum NoVoteKind {
    /// The peer follows a standby, and only a primary counts votes.
    Cascading,
    /// The stream is logical, so its peer stores no copy of the log.
    Logical,
    /// A name has one vote, and a newer stream has this name.
    Superseded,
    /// The policy does not list the peer's name.
    NotListed,
    /// The peer's copy of the log lacks commits that are not known to be replicated.
    StartsLate,
    /// The peer has yet to be sent all that was flushed when it connected.
    CatchingUp,
    /// The peer reports no flush position.
    NoFlush,
    /// The peer was restored from a copy, and the other nodes have yet to confirm this primary.
    Unconfirmed,
    /// A reason from a later release, or from a server that gives its reasons only in words.
    #[cfg_attr(feature = "serde", serde(other))]
    Other,
}

impl NoVoteKind {
    pub(super) const NAMES: [(NoVoteKind, &str); 8] = [
        (NoVoteKind::Cascading, "cascading"),
        (NoVoteKind::Logical, "logical"),
        (NoVoteKind::Superseded, "superseded"),
        (NoVoteKind::NotListed, "not_listed"),
        (NoVoteKind::StartsLate, "starts_late"),
        (NoVoteKind::CatchingUp, "catching_up"),
        (NoVoteKind::NoFlush, "no_flush"),
        (NoVoteKind::Unconfirmed, "unconfirmed"),
    ];
}

impl fmt::Display for NoVoteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name_of(&NoVoteKind::NAMES, self))
    }
}

/// Why a slot is lost. Each prints as its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum SlotLossKind {
    /// There has been a promotion, and the slot's client checks no history.
    Promotion,
    /// The slot's position was found beyond the log's end.
    BeyondEnd,
    /// The slot fell too far behind, and the log was trimmed.
    Trimmed,
    /// A reason from a later release, or from a server that gives its reasons only in words.
    #[cfg_attr(feature = "serde", serde(other))]
    Other,
}

impl SlotLossKind {
    pub(super) const NAMES: [(SlotLossKind, &str); 3] = [
        (SlotLossKind::Promotion, "promotion"),
        (SlotLossKind::BeyondEnd, "beyond_end"),
        (SlotLossKind::Trimmed, "trimmed"),
    ];
}

impl fmt::Display for SlotLossKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name_of(&SlotLossKind::NAMES, self))
    }
}

fn name_of<T: PartialEq>(names: &[(T, &'static str)], value: &T) -> &'static str {
    names.iter().find(|(named, _)| named == value).map_or("other", |(_, name)| name)
}
