//! A client that sends commands to a node.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::connect::{TIMEOUT, next_message};
use super::credentials::Upstream;
use super::hosts::{Dialer, Hosts};
use super::link::Link;
use super::time::within;
use super::transport::{Tcp, Transport};
use crate::quoting::quote;
use crate::replication::config::Url;
use crate::replication::error::{ErrorKind, OBJECT_IN_USE, Result};
use crate::replication::proto::identity::{Identity, Welcome};
use crate::replication::proto::wire::backend::{Message, Row};
use crate::replication::proto::wire::command::{Internal, Start, TakeOverOptions};
use crate::replication::proto::wire::{from_json, frontend, malformed};
use crate::replication::status::{Status, StreamKind, TakeOverOutcome};
use crate::{Lsn, Policy};

/// The limits on an answer. No server has as many streams or slots, or rows as long.
const ROWS_MAX: usize = 4096;
const ANSWER_BYTES_MAX: usize = 16 << 20;
/// How long a client waits for a take-over, which may have to fetch much of the log.
const TAKE_OVER_TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));
/// How often a client looks whether a change of policy has settled.
pub(crate) const SETTLE_INTERVAL: Duration = Duration::from_millis(20);

/// A connection to a primary or a standby, to look at it, change its policy, or have it take over.
///
/// ```no_run
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// use commitwait::replication::Client;
///
/// let mut client = Client::connect(&"postgres://admin:secret@db1:6000".parse()?).await?;
/// if client.status().await?.streams.len() >= 2 {
///     client.set_policy(&"ANY 2 (*)".parse()?).await?;
/// }
/// # Ok(()) }
/// ```
///
/// Each step may take ten seconds. After one has timed out or been dropped, connect again.
pub struct Client {
    link: Link,
    /// Whether the answer to an earlier command may still come.
    awaits_answer: bool,
}

