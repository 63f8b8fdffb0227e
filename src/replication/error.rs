//! What can go wrong in replication, here or at the other end of a connection.

use std::sync::Arc;
use std::{fmt, io};

use super::leader::Leader;
use crate::{Lsn, WaitError, conninfo, wal};

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to open, connect, stream or administer. Its text says what happened and what to do.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    code: Code,
    message: Arc<str>,
    fork: Option<Lsn>,
    setting: Option<&'static str>,
    leader: Option<Arc<Leader>>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, an argument or a request cannot be used.
    Invalid,
    /// The local log failed. The source is a [`wal::Error`].
    Log,
    /// A socket could not be opened, or broke.
    Network,
    /// The peer was silent for too long.
    TimedOut,
    /// The peer ended the connection.
    ClosedByPeer,
    /// The peer sent something that the protocol does not allow.
    Protocol,
    /// A password or a certificate was refused, or does not allow this.
    Denied,
    /// The two nodes hold different logs, or different histories of one log.
    Diverged,
    /// What a standby needs is no longer kept.
    Trimmed,
    /// Another standby has connected under this one's name.
    Replaced,
    /// The server cannot do this now, but may later.
    Unavailable,
    /// Another node has taken over from this primary, or has begun to.
    Deposed,
    /// The nodes that answered are not enough for a take-over to be safe.
    TooFewNodes,
    /// A change of policy is stored, and takes effect once more nodes have stored it too.
    Pending,
    /// This node is not the primary, and has done nothing. [`Error::leader`] says which one is.
    NotPrimary,
    /// A take-over's condition does not hold, and nothing was changed.
    ConditionFailed,
    /// The record was appended, and may or may not commit. The source is a [`WaitError`].
    OutcomeUnknown,
}

/// The advice for a peer that has gone, or gone quiet.
pub(super) const CHECK_PEER: &str = "check the node at the other end, and the network";

/// A SQLSTATE.
pub(super) type Code = &'static str;

pub(super) const DUPLICATE_OBJECT: Code = "42710";
pub(super) const UNDEFINED_OBJECT: Code = "42704";
pub(super) const SYNTAX_ERROR: Code = "42601";
pub(super) const INSUFFICIENT_PRIVILEGE: Code = "42501";
pub(super) const OBJECT_IN_USE: Code = "55006";
pub(super) const TOO_MANY_CONNECTIONS: Code = "53300";
/// Tells a standby that it lacks what it has acknowledged, and must take a new id.
pub(super) const ROLLED_BACK: Code = "CW004";
/// Says that a standby has an empty directory. The message ends with [`IS_CALLED`] and its name.
const IS_EMPTY: Code = "CW006";
const IS_CALLED: &str = "; it is called ";

/// The SQLSTATEs of each kind. A kind is sent as its first code, unless the error has a closer one.
const CODES: [(ErrorKind, Code); 19] = [
    (ErrorKind::Invalid, "22023"),
    (ErrorKind::Invalid, DUPLICATE_OBJECT),
    (ErrorKind::Invalid, UNDEFINED_OBJECT),
    (ErrorKind::Invalid, SYNTAX_ERROR),
    (ErrorKind::Protocol, "08P01"),
    (ErrorKind::Denied, "28P01"),
    (ErrorKind::Denied, INSUFFICIENT_PRIVILEGE),
    (ErrorKind::Diverged, "CW001"),
    (ErrorKind::Replaced, "CW002"),
    (ErrorKind::Deposed, "CW003"),
    (ErrorKind::Trimmed, "58P01"),
    (ErrorKind::Unavailable, "57P03"),
    (ErrorKind::Unavailable, OBJECT_IN_USE),
    (ErrorKind::Unavailable, TOO_MANY_CONNECTIONS),
    (ErrorKind::Unavailable, ROLLED_BACK),
    (ErrorKind::Unavailable, IS_EMPTY),
    (ErrorKind::Pending, "CW005"),
    (ErrorKind::ConditionFailed, "CW007"),
    (ErrorKind::TooFewNodes, "CW008"),
];

impl ErrorKind {
    pub(super) fn error(self, message: impl fmt::Display) -> Error {
        let code = CODES.iter().find(|(kind, _)| *kind == self).map_or("XX000", |(_, code)| code);
        let message = message.to_string().into();
        Error { kind: self, code, message, fork: None, setting: None, leader: None, source: None }
    }
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Where the two histories part, if a [`rewind`](super::rewind()) to there would let the
    /// standby join.
    pub fn fork(&self) -> Option<Lsn> {
        self.fork
    }

