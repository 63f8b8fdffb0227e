//! Connections and transactions of deadpool-postgres.

use deadpool_postgres::{Client, Transaction};

use super::tokio_postgres::texts;
use super::{memo, sealed, send_only};
use crate::postgres::Error;

impl super::Connection for &Client {}

impl sealed::Connection for &Client {
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        texts(self, sql).await
    }

    async fn recall(&mut self) -> Option<String> {
        let statement = self.prepare_cached(memo::RECALL).await.ok()?;
        let text = statement.columns().first().map(|column| column.name().to_owned());
        if text.is_none() {
            self.statement_cache.remove(memo::RECALL, &[]);
        }
        text
    }

    async fn remember(&mut self, text: &str) -> Result<(), Error> {
        self.texts(&memo::remember(text)).await.map(drop)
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
