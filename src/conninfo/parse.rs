//! The two forms of a libpq connection string.
//!
//! Any part of a malformed string could be a piece of its password, so no error quotes one.

use percent_encoding::percent_decode_str;

use super::{Error, Result};

type Pairs = Vec<(String, String)>;

/// The settings in `text`, in order.
pub(super) fn settings(text: &str) -> Result<Pairs> {
    match text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://")) {
        Some(rest) => url(rest).ok_or_else(|| {
            Error::new(
                "the connection URL is malformed; write postgres://user:password@host:port/db?\
                 key=value, and percent-encode any / ? @ & or % within a part",
            )
        }),
        None => key_values(text).ok_or_else(|| {
            Error::new(
                "the connection string is neither a postgres:// URL nor key=value pairs; write \
                 postgres://HOST:PORT, or put single quotes around a value that has spaces",
            )
        }),
    }
}

fn url(text: &str) -> Option<Pairs> {
    // A password may hold a `?`, but an `@` that follows `?key=` is part of that parameter.
    let is_login = |login: &str| {
        !login.contains('/') && login.split_once('?').is_none_or(|(_, rest)| !rest.contains('='))
    };
    let (login, text) = text.split_once('@').filter(|(l, _)| is_login(l)).unwrap_or(("", text));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    if text.contains('@') {
        return None; // The password has an `@` or a `/`, and a piece would be taken for a host.
    }
    let (addresses, database) = text.split_once('/').unwrap_or((text, ""));
    let addresses: Option<(Vec<_>, Vec<_>)> = addresses.split(',').map(host_and_port).collect();
    let (hosts, ports) = addresses.map(|(hosts, ports)| (hosts.join(","), ports.join(",")))?;

    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty()).map(Some);
    let parameters = query.split('&').filter(|p| !p.is_empty()).map(|p| p.split_once('='));
    let decoded = |(key, value)| match (decode(key)?, decode(value)?) {
        // libpq takes this from JDBC's URLs.
        (key, value) if key == "ssl" && value == "true" => {
            Some(("sslmode".into(), "require".into()))
        }
        pair => Some(pair),
    };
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
    let is_escape = |rest: &str| {
        rest.get(..2).is_some_and(|hex| hex != "00" && hex.bytes().all(|b| b.is_ascii_hexdigit()))
    };
    let decoded = percent_decode_str(text).decode_utf8().ok()?;
    text.split('%').skip(1).all(is_escape).then(|| decoded.into_owned())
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
