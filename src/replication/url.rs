//! Where a server is, and how to get in.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use fluent_uri::Uri;
use percent_encoding::percent_decode_str;

use super::error::{Error, ErrorKind, Result};

/// A server's address: `postgres://[USER[:PASSWORD]@]HOST[:PORT][?PARAMETERS]`.
///
/// | parameter | meaning |
/// |---|---|
/// | `sslmode` | `disable`, or `verify-full`, which `require` and `verify-ca` also mean here |
/// | `sslrootcert` | a PEM file of the certificates to trust, in place of the system's |
/// | `user`, `password` | the same as before the `@` |
///
/// TLS is off unless one of the first two asks for it. The password is never printed.
///
/// ```
/// let url: commitwait::replication::Url = "postgres://me:s%40fe@db1:6000".parse()?;
/// assert_eq!(url.to_string(), "postgres://db1:6000");
/// # Ok::<(), commitwait::replication::Error>(())
/// ```
#[derive(Clone)]
pub struct Url {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) tls: bool,
    pub(super) roots: Option<PathBuf>,
    #[cfg(any(test, commitwait_fuzz))]
    pub(super) dial: Option<super::tests::Dial>,
}

impl Url {
    /// Uses `password`, unless the URL has one of its own.
    #[must_use]
    pub fn or_password(mut self, password: impl Into<String>) -> Url {
        self.password.get_or_insert_with(|| password.into());
        self
    }

    /// Connects as `user`, unless the URL names one.
    #[must_use]
    pub fn or_user(mut self, user: impl Into<String>) -> Url {
        self.user.get_or_insert_with(|| user.into());
        self
    }

    fn new(host: &str, port: u16) -> Url {
        Url {
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            user: None,
            password: None,
            tls: false,
            roots: None,
            #[cfg(any(test, commitwait_fuzz))]
            dial: None,
        }
    }
}

impl From<std::net::SocketAddr> for Url {
    fn from(address: std::net::SocketAddr) -> Url {
        Url::new(&address.ip().to_string(), address.port())
    }
}

impl FromStr for Url {
    type Err = Error;

    /// Errors quote no part of the text, since any part may be a password that was typed wrongly.
    fn from_str(text: &str) -> Result<Url> {
        let form = || {
            invalid(
                "write it as postgres://USER:PASSWORD@HOST:PORT, with %XX for signs in a password",
            )
        };
        let uri = Uri::parse(text).map_err(|_| form())?;
        let authority = uri
            .authority()
            .filter(|authority| !authority.host().is_empty() && uri.fragment().is_none())
            .filter(|_| matches!(uri.scheme().as_str(), "postgres" | "postgresql"))
            .filter(|_| !uri.path().as_str().contains('@'))
            .ok_or_else(form)?;
        let port = authority.port_to_u16().map_err(|_| invalid("the port is over 65535"))?;
        let mut url = Url::new(authority.host(), port.unwrap_or(5432));

        let login = authority.userinfo().map_or("", |login| login.as_str());
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let query = uri.query().map_or("", |query| query.as_str());
        let parameters = query.split_terminator('&').map(|p| p.split_once('=').unwrap_or((p, "")));
        let mut mode = None;
        for (name, value) in [("user", user), ("password", password)].into_iter().chain(parameters)
        {
            let value = percent_decode_str(value).decode_utf8().map_err(|_| form())?;
            let value = Some(value.into_owned()).filter(|value| !value.is_empty());
            match name {
                "user" => url.user = value,
                "password" => url.password = value,
                "sslmode" => mode = value,
                "sslrootcert" => url.roots = value.map(PathBuf::from),
                _ => {
                    return Err(invalid(
                        "its parameters are sslmode, sslrootcert, user and password",
                    ));
                }
            }
        }
        url.tls = match mode.as_deref() {
            None => url.roots.is_some(),
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            Some(_) => return Err(invalid("sslmode must be disable or verify-full")),
        };
        Ok(url)
    }
}

fn invalid(advice: &str) -> Error {
    ErrorKind::Invalid.error(format_args!("the URL is not valid: {advice}"))
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Url { host, port, .. } = self;
        if host.contains(':') {
            write!(f, "postgres://[{host}]:{port}")
        } else {
            write!(f, "postgres://{host}:{port}")
        }
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Url({self})")
    }
}
