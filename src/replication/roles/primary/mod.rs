//! A primary's role: it makes sure that it still is one, changes its configuration, and gives way.

mod copy;
mod opening;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Driver, Prepare, Role, store_promise, store_term};
use crate::Mode;
use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::log::{Leadership, Log, Phase};
use crate::replication::net::discovery::{ANSWER_TIMEOUT, WATCH_PAUSES};
use crate::replication::net::hosts::Hosts;
use crate::replication::node::{Core, Interrupt, Request};
use crate::replication::proto::identity::{Activity, Identity, Outdated};
use crate::replication::proto::wire::command::Internal;

pub(crate) use opening::{Opening, check_name};

/// How long a deposed primary lets its waiting commits finish.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a deposed primary keeps its log ready for a candidate that does not open.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause after a configuration could not be stored.
const RECONFIGURE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Leading {
    pub(super) log: Arc<Log>,
    leader: Arc<Leadership>,
    /// The election that a copy must win before it leads.
    copy: Option<Box<copy::Campaign>>,
    watching: JoinSet<()>,
}

impl Driver {
    /// Leads, or stays deposed, until the node is stopped or steps down.
    pub(super) async fn lead(&mut self, mut leading: Leading) -> Result<Option<Role>> {
        let (log, leader) = (Arc::clone(&leading.log), Arc::clone(&leading.leader));
        let mut pause = Duration::ZERO;
        loop {
            let can_reconfigure = async {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                log.context.wait_for(|| log.can_reconfigure().then_some(Ok(()))).await
            };
            match self.inbox.unless_asked(can_reconfigure).await {
                Ok(()) => match log.reconfigure(&leader, None, false).await {
                    Err(error) if log.should_report(&error) => {
                        tracing::error!(%error, "cannot store the members");
                        pause = RECONFIGURE_PAUSE;
                    }
                    _ => pause = Duration::ZERO,
                },
                Err(Interrupt::Asked(Request::Follow(following, tenure), reply)) => {
                    drop(leading);
                    self.close().await?;
                    let act = log.state().done.clone();
                    self.open_standby(&following, Prepare { is_restored: false, act }).await?;
                    return Ok(self.hand_over(Role::Standby(*following), tenure, reply));
                }
                Err(Interrupt::Asked(request, reply)) => {
                    _ = reply.send(leading.handle(request).await)
                }
                Err(Interrupt::Stopped) => return Ok(None),
                Err(Interrupt::Failed(error)) => return Err(error),
            }
        }
    }
}

