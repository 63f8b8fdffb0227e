//! One row of `pg_stat_replication`.

use std::fmt;
use std::time::SystemTime;

use super::Error;
use crate::{Ack, Lsn, Policy};

/// Refuses a name that no standby can have, since a wait for it would never end.
pub(super) fn check_names(policy: &Policy) -> Result<(), Error> {
    let is_shown = |name: &str| name.len() <= 63 && name.bytes().all(|b| matches!(b, b' '..=b'~'));
    policy.names().find(|name| !is_shown(name)).map_or(Ok(()), |name| {
        Err(Error::config(format!(
            "PostgreSQL keeps 63 bytes of printable ASCII of a name, so no standby is {name:?}; \
             use the name in pg_stat_replication"
        )))
    })
}

/// A process's start time and ID, a pair that no other connection of its server shares.
pub(super) type ConnectionId = (SystemTime, i32);

/// A physical replication connection, as the primary shows it in `pg_stat_replication`.
///
/// It prints as one line for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct StandbyStatus {
    pub(super) name: String,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) id: ConnectionId,
    pub(super) state: String,
    pub(super) ack: Ack,
    /// Why the standby has no vote, if it has none.
    pub(super) excluded: Option<&'static str>,
    /// Whether the standby has shown that this WAL continues its own. One that followed another
    /// history on the same timeline reports positions too, until it tries to replay and hangs up.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) settled: bool,
    /// Whether the standby is unsettled, but has stood still on an old connection since the
    /// monitor's first poll. It then counts for three-part tokens. Nothing tells its report from
    /// the first one of a standby that followed a lost history, so it covers no exact token.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) presumed: bool,
    /// Whether a survey has found which host this is. It is set only in a published view.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) identified: bool,
}

impl StandbyStatus {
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

    pub(super) fn applies(&self) -> bool {
        self.ack.apply != Lsn::ZERO
    }

    /// Returns `true` if the standby is settled, given an `earlier` row of the same connection.
    pub(super) fn has_settled_since(&self, earlier: &StandbyStatus) -> bool {
        let has_replayed = earlier.applies() && self.ack.apply > earlier.ack.apply;
        self.settled || earlier.settled || has_replayed
    }

    /// Returns `true` if the standby is unsettled, and this could be its first report.
    pub(super) fn is_unproven(&self) -> bool {
        !self.settled && self.excluded.is_none() && self.ack == Ack::applied(self.ack.apply)
    }

    /// Returns the positions to count. An unsettled standby covers nothing, but keeps its priority.
    pub(super) fn counted(&self) -> Ack {
        if self.settled || self.presumed || !self.applies() { self.ack } else { Ack::applied(1) }
    }

    pub(super) fn has_same_name(&self, other: &StandbyStatus) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
    }

    /// Returns whether this is the same connection, in the same role, at whatever position.
    pub(super) fn is_unchanged(&self, earlier: &StandbyStatus) -> bool {
        (self.id, &self.name, self.excluded, self.applies())
            == (earlier.id, &earlier.name, earlier.excluded, earlier.applies())
    }
}

impl fmt::Display for StandbyStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StandbyStatus { name, state, ack: Ack { write, flush, apply }, .. } = self;
        write!(f, "{name:?} ({state}): write {write}, flush {flush}, apply {apply}")?;
        match self.excluded {
            Some(why) => write!(f, "; not counted: {why}"),
            None if !self.applies() => f.write_str("; counted only by name: it applies nothing"),
            None if self.presumed => f.write_str("; not counted for an exact token until it moves"),
            None if !self.settled => f.write_str("; not counted until it is seen to follow"),
            None => Ok(()),
        }
    }
}
