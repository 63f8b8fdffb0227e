//! A cluster that is checked to be fit for a load.

use std::fmt::Display;
use std::time::Duration;

use commitwait::postgres::{Monitor, Requirement, StandbyStatus};
use commitwait::{Mode, Policy};

use super::error::{Error, SETUP_TIMEOUT, within};
use super::sessions::Sessions;

/// Gives the server's own policy, and how many more connections it has room for.
const SETTINGS: &str = "\
SELECT current_setting('synchronous_standby_names'),
  greatest(0, current_setting('max_connections')::int
    - current_setting('superuser_reserved_connections')::int
    - coalesce(current_setting('reserved_connections', true)::int, 0)
    - (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'))";

const POLL_TIMEOUT: Duration = Duration::from_secs(2);

/// A primary whose standbys meet a policy, and the monitor that waits for them.
pub struct Cluster {
    pub monitor: Monitor,
    /// What commit futures wait for.
    pub requirement: Requirement,
    pub mode: Mode,
    /// One session outside the load's pool.
    pub(super) spare: Sessions,
    /// The connections that the server had free, beside the monitor's and the spare one.
    pub(super) room: usize,
    synchronous: Policy,
}

impl Cluster {
    /// Finds the primary among the hosts of a libpq connection string, and checks that a wait for
    /// `policy` in `mode` ends. With no policy, it takes the server's `synchronous_standby_names`,
    /// or `ANY 1 (*)` if that is empty.
    pub async fn connect(
        conninfo: &str,
        policy: Option<Policy>,
        mode: Mode,
    ) -> Result<Cluster, Error> {
        let spare = Sessions::new(conninfo, 1).await?;
        let monitor = Monitor::connect(conninfo).await?;
        let read = async {
            let row = spare.take().await?.query_one(SETTINGS, &[]).await?;
            Ok((row.try_get::<_, String>(0)?, row.try_get::<_, i64>(1)? as usize))
        };
        let (synchronous, room) = within(SETUP_TIMEOUT, "reading the settings", read).await?;
        let synchronous: Policy = synchronous.parse().map_err(|error| {
            Error::Failed(format!("synchronous_standby_names cannot be used: {error}"))
        })?;
        let policy = match policy {
            Some(policy) => policy,
            None if !synchronous.is_none() => synchronous.clone(),
            None => Policy::any(1, ["*"]).map_err(|error| Error::Failed(error.to_string()))?,
        };
        let requirement = monitor.require(policy)?;
        let cluster = Cluster { monitor, requirement, mode, spare, room, synchronous };
        cluster.check_policy().await?;
        let wait = async { Ok(cluster.requirement.wait_all(mode).await?) };
        if let Err(error) = within(SETUP_TIMEOUT, "a first wait for the policy", wait).await {
            return Err(cluster.with_standbys(error).await);
        }
        Ok(cluster)
    }

    /// Fails unless enough standbys stream for the policy of commit futures.
    pub(super) async fn check_policy(&self) -> Result<(), Error> {
        let (policy, standbys) = (self.requirement.policy(), self.standbys().await);
        let counted = standbys.iter().filter(|standby| standby.counts_for(policy));
        if policy.is_satisfied_by(counted.map(StandbyStatus::name)) {
            return Ok(());
        }
        let why = "too few of its standbys stream from the primary";
        Err(self.with_standbys(format!("the policy {policy} cannot be met: {why}")).await)
    }

    /// Fails if `synchronous_standby_names` is no longer what it was at the start. A cluster manager
    /// may change it at any time.
    pub async fn check_setting(&self) -> Result<(), Error> {
        let check = async {
            let row = self.spare.take().await?.query_one(SETTINGS, &[]).await?;
            match row.try_get::<_, &str>(0)?.parse::<Policy>() {
                Ok(now) if now == self.synchronous => Ok(()),
                _ => Err(Error::Failed("it has changed since the start".into())),
            }
        };
        within(SETUP_TIMEOUT, "synchronous_standby_names", check).await
    }

    /// Returns an error that says `what` went wrong, and then describes the standbys.
    pub async fn with_standbys(&self, what: impl Display) -> Error {
        let standbys = Vec::from_iter(self.standbys().await.iter().map(ToString::to_string));
        if standbys.is_empty() {
            Error::Failed(format!("{what}; no standby is connected"))
        } else {
            Error::Failed(format!("{what}; {}", standbys.join("; ")))
        }
    }

    /// Returns the standbys as they are now, or as they were last seen if the server does not answer.
    async fn standbys(&self) -> Vec<StandbyStatus> {
        // The monitor polls only while someone waits for it.
        let _ = tokio::time::timeout(POLL_TIMEOUT, self.monitor.current_token()).await;
        self.monitor.status().standbys
    }

    /// Returns the policy that the server's own synchronous commit waits for. It fails if there is
    /// none, or if its standbys are away, so that such a commit would hang.
    pub async fn synchronous_policy(&self) -> Result<&Policy, Error> {
        let (policy, standbys) = (&self.synchronous, self.standbys().await);
        // PostgreSQL gives a vote to each connection, even if they share a name.
        let votes = standbys.iter().filter(|standby| {
            standby.state() == "streaming" && policy.priority(standby.name()) > 0
        });
        if policy.is_none() {
            Err(Error::Failed("synchronous_standby_names is empty".into()))
        } else if votes.count() < policy.count() {
            let why = format!("too few standbys stream for synchronous_standby_names, {policy}");
            Err(Error::Failed(why))
        } else {
            Ok(policy)
        }
    }
}
