//! The task that owns a node, and takes it from one role to the next.

mod candidate;
mod primary;
mod standby;
mod stopped;

use std::sync::Arc;

use tokio::task::JoinSet;

use super::applier::{Applier, ApplyFrom};
use super::config::Settings;
use super::error::{ErrorKind, Result};
use super::log::{Context, Log};
use super::net::transport::Transport;
use super::node::{Following, Inbox, Node, Reply, Tenure, Victory};
use super::proto::configuration::MemberSet;
use super::proto::hard_state::HardState;
use super::server::Server;
use crate::wal::replica::Follower;

pub(super) use primary::{Opening, check_name};
pub(super) use standby::Prepare;

/// A standby becomes a candidate once it has won an election. A candidate fetches what it lacks and
/// becomes the primary, or else a standby again. A primary that steps down becomes a standby.
enum Role {
    Standby(Following),
    Candidate { following: Following, victory: Box<Victory>, tenure: u64, reply: Reply },
    Primary(primary::Leading),
}

/// Owns a node. Only this changes the node's role, its id and its promises.
struct Driver {
    node: Arc<Node>,
    inbox: Inbox,
    /// The writer of a standby's log, once there is one.
    follower: Option<Follower>,
}

/// A node whose address is bound, and that has no role yet.
pub(super) struct NewNode {
    tenure: Tenure,
    driver: Driver,
    server: Option<Server>,
}

impl NewNode {
    pub(super) async fn bind(settings: Settings, transport: Arc<dyn Transport>) -> Result<NewNode> {
        NewNode::with(Context::new(settings, transport, None), None).await
    }

    pub(super) async fn bind_applying(
        settings: Settings,
        transport: Arc<dyn Transport>,
        from: ApplyFrom,
    ) -> Result<(NewNode, Applier)> {
        let (applied, mark) = crate::watermark(from.lsn());
        let new = NewNode::with(Context::new(settings, transport, Some(mark)), Some(from)).await?;
        let applier = Applier::new(Arc::clone(new.node()), from, applied);
        Ok((new, applier))
    }

    async fn with(context: Arc<Context>, from: Option<ApplyFrom>) -> Result<NewNode> {
        if let Some((setting, reason)) = context.settings.log.find_invalid() {
            return Err(ErrorKind::Invalid.error(reason).about(setting));
        }
        let server = Server::bind(context.settings.listen.clone(), &context.transport).await?;
        let listener =
            server.as_ref().map(|server| (server.address, Arc::clone(&server.handshake)));
        let (tenure, inbox) = Node::create(context, listener, from.and_then(ApplyFrom::position));
        let driver = Driver { node: Arc::clone(&tenure.node), inbox, follower: None };
        Ok(NewNode { tenure, driver, server })
    }

    pub(super) fn node(&self) -> &Arc<Node> {
        &self.tenure.node
    }

    /// Opens the log as a primary's, and starts the node.
    pub(super) async fn lead(mut self, opening: Opening) -> Result<Tenure> {
        match self.driver.open_primary(opening).await {
            Ok(leading) => Ok(self.start(Role::Primary(leading))),
            Err(error) => self.driver.close().await.and(Err(error)),
        }
    }

    /// Opens the log as a standby's, if there is one, and starts the node. `prepare` may change the
    /// hard state first.
    pub(super) async fn follow(mut self, following: Following, prepare: Prepare) -> Result<Tenure> {
        self.driver.open_standby(&following, prepare).await?;
        Ok(self.start(Role::Standby(following)))
    }

    fn start(self, role: Role) -> Tenure {
        let NewNode { tenure, driver, server } = self;
        let ended = Ended(Arc::clone(&tenure.node));
        let task = tokio::spawn(async move {
            let mut serving = JoinSet::new();
            if let Some(server) = server {
                serving.spawn(server.run(Arc::clone(&ended.0)));
            }
            let outcome = driver.run(role).await;
            serving.shutdown().await;
            ended.0.end(Some(outcome));
        });
        tenure.node.set_task(task.abort_handle());
        tenure
    }
}

/// Ends a node whose task is dropped.
struct Ended(Arc<Node>);

impl Drop for Ended {
    fn drop(&mut self) {
        self.0.end(None);
    }
}

impl Driver {
    /// Runs the node until it is stopped or fails, and closes its log.
    async fn run(mut self, mut role: Role) -> Result<()> {
        let ended = loop {
            let next = match role {
                Role::Standby(following) => self.follow(following).await,
                Role::Candidate { following, victory, tenure, reply } => {
                    self.take_over(following, *victory, tenure, reply).await
                }
                Role::Primary(leading) => self.lead(leading).await,
            };
            match next {
                Ok(Some(next)) => role = next,
                Ok(None) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        ended.and(self.close().await)
    }

    /// Lets those that the node serves catch up, and closes its log.
    async fn close(&mut self) -> Result<()> {
        let Some(log) = self.node.log() else { return Ok(()) };
        let closed = if log.is_held_back() { log.close().await } else { log.shut_down().await };
        self.follower = None;
        closed
    }

    /// Hands the node to `tenure` in its new `role`. It stops if nobody is waiting for that.
    fn hand_over(&self, role: Role, tenure: u64, reply: Reply) -> Option<Role> {
        self.node.begin_tenure(tenure);
        reply.send(Ok(())).ok().map(|()| role)
    }
}

/// Stores a promise to follow no term before the proposal's.
async fn store_promise(log: &Arc<Log>, proposal: MemberSet) -> Result<()> {
    let (term, candidate) = (proposal.term, proposal.primary_name.clone());
    let promise = move |state: &mut HardState| {
        let has_promised = state.promise(&proposal);
        let too_old =
            format!("term {term} is too old: this node has reached term {}", state.promised);
        has_promised.then_some(()).ok_or_else(|| ErrorKind::Deposed.error(too_old))
    };
    log.update_state(promise).await?;
    tracing::info!(term, candidate, "promised to follow no older term");
    Ok(())
}

/// Stores that `term` has opened.
async fn store_term(log: &Arc<Log>, term: u64) -> Result<()> {
    log.update_state(move |state| Ok(state.follow(term))).await.map(drop)
}
