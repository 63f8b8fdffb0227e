//! What becomes of each of libpq's settings.

/// Who acts on a setting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// This module.
    Own,
    /// tokio-postgres.
    Client,
    /// Nobody: whatever its value, it makes no difference to a monitor.
    Ignored,
    /// Nobody, and to ignore a value other than these would be unsafe or misleading.
    Only(&'static [&'static str]),
}

/// Each setting, the environment variable that stands in for it, and its use.
pub(super) const KEYS: &[(&str, Option<&str>, Use)] = &[
    ("host", Some("PGHOST"), Use::Own),
    ("hostaddr", Some("PGHOSTADDR"), Use::Own),
    ("port", Some("PGPORT"), Use::Own),
    ("passfile", Some("PGPASSFILE"), Use::Own),
    ("sslmode", Some("PGSSLMODE"), Use::Own),
    ("sslrootcert", Some("PGSSLROOTCERT"), Use::Own),
    ("sslcert", Some("PGSSLCERT"), Use::Own),
    ("sslkey", Some("PGSSLKEY"), Use::Own),
    ("fallback_application_name", None, Use::Own),
    ("keepalives_count", None, Use::Own),
    ("user", Some("PGUSER"), Use::Client),
    ("password", Some("PGPASSWORD"), Use::Client),
    ("dbname", Some("PGDATABASE"), Use::Client),
    ("options", Some("PGOPTIONS"), Use::Client),
    ("application_name", Some("PGAPPNAME"), Use::Client),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), Use::Client),
    ("channel_binding", Some("PGCHANNELBINDING"), Use::Client),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), Use::Client),
    ("tcp_user_timeout", None, Use::Client),
    ("keepalives", None, Use::Client),
    ("keepalives_idle", None, Use::Client),
    ("keepalives_interval", None, Use::Client),
    ("keepalives_retries", None, Use::Client),
    ("target_session_attrs", None, Use::Ignored),
    ("load_balance_hosts", None, Use::Ignored),
    ("client_encoding", None, Use::Ignored),
    ("sslcompression", None, Use::Ignored),
    ("sslsni", None, Use::Only(&["1"])),
    ("gssencmode", Some("PGGSSENCMODE"), Use::Only(&["disable", "prefer"])),
    ("ssl_min_protocol_version", None, Use::Only(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("service", Some("PGSERVICE"), Use::Only(&[])),
    ("sslcrl", Some("PGSSLCRL"), Use::Only(&[])),
    ("sslcrldir", Some("PGSSLCRLDIR"), Use::Only(&[])),
    ("sslpassword", None, Use::Only(&[])),
    ("require_auth", Some("PGREQUIREAUTH"), Use::Only(&[])),
    ("requirepeer", Some("PGREQUIREPEER"), Use::Only(&[])),
    ("replication", None, Use::Only(&["false", "off", "no", "0"])),
];
