//! A commit's position, tied to the run of the server that made it.

use std::fmt;
use std::str::FromStr;

use super::{Error, ErrorKind};
use crate::Lsn;

/// Identifies a commit to wait for. It holds a cluster's system identifier, a timeline, a flush
/// position, and the time at which the server started, in microseconds since 1970.
///
/// A bare position would not do, because after a failover the new primary writes other WAL at the
/// same positions. Nor would a timeline with it, because two servers can pick the same number. So a
/// wait succeeds only on the run of the server that made the token, or on a promoted
/// standby that was seen to stream the commit from that run. After a restart of the primary, the
/// outcome is unknown.
///
/// A token travels as text, and is not a secret.
///
/// ```
/// use commitwait::postgres::Token;
///
/// let token: Token = "7301234567890123456:0000000A:16/B374D848:1798243200123456".parse()?;
/// assert_eq!(token.timeline(), 10);
/// assert_eq!(token.lsn().to_string(), "16/B374D848");
/// # Ok::<(), commitwait::postgres::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token {
    pub(super) origin: Run,
    pub(super) lsn: Lsn,
}

/// One run of a primary: one server, from a start to the next, on one timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Run {
    pub(super) timeline: Timeline,
    /// When the server started, in microseconds since 1970. A promotion keeps this, and so does the
    /// recovery after a backend's crash.
    pub(super) started: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Timeline {
    pub(super) system: i64,
    pub(super) id: u32,
}

impl Token {
    /// The query that gives a token, for other drivers and languages. Send it after `COMMIT`, and
    /// behind a pooler in the same message. It covers only commits that were flushed, so the
    /// transaction must not have turned `synchronous_commit` off for itself.
    ///
    /// Any role may run it. It returns one `text` value: a token, or a reason that begins with
    /// `refused:`, which parsing turns into the error that `after_commit` would give.
    pub const SQL: &str = "\
SELECT CASE
  WHEN pg_is_in_recovery() THEN 'refused: standby'
  WHEN current_setting('synchronous_commit') = 'off' THEN 'refused: synchronous_commit is off'
  WHEN txid_current_if_assigned() IS NOT NULL THEN 'refused: not committed'
  ELSE concat_ws(':', (pg_control_system()).system_identifier,
    left(pg_walfile_name(pg_current_wal_flush_lsn()), 8), pg_current_wal_flush_lsn(),
    (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint)
END";

    /// Returns the newer of two tokens of one run, which covers both commits. Returns `None` if
    /// they differ in anything but the position, as they do across a restart or a failover.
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
        (self.origin == other.origin).then(|| self.origin.at(self.lsn.max(other.lsn)))
    }

    /// Returns the cluster's identifier, as `pg_control_system()` shows it.
    pub fn system_identifier(&self) -> i64 {
        self.origin.timeline.system
    }

    /// Returns the timeline, which rises at each promotion.
    pub fn timeline(&self) -> u32 {
        self.origin.timeline.id
    }

    /// Returns how far the primary had flushed its WAL.
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Parses the four parts of a token's text.
    pub(super) fn from_parts([system, timeline, lsn, started]: [&str; 4]) -> Option<Token> {
        let timeline = Timeline::from_hex(system.parse().ok()?, timeline)?;
        let started = started.parse().ok().filter(|_| !started.starts_with('+'))?;
        Some(Run { timeline, started }.at(lsn.parse().ok()?))
    }
}

impl Run {
    pub(super) fn at(self, lsn: Lsn) -> Token {
        Token { origin: self, lsn }
    }
}

impl Timeline {
    /// Parses a timeline. `digits` are the first eight digits of a WAL file's name.
    pub(super) fn from_hex(system: i64, digits: &str) -> Option<Timeline> {
        let plain = digits.len() == 8 && digits.bytes().all(|b| b.is_ascii_hexdigit());
        let id = u32::from_str_radix(digits, 16).ok().filter(|_| plain)?;
        Some(Timeline { system, id })
    }

    pub(super) fn is_after(self, other: Timeline) -> bool {
        self.system == other.system && self.id > other.id
    }
}

#[cfg(feature = "serde")]
crate::serialize::as_text!(Token, str::parse);

impl FromStr for Token {
    type Err = Error;

    /// Parses what a token prints as, with any blank space around it.
    fn from_str(text: &str) -> Result<Token, Error> {
        let text = text.trim_ascii();
        let token = match text.splitn(4, ':').collect::<Vec<_>>()[..] {
            [system, timeline, lsn, started] => Token::from_parts([system, timeline, lsn, started]),
            [system, timeline, lsn]
                if Token::from_parts([system, timeline, lsn, "0"]).is_some() =>
            {
                return Err(lacks_start_time());
            }
            _ => None,
        };
        token.ok_or_else(|| refusal(text))
    }
}

fn lacks_start_time() -> Error {
    let query = Token::SQL.split_ascii_whitespace().collect::<Vec<_>>().join(" ");
    let message = format!(
        "a token of three parts does not say which server made it, so a wait could succeed for a \
         commit that a failover lost; read tokens with this query instead: {query}"
    );
    Error::new(ErrorKind::InvalidToken, message)
}

/// Returns the error for text that is not a token, which may be a refusal by [`Token::SQL`].
fn refusal(text: &str) -> Error {
    match text {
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
            "a token is a system identifier, a timeline of 8 hexadecimal digits, an LSN and the \
             server's start time, such as 7301234567890123456:00000001:16/B374D848:1798243200123456",
        ),
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Run { timeline: Timeline { system, id }, started } = self.origin;
        write!(f, "{system}:{id:08X}:{}:{started}", self.lsn)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({self})")
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timeline {} of cluster {}", self.id, self.system)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        // Identifiers made after January 2038 are negative as a bigint.
        for text in ["-9:FFFFFFFF:FFFFFFFF/FFFFFFFF:0", "7:0000000A:0/1:1798243200123456"] {
            for typed in [text.to_owned(), format!(" {}\r\n", text.to_lowercase())] {
                assert_eq!(typed.parse::<Token>().unwrap().to_string(), text);
            }
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        let starts = ["", "+1", "-1", "1.5", "1:1", " 1", "18446744073709551616"];
        let starts = starts.map(|start| format!("1:00000001:0/1:{start}"));
        let others = ["", "0/1", "1:1:0/1:5", "1:+0000001:0/1:5", "x:00000001:0/1:5", "1::é"];
        for text in starts.iter().map(String::as_str).chain(others) {
            let error = text.parse::<Token>().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidToken);
            assert!(error.to_string().starts_with("a token is"), "{text}: {error}");
        }
    }

    #[test]
    fn only_tokens_of_one_origin_merge() {
        let token = |text: &str| text.parse::<Token>().unwrap();
        let (older, newer) = (token("1:00000001:0/1:5"), token("1:00000001:0/2:5"));
        assert_eq!([older.merge(newer), newer.merge(older)], [Some(newer); 2]);
        for other in ["2:00000001:0/2:5", "1:00000002:0/2:5", "1:00000001:0/2:6"] {
            assert_eq!(older.merge(token(other)), None, "{other}");
        }
    }

    #[test]
    fn the_manual_has_the_same_query() {
        assert!(include_str!("../../docs/postgres.md").contains(Token::SQL));
    }
}
