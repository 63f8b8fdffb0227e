//! What a node tells the others of itself, and what a primary must conclude from it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::configuration::{Configuration, MemberSet};
use super::hard_state::HardState;
use super::history::History;
use super::holds::Slot;
use crate::Lsn;
use crate::replication::leader::Leader;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) activity: Activity,
    /// Whether the node has an address.
    pub(crate) listens: bool,
    pub(crate) state: HardState,
    pub(crate) history: History,
    /// How far it knows its log to be released. This is not below the log's start.
    pub(crate) released: Lsn,
    /// The slots that its primary had, for a candidate that was away when one was made. This is empty
    /// unless the node has promised a term that has yet to open.
    pub(crate) slots: BTreeMap<String, Slot>,
    /// Where the clients of its service find it.
    pub(crate) advertised: Option<String>,
    /// In the answer to a probe, whether a standby has just heard its primary, or a primary has just
    /// been confirmed by its voters. In any other answer it is `false`.
    pub(crate) is_in_contact: bool,
    /// In the answer to a survey, whether the asker lacks the admin's rights at this node, and so would
    /// be refused its promise. In any other answer it is `false`.
    pub(crate) denies_asker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activity {
    Following,
    /// It has opened as a primary, and takes no records until it has heard from other nodes.
    Starting,
    Leading,
    /// It has opened as a primary, and has given way.
    Deposed,
}

/// A server's answer to a standby that wants to follow it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub(crate) server: Identity,
    pub(crate) sends_early: bool,
    /// From a copy of a primary: the standby is to promise this, and then ask again.
    pub(crate) proposal: Option<MemberSet>,
}

/// Why a primary must commit no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outdated {
    /// This term has opened.
    LaterTerm(u64),
    /// Another node leads the same term, so one of the two is a clone.
    Rival,
    /// The primary lacks records or a configuration of its own term, so it was restored.
    Behind,
}

impl Welcome {
    pub(crate) fn is_possible(&self) -> bool {
        self.server.is_possible() && self.proposal.iter().all(MemberSet::is_possible)
    }
}

impl Identity {
    pub(crate) fn name(&self) -> &str {
        self.state.name.as_deref().unwrap_or_default()
    }

    /// Returns `true` if standbys may follow this node as their primary, now or soon.
    pub(crate) fn is_primary(&self) -> bool {
        matches!(self.activity, Activity::Starting | Activity::Leading)
    }

    /// Describes this node as the primary. It was `reached_at` this address, if at any.
    pub(crate) fn as_leader(&self, reached_at: Option<String>) -> Leader {
        let (name, address) = (self.state.name.clone(), self.advertised.clone().or(reached_at));
        Leader { name, term: self.history.term(), address }
    }

    /// Returns `true` if `other` holds every record that this node knows to be released.
    pub(crate) fn is_covered_by(&self, other: &History) -> bool {
        let released = self.released.min(self.history.end);
        self.history.shared_with(other).is_none_or(|(shared, _)| released <= shared)
    }

    /// Returns `true` if this node has a newer configuration than `other`.
    pub(crate) fn knows_more_than(&self, other: &Identity) -> bool {
        let version = |it: &Identity| it.state.configuration.as_ref().map(Configuration::version);
        self.state.cluster == other.state.cluster && version(self) > version(other)
    }

    /// Returns why `primary` must commit no more, if this node shows that. The primary's identity
    /// must have been taken after this one.
    pub(crate) fn outdates(&self, primary: &Identity) -> Option<Outdated> {
        let (term, ours) = (primary.history.term(), self.history.term());
        if self.state.cluster != primary.state.cluster || ours < term {
            return None;
        }
        if ours > term {
            return Some(Outdated::LaterTerm(ours));
        }
        let is_known = primary.history.epochs.iter().any(|it| it.id == self.history.latest());
        if (primary.activity, self.activity) == (Activity::Starting, Activity::Leading) && !is_known
        {
            return Some(Outdated::Rival);
        }
        let lacks_flushed = (self.history.shared_with(&primary.history))
            .is_some_and(|(shared, since)| since == term && self.history.confirmed > shared);
        let version = primary.state.configuration.as_ref().map(Configuration::version);
        let lacks_configuration = (self.state.configuration.as_ref())
            .is_some_and(|it| it.old.primary == primary.state.id && Some(it.version()) > version);
        let is_behind =
            lacks_flushed || lacks_configuration || !self.is_covered_by(&primary.history);
        is_behind.then_some(Outdated::Behind)
    }

    /// Returns `true` if a real node could have said this.
    pub(crate) fn is_possible(&self) -> bool {
        self.state.is_possible()
            && self.history.is_possible()
            && self.advertised.as_deref().is_none_or(Leader::is_possible_address)
    }
}

impl fmt::Display for Outdated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Outdated::LaterTerm(term) => write!(f, "has reached term {term}"),
            Outdated::Rival => f.write_str("leads the same term, so this directory is a clone"),
            Outdated::Behind => f.write_str(
                "has records or a policy that this directory lacks, so this is an older copy",
            ),
        }
    }
}
