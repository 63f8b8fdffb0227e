//! A node as an operator sees it.

mod explain;
mod forms;
mod measures;
pub(super) mod prometheus;
mod take_over;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::{ErrorKind, Result};
use crate::wal::{LogId, ReadCounters, Role};
use crate::{Ack, Lsn, Policy, SyncState};

pub(super) use explain::explain_too_few_names;
pub use measures::{Histogram, Lag, Lags};
pub use take_over::{TakeOverOutcome, TakeOverPlan};

/// A snapshot of a primary or a standby, and of those who stream from it.
///
/// Its serde form is what `commitwait status --json` prints, and needs a format that describes itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether the node is a primary or a standby.
    pub role: Role,
    /// On a standby, the state of its connection to its server. It is `None` on a primary.
    pub state: Option<StandbyState>,
    /// The identity of the node's log.
    pub log_id: LogId,
    /// The counter of the latest epoch that the log has reached.
    pub epoch: u64,
    /// The term of that epoch.
    pub term: u64,
    /// The node follows no primary of an older term than this. A primary whose own term is older
    /// has been deposed.
    pub promised: u64,
    /// The node's name. A primary need not have one.
    pub name: Option<String>,
    /// Whether this is a primary that has not been deposed, as far as it knows.
    pub leading: bool,
    /// Whether the node would count in a take-over. One that is new, emptied or a copy does not,
    /// until a primary has admitted it and it has caught up.
    pub counts: bool,
    /// On a primary, whether no change is pending, and the standbys that the policy asks for have
    /// all that was released before the last one.
    pub settled: bool,
    /// The policies that a take-over must reckon with, as far as this node knows, oldest first.
    /// There is more than one while a change of policy or of primary is pending.
    pub in_force: Vec<PolicyInForce>,
    /// The position of the first record that has not been trimmed.
    pub start: Lsn,
    /// How far the log is flushed.
    pub flushed: Lsn,
    /// How far this node is behind the end of the log. On a standby that is its server's end, as it
    /// last heard of it. A primary has an apply position only if it has an applier.
    pub lags: Lags,
    /// How many commits are waiting for standbys, under the policy or a requirement.
    pub waiting_commits: u64,
    /// How long ago the oldest of them was appended, to a tenth of a second.
    #[serde(rename = "oldest_commit_seconds", with = "forms::optional_seconds")]
    pub oldest_commit_age: Option<Duration>,
    /// The policy that commits wait for. A standby's is empty.
    pub policy: Policy,
    /// How far commits are released, in each mode. A standby has what its server has told it, and
    /// is told nothing of the apply mode.
    pub released: Ack,
    /// The connections that are streaming, oldest first.
    #[serde(rename = "standbys")]
    pub streams: Vec<StreamStatus>,
    /// The node's replication slots.
    pub slots: Vec<SlotStatus>,
    /// What the node has done since its log was opened, ready to export: the
    /// [log's](crate::wal::Counters) counters after `log_`, and on a primary the
    /// [quorum's](crate::Counters) after `quorum_`.
    pub counters: BTreeMap<String, u64>,
    /// How long each commit that passed had waited, from its append to its durability.
    pub commit_latency: Histogram,
    /// How long each sync of the log's records took.
    pub sync_latency: Histogram,
    /// What keeps commits from passing, or puts data at risk. A healthy node has none.
    pub alerts: Vec<Alert>,
}

impl Status {
    /// Returns `true` for a primary that has not been deposed, as far as it knows.
    pub fn is_leading(&self) -> bool {
        self.leading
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
            _ => Ok(self.settled),
        }
    }

    /// The name under which a primary votes for itself.
    fn own_vote(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.role == Role::Primary)
    }
}

/// A policy under which the primary of one term may have released commits, or may yet do so.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

impl fmt::Display for StandbyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

/// A state of a node that needs an operator's attention.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alert {
    /// Which state the node is in.
    pub kind: AlertKind,
    /// The cause, in words that may change.
    pub message: String,
}

/// The kinds of [`Alert`]. Each prints as its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// A change of policy, or the admission of a node, is waiting for more members to store it.
    ChangePending,
    /// This primary's directory is a copy, and it takes no records until more nodes have answered.
    Copied,
    /// A kind from a later release.
    #[serde(other)]
    Other,
}

impl AlertKind {
    pub(super) fn alert(self, message: impl fmt::Display) -> Alert {
        Alert { kind: self, message: message.to_string() }
    }
}

impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

/// One connection in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// The name that the peer gave, which may be any text.
    pub name: String,
    /// What the peer is sent.
    pub kind: StreamKind,
    /// The slot that the peer uses.
    pub slot: Option<String>,
    /// Whether the peer has yet to be sent all that was flushed when it connected.
    #[serde(rename = "state", with = "forms::stream_state")]
    pub catching_up: bool,
    /// The end of what the peer has been sent.
    pub sent: Lsn,
    /// The peer's last reply.
    #[serde(flatten)]
    pub ack: Ack,
    /// How far the peer's flush position, or else its write position, is behind the durable end.
    pub lag_bytes: u64,
    /// How long ago this node appended the first of those bytes, to a tenth of a second. Bytes from
    /// before it opened count as appended then.
    #[serde(rename = "lag_seconds", with = "forms::seconds")]
    pub lag: Duration,
    /// How far each of the peer's three positions is behind the durable end.
    pub lags: Lags,
    /// The part that the peer plays in commits.
    #[serde(rename = "sync_state")]
    pub state: SyncState,
    /// The peer's priority in the policy, or 0 while it is [`SyncState::Async`].
    pub priority: usize,
    /// Why the peer does not vote, if it does not, in words that may change.
    pub no_vote: Option<String>,
    /// The same, for programs.
    pub no_vote_kind: Option<NoVoteKind>,
    /// Whether the stream's bytes were read from buffers or from files.
    #[serde(flatten)]
    pub reads: ReadCounters,
}

/// One replication slot in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// The peer's copy of the log lacks commits that are not released.
    StartsLate,
    /// The peer has yet to be sent all that was flushed when it connected.
    CatchingUp,
    /// The peer reports no flush position.
    NoFlush,
    /// The peer is a copy, or was emptied or replaced, and has not been admitted yet.
    Unconfirmed,
    /// A reason from a later release.
    #[serde(other)]
    Other,
}

impl fmt::Display for NoVoteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

/// Why a slot is lost. Each prints as its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SlotLossKind {
    /// A promotion or a forced take-over may have lost records that the slot's client has.
    Promotion,
    /// The slot's position was found beyond the log's end.
    BeyondEnd,
    /// The slot fell too far behind, and the log was trimmed.
    Trimmed,
    /// A reason from a later release.
    #[serde(other)]
    Other,
}

impl fmt::Display for SlotLossKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

impl SlotLossKind {
    pub(super) fn reason(self) -> &'static str {
        match self {
            SlotLossKind::Promotion => "there has been a promotion, or a take-over that was forced",
            SlotLossKind::BeyondEnd => "the log was replaced, or lost its end",
            SlotLossKind::Trimmed => "it fell too far behind, and the log was trimmed",
            SlotLossKind::Other => "its reason is not known",
        }
    }
}

/// Prints a variant by the name that serde gives it.
fn write_name(variant: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(serde_json::to_value(variant).unwrap_or_default().as_str().unwrap_or_default())
}
