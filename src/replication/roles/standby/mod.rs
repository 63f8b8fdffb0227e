//! A standby's role: it finds its server, joins that history, streams, and tries again.

mod join;
mod opening;
pub(super) mod stream;

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Driver, Opening, Role, stopped, store_promise, store_term};
use crate::Lsn;
use crate::replication::error::{
    Error, ErrorKind, ROLLED_BACK, Result, log_closed, log_stopped, no_log_yet,
};
use crate::replication::log::Log;
use crate::replication::net::client::Client;
use crate::replication::net::discovery::{SEARCH_PAUSES, WATCH_PAUSES, Wanted};
use crate::replication::net::hosts::{Dialer, Hosts};
use crate::replication::node::{Core, Following, Interrupt, Request};
use crate::replication::proto::identity::{Activity, Identity, Welcome};
use crate::replication::proto::progress::Began;
use crate::replication::proto::wire::command::{Internal, StandbyOptions, Start};
use crate::replication::status::{StandbyState, StreamKind};

use crate::wal;

pub(super) use join::plan_join;
pub(crate) use opening::Prepare;

/// The pause before connecting again, at first and at the longest.
const BACK_OFF: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

/// What a standby remembers from one attempt to the next.
struct Attempts {
    dialer: Dialer,
    /// Where the log ended when an error was last reported.
    end: Option<Lsn>,
    pause: Duration,
    /// The text of that error, so that a repeat is not reported.
    last_reported: String,
}

impl Attempts {
    /// Shows `error` in the status, and reports it unless it is a repeat.
    fn report(&mut self, node: &Core, error: &Error) {
        node.show(StandbyState::Retrying, Some(error));
        let end = node.log().map(|log| log.wal.end());
        if std::mem::replace(&mut self.end, end) != end {
            (self.pause, self.last_reported) = (BACK_OFF[0], String::new());
        }
        if std::mem::replace(&mut self.last_reported, error.to_string()) != self.last_reported {
            tracing::warn!(upstream = %self.dialer.upstream.url, %error, "not streaming; trying again");
        }
    }

    /// Connects to the only host, whatever its role, or else to the primary with the newest term.
    /// Returns that host's address too.
    async fn connect(
        &mut self,
        node: &Core,
        needs_primary: bool,
    ) -> Result<(Client, String, Hosts)> {
        let mut hosts = Hosts::resolve(&self.dialer).await;
        if hosts.len() == 1 && !needs_primary {
            return Ok((hosts.client(0).await?, hosts.address(0), hosts));
        }
        let wanted = node
            .log()
            .map_or_else(Wanted::default, |log| Wanted::by(&log.state().clone(), log.term()));
        hosts.poll(&Internal::IdentifyNode, SEARCH_PAUSES);
        loop {
            match hosts.find_primary(&wanted).await {
                Err(error) if error.is_transient() => self.report(node, &error),
                Err(error) => return Err(error),
                Ok(host) => return Ok((hosts.client(host).await?, hosts.address(host), hosts)),
            }
        }
    }
}

impl Driver {
    /// Follows until a request comes, or an error that connecting again cannot mend.
    pub(super) async fn follow(&mut self, following: Following) -> Result<Option<Role>> {
        let upstream = Arc::clone(&following.upstream);
        let dialer = Dialer::new(&self.node.context.transport, upstream, Some(&following.name));
        let end = self.node.log().map(|log| log.wal.end());
        let mut attempts =
            Attempts { dialer, end, pause: BACK_OFF[0], last_reported: String::new() };
        let interrupt = loop {
            let error = match self.stream(&following, &mut attempts).await {
                Err(Interrupt::Failed(error)) if error.is_transient() => error,
                Err(interrupt) => break interrupt,
            };
            attempts.report(&self.node, &error);
            let (node, pause) = (&self.node, attempts.pause);
            attempts.pause = BACK_OFF[1].min(2 * pause);
            let rest = async {
                flush(node, &following).await?;
                sleep(pause).await;
                Ok(())
            };
            if let Err(interrupt) = self.inbox.unless_asked(rest).await {
                break interrupt;
            }
        };
        self.handle_as_standby(following, interrupt).await
    }

    pub(super) async fn handle_as_standby(
        &mut self,
        following: Following,
        interrupt: Interrupt,
    ) -> Result<Option<Role>> {
        let (request, reply) = match interrupt {
            Interrupt::Asked(request, reply) => (request, reply),
            Interrupt::Stopped => {
                self.node.show(StandbyState::Stopped, None);
                return Ok(None);
            }
            Interrupt::Failed(error) => {
                self.node.show(StandbyState::Stopped, Some(&error));
                stopped::report(&following.upstream.url, &error);
                return Err(error);
            }
        };
        // The stream has ended, so the log stands still.
        self.node.show(StandbyState::Connecting, None);
        let outcome = match request {
            Request::TakeOver(victory, tenure) => {
                return Ok(Some(Role::Candidate { following, victory, tenure, reply }));
            }
            Request::Found(policy, tenure) if self.node.log().is_none() => {
                let (name, peers) = (Some(following.name), Some(following.upstream.url.clone()));
                let opening =
                    Opening { name, peers, initial_policy: Some(policy), ..Opening::default() };
                let leading = self.open_primary(opening).await?;
                return Ok(self.hand_over(Role::Primary(leading), tenure, reply));
            }
            Request::Promise(proposal) => {
                let promise = async {
                    store_promise(&self.require_log()?, proposal).await?;
                    flush(&self.node, &following).await
                };
                promise.await
            }
            Request::LearnTerm(term) => {
                async { store_term(&self.require_log()?, term).await }.await
            }
            _ => Err(ErrorKind::Unavailable.error("this node is no longer the primary")),
        };
        let _ = reply.send(outcome);
        Ok(Some(Role::Standby(following)))
    }

