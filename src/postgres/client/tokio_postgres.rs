//! Connections and transactions of tokio-postgres.

use std::future::poll_fn;
use std::pin::pin;

use futures_core::Stream;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryStream, Transaction};

use super::{backend_key, sealed, send_only};
use crate::postgres::Error;

impl super::Connection for &Client {}

impl sealed::Connection for &Client {
    /// This takes one round trip, and leaves no prepared statement for a pooler to lose.
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        read_texts(self.simple_query_raw(sql).await.map_err(Error::client)?).await
    }

    async fn is_direct(&mut self) -> Result<bool, Error> {
        let backend = self.texts("SELECT pg_backend_pid()").await?;
        Ok(backend_key::process_id(self).await.is_some_and(|id| backend == [id.to_string()]))
    }
}

impl super::Transaction for Transaction<'_> {}

impl sealed::Transaction for Transaction<'_> {
    async fn end_with(mut self, sql: &str) -> Result<Vec<String>, Error> {
        let answer = send_if_outermost(&mut self, sql).await?;
        // This sends the rollback, which then travels with the rest.
        drop(self);
        read_texts(answer).await
    }
}

/// Sends `sql`, to be run only if `transaction` is open and is not nested. No answer is waited for.
///
/// The driver shows a transaction's depth only in the name of the next savepoint, which is `sp_1`
/// in the outermost. If it chooses another name, the first `RELEASE` finds our own `sp_1` and takes
/// the one after with it, so the second fails. The caller's savepoints are untouched either way.
pub(super) async fn send_if_outermost(
    transaction: &mut Transaction<'_>,
    sql: &str,
) -> Result<SimpleQueryStream, Error> {
    send_only(transaction.batch_execute(r#"SAVEPOINT sp_1; SAVEPOINT "commitwait: outermost""#));
    send_only(transaction.transaction());
    let sql = format!(r#"RELEASE sp_1; RELEASE "commitwait: outermost"; {sql}"#);
    transaction.client().simple_query_raw(&sql).await.map_err(Error::client)
}

pub(super) async fn read_texts(answer: SimpleQueryStream) -> Result<Vec<String>, Error> {
    let (mut answer, mut texts) = (pin!(answer), Vec::new());
    while let Some(message) = poll_fn(|cx| answer.as_mut().poll_next(cx)).await {
        if let SimpleQueryMessage::Row(row) = message.map_err(Error::client)? {
            texts.extend((0..row.len()).filter_map(|i| row.try_get(i).ok()?.map(str::to_owned)));
        }
    }
    Ok(texts)
}
