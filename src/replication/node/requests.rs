//! What others ask of a node's task. A request that would change nothing is answered here, because
//! each one interrupts a standby's stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Applied, Core, Tenure};
use crate::Policy;
use crate::replication::config::Url;
use crate::replication::error::{Error, ErrorKind, Result, log_closed};
use crate::replication::log::Log;
use crate::replication::net::client::Client;
use crate::replication::net::credentials::Upstream;
use crate::replication::net::hosts::Hosts;
use crate::replication::proto::configuration::{MemberSet, NodeId};
use crate::replication::proto::election::Decision;
use crate::replication::proto::hard_state::Cluster;
use crate::replication::proto::holds::Slot;
use crate::replication::proto::identity::Identity;
use crate::replication::proto::wire::command::{Change, TakeOverOptions};
use crate::replication::status::TakeOverOutcome;

/// How long a plain change of policy waits to take effect, before it is reported as pending.
const PENDING_AFTER: Duration = Duration::from_secs(1);

pub(crate) type Reply = oneshot::Sender<Result<()>>;

pub(crate) enum Request {
    /// Promise to follow no older term. The reply comes once the log has ceased to grow and is flushed.
    Promise(MemberSet),
    /// Take note that this term has opened.
    LearnTerm(u64),
    /// A primary is to hear what another node has said. If that wants to follow, it has a vote in
    /// the election of a copy.
    Hear {
        node: Box<Identity>,
        follows: bool,
    },
    /// A peer of this name, which has no log of ours, wants to follow a primary.
    HearBystander(String),
    /// A primary has asked its hosts, and may begin.
    Begin,
    SetPolicy {
        policy: Policy,
        force: bool,
    },
    /// A standby is to become the primary, for the tenure with this number.
    TakeOver(Box<Victory>, u64),
    /// A primary is to become a standby, for the tenure with this number.
    Follow(Box<Following>, u64),
    /// A standby with no log is to create one under this policy, and be its primary, for the tenure
    /// with this number.
    Found(Policy, u64),
}

/// What a [`Node`](crate::replication::Node) is told by its user, or by a client.
pub(crate) struct TakeOverOrder {
    /// The nodes to ask, in place of its peers.
    pub(crate) hosts: Option<Url>,
    pub(crate) options: TakeOverOptions,
    pub(crate) reply: oneshot::Sender<Result<TakeOverOutcome>>,
}

/// Whom a standby follows, and as what.
pub(crate) struct Following {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) name: String,
    pub(crate) applied: Applied,
    /// Whether it follows only its own cluster's primary, even if the URL has a single host.
    pub(crate) needs_primary: bool,
}

/// An election that a candidate has won.
pub(crate) struct Victory {
    pub(crate) decision: Decision,
    pub(crate) slots: BTreeMap<String, Slot>,
    /// The furthest node, unless that is the candidate.
    pub(crate) source: Option<(Client, Identity)>,
    pub(crate) hosts: Hosts,
    /// The one-time act that this take-over is, if it is one.
    pub(crate) act: Option<String>,
}

pub(crate) struct Inbox {
    receiver: mpsc::UnboundedReceiver<(Request, Reply)>,
    stop: CancellationToken,
}

/// Why a role has stopped what it was doing.
pub(crate) enum Interrupt {
    Asked(Request, Reply),
    Stopped,
    Failed(Error),
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Interrupt {
        Interrupt::Failed(error)
    }
}

impl Inbox {
    pub(super) fn new(
        receiver: mpsc::UnboundedReceiver<(Request, Reply)>,
        stop: CancellationToken,
    ) -> Inbox {
        Inbox { receiver, stop }
    }

    /// Runs `work`, and drops it if a request comes first.
    pub(crate) async fn unless_asked<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T, Interrupt> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Interrupt::Stopped),
            Some((request, reply)) = self.receiver.recv() => Err(Interrupt::Asked(request, reply)),
            outcome = work => Ok(outcome?),
        }
    }
}

impl Tenure {
    /// Asks for the change of role that `request` makes of a tenure's number, and returns that tenure.
    pub(crate) async fn change_role(&self, request: impl FnOnce(u64) -> Request) -> Result<Tenure> {
        if self.has_ended() {
            return Err(log_closed());
        }
        let next = self.next();
        match self.node.send(request(next.number)).await {
            Ok(outcome) => outcome.map(|()| next),
            Err(_) => self.ended().await.unwrap_or(Ok(())).and(Err(log_closed())),
        }
    }
}

