//! The start of a connection: TLS, the startup message and the password.

use std::collections::BTreeMap;

use bytes::BufMut;
use pgwire::api::auth::sasl::scram::{
    SCRAM_ITERATIONS, ScramSecret, ScramServerAuth, gen_salted_password, random_nonce,
};
use postgres_protocol::authentication::sasl::SCRAM_SHA_256;
use tokio_rustls::TlsAcceptor;

use super::Listen;
use crate::Policy;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::link::Link;
use crate::replication::tls;
use crate::replication::wire::backend::{self, AUTHENTICATED, SASL, SASL_CONTINUE, SASL_FINAL};
use crate::replication::wire::frontend::{self, GREETING_BYTES_MAX, Greeting, PASSWORD};
use crate::replication::wire::{Body, Frame, malformed};

/// PostgreSQL's clients refuse a server newer than themselves, and read slots only from 15 on.
pub(super) const SERVER_VERSION: &str =
    concat!("15.0 (commitwait ", env!("CARGO_PKG_VERSION"), ")");

pub(super) struct Door {
    tls: Option<TlsAcceptor>,
    password: Option<Secret>,
    admin_password: Option<Secret>,
    /// Nobody needs a password, and only this machine can connect.
    is_open_house: bool,
}

/// Someone who has got in.
#[derive(Clone)]
pub(super) struct Guest {
    pub(super) name: String,
    /// The database that a logical client asked for, which it expects to hear back.
    pub(super) database: Option<String>,
    pub(super) is_admin: bool,
}

impl Door {
    /// Checks the settings of a listener. This blocks.
    pub(super) fn new(listen: &Listen, is_loopback: bool) -> Result<Door> {
        let Listen { password, admin_password, address, .. } = listen;
        let refuse = |message: &str| Err(ErrorKind::Invalid.error(message));
        if !is_loopback && password.is_none() && !listen.allow_no_password {
            return refuse(&format!(
                "listening on {address} with no password would let anyone on the network read the \
                 log and acknowledge commits; set a password, or allow this with allow_no_password"
            ));
        }
        if password.iter().chain(admin_password).any(String::is_empty) {
            return refuse("a password cannot be empty");
        }
        if password.is_some() && password == admin_password {
            return refuse("the admin password must differ from the standbys' password");
        }
        Ok(Door {
            tls: listen.tls.as_ref().map(|(chain, key)| tls::acceptor(chain, key)).transpose()?,
            password: password.as_deref().map(Secret::new),
            admin_password: admin_password.as_deref().map(Secret::new),
            is_open_house: is_loopback && password.is_none() && admin_password.is_none(),
        })
    }

    pub(super) async fn admit(&self, link: &mut Link) -> Result<Guest> {
        let mut parameters = self.greet(link).await?;
        let user = parameters.remove("user").unwrap_or_default();
        let admin = self.admin_password.as_ref().filter(|_| user == Listen::ADMIN_USER);
        if let Some(secret) = admin.or(self.password.as_ref()) {
            secret.challenge(link).await?;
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
        ] {
            backend::put_parameter(&mut link.output, name, value);
        }
        let is_logical = parameters.get("replication").is_some_and(|kind| kind == "database");
        let database = is_logical.then(|| parameters.remove("database").unwrap_or(user));
        Ok(Guest { name, database, is_admin: admin.is_some() || self.is_open_house })
    }

    /// Answers requests for encryption, and returns the parameters of the startup message.
    async fn greet(&self, link: &mut Link) -> Result<BTreeMap<String, String>> {
        let mut required_tls = self.tls.as_ref();
        // A client asks for each of the two kinds of encryption at most once.
        for _ in 0..3 {
            match (link.next(Greeting::take).await?, required_tls) {
                (Greeting::Tls, Some(acceptor)) => {
                    link.output.put_u8(b'S');
                    link.flush().await?;
                    link.wrap(|plain| acceptor.accept(plain)).await?;
                    required_tls = None;
                }
                (Greeting::Tls | Greeting::Gss, _) => link.output.put_u8(b'N'),
                (Greeting::Cancel, _) => {
                    return Err(ErrorKind::ClosedByPeer.error("nothing to cancel"));
                }
                (Greeting::Startup { .. }, Some(_)) => {
                    return Err(ErrorKind::Denied.error("TLS is required; use sslmode=verify-full"));
                }
                (Greeting::Startup { minor_version, parameters }, None) => {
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
}

/// A salted password.
struct Secret {
    salt: Vec<u8>,
    salted: Vec<u8>,
}

impl Secret {
    fn new(password: &str) -> Secret {
        let salt = random_nonce().into_bytes();
        Secret { salted: gen_salted_password(password, &salt, SCRAM_ITERATIONS), salt }
    }

    async fn challenge(&self, link: &mut Link) -> Result<()> {
        // The library's errors quote the client's messages, which stay out of our logs.
        let wrong = |_| {
            ErrorKind::Denied
                .error("password authentication failed; check the user and the password")
        };
        backend::put_authentication(
            &mut link.output,
            SASL,
            format!("{SCRAM_SHA_256}\0\0").as_bytes(),
        );
        let (mechanism, first) = frontend::sasl_start(response(link).await?)?;
        if mechanism != SCRAM_SHA_256 {
            return Err(malformed("a SASL mechanism that was not offered"));
        }
        let (salt, salted) = (self.salt.clone(), self.salted.clone());
        let verifier = ScramSecret::verifier_from_salted_password(salt, salted, SCRAM_ITERATIONS);
        let (challenge, exchange) = ScramServerAuth::new()
            .on_client_first_message_with_secret(&first, verifier)
            .map_err(wrong)?;
        backend::put_authentication(&mut link.output, SASL_CONTINUE, challenge.as_bytes());
        let proof =
            exchange.on_client_final_message(&response(link).await?.rest()).map_err(wrong)?;
        backend::put_authentication(&mut link.output, SASL_FINAL, proof.as_bytes());
        Ok(())
    }
}

async fn response(link: &mut Link) -> Result<Body> {
    let frame = link.next(|input| Frame::take(input, GREETING_BYTES_MAX)).await?;
    if frame.tag == PASSWORD { Ok(frame.body) } else { Err(frame.unexpected()) }
}
