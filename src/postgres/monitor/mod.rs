//! The handle to a monitor, and how one is set up.

mod driver;
mod policy_quorum;
mod publisher;
mod replicas;
mod requirement;
mod shared;
mod surveys;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

use self::driver::Driver;
use self::publisher::PollPublisher;
pub use self::replicas::Replicas;
pub use self::requirement::Requirement;
use self::shared::Shared;
use super::probe::{Connector, RESPONSE_TIMEOUT, check_names};
use super::rounds::rounds;
use super::schedule::PollSchedule;
use super::{Error, StandbyStatus, Token};
use crate::Policy;
use crate::sync::{ArcSwap, Mutex};

/// The longest that connecting waits for standbys to prove that they follow the primary.
const PROOF_TIME: Duration = Duration::from_millis(250);

/// One connection to a cluster's primary, which reads the standbys' positions for all who wait.
///
/// It polls only while someone is waiting. If it loses the primary it keeps looking, and waits go
/// on meanwhile, so give them a [timeout](tokio::time::timeout). An error that will not clear by
/// itself, such as a revoked privilege, ends them instead; the monitor recovers once it is fixed.
///
/// A standby counts once it is seen to replay new WAL on its connection. On a quiet primary, the
/// monitor commits empty transactions to give it some.
///
/// If several hosts are listed, it also connects briefly to each when a standby appears, to learn
/// which server that is. This is what lets a wait go on across a promotion.
///
/// Clones share the connection. It is closed when the last of them, and of the [`Requirement`]s
/// and [`Replicas`] made from them, is dropped.
#[derive(Clone)]
pub struct Monitor {
    shared: Arc<Shared>,
    _driver: Arc<AbortOnDrop>,
}

impl Monitor {
    /// Connects with the default settings; see [`MonitorBuilder::connect`].
    ///
    /// # Errors
    ///
    /// As for [`MonitorBuilder::connect`].
    pub async fn connect(conninfo: &str) -> Result<Monitor, Error> {
        Monitor::builder().connect(conninfo).await
    }

    /// Starts to configure a monitor.
    pub fn builder() -> MonitorBuilder {
        MonitorBuilder {
            poll_interval: Duration::from_millis(1),
            response_timeout: RESPONSE_TIMEOUT,
            count_duplicate_names: false,
            count_archives: false,
        }
    }

    /// Makes a handle that waits for the standbys which `policy` asks for. Make one for each kind
    /// of commit, and keep it; they all share this monitor's query.
    ///
    /// # Errors
    ///
    /// If the policy is empty, or has a name that PostgreSQL would cut or rewrite.
    pub fn require(&self, policy: Policy) -> Result<Requirement, Error> {
        Requirement::new(self.clone(), policy)
    }

    /// Makes a handle that waits until one of these replicas can show a commit to a reader.
    /// `names` are in order of preference, and `*` stands for any.
    ///
    /// # Errors
    ///
    /// If there are no names, or they pass the limits of a [`Policy`] or of PostgreSQL.
    pub fn replicas(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Replicas, Error> {
        let names = Policy::first(1, names).map_err(|error| Error::config(error.to_string()))?;
        check_names(&names)?;
        Ok(Replicas::new(self.clone(), names))
    }

    /// Returns a token for all that the primary has committed by now. If some of that may not be
    /// flushed, as under `synchronous_commit = off`, it has the primary flush it.
    ///
    /// It says nothing of a commit that a failover has already lost. To await a commit of your
    /// own, use [`Token::commit`].
    ///
    /// # Errors
    ///
    /// If the monitor is turned away by the server or has stopped, or if the primary crashes or is
    /// replaced before it has flushed.
    pub async fn current_token(&self) -> Result<Token, Error> {
        self.shared.current_token().await
    }

    /// Returns what the last poll found. While nobody waits there are no polls, and this grows old.
    pub fn status(&self) -> Status {
        let view = self.shared.view.load_full();
        Status {
            standbys: view.snapshot.standbys.clone(),
            error: view.error.clone(),
            polls: self.shared.polls.started(),
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.status()).finish()
    }
}

/// What a [`Monitor`] knows, for finding out why a wait is slow.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Status {
    /// The primary's physical replication connections, at the last poll that succeeded.
    pub standbys: Vec<StandbyStatus>,
    /// Why the last poll failed, if it did.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize_error"))]
    pub error: Option<Error>,
    /// How many polls have been started on behalf of waits.
    pub polls: u64,
}

