//! What a take-over would do, given where the nodes stand.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::TakeOver;
use super::survey::Survey;
use crate::replication::applier::Applying;
use crate::replication::config::Settings;
use crate::replication::error::{Error, ErrorKind, Result, no_log};
use crate::replication::node::Node;
use crate::replication::node::side_files::{self, Released};
use crate::replication::proto::lineage::{Identity, Lineage};
use crate::replication::proto::takeover::{CHECKS, Decision, Refusal, decide};
use crate::replication::resources::Resources;
use crate::replication::status::PolicyInForce;
use crate::wal::Role;
use crate::wal::replica::{Stored, Summary};
use crate::{Lsn, Policy};

/// What a take-over would do. It prints as a few lines for an operator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TakeOverPlan {
    /// The term that the candidate would open.
    pub term: u64,
    /// The policy that it would open with.
    pub policy: Policy,
    /// What may be lost, if the take-over is only possible because it is [forced](TakeOver::force).
    pub at_risk: Option<String>,
    name: String,
    /// Whether the nodes that have answered could commit under the policy.
    can_commit: bool,
    /// The other nodes that would promise, in words.
    promisers: Vec<String>,
    /// The node to fetch from, in words, and how far its log reaches.
    source: Option<(String, Lsn)>,
    missing: Vec<String>,
}

/// The candidate itself.
pub(super) struct Own {
    /// The name that it is to lead under. The standing of a former primary may have none.
    pub(super) name: String,
    /// Its instance is [`STOPPED`] if this was read from the files.
    pub(super) identity: Identity,
    confirmed: Lsn,
    /// What it must keep, if it may rewind its log.
    keep: Option<Lsn>,
    applying: Option<Applying>,
    listens: bool,
}

const STOPPED: u64 = 0;

impl Own {
    pub(super) async fn of_running(
        name: &str,
        node: &Arc<Node>,
        resources: &Resources,
    ) -> Result<Own> {
        let keep = resources.may_rewind_to(node).await?;
        // The mark is read first, so that it cannot have passed the end that it is compared with.
        let applying = resources.applying.as_ref().map(Applying::as_of_now);
        let (identity, confirmed) = (node.identity(), node.wal.confirmed());
        identity.standing.name.iter().try_for_each(|stored| check_same_name(stored, name))?;
        Ok(Own {
            name: name.to_owned(),
            identity,
            confirmed,
            keep,
            applying,
            listens: resources.server.is_some(),
        })
    }

    /// Reads the directory, with no lock and no change. This blocks.
    pub(super) fn of_stopped(name: Option<String>, settings: &Settings) -> Result<Own> {
        let dir = &settings.dir;
        Summary::load(dir)?.ok_or_else(no_log)?;
        let Stored { summary, epochs, confirmed, end } = Stored::read(dir)?;
        let mut standing =
            side_files::current_standing(side_files::load_standing(dir, summary.id)?, &summary);
        if let Some((stored, given)) = standing.name.as_ref().zip(name.as_ref()) {
            check_same_name(stored, given)?;
        }
        let nameless =
            || ErrorKind::Invalid.error("a take-over needs the node's name, and none is stored");
        let name = standing.name.clone().or(name).ok_or_else(nameless)?;
        standing.take_name(&name);
        let released =
            if summary.role == Role::Primary { Released::load(dir)?.flushed } else { Lsn::ZERO };
        let (role, id, start) = (Role::Standby, summary.id, summary.start);
        let lineage = Lineage { role, id, start, sends_early: false, epochs, policies: None };
        let identity = Identity {
            instance: STOPPED,
            leads: false,
            origin: standing.origin(&summary),
            end,
            standing,
            lineage,
        };
        let (keep, listens) = (settings.auto_rewind.then_some(released), settings.listen.is_some());
        Ok(Own { name, identity, confirmed, keep, applying: None, listens })
    }

    /// Fails unless this node's log, and what was built on it, can be brought up to `source`.
    fn check_source(&self, source: &Identity, who: &str) -> Result<()> {
        let (end, start) = (self.identity.end, source.lineage.start);
        let cannot = |error: Error| {
            let problem =
                error.kind().error(format_args!("this log cannot be brought up to that of {who}"));
            let problem = match error.fork().filter(|_| self.keep.is_none()) {
                // A rewind by hand would keep this node from counting, and it may be needed.
                Some(fork) => problem.advising(&format!(
                    "a later term has left its records from {fork} on behind; let it set them aside \
                     with auto_rewind"
                )),
                None => problem.caused_by(error),
            };
            problem.advising("or else start it as a standby, and take over on that node")
        };
        self.identity
            .held()
            .join_or_rewind(end, self.confirmed, &source.held(), self.keep)
            .map_err(cannot)?;
        if end < start {
            let gap = format!("it ends at {end}, and the other is trimmed to {start}; rebuild it");
            return Err(cannot(ErrorKind::Trimmed.error(gap)));
        }
        Ok(())
    }
}

