//! The client's side of the start of a connection: TLS, the startup message and the password.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::credentials::{Login, Upstream};
use super::link::{self, Link};
use super::time::within;
use super::transport::Transport;
use crate::conninfo::Host;
use crate::replication::config::{Url, authority};
use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::proto::scram::{self, Proof};
use crate::replication::proto::wire::backend::{
    AUTHENTICATED, Message, SASL, SASL_CONTINUE, SASL_FINAL,
};
use crate::replication::proto::wire::{self, PROTOCOL, frontend, malformed, other_protocol};

/// How long a server may take to let a client in, or to answer one command.
pub(crate) const TIMEOUT: Option<Duration> = Some(Duration::from_secs(10));
const READ_BYTES: usize = 256 << 10;

/// Logs in at `host` under the application name `name`, and returns a connection that is ready for
/// commands.
pub(crate) async fn connect(
    transport: &Arc<dyn Transport>,
    upstream: &Arc<Upstream>,
    host: &Host,
    name: &str,
) -> Result<Link> {
    let login = within(TIMEOUT, "reading the credentials", upstream.login(transport)).await?;
    let limit = upstream.url.conninfo.seconds("connect_timeout").or(TIMEOUT);
    let what = format!("connecting to postgres://{}", authority(host));
    within(limit, &what, connect_to(&**transport, host, &upstream.url, &login, name)).await
}

async fn connect_to(
    transport: &dyn Transport,
    host: &Host,
    url: &Url,
    login: &Login,
    name: &str,
) -> Result<Link> {
    let stream = transport.connect(host).await.map_err(|error| {
        ErrorKind::Network
            .error(format_args!("cannot reach postgres://{}", authority(host)))
            .caused_by(error)
            .advising("check that a node listens there")
    })?;
    let mut link = Link::new(stream, READ_BYTES);
    if let Some(config) = &login.tls {
        secure(&mut link, host, Arc::clone(config), url.conninfo.is_direct()).await?;
    }
    let user = url.user.as_deref().unwrap_or("standby");
    let parameters =
        [("user", user), ("replication", "true"), ("application_name", name), PROTOCOL];
    frontend::put_startup(&mut link.output, &parameters);
    authenticate(&mut link, login.password.as_deref()).await?;
    let mut version = None;
    loop {
        match next_message(&mut link).await? {
            Message::Protocol(theirs) => version = Some(theirs),
            Message::Ready if version.as_deref() == Some(PROTOCOL.1) => return Ok(link),
            Message::Ready => {
                let error = other_protocol(version.as_deref());
                return Err(error.after("the server is not commitwait of this release"));
            }
            _ => return Err(malformed("something else than the end of a login")),
        }
    }
}

/// Sends the output, and reads the next message that matters to a client.
pub(crate) async fn next_message(link: &mut Link) -> Result<Message> {
    loop {
        match link.next(Message::take).await? {
            Message::Other => {}
            message => return Ok(message),
        }
    }
}

async fn secure(
    link: &mut Link,
    host: &Host,
    config: Arc<ClientConfig>,
    direct: bool,
) -> Result<()> {
    let name = ServerName::try_from(host.name.clone()).map_err(|error| {
        let error = ErrorKind::Invalid.error("TLS cannot check this host").caused_by(error);
        error.advising("use a name or an address that is in the server's certificate")
    })?;
    if !direct {
        frontend::put_tls_request(&mut link.output);
        match link.next(|input| Ok(input.try_get_u8().ok())).await? {
            b'S' => {}
            b'N' => {
                return Err(ErrorKind::Denied.error("the server has no TLS; give it a certificate"));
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
    link.wrap(handshake).await.map_err(|error| {
        if direct && is_not_tls(&error) {
            return turned_away()
                .advising("check that it has TLS, and takes sslnegotiation=direct");
        }
        error
    })
}

async fn authenticate(link: &mut Link, password: Option<&str>) -> Result<()> {
    let denied = |message: &str| ErrorKind::Denied.error(message);
    let password = match auth_request(link).await?.0 {
        AUTHENTICATED => return Ok(()),
        SASL => password.ok_or_else(|| {
            denied("the server wants a password, and none was given in the URL").about("password")
        }),
        _ => Err(denied("the server wants another login than SCRAM-SHA-256; check the address")),
    }?;
    let unproven =
        || denied("the server did not prove that it knows the password; check the address");

    let nonce = scram::nonce()?;
    let first = scram::first_message(&nonce);
    frontend::put_sasl_start(&mut link.output, scram::MECHANISM, first.as_bytes());
    let challenge = expect(link, SASL_CONTINUE).await?;
    let proof = Proof::new(password, &nonce, &challenge).ok_or_else(unproven)?;
    let message = proof.message.as_bytes();
    wire::put(&mut link.output, frontend::PASSWORD, |out| out.put_slice(message));
    proof.verify(&expect(link, SASL_FINAL).await?).ok_or_else(unproven)?;
    expect(link, AUTHENTICATED).await.map(drop)
}

async fn auth_request(link: &mut Link) -> Result<(u32, Bytes)> {
    match next_message(link).await? {
        Message::Authentication { step, data } => Ok((step, data)),
        _ => Err(malformed("something else than a step of authentication")),
    }
}

async fn expect(link: &mut Link, expected: u32) -> Result<Bytes> {
    let (step, data) = auth_request(link).await?;
    if step == expected { Ok(data) } else { Err(malformed("authentication out of order")) }
}

fn is_not_tls(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|io| io.downcast_ref::<std::io::Error>());
    let cause = cause.and_then(|io| io.get_ref()?.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidMessage(_)))
}

fn turned_away() -> Error {
    ErrorKind::Unavailable.error("the server turned the connection away; try again later")
}
