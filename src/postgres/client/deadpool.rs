//! Connections and transactions of deadpool-postgres.

use deadpool_postgres::{Client, Transaction};

use super::tokio_postgres::{read_texts, send_if_outermost};
use super::{memo, sealed};
use crate::postgres::Error;

impl super::Connection for &Client {}

impl sealed::Connection for &Client {
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        bare(self).texts(sql).await
    }

    async fn is_direct(&mut self) -> Result<bool, Error> {
        bare(self).is_direct().await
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

fn bare(client: &Client) -> &tokio_postgres::Client {
    client
}

impl super::Transaction for Transaction<'_> {}

impl sealed::Transaction for Transaction<'_> {
    async fn end_with(mut self, sql: &str) -> Result<Vec<String>, Error> {
        let answer = send_if_outermost(&mut self, sql).await?;
        drop(self);
        read_texts(answer).await
    }
}
