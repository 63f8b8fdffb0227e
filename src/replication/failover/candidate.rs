//! Holds a take-over's [`Election`] among the hosts, and hands the victory to the node.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::TakeOver;
use super::plan::{Candidacy, can_commit};
use super::survey::Survey;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::net::hosts::Hosts;
use crate::replication::node::{Core, Request, Victory};
use crate::replication::proto::configuration::Configuration;
use crate::replication::proto::election::{Decision, Election, outbid};
use crate::replication::proto::wire::command::Internal;
use crate::replication::{Primary, Standby};

/// How long a node has to make its promise, and how long once the others are enough.
const PROMISE_TIMEOUT: Duration = Duration::from_secs(3);
const SLOW_PROMISE_TIMEOUT: Duration = Duration::from_millis(20);
/// How long the candidate may stand still while it catches up with a primary that still leads.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a rival has to open, once this node has promised it, and how often that is checked.
const RIVAL_TIMEOUT: Duration = Duration::from_secs(2);
const RIVAL_INTERVAL: Duration = Duration::from_millis(50);
/// No new attempt begins later than this after the first.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest pause between attempts. Each candidate takes a random part, so that rivals part ways.
const RETRY_PAUSE_MILLIS: u64 = 300;

pub(super) struct Candidate<'a> {
    standby: &'a Standby,
    survey: Survey<'a>,
    began: Instant,
    act: Option<String>,
    /// The term of the latest attempt, once a promise of it has been asked for.
    bid: Option<u64>,
    /// If another node opens this term or a later one, it has won.
    contested: u64,
}

impl<'a> Candidate<'a> {
    pub(super) async fn new(
        standby: &'a Standby,
        request: &'a TakeOver,
        began: Instant,
        act: Option<String>,
    ) -> Result<Self> {
        let own = Candidacy::of_running(standby).await?;
        let survey = Survey::of_running(request, &standby.tenure().node, &own).await?;
        Ok(Candidate { standby, survey, began, act, bid: None, contested: u64::MAX })
    }

