//! The steps of a take-over that change something: promising, fetching and opening.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::TakeOver;
use super::plan::{Own, Verdict};
use super::survey::{QUESTION, Survey};
use crate::Lsn;
use crate::quoting::quote;
use crate::replication::error::{Error, ErrorKind, Result, log_closed};
use crate::replication::net::client::Questions;
use crate::replication::node::Node;
use crate::replication::node::side_files::{self, Released};
use crate::replication::primary::Opening;
use crate::replication::proto::lineage::Identity;
use crate::replication::proto::standing::Policies;
use crate::replication::resources::Resources;
use crate::replication::status::PolicyInForce;
use crate::replication::{Primary, Standby};
use crate::wal::Role;

/// How long a node has to answer once promises are being made, and how long once the others suffice.
const ANSWER_TIMES: [Duration; 2] = [Duration::from_secs(3), Duration::from_millis(20)];
/// How long the candidate may stand still while it catches up with a primary that still leads.
const CATCH_UP_STALL: Duration = Duration::from_millis(500);
/// No new attempt begins later than this after the first.
const RETRY_FOR: Duration = Duration::from_secs(5);
/// The longest pause between attempts. Each candidate takes a random part, so that rivals part ways.
const RETRY_PAUSE_MILLIS: u64 = 300;
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Candidate<'a> {
    standby: &'a Standby,
    request: &'a TakeOver,
    survey: Survey,
    /// The term of the latest attempt, once a promise of it has been asked for.
    bid: Option<u64>,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(standby: &'a Standby, request: &'a TakeOver, survey: Survey) -> Self {
        Candidate { standby, request, survey, bid: None }
    }

    pub(super) async fn run(mut self) -> Result<Primary> {
        let outcome = self.attempts().await;
        match (outcome, self.bid) {
            (Err(error), Some(term)) if error.kind() != ErrorKind::Deposed => Err(error.advising(&format!(
                "some nodes may have promised term {term}, so run a take-over again, here or on another node"
            ))),
            (outcome, _) => outcome,
        }
    }

    async fn attempts(&mut self) -> Result<Primary> {
        let mut first = None;
        loop {
            self.propose().await?;
            self.catch_up().await?;
            // The standby may have stopped meanwhile, and must then depose nobody.
            let (proposal, own) = self.propose().await?;

            let began = *first.get_or_insert_with(Instant::now);
            self.bid = Some(proposal.term);
            let error = match self.attempt(&proposal, own).await {
                Ok(primary) => return Ok(primary),
                Err(error) => error,
            };
            let may_pass = error.is_transient()
                || matches!(error.kind(), ErrorKind::TooFewNodes | ErrorKind::Deposed);
            if !may_pass || began.elapsed() > RETRY_FOR || self.standby.stopper().is_cancelled() {
                return Err(error);
            }
            tracing::warn!(term = proposal.term, %error, "an attempt to take over has failed; trying again");
            let own = self.standby.own().await?;
            let random = own.identity.instance.rotate_right(proposal.term as u32);
            sleep(Duration::from_millis(random % RETRY_PAUSE_MILLIS)).await;
            let dialer = self.survey.dialer.clone();
            self.survey = Survey::take(dialer, self.request, &own, Some(self.standby)).await;
        }
    }

    /// Returns what to have the nodes promise, unless their answers so far rule that out.
    async fn propose(&self) -> Result<(PolicyInForce, Own)> {
        let own = self.standby.own().await?;
        self.check_no_rival(&own)?;
        let proposal = self.survey.proposal(self.request, &own)?;
        self.survey.decide(&proposal, self.request.force, &own)?;
        Ok((proposal, own))
    }

    /// Fails if another candidate has opened since this one's last attempt began.
    fn check_no_rival(&self, own: &Own) -> Result<()> {
        match self.survey.leader(own.identity.instance).zip(self.bid) {
            Some(((_, rival), bid)) if rival.lineage.term() >= bid => Err(ErrorKind::Deposed
                .error(format_args!(
                    "{} has taken over meanwhile, in term {}",
                    rival.standing.name.as_deref().unwrap_or("another node"),
                    rival.lineage.term()
                ))),
            _ => Ok(()),
        }
    }

    /// Lets the standby get near a primary that still leads, so that commits pause only briefly.
    async fn catch_up(&self) -> Result<()> {
        let own = self.standby.served_when_open().await?.identity();
        let Some((_, leader)) = self.survey.leader(own.instance) else { return Ok(()) };
        // An old primary's log is opened again if it must be rewound, which would cut a promise short.
        let _ = timeout(CATCH_UP_STALL, self.standby.joined()).await;
        let mut before = None;
        loop {
            let node = self.standby.served_when_open().await?;
            let flushed = node.wal.flushed();
            if flushed.get() >= leader.end || before.replace(flushed.get()) == Some(flushed.get()) {
                return Ok(());
            }
            let _ = timeout(CATCH_UP_STALL, flushed.wait(leader.end)).await;
        }
    }

    async fn attempt(&mut self, proposal: &PolicyInForce, own: Own) -> Result<Primary> {
        let own = self.collect_promises(proposal, own).await?;
        let Verdict { decision, source, at_risk } =
            self.survey.decide(proposal, self.request.force, &own)?;
        if let Some(reason) = at_risk {
            tracing::warn!(term = proposal.term, reason, "forcing a take-over");
        }
        if !self.survey.can_commit(proposal, &own) {
            let reason = "the nodes that have promised are too few for the new policy";
            tracing::warn!(policy = proposal.policy.to_string(), reason, "no commit can pass");
        }

        let node = self.standby.served_when_open().await?;
        let mut log = tokio::select! {
            biased;
            () = node.promises_beyond(proposal.term) => return Err(outbid()),
            log = self.standby.intake() => log?,
        };
        // A log that is left halfway through a join cannot go on.
        let unless_finished = self.standby.stopper().clone().drop_guard();
        let origin = self.survey.others(own.identity.instance).iter().map(|it| it.1.origin).max();
        let won = async {
            if let Some(host) = source.map(|host| std::mem::take(&mut self.survey.hosts[host])) {
                let (client, source) = host.client.zip(host.said).ok_or_else(outbid)?;
                log.fetch(client, &source?).await?;
            }
            let node = log.node().ok_or_else(log_closed)?;
            if node.identity().reached() != decision.furthest {
                return Err(
                    ErrorKind::Unavailable.error("the furthest log changed while it was fetched")
                );
            }
            node.with_files(move |node, _| store_victory(node, decision.policies, origin)).await
        };
        if let Err(error) = won.await {
            unless_finished.disarm();
            return Err(error);
        }

        let mut resources = log.resources.clone();
        resources.applying.take_if(|applying| applying.mark.is_closed());
        resources.applying.iter_mut().for_each(|applying| applying.unchecked = None);
        drop((unless_finished, log));
        self.standby.stopped().await?;
        self.open(proposal, resources).await
    }

    /// Has the nodes promise. Afterwards the survey holds only answers that may be decided on.
    async fn collect_promises(&mut self, proposal: &PolicyInForce, own: Own) -> Result<Own> {
        let (log, instance, survey) =
            (own.identity.lineage.id, own.identity.instance, &mut self.survey);
        let (name, policy) = (quote(&own.name, '\''), quote(&proposal.policy.to_string(), '\''));
        let command = format!("PROMISE '{log}' {} {name} {policy}", proposal.term);
        let leader = survey.leader(instance).map(|(host, _)| host);
        let mut others: Vec<_> = survey.others(instance).iter().map(|(host, _)| *host).collect();
        survey.keep_only(&others);
        others.retain(|&host| Some(host) != leader);

        // The primary goes first, because its waiting commits need the standbys in order to finish.
        survey.ask(leader.as_slice(), &command, ANSWER_TIMES, |_| false).await;
        let node = self.standby.served_when_open().await?;
        let is_enough = |survey: &Survey| survey.is_enough(proposal, &own);
        let (promised, ()) = tokio::join!(biased; node.promise(log, proposal.clone()), survey.ask(&others, &command, ANSWER_TIMES, is_enough));
        promised?;

        // A node may have been emptied since it promised, and would then have forgotten.
        let promised: Vec<_> =
            survey.others(instance).iter().map(|(host, it)| (*host, it.answer())).collect();
        let hosts: Vec<_> = promised.iter().map(|(host, _)| *host).collect();
        survey.ask(&hosts, QUESTION, ANSWER_TIMES, is_enough).await;
        let is_unchanged = |(host, answer): &&(usize, _)| {
            survey.hosts[*host].identity().is_some_and(|it| it.answer() == *answer)
        };
        let changed: Vec<_> =
            promised.iter().filter(|it| !is_unchanged(it)).map(|(host, _)| *host).collect();
        for host in changed {
            survey.hosts[host].said.take_if(|said| said.is_ok());
        }
        self.standby.own().await
    }

    async fn open(&mut self, proposal: &PolicyInForce, resources: Resources) -> Result<Primary> {
        let PolicyInForce { term, primary: name, policy } = proposal.clone();
        let peers = Some(self.survey.dialer.upstream.url.clone());
        let opening =
            Opening { name, policy: Some(policy), term: Some(term), peers, ..Opening::default() };
        let primary = opening.start(resources).await?;
        tracing::info!(term, lsn = %primary.wal().end(), "took over");

        let command = format!("ANNOUNCE_TERM '{}' {term}", primary.wal().id());
        let mut questions = Questions::new(&self.survey.dialer);
        for (index, host) in self.survey.hosts.iter_mut().enumerate() {
            questions.ask(index, host.client.take(), &command, Duration::ZERO);
        }
        primary.spawn(announce(questions, command)).await;
        Ok(primary)
    }
}

fn outbid() -> Error {
    ErrorKind::Deposed.error("another node is taking over at the same time")
}

/// Stores all that the new primary opens with. The standing is last, so that a node which has stored
/// it has the rest. `origin` is the latest position at which another node's copy begins. This blocks.
fn store_victory(node: &Node, policies: Policies, origin: Option<Lsn>) -> Result<()> {
    let wal = &node.wal;
    policies.asked().iter().try_for_each(|own| side_files::store_policy(wal, &own.policy))?;
    let known = if wal.summary().role == Role::Primary {
        Released::load(wal.dir())?
    } else {
        Released::default()
    };
    // A copy begins where an earlier primary had trimmed, so it lacks nothing that is still awaited.
    known.trimmed_to(wal.start()).trimmed_to(origin.unwrap_or_default()).store(wal)?;
    node.store_standing(|standing| standing.lead(&policies).then_some(()).ok_or_else(outbid))
}

/// Tells each host that the term has opened, and keeps trying those that cannot be reached.
async fn announce(mut questions: Questions<Identity>, command: String) {
    while let Some((host, reply)) = questions.next().await {
        if reply.is_err_and(|error| error.is_transient()) {
            questions.ask(host, None, &command, ANNOUNCE_INTERVAL);
        }
    }
}
