//! Finds a replica that has a commit, by asking the replicas themselves.

mod state;
mod tasks;
mod view;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use self::state::State;
use self::view::Outlook;
use super::probe::{Connector, RESPONSE_TIMEOUT};
use super::schedule::pause_to_retry;
use super::{Error, Token};
use crate::{Deadline, Lsn, WaitError};

/// How long a wait listens for the other replicas after the first has answered. Without this, the
/// quickest would get every read.
const SPREAD_TIME: Duration = Duration::from_millis(2);
/// How long a wait listens for every host before it concludes that none has the token's history.
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// How many surveys a wait allows for finding a replica's upstream. They take about two seconds.
const MAX_SURVEYS: u32 = 20;

/// Chooses a replica on which a client can read its own writes, without asking the primary.
///
/// It keeps a connection to each host, and asks the replicas how far they have replayed. So reads
/// go on while the primary is away, and cascading standbys count.
///
/// ```no_run
/// # use commitwait::postgres::{Reader, Token};
/// # async fn demo(pools: [deadpool_postgres::Pool; 3], token: Token)
/// # -> Result<(), Box<dyn std::error::Error>> {
/// let reader = Reader::connect("postgres://monitor@db1,db2,db3/shop").await?;
///
/// let host = reader.wait(token).await?;
/// let orders = pools[host].get().await?.query("SELECT * FROM orders", &[]).await?;
/// # Ok(()) }
/// ```
///
/// A token is served only by a replica that this reader has proven to stream from the server that
/// made the token, directly or through other listed hosts. For that, the reader runs some empty
/// transactions on the primary whenever a replica connects to it. It also looks at each replica ten
/// times a second, even while nobody waits. Make one reader when the service starts, and keep it.
/// Clones share the connections.
#[derive(Clone)]
pub struct Reader(Arc<Inner>);

struct Inner {
    state: Arc<State>,
    /// The number of waits so far, by which the replicas take turns.
    turn: AtomicUsize,
    /// Aborts the tasks when dropped.
    _tasks: JoinSet<()>,
}

impl Reader {
    /// Connects to every host of `conninfo`, and spawns the reader's tasks on the current runtime.
    ///
    /// The string and the role are as for a [monitor](super::MonitorBuilder::connect). List the
    /// primary as well as the replicas. Each host must lead to one server, and not to a load
    /// balancer. A host that is away is tried again for as long as the reader lives.
    ///
    /// # Errors
    ///
    /// If the string cannot be used, or no host is a standby that accepts the connection.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    pub async fn connect(conninfo: &str) -> Result<Reader, Error> {
        let connector = Connector::new(conninfo, RESPONSE_TIMEOUT).await?;
        let hosts = connector.load().await?.0.len();
        let (state, tasks) = tasks::spawn(&connector, hosts);
        state.ask_all().await?;
        state.view().check_has_standby()?;
        state.surveys.next().await?;
        Ok(Reader(Arc::new(Inner { state, turn: AtomicUsize::new(0), _tasks: tasks })))
    }

    /// Waits until a replica has applied the token's commit, and returns its index among the hosts
    /// of the connection string, from 0. Replicas that have the commit take turns.
    ///
    /// An answer up to 250 ms old is reused while the connection that gave it is open, so most
    /// calls make no query. Answers that came through a pooler are not reused. Replicas that are
    /// behind or away are waited for.
    ///
    /// # Errors
    ///
    /// If no replica is proven to follow the token's history, or all turn the reader away. Read
    /// from the primary then. The source is an [`Error`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn wait(&self, token: Token) -> Result<usize, WaitError> {
        self.choose(token).await.map_err(|error| error.ends_wait(token.lsn))
    }

    /// Like [`wait`](Reader::wait), but gives up after a duration or at an instant.
    ///
    /// # Errors
    ///
    /// As for `wait`, or if the time runs out.
    pub async fn wait_timeout(
        &self,
        token: Token,
        deadline: impl Into<Deadline>,
    ) -> Result<usize, WaitError> {
        let outcome = deadline.into().run(self.wait(token)).await;
        outcome.unwrap_or_else(|| Err(WaitError::timed_out(token.lsn, Lsn::ZERO)))
    }

    async fn choose(&self, token: Token) -> Result<usize, Error> {
        let Inner { state, turn, .. } = &*self.0;
        let began = Instant::now();
        let (mut asks, mut surveys, mut has_searched) = (0, 0, false);
        loop {
            let view = state.view();
            let ready = view.ready(token, began);
            if !ready.is_empty() {
                return Ok(ready[turn.fetch_add(1, Relaxed) % ready.len()]);
            }
            let outlook = if asks == 0 { Outlook::Coming } else { view.outlook(token) };
            if view.needs_flush(token) {
                state.flush_wanted.notify_one();
            }
            // A view keeps its connections open.
            drop(view);

            match outlook {
                Outlook::Coming => {
                    pause_to_retry(began, &mut asks).await;
                    state.ask_standbys(SPREAD_TIME).await?;
                    has_searched = false;
                }
                _ if !has_searched => {
                    tokio::time::timeout(SEARCH_TIME, state.ask_all()).await.unwrap_or(Ok(()))?;
                    has_searched = true;
                }
                Outlook::Unidentified(_) if surveys < MAX_SURVEYS => {
                    state.surveys.next().await?;
                    state.ask_standbys(SPREAD_TIME).await?;
                    surveys += 1;
                }
                Outlook::Unidentified(error) | Outlook::Failed(error) => return Err(error),
            }
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.0.state.view().topology).finish()
    }
}
