//! Reads the origin of a direct connection, which stands in for a token.

use super::Connection;
use crate::Lsn;
use crate::postgres::token::Run;
use crate::postgres::{Error, ErrorKind, Token};

/// Gives `t` if the transaction began with this message, and then the setting. No driver tells of a
/// transaction that was begun in plain SQL, so only the server can be asked.
pub(super) const SESSION: &str =
    "SELECT now() = statement_timestamp(), current_setting('synchronous_commit')";

/// The server at the other end of a direct connection.
///
/// Such a connection cannot outlive a restart or a crash of its server. So a commit on it needs no
/// token: [`Requirement::wait_direct`](crate::postgres::Requirement::wait_direct) takes the
/// position from the monitor's next poll.
///
/// ```no_run
/// # use commitwait::postgres::{Origin, Requirement};
/// # use commitwait::Mode;
/// # async fn demo(client: tokio_postgres::Client, one_copy: Requirement)
/// # -> Result<(), Box<dyn std::error::Error>> {
/// let origin = Origin::direct(&client).await?;
///
/// client.execute("INSERT INTO orders VALUES (1)", &[]).await?;
/// one_copy.wait_direct(origin, Mode::Flush).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub(in crate::postgres) run: Run,
    /// Where the server's last recovery ended, or zero. A backend's crash changes this, and can lose
    /// a commit that was not yet flushed.
    pub(in crate::postgres) recovered: Lsn,
}

impl Origin {
    /// Checks that `connection` is in no transaction and that no pooler stands between it and its
    /// server, and reads which run of which server that is. The result is good only for commits on
    /// this connection.
    ///
    /// Call it each time you take a connection from a pool, since the last borrower may have left a
    /// transaction open. Connections of sqlx and deadpool remember their server, so after the first
    /// call it costs one short query. With a bare `tokio_postgres::Client`, keep the result beside
    /// it.
    ///
    /// With tokio-postgres or deadpool, join this future with that of a statement that commits by
    /// itself, and they share a round trip. The statement then runs even if this fails.
    ///
    /// # Errors
    ///
    /// With the kind [`Invalid`](ErrorKind::Invalid), if the connection is not shown to be direct.
    /// With [`NotFlushed`](ErrorKind::NotFlushed), if it is in a transaction or
    /// `synchronous_commit` is `off`. Also if the server is a standby, or a query fails.
    pub async fn direct(mut connection: impl Connection) -> Result<Origin, Error> {
        check_session(&connection.texts(SESSION).await?)?;
        Origin::of(&mut connection).await
    }

    /// Returns the origin that `connection` remembers, or else reads it.
    pub(super) async fn of(connection: &mut impl Connection) -> Result<Origin, Error> {
        // An origin is kept in the form of a token, whose position is the end of the recovery.
        if let Some(text) = connection.recall().await {
            let Token { origin: run, lsn: recovered } = text.parse()?;
            return Ok(Origin { run, recovered });
        }
        if !connection.is_direct().await? {
            return Err(Error::config(
                "the connection seems to go through a pooler, which could send each statement to \
                 another server; use Token::commit. A direct connection of sqlx looks like this \
                 if its extra_float_digits has been removed or changed",
            ));
        }
        let sql = format!("{}, coalesce(pg_last_wal_replay_lsn(), '0/0')", Token::SQL);
        let [token, recovered] = &connection.texts(&sql).await?[..] else {
            return Err(Error::malformed());
        };
        let run = token.parse::<Token>()?.origin;
        let recovered = recovered.parse().map_err(|_| Error::malformed())?;
        connection.remember(&run.at(recovered).to_string()).await?;
        // This fills the driver's cache, so that the next call finds the origin there.
        connection.recall().await;
        Ok(Origin { run, recovered })
    }
}

/// Fails unless an answer to [`SESSION`] shows that the connection's statements commit and flush.
pub(super) fn check_session(texts: &[String]) -> Result<(), Error> {
    let message = match texts {
        [is_idle, _] if is_idle != "t" => {
            "the connection is in a transaction, so its statements commit nothing; read an origin \
             before BEGIN, and a token after COMMIT. If you began none, close the connection: its \
             last user left one open, as sqlx 0.8 does when a call of begin() is dropped"
        }
        [_, level] if level == "off" => {
            "synchronous_commit is off, so a crash can lose what is committed; set it to local"
        }
        [_, _] => return Ok(()),
        _ => return Err(Error::malformed()),
    };
    Err(Error::new(ErrorKind::NotFlushed, message))
}
