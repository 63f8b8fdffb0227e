//! The task that owns a node, and takes it from one role to the next.

mod candidate;
mod primary;
mod standby;
mod stopped;

use std::sync::Arc;

use tokio::task::JoinSet;

use super::applier::Applying;
use super::config::Settings;
use super::error::{ErrorKind, Result};
use super::log::{Context, Log};
use super::net::transport::Transport;
use super::node::{Core, Following, Inbox, Reply, Tenure, Victory};
use super::proto::configuration::MemberSet;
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
    node: Arc<Core>,
    inbox: Inbox,
    /// The writer of a standby's log, once there is one.
    follower: Option<Follower>,
    /// The one-time act of a standby that has no log yet, to be stored with its first hard state.
    act: Option<String>,
}

/// A node whose address is bound, and that has no role yet.
pub(super) struct NewNode {
    tenure: Tenure,
    driver: Driver,
    server: Option<Server>,
}

impl NewNode {
    pub(super) async fn bind(
        settings: Settings,
        transport: Arc<dyn Transport>,
        applying: Option<&Applying>,
    ) -> Result<NewNode> {
        let context = Context::new(settings, transport, applying.map(Applying::watermark));
        if let Some((setting, reason)) = context.settings.log.find_invalid() {
            return Err(ErrorKind::Invalid.error(reason).about(setting));
        }
        let server = Server::bind(context.settings.listen.clone(), &context.transport).await?;
        let listener =
            server.as_ref().map(|server| (server.address, Arc::clone(&server.handshake)));
        let (tenure, inbox) =
            Core::create(context, listener, applying.and_then(|it| it.from.position()));
        let driver = Driver { node: Arc::clone(&tenure.node), inbox, follower: None, act: None };
        Ok(NewNode { tenure, driver, server })
    }

    pub(super) fn node(&self) -> &Arc<Core> {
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
        tenure.node.begin_tenure(0, matches!(role, Role::Primary(_)));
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
struct Ended(Arc<Core>);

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

    /// Hands the node to `tenure` in its new `role`. It stops if nobody is left to own it.
    fn hand_over(&self, role: Role, tenure: u64, reply: Reply) -> Option<Role> {
        self.node.begin_tenure(tenure, matches!(role, Role::Primary(_)));
        (reply.send(Ok(())).is_ok() || self.node.is_owned()).then_some(role)
    }
}

/// Stores a promise to follow no term before the proposal's.
async fn store_promise(log: &Arc<Log>, proposal: MemberSet) -> Result<()> {
    let (term, candidate) = (proposal.term, proposal.primary_name.clone());
    log.update_state(move |state| state.try_promise(&proposal)).await?;
    tracing::info!(term, candidate, "promised to follow no older term");
    Ok(())
}

/// Stores that `term` has opened.
async fn store_term(log: &Arc<Log>, term: u64) -> Result<()> {
    log.update_state(move |state| Ok(state.follow(term))).await.map(drop)
}
