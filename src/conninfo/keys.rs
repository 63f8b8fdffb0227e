//! Every keyword of libpq 18, with its environment variable and the values that we take.

use super::{Error, Result, invalid, unsupported};
use Values::{Integer, OneOf, Only, Text};

#[derive(Clone, Copy)]
pub(super) enum Values {
    Text,
    Integer,
    /// libpq refuses any other value, even an empty one.
    OneOf(&'static [&'static str]),
    /// We cannot honour any other value, and to ignore it would be unsafe or misleading.
    Only(&'static [&'static str]),
}

const SSL_MODES: &[&str] = &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

pub(super) const KEYS: &[(&str, Option<&str>, Values)] = &[
    ("host", Some("PGHOST"), Text),
    ("hostaddr", Some("PGHOSTADDR"), Text),
    ("port", Some("PGPORT"), Text),
    ("dbname", Some("PGDATABASE"), Text),
    ("user", Some("PGUSER"), Text),
    ("password", Some("PGPASSWORD"), Text),
    ("passfile", Some("PGPASSFILE"), Text),
    ("service", Some("PGSERVICE"), Text),
    ("options", Some("PGOPTIONS"), Text),
    ("application_name", Some("PGAPPNAME"), Text),
    ("fallback_application_name", None, Text),
    ("channel_binding", Some("PGCHANNELBINDING"), OneOf(&["disable", "prefer", "require"])),
    ("requirepeer", Some("PGREQUIREPEER"), Text),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), Integer),
    ("tcp_user_timeout", None, Integer),
    ("keepalives", None, Integer),
    ("keepalives_idle", None, Integer),
    ("keepalives_interval", None, Integer),
    ("keepalives_count", None, Integer),
    // This is tokio-postgres's name for `keepalives_count`.
    ("keepalives_retries", None, Integer),
    ("sslmode", Some("PGSSLMODE"), OneOf(SSL_MODES)),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), OneOf(&["postgres", "direct"])),
    ("sslrootcert", Some("PGSSLROOTCERT"), Text),
    ("sslcrl", Some("PGSSLCRL"), Text),
    ("sslcrldir", Some("PGSSLCRLDIR"), Text),
    ("sslcert", Some("PGSSLCERT"), Text),
    ("sslkey", Some("PGSSLKEY"), Text),
    ("sslcertmode", Some("PGSSLCERTMODE"), Only(&["disable", "allow"])),
    ("sslsni", Some("PGSSLSNI"), Text),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), Text),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), Text),
    // These have no effect: they choose among servers that we tell apart ourselves, or they tune
    // something that we never use.
    (
        "target_session_attrs",
        Some("PGTARGETSESSIONATTRS"),
        Only(&["any", "primary", "read-write", "prefer-standby"]),
    ),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), OneOf(&["disable", "random"])),
    ("client_encoding", Some("PGCLIENTENCODING"), Text),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION"), OneOf(&["3.0", "3.2", "latest"])),
    ("sslcompression", Some("PGSSLCOMPRESSION"), Text),
    ("sslpassword", None, Text),
    ("krbsrvname", Some("PGKRBSRVNAME"), Text),
    ("gsslib", Some("PGGSSLIB"), Text),
    ("gssdelegation", Some("PGGSSDELEGATION"), Text),
    ("oauth_issuer", None, Text),
    ("oauth_client_id", None, Text),
    ("oauth_client_secret", None, Text),
    ("oauth_scope", None, Text),
    // These ask for something that we lack.
    ("gssencmode", Some("PGGSSENCMODE"), Only(&["disable", "prefer"])),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION"), Only(&["3.0"])),
    ("replication", None, Only(&["", "false", "off", "no", "0"])),
    ("require_auth", Some("PGREQUIREAUTH"), Only(&[""])),
    ("scram_client_key", None, Only(&[])),
    ("scram_server_key", None, Only(&[])),
    ("sslkeylogfile", None, Only(&[""])),
];

/// The setting that a pair stands for, unless its keyword is unknown.
pub(super) fn resolve(key: &str, value: &str) -> Option<(&'static str, String)> {
    if key == "requiressl" {
        return resolve("sslmode", if value.starts_with('1') { "require" } else { "prefer" });
    }
    KEYS.iter().find(|known| known.0 == key).map(|known| (known.0, value.to_owned()))
}

pub(super) fn check(key: &str, value: &str) -> Result<()> {
    if misplaces_password(key, value) {
        return Err(Error::new(format_args!(
            "the setting {key} seems to hold a password; check for an empty value or a wrong \
             separator before the password, or a URL given in place of a name"
        )));
    }
    match KEYS.iter().find(|known| known.0 == key).map(|known| known.2) {
        Some(Integer) if value.trim().parse::<i32>().is_err() => Err(invalid(key)),
        Some(OneOf(values @ [others @ .., last])) if !values.contains(&value) => {
            Err(Error::new(format_args!("{key} is {} or {last}", others.join(", "))))
        }
        Some(Only(values)) if !values.contains(&value) => Err(unsupported(key)),
        _ => Ok(()),
    }
}

/// Whether the value of a setting that errors quote has swallowed a password, as in
/// `user= password=secret`, or is a URL with a login.
fn misplaces_password(key: &str, value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let is_url = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    !key.ends_with("password") && (is_url || value.contains("password="))
}
