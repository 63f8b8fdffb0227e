//! What an error from a server or a pooler means for a wait.

use super::{Error, ErrorKind};

/// PgBouncer reports everything as a protocol violation. These are the reports that pass.
const POOLER_OUTAGES: [&str; 11] = [
    "timeout",
    "server conn",
    "cannot connect",
    "connect failed",
    "try again",
    "no more connections",
    "shutting down",
    "shutdown",
    "database system is",
    "does not allow connections",
    "database is disabled",
];

/// Returns the kind of the error with this SQLSTATE and message, and its text with any advice.
pub(super) fn classify(code: &str, message: &str) -> (ErrorKind, String) {
    let mentions = |what| message.contains(what);
    let (kind, advice) = match code {
        // These come from the savepoints with which `Token::commit` checks its transaction.
        "25P01" => return (ErrorKind::NotFlushed, Error::ENDED.to_owned()),
        "3B001" => return (ErrorKind::NotFlushed, Error::NESTED.to_owned()),
        "08P01" if POOLER_OUTAGES.into_iter().any(mentions) => (ErrorKind::Unavailable, ""),
        "08P01" => (
            ErrorKind::Denied,
            "; check the user, password, database and options against the pooler's configuration",
        ),
        // These classes mean a broken connection, a shortage of resources, or a start, shutdown or
        // crash.
        _ if matches!(code.get(..2), Some("08" | "53" | "57")) => (ErrorKind::Unavailable, ""),
        "40001" if mentions("conflict with recovery") => (ErrorKind::Unavailable, ""),
        "55000" if mentions("recovery is in progress") => {
            (ErrorKind::NotPrimary, "; the server is a standby, so commit on the primary")
        }
        "42501" if mentions("for function pg_") || mentions("for view pg_") => (
            ErrorKind::Denied,
            "; commitwait needs it, so grant it to this role, or ask the provider of a managed \
             service to",
        ),
        // A function, view, column or role is missing, or the function is turned off.
        "42883" | "42P01" | "42703" | "42704" | "0A000" | "55000"
            if mentions("pg_") || mentions("wal_") || mentions("_lsn") =>
        {
            (
                ErrorKind::Denied,
                "; this server lacks a function or view that commitwait needs, as a managed \
                 service does that has no streaming replication",
            )
        }
        _ => (ErrorKind::Denied, ""),
    };
    (kind, format!("{message}{advice}"))
}

#[cfg(test)]
mod tests {
    use super::ErrorKind::{Denied, Unavailable};
    use super::*;

    #[test]
    fn only_what_can_pass_by_itself_is_retried() {
        for (code, message, kind, advice) in [
            ("57P03", "the database system is starting up", Unavailable, ""),
            ("08P01", "query_wait_timeout", Unavailable, ""),
            ("08P01", "server conn crashed?", Unavailable, ""),
            ("08P01", "no such database: shop", Denied, "pooler's configuration"),
            ("08P01", "SASL authentication failed", Denied, "pooler's configuration"),
            ("42501", "permission denied for function pg_control_system", Denied, "grant it"),
            ("42883", "function pg_walfile_name(pg_lsn) does not exist", Denied, "managed service"),
            ("0A000", "Function pg_last_wal_replay_lsn() is not supported", Denied, "managed"),
            ("23505", "duplicate key", Denied, ""),
        ] {
            let (actual, text) = classify(code, message);
            assert_eq!(actual, kind, "{message}");
            assert!(text.contains(advice) && (text == message) == advice.is_empty(), "{text}");
        }
    }
}
