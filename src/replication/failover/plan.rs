//! What a take-over would do, given where the nodes stand.

use std::sync::Arc;

use super::survey::Survey;
use crate::replication::Standby;
use crate::replication::config::Settings;
use crate::replication::error::{Error, ErrorKind, Result, log_closed, no_log, not_admin};
use crate::replication::node::Core;
use crate::replication::proto::election::{Decision, Election, Refusal};
use crate::replication::proto::history::History;
use crate::replication::proto::identity::{Activity, Identity};
use crate::replication::status::TakeOverPlan;
use crate::replication::store::Stored;
use crate::wal::replica::{self, Summary};
use crate::{Lsn, Policy};

/// Where the candidate itself stands.
#[derive(Clone)]
pub(super) struct Candidacy {
    pub(super) identity: Identity,
    /// How far its log must stay as it is.
    keep: Lsn,
    /// Its node and how far that had applied the log, if it has an applier.
    applying: Option<(Arc<Core>, Lsn)>,
}

impl Candidacy {
    pub(super) async fn of_running(standby: &Standby) -> Result<Candidacy> {
        let node = &standby.tenure().node;
        let log = node.open_log().await;
        if standby.tenure().has_ended() || node.is_stopping() {
            return standby.stopped().await.and(Err(log_closed()));
        }
        let log = log.map_err(|error| if node.log().is_none() { no_log() } else { error })?;
        // The mark is read first, so that it cannot have passed the end that it is compared with.
        let applying = node.context.applied.as_ref().map(|mark| (Arc::clone(node), mark.get()));
        Ok(Candidacy {
            keep: node.must_keep(&log, standby.applied()),
            identity: log.identity(),
            applying,
        })
    }

    /// Reads the directory, with no lock and no change. This blocks.
    pub(super) fn of_stopped(name: Option<String>, settings: &Settings) -> Result<Candidacy> {
        let dir = &settings.dir;
        let log = Summary::load(dir)?.filter(|log| log.term > 0).ok_or_else(no_log)?;
        // The side files are read first, so that a running node's cannot be ahead of its log.
        let mut stored = Stored::load(dir, &log)?;
        let replica::Stored { summary, epochs, confirmed, end } = replica::Stored::read(dir)?;
        let history = History { start: summary.start, end, confirmed, epochs };
        stored.reconcile(dir, summary.role, &history)?;
        let (mut state, released) = (stored.state, stored.progress.released);
        if let Some((stored, given)) =
            state.name.as_ref().zip(name.as_ref()).filter(|(_, it)| !state.is_called(it))
        {
            let other = format!(
                "this directory is that of the node {stored}, and cannot take over as {given}"
            );
            return Err(ErrorKind::Invalid.error(other));
        }
        let nameless = || {
            ErrorKind::Invalid
                .error("a take-over needs the node's name, and none is stored")
                .about("name")
        };
        state.name = Some(state.name.or(name).ok_or_else(nameless)?);
        let (activity, listens) = (Activity::Following, settings.listen.is_some());
        Ok(Candidacy {
            identity: Identity {
                activity,
                listens,
                state,
                history,
                released,
                slots: Default::default(),
                advertised: None,
                is_in_contact: false,
                denies_asker: false,
            },
            keep: released,
            applying: None,
        })
    }

    pub(super) fn name(&self) -> &str {
        self.identity.name()
    }

    /// Fails unless this node's log, and what was built on it, can be brought up to `source`.
    fn check_source(&self, source: &Identity, who: &str) -> Result<()> {
        let cannot = |error: Error| {
            let error = error.after(format_args!("this log cannot be brought up to that of {who}"));
            error.advising("or else take over on that node")
        };
        let join = self.identity.history.join(self.keep, &source.history.held()).map_err(cannot)?;
        let start = source.history.start;
        match self.applying.as_ref().filter(|(_, applied)| join.starts_again && *applied < start) {
            Some((_, applied)) => Err(cannot(ErrorKind::Trimmed.error(format_args!(
                "it is applied up to {applied}, and the other is trimmed to {start}; build the \
                 state again"
            )))),
            None => Ok(()),
        }
    }
}

