//! The server behind a direct connection, which stands in for a token.

use super::session::SEEMS_DIRECT;
use super::{Connection, Error, Token};
use crate::Lsn;

const BACKEND: &str = "SELECT pg_backend_pid()::text";

/// The run of the server that a direct connection leads to, from one start to the next.
///
/// A connection cannot outlive that run. So once this is known, a commit needs no query of its own:
/// [`Requirement::wait_direct`](super::Requirement::wait_direct) takes the position from the
/// monitor's next poll. It is as exact as a four-part [`Token`].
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
pub struct Origin(pub(super) Token);

impl Origin {
    /// Declares that no pooler stands between `connection` and its server, and reads which server
    /// that is. The result is good only for commits on this connection.
    ///
    /// Connections of sqlx and deadpool remember the answer, so call this each time you take one
    /// from the pool: only the first call costs queries. With a bare `tokio_postgres::Client`, keep
    /// the result beside it.
    ///
    /// `synchronous_commit` is checked only by that first call. A wait may not cover a commit for
    /// which it was turned `off` later.
    ///
    /// # Errors
    ///
    /// If there is a sign of a pooler, with the kind [`Invalid`](super::ErrorKind::Invalid). Not
    /// every pooler leaves one. Otherwise as for [`Token::exact`].
    pub async fn direct(mut connection: impl Connection) -> Result<Origin, Error> {
        if let Some(text) = connection.recall().await {
            return text.parse().map(Origin);
        }
        let first = connection.texts(BACKEND).await?;
        let sql = format!("{BACKEND}; {SEEMS_DIRECT}; {}", Token::EXACT_SQL);
        let token = match &connection.texts(&sql).await?[..] {
            [backend, direct, token] if first.contains(backend) && direct == "true" => {
                token.parse()
            }
            _ => Err(Error::config(
                "the connection seems to go through a pooler, which could send a commit to \
                 another server; use Token::commit",
            )),
        };
        let origin = token.map(|token: Token| Origin(token.at(Lsn::ZERO)))?;
        connection.remember(&origin.0.to_string()).await?;
        // This fills the driver's cache, so that the next call sends nothing.
        connection.recall().await;
        Ok(origin)
    }
}