    /// The setting to change, if the message is about one. It has the name of the builder's method,
    /// such as `max_connections` or `force`.
    pub fn setting(&self) -> Option<&'static str> {
        self.setting
    }

    /// The node that leads, if that is why this one has refused and it knows which.
    pub fn leader(&self) -> Option<&Leader> {
        self.leader.as_deref()
    }

    pub(super) fn with_leader(self, leader: Leader) -> Error {
        Error { leader: Some(Arc::new(leader)), ..self }
    }

    pub(super) fn about(self, setting: &'static str) -> Error {
        Error { setting: Some(setting), ..self }
    }

    /// Begins the message with what was being done.
    pub(super) fn after(self, context: impl fmt::Display) -> Error {
        Error { message: format!("{context}: {}", self.message).into(), ..self }
    }

    pub(super) fn with_fork(self, fork: Lsn) -> Error {
        Error { fork: Some(fork), ..self }
    }

    pub(super) fn code(&self) -> Code {
        self.code
    }

    /// Makes an error with a SQLSTATE, ours or a peer's. An unknown code is taken as transient.
    pub(super) fn coded(code: &str, message: impl fmt::Display) -> Error {
        match CODES.iter().find(|(_, known)| *known == code) {
            Some(&(kind, code)) => Error { code, ..kind.error(message) },
            None => ErrorKind::Unavailable.error(message),
        }
    }

    pub(super) fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Error {
        let message = format!("{}: {source}", self.message).into();
        Error { message, source: Some(Arc::new(source)), ..self }
    }

    /// Ends the message with what to do.
    pub(super) fn advising(self, advice: &str) -> Error {
        Error { message: format!("{}; {advice}", self.message).into(), ..self }
    }

    /// The failure of the local log that this is, if it is one.
    pub(super) fn log_error(&self) -> Option<&wal::Error> {
        self.source.as_deref()?.downcast_ref()
    }

    /// Returns the name of the standby, if this is one's word that its directory is empty.
    pub(super) fn empty_standby(&self) -> Option<&str> {
        self.message.split_once(IS_CALLED).filter(|_| self.code == IS_EMPTY).map(|(_, name)| name)
    }

    /// Returns `true` if connecting again may help.
    pub(super) fn is_transient(&self) -> bool {
        use ErrorKind::{ClosedByPeer, Network, Protocol, TimedOut, Unavailable};
        matches!(self.kind, Network | TimedOut | ClosedByPeer | Protocol | Unavailable)
    }
}

impl From<wal::Error> for Error {
    fn from(error: wal::Error) -> Error {
        let kind = match error {
            wal::Error::Trimmed { .. } => ErrorKind::Trimmed,
            _ => ErrorKind::Log,
        };
        let setting = matches!(error, wal::Error::OutOfMemory { .. }).then_some("max_record_bytes");
        Error { source: Some(Arc::new(error.clone())), setting, ..kind.error(error) }
    }
}

impl From<conninfo::Error> for Error {
    fn from(error: conninfo::Error) -> Error {
        ErrorKind::Invalid.error(error)
    }
}

pub(super) fn log_stopped(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    ErrorKind::Log.error("the log has stopped").caused_by(cause)
}

pub(super) fn log_closed() -> Error {
    ErrorKind::Unavailable.error("the log has been closed; connect again once the node is back")
}

pub(super) fn has_stopped() -> Error {
    ErrorKind::Unavailable.error("this node has stopped")
}

pub(super) fn outcome_unknown(wait: WaitError) -> Error {
    Error { source: Some(Arc::new(wait.clone())), ..ErrorKind::OutcomeUnknown.error(wait) }
}

/// The refusal of a client that lacks the admin's rights, which it needs at `node` in order to `act`.
pub(super) fn not_admin(act: &str, node: impl fmt::Display) -> Error {
    let error = format!(
        "only the user admin may {act}, with the admin password that {node} was started with"
    );
    Error::coded(INSUFFICIENT_PRIVILEGE, error)
}

pub(super) fn no_log() -> Error {
    ErrorKind::Invalid
        .error("there is no log to take over with; let this node follow a primary first")
}

pub(super) fn no_log_yet() -> Error {
    ErrorKind::Unavailable.error("this standby has not reached its primary yet; try again later")
}

/// What a standby with an empty directory answers, so that a take-over need not wait for it.
pub(super) fn is_empty(name: &str) -> Error {
    Error::coded(IS_EMPTY, format_args!("{}{IS_CALLED}{name}", no_log_yet()))
}

pub(super) fn broken(error: io::Error) -> Error {
    ErrorKind::Network.error("the connection broke").caused_by(error).advising(CHECK_PEER)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