impl Client {
    /// Connects and authenticates. Of several hosts it takes the primary with the newest term, or
    /// else any that answers.
    ///
    /// # Errors
    ///
    /// The server cannot be reached, or refuses the password, or its certificate is not trusted.
    /// [`ErrorKind::Diverged`] if the hosts are not all of one cluster.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    pub async fn connect(url: &Url) -> Result<Client> {
        let transport: Arc<dyn Transport> = Arc::new(Tcp);
        Client::connect_over(&transport, &Upstream::new(url.clone()), "commitwait").await
    }

    /// The server's positions, policy, streams, slots and counters.
    ///
    /// # Errors
    ///
    /// The connection failed.
    pub async fn status(&mut self) -> Result<Status> {
        self.query_json(&Internal::Status.to_string()).await
    }

    /// Changes a primary's policy, as [`Primary::set_policy`](crate::replication::Primary::set_policy)
    /// does.
    ///
    /// # Errors
    ///
    /// As on the primary. [`ErrorKind::Denied`] without the
    /// [admin password](crate::replication::Listen::admin_password). If the connection fails, the
    /// policy may have been changed all the same.
    pub async fn set_policy(&mut self, policy: &Policy) -> Result<()> {
        self.send_policy("SET synchronous_standby_names =", policy).await
    }

    /// Changes a primary's policy, and waits until that has settled, as
    /// [`Primary::change_policy`](crate::replication::Primary::change_policy) does.
    ///
    /// # Errors
    ///
    /// As for [`set_policy`](Client::set_policy).
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the change may stay pending, and take effect later.
    pub async fn change_policy(&mut self, policy: &Policy) -> Result<()> {
        self.send_policy("CHANGE_POLICY", policy).await?;
        while !self.status().await?.has_settled(policy)? {
            tokio::time::sleep(SETTLE_INTERVAL).await;
        }
        Ok(())
    }

    /// Changes a primary's policy at once, which can lose commits, as
    /// [`Primary::force_policy`](crate::replication::Primary::force_policy) does.
    ///
    /// # Errors
    ///
    /// As for [`set_policy`](Client::set_policy).
    pub async fn force_policy(&mut self, policy: &Policy) -> Result<()> {
        self.send_policy("FORCE_POLICY", policy).await
    }

    async fn send_policy(&mut self, command: &str, policy: &Policy) -> Result<()> {
        self.query(&format!("{command} {}", quote(&policy.to_string(), '\''))).await.map(drop)
    }

    /// Creates a replication slot, and returns the position from which it keeps the log. The
    /// [`status`](Client::status) lists the slots.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if the name is taken, or is not 1 to 63 lower-case letters, digits
    /// and underscores. If the connection fails, the slot may have been created all the same.
    pub async fn create_slot(&mut self, name: &str, kind: StreamKind) -> Result<Lsn> {
        let command = format!("CREATE_REPLICATION_SLOT {} {kind}", quote(name, '"'));
        let restart = |rows: Vec<Row>| rows.first()?.get(1)?.as_ref()?.parse().ok();
        restart(self.query(&command).await?).ok_or_else(|| malformed("no position for the slot"))
    }

    /// Drops a replication slot, so that the log which it kept can be trimmed.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if there is no such slot, and [`ErrorKind::Unavailable`] if it is in
    /// use. If the connection fails, the slot may have been dropped all the same.
    pub async fn drop_slot(&mut self, name: &str) -> Result<()> {
        self.query(&format!("DROP_REPLICATION_SLOT {}", quote(name, '"'))).await.map(drop)
    }

    /// Connects to `upstream` under the application name `name`.
    pub(crate) async fn connect_over(
        transport: &Arc<dyn Transport>,
        upstream: &Arc<Upstream>,
        name: &str,
    ) -> Result<Client> {
        let dialer = Dialer::new(transport, Arc::clone(upstream), Some(name));
        Hosts::resolve(&dialer).await.connect_to_any().await
    }

    pub(super) fn new(link: Link) -> Client {
        Client { link, awaits_answer: false }
    }

    /// Runs a command that a node answers with its identity.
    pub(crate) async fn identify(&mut self, command: &str) -> Result<Identity> {
        let identity = Some(self.query_json(command).await?).filter(Identity::is_possible);
        identity.ok_or_else(|| malformed("a history or a state that makes no sense"))
    }

    /// Asks to follow the server, as a standby that has `own` identity, or no log.
    pub(crate) async fn introduce(&mut self, own: Option<Identity>) -> Result<Welcome> {
        let command = Internal::IdentifyLog(own.map(Box::new)).to_string();
        let welcome = Some(self.query_json(&command).await?).filter(Welcome::is_possible);
        welcome.ok_or_else(|| malformed("a history or a state that makes no sense"))
    }

    pub(crate) async fn ask_to_take_over(
        &mut self,
        options: TakeOverOptions,
    ) -> Result<TakeOverOutcome> {
        self.send(&Internal::TakeOver(options).to_string())?;
        join_json(within(TAKE_OVER_TIMEOUT, "the take-over", self.answer()).await?)
    }

    async fn query_json<T: DeserializeOwned>(&mut self, command: &str) -> Result<T> {
        join_json(self.query(command).await?)
    }

    async fn query(&mut self, command: &str) -> Result<Vec<Row>> {
        self.send(command)?;
        within(TIMEOUT, "a command", self.answer()).await
    }

    /// Turns the connection into a stream.
    pub(crate) async fn start(mut self, start: &Start) -> Result<Link> {
        self.send(&start.to_string())?;
        match within(TIMEOUT, "starting the stream", next_message(&mut self.link)).await? {
            Message::StreamStarts => Ok(self.link),
            _ => Err(malformed("something else than the start of a stream")),
        }
    }

    fn send(&mut self, command: &str) -> Result<()> {
        if std::mem::replace(&mut self.awaits_answer, true) {
            return Err(ErrorKind::Invalid.error("an earlier command was cut short; connect again"));
        }
        frontend::put_query(&mut self.link.output, command);
        Ok(())
    }

    /// Reads until the server is ready again.
    async fn answer(&mut self) -> Result<Vec<Row>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        loop {
            match next_message(&mut self.link).await {
                Ok(Message::Row(row)) if rows.len() < ROWS_MAX && bytes < ANSWER_BYTES_MAX => {
                    bytes += row.iter().flatten().map(String::len).sum::<usize>();
                    rows.push(row);
                }
                Ok(Message::Row(_)) => {
                    return Err(malformed(format_args!(
                        "an answer of over {ROWS_MAX} rows or {ANSWER_BYTES_MAX} bytes"
                    )));
                }
                Ok(Message::Complete) => {}
                Ok(Message::Ready) => {
                    self.awaits_answer = false;
                    return Ok(rows);
                }
                Ok(_) => return Err(malformed("something else than an answer")),
                Err(error) => {
                    // A server that only refused the command is ready for the next.
                    let refused = matches!(
                        error.kind(),
                        ErrorKind::Invalid
                            | ErrorKind::Denied
                            | ErrorKind::Pending
                            | ErrorKind::ConditionFailed
                            | ErrorKind::TooFewNodes
                    ) || error.code() == OBJECT_IN_USE;
                    self.awaits_answer = !(refused
                        && matches!(next_message(&mut self.link).await, Ok(Message::Ready)));
                    return Err(error);
                }
            }
        }
    }
}

fn join_json<T: DeserializeOwned>(rows: Vec<Row>) -> Result<T> {
    from_json(String::from_iter(rows.into_iter().flatten().flatten()).as_bytes())
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
