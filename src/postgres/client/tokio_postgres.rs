//! Connections and transactions of tokio-postgres.

use tokio_postgres::{Client, SimpleQueryMessage, Transaction};

use super::{sealed, send_only};
use crate::postgres::Error;

/// This takes one round trip, and leaves no prepared statement for a pooler to lose.
pub(super) async fn texts(client: &Client, sql: &str) -> Result<Vec<String>, Error> {
    let answer = client.simple_query(sql).await.map_err(Error::client)?;
    let texts = answer.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(str::to_owned),
        _ => None,
    });
    Ok(texts.collect())
}

impl super::Connection for &Client {}

impl sealed::Connection for &Client {
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        texts(self, sql).await
    }
}

impl super::Transaction for Transaction<'_> {}

impl sealed::Transaction for Transaction<'_> {
    async fn end_with(self, sql: &str) -> Result<Vec<String>, Error> {
        let texts = texts(self.client(), sql).await?;
        send_only(self.commit());
        Ok(texts)
    }
}