impl Core {
    fn send(&self, request: Request) -> oneshot::Receiver<Result<()>> {
        let (reply, outcome) = oneshot::channel();
        // If the task has ended, the reply is dropped here.
        let _ = self.requests.send((request, reply));
        outcome
    }

    /// Once this has been polled, the request is carried out whether or not it is dropped.
    pub(crate) async fn ask(&self, request: Request) -> Result<()> {
        self.send(request).await.unwrap_or_else(|_| Err(log_closed()))
    }

    /// Has the handle that owns the node take over. Once that has begun, it goes on whether or not
    /// this is dropped.
    pub(crate) async fn order_take_over(
        &self,
        hosts: Option<Url>,
        options: TakeOverOptions,
    ) -> Result<TakeOverOutcome> {
        let orders = self.shared().orders.clone().ok_or_else(|| {
            ErrorKind::Invalid.error(
                "this node's program has opened it as a Primary or a Standby, so only that program \
                 can change its role; open it as a Node",
            )
        })?;
        let (reply, outcome) = oneshot::channel();
        let _ = orders.send(TakeOverOrder { hosts, options, reply });
        outcome.await.unwrap_or_else(|_| Err(log_closed()))
    }

    async fn log_of(&self, cluster: Cluster) -> Result<Arc<Log>> {
        let log = self.open_log().await?;
        let ours = log.state().cluster;
        let other =
            || ErrorKind::Diverged.error(format_args!("this node has {ours}, and not {cluster}"));
        (cluster == ours).then_some(log).ok_or_else(other)
    }

    /// Has the node promise `proposal`, and returns where it then stands.
    pub(crate) async fn promise(&self, cluster: Cluster, proposal: MemberSet) -> Result<Identity> {
        let mut state = self.log_of(cluster).await?.state().clone();
        state.try_promise(&proposal)?;
        // This is noted first, so that a take-over here does not begin while the promise is stored.
        let (candidate, asked) =
            (proposal.primary, Some((proposal.primary, proposal.term, Instant::now())));
        let before = std::mem::replace(&mut self.shared().last_promise, asked);
        // Another request for the same term may be on its way to the disk.
        self.ask(Request::Promise(proposal)).await.inspect_err(|_| {
            let last = &mut self.shared().last_promise;
            if *last == asked {
                *last = before;
            }
        })?;
        if candidate != state.id {
            self.contact.expect_successor();
        }
        Ok(self.open_log().await?.identity())
    }

    /// Returns the term that the node has last promised to a candidate other than `own`, and when.
    pub(crate) fn promise_to_rival(&self, own: NodeId) -> Option<(u64, Instant)> {
        self.shared().last_promise.filter(|it| it.0 != own).map(|(_, term, time)| (term, time))
    }

    /// Takes note that `term` has opened, so that the node follows and leads no older one.
    pub(crate) async fn learn_term(&self, cluster: Cluster, term: u64) -> Result<Identity> {
        if term > self.log_of(cluster).await?.term().max(self.shared().announced) {
            self.ask(Request::LearnTerm(term)).await?;
            self.change(|shared| shared.announced = shared.announced.max(term));
        }
        Ok(self.open_log().await?.identity())
    }

    /// Changes the policy of the primary that has `log`.
    pub(crate) async fn set_policy(&self, log: &Log, policy: Policy, change: Change) -> Result<()> {
        if log.leader.is_none() {
            return Err(
                ErrorKind::Invalid.error("this is a standby; set the policy on its primary")
            );
        }
        let force = change == Change::Force;
        if !force {
            log.check_begun().await?;
        }
        self.ask(Request::SetPolicy { policy: policy.clone(), force }).await?;
        if change != Change::Set {
            return Ok(());
        }
        let is_in_force = || (log.state().own_configuration().old.policy == policy).then_some(());
        let _ = timeout(PENDING_AFTER, self.context.wait_for(is_in_force)).await;
        log.status().has_settled(&policy)?;
        log.why_pending().filter(|_| is_in_force().is_none()).map_or(Ok(()), Err)
    }
}
