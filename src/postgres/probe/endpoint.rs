//! Turns connection settings into tokio-postgres's, one host at a time.
//!
//! Given several hosts, tokio-postgres would stop at the first that answers, primary or not.

use std::path::Path;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{self, ChannelBinding, SslNegotiation};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::conninfo::tls::{Rules, SslMode};
use crate::conninfo::{Conninfo, Host, passfile, unsupported};
use crate::postgres::Error;

/// One host to try.
pub(crate) struct Endpoint {
    /// The host's name, for messages.
    pub(crate) name: String,
    pub(crate) config: Config,
    /// The settings for a second try, with TLS the other way, where `sslmode` leaves that open.
    pub(crate) fallback: Option<Config>,
}

/// Returns the hosts to try, in order. It reads files, and so may block.
pub(crate) fn load(conninfo: &Conninfo) -> Result<(Vec<Endpoint>, MakeRustlsConnect), Error> {
    let (hosts, mode) = (conninfo.hosts()?, conninfo.ssl_mode(SslMode::Prefer)?);
    let (common, passwords) = (common_config(conninfo)?, passfile::read(conninfo)?);
    let user = common.get_user().unwrap_or_default();
    let database = common.get_dbname().unwrap_or(user);

    let (mut endpoints, mut strongest) = (Vec::new(), SslMode::Disable);
    for Host { name, address, port } in hosts {
        let host = match address {
            _ if !name.is_empty() => name,
            None => default_host().to_owned(),
            Some(_) if mode == SslMode::VerifyFull => {
                return Err(Error::config("sslmode=verify-full needs a host beside hostaddr"));
            }
            Some(address) => address.to_string(),
        };
        let is_socket = host.starts_with('/') && address.is_none();
        if host.starts_with('@') {
            return Err(unsupported("a host in the abstract socket namespace").into());
        } else if is_socket && conninfo.get("requirepeer").is_some() {
            return Err(unsupported("requirepeer").into());
        }

        let mut config = common.clone();
        config.host(&host).port(port);
        address.map(|address| config.hostaddr(address));
        let listed_as = if is_socket && host == default_host() { "localhost" } else { &host };
        let listed = passfile::find(&passwords, [listed_as, &port.to_string(), database, user]);
        listed.map(|password| config.password(password));

        let mode = if is_socket { SslMode::Disable } else { mode };
        strongest = strongest.max(mode);
        let (first, second) = attempts(mode);
        let fallback = second.map(|second| config.clone().ssl_mode(second).clone());
        config.ssl_mode(first);
        endpoints.push(Endpoint { name: format!("{host} port {port}"), config, fallback });
    }
    Ok((endpoints, MakeRustlsConnect::new(conninfo.client_config(strongest, Rules::Libpq)?)))
}

/// Returns how to connect, and how to try again if that is rejected.
fn attempts(mode: SslMode) -> (config::SslMode, Option<config::SslMode>) {
    use config::SslMode::{Disable, Prefer, Require};
    match mode {
        SslMode::Disable => (Disable, None),
        SslMode::Allow => (Disable, Some(Require)),
        SslMode::Prefer => (Prefer, Some(Disable)),
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Require, None),
    }
}

/// Returns the settings that are the same for every host.
fn common_config(conninfo: &Conninfo) -> Result<Config, Error> {
    let mut config = Config::new();
    let user = conninfo.get("user").map_or_else(whoami::username, |user| Ok(user.to_owned()));
    config.user(user.map_err(|_| Error::config("this process's user has no name; set user"))?);
    let name = conninfo.get("application_name").or(conninfo.get("fallback_application_name"));
    config.application_name(name.unwrap_or("commitwait"));
    conninfo.get("password").map(|password| config.password(password));
    conninfo.get("dbname").map(|name| config.dbname(name));
    conninfo.get("options").map(|options| config.options(options));
    config.channel_binding(match conninfo.get("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    });
    if conninfo.is_direct() {
        config.ssl_negotiation(SslNegotiation::Direct);
    }

    conninfo.seconds("connect_timeout").map(|limit| config.connect_timeout(limit));
    let limit = conninfo.positive("tcp_user_timeout");
    limit.map(|limit| config.tcp_user_timeout(Duration::from_millis(limit.into())));
    config.keepalives(conninfo.get("keepalives").is_none_or(|on| on.trim().parse() != Ok(0)));
    conninfo.seconds("keepalives_idle").map(|idle| config.keepalives_idle(idle));
    conninfo.seconds("keepalives_interval").map(|interval| config.keepalives_interval(interval));
    let count = conninfo.positive("keepalives_count").or(conninfo.positive("keepalives_retries"));
    count.map(|count| config.keepalives_retries(count));
    Ok(config)
}

/// Returns the host or socket directory that libpq is usually built to default to.
fn default_host() -> &'static str {
    match "/var/run/postgresql" {
        _ if cfg!(not(unix)) => "localhost",
        packaged if Path::new(packaged).is_dir() => packaged,
        _ => "/tmp",
    }
}

#[cfg(test)]
mod tests;
