//! Connection settings as libpq reads them, and the TLS set-up that they ask for.
//!
//! Both `replication` and `postgres` use this module. tokio-postgres has a parser too, but it knows
//! no certificates, environment or password file. A [`Conninfo`] is not `Debug`, because of the
//! password.

#![cfg_attr(
    not(all(feature = "postgres", feature = "replication")),
    allow(dead_code, reason = "each of the two features uses a part")
)]

mod certificate;
mod environment;
mod file;
mod keys;
mod parse;
pub(crate) mod passfile;
pub(crate) mod tls;
mod verify;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

type Result<T, E = Error> = std::result::Result<T, E>;

/// The settings of a connection, under libpq's keywords.
#[derive(Clone, Default)]
pub(crate) struct Conninfo {
    settings: BTreeMap<&'static str, String>,
    /// The directory that holds `.pgpass` and `.postgresql`, if they are to be used.
    home: Option<PathBuf>,
}

/// One server to try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// A host name, an IP address or a socket's directory. It is empty if none was given.
    pub(crate) name: String,
    /// The address to connect to, in place of looking up the name.
    pub(crate) address: Option<IpAddr>,
    pub(crate) port: u16,
}

impl Conninfo {
    /// Reads a URL or `key=value` pairs. It looks at nothing but `text`.
    pub(crate) fn parse(text: &str) -> Result<Conninfo> {
        let mut conninfo = Conninfo::default();
        let mut after_password = false;
        for (key, value) in parse::settings(text)? {
            let Some((key, value)) = keys::resolve(&key, &value) else {
                // It could be the tail of a password that lacks quotes or percent-encoding.
                let secret = after_password || key.contains('@') || value.contains('@');
                return Err(Error::UnknownKey((!secret).then_some(key)));
            };
            after_password = key.ends_with("password");
            conninfo.settings.insert(key, value);
        }
        conninfo.check()
    }

    /// Refuses values that libpq refuses, and those that cannot be honoured.
    fn check(self) -> Result<Conninfo> {
        self.settings.iter().try_for_each(|(key, value)| keys::check(key, value))?;
        Ok(self)
    }

    /// The value of a setting. An empty value counts as none.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The keywords of the settings that have a value.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.settings.keys().copied().filter(|key| self.get(key).is_some())
    }

    /// The value of an integer setting. As in libpq, zero or less counts as none.
    pub(crate) fn positive(&self, key: &str) -> Option<u32> {
        self.get(key)?.trim().parse().ok().filter(|&number| number > 0)
    }

    pub(crate) fn seconds(&self, key: &str) -> Option<Duration> {
        self.positive(key).map(|seconds| Duration::from_secs(seconds.into()))
    }

    /// The servers to try, in order. There is at least one.
    pub(crate) fn hosts(&self) -> Result<Vec<Host>> {
        let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|key| {
            self.get(key).map_or_else(Vec::new, |list| list.split(',').map(str::trim).collect())
        });
        let count = names.len().max(addresses.len()).max(1);
        let fits = |list: &[&str]| list.is_empty() || list.len() == count;
        if !(fits(&names) && fits(&addresses) && (fits(&ports) || ports.len() == 1)) {
            return Err(Error::new("host, hostaddr and port list different numbers of servers"));
        }
        let host = |i: usize| {
            let [name, address, port] =
                [names.get(i), addresses.get(i), ports.get(i).or(ports.first())]
                    .map(|entry| entry.copied().filter(|entry| !entry.is_empty()));
            Ok(Host {
                name: name.unwrap_or_default().to_owned(),
                address: address.map(str::parse).transpose().map_err(|_| invalid("hostaddr"))?,
                port: port.map_or(Ok(5432), str::parse).map_err(|_| invalid("port"))?,
            })
        };
        (0..count).map(host).collect()
    }

    /// The file that `key` names, or else the one at `default` in the home directory.
    fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        self.get(key).map(PathBuf::from).or_else(|| Some(self.home.as_ref()?.join(default)))
    }
}

/// Why settings, or the files that they name, cannot be used. It never holds a password.
#[derive(Debug)]
pub(crate) enum Error {
    /// A keyword is not libpq's. It is left out if it looks like a piece of a password.
    UnknownKey(Option<String>),
    Other(String),
}

impl Error {
    fn new(message: impl fmt::Display) -> Error {
        Error::Other(message.to_string())
    }
}

fn invalid(key: &str) -> Error {
    Error::new(format_args!("the connection settings have an invalid {key}"))
}

/// The error for a setting that libpq would honour, and that we cannot.
pub(crate) fn unsupported(key: &str) -> Error {
    Error::new(format_args!("{key} is not supported as it is set; remove it from the settings"))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::UnknownKey(key) => {
                let name = key.as_ref().map_or("after the password".into(), |k| format!("{k:?}"));
                write!(
                    f,
                    "the setting {name} in the connection string is unknown; check its spelling"
                )
            }
            Error::Other(message) => f.write_str(message),
        }
    }
}