fn check_same_name(stored: &str, given: &str) -> Result<()> {
    let other =
        || format!("this directory is that of the node {stored}, and cannot take over as {given}");
    stored
        .eq_ignore_ascii_case(given)
        .then_some(())
        .ok_or_else(|| ErrorKind::Invalid.error(other()))
}

/// The outcome of [`Survey::decide`].
pub(super) struct Verdict {
    pub(super) decision: Decision,
    /// The host to fetch from, unless the candidate is the furthest.
    pub(super) source: Option<usize>,
    pub(super) at_risk: Option<String>,
}

impl Survey {
    /// Returns the other nodes. A stopped candidate takes a host with its own name for itself.
    fn peers(&self, own: &Own) -> Vec<(usize, &Identity)> {
        let mut others = self.others(own.identity.instance);
        others.retain(|(_, it)| {
            own.identity.instance != STOPPED || !it.standing.is_called(&own.name)
        });
        others
    }

    /// Returns what the candidate would have the nodes promise.
    pub(super) fn proposal(&self, request: &TakeOver, own: &Own) -> Result<PolicyInForce> {
        let peers = self.peers(own);
        let all = || peers.iter().map(|peer| peer.1).chain([&own.identity]);
        let term =
            all().map(|it| it.standing.promised.max(it.lineage.term())).max().unwrap_or(0) + 1;
        let newest = all().map(|it| &it.standing.policies).max_by_key(|policies| policies.version);
        let policy = request.policy.clone().or_else(|| Some(newest?.asked()?.policy.clone()));
        let policy = policy.ok_or_else(|| match request.force {
            true => ErrorKind::Invalid.error("no node that answered knows the policy; give one"),
            false => self.too_few(own, &Refusal::NoneCounts),
        })?;
        if !own.listens && !policy.is_satisfied_with(Some(&own.name), &[]) {
            let error =
                format!("no standby could reach this node, so nothing would commit under {policy}");
            return Err(ErrorKind::Invalid
                .error(error)
                .advising("give it an address to listen on"));
        }
        let is_known = |name: &str| {
            name == "*"
                || name.eq_ignore_ascii_case(&own.name)
                || all().any(|it| it.standing.is_called(name))
        };
        if request.policy.is_some()
            && !request.force
            && !policy.is_none()
            && !policy.names().any(is_known)
        {
            let error = format!("the policy {policy} lists none of the nodes that have answered");
            return Err(ErrorKind::TooFewNodes.error(error).advising("check the names"));
        }
        Ok(PolicyInForce { term, primary: Some(own.name.clone()), policy })
    }

    /// Returns whether the candidate and the nodes that have answered satisfy the proposed policy.
    pub(super) fn can_commit(&self, proposal: &PolicyInForce, own: &Own) -> bool {
        let peers = self.peers(own);
        proposal.is_met_with(&Vec::from_iter(
            peers.iter().filter_map(|it| it.1.standing.name.as_deref()),
        ))
    }

    /// Decides as if each node that has answered had promised `proposal`.
    pub(super) fn decide(
        &self,
        proposal: &PolicyInForce,
        force: bool,
        own: &Own,
    ) -> Result<Verdict> {
        let peers = self.peers(own);
        let all: Vec<_> = peers.iter().map(|peer| peer.1).chain([&own.identity]).collect();
        let mut names = peers.iter().flat_map(|peer| &peer.1.standing.name).chain([&own.name]);
        let mut seen = BTreeSet::new();
        if let Some(name) = names.find(|name| !seen.insert(name.to_ascii_lowercase())) {
            let error = ErrorKind::Invalid.error(format_args!("two nodes are called {name}"));
            return Err(error.advising("stop the one that is not part of the cluster"));
        }
        let answers: Vec<_> = all.iter().map(|it| it.answer()).collect();
        let (decision, at_risk) = match decide(proposal, &answers, &CHECKS) {
            Ok(decision) => (decision, None),
            Err(refusal) if force => {
                let risk = "commits that only the missing nodes hold are lost, and an old primary \
                            that still reaches them may go on committing";
                (
                    Decision::after(Vec::new(), proposal, &answers),
                    Some(format!("{risk}: {}", self.explain(own, &refusal))),
                )
            }
            Err(refusal) => return Err(self.too_few(own, &refusal)),
        };
        let is_furthest = |it: &Identity| it.reached() == decision.furthest;
        // Of equal logs, the one that is trimmed least is the best source.
        let sources =
            peers.iter().filter(|peer| is_furthest(peer.1) && !is_furthest(&own.identity));
        let source = sources.min_by_key(|peer| peer.1.lineage.start);
        source
            .iter()
            .try_for_each(|&&(host, it)| own.check_source(it, &self.describe(host, it)))?;
        own.applying
            .iter()
            .try_for_each(|it| it.check_is_in(source.map_or(&own.identity, |peer| peer.1)))?;
        Ok(Verdict { source: source.map(|peer| peer.0), decision, at_risk })
    }