impl Survey<'_> {
    /// Fails unless the candidate can carry out what `election` has `decided`.
    pub(super) fn check(
        &self,
        own: &Candidacy,
        election: &Election,
        decided: Result<Decision, Refusal>,
    ) -> Result<Decision> {
        let decision = decided.map_err(|refusal| match self.explain(own, election, &refusal) {
            error if error.kind() == ErrorKind::TooFewNodes => {
                let advice = "start any that is down, or else force the take-over, which goes on \
                              from the furthest log that has answered";
                error.advising(advice).about("force")
            }
            error => error,
        })?;
        let policy = &decision.configuration.old.policy;
        if !own.identity.listens && !policy.is_satisfied_with(Some(own.name()), &[]) {
            let error =
                format!("no standby could reach this node, so nothing would commit under {policy}");
            return Err(ErrorKind::Invalid
                .error(error)
                .advising("give it an address to listen on")
                .about("listen"));
        }
        let source = election.answers().find(|it| Some(it.state.id) == decision.source);
        if let Some(source) = source {
            own.check_source(source, &self.describe(own, source))?;
        }
        if let Some((node, applied)) = &own.applying {
            node.check_applied(
                *applied,
                own.identity.state.cluster.log,
                &source.unwrap_or(&own.identity).history,
            )?;
        }
        Ok(decision)
    }

    /// Says what may be lost, if `decision` is possible only by force.
    pub(super) fn at_risk(
        &self,
        own: &Candidacy,
        election: &Election,
        decision: &Decision,
    ) -> Option<String> {
        let risk = "commits that only the missing nodes hold are lost, and an old primary that still \
                    reaches them may go on committing";
        Some(format!("{risk}: {}", self.explain(own, election, decision.overridden.as_ref()?)))
    }

    pub(super) fn plan(&self, own: &Candidacy) -> Result<TakeOverPlan> {
        let election = self.election(own, self.request.options.force);
        let decision = self.check(own, &election, election.plan())?;
        self.check_rights(own)?;
        let (configuration, others) = (&decision.configuration, self.others(own));
        let source = others.iter().find(|(_, it)| Some(it.state.id) == decision.source);
        Ok(TakeOverPlan {
            term: configuration.term(),
            policy: configuration.old.policy.clone(),
            at_risk: self.at_risk(own, &election, &decision),
            name: own.name().to_owned(),
            can_commit: can_commit(own, &election, &configuration.old.policy),
            promisers: others.iter().map(|(_, it)| self.describe(own, it)).collect(),
            source: source.map(|(_, it)| (self.describe(own, it), configuration.made_at.end)),
            missing: self.explain_missing(own),
        })
    }

    /// Fails if the primary, or a node that is needed, would refuse the candidate its promise. The
    /// candidate must know that before it makes its own, after which it cannot follow the old primary.
    fn check_rights(&self, own: &Candidacy) -> Result<()> {
        let nodes = self.others(own).into_iter().map(|(_, node)| node);
        let (denying, willing): (Vec<_>, Vec<_>) = nodes.partition(|node| node.denies_asker);
        let is_enough =
            || self.election_among(own, willing, self.request.options.force).plan().is_ok();
        let primary = self.leader(own).map(|(_, node)| node).filter(|node| node.denies_asker);
        match primary.or(denying.first().copied().filter(|_| !is_enough())) {
            Some(node) => Err(not_admin("take over", self.describe(own, node))),
            None => Ok(()),
        }
    }

    fn describe(&self, own: &Candidacy, node: &Identity) -> String {
        let name = node.state.name.as_deref().unwrap_or("the node");
        let note = match (node.activity, node.state.counts()) {
            (Activity::Leading, _) => " (the primary)",
            (_, true) => "",
            (_, false) => " (does not count)",
        };
        let host = self.others(own).into_iter().find(|(_, it)| it.state.id == node.state.id);
        format!(
            "{name}{}{note}",
            host.map_or(String::new(), |(host, _)| format!(" at {}", self.hosts.address(host)))
        )
    }

    /// Names who else is needed, and says what became of the hosts that did not answer.
    fn explain(&self, own: &Candidacy, election: &Election, refusal: &Refusal) -> Error {
        let error = election.explain(refusal);
        if error.kind() != ErrorKind::TooFewNodes {
            return error;
        }
        let missing =
            self.explain_missing(own).into_iter().map(|host| format!("no answer from {host}"));
        missing
            .fold(error.after("a take-over is not safe"), |error, missing| error.advising(&missing))
    }
}

/// Returns whether the candidate and the nodes that have answered satisfy `policy`.
pub(super) fn can_commit(own: &Candidacy, election: &Election, policy: &Policy) -> bool {
    let others = election.answers().filter(|it| it.state.id != own.identity.state.id);
    policy.is_satisfied_with(Some(own.name()), &Vec::from_iter(others.map(Identity::name)))
}
