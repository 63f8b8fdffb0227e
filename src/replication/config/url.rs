//! A server's address, and how to log in to it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::password::Password;
use crate::conninfo::tls::SslMode;
use crate::conninfo::{self, Conninfo, Host};
use crate::replication::error::{Error, ErrorKind, Result};

/// The settings that turn TLS on if there is no `sslmode`.
const IMPLY_TLS: [&str; 5] =
    ["sslrootcert", "sslcrl", "sslcrldir", "sslcert", "ssl_min_protocol_version"];

/// A server's address: `postgres://[USER[:PASSWORD]@]HOST[:PORT][,HOST[:PORT]...][?PARAMETERS]`.
///
/// It is read as libpq reads it, but nothing comes from the environment or the home directory.
/// Several hosts are tried at the same time, and the primary with the newest term is chosen.
///
/// | parameter | meaning |
/// |---|---|
/// | `sslmode` | `disable`, or `verify-full`, which `require` and `verify-ca` also mean here |
/// | `sslrootcert` | a PEM file of the certificates to trust, or `system`, which is the default |
/// | `sslcrl`, `sslcrldir`, `sslcert`, `sslkey`, `ssl_min_protocol_version` | as in libpq |
/// | `sslnegotiation`, `sslsni`, `ssl_max_protocol_version` | as in libpq |
/// | `host`, `hostaddr`, `port`, `user`, `password`, `connect_timeout` | as in libpq |
///
/// TLS is off unless a parameter of the first three rows asks for it, and it always checks the
/// certificate and the host name. A parameter that cannot be honoured is an error. The password is
/// never printed.
///
/// ```
/// let url: commitwait::replication::Url = "postgres://me:s%40fe@db1:6000,db2".parse()?;
/// assert_eq!(url.to_string(), "postgres://db1:6000,db2:5432");
/// # Ok::<(), commitwait::replication::Error>(())
/// ```
#[derive(Clone)]
pub struct Url {
    /// A URL has at least one host.
    pub(crate) hosts: Vec<Host>,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<Password>,
    pub(crate) tls: bool,
    pub(crate) conninfo: Conninfo,
}

impl Url {
    /// Uses `password`, unless the URL has one of its own.
    #[must_use]
    pub fn or_password(mut self, password: impl Into<String>) -> Url {
        self.password.get_or_insert_with(|| Password::Text(password.into()));
        self
    }

    /// Uses the password in a file, unless the URL has one of its own. The file holds one line,
    /// and at most 4,096 bytes.
    ///
    /// It is read for each connection, as the certificates are. While one of these files is bad, a
    /// standby goes on with what it last read from all of them.
    #[must_use]
    pub fn or_password_file(mut self, path: impl Into<PathBuf>) -> Url {
        self.password.get_or_insert_with(|| Password::file(path.into()));
        self
    }

    /// Connects as `user`, unless the URL names one.
    #[must_use]
    pub fn or_user(mut self, user: impl Into<String>) -> Url {
        self.user.get_or_insert_with(|| user.into());
        self
    }

    fn new(hosts: Vec<Host>, tls: bool, conninfo: Conninfo) -> Url {
        Url {
            hosts,
            user: conninfo.get("user").map(str::to_owned),
            password: conninfo.get("password").map(|text| Password::Text(text.to_owned())),
            tls,
            conninfo,
        }
    }
}

impl From<std::net::SocketAddr> for Url {
    fn from(address: std::net::SocketAddr) -> Url {
        let host = Host { name: address.ip().to_string(), address: None, port: address.port() };
        Url::new(vec![host], false, Conninfo::default())
    }
}

impl FromStr for Url {
    type Err = Error;

    /// Errors quote no part of the text, since any part may be a password that was typed wrongly.
    fn from_str(text: &str) -> Result<Url> {
        let conninfo = Conninfo::parse(text).map_err(|error| match error {
            conninfo::Error::UnknownKey(_) => invalid("a parameter is unknown; check its spelling"),
            error => invalid(error),
        })?;
        if let Some(key) = conninfo.keys().find(|key| !is_honoured(&conninfo, key)) {
            return Err(invalid(conninfo::unsupported(key)));
        }
        let hosts = conninfo.hosts().map_err(invalid)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~:".contains(&byte);
        if hosts.iter().any(|host| host.name.is_empty() || !host.name.bytes().all(is_plain)) {
            return Err(invalid(
                "write it as postgres://USER:PASSWORD@HOST:PORT, with %XX for signs in a password",
            ));
        }
        let implies_tls = conninfo.keys().any(|key| IMPLY_TLS.contains(&key));
        let default = if implies_tls { SslMode::VerifyFull } else { SslMode::Disable };
        match conninfo.ssl_mode(default).map_err(invalid)? {
            SslMode::Allow | SslMode::Prefer => {
                Err(invalid("sslmode must be disable or verify-full"))
            }
            mode => Ok(Url::new(hosts, mode != SslMode::Disable, conninfo)),
        }
    }
}

/// Whether a replication client does what the setting `key` asks for.
fn is_honoured(conninfo: &Conninfo, key: &str) -> bool {
    match key {
        "channel_binding" => conninfo.get(key) != Some("require"),
        "target_session_attrs" => conninfo.get(key) == Some("any"),
        "load_balance_hosts" => conninfo.get(key) == Some("disable"),
        "application_name" | "options" | "passfile" | "service" | "tcp_user_timeout" => false,
        _ => !key.starts_with("keepalives"),
    }
}

fn invalid(advice: impl fmt::Display) -> Error {
    ErrorKind::Invalid.error(format_args!("the URL is not valid: {advice}"))
}

/// A host and its port, as a URL has them.
pub(crate) fn authority(Host { name, port, .. }: &Host) -> String {
    if name.contains(':') { format!("[{name}]:{port}") } else { format!("{name}:{port}") }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "postgres://{}", self.hosts.iter().map(authority).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Url({self})")
    }
}
