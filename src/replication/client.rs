//! The client's end of a connection: getting in, and sending commands.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::error::{Error, ErrorKind, OBJECT_IN_USE, Result};
use super::link::{self, Link, Stream};
use super::runtime::within;
use super::scram::{self, Proof};
use super::status::{Status, StreamKind};
use super::table::{CreatedSlot, Table};
use super::url::{Login, Url, authority};
use super::wire::backend::{AUTHENTICATED, Message, SASL, SASL_CONTINUE, SASL_FINAL};
use super::wire::command::{Start, quote};
use super::wire::{self, frontend, malformed};
use crate::conninfo::Host;
use crate::{Lsn, Policy};

/// How long getting in, or any one command, may take.
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(10));
const READ_BYTES: usize = 256 << 10;
/// More than any server has streams or slots, and than their rows take.
const ROWS_MAX: usize = 4096;
const ANSWER_BYTES_MAX: usize = 16 << 20;

/// A connection to a primary or a standby, to look at it or to change its policy.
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
    /// Connects and authenticates.
    ///
    /// # Errors
    ///
    /// The server cannot be reached, or refuses the password, or its certificate is not trusted.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    pub async fn connect(url: &Url) -> Result<Client> {
        Client::connect_as(url, "commitwait").await
    }

    /// The server's positions, policy, streams, slots and counters.
    ///
    /// # Errors
    ///
    /// The connection failed.
    pub async fn status(&mut self) -> Result<Status> {
        let mut status: Status = self.query_one("SHOW status").await?;
        status.streams = self.query("SHOW streams").await?;
        status.slots = self.query("SHOW slots").await?;
        status.counters = self.query("SHOW counters").await?.into_iter().collect();
        Ok(status)
    }

    /// Changes a primary's policy. The primary has stored it when this returns.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Denied`] without the [admin password](super::Listen::admin_password). If the
    /// connection fails, the policy may have been changed all the same.
    pub async fn set_policy(&mut self, policy: &Policy) -> Result<()> {
        let policy = quote(&policy.to_string(), '\'');
        self.query::<()>(&format!("SET synchronous_standby_names = {policy}")).await.map(drop)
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
        Ok(self.query_one::<CreatedSlot>(&command).await?.restart)
    }

    /// Drops a replication slot, so that the log which it kept can be trimmed.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if there is no such slot, and [`ErrorKind::Unavailable`] if it is in
    /// use. If the connection fails, the slot may have been dropped all the same.
    pub async fn drop_slot(&mut self, name: &str) -> Result<()> {
        self.query::<()>(&format!("DROP_REPLICATION_SLOT {}", quote(name, '"'))).await.map(drop)
    }

    /// Tries each host in turn. As in libpq, a refused login ends the search.
    pub(super) async fn connect_as(url: &Url, name: &str) -> Result<Client> {
        let login = within(TIMEOUT, "reading the credentials", url.login()).await?;
        let limit = url.conninfo.seconds("connect_timeout").or(TIMEOUT);
        let mut errors = Vec::new();
        for host in &url.hosts {
            let what = format!("connecting to postgres://{}", authority(host));
            match within(limit, &what, Client::connect_to(host, url, &login, name)).await {
                Err(error) if error.is_transient() => errors.push(error),
                outcome => return outcome,
            }
        }
        let both = |first: Error, second: Error| first.advising(&second.to_string());
        Err(errors.into_iter().reduce(both).unwrap_or_else(|| ErrorKind::Invalid.error("no host")))
    }

    async fn connect_to(host: &Host, url: &Url, login: &Login, name: &str) -> Result<Client> {
        let link = Link::new(dial(host, url).await?, READ_BYTES);
        let mut client = Client { link, awaits_answer: false };
        if let Some(config) = &login.tls {
            client.secure(host, Arc::clone(config), url.conninfo.is_direct()).await?;
        }
        let user = url.user.as_deref().unwrap_or("standby");
        let parameters = [("user", user), ("replication", "true"), ("application_name", name)];
        frontend::put_startup(&mut client.link.output, &parameters);
        client.authenticate(login.password.as_deref()).await?;
        client.answer::<()>().await?;
        Ok(client)
    }

    async fn secure(&mut self, host: &Host, config: Arc<ClientConfig>, direct: bool) -> Result<()> {
        let name = ServerName::try_from(host.name.clone()).map_err(|error| {
            let error = ErrorKind::Invalid.error("TLS cannot check this host").caused_by(error);
            error.advising("use a name or an address that is in the server's certificate")
        })?;
        if !direct {
            frontend::put_tls_request(&mut self.link.output);
            match self.link.next(|input| Ok(input.try_get_u8().ok())).await? {
                b'S' => {}
                b'N' => {
                    return Err(
                        ErrorKind::Denied.error("the server has no TLS; give it a certificate")
                    );
                }
                _ => return Err(turned_away()),
            }
        }
        let handshake = async |plain| {
            let stream = TlsConnector::from(config).connect(name, plain).await?;
            link::check_alpn(direct, stream.get_ref().1.alpn_protocol())?;
            Ok(stream)
        };
        // A server that is full says so in the clear, which is no TLS record.
        self.link.wrap(handshake).await.map_err(|error| match direct && is_not_tls(&error) {
            true => {
                turned_away().advising("check that it has TLS, and takes sslnegotiation=direct")
            }
            false => error,
        })
    }

    async fn authenticate(&mut self, password: Option<&str>) -> Result<()> {
        let denied = |message: &str| ErrorKind::Denied.error(message);
        let password = match self.challenge().await?.0 {
            AUTHENTICATED => return Ok(()),
            SASL => password.ok_or_else(|| {
                denied("the server wants a password, and none was given in the URL")
            }),
            _ => {
                Err(denied("the server wants another login than SCRAM-SHA-256; check the address"))
            }
        }?;
        let unproven =
            || denied("the server did not prove that it knows the password; check the address");

        let nonce = scram::nonce()?;
        let first = scram::first_message(&nonce);
        frontend::put_sasl_start(&mut self.link.output, scram::MECHANISM, first.as_bytes());
        let challenge = self.expect(SASL_CONTINUE).await?;
        let proof = Proof::new(password, &nonce, &challenge).ok_or_else(unproven)?;
        let message = proof.message.as_bytes();
        wire::put(&mut self.link.output, frontend::PASSWORD, |out| out.put_slice(message));
        proof.verify(&self.expect(SASL_FINAL).await?).ok_or_else(unproven)?;
        self.expect(AUTHENTICATED).await.map(drop)
    }

    async fn challenge(&mut self) -> Result<(u32, Bytes)> {
        match self.message().await? {
            Message::Authentication { step, data } => Ok((step, data)),
            _ => Err(malformed("something else than a step of authentication")),
        }
    }

    async fn expect(&mut self, expected: u32) -> Result<Bytes> {
        let (step, data) = self.challenge().await?;
        if step == expected { Ok(data) } else { Err(malformed("authentication out of order")) }
    }

    pub(super) async fn query_one<T: Table>(&mut self, command: &str) -> Result<T> {
        self.query(command).await?.pop().ok_or_else(|| malformed("no row"))
    }

    async fn query<T: Table>(&mut self, command: &str) -> Result<Vec<T>> {
        self.send(command)?;
        within(TIMEOUT, "a command", self.answer()).await
    }

    /// Turns the connection into a stream.
    pub(super) async fn start(mut self, start: &Start) -> Result<Link> {
        self.send(&start.to_string())?;
        match within(TIMEOUT, "starting the stream", self.message()).await? {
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
    async fn answer<T: Table>(&mut self) -> Result<Vec<T>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        loop {
            match self.message().await {
                Ok(Message::Row(row)) if rows.len() < ROWS_MAX && bytes < ANSWER_BYTES_MAX => {
                    bytes += row.iter().flatten().map(String::len).sum::<usize>();
                    rows.push(
                        T::from_row(&row).ok_or_else(|| malformed("a row that makes no sense"))?,
                    );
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
                    let refused = matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Denied)
                        || error.code() == OBJECT_IN_USE;
                    self.awaits_answer =
                        !(refused && matches!(self.message().await, Ok(Message::Ready)));
                    return Err(error);
                }
            }
        }
    }

    async fn message(&mut self) -> Result<Message> {
        loop {
            match self.link.next(Message::take).await? {
                Message::Other => {}
                message => return Ok(message),
            }
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

fn is_not_tls(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|io| io.downcast_ref::<std::io::Error>());
    let cause = cause.and_then(|io| io.get_ref()?.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidMessage(_)))
}

fn turned_away() -> Error {
    ErrorKind::Unavailable.error("the server turned the connection away; try again later")
}

#[cfg_attr(not(any(test, commitwait_fuzz)), expect(unused_variables, reason = "tests use `url`"))]
async fn dial(host: &Host, url: &Url) -> Result<Box<dyn Stream>> {
    let unreachable = |error| {
        ErrorKind::Network
            .error(format_args!("cannot reach postgres://{}", authority(host)))
            .caused_by(error)
            .advising("check that a node listens there")
    };
    #[cfg(any(test, commitwait_fuzz))]
    if let Some(dial) = &url.dial {
        return dial().map_err(unreachable);
    }
    let name = host.address.map_or_else(|| host.name.clone(), |address| address.to_string());
    TcpStream::connect((name, host.port)).await.and_then(link::tcp).map_err(unreachable)
}
