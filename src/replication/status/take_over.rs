//! What a take-over would do, and what one has done.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::replication::leader::Leader;
use crate::{Lsn, Policy};

/// What a take-over would do. It prints as a few lines for an operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TakeOverPlan {
    /// The term that the candidate would open.
    pub term: u64,
    /// The policy that it would open with.
    pub policy: Policy,
    /// What may be lost, if the take-over is only possible because it is
    /// [forced](crate::replication::TakeOver::force).
    pub at_risk: Option<String>,
    pub(in crate::replication) name: String,
    /// Whether the nodes that have answered could commit under the policy.
    pub(in crate::replication) can_commit: bool,
    /// The other nodes that would promise, in words.
    pub(in crate::replication) promisers: Vec<String>,
    /// The node to fetch from, in words, and how far its log reaches.
    pub(in crate::replication) source: Option<(String, Lsn)>,
    pub(in crate::replication) missing: Vec<String>,
}

/// What has come of asking a [`Node`](crate::replication::Node) to take over. It prints for an
/// operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TakeOverOutcome {
    /// The node has opened a new term.
    TookOver(Leader),
    /// Nothing was changed, because this primary leads. It is the node itself, or one that
    /// [`if_no_primary`](crate::replication::TakeOver::if_no_primary) leaves alone.
    Unchanged(Leader),
    /// This is what the node would do. Only a dry run has this outcome.
    Planned(TakeOverPlan),
}

impl fmt::Display for TakeOverOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TakeOverOutcome::TookOver(leader) => write!(f, "took over: {leader}"),
            TakeOverOutcome::Unchanged(leader) => write!(f, "nothing to do: {leader}"),
            TakeOverOutcome::Planned(plan) => plan.fmt(f),
        }
    }
}

impl fmt::Display for TakeOverPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} would open term {} under '{}'", self.name, self.term, self.policy)?;
        self.promisers.iter().try_for_each(|node| write!(f, "\npromise from {node}"))?;
        self.missing.iter().try_for_each(|host| write!(f, "\nno answer from {host}"))?;
        if let Some((node, end)) = &self.source {
            write!(f, "\nfetch up to {end} from {node}")?;
        }
        if !self.can_commit {
            write!(f, "\nnothing would commit until more of the policy's nodes have come")?;
        }
        self.at_risk.as_ref().map_or(Ok(()), |risk| write!(f, "\nat risk: {risk}"))
    }
}
