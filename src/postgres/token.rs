//! A commit's position, tied to the history in which it was made.

use std::fmt;
use std::str::FromStr;

use tokio_postgres::Client;

use super::history::Timeline;
use super::{Connection, Error, ErrorKind, Transaction};
use crate::Lsn;

/// Commits, and gives the token in two rows: the server's run, and then the position.
///
/// The first statement fails if the transaction has failed, which `COMMIT` would silently roll
/// back, or if a function is not allowed. It also makes the commit flush.
const COMMIT: &str = "\
SELECT concat_ws(':', (pg_control_system()).system_identifier,
    left(pg_walfile_name(pg_current_wal_flush_lsn()), 8), '0/0',
    (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint),
  CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END;
COMMIT; SELECT pg_current_wal_flush_lsn()::text; BEGIN";

/// Identifies a commit to wait for. It holds a cluster's system identifier, a timeline, a flush
/// position, and the time at which the server started, in microseconds since 1970.
///
/// A bare position would not do, because after a failover the new primary writes other WAL at the
/// same positions. A token travels as text, and is not a secret.
///
/// ```
/// use commitwait::postgres::Token;
///
/// let token: Token = "7301234567890123456:0000000A:16/B374D848:1798243200123456".parse()?;
/// assert_eq!(token.timeline(), 10);
/// assert_eq!(token.lsn().to_string(), "16/B374D848");
/// assert!(token.is_exact());
/// # Ok::<(), commitwait::postgres::Error>(())
/// ```
///
/// # Three parts or four
///
/// With all four parts a token is *exact*. A wait succeeds only on the run of the server that made
/// the token, or on a promoted standby that was seen to stream the commit from that run. After a
/// restart of the primary, the outcome is unknown.
///
/// [`after_commit`](Token::after_commit) makes a token without the start time. Its waits outlast a
/// restart. But a timeline's number can be used twice, and if the monitor does not notice that, a
/// wait can succeed for a commit that was lost.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token {
    pub(super) timeline: Timeline,
    pub(super) lsn: Lsn,
    pub(super) started: Option<u64>,
}

