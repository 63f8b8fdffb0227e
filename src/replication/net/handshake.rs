//! The server's side of the start of a connection: TLS, the startup message, and who gets in.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::BufMut;
use tokio_rustls::TlsAcceptor;

use super::link::{self, Link};
use super::transport::Listener;
use crate::Policy;
use crate::conninfo::tls;
use crate::replication::config::{Listen, Password};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::proto::scram::{self, Secret};
use crate::replication::proto::wire::backend::{
    self, AUTHENTICATED, SASL, SASL_CONTINUE, SASL_FINAL,
};
use crate::replication::proto::wire::frontend::{self, PASSWORD, STARTUP_BYTES_MAX, StartupPacket};
use crate::replication::proto::wire::{Body, Frame, PROTOCOL, malformed, other_protocol};
use crate::sync::lock;

/// PostgreSQL's clients refuse a server newer than themselves, and read slots only from 15 on.
pub(crate) const SERVER_VERSION: &str =
    concat!("15.0 (commitwait ", env!("CARGO_PKG_VERSION"), ")");

/// The first byte of a TLS handshake. No startup message is long enough to begin with it.
const TLS_HANDSHAKE: u8 = 0x16;

pub(crate) struct Handshake {
    listen: Listen,
    secrets: Mutex<Arc<Secrets>>,
    /// Whether all who get in are admins: there is no password, and only this machine can connect.
    admits_as_admin: bool,
}

/// A listener's certificate and passwords, as they were when its files were read.
pub(crate) struct Secrets {
    tls: Option<TlsAcceptor>,
    password: Option<Secret>,
    admin_password: Option<Secret>,
}

impl Secrets {
    fn read(listen: &Listen) -> Result<Secrets> {
        let read = |password: &Option<Password>| password.as_ref().map(Password::read).transpose();
        let (password, admin_password) = (read(&listen.password)?, read(&listen.admin_password)?);
        let refuse = |message: &str| Err(ErrorKind::Invalid.error(message));
        if password.iter().chain(&admin_password).any(String::is_empty) {
            return refuse("a password cannot be empty");
        }
        if password.is_some() && password == admin_password {
            return refuse("the admin password must differ from the standbys' password");
        }
        let tls = listen.tls.as_ref().map(|(chain, key)| tls::server_config(chain, key));
        let salted = |text: String| scram::nonce().map(|salt| Secret::new(&text, salt.into()));
        Ok(Secrets {
            tls: tls.transpose()?.map(|config| Arc::new(config).into()),
            password: password.map(salted).transpose()?,
            admin_password: admin_password.map(salted).transpose()?,
        })
    }
}

/// A client that has been let in.
#[derive(Clone)]
pub(crate) struct AuthenticatedPeer {
    pub(crate) name: String,
    /// The database that a logical client asked for, which it expects to hear back.
    pub(crate) database: Option<String>,
    pub(crate) is_admin: bool,
    /// Whether it speaks our own [`PROTOCOL`], beside PostgreSQL's.
    pub(crate) is_ours: bool,
}

impl Handshake {
    /// Checks the settings of a listener. This blocks.
    pub(crate) fn new(listen: &Listen, is_loopback: bool) -> Result<Handshake> {
        let Listen { password, admin_password, address, .. } = listen;
        if !is_loopback && password.is_none() && !listen.allow_no_password {
            return Err(ErrorKind::Invalid.error(format_args!(
                "listening on {address} with no password would let anyone on the network read the \
                 log and acknowledge commits; set a password, or allow this"
            )).about("allow_no_password"));
        }
        Ok(Handshake {
            listen: listen.clone(),
            secrets: Mutex::new(Arc::new(Secrets::read(listen)?)),
            admits_as_admin: is_loopback && password.is_none() && admin_password.is_none(),
        })
    }

    /// Returns whether a client that gives no password must be this process's user, or root.
    pub(crate) fn checks_owners(&self) -> bool {
        self.listen.password.is_none() && !self.listen.allow_no_password
    }

    /// Returns whether every user of this machine has the admin's rights.
    pub(crate) fn trusts_everyone(&self) -> bool {
        self.admits_as_admin && !self.checks_owners()
    }

    /// Fails if clients must be told apart by their user, and `listener` cannot do that.
    pub(crate) fn check_listener(&self, listener: &dyn Listener) -> Result<()> {
        if !self.checks_owners() {
            return Ok(());
        }
        listener.check_finds_owners().map_err(|error| {
            ErrorKind::Invalid
                .error(format_args!(
                    "cannot tell which user connects to {} ({error}); set a password, or let every \
                 local user in",
                    self.listen.address
                ))
                .about("allow_no_password")
        })
    }

    /// Reads the listener's files again. This blocks.
    pub(crate) fn read_secrets(&self) -> Result<Secrets> {
        Secrets::read(&self.listen)
    }

    /// Replaces the secrets for the connections that come from now on.
    pub(crate) fn set_secrets(&self, secrets: Secrets) {
        *lock(&self.secrets) = Arc::new(secrets);
    }

