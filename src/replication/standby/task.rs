//! The task that keeps a standby connected: it logs in, checks histories, streams, and tries again.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::log::{Intake, SharedLog};
use super::stream::{self, has_promised};
use crate::Lsn;
use crate::replication::error::{Error, ErrorKind, Result, log_closed};
use crate::replication::net::client::{Client, Dialer, Search, Wanted, later_term};
use crate::replication::net::link::Link;
use crate::replication::node::Node;
use crate::replication::proto::lineage::Lineage;
use crate::replication::proto::wire::command::{StandbyOptions, Start};
use crate::replication::status::{StandbyState, StreamKind};
use crate::wal::Role;

/// The pause before connecting again, at first and at the longest.
const BACK_OFF: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

/// What the task does next. It goes from `Starting` down to `Streaming`. A transient error in any
/// state leads to `Retrying`, and from there to `Connecting`. Any other error stops the standby.
enum State {
    Starting,
    Connecting,
    CheckingHistory(Client),
    Streaming(Box<Streaming>),
    Retrying(Error),
}

struct Streaming {
    link: Link,
    log: Intake,
    /// The server's role and term.
    server: Role,
    term: u64,
}

pub(super) struct Task {
    log: SharedLog,
    dialer: Dialer,
    /// Where the log ended when the last attempt began.
    end: Option<Lsn>,
    pause: Duration,
    /// The text of the last error that was reported, so that a repeat is not.
    last_reported: String,
}

impl Task {
    pub(super) fn new(log: SharedLog, dialer: Dialer) -> Task {
        Task { log, dialer, end: None, pause: BACK_OFF[0], last_reported: String::new() }
    }

