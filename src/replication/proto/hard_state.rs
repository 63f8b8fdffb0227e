//! What a node stores before it acts on it, and keeps through a restart.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::configuration::{Configuration, MemberSet, NodeId};
use super::history::History;
use crate::replication::error::{ErrorKind, Result};
use crate::wal::replica::NUMBER_MAX;
use crate::wal::{LogId, Role};
use crate::{Lsn, Policy};

/// The nodes that share one log and one series of terms. A node acts on no other cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub(crate) log: LogId,
    /// This is 0 in the cluster that created the log. Each promotion makes a cluster with a random
    /// number here.
    pub(crate) promotion: u64,
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.promotion {
            0 => write!(f, "log {}", self.log),
            number => write!(f, "the promoted copy {number:x} of log {}", self.log),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct HardState {
    pub(crate) cluster: Cluster,
    pub(crate) id: NodeId,
    /// Where the log started when the node took its id. It has never stored the records before.
    pub(crate) began: Lsn,
    /// A primary need not have a name.
    pub(crate) name: Option<String>,
    /// The node follows and leads no older term than this. It is not below the log's own term, nor
    /// the configuration's, nor any proposal's.
    pub(crate) promised: u64,
    /// The sets that candidates have asked to lead since the configuration was stored. Any of them
    /// may have opened.
    pub(crate) proposals: Vec<MemberSet>,
    /// This is `None` until a primary has been given a policy, or a standby has caught up with one.
    pub(crate) configuration: Option<Configuration>,
    /// The one-time act that the node was last started with, once it has been carried out.
    pub(crate) done: Option<String>,
}

impl HardState {
    /// Returns the state of a node that knows nothing yet, and whose log starts at `start` in `term`.
    pub(crate) fn new(cluster: Cluster, id: NodeId, start: Lsn, term: u64) -> HardState {
        HardState {
            cluster,
            id,
            began: start,
            name: None,
            promised: term,
            proposals: Vec::new(),
            configuration: None,
            done: None,
        }
    }

    /// Takes a new id, because the node may have forgotten what it acknowledged and promised under
    /// the old one. It is a learner until a primary admits it. Its log starts at `start`.
    pub(crate) fn renew(&mut self, id: NodeId, start: Lsn) {
        (self.id, self.began) = (id, start);
    }

    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    /// Returns `true` if the node would count in a take-over, as far as it knows.
    pub(crate) fn counts(&self) -> bool {
        self.configuration.as_ref().is_some_and(|it| it.sets().all(|set| set.counts(self.id)))
    }

    /// Returns `true` if the node is the primary of the latest term that it knows of.
    pub(crate) fn leads(&self) -> bool {
        let is_own = |it: &Configuration| it.old.primary == self.id && it.term() == self.promised;
        self.configuration.as_ref().is_some_and(is_own)
    }

    /// Returns `true` if the node's last role was the primary's. Its log has `role` and `term`.
    ///
    /// A take-over or a promotion counts from when this state was stored, which is before the log
    /// has changed. A copy of a primary's directory was the primary too, but does not [lead].
    ///
    /// [lead]: HardState::leads
    pub(crate) fn was_primary(&self, role: Role, term: u64) -> bool {
        let is_own = |it: &MemberSet| it.primary == self.id && it.term == self.promised;
        if self.promised <= term {
            return role == Role::Primary;
        }
        self.leads() || (role == Role::Primary && self.proposals.last().is_some_and(is_own))
    }

    /// Returns `true` if commits here wait for no standby, so that each flush releases them.
    pub(crate) fn commits_locally(&self) -> bool {
        self.configuration.iter().flat_map(Configuration::sets).all(|set| set.policy.is_none())
    }

    /// Promises to follow no term before the proposal's. Returns `false` if that term, or a later
    /// one, has been promised to another.
    pub(crate) fn promise(&mut self, proposal: &MemberSet) -> bool {
        if proposal.term > self.promised {
            self.promised = proposal.term;
            // A candidate that tries again replaces its own proposal, so the list stays short.
            self.proposals
                .retain(|old| MemberSet { term: proposal.term, ..old.clone() } != *proposal);
            self.proposals.push(proposal.clone());
        }
        self.has_promised(proposal)
    }

    /// Like [`HardState::promise`], but a refusal is an error for the candidate.
    pub(crate) fn try_promise(&mut self, proposal: &MemberSet) -> Result<()> {
        if self.promise(proposal) {
            return Ok(());
        }
        Err(ErrorKind::Deposed.error(format_args!(
            "term {} is too old: this node has reached term {}",
            proposal.term, self.promised
        )))
    }

    pub(crate) fn has_promised(&self, proposal: &MemberSet) -> bool {
        self.promised == proposal.term && self.proposals.last() == Some(proposal)
    }

    /// Notes that `term` has opened. Returns `false` if the node must not follow that term.
    pub(crate) fn follow(&mut self, term: u64) -> bool {
        self.promised = self.promised.max(term);
        self.promised == term
    }

    /// Stores a primary's configuration, or this node's own. The log must have got as far as where
    /// that was made. Returns `false` if a later term has been promised.
    pub(crate) fn configure(&mut self, configuration: &Configuration) -> bool {
        let is_current = self.follow(configuration.term());
        let is_newer = |it: &Configuration| {
            it.old.primary == configuration.old.primary && it.version() > configuration.version()
        };
        if is_current && !self.configuration.as_ref().is_some_and(is_newer) {
            self.configuration = Some(configuration.clone());
            self.proposals.clear();
        }
        is_current
    }

    /// Becomes the primary that an election has chosen. Returns `false` if a later term has been
    /// promised, or this one has opened elsewhere.
    pub(crate) fn lead(&mut self, configuration: &Configuration, history: &History) -> bool {
        let may_lead = history.term() < configuration.term() && self.configure(configuration);
        if may_lead {
            debug_assert_eq!(self.promised, configuration.term());
            self.name.clone_from(&configuration.old.primary_name);
        }
        may_lead
    }

    /// The configuration of a primary. One that has never been given a policy has the empty one.
    pub(crate) fn own_configuration(&self) -> Configuration {
        self.configuration.clone().unwrap_or_else(|| {
            let set =
                MemberSet::alone(self.promised, self.id, self.name.as_deref(), Policy::none());
            Configuration::first(set, Default::default())
        })
    }

    /// The sets that a take-over must satisfy, as far as this node knows, oldest first.
    pub(crate) fn sets(&self) -> impl Iterator<Item = &MemberSet> {
        self.configuration.iter().flat_map(Configuration::sets).chain(&self.proposals)
    }

    /// Returns `true` if a real node could have this state.
    pub(crate) fn is_possible(&self) -> bool {
        self.promised < NUMBER_MAX
            && self.name.iter().all(|name| name.len() <= Policy::MAX_NAME_BYTES)
            && self.configuration.iter().all(Configuration::is_possible)
            && self.proposals.iter().all(MemberSet::is_possible)
    }
}