    /// Secures the connection if TLS is required, and authenticates the client.
    pub(crate) async fn admit(
        &self,
        link: &mut Link,
        is_own_user: io::Result<bool>,
    ) -> Result<AuthenticatedPeer> {
        let secrets = Arc::clone(&lock(&self.secrets));
        let mut parameters = read_startup(link, secrets.tls.as_ref()).await?;
        let version = parameters.get(PROTOCOL.0).map(String::as_str);
        let is_ours = version == Some(PROTOCOL.1);
        if !is_ours && parameters.keys().any(|name| name.starts_with("commitwait.")) {
            return Err(other_protocol(version));
        }
        let user = parameters.remove("user").unwrap_or_default();
        let admin = secrets.admin_password.as_ref().filter(|_| user == Listen::ADMIN_USER);
        if let Some(secret) = admin.or(secrets.password.as_ref()) {
            authenticate(link, secret).await?;
        } else if self.checks_owners() {
            require_own_user(is_own_user)?;
        }
        let name = parameters.remove("application_name").unwrap_or_default();
        if name.len() > Policy::MAX_NAME_BYTES {
            return Err(ErrorKind::Invalid.error(crate::ConnectError::NameTooLong));
        }

        backend::put_authentication(&mut link.output, AUTHENTICATED, &[]);
        for (name, value) in [
            ("server_version", SERVER_VERSION),
            ("server_encoding", "UTF8"),
            ("client_encoding", "UTF8"),
            ("integer_datetimes", "on"),
            ("standard_conforming_strings", "on"),
            PROTOCOL,
        ] {
            backend::put_parameter(&mut link.output, name, value);
        }
        let is_logical = parameters.get("replication").is_some_and(|kind| kind == "database");
        let database = is_logical.then(|| parameters.remove("database").unwrap_or(user));
        let is_admin = admin.is_some() || self.admits_as_admin;
        Ok(AuthenticatedPeer { name, database, is_admin, is_ours })
    }
}

fn require_own_user(is_own_user: io::Result<bool>) -> Result<()> {
    match is_own_user {
        Ok(true) => Ok(()),
        Ok(false) => Err(ErrorKind::Denied.error(
            "this node lets in only its own user and root; connect as one of them, or give the \
             node a password",
        )),
        Err(error) if error.kind() == io::ErrorKind::NotConnected => {
            Err(ErrorKind::ClosedByPeer.error("the peer hung up before it was let in"))
        }
        // A standby stops for good when it is denied, and the cause may be a passing lack of memory.
        Err(error) => Err(ErrorKind::Unavailable
            .error(format_args!("cannot tell which user has connected: {error}; try again later"))),
    }
}

/// Answers requests for encryption, and returns the parameters of the startup message.
async fn read_startup(
    link: &mut Link,
    mut required_tls: Option<&TlsAcceptor>,
) -> Result<BTreeMap<String, String>> {
    if link.next(|input| Ok(input.first().copied())).await? == TLS_HANDSHAKE {
        let no_tls = || ErrorKind::Denied.error("this node has no TLS; give it a certificate");
        link.unread();
        secure(link, required_tls.take().ok_or_else(no_tls)?, true).await?;
    }
    // A client asks for each of the two kinds of encryption at most once.
    for _ in 0..3 {
        match (link.next(StartupPacket::take).await?, required_tls) {
            (StartupPacket::Tls, Some(acceptor)) => {
                link.output.put_u8(b'S');
                link.flush().await?;
                secure(link, acceptor, false).await?;
                required_tls = None;
            }
            (StartupPacket::Tls | StartupPacket::Gss, _) => link.output.put_u8(b'N'),
            (StartupPacket::Cancel, _) => {
                return Err(ErrorKind::ClosedByPeer.error("nothing to cancel"));
            }
            (StartupPacket::Startup { .. }, Some(_)) => {
                return Err(ErrorKind::Denied.error("TLS is required; use sslmode=verify-full"));
            }
            (StartupPacket::Startup { minor_version, parameters }, None) => {
                let options: Vec<_> =
                    parameters.keys().filter(|p| p.starts_with("_pq_.")).collect();
                if minor_version > 0 || !options.is_empty() {
                    backend::put_negotiation(&mut link.output, &options);
                }
                return Ok(parameters);
            }
        }
    }
    Err(malformed("no startup message"))
}

async fn secure(link: &mut Link, acceptor: &TlsAcceptor, direct: bool) -> Result<()> {
    let accept = async |plain| {
        let stream = acceptor.accept(plain).await?;
        link::check_alpn(direct, stream.get_ref().1.alpn_protocol())?;
        Ok(stream)
    };
    link.wrap(accept).await
}

async fn authenticate(link: &mut Link, secret: &Secret) -> Result<()> {
    let wrong = || {
        ErrorKind::Denied
            .error("password authentication failed; check the user and the password")
            .about("password")
    };
    let mechanisms = format!("{}\0\0", scram::MECHANISM);
    backend::put_authentication(&mut link.output, SASL, mechanisms.as_bytes());
    let (mechanism, first) = frontend::sasl_start(response(link).await?)?;
    if mechanism != scram::MECHANISM {
        return Err(malformed("a SASL mechanism that was not offered"));
    }
    let challenge = secret.challenge(&first, &scram::nonce()?).ok_or_else(wrong)?;
    backend::put_authentication(&mut link.output, SASL_CONTINUE, challenge.message.as_bytes());
    let last = challenge.verify(&response(link).await?.rest()).ok_or_else(wrong)?;
    backend::put_authentication(&mut link.output, SASL_FINAL, last.as_bytes());
    Ok(())
}

async fn response(link: &mut Link) -> Result<Body> {
    let frame = link.next(|input| Frame::take(input, STARTUP_BYTES_MAX)).await?;
    if frame.tag == PASSWORD { Ok(frame.body) } else { Err(frame.unexpected()) }
}
