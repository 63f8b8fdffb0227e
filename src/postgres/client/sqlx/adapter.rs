//! What is the same for every version of sqlx.

use super::sqlx::pool::PoolConnection;
use super::sqlx::postgres::PgTransactionManager;
use super::sqlx::{
    self, Column, Connection, Executor, PgConnection, Postgres, Row, Statement, Transaction,
};
use super::{TransactionManager, query};
use crate::postgres::client::{self, memo, sealed, send_only};
use crate::postgres::{Error, ErrorKind};

/// Gives `t` if the server got its startup packet from sqlx. A pooler logs in by itself, with at
/// most the settings that are listed here, whereas sqlx also sends `extra_float_digits`.
const IS_DIRECT: &str = "\
SELECT count(*) > 0 FROM pg_settings WHERE source = 'client'
  AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";

impl client::Connection for &mut PgConnection {}

impl sealed::Connection for &mut PgConnection {
    /// sqlx sends a text without arguments as one simple query, and prepares nothing.
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        let mut texts = Vec::new();
        for row in self.fetch_all(query(sql)).await.map_err(convert)? {
            for column in 0..row.len() {
                texts.extend(row.try_get_unchecked::<Option<String>, _>(column).map_err(convert)?);
            }
        }
        Ok(texts)
    }

    async fn is_direct(&mut self) -> Result<bool, Error> {
        Ok(self.texts(IS_DIRECT).await? == ["t"])
    }

    async fn recall(&mut self) -> Option<String> {
        let statement = self.prepare(query(memo::RECALL)).await.ok()?;
        let text = statement.columns().first().map(|column| column.name().to_owned());
        if text.is_none() {
            // sqlx cannot evict a single statement. This happens once for each connection.
            self.clear_cached_statements().await.ok()?;
        }
        text
    }

    async fn remember(&mut self, text: &str) -> Result<(), Error> {
        self.texts(&memo::remember(text)).await.map(drop)
    }
}

impl client::Connection for &mut PoolConnection<Postgres> {}

impl sealed::Connection for &mut PoolConnection<Postgres> {
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        bare(self).texts(sql).await
    }

    async fn is_direct(&mut self) -> Result<bool, Error> {
        bare(self).is_direct().await
    }

    async fn recall(&mut self) -> Option<String> {
        bare(self).recall().await
    }

    async fn remember(&mut self, text: &str) -> Result<(), Error> {
        bare(self).remember(text).await
    }
}

fn bare(connection: &mut PgConnection) -> &mut PgConnection {
    connection
}

impl client::Transaction for Transaction<'_, Postgres> {}

impl sealed::Transaction for Transaction<'_, Postgres> {
    async fn end_with(mut self, sql: &str) -> Result<Vec<String>, Error> {
        // The driver rolls back only while its depth is above zero. It is zero if the driver has
        // rolled this transaction back, as it does when a nested `begin` fails or is dropped.
        match PgTransactionManager::get_transaction_depth(&self) {
            0 => return Err(Error::new(ErrorKind::NotFlushed, Error::ENDED)),
            1 => {}
            _ => return Err(Error::new(ErrorKind::NotFlushed, Error::NESTED)),
        }
        // A savepoint fails unless the server too is in a transaction.
        let sql = format!("SAVEPOINT commitwait; {sql}");
        let texts = sealed::Connection::texts(&mut bare(&mut self), &sql).await?;
        // A drop would only queue the `ROLLBACK`, and leave a connection that is not returned to a
        // pool idle in the empty transaction.
        PgTransactionManager::start_rollback(&mut self);
        send_only(self.ping());
        Ok(texts)
    }
}

fn convert(error: sqlx::Error) -> Error {
    let converted = match &error {
        sqlx::Error::Database(refusal) => {
            Error::refusal(&refusal.code().unwrap_or_default(), refusal.message())
        }
        _ => Error::new(ErrorKind::Unavailable, error.to_string()),
    };
    converted.caused_by(error)
}
