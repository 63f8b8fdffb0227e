//! Connections and transactions of sqlx.

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgRow, PgTransactionManager};
use sqlx::{
    Column, Connection, Executor, PgConnection, Postgres, Row, Statement, Transaction,
    TransactionManager,
};

use super::{memo, sealed, send_only};
use crate::postgres::refusal::classify;
use crate::postgres::{Error, ErrorKind};

impl super::Connection for &mut PgConnection {}
impl super::Connection for &mut PoolConnection<Postgres> {}

/// The types that are a connection, or hold one.
pub trait Holder: Send {
    fn connection(&mut self) -> &mut PgConnection;
}

impl Holder for PgConnection {
    fn connection(&mut self) -> &mut PgConnection {
        self
    }
}

impl Holder for PoolConnection<Postgres> {
    fn connection(&mut self) -> &mut PgConnection {
        self
    }
}

impl<T: Holder> sealed::Connection for &mut T {
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        texts(self.connection(), sql).await
    }

    async fn recall(&mut self) -> Option<String> {
        let statement = self.connection().prepare(memo::RECALL).await.ok()?;
        let text = statement.columns().first().map(|column| column.name().to_owned());
        if text.is_none() {
            // sqlx cannot evict a single statement. This happens once for each connection.
            self.connection().clear_cached_statements().await.ok()?;
        }
        text
    }

    async fn remember(&mut self, text: &str) -> Result<(), Error> {
        self.texts(&memo::remember(text)).await.map(drop)
    }
}

impl super::Transaction for Transaction<'_, Postgres> {}

impl sealed::Transaction for Transaction<'_, Postgres> {
    async fn end_with(mut self, sql: &str) -> Result<Vec<String>, Error> {
        if PgTransactionManager::get_transaction_depth(&self) > 1 {
            return Err(Error::new(
                ErrorKind::NotFlushed,
                "a nested transaction commits nothing, and this one has been rolled back; take \
                 the token from the outermost",
            ));
        }
        let texts = texts(&mut self, sql).await?;
        // A drop would only queue the `ROLLBACK`, and leave a connection that is not returned to a
        // pool idle in the empty transaction.
        PgTransactionManager::start_rollback(&mut self);
        send_only(self.ping());
        Ok(texts)
    }
}

/// sqlx sends a text without arguments as one simple query, and prepares nothing.
async fn texts(connection: &mut PgConnection, sql: &str) -> Result<Vec<String>, Error> {
    let rows = connection.fetch_all(sql).await.map_err(convert)?;
    rows.iter().map(|row: &PgRow| row.try_get(0).map_err(convert)).collect()
}

fn convert(error: sqlx::Error) -> Error {
    let (kind, message) = match &error {
        sqlx::Error::Database(refusal) => {
            classify(&refusal.code().unwrap_or_default(), refusal.message())
        }
        _ => (ErrorKind::Unavailable, error.to_string()),
    };
    Error::new(kind, message).caused_by(error)
}
