//! A commit's position, tied to the history in which it was made.

use std::fmt;
use std::str::FromStr;

use tokio_postgres::{Client, SimpleQueryMessage};

use super::history::Timeline;
use super::{Error, ErrorKind};
use crate::Lsn;

/// Identifies a commit to wait for. It holds a cluster's system identifier, a timeline, and a flush
/// position.
///
/// A bare position would not do, because after a failover the new primary writes other WAL at the
/// same positions. A token travels as text, and is not a secret.
///
/// ```
/// use commitwait::postgres::Token;
///
/// let token: Token = "7301234567890123456:0000000A:16/B374D848".parse()?;
/// assert_eq!(token.timeline(), 10);
/// assert_eq!(token.lsn().to_string(), "16/B374D848");
/// # Ok::<(), commitwait::postgres::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token {
    pub(super) timeline: Timeline,
    pub(super) lsn: Lsn,
}

impl Token {
    /// The query behind [`after_commit`](Token::after_commit), for other drivers and languages.
    ///
    /// Any role may run it. It returns one `text` value: a token, or a reason that begins with
    /// `refused:`, which parsing turns into the error that `after_commit` would give.
    pub const SQL: &str = "\
SELECT CASE
  WHEN pg_is_in_recovery() THEN 'refused: standby'
  WHEN current_setting('synchronous_commit') = 'off' THEN 'refused: synchronous_commit is off'
  WHEN txid_current_if_assigned() IS NOT NULL THEN 'refused: not committed'
  ELSE concat_ws(':', (pg_control_system()).system_identifier,
    left(pg_walfile_name(pg_current_wal_flush_lsn()), 8), pg_current_wal_flush_lsn())
END";

    /// Reads a token that covers all that `client` has committed. Call it after `COMMIT` has
    /// returned, on the same connection: another could lead to another server.
    ///
    /// `SET LOCAL synchronous_commit = off` leaves no trace after the commit, and so cannot be
    /// refused. The token may not cover such a transaction.
    ///
    /// # Errors
    ///
    /// If `synchronous_commit` is `off`, a transaction that has written is still open, the server
    /// is a standby, or the query fails. None of these undoes a commit.
    pub async fn after_commit(client: &Client) -> Result<Token, Error> {
        // This takes one round trip, and leaves no prepared statement for a pooler to lose.
        let answer = client.simple_query(Token::SQL).await.map_err(Error::client)?;
        let text = answer.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?,
            _ => None,
        });
        text.unwrap_or_default().parse()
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

    fn from_parts(text: &str) -> Option<Token> {
        let (system, rest) = text.split_once(':')?;
        let (timeline, lsn) = rest.split_once(':')?;
        let timeline = Timeline::from_hex(system.parse().ok()?, timeline)?;
        Some(Token { timeline, lsn: lsn.parse().ok()? })
    }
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
            _ => Error::new(
                ErrorKind::InvalidToken,
                "a token is a system identifier, a timeline of 8 hexadecimal digits and an LSN, \
                 such as 7301234567890123456:00000001:16/B374D848",
            ),
        })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:08X}:{}", self.timeline.system, self.timeline.id, self.lsn)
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
        for text in ["7301234567890123456:00000001:0/0", "-9:FFFFFFFF:FFFFFFFF/FFFFFFFF"] {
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
    fn the_manual_has_the_same_query() {
        assert!(include_str!("../../docs/postgres.md").contains(Token::SQL));
    }
}
