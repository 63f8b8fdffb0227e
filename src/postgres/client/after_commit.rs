//! Reads a token on a connection that has committed already.

use super::Connection;
use super::origin::{Origin, SESSION, check_session};
use crate::Lsn;
use crate::postgres::{Error, Token};

/// Gives the end of the WAL, and then how far it is flushed. Both fail on a standby.
const POSITIONS: &str = "pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn()";

/// Flushes the WAL, by committing a transaction whose only record is rolled back. Unlike the
/// monitor's marker it is one statement, so that no failure can leave a transaction open.
const FLUSH: &str = "\
DO $$ BEGIN
  SET LOCAL synchronous_commit = local;
  BEGIN
    PERFORM pg_logical_emit_message(true, 'commitwait', '');
    RAISE SQLSTATE 'CW000';
  EXCEPTION WHEN SQLSTATE 'CW000' THEN END;
END $$";

impl Token {
    /// Reads a token that covers all that `connection` has committed. Call it after `COMMIT` has
    /// returned, on the same connection.
    ///
    /// A transaction can turn `synchronous_commit` off for itself, and leaves no sign of that. So
    /// if any of the server's WAL is not yet flushed, this flushes it, which takes a second round
    /// trip. [`commit`](Token::commit) never needs to, and works behind a pooler too.
    ///
    /// # Errors
    ///
    /// As for [`Origin::direct`]. None of these undoes a commit.
    pub async fn after_commit(mut connection: impl Connection) -> Result<Token, Error> {
        let texts = connection.texts(&format!("{SESSION}, {POSITIONS}")).await?;
        let (session, [inserted, flushed]) =
            texts.split_last_chunk().ok_or_else(Error::malformed)?;
        check_session(session)?;
        let run = Origin::of(&mut connection).await?.run;

        let parse = |text: &str| text.parse::<Lsn>().map_err(|_| Error::malformed());
        let inserted = parse(inserted)?;
        if parse(flushed)? < inserted {
            connection.texts(FLUSH).await?;
        }
        Ok(run.at(inserted))
    }
}
