//! A service whose clients share a pool, and each commit one transaction at a time.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use deadpool_postgres::{Client, GenericClient, Pool, PoolError};
use tokio::task::JoinSet;

use super::in_time;
use crate::Mode;
use crate::load::Target;
use crate::postgres::{Error, ErrorKind, Origin, Requirement, Token};

/// How a [`Service`] commits, and what it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Way {
    /// It waits for no standby, so its rate is the most that the others could reach.
    Local,
    /// The server waits for its `synchronous_standby_names`, and the connection is held meanwhile.
    Synchronous,
    /// It commits locally, returns the connection, and awaits [`Requirement::wait_direct`].
    Direct,
    /// The same with [`Token::commit`], which makes the transaction [explicit](Transaction::explicit).
    TokenCommit,
    /// The same with [`Token::after_commit`].
    TokenAfterCommit,
}

/// What each commit of a [`Service`] does.
#[derive(Clone, Debug)]
pub struct Transaction {
    sql: Arc<str>,
    is_explicit: bool,
}

impl Transaction {
    /// Writes a logical message of this many bytes to the WAL, which needs no table. Its prefix is
    /// `commitwait-load`.
    pub fn message(bytes: usize) -> Transaction {
        let message = format!("true, 'commitwait-load', repeat('x', {bytes})");
        Transaction::sql(&format!("SELECT pg_logical_emit_message({message})"))
    }

    /// Runs `sql` in one round trip. One statement is prepared. Several are sent as one message,
    /// which is one transaction unless they say otherwise.
    pub fn sql(sql: &str) -> Transaction {
        Transaction { sql: sql.into(), is_explicit: false }
    }

    /// Sets whether `BEGIN` and `COMMIT` are sent too, each with a round trip of its own.
    pub fn explicit(self, is_explicit: bool) -> Transaction {
        Transaction { is_explicit, ..self }
    }
}

/// A pool of connections that commit in one [`Way`], made by [`Cluster::service`](super::Cluster::service).
pub struct Service {
    pool: Pool,
    way: Way,
    transaction: Transaction,
    is_prepared: bool,
    requirement: Requirement,
    mode: Mode,
}

impl Service {
    pub(super) async fn start(
        pool: Pool,
        way: Way,
        transaction: &Transaction,
        requirement: Requirement,
        mode: Mode,
    ) -> Result<Service, Error> {
        let size = pool.status().max_size;
        let filled = in_time("connecting", fill(&pool, &transaction.sql)).await;
        let is_prepared = filled.map_err(|error| error.at(format!("a pool of {size}")))?;
        let transaction = transaction.clone();
        let service = Service { pool, way, transaction, is_prepared, requirement, mode };
        in_time("it", service.try_once()).await.map_err(|error| error.at("the transaction"))?;
        Ok(service)
    }

    async fn try_once(&self) -> Result<(), Error> {
        let mut client = take(&self.pool).await?;
        self.transact(&mut client).await?;
        match Origin::direct(&client).await {
            Err(error) if error.kind() == ErrorKind::NotFlushed => Err(Error::config(
                "it must end with COMMIT if it has BEGIN, and leave synchronous_commit as it is",
            )),
            checked => checked.map(drop),
        }
    }

    /// Runs and commits the transaction. Returns a token if this way takes one.
    async fn transact(&self, client: &mut Client) -> Result<Option<Token>, Error> {
        if self.transaction.is_explicit || self.way == Way::TokenCommit {
            let transaction = client.transaction().await.map_err(Error::client)?;
            self.execute(&transaction).await.map_err(Error::client)?;
            if self.way == Way::TokenCommit {
                return Token::commit(transaction).await.map(Some);
            }
            transaction.commit().await.map_err(Error::client)?;
        } else {
            self.execute(client).await.map_err(Error::client)?;
        }
        match self.way {
            Way::TokenAfterCommit => Token::after_commit(&*client).await.map(Some),
            _ => Ok(None),
        }
    }

    async fn execute(&self, client: &impl GenericClient) -> Result<(), tokio_postgres::Error> {
        let sql = &self.transaction.sql;
        if self.is_prepared {
            client.execute(&client.prepare_cached(sql).await?, &[]).await.map(drop)
        } else {
            client.batch_execute(sql).await
        }
    }
}

impl Target for Service {
    type Error = Box<dyn StdError + Send + Sync>;

    async fn commit(&self, _: usize) -> Result<(), Self::Error> {
        let mut client = take(&self.pool).await?;
        // A service must do this each time that it takes a connection, so its cost is measured.
        let origin = match self.way {
            Way::Direct => Some(Origin::direct(&client).await?),
            _ => None,
        };
        let token = self.transact(&mut client).await?;
        drop(client);
        if let Some(origin) = origin {
            self.requirement.wait_direct(origin, self.mode).await?;
        } else if let Some(token) = token {
            self.requirement.wait(token, self.mode).await?;
        }
        Ok(())
    }
}

/// Opens all of the pool's connections, and does on each what is done only once. Returns whether
/// `sql` can be prepared, which several statements cannot. Any other fault in it shows when it is run.
async fn fill(pool: &Pool, sql: &Arc<str>) -> Result<bool, Error> {
    /// More logins at once could overflow the queue of the server's socket.
    const OPENING_MAX: usize = 16;

    let open = |pool: Pool, sql: Arc<str>| async move {
        let client = take(&pool).await?;
        Origin::direct(&client).await?;
        Ok::<_, Error>((client.prepare_cached(&sql).await.is_ok(), client))
    };
    let (size, mut opening, mut opened) = (pool.status().max_size, JoinSet::new(), Vec::new());
    loop {
        while opening.len() < OPENING_MAX && opening.len() + opened.len() < size {
            opening.spawn(open(pool.clone(), Arc::clone(sql)));
        }
        match opening.join_next().await {
            Some(ended) => opened.push(ended.map_err(|_| Error::stopped())??),
            None => return Ok(opened.iter().all(|(is_prepared, _)| *is_prepared)),
        }
    }
}

async fn take(pool: &Pool) -> Result<Client, Error> {
    pool.get().await.map_err(|error| match error {
        PoolError::Backend(error) => Error::client(error),
        error => Error::new(ErrorKind::Unavailable, error.to_string()),
    })
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.way).field(&self.transaction).finish()
    }
}
