//! What a reader knows of its hosts at one time, and what that means for a wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::postgres::probe::{Recovery, Server, Session, Survey, may_end_inside_a_record};
use crate::postgres::topology::Topology;
use crate::postgres::{Error, ErrorKind, Token};

/// How long an answer is reused. A host that loses its power does not close its connections.
const REUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct View {
    pub(super) topology: Topology,
    /// The hosts, in the order of the connection string.
    pub(super) hosts: Vec<Host>,
}

/// How the last look at a host ended.
#[derive(Clone)]
pub(super) enum Host {
    Unasked,
    Answered(Arc<Session>, Server),
    Failed(Error),
}

/// What a wait may expect, when no replica can serve it yet.
pub(super) enum Outlook {
    /// A replica is behind, or away.
    Coming,
    /// A host has the token's history, but no replica is known to stream from it.
    Unidentified(Error),
    Failed(Error),
}

impl View {
    pub(super) fn new(hosts: usize) -> View {
        View { topology: Topology::default(), hosts: vec![Host::Unasked; hosts] }
    }

    pub(super) fn record(&mut self, session: Arc<Session>, look: &Recovery) {
        self.topology.record(look);
        self.hosts[look.server.host] = Host::Answered(session, look.server);
    }

    /// Records a look that failed. Returns `true` if the last did not fail in the same way.
    pub(super) fn fail(&mut self, host: usize, error: Error) -> bool {
        let is_news = self.hosts[host].error().is_none_or(|last| last.kind() != error.kind());
        self.hosts[host] = Host::Failed(error);
        is_news
    }

    pub(super) fn add_survey(&mut self, survey: &Survey) {
        survey.looks.iter().for_each(|look| self.topology.record(look));
        self.topology.add_streams(&survey.streams);
    }

    /// Returns `true` if a replica streams from an upstream that has yet to be identified.
    pub(super) fn wants_survey(&self) -> bool {
        self.standbys().any(|server| self.topology.wants_survey(server.id))
    }

    /// Returns the replicas that can serve a wait for `token` which began at `began`.
    ///
    /// Replay can go back when a replica restarts, so an older answer counts only if its connection
    /// would have ended with the server.
    pub(super) fn ready(&self, token: Token, began: Instant) -> Vec<usize> {
        let ready = self.hosts.iter().filter_map(|host| {
            let (session, server) = (host.session()?, host.standby()?);
            let is_reusable = !session.is_pooled() && began.duration_since(server.asked) <= REUSE;
            let is_current = !session.is_closed() && (server.asked > began || is_reusable);
            let has_applied =
                server.replayed >= token.lsn && self.topology.has_applied(server.id, token);
            (is_current && has_applied).then_some(server.host)
        });
        ready.collect()
    }

    /// Returns `true` if a replica has received the token's position, but may be unable to apply it
    /// because the primary has flushed only a part of the record there.
    pub(super) fn needs_flush(&self, token: Token) -> bool {
        self.standbys().any(|&Server { replayed, received, .. }| {
            may_end_inside_a_record(received) && replayed < token.lsn && token.lsn <= received
        })
    }

    /// Fails unless a host is a standby, and answers.
    pub(super) fn check_has_standby(&self) -> Result<(), Error> {
        if self.standbys().next().is_some() {
            return Ok(());
        }
        let error = self.hosts.iter().filter_map(Host::error).cloned().reduce(Error::and);
        Err(error.unwrap_or_else(|| {
            Error::config("no host is a standby; list the replicas as well as the primary")
        }))
    }

    pub(super) fn outlook(&self, token: Token) -> Outlook {
        let may_serve = |&Server { id, .. }: &Server| {
            self.topology.has_applied(id, token) || self.topology.may_get(id, token)
        };
        match self.check_has_standby() {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Outlook::Coming,
            Err(error) => return Outlook::Failed(error),
            Ok(()) if self.standbys().any(may_serve) => return Outlook::Coming,
            Ok(()) => {}
        }
        let mut servers = self.hosts.iter().filter_map(Host::server);
        if servers.any(|server| self.topology.can_send(server.id, token)) {
            Outlook::Unidentified(Error::other_history(
                "no replica was seen to replay new WAL from the server that has the commit; list \
                 every host that the replicas stream through, or read from the primary",
            ))
        } else {
            Outlook::Failed(Error::other_history(
                "no host is proven to have the commit: its server is not listed, or was away, \
                 restarted or replaced before a replica was seen to stream it; read from the \
                 primary",
            ))
        }
    }

    fn standbys(&self) -> impl Iterator<Item = &Server> {
        self.hosts.iter().filter_map(Host::standby)
    }
}

impl Host {
    pub(super) fn session(&self) -> Option<&Arc<Session>> {
        if let Host::Answered(session, _) = self { Some(session) } else { None }
    }

    /// Returns the last answer, if the host is a standby that answers.
    pub(super) fn standby(&self) -> Option<&Server> {
        self.server().filter(|server| server.primary.is_none())
    }

    fn server(&self) -> Option<&Server> {
        if let Host::Answered(_, server) = self { Some(server) } else { None }
    }

    fn error(&self) -> Option<&Error> {
        if let Host::Failed(error) = self { Some(error) } else { None }
    }
}
