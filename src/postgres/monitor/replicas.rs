//! Waits for a replica to apply a commit, so that a client can read its own writes.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::Monitor;
use crate::postgres::schedule::pause_to_retry;
use crate::postgres::{StandbyStatus, Token};
use crate::{Lsn, Policy, WaitError};

/// The replicas that a reader may use, made by [`Monitor::replicas`].
///
/// Each wait polls the primary. A [`Reader`](crate::postgres::Reader) asks the replicas instead.
///
/// ```no_run
/// # use commitwait::postgres::{Monitor, Token};
/// # async fn demo(monitor: Monitor, token: Token) -> Result<(), Box<dyn std::error::Error>> {
/// monitor.replicas(["reports"])?.wait(token).await?;
///
/// let name = monitor.replicas(["near", "far"])?.wait(token).await?;
/// println!("read from {name}");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Replicas {
    monitor: Monitor,
    /// The replicas' names. Their priorities are the order of preference.
    names: Policy,
}

impl Replicas {
    pub(super) fn new(monitor: Monitor, names: Policy) -> Replicas {
        Replicas { monitor, names }
    }

    /// Waits until one of the replicas has applied the token's commit, and returns its
    /// `application_name`. If several have, it is the one that was listed first.
    ///
    /// The answer always comes from a poll that began after this call, because a replica can go
    /// away, or restart with less applied. One that is away is waited for. Standbys that share a
    /// name must all have applied the commit.
    ///
    /// # Errors
    ///
    /// As for [`Requirement::wait`](super::Requirement::wait).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn wait(&self, token: Token) -> Result<String, WaitError> {
        let (shared, began, mut asks) = (&self.monitor.shared, Instant::now(), 0);
        loop {
            let view = shared.locate(token).await.map_err(|error| error.ends_wait(token.lsn))?;
            let standbys = &view.snapshot.standbys;
            let listed = standbys.iter().filter(|standby| self.names.priority(&standby.name) > 0);
            let has_applied = |s: &StandbyStatus| {
                s.excluded.is_none() && s.holds_from == Some(Lsn::ZERO) && s.ack.apply >= token.lsn
            };
            // A reader could be sent to any of the standbys that share a name.
            let ready = listed.clone().filter(|standby| {
                standbys.iter().filter(|other| other.has_same_name(standby)).all(has_applied)
            });
            if let Some(first) = ready.min_by_key(|standby| self.names.priority(&standby.name)) {
                return Ok(first.name.clone());
            } else if listed.clone().any(|standby| view.snapshot.may_hold_up(standby)) {
                shared.flush_wanted.store(true, Relaxed);
            }
            pause_to_retry(began, &mut asks).await;
        }
    }
}

impl fmt::Debug for Replicas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replicas").field(&Vec::from_iter(self.names.names())).finish()
    }
}
