//! Decides whether a peer may follow. A primary first hears what the peer knows.

use std::sync::Arc;

use tokio::time::timeout;

use super::commands::Session;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::log::{Phase, START_TIMEOUT};
use crate::replication::node::Request;
use crate::replication::proto::identity::{Activity, Identity, Welcome};
use crate::replication::proto::wire::command::Start;
use crate::replication::status::StreamKind;

impl Session {
    /// Answers one of our standbys, which has no identity if it has no log.
    pub(super) async fn welcome(&self, standby: Option<Box<Identity>>) -> Result<Welcome> {
        let (log, promised) = (&self.log, standby.as_ref().map(|it| it.state.promised));
        if let Some(leader) = &log.leader {
            let is_starting = leader.activity() == Activity::Starting;
            match standby {
                Some(node) if is_starting || node.outdates(&log.identity()).is_some() => {
                    self.node.ask(Request::Hear { node, follows: true }).await?;
                }
                None if is_starting => {
                    self.node.ask(Request::HearBystander(self.peer.name.clone())).await?
                }
                _ => {}
            }
            let look = || match &*leader.phase() {
                Phase::Electing { proposal: Some(it), .. }
                    if promised.is_some_and(|term| term < it.term) =>
                {
                    Some(Some(it.clone()))
                }
                Phase::Asking | Phase::Electing { .. } => None,
                Phase::Leading | Phase::Deposed { .. } => Some(None),
            };
            if let Ok(proposal @ Some(_)) = timeout(START_TIMEOUT, log.context.wait_for(look)).await
            {
                return Ok(Welcome { server: log.identity(), sends_early: false, proposal });
            }
            // A standby tries again after this, and may find the new primary.
            leader.check_leading().map_err(|error| ErrorKind::Unavailable.error(error))?;
        }
        let peer = Arc::clone(&self.peer);
        log.with_files(move |log, _| {
            // A new standby will ask for the log from here.
            peer.state().needs = Some(log.wal.start());
            Ok(Welcome { server: log.identity(), sends_early: log.sends_early(), proposal: None })
        })
        .await
    }

    /// Fails if the peer must not follow this node.
    pub(super) async fn check_may_stream(&self, start: &Start) -> Result<()> {
        let Some(leader) =
            self.log.leader.as_ref().filter(|_| start.standby.is_none_or(|it| !it.fetches))
        else {
            return Ok(());
        };
        if start.kind == StreamKind::Physical {
            if let Some(name) =
                leader.name.as_ref().filter(|own| own.eq_ignore_ascii_case(&self.peer.name))
            {
                let error =
                    ErrorKind::Invalid.error(format_args!("the primary itself is called {name}"));
                return Err(error.advising("give each node a name of its own"));
            }
            // A client that is ahead of a copy shows that the copy lacks records.
            if start.standby.is_none()
                && leader.activity() == Activity::Starting
                && start.lsn <= self.log.wal.end()
            {
                self.node.ask(Request::HearBystander(self.peer.name.clone())).await?;
            }
        }
        self.log.check_begun().await.map_err(|error| ErrorKind::Unavailable.error(error))
    }
}
