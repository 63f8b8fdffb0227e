//! Reads the origin of a direct connection, which stands in for a token.

use super::Connection;
use crate::Lsn;
use crate::postgres::{Error, ErrorKind, Origin, Token};

/// Gives `t` if the transaction began with this message, and then the setting.
const SESSION: &str = "SELECT now() = statement_timestamp(), current_setting('synchronous_commit')";

impl Origin {
    /// Checks that no pooler stands between `connection` and its server, and reads which run of
    /// which server that is. The result is good only for commits on this connection.
    ///
    /// Call it outside a transaction. Connections of sqlx and deadpool remember the answer, so call
    /// it each time you take one from the pool. Only the first call costs queries, except that sqlx
    /// 0.8 needs a short one each time. With a bare `tokio_postgres::Client`, keep the result
    /// beside it.
    ///
    /// The first call checks `synchronous_commit`. A commit for which you turn it `off` later asks
    /// not to be flushed or waited for; use [`Token::commit`] for that.
    ///
    /// # Errors
    ///
    /// With the kind [`Invalid`](ErrorKind::Invalid), if the connection is not shown to be direct.
    /// With [`NotFlushed`](ErrorKind::NotFlushed), if it is in a transaction or
    /// `synchronous_commit` is `off`. Otherwise as for [`Token::after_commit`].
    pub async fn direct(mut connection: impl Connection) -> Result<Origin, Error> {
        let known = connection.recall().await;
        if known.is_none() || connection.may_be_in_transaction() {
            check_session(&connection.texts(SESSION).await?)?;
        }
        if let Some(text) = known {
            return Ok(text.parse::<Token>()?.origin);
        }
        if !connection.is_direct().await? {
            return Err(Error::config(
                "the connection seems to go through a pooler, which could send a commit to \
                 another server; use Token::commit. A direct connection of sqlx looks like this \
                 if its extra_float_digits has been removed or changed",
            ));
        }
        let texts = connection.texts(Token::SQL).await?;
        let origin = texts.first().ok_or_else(Error::malformed)?.parse::<Token>()?.origin;
        connection.remember(&origin.at(Lsn::ZERO).to_string()).await?;
        // This fills the driver's cache, so that the next call finds the origin there.
        connection.recall().await;
        Ok(origin)
    }
}

fn check_session(texts: &[String]) -> Result<(), Error> {
    let message = match texts {
        [is_idle, _] if is_idle != "t" => {
            "the connection is in a transaction, so its statements commit nothing; read the origin \
             before BEGIN. If you began none, close the connection: sqlx 0.8 leaves a transaction \
             open when a call of begin() is dropped"
        }
        [_, level] if level == "off" => {
            "synchronous_commit is off, so a wait would not cover a commit; set it to local"
        }
        [_, _] => return Ok(()),
        _ => return Err(Error::malformed()),
    };
    Err(Error::new(ErrorKind::NotFlushed, message))
}