    pub(super) fn require_log(&self) -> Result<Arc<Log>> {
        self.node.log().ok_or_else(no_log_yet)
    }

    /// Connects, joins the server's history, and receives until that ends.
    async fn stream(
        &mut self,
        following: &Following,
        attempts: &mut Attempts,
    ) -> Result<Infallible, Interrupt> {
        let node = Arc::clone(&self.node);
        let connect = async {
            make_room(&node).await?;
            node.show(StandbyState::Connecting, None);
            attempts.connect(&node, following.needs_primary).await
        };
        let (mut client, address, hosts) = self.inbox.unless_asked(connect).await?;
        node.show(StandbyState::CheckingHistory, None);
        let Welcome { server, sends_early, .. } = self.introduce(following, &mut client).await?;
        let may_leave_cluster = hosts.len() == 1 && !following.needs_primary;
        let log = self.join(following, &server, sends_early, may_leave_cluster).await?;

        let (slot, lsn) = (node.context.settings.slot.clone(), log.wal.end());
        let standby = Some(options(&node, &log, &server));
        let start = Start { slot, kind: StreamKind::Physical, lsn, standby, unreleased: false };
        let follower = self.follower.as_mut().ok_or_else(log_closed)?;
        let stream = async {
            make_room(&node).await?;
            let mut link = client.start(&start).await?;
            tracing::info!(upstream = %following.upstream.url, %lsn, "streaming");
            node.show(StandbyState::Streaming, None);
            let timeout = node.context.settings.limits.peer_timeout;
            let connected =
                server.is_primary().then(|| node.connect_to(server.as_leader(Some(address))));
            let contact = connected.as_ref().map(|_| &node.contact);
            let receive =
                stream::run(&mut link, contact, &log, follower, &following.applied, timeout);
            tokio::select! {
                biased;
                ended = receive => match ended? {},
                term = find_successor(hosts, &server) => Ok(term),
            }
        };
        match self.inbox.unless_asked(stream).await {
            Ok(term) => {
                store_term(&log, term).await?;
                Err(ErrorKind::Unavailable
                    .error(format_args!("this standby has found the primary of term {term}"))
                    .into())
            }
            // The next attempt finds the server's new start, and begins the log again there.
            Err(Interrupt::Failed(error)) if error.kind() == ErrorKind::Trimmed => {
                Err(ErrorKind::Unavailable.error(error).into())
            }
            Err(Interrupt::Failed(error)) if error.code() == ROLLED_BACK => {
                log.renew_id().await?;
                Err(error.into())
            }
            Err(interrupt) => Err(interrupt),
        }
    }

    /// Asks the server to be followed. If that is a copy of a primary, this first promises it a new term.
    async fn introduce(
        &mut self,
        following: &Following,
        client: &mut Client,
    ) -> Result<Welcome, Interrupt> {
        loop {
            let introduce = async {
                flush(&self.node, following).await?;
                client.introduce(self.node.log().map(|log| log.identity())).await
            };
            let welcome = self.inbox.unless_asked(introduce).await?;
            let Some(proposal) = welcome.proposal else { return Ok(welcome) };
            let log = self.require_log()?;
            let is_new = {
                let state = log.state();
                state.cluster == welcome.server.state.cluster && proposal.term > state.promised
            };
            if !is_new {
                return Err(ErrorKind::Unavailable
                    .error("the server is a copy, and has yet to win a new term")
                    .into());
            }
            store_promise(&log, proposal).await?;
        }
    }
}

/// Returns what a standby says of itself to `server` when it starts a stream.
pub(super) fn options(node: &Core, log: &Log, server: &Identity) -> StandbyOptions {
    let (id, stored) = {
        let state = log.state();
        (state.id, state.began)
    };
    let listens = node.address.is_some();
    StandbyOptions {
        epoch: server.history.latest(),
        id,
        listens,
        began: Began { stored, applied: node.applies_from() },
        fetches: false,
    }
}

/// Flushes the records received so far, since no later connection may come to do it. This fails once
/// the log has stopped.
async fn flush(node: &Core, following: &Following) -> Result<()> {
    let Some(log) = node.log() else { return Ok(()) };
    log.flush().await?;
    if !log.is_running() {
        return Err(log_stopped(log.wal.failure().cloned().unwrap_or(wal::Error::Closed)));
    }
    if let Some(log) = node.readable() {
        following.applied.catch_up(&log);
    }
    Ok(())
}

/// Trims the log if its disk is full, unless it cannot be read yet.
async fn make_room(node: &Core) -> Result<()> {
    let Some(log) = node.readable() else { return Ok(()) };
    log.make_room(node.context.applied.as_ref()).await
}

/// Watches the other hosts, and returns the term of a primary that is to be followed in place of
/// `server`. A name that stands for one node now may stand for more later.
async fn find_successor(mut hosts: Hosts, server: &Identity) -> u64 {
    if hosts.len() > 1 || (hosts.dialer().has_names() && !server.is_primary()) {
        hosts.poll(&Internal::IdentifyNode, WATCH_PAUSES);
        while hosts.next().await.is_some() {
            let leaders = hosts
                .nodes_of(server.state.cluster)
                .filter(|(_, it)| it.activity == Activity::Leading);
            let term = leaders.map(|(_, it)| it.history.term()).max();
            let is_better = |&term: &u64| {
                term > server.history.term() || (!server.is_primary() && hosts.len() > 1)
            };
            if let Some(term) = term.filter(is_better) {
                return term;
            }
        }
    }
    pending().await
}
