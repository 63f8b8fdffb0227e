//! Waits for a replica to apply a commit, so that a client can read its own writes.

use std::fmt;

use super::{Monitor, Token};
use crate::{Policy, WaitError};

/// The replicas that a reader may use, made by [`Monitor::replicas`].
///
/// Each wait polls the primary. A [`Reader`](super::Reader) asks the replicas instead.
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
        loop {
            let located = self.monitor.shared.locate(token).await;
            let view = located.map_err(|error| error.ends_wait(token.lsn))?;
            let lsn = if token.is_exact() { token.lsn.max(view.past_presumed) } else { token.lsn };
            if let Some(name) = view.positions.first_to_apply(&self.names, lsn).await {
                return Ok(name.to_owned());
            }
        }
    }
}

impl fmt::Debug for Replicas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replicas").field(&Vec::from_iter(self.names.names())).finish()
    }
}
