//! Reads a token on the connection that commits.

use super::Transaction;
use crate::postgres::{Error, Token};

/// Commits, and gives the cluster's identifier, a WAL file's name, the server's start and the
/// position. The first statement makes the commit flush, and fails if a function is not allowed.
///
/// It is planned each time, since a pooler may keep no prepared statement. So it leaves the
/// formatting to us: each function and cast has to be looked up anew.
const COMMIT: &str = "\
SELECT (pg_control_system()).system_identifier, pg_walfile_name(pg_current_wal_flush_lsn()),
  extract(epoch FROM pg_postmaster_start_time()),
  CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END;
COMMIT; SELECT pg_current_wal_flush_lsn(); BEGIN";

impl Token {
    /// Commits `transaction`, and returns a token for it, in one round trip.
    ///
    /// The query travels in one message with `COMMIT`, so this is safe behind any pooler. If
    /// `synchronous_commit` is `off`, this commit is made at `local`.
    ///
    /// # Errors
    ///
    /// With the kind [`NotFlushed`](crate::postgres::ErrorKind::NotFlushed), if the transaction has
    /// ended already, or is nested. A nested one is rolled back, and the outer one stays open.
    ///
    /// If the transaction had failed, or fails to commit, the error's source is the driver's own,
    /// with the SQLSTATE. As with any `COMMIT`, an error of the kind
    /// [`Unavailable`](crate::postgres::ErrorKind::Unavailable) leaves it unknown whether the server
    /// committed.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the transaction may or may not have committed. It is not left open.
    pub async fn commit(transaction: impl Transaction) -> Result<Token, Error> {
        parse_commit(&transaction.end_with(COMMIT).await?).ok_or_else(Error::malformed)
    }
}

fn parse_commit(texts: &[String]) -> Option<Token> {
    let [system, wal_file, started, .., lsn] = texts else { return None };
    let (seconds, fraction) = started.split_once('.').unwrap_or((started, ""));
    Token::from_parts([system, wal_file.get(..8)?, lsn, &format!("{seconds}{fraction:0<6}")])
}
