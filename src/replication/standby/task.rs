//! The task that keeps a standby connected: it logs in, checks histories, streams, and tries again.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::log::StandbyLog;
use super::{stopped, stream};
use crate::Lsn;
use crate::replication::client::Client;
use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::io::credentials::Upstream;
use crate::replication::io::link::Link;
use crate::replication::proto::lineage::Lineage;
use crate::replication::proto::wire::command::{StandbyOptions, Start};
use crate::replication::server::Server;
use crate::replication::status::{StandbyState, StreamKind};
use crate::sync::lock;
use crate::wal::replica::Follower;
use crate::wal::{self, Role};

/// The pause before connecting again, at first and at the longest.
const BACK_OFF: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

/// What the task does next. It goes from `Starting` down to `Streaming`. A transient error in any
/// state leads to `Retrying`, and from there to `Connecting`. Any other error stops the standby.
enum State {
    Starting,
    Connecting,
    CheckingHistory(Client),
    Streaming { link: Link, server: Role },
    Retrying(Error),
}

pub(super) struct Task {
    log: StandbyLog,
    upstream: Arc<Upstream>,
    name: String,
    slot: Option<String>,
    /// How much had been received when the last attempt began.
    received: Option<Lsn>,
    pause: Duration,
    /// The text of the last error that was reported, so that a repeat is not.
    last_reported: String,
}

impl Task {
    pub(super) fn new(
        log: StandbyLog,
        upstream: Arc<Upstream>,
        name: String,
        slot: Option<String>,
    ) -> Task {
        Task {
            log,
            upstream,
            name,
            slot,
            received: None,
            pause: BACK_OFF[0],
            last_reported: String::new(),
        }
    }

    /// Follows the server, and serves others, until `stop` is cancelled or an error stops it.
    pub(super) async fn run(
        mut self,
        server: Option<Server>,
        stop: CancellationToken,
    ) -> Result<()> {
        let mut serving = JoinSet::new();
        server.map(|server| serving.spawn(server.run(self.log.current.subscribe())));
        let error = tokio::select! {
            biased;
            () = stop.cancelled() => None,
            error = self.follow() => Some(error),
        };
        self.show(StandbyState::Stopped, error.as_ref());
        let closed = self.log.close().await;
        serving.shutdown().await;
        error.map_or(closed, Err).inspect_err(|error| stopped::report(&self.upstream.url, error))
    }

    /// Goes from state to state until an error comes that connecting again cannot mend.
    async fn follow(&mut self) -> Error {
        let mut state = State::Starting;
        loop {
            state = match self.step(state).await {
                Ok(next) => next,
                Err(error) if error.is_transient() => State::Retrying(error),
                Err(error) => return error,
            };
        }
    }

    async fn step(&mut self, state: State) -> Result<State> {
        match state {
            State::Starting => {
                self.log.make_room().await?;
                Ok(State::Connecting)
            }
            State::Connecting => {
                self.show(StandbyState::Connecting, None);
                self.received = self.log.follower.as_ref().map(Follower::received);
                let client = Client::connect_over(&self.log.transport, &self.upstream, &self.name);
                Ok(State::CheckingHistory(client.await?))
            }
            State::CheckingHistory(mut client) => {
                self.show(StandbyState::CheckingHistory, None);
                let lineage = identify_log(&mut client).await?;
                let (epoch, server) = (lineage.latest(), lineage.role);
                let was_published = self.log.node().is_some();
                self.log.join(lineage).await?;
                if !was_published {
                    self.log.make_room().await?;
                }
                Ok(State::Streaming { link: self.start_replication(client, epoch).await?, server })
            }
            State::Streaming { mut link, server } => {
                self.show(StandbyState::Streaming, None);
                let StandbyLog { follower, applied, settings, .. } = &mut self.log;
                let follower = follower.as_mut().ok_or(wal::Error::Closed)?;
                match stream::run(
                    &mut link,
                    server,
                    follower,
                    applied,
                    settings.limits.peer_timeout,
                )
                .await? {}
            }
            State::Retrying(error) => {
                self.show(StandbyState::Retrying, Some(&error));
                self.log.flush().await?;
                self.back_off(&error).await;
                Ok(State::Connecting)
            }
        }
    }

    /// Shows `state` in the standby's status. An error stays there until it streams again.
    fn show(&self, state: StandbyState, error: Option<&Error>) {
        let mut connection = lock(&self.log.connection);
        connection.state = state;
        if error.is_some() || state == StandbyState::Streaming {
            connection.error = error.cloned();
        }
    }

    async fn start_replication(&self, client: Client, epoch: u64) -> Result<Link> {
        let follower = self.log.follower.as_ref().ok_or(wal::Error::Closed)?;
        let start = Start {
            slot: self.slot.clone(),
            kind: StreamKind::Physical,
            lsn: follower.received(),
            standby: Some(StandbyOptions { epoch, first: follower.wal().summary().origin }),
        };
        let link = client.start(&start).await.map_err(|error| match error.kind() {
            ErrorKind::Trimmed => ErrorKind::Trimmed
                .error("this standby is too far behind")
                .caused_by(error)
                .advising("give it an empty directory, and a slot"),
            _ => error,
        })?;
        tracing::info!(upstream = %self.upstream.url, lsn = %start.lsn, "streaming");
        Ok(link)
    }

    /// Reports `error` unless it is a repeat, and pauses. Attempts that receive nothing double the
    /// pause.
    async fn back_off(&mut self, error: &Error) {
        if self.log.follower.as_ref().map(Follower::received) != self.received {
            (self.pause, self.last_reported) = (BACK_OFF[0], String::new());
        }
        if std::mem::replace(&mut self.last_reported, error.to_string()) != self.last_reported {
            tracing::warn!(upstream = %self.upstream.url, %error, "not streaming; trying again");
        }
        tokio::time::sleep(self.pause).await;
        self.pause = BACK_OFF[1].min(2 * self.pause);
    }
}

async fn identify_log(client: &mut Client) -> Result<Lineage> {
    client.query_one("IDENTIFY_LOG").await.map_err(|error| match error.kind() {
        ErrorKind::Invalid => ErrorKind::Invalid
            .error("the server is not commitwait")
            .caused_by(error)
            .advising("check the address"),
        _ => error,
    })
}
