//! A node as an operator sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use crate::wal::{LogId, ReadCounters, Role};
use crate::{Ack, Lsn, Mode, Policy, SyncState};

/// A snapshot of a primary or a standby, and of those who stream from it.
#[derive(Clone, Debug)]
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
    /// The position of the first record that has not been trimmed.
    pub start: Lsn,
    /// How far the log is flushed.
    pub flushed: Lsn,
    /// The policy in force. A standby's is empty.
    pub policy: Policy,
    /// How far commits are released, in each mode.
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

/// The state of a standby's connection to its server. Each prints as its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
        f.pad(StandbyState::NAMES.iter().find(|(state, _)| state == self).map_or("", |(_, n)| n))
    }
}

/// A state of a node that needs an operator's attention.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alert {
    /// Which state the node is in.
    pub kind: AlertKind,
    /// The cause, in words that may change.
    pub message: String,
}

/// The kinds of [`Alert`]. Each prints as its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// A kind from a later release.
    Other,
}

impl AlertKind {
    pub(super) const NAMES: [(AlertKind, &str); 8] = [
        (AlertKind::LogStopped, "log_stopped"),
        (AlertKind::LogDamaged, "log_damaged"),
        (AlertKind::DiskFull, "disk_full"),
        (AlertKind::TooFewVoters, "too_few_voters"),
        (AlertKind::CommitsBlocked, "commits_blocked"),
        (AlertKind::NotStreaming, "not_streaming"),
        (AlertKind::SlotLost, "slot_lost"),
        (AlertKind::TailSaved, "tail_saved"),
    ];

    pub(super) fn alert(self, message: impl fmt::Display) -> Alert {
        Alert { kind: self, message: message.to_string() }
    }
}

impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(AlertKind::NAMES.iter().find(|(kind, _)| kind == self).map_or("other", |(_, n)| n))
    }
}

/// One connection in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The part that the peer plays in commits.
    pub state: SyncState,
    /// The peer's priority in the policy, or 0 while it is [`SyncState::Async`].
    pub priority: usize,
    /// Why the peer does not vote, if it does not, in words that may change.
    pub no_vote: Option<String>,
    /// Whether the stream's bytes were read from buffers or from files.
    pub reads: ReadCounters,
}

/// One replication slot in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotStatus {
    /// The slot's name.
    pub name: String,
    /// The kind of stream that the slot is for.
    pub kind: StreamKind,
    /// The position from which the slot keeps the log.
    pub restart: Lsn,
    /// Whether a connection is using the slot.
    pub active: bool,
    /// Why the slot is lost, if it is, in words that may change. A lost slot keeps nothing.
    pub lost: Option<String>,
}

/// What a stream carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

impl Status {
    /// Says, for people, which standbys a commit at `lsn` in `mode` is waiting for.
    pub fn explain_wait(&self, lsn: impl Into<Lsn>, mode: Mode) -> String {
        let lsn = lsn.into();
        let mut text = format!("the policy is {}", self.policy);
        let is_connected =
            |name: &str| self.streams.iter().any(|s| s.name.eq_ignore_ascii_case(name));
        for name in self.policy.names().filter(|&name| name != "*" && !is_connected(name)) {
            let _ = write!(text, "; {name:?} is not connected");
        }
        let listed = self.streams.iter().filter(|stream| self.policy.priority(&stream.name) > 0);
        for StreamStatus { name, no_vote, ack, .. } in listed.clone() {
            let _ = match no_vote {
                Some(reason) => write!(text, "; {name:?} does not vote: {reason}"),
                None if ack.get(mode) >= lsn => Ok(()),
                None => write!(text, "; {name:?} is behind, with {mode} at {}", ack.get(mode)),
            };
        }
        let voters = listed.filter(|stream| stream.no_vote.is_none()).count();
        if voters < self.policy.count() {
            let _ = write!(text, "; {voters} of the {} needed are voting", self.policy.count());
        }
        text
    }

    /// Says why no commit that needs standbys can pass now, if that is so.
    pub(super) fn explain_too_few_voters(&self) -> Option<String> {
        let voters = self.streams.iter().filter(|stream| stream.no_vote.is_none()).count();
        explain_too_few_names(&self.policy).or_else(|| {
            (voters < self.policy.count()).then(|| self.explain_wait(Lsn::ZERO, Mode::Flush))
        })
    }
}

/// Says why no standbys at all could meet `policy`, if that is so.
pub(super) fn explain_too_few_names(policy: &Policy) -> Option<String> {
    let names: BTreeSet<_> = policy.names().map(str::to_ascii_lowercase).collect();
    let (needed, named) = (policy.count(), names.len());
    (named < needed && !names.contains("*")).then(|| {
        format!("the policy {policy} needs {needed} standbys but names only {named}, and a name has one vote")
    })
}