impl Leading {
    async fn handle(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Promise(proposal) => {
                let cause = gave_way_to(proposal.term);
                store_promise(&self.log, proposal).await?;
                self.give_way(cause, false, HAND_OVER_TIMEOUT).await;
                self.log.flush().await
            }
            Request::LearnTerm(term) => self.learn_term(term).await,
            Request::Hear { node, follows } => self.hear(*node, follows).await,
            Request::HearBystander(name) => {
                if let Some(copy) = &mut self.copy {
                    copy.hear_bystander(&name);
                }
                self.campaign().await
            }
            Request::Begin => {
                match &mut self.copy {
                    Some(copy) => copy.is_due = true,
                    None => self.log.begin(),
                }
                self.campaign().await
            }
            Request::SetPolicy { policy, force } => match &mut self.copy {
                Some(copy) if force => {
                    copy.force(policy);
                    self.campaign().await.and_then(|()| self.leader.check_leading())
                }
                _ => {
                    if force {
                        self.log.begin();
                    }
                    self.leader.check_leading()?;
                    self.log.reconfigure(&self.leader, Some(policy), force).await
                }
            },
            Request::TakeOver(..) | Request::Follow(..) | Request::Found(..) => {
                Err(ErrorKind::Invalid.error("this node is the primary already"))
            }
        }
    }

    async fn learn_term(&mut self, term: u64) -> Result<()> {
        if term > self.log.term() {
            // No record is taken while the term is being stored.
            self.log.wal.refuse_appends();
            let stored = store_term(&self.log, term).await;
            self.give_way(gave_way_to(term), true, Duration::ZERO).await;
            stored?;
        }
        Ok(())
    }

    async fn hear(&mut self, node: Identity, follows: bool) -> Result<()> {
        let (own, name) =
            (self.log.identity(), node.state.name.as_deref().unwrap_or("another node"));
        let (outdated, advice) = match node.outdates(&own) {
            Some(Outdated::LaterTerm(term)) => return self.learn_term(term).await,
            Some(_) if own.activity == Activity::Deposed => return Ok(()),
            Some(it @ Outdated::Rival) => (it, "start it as a standby, under a name of its own"),
            Some(it @ Outdated::Behind) => (it, "start it as a standby, and take over on any node"),
            None => {
                if let Some(copy) = &mut self.copy
                    && (follows || node.knows_more_than(&own))
                    && node.state.cluster == own.state.cluster
                {
                    copy.hear(node.clone());
                }
                return self.campaign().await;
            }
        };
        let cause = format!("this primary has given way, because {name} {outdated}; {advice}");
        self.give_way(ErrorKind::Deposed.error(cause), outdated == Outdated::Rival, Duration::ZERO)
            .await;
        self.log.renew_id().await
    }

    /// Takes no more records, and ends the waiting commits. If a candidate may need the log for a
    /// `hand_over`, they first get a moment to finish.
    async fn give_way(&mut self, cause: Error, has_successor: bool, hand_over: Duration) {
        let Leading { log, leader, .. } = &*self;
        let (was, end) = (leader.activity(), log.wal.refuse_appends());
        if was != Activity::Deposed {
            tracing::warn!(term = log.state().promised, lsn = %end, reason = %cause, "this primary is deposed");
        }
        let has_successor =
            has_successor || matches!(*leader.phase(), Phase::Deposed { has_successor: true, .. });
        let handed_over_at = Instant::now() + hand_over;
        *leader.phase() = Phase::Deposed { cause: cause.clone(), has_successor, handed_over_at };
        leader.rounds.confirmations.close(cause.clone());
        log.context.announce_change();
        // Under the empty policy a commit waits for the local disk alone, and needs no end.
        if was != Activity::Deposed && !leader.quorum.policy().is_none() {
            if was == Activity::Leading
                && !hand_over.is_zero()
                && log.status().explain_too_few_voters().is_none()
            {
                let finish = async {
                    // A commit may have been appended, and not have begun to wait yet.
                    let _ = leader.quorum.watermark(Mode::Flush).wait(end).await;
                    log.finish_commits().await;
                };
                let _ = timeout(DRAIN_TIMEOUT, finish).await;
            }
            leader.quorum.close(cause);
        }
        self.copy = None;
    }

    /// Tells `hosts` that this term has opened, and watches them for a later one.
    pub(super) fn announce_to(&mut self, node: &Arc<Core>, hosts: Hosts) {
        let question = Internal::AnnounceTerm(self.log.state().cluster, self.log.term());
        self.watching.spawn(watch(
            Arc::clone(node),
            Arc::clone(&self.log),
            hosts,
            question,
            Instant::now(),
        ));
    }
}

/// Returns `true` if the primary `own` must hear what `other` has said.
fn is_news(other: &Identity, own: &Identity) -> bool {
    other.outdates(own).is_some()
        || (own.activity == Activity::Starting && other.knows_more_than(own))
}

fn gave_way_to(term: u64) -> Error {
    ErrorKind::Deposed.error(format_args!(
        "this primary has given way to term {term}, and takes no more records; start it as a \
         standby, or take over again if that term never opened"
    ))
}

async fn begin_at(node: &Core, earliest: Instant) {
    if earliest > Instant::now() {
        sleep_until(earliest).await;
    }
    // A failure stops the log, which reports it.
    let _ = node.ask(Request::Begin).await;
}

/// Asks `hosts` every second, and has the primary hear each answer that outdates it. The primary may
/// begin once all have answered or failed, or a silent one has had its time, and not before `earliest`.
async fn watch(
    node: Arc<Core>,
    log: Arc<Log>,
    mut hosts: Hosts,
    question: Internal,
    earliest: Instant,
) {
    hosts.poll(&question, WATCH_PAUSES);
    let (mut has_warned, deadline) = (false, Instant::now() + ANSWER_TIMEOUT);
    let mut hear = async |hosts: &mut Hosts, deadline: Option<Instant>| {
        let host = match deadline {
            Some(deadline) => timeout_at(deadline, hosts.next()).await.ok()?,
            None => hosts.next().await,
        }?;
        match hosts.answer(host)? {
            Ok(other) if is_news(other, &log.identity()) => {
                // A failure stops the log, which reports it.
                let _ =
                    node.ask(Request::Hear { node: Box::new(other.clone()), follows: false }).await;
            }
            Err(error) if !error.is_transient() && !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!(host = hosts.address(host), %error, "cannot ask a host whether it has a later term");
            }
            _ => {}
        }
        Some(())
    };
    while hosts.has_silent_host() && hear(&mut hosts, Some(deadline)).await.is_some() {}
    begin_at(&node, earliest).await;
    while hear(&mut hosts, None).await.is_some() {}
}
