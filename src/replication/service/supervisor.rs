//! The task that decides when a [`Node`](super::Node) changes its role.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use super::views::Views;
use crate::Policy;
use crate::replication::error::{ErrorKind, Result, log_closed};
use crate::replication::net::credentials::Upstream;
use crate::replication::net::hosts::{Dialer, Hosts};
use crate::replication::node::{Request, TakeOverOrder};
use crate::replication::proto::wire::command::TakeOverOptions;
use crate::replication::{Primary, TakeOver, TakeOverOutcome, Url};

/// The pause before a founder asks its peers again.
const FOUNDING_PAUSE: Duration = Duration::from_millis(100);
/// How long it waits for them before it says so.
const FOUNDING_WARNING: Duration = Duration::from_secs(2);

pub(super) struct Supervisor {
    pub(super) views: Arc<Views>,
    /// The hosts to follow once the node is deposed. Without them it stays as it is.
    pub(super) peers: Option<Url>,
    /// The policy under which this node creates the cluster's log, if no node has one.
    pub(super) founds: Option<Policy>,
}

impl Supervisor {
    pub(super) async fn run(self, mut orders: UnboundedReceiver<TakeOverOrder>) {
        let core = Arc::clone(&self.views.core);
        // This lasts from turn to turn, or a failure detector's orders would keep it from finishing.
        let (mut founding, mut is_founding) = (pin!(self.may_found()), true);
        while !core.has_ended() {
            // The tenure is taken before the view, so no change of role goes unnoticed.
            let (tenure, primary) = (core.current_tenure().0, self.views.primary());
            tokio::select! {
                biased;
                _ = tenure.ended() => {}
                () = has_failed(primary.as_ref()) => {
                    core.stop();
                    core.ended().await;
                }
                Some(TakeOverOrder { hosts, options, reply }) = orders.recv() => {
                    if !reply.is_closed() {
                        _ = reply.send(self.take_over(TakeOver { hosts, options }).await);
                    }
                }
                Some((primary, peers)) = async {
                    let (primary, peers) = primary.as_ref().zip(self.peers.clone())?;
                    primary.deposed().await;
                    Some((primary, peers))
                } => {
                    if let Err(error) = self.step_down(primary, peers).await && !core.has_ended() {
                        tracing::error!(%error, "cannot step down");
                        sleep(Duration::from_secs(1)).await;
                    }
                }
                policy = &mut founding, if is_founding => {
                    is_founding = false;
                    let Some(policy) = policy else { continue };
                    // If this fails, the node has found a log after all, or has stopped and says why.
                    let _ = tenure.change_role(|next| Request::Found(policy, next)).await;
                }
            }
        }
        if core.has_lost_applier() {
            tracing::warn!("the node has stopped, because its applier was dropped");
        }
    }

    async fn step_down(&self, primary: &Primary, peers: Url) -> Result<()> {
        primary.step_down(peers).await?;
        self.views.forget_primary();
        Ok(())
    }

    async fn take_over(&self, request: TakeOver) -> Result<TakeOverOutcome> {
        let TakeOverOptions { if_no_primary, if_term, dry_run, .. } = request.options;
        if let Some(primary) = self.views.primary()
            && let Some(outcome) = self.take_over_as_primary(&primary, &request).await?
        {
            return Ok(outcome);
        }
        let standby = self.views.standby().ok_or_else(log_closed)?;
        let outcome = if dry_run {
            standby.plan_take_over(&request).await.map(TakeOverOutcome::Planned)
        } else {
            let opened = standby.take_over(&request).await;
            opened.map(|primary| TakeOverOutcome::TookOver(primary.as_leader()))
        };
        outcome.or_else(|error| {
            // A rival that has won has also made `if_term` untrue.
            let is_met = if_term.is_none() || error.kind() == ErrorKind::ConditionFailed;
            let leader = error.leader().filter(|_| if_no_primary && is_met).cloned();
            leader.map(TakeOverOutcome::Unchanged).ok_or(error)
        })
    }

