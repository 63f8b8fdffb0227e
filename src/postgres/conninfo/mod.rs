//! Connection strings, as libpq reads them.
//!
//! tokio-postgres has a parser, but it knows no certificates, environment or password file, and it
//! stops at the first host that answers. Nothing here is `Debug`, because of the password.

mod keys;
mod parse;
mod passfile;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Error;
use keys::{KEYS, Use};
use tls::Level;

pub(super) struct Conninfo {
    settings: HashMap<&'static str, String>,
    home: Option<PathBuf>,
    login: Option<String>,
}

/// One host to try.
pub(super) struct Endpoint {
    /// For messages.
    pub(super) name: String,
    pub(super) config: Config,
    /// For a second try, with TLS the other way, where `sslmode` leaves that open.
    pub(super) fallback: Option<Config>,
}

impl Conninfo {
    /// Takes what `text` leaves out from the environment, which `env` reads.
    pub(super) fn parse(
        text: &str,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Conninfo, Error> {
        let from_env = KEYS.iter().filter_map(|&(key, variable, _)| Some((key, env(variable?)?)));
        let mut settings: HashMap<_, _> = from_env.collect();
        let mut after_password = false;
        for (key, value) in parse::settings(text)? {
            let Some(&(key, ..)) = KEYS.iter().find(|known| known.0 == key) else {
                // It could be the tail of a password that lacks quotes or percent-encoding.
                let secret = after_password || key.contains('@') || value.contains('@');
                let name = if secret { "after the password".into() } else { format!("{key:?}") };
                return Err(Error::config(format!(
                    "the setting {name} in the connection string is unknown; check its spelling"
                )));
            };
            after_password = key.ends_with("password");
            settings.insert(key, value);
        }
        if let Some((key, _)) = settings.iter().find(|(key, text)| misplaces_password(key, text)) {
            return Err(Error::config(format!(
                "the setting {key} seems to hold a password; check for an empty value or a wrong \
                 separator before the password, or a URL given in place of a name"
            )));
        }
        let (home, login) = (env("HOME").map(PathBuf::from), env("USER"));
        Ok(Conninfo { settings, home, login })
    }

    /// The hosts to try, in order. It reads files, and so may block.
    pub(super) fn load(&self) -> Result<(Vec<Endpoint>, MakeRustlsConnect), Error> {
        let level = Level::of(self)?;
        let endpoints = self.endpoints(level)?;
        Ok((endpoints, MakeRustlsConnect::new(tls::config(self, level)?)))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).map_or_else(Vec::new, |list| list.split(',').map(str::trim).collect())
    }

    fn endpoints(&self, level: Level) -> Result<Vec<Endpoint>, Error> {
        let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|key| self.list(key));
        let count = hosts.len().max(addresses.len()).max(1);
        let fits = |list: &[&str]| list.is_empty() || list.len() == count;
        if !(fits(&hosts) && fits(&addresses) && (fits(&ports) || ports.len() == 1)) {
            return Err(Error::config("host, hostaddr and port list different numbers of servers"));
        }

        let (common, passwords) = (self.common_config()?, self.password_file());
        let endpoint = |i: usize| {
            let [host, address, port] =
                [hosts.get(i), addresses.get(i), ports.get(i).or(ports.first())]
                    .map(|entry| entry.copied().filter(|entry| !entry.is_empty()));
            let host = host.or(address).unwrap_or_else(|| default_host());
            let port = port.map_or(Ok(5432), str::parse).map_err(|_| invalid("port"))?;

            let mut config = common.clone();
            config.host(host).port(port);
            if let Some(address) = address {
                config.hostaddr(address.parse().map_err(|_| invalid("hostaddr"))?);
            }
            if let Some(password) = self.password(&passwords, host, port) {
                config.password(password);
            }
            let is_socket = host.starts_with('/') && address.is_none();
            let (mode, other) = if is_socket { (SslMode::Disable, None) } else { level.attempts() };
            let fallback = other.map(|mode| config.clone().ssl_mode(mode).clone());
            config.ssl_mode(mode);
            Ok(Endpoint { name: format!("{host} port {port}"), config, fallback })
        };
        (0..count).map(endpoint).collect()
    }

    /// The settings that are the same for every host.
    fn common_config(&self) -> Result<Config, Error> {
        let mut text = String::new();
        for &(key, _, usage) in KEYS {
            match (self.get(key), usage) {
                (Some(value), Use::Client) => {
                    let value = value.replace('\\', r"\\").replace('\'', r"\'");
                    let pair = format!("{key}='{value}' ");
                    pair.parse::<Config>().map_err(|_| invalid(key))?;
                    text += &pair;
                }
                (Some(value), Use::Only(harmless)) if !harmless.contains(&value) => {
                    return Err(Error::config(format!(
                        "{key} is not supported as it is set; remove it from the connection \
                         string or the environment"
                    )));
                }
                _ => {}
            }
        }
        let mut config: Config = text.parse().map_err(Error::client)?;
        if config.get_application_name().is_none() {
            config.application_name(self.get("fallback_application_name").unwrap_or("commitwait"));
        }
        if let Some(count) = self.get("keepalives_count") {
            config.keepalives_retries(count.parse().map_err(|_| invalid("keepalives_count"))?);
        }
        Ok(config)
    }

    /// Its text, or nothing if the password is given another way.
    fn password_file(&self) -> String {
        let default = || Some(self.home.as_ref()?.join(".pgpass"));
        let path = self.get("passfile").map(PathBuf::from).or_else(default);
        let path = path.filter(|_| self.get("password").is_none());
        path.as_deref().map(passfile::read).unwrap_or_default()
    }

    fn password(&self, file: &str, host: &str, port: u16) -> Option<String> {
        let user = self.get("user").or(self.login.as_deref()).unwrap_or_default();
        let host = if host.starts_with('/') && host == default_host() { "localhost" } else { host };
        passfile::find(file, [host, &port.to_string(), self.get("dbname").unwrap_or(user), user])
    }
}

/// Whether the value of a setting that errors quote has swallowed a password, as in
/// `user= password=secret`, or is a URL with a login.
fn misplaces_password(key: &str, value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let is_url = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    !key.ends_with("password") && (is_url || value.contains("password="))
}

/// Where libpq is usually built to look.
fn default_host() -> &'static str {
    match "/var/run/postgresql" {
        _ if cfg!(not(unix)) => "localhost",
        packaged if Path::new(packaged).is_dir() => packaged,
        _ => "/tmp",
    }
}

fn invalid(key: &str) -> Error {
    Error::config(format!("the connection string or the environment has an invalid {key}"))
}