#[cfg(feature = "serde")]
fn serialize_error<S: serde::Serializer>(
    error: &Option<Error>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&error.as_ref().map(Error::to_string), serializer)
}

/// Configures a [`Monitor`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it connects"]
pub struct MonitorBuilder {
    poll_interval: Duration,
    response_timeout: Duration,
    count_duplicate_names: bool,
    count_archives: bool,
}

impl MonitorBuilder {
    /// Sets the pause between polls while waits are outstanding: 1 ms unless set. The first 2 ms
    /// after an idle time have none, and it grows to 100 ms while no standby moves.
    pub fn poll_interval(mut self, interval: Duration) -> MonitorBuilder {
        self.poll_interval = interval;
        self
    }

    /// Sets how long a server may take to answer before it is given up for lost: 5 s unless set. It
    /// applies to connecting too, unless the connection string has a `connect_timeout`.
    pub fn response_timeout(mut self, timeout: Duration) -> MonitorBuilder {
        self.response_timeout = timeout;
        self
    }

    /// Gives one vote to each connection, as PostgreSQL does, instead of one to each name. A
    /// standby that reconnects can then count twice until the primary drops its old connection.
    pub fn count_duplicate_names(mut self, count: bool) -> MonitorBuilder {
        self.count_duplicate_names = count;
        self
    }

    /// Counts a client that only stores WAL, such as `pg_receivewal --synchronous`, where a policy
    /// names it. It counts for tokens in or after the segment in which the monitor first saw it.
    ///
    /// Such a client claims all the WAL before the segment where it began, and a token does not
    /// say where its commit lies. So if the client begins between a commit and the reading of its
    /// token, a wait can succeed for a commit that it lacks. A replication slot prevents that.
    pub fn count_archives(mut self, count: bool) -> MonitorBuilder {
        self.count_archives = count;
        self
    }

    /// Connects to the primary, and spawns the monitor's task on the current runtime.
    ///
    /// `conninfo` is a libpq connection string, as a URL or as `key=value` pairs. It may list
    /// several hosts, of which the primary is used. The `PG*` environment variables, services, the
    /// password file and `~/.postgresql` fill its gaps. A setting that cannot be honoured is an
    /// error.
    ///
    /// Standbys that have caught up are given a moment to prove that they follow the primary: a
    /// twentieth of the [`response_timeout`](MonitorBuilder::response_timeout), and at most 250 ms.
    ///
    /// # Errors
    ///
    /// If the string cannot be used, no host is a primary that accepts the connection, or the role
    /// lacks `pg_read_all_stats`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with I/O and time enabled.
    pub async fn connect(self, conninfo: &str) -> Result<Monitor, Error> {
        let connector = Connector::new(conninfo, self.response_timeout).await?;
        let (poller, mut first) = connector.find_primary(|_| Ok(())).await?;
        if !self.count_archives {
            first.exclude_archives();
        }

        let publisher = PollPublisher::new(first, self.count_duplicate_names);
        let ((runner, polls), (searcher, searches)) = (rounds(), rounds());
        let view = ArcSwap::new(Arc::new(publisher.view()));
        let shared = Arc::new(Shared {
            view,
            polls,
            searches,
            new_policies: Mutex::default(),
            flush_wanted: false.into(),
            flush_awaited: 0.into(),
        });
        let driver = Driver {
            shared: Arc::clone(&shared),
            connector,
            poller: Some(poller),
            publisher,
            schedule: PollSchedule::new(self.poll_interval, Instant::now()),
            polls: runner,
            surveys: Arc::default(),
            count_archives: self.count_archives,
            next_marker: Instant::now(),
        };
        let deadline = Instant::now() + PROOF_TIME.min(self.response_timeout / 20);
        let (ready, is_ready) = oneshot::channel();
        let task = tokio::spawn(driver.run(searcher, deadline, ready));
        let monitor = Monitor { shared, _driver: Arc::new(AbortOnDrop(task.abort_handle())) };
        let _ = timeout_at(deadline, is_ready).await;
        Ok(monitor)
    }
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