    /// Answers a request to a node that is the primary, unless that must first become a standby.
    async fn take_over_as_primary(
        &self,
        primary: &Primary,
        request: &TakeOver,
    ) -> Result<Option<TakeOverOutcome>> {
        let TakeOverOptions { if_no_primary, if_term, dry_run, policy, .. } = &request.options;
        let own = primary.as_leader();
        if let Some(term) = if_term.filter(|&term| term < own.term) {
            return Err(ErrorKind::ConditionFailed
                .error(format_args!("{own}, which is later than {term}, so nothing was changed")));
        }
        // A node that was frozen or cut off takes itself for the primary, so it has to show that it is.
        let doubt = match primary.read_barrier().await {
            Ok(_) if if_term.is_some_and(|term| term != own.term) => {
                return Err(
                    ErrorKind::ConditionFailed.error(format_args!("{own}, so nothing was changed"))
                );
            }
            Ok(_)
                if policy.as_ref().is_some_and(|it| *it != primary.policy()) && !if_no_primary =>
            {
                return Err(ErrorKind::Invalid
                    .error("this node is the primary already; change its policy instead"));
            }
            Ok(_) => return Ok(Some(TakeOverOutcome::Unchanged(own))),
            Err(doubt) => doubt,
        };
        if doubt.kind() == ErrorKind::TimedOut {
            let advice = "start its standbys, or if they are gone for good, force a policy";
            let error = ErrorKind::TooFewNodes.error("this node is the primary as far as it knows");
            return Err(error.advising(&doubt.to_string()).advising(advice));
        }
        match self.views.core.credentials.hosts() {
            Some(hosts) if doubt.kind() == ErrorKind::Deposed && !dry_run => {
                self.step_down(primary, self.peers.clone().unwrap_or(hosts)).await.map(|()| None)
            }
            _ => Err(doubt),
        }
    }

    /// Waits until each other node that the first policy names has answered that it has no log, and
    /// returns that policy. Returns `None` once this node has a log, or if it is not the founder.
    ///
    /// A founder that was emptied thus makes no second log while the nodes that have the first are down.
    async fn may_found(&self) -> Option<Policy> {
        let (core, policy) = (&self.views.core, self.founds.as_ref()?);
        let upstream = Upstream::new(self.peers.clone()?);
        let dialer = Dialer::new(&core.context.transport, upstream, None);
        let (mut warning, mut pause) =
            (Some(Instant::now() + FOUNDING_WARNING), FOUNDING_PAUSE / 8);
        while core.log().is_none() {
            let mut hosts = Hosts::resolve(&dialer).await;
            if matches!(hosts.find_cluster().await, Ok(None)) {
                let is_empty =
                    |name| hosts.empty_standbys().any(|it| it.eq_ignore_ascii_case(name));
                let missing = Vec::from_iter(others(policy).filter(|name| !is_empty(name)));
                if missing.is_empty() {
                    return Some(policy.clone());
                }
                if warning.take_if(|time| *time <= Instant::now()).is_some() {
                    let reason = format!(
                        "this node creates the log once {} have answered that they have none",
                        missing.join(", ")
                    );
                    tracing::warn!(%reason, "waiting for the other nodes");
                }
            }
            sleep(pause).await;
            pause = FOUNDING_PAUSE.min(2 * pause);
        }
        None
    }
}

/// Returns the first name in `policy`, which is the founder's. With `*` there is none, since the founder
/// could not know who else might have a log.
pub(super) fn founder(policy: &Policy) -> Option<&str> {
    policy.names().next().filter(|_| policy.names().all(|name| name != "*"))
}

/// Returns the other names.
pub(super) fn others(policy: &Policy) -> impl Iterator<Item = &str> {
    let founder = founder(policy).unwrap_or_default();
    policy.names().filter(move |name| !name.eq_ignore_ascii_case(founder))
}

/// Waits until the log of `primary` has been stopped by a failure.
async fn has_failed(primary: Option<&Primary>) {
    if let Some(wal) = primary.map(Primary::wal) {
        wal.flushed().closed().await;
        if wal.failure().is_some() {
            return;
        }
    }
    pending().await
}