    fn node(&self) -> &'a Core {
        &self.standby.tenure().node
    }

    pub(super) async fn run(mut self) -> Result<Primary> {
        match (self.attempts().await, self.bid) {
            (Err(error), Some(term))
                if !matches!(error.kind(), ErrorKind::Deposed | ErrorKind::ConditionFailed) =>
            {
                let advice = format!(
                    "some nodes may have promised term {term}, so run a take-over again, here or on \
                     another node"
                );
                Err(error.advising(&advice))
            }
            (outcome, _) => outcome,
        }
    }

    async fn attempts(&mut self) -> Result<Primary> {
        let (standby, mut first) = (self.standby, None);
        loop {
            let own = self.survey.take(|| Candidacy::of_running(standby)).await?;
            if self.awaits_rival(&own)? {
                sleep(RIVAL_INTERVAL).await;
                continue;
            }
            self.survey.check_conditions(&own, Some(self.node())).await?;
            self.survey.plan(&own)?;
            self.catch_up(&own).await?;
            // The standby may have stopped meanwhile, and must then depose nobody.
            let own = Candidacy::of_running(standby).await?;
            if self.awaits_rival(&own)? {
                continue;
            }
            let mut election = self.survey.election(&own, self.survey.request.options.force);
            let proposed = election.clone();
            let plan = self.survey.check(&own, &proposed, election.propose())?.configuration;

            let (began, term) = (*first.get_or_insert_with(Instant::now), plan.term());
            (self.bid, self.contested) = (Some(term), self.contested.min(term));
            let error = match self.attempt(&own, election, plan).await {
                Ok(primary) => return Ok(primary),
                Err(error) => error,
            };
            let may_recover = error.is_transient()
                || matches!(error.kind(), ErrorKind::TooFewNodes | ErrorKind::Deposed);
            if !may_recover || began.elapsed() > RETRY_TIMEOUT || standby.tenure().has_ended() {
                return Err(error);
            }
            tracing::warn!(term, %error, "an attempt to take over has failed; trying again");
            let random = own.identity.state.id.0.rotate_right(term as u32);
            sleep(Duration::from_millis(random % RETRY_PAUSE_MILLIS)).await;
        }
    }

    /// Returns `true` while a rival that this node has promised may be about to open. It fails if a
    /// rival has opened since this take-over began.
    fn awaits_rival(&mut self, own: &Candidacy) -> Result<bool> {
        let leader = self.survey.leader(own).map(|(host, it)| self.survey.as_leader(host, it));
        let opened = own.identity.history.term().max(leader.as_ref().map_or(0, |it| it.term));
        let promise = self.node().promise_to_rival(own.identity.state.id);
        let awaits =
            promise.is_some_and(|(term, time)| term > opened && time.elapsed() < RIVAL_TIMEOUT);
        if let Some((term, _)) = promise.filter(|&(_, time)| awaits || time >= self.began) {
            self.contested = self.contested.min(term);
        }
        match leader.filter(|it| it.term >= self.contested) {
            Some(rival) => {
                let name = rival.name.as_deref().unwrap_or("another node");
                let error = format!("{name} has taken over meanwhile, in term {}", rival.term);
                Err(ErrorKind::Deposed.error(error).with_leader(rival))
            }
            // If this node follows a rival already, the next survey finds that.
            None => Ok(awaits
                || promise.is_some_and(|(term, time)| {
                    term >= self.contested && time.elapsed() < RIVAL_TIMEOUT
                })),
        }
    }

    /// Lets the standby get near a primary that still leads, so that commits pause only briefly.
    async fn catch_up(&self, own: &Candidacy) -> Result<()> {
        let Some((_, leader)) = self.survey.leader(own) else { return Ok(()) };
        let (node, end, mut before) = (self.node(), leader.history.end, None);
        let _ = timeout(CATCH_UP_TIMEOUT, node.context.wait_for(|| node.readable())).await;
        loop {
            let log = node.open_log().await?;
            let flushed = log.wal.flushed();
            if flushed.get() >= end || before.replace(flushed.get()) == Some(flushed.get()) {
                return Ok(());
            }
            let _ = timeout(CATCH_UP_TIMEOUT, flushed.wait(end)).await;
        }
    }

    async fn attempt(
        &mut self,
        own: &Candidacy,
        mut election: Election,
        plan: Configuration,
    ) -> Result<Primary> {
        self.collect_promises(own, &mut election, plan).await?;
        let own = Candidacy::of_running(self.standby).await?;
        let decision = self.survey.check(&own, &election, election.decide())?;
        let (term, policy) = (decision.configuration.term(), &decision.configuration.old.policy);
        if let Some(reason) = self.survey.at_risk(&own, &election, &decision) {
            tracing::warn!(term, reason, "forcing a take-over");
        }
        if !can_commit(&own, &election, policy) {
            let reason = "the nodes that have promised are too few for the new policy";
            tracing::warn!(policy = policy.to_string(), reason, "no commit can pass");
        }

        let source = match election.answers().find(|it| Some(it.state.id) == decision.source) {
            Some(source) => {
                let host =
                    self.survey.hosts.nodes().find(|(_, it)| *it == source).map(|(host, _)| host);
                Some((self.survey.hosts.client(host.ok_or_else(outbid)?).await?, source.clone()))
            }
            None => None,
        };
        // The new primary goes on with these connections, and another attempt would make its own.
        let others = Hosts::unconnected(&self.survey.hosts);
        let hosts = std::mem::replace(&mut self.survey.hosts, others);
        let victory = Box::new(Victory {
            decision,
            slots: election.slots(),
            source,
            hosts,
            act: self.act.clone(),
        });
        Primary::new(
            self.standby.tenure().change_role(|next| Request::TakeOver(victory, next)).await?,
        )
    }

    /// Has the nodes promise, and gives their answers to `election`.
    async fn collect_promises(
        &mut self,
        own: &Candidacy,
        election: &mut Election,
        plan: Configuration,
    ) -> Result<()> {
        let (node, cluster) = (self.node(), own.identity.state.cluster);
        let Configuration { old: proposal, made_at: furthest, .. } = plan;
        let leader = self.survey.leader(own).map(|(host, _)| host);
        let others = Vec::from_iter(
            self.survey.others(own).into_iter().map(|it| it.0).filter(|&it| Some(it) != leader),
        );
        let (hosts, command) =
            (&mut self.survey.hosts, Internal::Promise(cluster, proposal.clone()));

        // The primary goes first, because its waiting commits need the standbys in order to finish.
        hosts.ask(leader, &command);
        if let Ok(Some(host)) = timeout(PROMISE_TIMEOUT, hosts.next()).await {
            match hosts.answer(host) {
                Some(Ok(answer)) => election.handle_answer(answer.clone()),
                Some(Err(error)) if !error.is_transient() => return Err(error.clone()),
                _ => {}
            }
        }

        hosts.ask(others, &command);
        let (mut own, mut has_promised) = (pin!(node.promise(cluster, proposal)), false);
        let (mut deadline, mut is_asking) = (Instant::now() + PROMISE_TIMEOUT, true);
        loop {
            tokio::select! {
                biased;
                answer = &mut own, if !has_promised => {
                    election.handle_answer(answer?);
                    has_promised = true;
                }
                host = timeout_at(deadline, hosts.next()), if is_asking => match host {
                    Ok(Some(host)) => {
                        if let Some(Ok(answer)) = hosts.answer(host) {
                            election.handle_answer(answer.clone());
                        }
                    }
                    _ => is_asking = false,
                },
                else => return Ok(()),
            }
            // The node that was furthest in the survey is waited for, even if the others are enough.
            let is_final =
                |it: Decision| it.overridden.is_none() && it.configuration.made_at >= furthest;
            if election.decide().is_ok_and(is_final) {
                deadline = deadline.min(Instant::now() + SLOW_PROMISE_TIMEOUT);
            }
        }
    }
}
