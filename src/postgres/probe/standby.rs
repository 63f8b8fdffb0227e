//! One row of `pg_stat_replication`.

use std::fmt;
use std::time::SystemTime;

use crate::postgres::Error;
use crate::{Ack, Lsn, Policy};

/// Refuses a name that no standby can have, since a wait for it would never end.
pub(crate) fn check_names(policy: &Policy) -> Result<(), Error> {
    let is_shown = |name: &str| name.len() <= 63 && name.bytes().all(|b| matches!(b, b' '..=b'~'));
    policy.names().find(|name| !is_shown(name)).map_or(Ok(()), |name| {
        Err(Error::config(format!(
            "PostgreSQL keeps 63 bytes of printable ASCII of a name, so no standby is {name:?}; \
             use the name in pg_stat_replication"
        )))
    })
}

/// A process's start time and ID, a pair that no other connection of its server shares.
pub(crate) type ConnectionId = (SystemTime, i32);

/// A physical replication connection, as the primary shows it in `pg_stat_replication`.
///
/// It prints as one line for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct StandbyStatus {
    pub(crate) name: String,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) id: ConnectionId,
    pub(crate) state: String,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) sent: Lsn,
    pub(crate) ack: Ack,
    /// Why the standby has no vote, if it has none.
    pub(crate) excluded: Option<&'static str>,
    /// The position from which the standby is proven to hold what it reports. The topology sets it.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) holds_from: Option<Lsn>,
    /// Whether a survey has found which host this is. The topology sets it.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) identified: bool,
}

impl StandbyStatus {
    /// Why a client such as `pg_receivewal` has no vote unless that is asked for.
    pub(crate) const ARCHIVE: &str = "it only stores WAL, and may have begun after a commit; give \
        it a replication slot, and ask for archives to be counted";

    /// Returns the standby's `application_name`, which is what a policy lists.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the standby's `state`, such as `streaming` or `catchup`.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// Returns the positions that the standby has reported, with zero for those that it has not.
    pub fn ack(&self) -> Ack {
        self.ack
    }

    /// Returns whether the monitor has found this standby among its hosts. Only then can a wait
    /// go on across the standby's promotion.
    pub fn is_identified(&self) -> bool {
        self.identified
    }

    /// Returns whether `policy` counts the standby now.
    pub fn counts_for(&self, policy: &Policy) -> bool {
        // A client that applies nothing only collects WAL, and is not what `*` is taken to mean.
        let named = || policy.names().any(|name| name.eq_ignore_ascii_case(&self.name));
        self.excluded.is_none() && policy.priority(&self.name) > 0 && (self.applies() || named())
    }

    pub(crate) fn applies(&self) -> bool {
        self.ack.apply != Lsn::ZERO
    }

    /// Returns `true` if the standby would count, were it proven to follow the primary.
    pub(crate) fn is_unproven(&self) -> bool {
        self.excluded.is_none() && self.holds_from.is_none()
    }

    /// Returns the positions to count. An unproven standby covers nothing, but keeps its priority.
    pub(crate) fn counted(&self) -> Ack {
        if self.holds_from.is_some() { self.ack } else { Ack::applied(1) }
    }

    pub(crate) fn has_same_name(&self, other: &StandbyStatus) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
    }

    /// Returns whether this is the same connection, in the same role, at whatever position.
    pub(crate) fn is_unchanged(&self, earlier: &StandbyStatus) -> bool {
        (self.id, &self.name, self.excluded, self.applies())
            == (earlier.id, &earlier.name, earlier.excluded, earlier.applies())
    }
}

impl fmt::Display for StandbyStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StandbyStatus { name, state, ack: Ack { write, flush, apply }, .. } = self;
        write!(f, "{name:?} ({state}): write {write}, flush {flush}, apply {apply}")?;
        match (self.excluded, self.holds_from) {
            (Some(why), _) => write!(f, "; not counted: {why}"),
            (None, None) => f.write_str("; not counted until it is seen to replay new WAL"),
            (None, Some(from)) if !self.applies() => {
                write!(f, "; it only stores WAL, so it counts by name, for a token beyond {from}")
            }
            (None, Some(_)) => Ok(()),
        }
    }
}