    /// Goes from state to state until an error comes that connecting again cannot mend.
    pub(super) async fn follow(mut self) -> Error {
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
                self.log.intake().await?.make_room().await?;
                Ok(State::Connecting)
            }
            State::Connecting => {
                self.log.shared.show(StandbyState::Connecting, None);
                self.end = self.node().map(|node| node.wal.end());
                Ok(State::CheckingHistory(self.connect().await?))
            }
            State::CheckingHistory(mut client) => {
                self.log.shared.show(StandbyState::CheckingHistory, None);
                self.check_reaches_start(&mut client).await?;
                let lineage = identify_log(&mut client).await?;
                let (epoch, server) = (lineage.latest(), lineage.role);
                let mut log = self.log.intake().await?;
                let was_readable = log.resources.readable.current.get().is_some();
                let term = log.follow(lineage, &self.dialer.name).await?;
                if !was_readable {
                    log.make_room().await?;
                }
                let node = log.node().ok_or_else(log_closed)?;
                let link = unless_promised(
                    &node,
                    term,
                    self.start_replication(&log, &node, client, epoch),
                )
                .await?;
                Ok(State::Streaming(Box::new(Streaming { link, log, server, term })))
            }
            State::Streaming(streaming) => {
                self.log.shared.show(StandbyState::Streaming, None);
                match self.stream(*streaming).await? {}
            }
            State::Retrying(error) => {
                self.report(&error);
                self.log.intake().await?.flush().await?;
                self.back_off().await;
                Ok(State::Connecting)
            }
        }
    }

    fn node(&self) -> Option<Arc<Node>> {
        self.log.shared.served.get()
    }

    /// Connects to the only host, whatever its role, or else to the primary with the newest term.
    async fn connect(&mut self) -> Result<Client> {
        if self.dialer.hosts() == 1 {
            return self.dialer.connect(0).await;
        }
        loop {
            let node = self.node();
            let term_changes = term_changes(node.as_deref());
            let wanted = node.as_ref().map_or_else(Wanted::default, |node| {
                let (promised, log) = (node.promised(), node.wal.summary());
                let known = node.standing().policies.asked().and_then(|it| it.primary.clone());
                Wanted { log: Some(log.id), promised, is_expected: promised > log.term, known }
            });
            let mut search = Search::new(&self.dialer, wanted);
            let found = async {
                loop {
                    match search.primary().await {
                        Err(error) if error.is_transient() => self.report(&error),
                        found => return found,
                    }
                }
            };
            tokio::select! {
                biased;
                found = found => return found,
                () = term_changes => {}
            }
        }
    }

    /// A crash of the first release can leave a new log with a start but no history. Only a server
    /// that has reached that start knows which epoch it lies in.
    async fn check_reaches_start(&self, client: &mut Client) -> Result<()> {
        let Some(node) = self.node().filter(|node| node.wal.summary().epoch.is_none()) else {
            return Ok(());
        };
        let (start, server) = (node.wal.start(), client.status().await?);
        if server.log_id != node.wal.id() || server.flushed >= start {
            return Ok(());
        }
        Err(ErrorKind::Unavailable
            .error(format_args!("the server has not reached {start}, where this new log starts"))
            .advising("wait for it, or give this standby an empty directory"))
    }

    async fn start_replication(
        &self,
        log: &Intake,
        node: &Node,
        client: Client,
        epoch: u64,
    ) -> Result<Link> {
        let may_skip = log.resources.applying.as_ref().is_none_or(|applying| applying.may_skip);
        let options = StandbyOptions {
            epoch,
            first: node.origin(),
            applies_from: log.unapplied.filter(|_| may_skip),
            membership: Some(node.standing().membership),
            awaits_releases: log.applied.only_released,
            fetches: false,
        };
        let (slot, lsn) = (log.resources.settings.slot.clone(), node.wal.end());
        let start = Start { slot, kind: StreamKind::Physical, lsn, standby: Some(options) };
        let link = client.start(&start).await.map_err(|error| match error.kind() {
            ErrorKind::Trimmed => ErrorKind::Trimmed
                .error("this standby is too far behind")
                .caused_by(error)
                .advising("give it an empty directory, and a slot; or apply from a newer snapshot's position"),
            _ => error,
        })?;
        tracing::info!(upstream = %self.dialer.upstream.url, %lsn, "streaming");
        Ok(link)
    }

    /// Receives until the connection ends, or a later term is promised or found.
    async fn stream(&self, streaming: Streaming) -> Result<Infallible> {
        let Streaming { mut link, mut log, server, term } = streaming;
        let log = &mut *log;
        let (node, follower) = log.node().zip(log.follower.as_mut()).ok_or_else(log_closed)?;
        let timeout = log.resources.settings.limits.peer_timeout;
        let stream = stream::run(&mut link, server, &node, follower, &log.applied, timeout);
        let later = tokio::select! {
            biased;
            ended = unless_promised(&node, term, stream) => return ended,
            later = later_term(&self.dialer, node.wal.id(), term), if self.dialer.hosts() > 1 => later,
        };
        node.learn_term(node.wal.id(), later).await?;
        Err(has_promised(later))
    }

    /// Shows `error` in the status, and reports it unless it is a repeat.
    fn report(&mut self, error: &Error) {
        self.log.shared.show(StandbyState::Retrying, Some(error));
        let end = self.node().map(|node| node.wal.end());
        if std::mem::replace(&mut self.end, end) != end {
            (self.pause, self.last_reported) = (BACK_OFF[0], String::new());
        }
        if std::mem::replace(&mut self.last_reported, error.to_string()) != self.last_reported {
            tracing::warn!(upstream = %self.dialer.upstream.url, %error, "not streaming; trying again");
        }
    }

    /// Pauses, twice as long after each attempt that has received nothing. A new term ends that.
    async fn back_off(&mut self) {
        let node = self.node();
        tokio::select! {
            biased;
            () = term_changes(node.as_deref()) => self.pause = BACK_OFF[0],
            () = tokio::time::sleep(self.pause) => self.pause = BACK_OFF[1].min(2 * self.pause),
        }
    }
}

/// Runs `work`, and fails as soon as `node` has promised a later term than `term`.
async fn unless_promised<T>(
    node: &Node,
    term: u64,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        () = node.promises_beyond(term) => Err(has_promised(node.promised())),
        outcome = work => outcome,
    }
}

fn term_changes(node: Option<&Node>) -> impl Future<Output = ()> + '_ {
    let changes = node.map(Node::term_changes);
    async {
        match changes {
            Some(changes) => changes.await,
            None => std::future::pending().await,
        }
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
