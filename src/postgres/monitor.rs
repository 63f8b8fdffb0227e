//! The handle to a monitor, and how one is set up.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::connector::Connector;
use super::driver::Driver;
use super::publisher::PollPublisher;
use super::rounds::rounds;
use super::schedule::PollSchedule;
use super::shared::Shared;
use super::{Error, Replicas, Requirement, StandbyStatus, Token};
use crate::sync::{ArcSwap, Mutex};
use crate::{Lsn, Policy, WaitError};

pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// One connection to a cluster's primary, which reads the standbys' positions for all who wait.
///
/// It polls only while someone is waiting. If it loses the primary it keeps looking, and waits go
/// on meanwhile, so give them a [timeout](tokio::time::timeout). An error that will not clear by
/// itself, such as a revoked privilege, ends them instead; the monitor recovers once it is fixed.
///
/// If several hosts are listed, it also connects briefly to each when a standby appears, to learn
/// which server that is. This is what lets a wait go on across a promotion.
///
/// Clones share the connection. It is closed when the last of them, and of the [`Requirement`]s
/// and [`Replicas`] made from them, is dropped.
#[derive(Clone)]
pub struct Monitor {
    pub(super) shared: Arc<Shared>,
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
        super::standby::check_names(&names)?;
        Ok(Replicas::new(self.clone(), names))
    }

    /// Returns a three-part token for all that the primary has flushed by now.
    ///
    /// It says nothing of a commit that a failover has already lost. To await a commit of your
    /// own, use [`Token::commit`].
    ///
    /// # Errors
    ///
    /// If the monitor is turned away by the server, or has stopped.
    pub async fn current_token(&self) -> Result<Token, Error> {
        let primary = self.shared.fresh_view().await?.snapshot.primary;
        Ok(Token { started: None, ..primary.token() })
    }

    /// Waits until the primary has flushed `lsn`, and returns a three-part token for it.
    ///
    /// This is for positions that come without a token. It takes `lsn` to be on the primary's
    /// present timeline, which it cannot check.
    ///
    /// # Errors
    ///
    /// If the primary restarts or is replaced first, since a position that was not flushed is then
    /// used again; or as for [`current_token`](Monitor::current_token).
    pub async fn token_at(&self, lsn: impl Into<Lsn>) -> Result<Token, WaitError> {
        let lsn = lsn.into();
        let view = self.shared.fresh_view().await.map_err(|error| error.ends_wait(lsn))?;
        view.flushed.wait(lsn).await?;
        Ok(Token { timeline: view.history.timeline, lsn, started: None })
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

    /// Connects to the primary, and spawns the monitor's task on the current runtime.
    ///
    /// `conninfo` is a libpq connection string, as a URL or as `key=value` pairs. It may list
    /// several hosts, of which the primary is used. The `PG*` environment variables, services, the
    /// password file and `~/.postgresql` fill its gaps. A setting that cannot be honoured is an
    /// error.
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
        let (poller, first) = connector.find_primary(|_| Ok(())).await?;

        let publisher = PollPublisher::new(first, self.count_duplicate_names);
        let ((runner, polls), (searcher, searches)) = (rounds(), rounds());
        let view = ArcSwap::new(Arc::new(publisher.view()));
        let shared = Arc::new(Shared { view, polls, searches, new_policies: Mutex::default() });
        let driver = Driver {
            shared: Arc::clone(&shared),
            connector,
            poller: Some(poller),
            publisher,
            schedule: PollSchedule::new(self.poll_interval, Instant::now()),
            polls: runner,
            surveyor: Arc::default(),
            last_flush: None,
        };
        let task = tokio::spawn(driver.run(searcher));
        Ok(Monitor { shared, _driver: Arc::new(AbortOnDrop(task.abort_handle())) })
    }
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