impl Token {
    /// The query behind [`exact`](Token::exact), for other drivers and languages. Send it after
    /// `COMMIT`, and behind a pooler in the same message.
    ///
    /// Any role may run it. It returns one `text` value: a token, or a reason that begins with
    /// `refused:`, which parsing turns into the error that `exact` would give.
    pub const EXACT_SQL: &str = "\
SELECT CASE
  WHEN pg_is_in_recovery() THEN 'refused: standby'
  WHEN current_setting('synchronous_commit') = 'off' THEN 'refused: synchronous_commit is off'
  WHEN txid_current_if_assigned() IS NOT NULL THEN 'refused: not committed'
  ELSE concat_ws(':', (pg_control_system()).system_identifier,
    left(pg_walfile_name(pg_current_wal_flush_lsn()), 8), pg_current_wal_flush_lsn(),
    (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint)
END";

    /// The query behind [`after_commit`](Token::after_commit). It is
    /// [`EXACT_SQL`](Token::EXACT_SQL) without the fourth part.
    pub const SQL: &str = "\
SELECT CASE
  WHEN pg_is_in_recovery() THEN 'refused: standby'
  WHEN current_setting('synchronous_commit') = 'off' THEN 'refused: synchronous_commit is off'
  WHEN txid_current_if_assigned() IS NOT NULL THEN 'refused: not committed'
  ELSE concat_ws(':', (pg_control_system()).system_identifier,
    left(pg_walfile_name(pg_current_wal_flush_lsn()), 8), pg_current_wal_flush_lsn())
END";

    /// Commits `transaction`, and returns an exact token for it, in one round trip.
    ///
    /// The query travels in one message with `COMMIT`, so this is safe behind any pooler. If
    /// `synchronous_commit` is `off`, this commit is made at `local`.
    ///
    /// Pass the outermost transaction. A nested one of sqlx is refused; tokio-postgres does not
    /// show that one is nested, and the whole transaction is committed.
    ///
    /// # Errors
    ///
    /// If the transaction had failed, or fails to commit. The error's source is the driver's own,
    /// with the SQLSTATE. As with any `COMMIT`, an error of the kind
    /// [`Unavailable`](ErrorKind::Unavailable) leaves it unknown whether the server committed.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the transaction may or may not have committed.
    pub async fn commit(transaction: impl Transaction) -> Result<Token, Error> {
        match &transaction.end_with(COMMIT).await?[..] {
            [run, lsn] => Ok(run.parse::<Token>()?.at(lsn.parse().map_err(|_| malformed())?)),
            _ => Err(malformed()),
        }
    }

    /// Reads an exact token that covers all that `connection` has committed. Call it after `COMMIT`
    /// has returned, on the same connection.
    ///
    /// A pooler in transaction mode could send the query to another server. `SET LOCAL
    /// synchronous_commit = off` leaves no trace after the commit, which the token may then miss.
    /// [`commit`](Token::commit) has neither limit.
    ///
    /// # Errors
    ///
    /// If `synchronous_commit` is `off`, a transaction that has written is still open, the server
    /// is a standby, or the query fails. None of these undoes a commit.
    pub async fn exact(connection: impl Connection) -> Result<Token, Error> {
        Token::read(connection, Token::EXACT_SQL).await
    }

    /// Like [`exact`](Token::exact), but the token has [three parts](Token#three-parts-or-four).
    ///
    /// # Errors
    ///
    /// As for `exact`.
    pub async fn after_commit(client: &Client) -> Result<Token, Error> {
        Token::read(client, Token::SQL).await
    }

    async fn read(mut connection: impl Connection, sql: &str) -> Result<Token, Error> {
        connection.texts(sql).await?.first().ok_or_else(malformed)?.parse()
    }

    /// Returns the newer of two tokens from one history, which covers both commits. Returns `None`
    /// if they differ in anything but the position, as they do across a restart or a failover.
    ///
    /// ```
    /// # use commitwait::postgres::Token;
    /// let older: Token = "73:00000001:0/100:1798243200123456".parse()?;
    /// let newer: Token = "73:00000001:0/200:1798243200123456".parse()?;
    /// assert_eq!(newer.merge(older), Some(newer));
    /// assert_eq!(newer.merge("73:00000002:0/300:1798243200654321".parse()?), None);
    /// # Ok::<(), commitwait::postgres::Error>(())
    /// ```
    pub fn merge(self, other: Token) -> Option<Token> {
        (self.at(other.lsn) == other).then(|| self.at(self.lsn.max(other.lsn)))
    }

    /// Returns `true` if the token has all [four parts](Token#three-parts-or-four).
    pub fn is_exact(&self) -> bool {
        self.started.is_some()
    }

    /// Returns the cluster's identifier, as `pg_control_system()` shows it.
    pub fn system_identifier(&self) -> i64 {
        self.timeline.system
    }

    /// Returns the timeline, which rises at each promotion.
    pub fn timeline(&self) -> u32 {
        self.timeline.id
    }

    /// Returns how far the primary had flushed its WAL.
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Returns the token for another position in the same history.
    pub(super) fn at(self, lsn: Lsn) -> Token {
        Token { lsn, ..self }
    }

    fn from_parts(text: &str) -> Option<Token> {
        let mut parts = text.splitn(4, ':');
        let timeline = Timeline::from_hex(parts.next()?.parse().ok()?, parts.next()?)?;
        let lsn = parts.next()?.parse().ok()?;
        let started = match parts.next() {
            Some(digits) if digits.starts_with('+') => return None,
            Some(digits) => Some(digits.parse().ok()?),
            None => None,
        };
        Some(Token { timeline, lsn, started })
    }
}

fn malformed() -> Error {
    Error::new(
        ErrorKind::InvalidToken,
        "a token is a system identifier, a timeline of 8 hexadecimal digits, an LSN and optionally \
         the server's start time, such as 7301234567890123456:00000001:16/B374D848:1798243200123456",
    )
}

#[cfg(feature = "serde")]
crate::serialize::as_text!(Token, crate::serialize::trimmed);

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Token, Error> {
        Token::from_parts(text).ok_or_else(|| match text {
            "refused: standby" => Error::new(
                ErrorKind::NotPrimary,
                "the server is a standby; read the token on the connection that committed",
            ),
            "refused: synchronous_commit is off" => Error::new(
                ErrorKind::NotFlushed,
                "synchronous_commit is off, so a token would not cover the commit; set it to local",
            ),
            "refused: not committed" => Error::new(
                ErrorKind::NotFlushed,
                "the transaction is still open; read the token after COMMIT",
            ),
            _ => malformed(),
        })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:08X}:{}", self.timeline.system, self.timeline.id, self.lsn)?;
        self.started.map_or(Ok(()), |started| write!(f, ":{started}"))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        // Identifiers made after January 2038 are negative as a bigint.
        for text in [
            "7301234567890123456:00000001:0/0",
            "-9:FFFFFFFF:FFFFFFFF/FFFFFFFF",
            "7:00000001:0/1:1798243200123456",
        ] {
            assert_eq!(text.parse::<Token>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in
            ["", "0/1", "1:1:0/1", "1:+0000001:0/1", "x:00000001:0/1", "1:00000001:0/1:", "1::é"]
        {
            assert_eq!(text.parse::<Token>().unwrap_err().kind(), ErrorKind::InvalidToken);
        }
    }

    #[test]
    fn a_start_time_is_a_plain_number() {
        for start in ["+1", "-1", "1.5", "1:1", " 1", "18446744073709551616"] {
            assert!(format!("1:00000001:0/1:{start}").parse::<Token>().is_err(), "{start}");
        }
    }

    #[test]
    fn only_tokens_of_one_history_merge() {
        let token = |text: &str| text.parse::<Token>().unwrap();
        let (older, newer) = (token("1:00000001:0/1:5"), token("1:00000001:0/2:5"));
        assert_eq!([older.merge(newer), newer.merge(older)], [Some(newer); 2]);
        for other in ["2:00000001:0/2:5", "1:00000002:0/2:5", "1:00000001:0/2:6", "1:00000001:0/2"]
        {
            assert_eq!(older.merge(token(other)), None, "{other}");
        }
    }

    #[test]
    fn the_manual_has_the_same_query() {
        assert!(include_str!("../../docs/postgres.md").contains(Token::EXACT_SQL));
    }
}
