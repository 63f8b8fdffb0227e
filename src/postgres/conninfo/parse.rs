//! The two forms of a libpq connection string.
//!
//! Any part of a malformed string could be a piece of its password, so no error quotes one.

use percent_encoding::percent_decode_str;

use crate::postgres::Error;

type Pairs = Vec<(String, String)>;

/// The settings in `text`, in order.
pub(super) fn settings(text: &str) -> Result<Pairs, Error> {
    match text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://")) {
        Some(rest) => url(rest).ok_or_else(|| {
            Error::config(
                "the connection URL is malformed; write postgres://user:password@host:port/db?\
                 key=value, and percent-encode any / ? @ & or % within a part",
            )
        }),
        None => key_values(text).ok_or_else(|| {
            Error::config(
                "the connection string is neither a postgres:// URL nor key=value pairs; put \
                 single quotes around a value that has spaces",
            )
        }),
    }
}

fn url(text: &str) -> Option<Pairs> {
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, database) = text.split_once('/').unwrap_or((text, ""));
    let (login, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    if database.contains('@') {
        return None; // A slash in the password, the start of which would be taken for a port.
    }
    let addresses: Option<(Vec<_>, Vec<_>)> = addresses.split(',').map(host_and_port).collect();
    let (hosts, ports) = addresses?;
    let ports = if ports.iter().all(|port| port.is_empty()) { vec![] } else { ports };
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty()).map(Some);
    let parameters = query.split('&').filter(|p| !p.is_empty()).map(|p| p.split_once('='));
    let decoded = |(key, value)| Some((decode(key)?, decode(value)?));
    parts.chain(parameters).map(|pair| decoded(pair?)).collect()
}

fn host_and_port(address: &str) -> Option<(&str, &str)> {
    let (host, port) = match address.strip_prefix('[') {
        Some(ipv6) => match ipv6.split_once(']')? {
            (host, "") => (host, ""),
            (host, rest) => (host, rest.strip_prefix(':')?),
        },
        None => address.split_once(':').unwrap_or((address, "")),
    };
    port.bytes().all(|b| b.is_ascii_digit()).then_some((host, port))
}

fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned())
}

fn key_values(mut text: &str) -> Option<Pairs> {
    let mut pairs = Vec::new();
    while !text.trim_start().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let key = key.trim();
        if key.is_empty() || !key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return None;
        }
        let (value, rest) = value(rest.trim_start())?;
        pairs.push((key.to_owned(), value));
        text = rest;
    }
    Some(pairs)
}

/// The value at the start of `text`, and what follows it.
fn value(text: &str) -> Option<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let mut chars = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match (chars.next(), quoted) {
            (None, Some(_)) => return None,
            (None, None) | (Some('\''), Some(_)) => break,
            (Some(c), None) if c.is_whitespace() => break,
            (Some('\\'), _) => value.extend(chars.next()),
            (Some(c), _) => value.push(c),
        }
    }
    Some((value, chars.as_str()))
}
