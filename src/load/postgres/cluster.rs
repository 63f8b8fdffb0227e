//! A cluster that is checked to be fit for a load.

use std::fmt::{self, Write};
use std::sync::Arc;

use deadpool_postgres::{Manager, Pool};
use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Service, Transaction, Way, in_time};
use crate::postgres::{Error, ErrorKind, Monitor, Requirement, StandbyStatus, find_primary};
use crate::{Mode, Policy};

/// Gives the server's own policy, how many more connections it has room for, and whether it can notice
/// in mid-statement that a client is gone.
const SETTINGS: &str = "\
SELECT current_setting('synchronous_standby_names'),
  greatest(0, current_setting('max_connections')::int
    - current_setting('superuser_reserved_connections')::int
    - (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend')),
  version() LIKE '%linux%' AND current_setting('client_connection_check_interval', true) IS NOT NULL";

/// A primary whose standbys meet a policy, and the monitor that waits for them.
pub struct Cluster {
    config: Config,
    tls: MakeRustlsConnect,
    monitor: Monitor,
    requirement: Requirement,
    mode: Mode,
    synchronous: Policy,
    /// The connections that the server had free, beside the monitor's.
    room: usize,
}

impl Cluster {
    /// Finds the primary among the hosts of a libpq connection string, and checks that a wait for
    /// `policy` in `mode` ends. With no policy, it takes the server's `synchronous_standby_names`,
    /// or `ANY 1 (*)` if that is empty.
    ///
    /// # Errors
    ///
    /// As for [`Monitor::connect`]; if a pooler is in the way; or if the policy is not met, and the
    /// message then lists the standbys.
    pub async fn connect(
        conninfo: &str,
        policy: Option<Policy>,
        mode: Mode,
    ) -> Result<Cluster, Error> {
        let (session, tls) = find_primary(conninfo).await?;
        if session.is_pooled() {
            return Err(Error::config(
                "the connection seems to go through a pooler; the load has a pool of its own, so \
                 connect to the server itself",
            ));
        }
        let settings = session.texts(SETTINGS).await?;
        let [synchronous, room, can_check] = &settings[..] else { return Err(Error::malformed()) };
        let synchronous: Policy = synchronous.parse().map_err(|error| {
            Error::config(format!("synchronous_standby_names cannot be used: {error}"))
        })?;
        let room = room.parse().map_err(|_| Error::malformed())?;
        let mut config = session.config.clone();
        if can_check == "t" {
            // Otherwise a statement that waits for a lock would outlive a load that is killed.
            add_option(&mut config, "client_connection_check_interval=1000");
        }
        drop(session);

        let policy = match policy {
            Some(policy) => policy,
            None if !synchronous.is_none() => synchronous.clone(),
            None => Policy::any(1, ["*"]).map_err(|error| Error::config(error.to_string()))?,
        };
        let monitor = Monitor::connect(conninfo).await?;
        let requirement = monitor.require(policy)?;
        let cluster = Cluster { config, tls, monitor, requirement, mode, synchronous, room };
        cluster.check_policy().await?;
        Ok(cluster)
    }

    async fn check_policy(&self) -> Result<(), Error> {
        let (policy, standbys) = (self.policy(), self.monitor.status().standbys);
        let counted = standbys.iter().filter(|standby| standby.counts_for(policy));
        let outcome = if policy.is_satisfied_by(counted.map(StandbyStatus::name)) {
            let wait = async {
                let waited = self.requirement.wait_all(self.mode).await;
                waited.map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))
            };
            in_time("a first wait", wait).await.map_err(|error| error.to_string())
        } else {
            Err("too few of its standbys stream from the primary".to_owned())
        };
        let Err(why) = outcome else { return Ok(()) };
        let mut message = format!("the policy {policy} cannot be met: {why}");
        let standbys = self.monitor.status().standbys;
        if standbys.is_empty() {
            message += "\n  no standby is connected";
        }
        for standby in standbys {
            let _ = write!(message, "\n  {standby}");
        }
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Returns the policy that commit futures wait for.
    pub fn policy(&self) -> &Policy {
        self.requirement.policy()
    }

    /// Returns the monitor, whose status has the standbys and a count of its polls.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Returns the policy that the server's own synchronous commit waits for.
    ///
    /// # Errors
    ///
    /// If there is none, or if its standbys are away, so that such a commit would hang.
    pub fn synchronous_policy(&self) -> Result<&Policy, Error> {
        let (policy, standbys) = (&self.synchronous, self.monitor.status().standbys);
        // PostgreSQL gives a vote to each connection, even if they share a name.
        let votes = standbys.iter().filter(|standby| {
            standby.state() == "streaming" && policy.priority(standby.name()) > 0
        });
        if policy.is_none() {
            Err(Error::config("synchronous_standby_names is empty"))
        } else if votes.count() < policy.count() {
            let why = format!("too few standbys stream for synchronous_standby_names, {policy}");
            Err(Error::new(ErrorKind::Unavailable, why))
        } else {
            Ok(policy)
        }
    }

    /// Opens a pool of this many `connections`, and commits `transaction` once to check it. The pool
    /// is closed when the service is dropped.
    ///
    /// # Errors
    ///
    /// If the server has no room for a connection, or the transaction fails or is left open. For
    /// [`Way::Synchronous`], also as for [`synchronous_policy`](Cluster::synchronous_policy).
    pub async fn service(
        &self,
        way: Way,
        transaction: &Transaction,
        connections: usize,
    ) -> Result<Arc<Service>, Error> {
        if connections == 0 {
            return Err(Error::config("a pool needs at least one connection"));
        } else if connections > self.room {
            // Trying would lock the server's other users out for a moment.
            let why = format!(
                "a pool of {connections} is too large: the server has {} free under max_connections",
                self.room
            );
            return Err(Error::new(ErrorKind::Unavailable, why));
        }
        let level = match way {
            Way::Synchronous => self.synchronous_policy().map(|_| match self.mode {
                Mode::Write => "remote_write",
                Mode::Flush => "on",
                Mode::Apply => "remote_apply",
            })?,
            _ => "local",
        };
        let mut config = self.config.clone();
        add_option(&mut config, &format!("synchronous_commit={level}"));
        let pool = Pool::builder(Manager::new(config, self.tls.clone())).max_size(connections);
        let pool = pool.build().map_err(|error| Error::config(error.to_string()))?;
        let service = Service::start(pool, way, transaction, self.requirement.clone(), self.mode);
        service.await.map(Arc::new)
    }
}

/// Adds a setting for the session, which overrides any that the connection string has.
fn add_option(config: &mut Config, setting: &str) {
    config.options(format!("{} -c {setting}", config.get_options().unwrap_or_default()));
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.requirement).field(&self.monitor).finish()
    }
}