    /// Returns `true` if there is no need to wait for more answers.
    ///
    /// The candidate may have received more since `own` was read. So a source that has trimmed past
    /// it is left to the decision, which reads `own` again.
    pub(super) fn is_enough(&self, proposal: &PolicyInForce, own: &Own) -> bool {
        self.decide(proposal, false, own).err().is_none_or(|it| it.kind() == ErrorKind::Trimmed)
    }

    pub(super) fn plan(&self, request: &TakeOver, own: &Own) -> Result<TakeOverPlan> {
        let proposal = self.proposal(request, own)?;
        let Verdict { decision, source, at_risk } = self.decide(&proposal, request.force, own)?;
        let (peers, end) = (self.peers(own), decision.furthest.end);
        let source = peers.iter().find(|peer| Some(peer.0) == source);
        Ok(TakeOverPlan {
            term: proposal.term,
            can_commit: self.can_commit(&proposal, own),
            policy: proposal.policy,
            at_risk,
            name: own.name.clone(),
            promisers: peers.iter().map(|&(host, it)| self.describe(host, it)).collect(),
            source: source.map(|&(host, it)| (self.describe(host, it), end)),
            missing: self.explain_missing(),
        })
    }

    fn describe(&self, host: usize, node: &Identity) -> String {
        let name = node.standing.name.as_deref().unwrap_or("the node");
        let note = match (node.leads, node.standing.counts()) {
            (true, _) => " (the primary)",
            (false, true) => "",
            (false, false) => " (does not count)",
        };
        format!("{name} at {}{note}", self.dialer.address(host))
    }

    fn too_few(&self, own: &Own, refusal: &Refusal) -> Error {
        ErrorKind::TooFewNodes
            .error(format_args!("a take-over is not safe: {}", self.explain(own, refusal)))
    }

    /// Names who else is needed, and says what became of the hosts that did not answer.
    fn explain(&self, own: &Own, refusal: &Refusal) -> String {
        let peers = self.peers(own);
        let standings = peers.iter().map(|peer| &peer.1.standing).chain([&own.identity.standing]);
        let (counted, others): (Vec<_>, Vec<_>) = standings.partition(|it| it.counts());
        let mut parts = vec![match refusal {
            Refusal::NoneCounts => "it needs a node that counts, and none has answered".to_owned(),
            Refusal::TooFew(short) => {
                let PolicyInForce { term, primary, policy } = short;
                let primary = primary.as_deref().map_or(String::new(), |name| format!(", {name},"));
                let mut needed = short.listed();
                needed.retain(|name| !counted.iter().any(|it| it.is_called(name)));
                match short.needs_primary() || needed.is_empty() {
                    true => format!(
                        "under '{policy}', only the primary of term {term}{primary} can show that nothing is lost"
                    ),
                    false => format!(
                        "under '{policy}' of term {term}, it needs more of {}",
                        Vec::from_iter(needed).join(", ")
                    ),
                }
            }
        }];
        let unconfirmed = |name: &String| {
            format!("{name} does not count until it has caught up with a confirmed primary")
        };
        parts.extend(others.iter().flat_map(|it| &it.name).map(unconfirmed));
        parts.extend(self.explain_missing().iter().map(|host| format!("no answer from {host}")));
        parts.join("; ")
    }
}

impl fmt::Display for TakeOverPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} would open term {} under '{}'", self.name, self.term, self.policy)?;
        self.promisers.iter().try_for_each(|node| write!(f, "\npromise from {node}"))?;
        self.missing.iter().try_for_each(|host| write!(f, "\nno answer from {host}"))?;
        self.source
            .iter()
            .try_for_each(|(node, end)| write!(f, "\nfetch up to {end} from {node}"))?;
        if !self.can_commit {
            write!(f, "\nnothing would commit until more of the policy's nodes have come")?;
        }
        self.at_risk.iter().try_for_each(|risk| write!(f, "\nat risk: {risk}"))
    }
}
